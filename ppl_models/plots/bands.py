"""Plot predictive bands and data from arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ppl_models.plots.method_style import get_method_colour, get_method_label
from ppl_models.plots.style import (
    PALETTE,
    REFERENCE_COLOUR,
    add_legend,
    apply_plot_style,
    create_axes_grid,
    shorten_label,
)
from ppl_models.utils.arrays import Vector


@dataclass(frozen=True, eq=False)
class PredictiveBand:
    """The predictive mean at each x, with 95% intervals (lower, upper) for the function and for a new observation."""

    mean: Vector
    latent: tuple[Vector, Vector]
    predictive: tuple[Vector, Vector]


@dataclass(frozen=True, eq=False)
class BandSubplot:
    """The contents of one subplot.

    `band` is filled, and `outlines`, keyed by method, are drawn over it. If `levels` is given, `x` holds their codes.
    """

    label: str
    x: Vector
    points: tuple[Vector, Vector]
    band: PredictiveBand
    colour: str = PALETTE[0]
    outlines: Mapping[str, PredictiveBand] = field(default_factory=dict)
    title: str = ""
    levels: Sequence[str] | None = None


def draw_band(axes: Axes, x: Vector, band: PredictiveBand, colour: str) -> None:
    """Draw the mean as a line, with a dark band for the latent function and a light band for new observations."""
    axes.plot(x, band.mean, color=colour, linewidth=1.4, label="Mean", zorder=3)
    axes.fill_between(x, *band.latent, color=colour, alpha=0.4, linewidth=0, label="95% for the mean")
    axes.fill_between(x, *band.predictive, color=colour, alpha=0.14, linewidth=0, label="95% for a new row")


def draw_band_outline(
    axes: Axes, x: Vector, band: PredictiveBand, colour: str, label: str, outline_index: int = 0, outline_count: int = 2
) -> None:
    """Draw the edges of both intervals of `band` as dashed lines.

    The dashes are offset by `outline_index` of `outline_count`, so that coincident outlines all remain visible.
    """
    edges = np.column_stack([*band.latent, *band.predictive])
    dashes = -3 * outline_index % (3 * outline_count), (3, 3 * outline_count - 3)
    axes.plot(x, edges, color=colour, linewidth=1.2, linestyle=dashes, zorder=4)[0].set_label(label)


def draw_points(axes: Axes, x: Vector, y: Vector, label: str = "Data") -> None:
    size, alpha = (4.5, 0.9) if len(x) < 60 else (3, 0.45) if len(x) < 400 else (2.4, 0.3)
    axes.plot(x, y, "o", color="#222222", markersize=size, alpha=alpha, markeredgewidth=0, label=label, zorder=2)


@apply_plot_style
def plot_bands(slices: Sequence[BandSubplot], outcome: str, note: str = "") -> Figure:
    """Plot one subplot per slice, with a shared y axis. `note` describes how the data points were adjusted."""
    points_label = "Data, adjusted" if note else "Data"
    figure, grid = create_axes_grid(
        len(slices), 2 if len(slices) == 4 else 3, 3.6 if len(slices) < 4 else 2.9, sharey=True
    )
    for axes, subplot in zip(grid, slices, strict=True):
        x, y = subplot.points
        if subplot.levels is None:
            draw_points(axes, x, y, points_label)
            segments = [(subplot.x, np.arange(len(subplot.x)))]
        else:
            draw_points(axes, x + np.random.default_rng(0).uniform(-0.25, 0.25, len(x)), y, points_label)
            segments = [(code + np.array([-0.35, 0.35]), np.array([j, j])) for j, code in enumerate(subplot.x)]
            names = [shorten_label(level, 14) for level in subplot.levels]
            axes.set_xticks(subplot.x, names, rotation=90 if sum(map(len, names)) > 30 else 0)
        for positions, rows in segments:
            draw_band(axes, positions, _select_band_rows(subplot.band, rows), subplot.colour)
            for outline_index, (method, band) in enumerate(subplot.outlines.items()):
                colour = REFERENCE_COLOUR if subplot.colour != REFERENCE_COLOUR else get_method_colour(method)
                draw_band_outline(
                    axes,
                    positions,
                    _select_band_rows(band, rows),
                    colour,
                    get_method_label(method),
                    outline_index,
                    max(2, len(subplot.outlines)),
                )
        axes.set(title=subplot.title, xlabel=shorten_label(subplot.label))
        axes.locator_params(axis="y" if subplot.levels else "both", nbins=6)
        if axes.get_subplotspec().is_first_col():  # type: ignore[union-attr]
            axes.set_ylabel(shorten_label(outcome))
    if note:
        figure.supxlabel(note, fontsize="small", color="0.35")
    add_legend(figure, 4 if len(slices) == 1 else 5)
    return figure


@apply_plot_style
def plot_observed_vs_predicted(observed: Vector, mean: Vector, sd: Vector, outcome: str) -> Figure:
    """Plot observed against predicted values, and the residuals in units of the predictive sd."""
    figure, (prediction_axes, residual_axes) = create_axes_grid(2, 2, 3.3)
    draw_points(prediction_axes, mean, observed, "Rows")
    prediction_axes.axline((mean[0], mean[0]), slope=1, color=PALETTE[0], label="Perfect prediction")
    prediction_axes.set_ylabel(f"Observed {shorten_label(outcome)}")
    draw_points(residual_axes, mean, (observed - mean) / np.where(sd > 0, sd, np.nan), "Rows")
    residual_axes.axhline(0, color=PALETTE[0])
    residual_axes.axhspan(-2, 2, color=PALETTE[0], alpha=0.12, linewidth=0, label="Within 2 predictive sds")
    residual_axes.set_ylabel("Residual, in predictive sds")
    for axes in (prediction_axes, residual_axes):
        axes.set_xlabel(f"Predicted {shorten_label(outcome)}")
    add_legend(figure)
    return figure


def _select_band_rows(band: PredictiveBand, rows: np.ndarray) -> PredictiveBand:
    (latent_lower, latent_upper), (predictive_lower, predictive_upper) = band.latent, band.predictive
    return PredictiveBand(
        band.mean[rows], (latent_lower[rows], latent_upper[rows]), (predictive_lower[rows], predictive_upper[rows])
    )
