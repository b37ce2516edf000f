"""Observed against expected frequencies of counts."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ppl_models.plots.style import PALETTE, add_legend, apply_plot_style, create_axes_grid, shorten_label
from ppl_models.utils.arrays import Matrix, Vector

_MAX_BARS = 40


@apply_plot_style
def plot_rootogram(observed: Vector, replicates: Matrix, outcome: str) -> Figure:
    """Plot a rootogram of `observed` and `replicates`. The last bar includes the upper tail.

    The square-root axis makes the sampling variation about equal for all bars.
    """
    low, high = np.quantile(np.append(observed, replicates[0]), [0, 0.995], method="higher")
    bin_width = int((high - low) // _MAX_BARS + 1)
    bin_count = int((high - low) // bin_width + 1)

    def count_frequencies(counts: Vector) -> np.ndarray:
        return np.bincount(((counts - low) // bin_width).clip(0, bin_count - 1).astype(int), minlength=bin_count)

    bin_centres = low + bin_width * np.arange(bin_count) + (bin_width - 1) / 2
    lower, median, upper = np.quantile(
        [count_frequencies(counts) for counts in replicates], [0.025, 0.5, 0.975], axis=0
    )
    figure, (axes,) = create_axes_grid(1, 1, 3.3)
    axes.bar(bin_centres, count_frequencies(observed), 0.85 * bin_width, color="#C4C4C4", label="Data")
    errors = [median - lower, upper - median]
    axes.errorbar(
        bin_centres, median, errors, fmt="o", markersize=3.5, color=PALETTE[0], label="Model, with 95% interval"
    )
    axes.set_yscale("function", functions=(lambda frequencies: np.sqrt(np.maximum(frequencies, 0)), np.square))
    axes.set(xlabel=shorten_label(outcome), ylabel="Rows (square-root scale)", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    add_legend(figure)
    return figure
