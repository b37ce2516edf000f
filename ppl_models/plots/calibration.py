"""ECDFs of simulation-based calibration ranks, with their simultaneous confidence band."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ppl_models.plots.style import ALARMING, PALETTE, add_legend, apply_plot_style, create_axes_grid, shorten_label


@apply_plot_style
def plot_rank_ecdfs(
    table: pd.DataFrame,
    uniform_ecdf: np.ndarray,
    run_count: int,
    counts: np.ndarray,
    band: tuple[np.ndarray, np.ndarray],
    method: str,
    false_alarm_rate: float,
) -> Figure:
    """Plot the rank ECDF of each row of `table`, from the corresponding row of `counts`.

    `uniform_ecdf` is subtracted, because the band would otherwise be too narrow to see.
    """
    figure, grid = create_axes_grid(len(table), 4, 2.3, sharey=True)
    levels = np.concatenate([[0], uniform_ecdf, [1]])

    def compute_ecdf_difference(values: np.ndarray) -> np.ndarray:
        return np.pad(values / run_count - uniform_ecdf, 1)

    band_label = f"A calibrated method keeps every curve inside, {100 * (1 - false_alarm_rate):g}% of the time"
    for axes, (name, row), row_counts in zip(grid, table.iterrows(), counts, strict=True):
        axes.fill_between(
            levels,
            compute_ecdf_difference(band[0]),
            compute_ecdf_difference(band[1]),
            color="0.87",
            linewidth=0,
            label=band_label,
        )
        axes.axhline(0, color="0.6", linewidth=0.8)
        label = f"{shorten_label(method)}: {'passes' if row['ok'] else 'fails'}"
        axes.plot(levels, compute_ecdf_difference(row_counts), color=PALETTE[0] if row["ok"] else ALARMING, label=label)
        axes.set_title(f"{shorten_label(str(name), 26)}\n{row['diagnosis']}", color="black" if row["ok"] else ALARMING)
        axes.set(xlim=(0, 1), xticks=[0, 0.5, 1])
    figure.supxlabel("Fractional rank of the true value among the posterior draws", fontsize="medium")
    figure.supylabel("ECDF − uniform", fontsize="medium")
    add_legend(figure, 3 if len(table) > 1 else 1)
    return figure
