"""Function draws from a GP's prior and posterior, and the components of an additive kernel."""

from collections.abc import Mapping

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ppl_models.plots.bands import PredictiveBand, draw_band, draw_points
from ppl_models.plots.style import PALETTE, add_legend, apply_plot_style, create_axes_grid, shorten_label
from ppl_models.utils.arrays import Matrix, Vector

_CURVE_COLOURS = (PALETTE[1], PALETTE[2], PALETTE[3], PALETTE[4])


@apply_plot_style
def plot_function_draws(
    x: Vector,
    prior: tuple[Matrix, tuple[Vector, Vector]],
    posterior: Matrix,
    band: PredictiveBand,
    points: tuple[Vector, Vector] | None,
    label: str,
    outcome: str,
) -> Figure:
    """Plot prior and posterior function draws side by side.

    `posterior` has shape (draws, len(x)). `prior` is a pair: draws of that shape, and the (lower, upper) band.
    """
    figure, (prior_axes, posterior_axes) = create_axes_grid(2, 2, 3.6)
    prior_axes.fill_between(x, *prior[1], color=PALETTE[0], alpha=0.25, linewidth=0)
    draw_band(posterior_axes, x, band, PALETTE[0])
    if points is not None:
        draw_points(posterior_axes, *points)
    for axes, draws, title in ((prior_axes, prior[0], "Prior"), (posterior_axes, posterior, "Posterior")):
        _draw_curves(axes, x, draws)
        axes.set(title=title, xlabel=shorten_label(label), ylabel=shorten_label(outcome))
        axes.locator_params(nbins=6)
    add_legend(figure, 5)
    return figure


@apply_plot_style
def plot_additive_components(components: Mapping[str, tuple[str, Vector, PredictiveBand]], outcome: str) -> Figure:
    """Plot each additive component. `components` maps its name to (x-axis label, x values, band)."""
    figure, grid = create_axes_grid(len(components), 2 if len(components) == 4 else 3, 3.0)
    for axes, (name, (label, x, band)) in zip(grid, components.items(), strict=True):
        axes.plot(x, band.mean, color=PALETTE[0], linewidth=1.2, label="Mean")
        axes.fill_between(x, *band.latent, color=PALETTE[0], alpha=0.3, linewidth=0, label="95% for the component")
        axes.set(title=shorten_label(name), xlabel=shorten_label(label), ylabel=f"Adds to {shorten_label(outcome, 24)}")
        axes.locator_params(nbins=6)
    add_legend(figure)
    return figure


def _draw_curves(axes: Axes, x: Vector, draws: Matrix) -> None:
    for draw, colour in zip(draws, _CURVE_COLOURS, strict=False):
        label = "Function draws" if colour == _CURVE_COLOURS[0] else None
        axes.plot(x, draw, color=colour, linewidth=0.8, zorder=2.5, label=label)
