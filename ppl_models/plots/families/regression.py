"""Predictive bands for a numeric outcome, over the only predictor or along the most important columns."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ppl_models.plots.bands import BandSubplot, PredictiveBand, plot_bands, plot_observed_vs_predicted
from ppl_models.plots.families.reference_rows import ReferenceRows, find_categorical_columns, select_reference_rows
from ppl_models.plots.fit_protocol import FitProtocol
from ppl_models.plots.method_style import get_method_colour, get_method_label
from ppl_models.plots.style import PALETTE, REFERENCE_COLOUR, ReportPanel, shorten_label
from ppl_models.utils.arrays import Vector

_MAX_POINTS, _MAX_LEVELS = 1500, 12
_MAX_CANDIDATE_COLUMNS, _MAX_PLOTTED_COLUMNS = 40, 3  # columns
_MAX_REFERENCE_ROWS = 50


@dataclass(frozen=True, eq=False)
class _ColumnSweep:
    """The values of one column at which predictions are evaluated."""

    column: str
    values: pd.Series
    is_discrete: bool


def iter_panels(
    fits: Mapping[str, FitProtocol], *, is_multiplicative: bool = False, fixed_columns: Collection[str] = ()
) -> Iterator[ReportPanel]:
    """Yield the predictive bands and, for several predictors, the residual plot.

    If `is_multiplicative`, effects multiply and a residual is a ratio. `fixed_columns` are never varied.
    """
    first_fit = next(iter(fits.values()))
    family = first_fit.family
    if family is None or (table := family.get_training_inputs()) is None:
        return
    sample_indices = np.sort(np.random.default_rng(0).choice(len(table), min(len(table), _MAX_POINTS), replace=False))
    sample_note = ""
    if len(sample_indices) < len(table):
        sample_note = f" The dots are {len(sample_indices):,} of the {len(table):,} rows, taken at random."
    rows, y = table.iloc[sample_indices], family.observed[sample_indices]
    if table.shape[1] <= 1:
        caption = "The dark band is the 95% interval for the mean function, and the light one for a new observation."
        figure = plot_bands(_build_method_subplots(fits, table, rows, y), family.outcome_label)
        yield ReportPanel("Predictive bands", caption + sample_note, figure)
        return

    prediction = first_fit.predict(rows)
    categorical = find_categorical_columns(first_fit, rows)
    slices = []
    for column in _select_important_columns(first_fit, rows, fixed_columns, prediction.mean):
        reference = select_reference_rows(rows, set(categorical) - {column}, _MAX_REFERENCE_ROWS)
        sweep = _build_column_sweep(table[column], column in categorical, 41)
        band, *other_bands = (_compute_average_band(fit, reference, sweep) for fit in fits.values())
        curve_values = _interpolate_curve(sweep, band.mean, rows[column])
        outlines = dict(zip(list(fits)[1:], other_bands, strict=True))
        adjusted_y = (
            curve_values * y / prediction.mean.clip(min=1e-300)
            if is_multiplicative
            else curve_values + y - prediction.mean
        )
        slices.append(
            _build_subplot(sweep, rows, adjusted_y, band, REFERENCE_COLOUR if other_bands else PALETTE[0], outlines)
        )
    caption = (
        "Predictions along the most influential columns. The other numeric columns are at their medians, and each "
        "curve and band is the average of those of the observed categories. Each dot is a row's "
    )
    caption += (
        "ratio of observed to predicted, times the curve." if is_multiplicative else "residual added to the curve."
    )
    if len(fits) > 1:
        caption += " The shaded bands are the reference posterior's, and the dashed lines are each method's band edges."
    note = "Other columns: numbers at their medians, categories averaged over. The dots are adjusted to match."
    note += "".join(
        f" {shorten_label(name, 20)} = {reference.rows[name] @ reference.weights:.3g}." for name in fixed_columns
    )
    yield ReportPanel("Predictive bands", caption + sample_note, plot_bands(slices, family.outcome_label, note))
    caption = "A trend or unequal variance in the residuals indicates a misspecified model, under any method."
    sd = prediction.sd
    if not np.isfinite(sd).all():
        # Heavy-tailed noise has no finite sd. Use the sd of a normal distribution with the same 95% interval.
        sd = np.ptp(prediction.interval(0.95), axis=0) / 3.92
    yield ReportPanel(
        "Predicted against observed",
        caption + sample_note,
        plot_observed_vs_predicted(y, prediction.mean, sd, family.outcome_label),
    )


def predict_band(fit: FitProtocol, rows: pd.DataFrame) -> PredictiveBand:
    """Return the predictive mean and 95% intervals of `fit` at `rows`."""
    prediction = fit.predict(rows)
    return PredictiveBand(prediction.mean, prediction.interval(0.95, latent=True), prediction.interval(0.95))


def _build_method_subplots(
    fits: Mapping[str, FitProtocol], table: pd.DataFrame, rows: pd.DataFrame, y: Vector
) -> list[BandSubplot]:
    (reference_name, first_fit), *other_fits = fits.items()
    if table.shape[1]:
        sweep = _build_column_sweep(table.iloc[:, 0], bool(find_categorical_columns(first_fit, rows)), 160)
    else:
        rows = pd.DataFrame({"Row": np.arange(1.0, len(rows) + 1)})
        sweep = _ColumnSweep("Row", rows["Row"].iloc[[0, -1]], False)
    grid = sweep.values.to_frame()
    reference_band = predict_band(first_fit, grid)
    if not other_fits:
        return [_build_subplot(sweep, rows, y, reference_band, PALETTE[0], {}, get_method_label(reference_name))]
    return [
        _build_subplot(
            sweep,
            rows,
            y,
            predict_band(fit, grid),
            get_method_colour(name),
            {reference_name: reference_band},
            get_method_label(name),
        )
        for name, fit in other_fits
    ]


def _build_subplot(
    sweep: _ColumnSweep,
    rows: pd.DataFrame,
    y: Vector,
    band: PredictiveBand,
    colour: str,
    outlines: dict[str, PredictiveBand],
    title: str = "",
) -> BandSubplot:
    values, observed_values = sweep.values, rows[sweep.column]
    if not sweep.is_discrete:
        return BandSubplot(
            sweep.column, values.to_numpy(), (observed_values.to_numpy(), y), band, colour, outlines, title
        )
    codes = pd.Index(values.tolist()).get_indexer(observed_values.tolist())
    levels = [f"{value:g}" if isinstance(value, float) else str(value) for value in values]
    points = codes[codes >= 0], y[codes >= 0]
    return BandSubplot(sweep.column, np.arange(float(len(values))), points, band, colour, outlines, title, levels)


def _build_column_sweep(values: pd.Series, is_categorical: bool, point_count: int) -> _ColumnSweep:
    column = str(values.name)
    if not is_categorical and values.nunique() > 2:
        return _ColumnSweep(column, pd.Series(np.linspace(values.min(), values.max(), point_count), name=column), False)
    counts = values.value_counts()
    levels = counts.index[counts > 0][:_MAX_LEVELS]
    levels = levels[np.argsort(levels.astype(str))] if levels.dtype == object else levels.sort_values()
    return _ColumnSweep(column, pd.Series(levels.array, name=column), True)


def _compute_average_band(fit: FitProtocol, reference: ReferenceRows, sweep: _ColumnSweep) -> PredictiveBand:
    band = predict_band(fit, reference.expand_grid({sweep.column: sweep.values.array}))
    average = reference.average_values
    latent, predictive = ((average(lower), average(upper)) for lower, upper in (band.latent, band.predictive))
    return PredictiveBand(average(band.mean), latent, predictive)


def _interpolate_curve(sweep: _ColumnSweep, curve: Vector, values: pd.Series) -> Vector:
    """Evaluate `curve` at `values`. The result is arbitrary at a level that `sweep` omits, which is not plotted."""
    if sweep.is_discrete:
        return curve[pd.Index(sweep.values.tolist()).get_indexer(values.tolist())]
    return np.interp(values.to_numpy(float), sweep.values, curve)


def _select_important_columns(
    fit: FitProtocol, rows: pd.DataFrame, fixed_columns: Collection[str], fitted_mean: Vector
) -> list[str]:
    """Return the columns with the highest permutation importance: shuffling them changes the predictions most."""
    numeric = rows.drop(columns=list(fixed_columns)).select_dtypes("float")
    centred = numeric - numeric.mean()
    association = (centred.T @ (fitted_mean - fitted_mean.mean())).abs() / np.sqrt(np.square(centred).sum())
    other_columns = rows.columns.drop([*numeric.columns, *fixed_columns])
    candidates = [
        *association.fillna(0).nlargest(_MAX_CANDIDATE_COLUMNS).index,
        *other_columns[:_MAX_CANDIDATE_COLUMNS],
    ]
    indices = np.random.default_rng(0).permutation(len(rows))[:64]
    sample, shifted = (rows.iloc[order].reset_index(drop=True) for order in (indices, np.roll(indices, 1)))
    permuted_rows = pd.concat([sample.drop(columns=name).join(shifted[name]) for name in candidates], ignore_index=True)
    changes = fit.predict(permuted_rows).mean.reshape(len(candidates), -1) - fitted_mean[indices]
    return [candidates[j] for j in np.argsort(-np.square(changes).mean(axis=1), kind="stable")[:_MAX_PLOTTED_COLUMNS]]
