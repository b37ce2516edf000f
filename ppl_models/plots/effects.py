"""The figures of an `Estimate`, and of the expected outcome along a column."""

from collections.abc import Sequence
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ppl_models.core.result_records import OutcomeCurves
from ppl_models.plots.bands import draw_points
from ppl_models.plots.densities import compute_quantile_range, estimate_density
from ppl_models.plots.style import (
    PALETTE,
    REFERENCE_COLOUR,
    add_legend,
    apply_plot_style,
    create_axes_grid,
    create_figure,
    finish_axes,
    format_date_axis,
    get_series_colours,
    prepare_axes,
    shorten_label,
)
from ppl_models.plots.tables import format_estimate_label
from ppl_models.utils.arrays import Matrix, compute_draw_quantiles

_MAX_LABELLED_ROWS, _MAX_OVERLAID_GROUPS, _MAX_LEGEND_ENTRIES = 60, 4, 12
_BIN_COUNT, _MIN_BIN_ROWS = 8, 10


@apply_plot_style
def plot_estimate(
    table: pd.DataFrame,
    draws: Matrix,
    title: str,
    null_value: float,
    prob: float,
    ax: Axes | None,
    sizes: Sequence[int],
) -> Figure:
    """`sizes` divides the rows into runs that have their own units, each of which gets its own axis."""
    if len(sizes) > 1 and ax is None:
        heights = [1.2 + min(size, _MAX_LABELLED_ROWS) for size in sizes]
        figure = create_figure(7.5, 0.9 + 0.25 * (sum(heights) + len(sizes)))
        grid = figure.subplots(len(sizes), height_ratios=heights)
        for axes, rows in zip(grid, np.split(np.arange(len(table)), np.cumsum(sizes)[:-1]), strict=True):
            _draw_estimate(axes, table.iloc[rows], draws[:, rows], null_value, prob, is_density=False, shows_null=True)
        return finish_axes(grid[-1], is_own_figure=True, note=shorten_label(title, 80))
    is_density = len(table) == 1 and bool(np.isfinite(draws).all() and np.ptp(draws) > 0)
    axes = prepare_axes(ax, 7, 3.2 if is_density else 1.5 + 0.24 * min(len(table), _MAX_LABELLED_ROWS))
    _draw_estimate(axes, table, draws, null_value, prob, is_density=is_density, shows_null=False)
    axes.set_xlabel(shorten_label(title, 80))
    return finish_axes(axes, is_own_figure=ax is None)


def _draw_estimate(
    axes: Axes,
    table: pd.DataFrame,
    draws: Matrix,
    null_value: float,
    prob: float,
    *,
    is_density: bool,
    shows_null: bool,
) -> None:
    """Unless `shows_null`, the null value is drawn only if it is near."""
    labels = [format_estimate_label(table.index, position) for position in range(len(table))]
    if is_density:
        (_, row), (low, high) = next(table.iterrows()), compute_quantile_range(draws[:, 0], 0.0005)
        x, density = estimate_density(draws[:, 0], (low, high))
        axes.plot(x, density, color=PALETTE[0])
        is_inside = (row["lower"] <= x) & (x <= row["upper"])
        label = f"{prob:.0%} interval: {row['lower']:.4g} to {row['upper']:.4g}"
        axes.fill_between(x, density, where=is_inside, color=PALETTE[0], alpha=0.3, linewidth=0, label=label)
        axes.axvline(row["mean"], color=PALETTE[0], label=f"Mean: {row['mean']:.4g}")
        axes.set(yticks=[], ylim=(0, None), ylabel="Posterior density", title=shorten_label(labels[0], 80))
    else:
        low, high = np.fmin(table["lower"], table["mean"]).min(), np.fmax(table["upper"], table["mean"]).max()
        is_labelled = len(table) <= _MAX_LABELLED_ROWS
        positions = np.arange(len(table)) if is_labelled else table["mean"].rank(method="first").to_numpy()
        axes.hlines(positions, table["lower"], table["upper"], PALETTE[0], linewidth=1, label=f"{prob:.0%} interval")
        if is_labelled:
            first_quartile, third_quartile = compute_draw_quantiles(draws, np.array([0.25, 0.75]))
            axes.hlines(positions, first_quartile, third_quartile, PALETTE[0], linewidth=3.5, label="50% interval")
            axes.set_yticks(positions, [shorten_label(label, 48) for label in labels])
        else:
            axes.set_ylabel("Rank of the mean")
        axes.plot(table["mean"], positions, "o", color="black", markersize=4 if is_labelled else 1.5, label="Mean")
        axes.set_ylim(positions.max() + 0.6, positions.min() - 0.6)
    if shows_null or low - (high - low) <= null_value <= high + (high - low):
        axes.axvline(null_value, color=REFERENCE_COLOUR, linestyle="--", linewidth=1, label="No effect")


