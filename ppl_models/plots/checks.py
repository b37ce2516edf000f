"""The figure of a prior or posterior predictive check."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from ppl_models.core.result_records import COVERAGE_LEVELS, TAIL_PROBABILITY_THRESHOLD, PredictiveCheckRecord
from ppl_models.plots.densities import compute_quantile_range, estimate_density
from ppl_models.plots.style import (
    ALARMING,
    FIGURE_WIDTH,
    PALETTE,
    ReportPanel,
    add_legend,
    apply_plot_style,
    create_figure,
    shorten_label,
)
from ppl_models.plots.tables import format_check_table
from ppl_models.reference.survival import evaluate_kaplan_meier
from ppl_models.utils.arrays import Matrix, Vector

_REPLICATE_COLOUR = PALETTE[5]
_REPLICATE_CURVE_COUNT, _MAX_BARS, _MAX_STATISTICS = 40, 30, 12
_MAX_CHECK_FIGURES = 6
_MIN_DENSITY_ROWS = 8  # for a meaningful density estimate of the data


def build_check_sections(
    checks: Iterable[PredictiveCheckRecord], source: str
) -> list[tuple[ReportPanel, pd.DataFrame]]:
    """Return a report's figure and table for each check, with the failed ones first. `source` names the posterior."""
    caption = (
        f"The data and replicates simulated from {source}. p is the fraction of replicates whose statistic exceeds the "
        f"observed one (the vertical line), and fails within {TAIL_PROBABILITY_THRESHOLD} of 0 or 1. Coverage fails "
        "only if low, and a pattern in the residuals only if strong, because the model was fitted to these rows."
    )
    return [
        (
            ReportPanel(f"Predictive check of {check.label}", caption, plot_predictive_check(check)),
            format_check_table(check.table),
        )
        for check in sorted(checks, key=lambda check: check.ok)[:_MAX_CHECK_FIGURES]
    ]


