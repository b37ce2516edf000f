"""A GP's prior and posterior functions, its predictive bands, and the components of an additive kernel."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ppl_models.plots.bands import PredictiveBand
from ppl_models.plots.families import regression
from ppl_models.plots.fit_protocol import FitProtocol
from ppl_models.plots.gp import plot_additive_components, plot_function_draws
from ppl_models.plots.style import ReportPanel

_GRID_SIZE, _FUNCTION_DRAW_COUNT, _MAX_POINTS, _MAX_COMPONENTS = 300, 4, 1500, 9
_EXTRAPOLATION_FRACTION = 0.08  # of the data range, on each side, to show the posterior reverting to the prior


def iter_panels(fits: Mapping[str, FitProtocol]) -> Iterator[ReportPanel]:
    fit = next(iter(fits.values()))
    family: Any = fit.family
    table = family.get_training_inputs()
    sweep = next(
        (candidate for column in table if (candidate := _build_column_sweep(family, table, column)) is not None), None
    )
    is_univariate = table.shape[1] == 1 and sweep is not None
    if not is_univariate:
        yield from regression.iter_panels(fits)
    if sweep is not None:
        yield _build_function_draws_panel(fit, family, table, *sweep)
    if is_univariate and len(fits) > 1:
        yield from regression.iter_panels(fits)
    if sweep is not None and len(family.process.covariance.terms) > 1:
        yield from _iter_component_panels(fit, family, table)


def _build_function_draws_panel(
    fit: FitProtocol, family: Any, table: pd.DataFrame, column: str, rows: pd.DataFrame
) -> ReportPanel:
    rng, prediction = np.random.default_rng(0), fit.predict(rows)
    caption = "Prior and posterior function draws, each under its own hyperparameters, with 95% bands."
    if family.process.covariance.parameters:
        caption += " Those on the left have hyperparameters from the central 50% of their priors."
    if table.shape[1] == 1:
        sample_indices = rng.permutation(len(table))[:_MAX_POINTS]
        points = table[column].to_numpy()[sample_indices], family.observed[sample_indices]
        if len(sample_indices) < len(table):
            caption += f" The dots are {len(sample_indices):,} of the {len(table):,} rows."
    else:
        points = None
        caption += " The other columns are held at a central row's values."
    prior = family.draw_prior_functions(rows, _FUNCTION_DRAW_COUNT, rng)
    posterior = prediction.draws(latent=True)[:_FUNCTION_DRAW_COUNT]
    band, x = regression.predict_band(fit, rows), rows[column].to_numpy()
    figure = plot_function_draws(x, prior, posterior, band, points, column, family.outcome_label)
    return ReportPanel("Prior and posterior functions", caption, figure)


def _iter_component_panels(fit: FitProtocol, family: Any, table: pd.DataFrame) -> Iterator[ReportPanel]:
    plotted_components, components = {}, family.process.covariance.named_terms
    for name, component in list(components.items())[:_MAX_COMPONENTS]:
        if (sweep := _find_component_sweep(family, table, component)) is None:
            continue
        column, rows = sweep
        prediction = fit.predict(rows).parts[name]
        interval = prediction.interval(0.95, latent=True)
        plotted_components[name] = column, rows[column].to_numpy(), PredictiveBand(prediction.mean, interval, interval)
    caption = (
        "The additive components of the kernel. Each is identified only up to a constant, so it is less certain than "
        "their sum."
    )
    if omitted := [name for name in components if name not in plotted_components]:
        caption += f" Not drawn: {', '.join(omitted)}."
    if plotted_components:
        yield ReportPanel(
            "Parts of the function", caption, plot_additive_components(plotted_components, family.outcome_label)
        )


def _find_component_sweep(family: Any, table: pd.DataFrame, component: Any) -> tuple[str, pd.DataFrame] | None:
    """Return a sweep of the first continuous column that changes the inputs of `component`, or `None`.

    The inputs are compared after encoding, because a formula may transform the columns.
    """
    active_columns = [component.factors[index].columns or slice(None) for index in component.terms[0]]
    for column in table:
        if (sweep := _build_column_sweep(family, table, column)) is not None:
            is_varying = np.ptp(family.encode_inputs(sweep[1]), axis=0) > 0
            if any(is_varying[columns].any() for columns in active_columns):
                return sweep
    return None


def _build_column_sweep(family: Any, table: pd.DataFrame, column: str) -> tuple[str, pd.DataFrame] | None:
    """Return `column` and copies of the most central row in which it varies, or `None` if it is not continuous."""
    values = table[column]
    if values.dtype.kind != "f" or values.min() == values.max():
        return None
    inputs = family.process.inputs
    offsets = np.abs(inputs - np.median(inputs, axis=0)) / np.where((ranges := np.ptp(inputs, axis=0)) > 0, ranges, 1)
    rows = table.iloc[np.full(_GRID_SIZE, offsets.sum(axis=1).argmin())].reset_index(drop=True)
    for margin in (_EXTRAPOLATION_FRACTION * np.ptp(values), 0.0):
        rows[column] = np.linspace(values.min() - margin, values.max() + margin, _GRID_SIZE)
        try:
            family.encode_inputs(rows)
        except ValueError:  # for example, the formula takes the column's logarithm or treats it as categorical
            continue
        return column, rows
    return None
