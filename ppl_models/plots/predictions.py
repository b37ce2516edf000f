"""The figure of a prediction: along the one numeric column that varies, or else by row."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ppl_models.core.prediction import ClassPrediction, Prediction
from ppl_models.data.labels import encode_labels, read_response_column
from ppl_models.data.tables import to_numbers, to_typed_table
from ppl_models.plots.bands import PredictiveBand, draw_band, draw_points
from ppl_models.plots.style import (
    apply_plot_style,
    finish_axes,
    format_date_axis,
    get_series_colours,
    prepare_axes,
    shorten_label,
)
from ppl_models.utils.arrays import Vector

_MIN_CURVE_GAPS = 15
_MAX_SERIES, _MAX_LABELLED_ROWS, _MAX_ORDERED_ROWS, _MAX_POINTS = 6, 25, 100, 2000


@dataclass(frozen=True, eq=False)
class _Layout:
    """The rows' positions `x`. `series` has the rows of each line, in order, by label."""

    label: str
    x: Vector
    series: dict[str, np.ndarray]
    is_curve: bool = True
    is_date: bool = False
    tick_labels: list[str] | None = None


@apply_plot_style
def plot_prediction(
    prediction: Prediction | ClassPrediction,
    observed: Any,
    ax: Axes | None,
    *,
    inputs: pd.DataFrame | None,
    history: tuple[Vector, Vector] | None,
    outcome_label: str,
) -> Figure:
    """`inputs` are the rows predicted. `history` is the training data, if the model has one column."""
    is_numeric = isinstance(prediction, Prediction)
    scores = prediction.mean if isinstance(prediction, Prediction) else prediction.proba[:, -1]
    if not len(scores):
        raise ValueError("The prediction has no rows to plot.")
    outcomes = None if observed is None else _read_outcomes(prediction, observed, len(scores))
    layout, axes = _choose_layout(inputs, prediction.rows, scores), prepare_axes(ax, 7.5, 4.2)
    if history and inputs is not None and layout.label in inputs and not layout.tick_labels and is_numeric:
        x, y = (values[:: -(-len(values) // _MAX_POINTS)] for values in history)
        draw_points(axes, x, y, "Training data")
        axes.lines[-1].set_color("0.55")
    curves = list(_iter_curves(prediction, layout, outcomes))
    for (label, rows, band, values), colour in zip(curves, get_series_colours(len(curves)), strict=True):
        start = len(axes.lines), len(axes.collections)
        (draw_band if layout.is_curve else _draw_intervals)(axes, layout.x[rows], band, colour)
        line, inner, outer = axes.lines[start[0]], *axes.collections[start[1] :]
        if not is_numeric:
            inner.set_label("50% interval")
            outer.set_label("95% interval")
        if len(curves) > 1:
            line.set_label(shorten_label(label))
            inner.set_label("_")
            outer.set_label("_")
        if values is not None:
            draw_points(axes, layout.x[rows], values, "Observed" if len(curves) == 1 else "_")
            axes.lines[-1].set(zorder=5, color=colour if len(curves) > 1 else "#222222")
    if layout.tick_labels:
        axes.set_xticks(layout.x, layout.tick_labels, rotation=90 if sum(map(len, layout.tick_labels)) > 60 else 0)
    elif layout.is_date:
        format_date_axis(axes.xaxis)
    elif layout.label.startswith("Row") and not layout.is_curve:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if isinstance(prediction, ClassPrediction):
        suffix = f" = {prediction.classes[1]}" if len(prediction.classes) == 2 else ""
        outcome_label = f"probability of {outcome_label}{suffix}"
    axes.set(xlabel=shorten_label(layout.label, 60), ylabel=shorten_label(outcome_label, 48))
    return finish_axes(axes, is_own_figure=ax is None)


def _read_outcomes(prediction: Prediction | ClassPrediction, observed: Any, row_count: int) -> Vector:
    """Return numbers or class codes, with NaN where `observed` is missing."""
    column = read_response_column(observed)
    if len(column) != row_count:
        raise ValueError(
            f"`observed` has {len(column):,} values. Pass one for each of the {row_count:,} rows predicted."
        )
    if isinstance(prediction, Prediction):
        return to_numbers(column)
    codes, is_known = np.full(row_count, np.nan), column.notna().to_numpy()
    codes[is_known] = encode_labels(column[is_known], tuple(prediction.classes.tolist()))
    return codes


def _iter_curves(
    prediction: Prediction | ClassPrediction, layout: _Layout, outcomes: Vector | None
) -> Iterator[tuple[str, np.ndarray, PredictiveBand, Vector | None]]:
    """Yield each line's label, rows, band and observed values. A class's dark band is its 50% interval."""
    if isinstance(prediction, Prediction):
        columns = np.array([prediction.mean, *prediction.interval(latent=True), *prediction.interval()])
        outputs = [("", columns, outcomes)]
    else:
        columns = np.array([prediction.proba, *prediction.interval(0.5), *prediction.interval()])
        outputs = [
            (
                str(label) if len(prediction.classes) > 2 else "",
                columns[..., code],
                None if outcomes is None else np.where(np.isnan(outcomes), np.nan, outcomes == code),
            )
            for code, label in list(enumerate(prediction.classes))[len(prediction.classes) == 2 :]
        ]
    for series_label, rows in layout.series.items():
        for output_label, columns, values in outputs:
            mean, *bounds = columns[:, rows]
            band = PredictiveBand(mean, (bounds[0], bounds[1]), (bounds[2], bounds[3]))
            label = ", ".join(filter(None, [series_label, output_label]))
            yield label, rows, band, None if values is None else values[rows]


def _draw_intervals(axes: Axes, x: Vector, band: PredictiveBand, colour: Any) -> None:
    width = float(np.clip(250 / len(x), 0.5, 9))
    axes.plot(x, band.mean, "_", color=colour, markersize=max(3, 1.6 * width), markeredgewidth=1.6, label="Mean")
    axes.vlines(x, *band.latent, colour, alpha=0.5, linewidth=width, label="95% for the mean")
    axes.vlines(x, *band.predictive, colour, alpha=0.2, linewidth=width, label="95% for a new row")


def _is_dense_grid(x: Vector) -> bool:
    """Return whether a line through the sorted `x` shows the function between them."""
    gaps = np.diff(np.unique(x))
    return bool(len(gaps) >= _MIN_CURVE_GAPS or gaps.max() < 1.2 * gaps.min())


def _choose_layout(inputs: pd.DataFrame | None, index: pd.Index | None, scores: Vector) -> _Layout:
    row_count = len(scores)
    if inputs is not None and len(inputs) == row_count:
        varying = inputs.loc[:, inputs.nunique() > 1]
        names = list(varying.nunique().sort_values(ascending=False, kind="stable").index)
        if names and varying[names[0]].nunique() > 2 and (table := to_typed_table(varying[names[:1]])).numeric_indices:
            x = table.numbers[:, 0]
            keys = varying[names[1:]].astype(str).radd([f"{name} = " for name in names[1:]]) if names[1:3] else None
            if keys is None:
                series = {"": np.arange(row_count)}
            else:
                series = {} if len(names) > 3 else keys.groupby(keys.agg(", ".join, axis=1).to_numpy()).indices
            if 0 < len(series) <= _MAX_SERIES and all(len(np.unique(x[rows])) > 2 for rows in series.values()):
                series = {label: rows[np.argsort(x[rows], kind="stable")] for label, rows in series.items()}
                is_date = bool(table.date_columns) or names[0] in inputs.attrs.get("dates", ())
                is_curve = all(_is_dense_grid(x[rows]) for rows in series.values())
                return _Layout(names[0], x, series, is_curve, is_date)
        if len(names) == 1 and row_count <= _MAX_LABELLED_ROWS:
            index = pd.Index(varying[names[0]])
    rows = np.arange(row_count)
    if isinstance(index, pd.DatetimeIndex | pd.PeriodIndex) and index.is_unique and row_count > 2:
        x = to_numbers(pd.Series(index))
        return _Layout(str(index.name or "Date"), x, {"": np.argsort(x)}, is_date=True)
    if row_count > _MAX_ORDERED_ROWS:
        order = np.argsort(scores, kind="stable")
        shown_rows = order[:: -(-row_count // _MAX_POINTS)]
        return _Layout(
            "Rows, in order of their prediction", np.argsort(order).astype(float) + 1, {"": shown_rows}, is_curve=False
        )
    is_labelled = index is not None and row_count <= _MAX_LABELLED_ROWS
    tick_labels = [shorten_label(str(label), 16) for label in index] if index is not None and is_labelled else None
    label = str(index.name) if index is not None and is_labelled and index.name else "Row"
    return _Layout(label, rows.astype(float), {"": rows}, is_curve=False, tick_labels=tick_labels)