@apply_plot_style
def plot_predictive_check(check: PredictiveCheckRecord) -> Figure:
    """Plot the data over its replicates, the interval coverage, and each test statistic among its replicated values."""
    table = check.table
    coverage_names = [
        name for level in COVERAGE_LEVELS if (name := f"coverage of {level:.0%} intervals") in table.index
    ]
    statistics = table.drop(index=coverage_names)
    statistics = statistics[statistics.index.isin(statistics["ok"].sort_values(kind="stable").index[:_MAX_STATISTICS])]
    if len(check.observed) < _MIN_DENSITY_ROWS:
        coverage_names = []
    # The only statistic is the observation itself, which the overlay already shows.
    if len(check.observed) == len(statistics) == 1:
        figure = create_figure(6, 3.4)
        _draw_replicate_overlay(axes := figure.add_subplot(), check)
        axes.set_title(f"{axes.get_title()}: p = {statistics['tail_probability'].item():.3f}")
        add_legend(figure)
        return figure

    row_count = -(-len(statistics) // 5)
    column_count = -(-len(statistics) // row_count)
    figure = create_figure(FIGURE_WIDTH, 3.4 + 1.8 * row_count)
    outer_grid = figure.add_gridspec(2, 1, height_ratios=[2.8, 1.5 * row_count])
    upper_grid, lower_grid = outer_grid[0].subgridspec(1, 3), outer_grid[1].subgridspec(row_count, column_count)
    _draw_replicate_overlay(figure.add_subplot(upper_grid[:2] if coverage_names else upper_grid[:]), check)
    if coverage_names:
        _draw_coverage(figure.add_subplot(upper_grid[2]), table.loc[coverage_names])
    for index, (name, row) in enumerate(statistics.iterrows()):
        _draw_test_statistic(figure.add_subplot(lower_grid[index]), name, check.statistics[name], row)
    add_legend(figure)
    return figure


def _draw_replicate_overlay(axes: Axes, check: PredictiveCheckRecord) -> None:
    observed, replicates = check.observed, check.replicates
    if check.censoring_bounds is not None:
        _draw_survival_curves(axes, observed, replicates, check.censoring_bounds)
        axes.set(title=f"{check.kind.capitalize()} predictive check", xlabel=shorten_label(check.label))
        return
    low, high = _compute_overlay_limits(observed, replicates)
    is_integer = np.array_equal(observed, observed.round()) and np.array_equal(replicates, replicates.round())
    if check.classes is not None:
        _draw_frequency_bars(axes, observed, replicates, np.arange(-0.5, len(check.classes), dtype=np.float64))
        names = [shorten_label(str(name), 16) for name in check.classes]
        axes.set_xticks(range(len(names)), names, rotation=90 if sum(map(len, names)) > 80 else 0)
    elif is_integer:
        bin_width = np.ceil((high - low + 1) / _MAX_BARS)
        _draw_frequency_bars(
            axes, observed, replicates, np.arange(np.floor(low), np.ceil(high) + bin_width + 0.5, bin_width) - 0.5
        )
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    else:
        margin = 0.08 * (high - low)  # padding for the tails of the curves, unless 0 is a bound
        low, high = max(low - margin, 0 if min(low, replicates.min()) >= 0 else -np.inf), high + margin
        _draw_density_curves(axes, observed, replicates, (low, high))
    outside_fraction = np.mean(~((replicates >= low) & (replicates <= high))) if check.classes is None else 0
    range_note = f" ({outside_fraction:.0%} of replicated values are off this scale)" if outside_fraction > 0.02 else ""
    axes.set(title=f"{check.kind.capitalize()} predictive check", xlabel=shorten_label(check.label) + range_note)


def _compute_overlay_limits(observed: Vector, replicates: Matrix) -> tuple[float, float]:
    """Return limits that cover `observed` and most `replicates`.

    They extend at most 3 data ranges on each side, so that a vague prior does not compress the data to a line.
    """
    low, high = compute_quantile_range(observed, 0)
    replicate_low, replicate_high = compute_quantile_range(
        replicates[:: max(1, replicates.size // 200_000)].ravel(), 0.005
    )
    if len(observed) < _MIN_DENSITY_ROWS or np.ptp(observed) == 0:
        return min(observed.min(), replicate_low), max(observed.max(), replicate_high)
    max_extension = 3 * (high - low)
    return float(np.clip(replicate_low, low - max_extension, low)), float(
        np.clip(replicate_high, high, high + max_extension)
    )


def _draw_density_curves(axes: Axes, observed: Vector, replicates: Matrix, limits: tuple[float, float]) -> None:
    if len(observed) < _MIN_DENSITY_ROWS:
        axes.fill_between(
            *estimate_density(replicates.ravel(), limits), color=_REPLICATE_COLOUR, alpha=0.6, label="Replicated"
        )
        axes.vlines(observed, 0, 0.3, "black", transform=axes.get_xaxis_transform(), label="Observed")
    else:
        replicate_indices = np.linspace(0, len(replicates) - 1, _REPLICATE_CURVE_COUNT).astype(int)
        lines = [np.column_stack(estimate_density(replicates[row], limits)) for row in replicate_indices]
        axes.add_collection(
            LineCollection(lines, colors=_REPLICATE_COLOUR, alpha=0.45, linewidths=0.8, label="Replicated")
        )
        x, density = estimate_density(observed, limits)
        axes.plot(x, density, color="black", linewidth=2, label="Observed")
        axes.set_ylim(top=1.08 * np.clip(max(line[:, 1].max() for line in lines), density.max(), 2 * density.max()))
    axes.set_ylim(bottom=0)
    axes.set(ylabel="Density", yticks=[])


def _draw_survival_curves(axes: Axes, observed: Vector, replicates: Matrix, bounds: Vector) -> None:
    grid = np.linspace(min(observed.min(), 0), observed.max(), 400)
    curves = np.array([evaluate_kaplan_meier(times, times < bounds, grid) for times in (observed, *replicates)])
    lower, upper = np.quantile(curves[1:], [0.025, 0.975], axis=0)
    axes.fill_between(
        grid, lower, upper, step="post", color=_REPLICATE_COLOUR, alpha=0.6, linewidth=0, label="95% of replicates"
    )
    axes.step(grid, curves[0], where="post", color="black", linewidth=2, label="Observed")
    axes.set(ylabel="Kaplan-Meier survival", ylim=(0, 1.02))


def _draw_frequency_bars(axes: Axes, observed: Vector, replicates: Matrix, edges: Vector) -> None:
    fractions = np.array([np.histogram(row, edges)[0] for row in (observed, *replicates)]) / len(observed)
    bin_centres, width = (edges[1:] + edges[:-1]) / 2, 0.85 * (edges[1] - edges[0])
    axes.bar(bin_centres, fractions[1:].mean(axis=0), width, color=_REPLICATE_COLOUR, alpha=0.6, label="Replicated")
    if len(observed) < _MIN_DENSITY_ROWS:
        axes.vlines(observed, 0, 1, "black", linewidth=2, transform=axes.get_xaxis_transform(), label="Observed")
    else:
        lower, upper = np.quantile(fractions[1:], [0.025, 0.975], axis=0)
        axes.vlines(bin_centres, lower, upper, PALETTE[0], label="95% of replicates")
        axes.plot(bin_centres, fractions[0], "o", color="black", markersize=5, label="Observed")
    axes.set_ylabel("Fraction of values")
    axes.yaxis.set_major_formatter(FuncFormatter(lambda fraction, _: f"{100 * fraction:g}%"))


def _draw_coverage(axes: Axes, rows: pd.DataFrame) -> None:
    positions = np.arange(len(rows))
    axes.vlines(positions, rows["2.5%"], rows["97.5%"], _REPLICATE_COLOUR, linewidth=14, alpha=0.6)
    axes.scatter(positions, rows["observed"], c=["black" if ok else ALARMING for ok in rows["ok"]], zorder=3)
    for position, fraction in zip(positions, rows["observed"], strict=True):
        axes.annotate(f"{fraction:.0%}", (position, fraction), (10, 0), textcoords="offset points", va="center")
    axes.set_xticks(positions, [f"{level:.0%}" for level in COVERAGE_LEVELS])
    axes.set(title="Coverage", xlabel="Predictive interval", ylabel="Rows inside", xlim=(-0.5, len(rows) - 0.3))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def _draw_test_statistic(axes: Axes, name: str, values: Vector, row: pd.Series) -> None:
    observed, replicated = values[0], values[1:][np.isfinite(values[1:])]
    (low, high), (lower_decile, upper_decile) = (
        compute_quantile_range(replicated, 0),
        compute_quantile_range(replicated, 0.1),
    )
    distinct = np.unique(replicated)
    if len(distinct) > _MAX_BARS:  # trim heavy tails, which would put almost all values in one bin
        low, high = (
            max(low, lower_decile - 1.5 * (upper_decile - lower_decile)),
            min(high, upper_decile + 1.5 * (upper_decile - lower_decile)),
        )
    bin_width = np.diff(distinct).min(initial=high - low)
    # Use a multiple of the spacing of the values, so that discrete values divide evenly among the bins.
    bin_width *= np.ceil((high - low) / _MAX_BARS / bin_width)
    if len(distinct) == 1:  # a constant gets one bar, on an axis wide enough to label
        low = high = distinct[0]
        bin_width = np.float64(0.02 * abs(low) or 0.02)
        axes.set_xlim(min(low, observed) - 10 * bin_width, max(low, observed) + 10 * bin_width)
    offset = np.diff(distinct).min(initial=bin_width) / 2
    edges = low - offset + bin_width * np.arange(int((high - low + offset) / bin_width) + 2)
    axes.stairs(np.histogram(replicated, edges)[0], edges, fill=True, color=_REPLICATE_COLOUR, alpha=0.6)
    colour = "black" if row["ok"] else ALARMING
    axes.axvline(observed, color=colour, linewidth=2)
    axes.use_sticky_edges = False
    axes.set_ylim(bottom=0)
    verdict = "" if row["ok"] else ", fails"
    axes.set_title(f"{shorten_label(name, 26)}\np = {row['tail_probability']:.3f}{verdict}", color=colour)
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(3, integer=np.array_equal(distinct, distinct.round())))
