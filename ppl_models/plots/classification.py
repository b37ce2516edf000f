"""Figures for classifiers: probability curves, decision boundaries, and the probabilities of single rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy.interpolate import RegularGridInterpolator
from scipy.special import softmax

from ppl_models.plots.style import PALETTE, apply_plot_style, create_figure, shorten_label
from ppl_models.utils.arrays import Matrix, Vector

_MARKERS = "o^sDvP<X"
_IMAGE_RESOLUTION = 240
_MAX_LEGEND_CLASSES = 20

type SubplotGrid[Cell] = Mapping[str, Mapping[str, Cell]]
"""The data of each subplot, keyed by slice title and then by fit name."""


@dataclass(frozen=True, eq=False)
class LabelledPoints:
    values: Matrix  # (rows, axes)
    class_codes: np.ndarray


@dataclass(frozen=True, eq=False)
class ProbabilityIntervals:
    """Posterior means and interval bounds of the class probabilities, each of shape (rows, classes)."""

    mean: Matrix
    lower: Matrix
    upper: Matrix


@dataclass(frozen=True, eq=False)
class DecisionSurface:
    """Class scores on a grid, each of shape (grid points, classes).

    A class's margin is its log odds against the most probable other class.
    """

    log_proba: Matrix
    log_odds_margin: Matrix
    lower_margin: Matrix | None  # a lower posterior quantile of the margin


@apply_plot_style
def plot_probability_curves(
    curves: SubplotGrid[ProbabilityIntervals],
    points: Mapping[str, LabelledPoints],
    coordinates: list[Vector],
    axis_names: list[str],
    class_names: list[str],
    note: str,
) -> Figure:
    figure = _create_grid_figure(curves, note)
    colours = _select_class_colours(class_names)
    is_binary = len(class_names) == 2
    for ax, title, curve in _iter_subplots(
        figure, curves, axis_names[0], f"P({class_names[1]})" if is_binary else "probability"
    ):
        for code in range(is_binary, len(class_names)):
            ax.fill_between(
                coordinates[0], curve.lower[:, code], curve.upper[:, code], color=colours[code], alpha=0.2, lw=0
            )
            ax.plot(coordinates[0], curve.mean[:, code], color=colours[code])
        data = points[title]
        line_width = np.clip(10 / np.sqrt(1 + len(data.class_codes)), 0.4, 2)
        heights = 1.08 * data.class_codes - 0.04 if is_binary else -0.04 - 0.16 * data.class_codes / len(class_names)
        ax.scatter(data.values[:, 0], heights, c=colours[data.class_codes], marker="|", s=45, linewidths=line_width)
        ax.set(yticks=np.linspace(0, 1, 5), xlim=coordinates[0][[0, -1]])
    return _add_class_legend(figure, class_names, markers="s")


@apply_plot_style
def plot_decision_boundaries(
    surfaces: SubplotGrid[DecisionSurface],
    points: Mapping[str, LabelledPoints],
    coordinates: list[Vector],
    axis_names: list[str],
    class_names: list[str],
    note: str,
) -> Figure:
    figure, colours = _create_grid_figure(surfaces, note), _select_class_colours(class_names)
    fine_coordinates = [np.linspace(axis[0], axis[-1], _IMAGE_RESOLUTION) for axis in coordinates]
    extent = (coordinates[0][0], coordinates[0][-1], coordinates[1][0], coordinates[1][-1])

    def interpolate_grid(values: Matrix) -> np.ndarray:
        return RegularGridInterpolator(coordinates, values.reshape(*map(len, coordinates), -1))(
            tuple(np.meshgrid(*fine_coordinates))
        )

    for ax, title, surface in _iter_subplots(figure, surfaces, *axis_names):
        proba = softmax(interpolate_grid(surface.log_proba), axis=-1)
        second_largest, largest = np.split(np.sort(proba, axis=-1)[..., -2:], 2, axis=-1)
        image = 1 - 0.28 * (largest - second_largest) * (1 - colours[proba.argmax(axis=-1)])
        ax.imshow(image, origin="lower", extent=extent, aspect="auto", interpolation="bilinear")
        for margins, style, line_width in (
            (surface.log_odds_margin, "solid", 1.4),
            (surface.lower_margin, "dashed", 0.8),
        ):
            for margin in () if margins is None else np.moveaxis(interpolate_grid(margins), -1, 0):
                if margin.min() < 0 < margin.max():
                    ax.contour(
                        *fine_coordinates, margin, [0], colors="#222222", linestyles=style, linewidths=line_width
                    )
        data = points[title]
        for code in np.unique(data.class_codes):
            (x, y), marker = data.values[data.class_codes == code].T, _MARKERS[code % len(_MARKERS)]
            area = np.clip(500 / np.sqrt(len(data.class_codes)), 10, 45)
            ax.scatter(x, y, area, color=colours[code], marker=marker, edgecolors="white", linewidths=0.4)
        ax.set(xlim=extent[:2], ylim=extent[2:])
    lines = [Line2D([], [], color="#222222", label="boundary")]
    if any(surface.lower_margin is not None for row in surfaces.values() for surface in row.values()):
        lines.append(Line2D([], [], color="#222222", ls="dashed", lw=0.8, label="95% band"))
    return _add_class_legend(figure, class_names, _MARKERS, *lines)


@apply_plot_style
def plot_row_probabilities(
    intervals_by_fit: Mapping[str, ProbabilityIntervals], codes: np.ndarray, class_names: list[str]
) -> Figure:
    figure = _create_grid_figure({"": intervals_by_fit})
    colours = _select_class_colours(class_names)
    is_binary = len(class_names) == 2
    rows, plotted_classes = np.arange(len(codes)), np.ones_like(codes) if is_binary else codes
    order = np.argsort(next(iter(intervals_by_fit.values())).mean[rows, plotted_classes])
    label = f"P({class_names[1]})" if is_binary else "P(observed class)"
    for ax, _, intervals in _iter_subplots(figure, {"": intervals_by_fit}, "rows, in order of probability", label):
        mean, lower, upper = (
            values[rows, plotted_classes][order] for values in (intervals.mean, intervals.lower, intervals.upper)
        )
        ax.vlines(rows, lower, upper, colors=colours[codes[order]], alpha=0.4, linewidths=1)
        ax.scatter(rows, mean, c=colours[codes[order]], s=10, linewidths=0)
        ax.set(ylim=(-0.03, 1.03), xticks=[])
    return _add_class_legend(figure, class_names, markers="o")


def _compute_grid_shape(subplot_data: SubplotGrid[Any]) -> tuple[int, int]:
    """Return (rows, columns): a row per slice and a column per fit. A single row or column wraps at 3 subplots."""
    slice_count, fit_count = len(subplot_data), len(next(iter(subplot_data.values())))
    if min(slice_count, fit_count) > 1:
        return slice_count, fit_count
    row_count = -(-slice_count * fit_count // 3)
    return row_count, -(-slice_count * fit_count // row_count)


def _create_grid_figure(subplot_data: SubplotGrid[Any], note: str = "") -> Figure:
    row_count, column_count = _compute_grid_shape(subplot_data)
    figure = (
        create_figure(6.0, 4.4)
        if row_count * column_count == 1
        else create_figure(0.6 + 3.0 * column_count, 0.8 + 2.7 * row_count)
    )
    if note:
        figure.suptitle(note, fontsize="small", color="0.35")
    return figure


def _iter_subplots[Cell](
    figure: Figure, subplot_data: SubplotGrid[Cell], x_label: str, y_label: str
) -> Iterator[tuple[Axes, str, Cell]]:
    grid = figure.subplots(*_compute_grid_shape(subplot_data), sharex=True, sharey=True, squeeze=False)
    entries = [(title, name, cell) for title, row in subplot_data.items() for name, cell in row.items()]
    for index, ax in enumerate(grid.flat):
        if index >= len(entries):
            ax.remove()
            continue
        title, name, cell = entries[index]
        ax.set_title("\n".join(filter(None, [name, shorten_label(title, 40)])))
        if index + grid.shape[1] >= len(entries):
            ax.set_xlabel(shorten_label(x_label))
            ax.tick_params(labelbottom=True)
        if index % grid.shape[1] == 0:
            ax.set_ylabel(shorten_label(y_label))
        yield ax, title, cell


def _select_class_colours(class_names: list[str]) -> Matrix:
    if len(class_names) <= len(PALETTE):
        return np.array([to_rgb(colour) for colour in PALETTE])
    return matplotlib.colormaps["turbo"](np.linspace(0.03, 0.97, len(class_names)))[:, :3]


def _add_class_legend(figure: Figure, class_names: list[str], markers: str, *extra_handles: Line2D) -> Figure:
    colours = _select_class_colours(class_names)
    handles = [
        Line2D([], [], color=colours[code], marker=markers[code % len(markers)], ls="none")
        for code in range(min(len(class_names), _MAX_LEGEND_CLASSES))
    ]
    labels = [*class_names[: len(handles)], *(str(line.get_label()) for line in extra_handles)]
    figure.legend([*handles, *extra_handles], labels, loc="outside lower center", ncols=min(len(labels), 5))
    return figure
