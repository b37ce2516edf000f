"""Figures of a fit's scores on held-out rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ppl_models.core.prediction import Prediction
from ppl_models.core.result_records import FALSE_POSITIVE_RATE_GRID, RocCurve
from ppl_models.plots.style import FIGURE_WIDTH, PALETTE, apply_plot_style, create_figure, shorten_label
from ppl_models.utils.arrays import Vector

_MAX_ANNOTATED_CLASSES, _MAX_LABELLED_CLASSES, _MAX_ERROR_RATES, _MAX_POINTS = 12, 30, 12, 1500
_BASELINE_STYLES = {"knn": ("KNN", "s", PALETTE[1]), "svm": ("SVM", "^", PALETTE[2])}
_DIAGONAL_STYLE: dict[str, Any] = {"color": "0.6", "linestyle": "--", "linewidth": 0.8}
_UNIT_AXIS_LIMITS = -0.02, 1.02


@apply_plot_style
def plot_classifier_evaluation(
    table: pd.DataFrame, confusion: pd.DataFrame, curves: Mapping[Any, RocCurve], calibration: pd.DataFrame, prob: float
) -> Figure:
    figure = create_figure(FIGURE_WIDTH, 8.0)
    confusion_axes, roc_axes, calibration_axes, error_axes = figure.subplots(2, 2).flat
    _draw_confusion_matrix(confusion_axes, confusion)
    _draw_roc(roc_axes, curves, table, prob)
    _draw_reliability_diagram(
        calibration_axes, calibration["predicted"], calibration.rename(columns={"observed": "value"})
    )
    event = "the positive class" if len(confusion) == 2 else "the most probable class"
    calibration_axes.set(title=f"Calibration, with {prob:.0%} intervals", xlabel=f"Predicted probability of {event}")
    calibration_axes.set_ylabel("Fraction of rows in that class")
    _draw_error_rates(error_axes, table, prob)
    return figure


@apply_plot_style
def plot_regression_evaluation(
    table: pd.DataFrame, observed: Vector, prediction: Prediction, label: str, prob: float
) -> Figure:
    figure = create_figure(FIGURE_WIDTH, 4.4)
    scatter_axes, coverage_axes = figure.subplots(1, 2)
    rows = np.random.default_rng(0).permutation(len(observed))[:_MAX_POINTS]
    mean = prediction.mean[rows]
    half_width = 2 * prediction.sd[rows]
    alpha = float(np.clip(40 / len(rows), 0.05, 0.4))
    scatter_axes.vlines(
        mean, mean - half_width, mean + half_width, color=PALETTE[5], alpha=alpha, label="Predicted ± 2 sd"
    )
    scatter_axes.plot(mean, observed[rows], ".", color=PALETTE[0], markersize=4, label="Observed")
    scatter_axes.axline((mean[0], mean[0]), slope=1, **_DIAGONAL_STYLE)
    scatter_axes.set(
        xlabel=f"Predicted {shorten_label(label)}",
        ylabel=shorten_label(label),
        title=f"RMSE {table.loc['rmse', 'value']:.3g}",
    )
    for handle in scatter_axes.legend(loc="upper left").legend_handles:
        handle.set_alpha(1)
    coverage = table[table.index.str.startswith("coverage_")]
    _draw_reliability_diagram(
        coverage_axes, [int(name.removeprefix("coverage_")) / 100 for name in coverage.index], coverage
    )
    coverage_axes.set(title=f"Coverage, with {prob:.0%} intervals", xlabel="Probability of the predictive interval")
    coverage_axes.set_ylabel("Fraction of rows inside it")
    return figure


def _draw_confusion_matrix(axes: Axes, confusion: pd.DataFrame) -> None:
    counts = confusion.to_numpy()
    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    if len(counts) <= _MAX_ANNOTATED_CLASSES:
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if fractions[row, column] > 0.6 else "black"
            axes.text(column, row, f"{count:,}", ha="center", va="center", color=colour)
    if len(counts) <= _MAX_LABELLED_CLASSES:
        names = [shorten_label(str(label), 16) for label in confusion.index]
        axes.set_xticks(range(len(names)), names, rotation=90 if sum(map(len, names)) > 40 else 0)
        axes.set_yticks(range(len(names)), names)
    axes.set(title="Confusion matrix, shaded by fraction of the true class", xlabel="Predicted", ylabel="True")
    axes.spines[:].set_visible(False)


def _draw_roc(axes: Axes, curves: Mapping[Any, RocCurve], table: pd.DataFrame, prob: float) -> None:
    axes.plot([0, 1], [0, 1], **_DIAGONAL_STYLE)
    for (label, curve), colour in zip(curves.items(), PALETTE * len(curves), strict=False):
        name = (
            f"Class {shorten_label(str(label), 24)}: AUC {curve.auc:.3f}"
            if len(curves) <= _MAX_ANNOTATED_CLASSES
            else None
        )
        axes.plot(curve.false_positive_rate, curve.true_positive_rate, color=colour, label=name)
        axes.fill_between(FALSE_POSITIVE_RATE_GRID, *curve.band, color=colour, alpha=0.15, linewidth=0)
    if curves and "sensitivity" in table.index:
        for column, (name, marker, colour) in ({"value": ("Decisions", "o", PALETTE[0])} | _BASELINE_STYLES).items():
            if column in table:
                x, y = 1 - table.loc["specificity", column], table.loc["sensitivity", column]
                # The markers are hollow and differ in size, because the three points often coincide.
                size = 12 if column == "value" else 6
                axes.plot(
                    x, y, marker, color=colour, fillstyle="none", markeredgewidth=1.6, markersize=size, label=name
                )
    if not curves:
        axes.text(0.5, 0.6, "No curve: only one class, or too many classes", ha="center")
    elif len(curves) <= _MAX_ANNOTATED_CLASSES:
        axes.legend(loc="lower right")
    axes.set(
        title=f"ROC, with {prob:.0%} bands",
        xlabel="1 − specificity",
        ylabel="Sensitivity",
        xlim=_UNIT_AXIS_LIMITS,
        ylim=_UNIT_AXIS_LIMITS,
    )


def _draw_reliability_diagram(axes: Axes, nominal_probabilities: Any, scores: pd.DataFrame) -> None:
    axes.plot([0, 1], [0, 1], **_DIAGONAL_STYLE)
    axes.vlines(nominal_probabilities, scores["lower"], scores["upper"], color=PALETTE[0])
    axes.plot(nominal_probabilities, scores["value"], "o", color=PALETTE[0])
    axes.set(xlim=_UNIT_AXIS_LIMITS, ylim=_UNIT_AXIS_LIMITS)


def _draw_error_rates(axes: Axes, table: pd.DataFrame, prob: float) -> None:
    """Draw each score as an error rate (1 - score, except for the 0/1 loss), so that lower is better for all."""
    scores = table[table.index.str.match("zero_one_loss|sensitivity|specificity|auc")].dropna(subset="value")
    if len(scores) > _MAX_ERROR_RATES:
        scores = scores[~scores.index.str.contains("[", regex=False)]
    is_complemented = scores.index != "zero_one_loss"
    errors, positions = scores.copy(), np.arange(len(scores))
    errors[is_complemented] = 1 - scores[is_complemented]
    axes.hlines(positions, errors["lower"], errors["upper"], color=PALETTE[0])
    axes.plot(errors["value"], positions, "o", color=PALETTE[0], label="This fit")
    for offset, (column, (name, marker, colour)) in zip((0.15, 0.3), _BASELINE_STYLES.items(), strict=True):
        if column in errors:
            axes.plot(errors[column], positions + offset, marker, color=colour, markersize=5, label=name)
    names = {"zero_one_loss": "0/1 loss", "auc": "1 − AUC"}
    axes.set_yticks(positions, [names.get(name, f"1 − {shorten_label(name, 28)}") for name in scores.index])
    axes.set(title=f"Error rates, with {prob:.0%} intervals", xlabel="Lower is better", ylim=(len(scores) + 0.1, -0.5))
    axes.legend(loc="lower right", ncols=3, handletextpad=0.1, columnspacing=0.8, borderpad=0)
