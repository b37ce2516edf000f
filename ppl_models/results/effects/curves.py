"""The expected outcome along one column, averaged over the training rows."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ppl_models.core.posterior import PosteriorState
from ppl_models.core.prediction import Prediction
from ppl_models.core.result_records import OutcomeCurves
from ppl_models.results.effects.estimator import describe_expected_outcome
from ppl_models.results.effects.population import TrainingTable, assign_values, validate_not_fixed
from ppl_models.utils.arrays import compute_draw_quantiles, count_draws, thin_draws
from ppl_models.utils.weights import count_units, find_unit_rows, sample_unit_rows

_MAX_GROUPS, _MAX_LEVELS = 36, 100
_MAX_DRAWS, _MAX_POINTS, _MAX_RANKED_ROWS = 1000, 2000, 20_000
_MIN_GRID_SIZE, _MAX_GRID_SIZE, _GRID_ROW_BUDGET = 31, 201, 5000
_MIN_GROUP_SAMPLE_SIZE = 10
_MAX_CANDIDATE_COLUMNS, _PERMUTED_ROW_COUNT = 40, 64


def compute_outcome_curves(
    table: TrainingTable, state: PosteriorState, column: Any, by: Any, fixed_values: Any
) -> OutcomeCurves:
    model, fixed = table.model, table.parse_values("fixed_values", fixed_values)
    codes, groups = table.assign_groups(by)
    if column is None and not (column := next(iter(rank_columns(table, state, [*fixed, *groups])), None)):
        raise ValueError("The model has no other column to plot along. Leave `by` and `fixed_values` out.")
    validate_not_fixed([table.validate_column("column", column)], fixed)
    if column in groups:
        raise ValueError(f"{column!r} is on the x axis, so pass another column as `by`.")
    if len(groups) > _MAX_GROUPS:
        raise ValueError(
            f"`by` has {len(groups):,} groups, and a figure shows up to {_MAX_GROUPS}. Select one with `fixed_values`, "
            "or use `plot_groups`."
        )
    values, levels = table.frame[column], table.list_levels(column) if table.has_labels(column) else None
    if levels and len(levels) > _MAX_LEVELS:
        raise ValueError(
            f"{column!r} has {len(levels):,} levels, and a figure shows up to {_MAX_LEVELS}. Use `plot_groups`."
        )
    population, notes = table.build_population(by, fixed, [column]), []
    if len(population.rows) > model.max_plotted_rows:
        sample = _sample_typical_rows(table, state, codes)
        if len(sample) < len(population.rows):
            population = table.build_population(by, fixed, [column], sample)
            notes.append(f"Averaged over {len(sample):,} typical rows.")
    elif len(table.frame.columns) > 1 + len(fixed) + groups.shape[1]:
        notes.append("Averaged over the other columns.")
    notes += [f"{name} = {table.format_value(name, value)}." for name, value in fixed.items()]

    grid_size = int(np.clip(_GRID_ROW_BUDGET // len(population.rows), _MIN_GRID_SIZE, _MAX_GRID_SIZE))
    grid = levels or _build_grid(values.to_numpy(), grid_size).tolist()
    stride = 1 if state.is_exact and model.max_plotted_rows < _MAX_DRAWS else -(-count_draws(state.draws) // _MAX_DRAWS)
    thinned_state = replace(state, draws=thin_draws(state.draws, stride))
    scenarios = [population.build_scenario({column: value}) for value in grid]
    means = model.average_outcomes(thinned_state, scenarios, is_joint=False)
    means = means.reshape(len(means), len(grid), len(groups), -1)[..., len(model.classes or ()) == 2 :]

    rows = sample_unit_rows(len(values), model.frequency_weights, _MAX_POINTS, np.random.default_rng(0))
    x = pd.Index(levels, tupleize_cols=False).get_indexer(values.iloc[rows]) if levels else values.to_numpy()[rows]
    y, shown_rows = model.observed[rows], table.frame.iloc[rows]
    sizes = model.get_outcome_sizes(shown_rows)
    if (sizes != (fixed_sizes := model.get_outcome_sizes(assign_values(shown_rows, fixed)))).any():
        y = y * fixed_sizes / np.where(sizes > 0, sizes, np.nan)
        notes.append("The data are rescaled to match.")
    censoring = "none" if model.censoring is None else model.censoring[rows]
    return OutcomeCurves(
        column=column,
        outcome_label=describe_expected_outcome(model) if model.classes else model.outcome_label,
        grid=np.arange(float(len(grid))) if levels else np.array(grid),
        levels=levels and [table.format_value(column, level) for level in levels],
        is_date=column in table.date_columns,
        group_labels=[", ".join(f"{name} = {row[name]}" for name in groups) for row in groups.to_dict("records")]
        or [""],
        classes=model.classes,
        means=means.mean(axis=0),
        quantiles=compute_draw_quantiles(means, np.array([0.025, 0.25, 0.75, 0.975])),
        points=pd.DataFrame({"x": x, "y": y, "group": codes[rows], "censoring": censoring}),
        note=" ".join(notes),
    )


def _build_grid(values: np.ndarray, size: int) -> np.ndarray:
    """Space most points evenly, and put the rest at quantiles, where a skewed column's curve bends most."""
    quantiles = np.quantile(values, np.linspace(0, 1, size // 4 + 2)[1:-1])
    return np.unique([*np.linspace(values.min(), values.max(), size - len(quantiles)), *quantiles])


def _compute_point_predictions(table: TrainingTable, state: PosteriorState, rows: pd.DataFrame) -> np.ndarray:
    """Return (rows, outputs), cheaply from a few draws unless the posterior is exact."""
    stride = 1 if state.is_exact else max(1, count_draws(state.draws) // 16)
    prediction = table.model.predict(replace(state, draws=thin_draws(state.draws, stride)), rows)
    return prediction.mean[:, None] if isinstance(prediction, Prediction) else prediction.proba


def _sample_typical_rows(table: TrainingTable, state: PosteriorState, codes: np.ndarray) -> np.ndarray:
    """Select each group's rows at even quantiles of their predictions, so that the sample has the group's mean."""
    model, rng, samples = table.model, np.random.default_rng(0), []
    size = max(_MIN_GROUP_SAMPLE_SIZE, model.max_plotted_rows // (codes.max() + 1))
    for code in range(codes.max() + 1):
        rows = np.flatnonzero(codes == code)
        weights = None if model.frequency_weights is None else model.frequency_weights[rows]
        if count_units(len(rows), weights) <= size:
            samples.append(rows if weights is None else rows[find_unit_rows(weights, np.arange(weights.sum()))])
            continue
        rows = rows[sample_unit_rows(len(rows), weights, min(20 * size, _MAX_RANKED_ROWS), rng)]
        rows = rows[np.argsort(_compute_point_predictions(table, state, table.frame.iloc[rows])[:, -1], kind="stable")]
        samples.append(rows[((np.arange(size) + 0.5) * len(rows) / size).astype(int)])
    return np.concatenate(samples)


def rank_columns(table: TrainingTable, state: PosteriorState, excluded: list[str]) -> list[str]:
    """Return the predictors in decreasing order of permutation importance. Groups and exposures are left out."""
    frame = table.frame.iloc[np.random.default_rng(0).permutation(len(table.frame))[:_MAX_POINTS]]
    omitted = {*excluded, *table.model.list_grouping_columns(), *table.model.list_auxiliary_columns()}
    names = [name for name in frame if name not in omitted]
    if len(names) < 2:
        return names
    fitted = _compute_point_predictions(table, state, frame)
    if len(names) > _MAX_CANDIDATE_COLUMNS:
        numeric = frame[names].select_dtypes("float")
        centred = numeric - numeric.mean()
        association = (centred.T @ (fitted[:, -1] - fitted[:, -1].mean())).abs() / np.sqrt(np.square(centred).sum())
        labelled_names = [name for name in names if name not in numeric][:_MAX_CANDIDATE_COLUMNS]
        names = [*association.fillna(0).nlargest(_MAX_CANDIDATE_COLUMNS).index, *labelled_names]
    sample = frame.iloc[:_PERMUTED_ROW_COUNT].reset_index(drop=True)
    shifted = sample.iloc[np.roll(np.arange(len(sample)), 1)].reset_index(drop=True)
    permuted = pd.concat([sample.assign(**{name: shifted[name]}) for name in names], ignore_index=True)
    changes = (
        _compute_point_predictions(table, state, permuted).reshape(len(names), len(sample), -1) - fitted[: len(sample)]
    )
    return [names[j] for j in np.argsort(-np.square(changes).mean(axis=(1, 2)), kind="stable")]