@apply_plot_style
def plot_outcome_curves(curves: OutcomeCurves, ax: Axes | None) -> Figure:
    """Overlay a few groups. More, or several classes of each, get a panel for each group unless `ax` is given."""
    _, group_count, output_count = curves.means.shape
    has_panels = ax is None and group_count > (1 if output_count > 1 else _MAX_OVERLAID_GROUPS)
    if has_panels:
        column_count = 6 if group_count > 12 else 4
        figure, grid = create_axes_grid(group_count, column_count, 2.9 if group_count < 5 else 1.9, sharey=True)
    else:
        grid = [prepare_axes(ax, 7, 4.2)] * group_count
    series_count = output_count * (1 if has_panels else group_count)
    colours = get_series_colours(series_count)
    for group, axes in enumerate(grid):
        for output in range(output_count):
            series = output if has_panels else group * output_count + output
            parts = [] if has_panels else [curves.group_labels[group]]
            parts += [str(curves.classes[output])] if curves.classes and output_count > 1 else []
            label = shorten_label(", ".join(filter(None, parts)), 36) if series_count <= _MAX_LEGEND_ENTRIES else "_"
            offset = 0.7 * ((series + 0.5) / series_count - 0.5) if curves.levels else 0.0
            _draw_series(axes, curves, (group, output), colours[series], label, offset, series_count)
        if has_panels:
            axes.set_title(shorten_label(curves.group_labels[group], 22))
            axes.locator_params(nbins=4)
    for axes in dict.fromkeys(grid):
        _label_axes(axes, curves, has_panels)
    note = curves.note
    if series_count > 1:
        note = f"Posterior means with 95% intervals. {note}"
    if curves.classes:
        note = note.strip() + " The dots are observed shares."
    if not has_panels:
        return finish_axes(grid[0], is_own_figure=ax is None, note=fill(note.strip(), 110))
    figure.supxlabel(fill(f"{shorten_label(curves.column)}. {note}".removesuffix(". "), 140), fontsize="medium")
    figure.supylabel(shorten_label(curves.outcome_label, 48), fontsize="medium")
    add_legend(figure)
    return figure


def _draw_series(
    axes: Axes, curves: OutcomeCurves, key: tuple[int, int], colour: Any, label: str, offset: float, series_count: int
) -> None:
    x, mean, is_alone = curves.grid + offset, curves.means[:, *key], series_count == 1
    low, lower_quartile, upper_quartile, high = curves.quantiles[:, :, *key]
    outer_label, inner_label = ("95% interval", "50% interval") if is_alone else ("_", "_")
    if curves.levels:
        axes.vlines(x, low, high, colour, linewidth=1.5, label=outer_label, zorder=4)
        axes.vlines(x, lower_quartile, upper_quartile, colour, linewidth=4.5, label=inner_label, zorder=4)
        axes.plot(x, mean, "_", color=colour, markersize=14, markeredgewidth=2, label=label or "Expected", zorder=5)
    else:
        axes.plot(x, mean, color=colour, linewidth=1.6, label=label or "Expected", zorder=4)
        axes.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0, label=outer_label, zorder=3)
        if is_alone:
            axes.fill_between(
                x, lower_quartile, upper_quartile, color=colour, alpha=0.3, linewidth=0, label=inner_label
            )

    points = curves.points[curves.points["group"] == key[0]]
    if curves.classes:
        points = _bin_class_shares(points, key[1] if len(curves.classes) > 2 else 1, is_discrete=bool(curves.levels))
    jitter = np.random.default_rng(0).uniform(-1, 1, len(points)) * 0.25 / series_count
    shift = offset + (0.25 / series_count if curves.classes else jitter) if curves.levels else 0.0
    points = points.assign(x=points["x"] + shift)
    for kind, rows in points.groupby("censoring"):
        label = "Data" if kind == "none" else f"{str(kind).capitalize()}-censored"
        draw_points(axes, rows["x"].to_numpy(), rows["y"].to_numpy(), label if is_alone or kind != "none" else "_")
        line = axes.lines[-1]
        line.set_color("#222222" if is_alone else colour)
        if kind != "none":
            line.set(marker="^" if kind == "right" else "v", markerfacecolor="none", markeredgewidth=0.8, markersize=5)


def _bin_class_shares(points: pd.DataFrame, code: int, *, is_discrete: bool) -> pd.DataFrame:
    """Return the mean `x`, and the share `y` of the class `code`, in each level or quantile bin."""
    bin_count = int(np.clip(len(points) // _MIN_BIN_ROWS, 2, _BIN_COUNT))
    is_binned = not is_discrete and points["x"].nunique() > _BIN_COUNT
    bins = np.ceil(points["x"].rank(pct=True) * bin_count) if is_binned else points["x"]
    return points.assign(y=points["y"] == code).groupby(bins.to_numpy())[["x", "y"]].mean().assign(censoring="none")


def _label_axes(axes: Axes, curves: OutcomeCurves, has_panels: bool) -> None:
    if curves.levels:
        names = [shorten_label(level, 14) for level in curves.levels]
        axes.set_xticks(curves.grid, names, rotation=90 if sum(map(len, names)) > (16 if has_panels else 60) else 0)
        axes.set_xlim(-0.5, len(names) - 0.5)
    elif curves.is_date:
        format_date_axis(axes.xaxis)
    if curves.classes:
        axes.set_ylim(-0.03, 1.03)
    # An interval that explodes where the data are sparse would flatten everything else.
    low, high = curves.points["y"].min(), curves.points["y"].max()
    if not curves.classes and np.median(curves.means) < 2 * high - low < curves.quantiles.max() - (high - low):
        axes.set_ylim(min(low, np.median(curves.quantiles[0])) - (high - low) / 20, 2 * high - low)
    if not has_panels:
        axes.set(xlabel=shorten_label(curves.column, 60), ylabel=shorten_label(curves.outcome_label, 48))
