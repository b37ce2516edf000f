"""Estimate effects, contrasts and R² from a model's averages of its expected outcome."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit

from ppl_models.core.outcome_model import OutcomeModel, Scenario
from ppl_models.core.posterior import PosteriorState
from ppl_models.core.prediction import compute_interval_quantiles
from ppl_models.limits import MAX_EFFECT_ROWS
from ppl_models.results.effects.estimate import Estimate
from ppl_models.results.effects.population import Population, TrainingTable, validate_not_fixed
from ppl_models.results.effects.slopes import build_slope_scenario
from ppl_models.utils.arrays import Array

_SCALE_TITLES = {"difference": "Change in the {}", "ratio": "Ratio of the {}", "odds_ratio": "Odds ratio of the {}"}


class UndefinedSlopeError(ValueError):
    """The expected outcome has no slope along a column."""


@dataclass(frozen=True, eq=False)
class EffectEstimator:
    table: TrainingTable
    state: PosteriorState
    by: Any = None
    scale: str = "difference"
    prob: float = 0.95
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        compute_interval_quantiles(self.prob)
        if not isinstance(self.scale, str) or self.scale not in _SCALE_TITLES:
            raise ValueError(f'`scale` is {self.scale!r}. Pass "difference", "ratio" or "odds_ratio".')
        if self.scale == "odds_ratio" and self.model.get_outcome_totals(self.table.frame.iloc[:1]) is None:
            raise ValueError(
                f"An odds ratio needs a probability, and {self.model.outcome_label!r} is not a class or a proportion. "
                'Pass scale="ratio".'
            )

    @property
    def model(self) -> OutcomeModel:
        return self.table.model

    def estimate_effect(self, column: Any, fixed_values: Any = None) -> Estimate:
        table = self.table
        column, fixed = table.validate_column("column", column), table.parse_values("fixed_values", fixed_values)
        notes = [f"With {self._format_values(fixed)}."] if fixed else []
        if not table.has_labels(column):
            return self._estimate_slope(column, fixed, notes)
        validate_not_fixed([column], fixed)
        population, levels = table.build_population(self.by, fixed, [column]), table.list_levels(column)
        if len(levels) < 2:
            raise ValueError(f"Column {column!r} has one level, so there is nothing to compare it with.")
        first, *others = (table.format_value(column, level) for level in levels)
        labels = [f"{column}: {text} vs {first}" for text in others]
        return self._compare_scenarios(population, [{column: level} for level in levels], labels, notes)

    def estimate_contrast(self, values: Any, baseline_values: Any) -> Estimate:
        table = self.table
        values, baseline = table.parse_values("values", values), table.parse_values("baseline_values", baseline_values)
        if not (values or baseline):
            raise ValueError('`values` and `baseline_values` are empty. Set a column in each, as in {"dose": 10}.')
        population = table.build_population(self.by, {}, values.keys() & baseline.keys())
        label = f"{self._format_values(values) or 'as observed'} vs {self._format_values(baseline) or 'as observed'}"
        return self._compare_scenarios(population, [baseline, values], [label], [])

    def _estimate_slope(self, column: str, fixed: dict[str, Any], notes: list[str]) -> Estimate:
        """A value of `column` in `fixed` gives the slope at that value."""
        values, unit = self.table.frame[column].to_numpy(), "day" if column in self.table.date_columns else "unit"
        if isinstance(fixed.get(column), pd.Timestamp):
            fixed = fixed | {column: fixed[column].timestamp() / 86_400}
        population = self.table.build_population(self.by, fixed, ())
        self._validate_size(population, 1)
        self.model.encode_outcome_inputs(population.rows.iloc[:1])  # raises for an invalid fixed value
        if (scenario := build_slope_scenario(self.model, population, column, values)) is None:
            return self._estimate_unit_change(population, column, unit, notes)
        slopes, means = np.split(self.model.average_outcomes(self.state, [scenario]), 2, axis=1)
        if self.scale != "difference":
            # The slope of the log, or of the log odds, of the average.
            totals = self._average_totals(scenario)[len(population.groups) :]
            self._validate_range(means / totals)
            slopes = np.exp(slopes / means / (1 - means / totals if self.scale == "odds_ratio" else 1))
        return self._build_estimate(population, slopes[:, None], [f"{column}: per {unit}"], notes)

    def _estimate_unit_change(self, population: Population, column: str, unit: str, notes: list[str]) -> Estimate:
        cause = f"The expected outcome has no slope along {column!r}: it has steps, or is infinitely steep at a row"
        if not self.model.is_differentiable():
            cause = f"There is no slope along {column!r}: the model's kernel is rough, or its mean is simulated"
        x = population.rows[column].to_numpy(float)
        if (x != x.round()).any() or not self.table.accepts_value(column, x.max() + 1):
            raise UndefinedSlopeError(f"{cause}. Compare two of its values with `estimate_contrast`.")
        notes = [*notes, f"{cause}. This is the effect of adding 1 to each row's value."]
        return self._compare_scenarios(population, [{}, {column: x + 1}], [f"{column}: 1 {unit} more"], notes)

    def _compare_scenarios(
        self, population: Population, settings: Sequence[Mapping[str, Any]], labels: list[str], notes: list[str]
    ) -> Estimate:
        """Compare each of `settings` with the first."""
        self._validate_size(population, len(labels))
        scenarios = [population.build_scenario(values) for values in settings]
        means = self.model.average_outcomes(self.state, scenarios)
        if self.scale != "difference":
            means = means / np.concatenate([self._average_totals(scenario) for scenario in scenarios])
            self._validate_range(means)
            with np.errstate(divide="ignore"):
                means = logit(means) if self.scale == "odds_ratio" else np.log(means)
        means = means.reshape(len(means), len(scenarios), len(population.groups), -1)
        differences = means[:, 1:] - means[:, :1]
        draws = differences if self.scale == "difference" else np.exp(differences)
        return self._build_estimate(population, draws, labels, notes)

    def _average_totals(self, scenario: Scenario) -> Array:
        """Return the divisors (averages, 1) that give probabilities for an odds ratio, and otherwise ones."""
        totals = self.model.get_outcome_totals(scenario.rows) if self.scale == "odds_ratio" else None
        return np.ones((scenario.weights.shape[0], 1)) if totals is None else (scenario.weights @ totals)[:, None]

    def _validate_range(self, means: Array) -> None:
        if not (means > 0).all():
            raise ValueError(
                f"The expected {self.model.outcome_label!r} is not positive in every draw, so it has no ratio. "
                'Pass scale="difference".'
            )

    def _validate_size(self, population: Population, label_count: int) -> None:
        if (row_count := label_count * len(population.groups) * len(self.model.classes or [None])) > MAX_EFFECT_ROWS:
            raise ValueError(
                f"The table would have {row_count:,} rows, and the limit is {MAX_EFFECT_ROWS:,}. Use a coarser `by`, "
                "or compare two levels with `estimate_contrast`. `plot_groups` shows every group's effect."
            )

    def _build_estimate(self, population: Population, draws: Array, labels: list[str], notes: list[str]) -> Estimate:
        """`draws` is (draws, labels, groups, outputs). Of two classes, only the second is reported."""
        classes, groups = self.model.classes or (), population.groups
        draws = draws[..., len(classes) == 2 :].swapaxes(1, 2)
        group_indices, label_indices, class_indices = np.indices(draws.shape[1:]).reshape(3, -1)
        levels = [pd.Index(column.iloc[group_indices]) for _, column in groups.items()]
        levels.append(pd.Index(labels, name="effect")[label_indices])
        if len(classes) > 2:
            levels.append(pd.Index(classes, name="class", tupleize_cols=False)[class_indices])
        index = pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else levels[0]
        title = _SCALE_TITLES[self.scale].format(describe_expected_outcome(self.model))
        null_value = 0.0 if self.scale == "difference" else 1.0
        return Estimate(title, null_value, self.prob, (*notes, *self.notes), index, draws.reshape(len(draws), -1))

    def _format_values(self, values: Mapping[str, Any]) -> str:
        return ", ".join(f"{name} = {self.table.format_value(name, value)}" for name, value in values.items())


def compute_r2(model: OutcomeModel, state: PosteriorState, prob: float = 0.95, notes: tuple[str, ...] = ()) -> Estimate:
    compute_interval_quantiles(prob)
    explained, residual = model.compute_outcome_variances(state)
    title = f"Share of the variance of {model.outcome_label} that the model explains"
    draws = (explained / (explained + residual))[:, None]
    return Estimate(title, 0.0, prob, notes, pd.Index(["R²"], name="quantity"), draws)


def describe_expected_outcome(model: OutcomeModel) -> str:
    if not model.classes:
        return f"expected {model.outcome_label}"
    if len(model.classes) == 2:
        return f"probability of {model.outcome_label} = {model.classes[1]}"
    return f"probability of each {model.outcome_label}"
