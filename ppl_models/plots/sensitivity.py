"""Posterior moments under power-scaling of the prior or the likelihood."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure

from ppl_models.plots.style import ALARMING, PALETTE, add_legend, apply_plot_style, create_axes_grid, shorten_label
from ppl_models.utils.arrays import Array


@apply_plot_style
def plot_sensitivity(table: pd.DataFrame, is_robust: pd.Series, powers: Array, moments: Mapping[str, Array]) -> Figure:
    """Plot the posterior mean and sd of each row of `table` against `powers`.

    `moments` holds the means and sds for the prior and for the likelihood, each of shape (2, powers, rows of `table`).
    """
    figure, grid = create_axes_grid(len(table), 3, 2.6)
    for column, (axes, (name, diagnosis)) in enumerate(zip(grid, table["diagnosis"].items(), strict=True)):
        for (scaled_term, values), colour in zip(moments.items(), (PALETTE[1], PALETTE[0]), strict=True):
            mean, sd = values[..., column]
            axes.plot(powers, mean, color=colour, linewidth=2, label=f"{scaled_term.capitalize()} scaled: mean ± sd")
            axes.fill_between(powers, mean - sd, mean + sd, color=colour, alpha=0.15, linewidth=0)
        axes.set_title(
            f"{shorten_label(str(name))}\n{diagnosis}", color="black" if is_robust.iloc[column] else ALARMING
        )
        axes.set(xscale="log", xlabel="Power", xlim=powers[[0, -1]])
        axes.set_xticks(ticks := powers[:: len(powers) // 2], [f"{tick:g}" for tick in ticks])
        axes.minorticks_off()
    add_legend(figure)
    return figure
