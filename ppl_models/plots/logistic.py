"""Each method's draws of one or two coefficients, overlaid on the exact posterior."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ppl_models.plots.densities import estimate_credible_regions, estimate_density
from ppl_models.plots.method_style import get_method_colour, get_method_label
from ppl_models.plots.style import REFERENCE_COLOUR, apply_plot_style, create_axes_grid, shorten_label
from ppl_models.utils.arrays import Array, Matrix, Vector

_CREDIBLE_LEVELS = (0.5, 0.9, 0.99)
_SCATTER_POINT_COUNT = 300


@apply_plot_style
def plot_exact_posterior_overlay(grid: Array, density: Array, draws: Mapping[str, Matrix], names: list[str]) -> Figure:
    """Plot each method's `draws` over the exact posterior.

    `grid` has shape (..., coefficients) and uniform spacing, and `density` is the posterior density at its nodes.
    """
    figure, subplots = create_axes_grid(len(draws), 3, 3.0, sharex=True, sharey=True)
    for axes, (method, points) in zip(subplots, draws.items(), strict=True):
        if len(names) == 1:
            _draw_density_overlay(axes, grid[:, 0], density, points[:, 0], get_method_colour(method))
        else:
            _draw_contour_overlay(axes, grid, density, points, get_method_colour(method))
        axes.set(title=get_method_label(method), xlabel=shorten_label(names[0]))
        axes.tick_params(labelbottom=True)
        axes.locator_params(nbins=5)
        if axes.get_subplotspec().is_first_col():  # type: ignore[union-attr]
            axes.set_ylabel(shorten_label(names[1]) if len(names) == 2 else "density")
    return figure


def _draw_density_overlay(axes: Axes, x: Vector, density: Vector, points: Vector, colour: str) -> None:
    is_visible = density > 1e-3 * density.max()
    axes.fill_between(x[is_visible], density[is_visible], color=REFERENCE_COLOUR, alpha=0.25, lw=0)
    if len(points) == 1:
        axes.axvline(points[0], color=colour)
    else:
        axes.plot(*estimate_density(points), color=colour)


def _draw_contour_overlay(axes: Axes, grid: Array, density: Matrix, points: Matrix, colour: str) -> None:
    sorted_density = np.sort(density, axis=None)[::-1]
    density_levels = sorted_density[np.searchsorted(sorted_density.cumsum() / sorted_density.sum(), _CREDIBLE_LEVELS)]
    axes.contourf(*grid.T, density.T, [*density_levels[::-1], np.inf], colors=["#ebebeb", "#d2d2d2", "#b0b0b0"])
    if len(points) < 10:
        axes.scatter(points[:, 0], points[:, 1], color=colour, marker="X", s=70)
    else:
        x, y = points[:: max(1, len(points) // _SCATTER_POINT_COUNT)].T
        axes.scatter(x, y, color=colour, s=3, alpha=0.5, linewidths=0)
        axes.contour(*estimate_credible_regions(points), _CREDIBLE_LEVELS, colors=colour, linewidths=1.2)
    visible_nodes = grid[density > density_levels[-1] / 8]
    margin = np.ptp(visible_nodes, axis=0) / 8
    xlim, ylim = zip(visible_nodes.min(axis=0) - margin, visible_nodes.max(axis=0) + margin, strict=True)
    axes.set(xlim=xlim, ylim=ylim)
