"""Feature blocks for categorical, binary and count columns."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import LogOddsTransform, LogTransform, Transform
from pytensor.graph import Variable
from scipy.sparse import csr_array
from scipy.special import gammaln

from ppl_models.core.posterior import Draws
from ppl_models.data.labels import ClassCodes
from ppl_models.data.mixed_table import MixedColumn
from ppl_models.models.common.data_variables import add_data_variable
from ppl_models.models.common.prior_free_variables import add_unconstrained_matrix, build_separable_term
from ppl_models.models.generative.block import FeatureBlock, PriorCandidates, RowSelection, VariableMoments
from ppl_models.models.generative.distributions import GroupedDirichlet, StickBreakingTransform
from ppl_models.reference.conjugate import Dirichlet, Gamma
from ppl_models.utils.arrays import Array, Matrix, Vector

_SMOOTHING_GRID, _POOLED_ROW_COUNT_GRID = (1.0, 0.3, 0.1), (0.0, 4.0, 16.0, 64.0)
_PRIOR_PENALTY = 2.0  # in nats, for any non-uniform prior


@dataclass(eq=False, repr=False)
class CategoricalBlock(FeatureBlock):
    """Categorical columns with a Dirichlet prior per class. The levels of all columns are concatenated on one axis.

    A level's concentration is `smoothing`, plus `pooled_row_count` times its frequency over all classes.
    """

    smoothing: float = 1.0
    pooled_row_count: float = 0.0
    # Overrides `smoothing` and `pooled_row_count` when the data differ from those that determined the prior.
    fixed_concentration: Vector | None = None

    kind = "categorical"
    variable_name, variable_dims = "level_probabilities", ("class", "level")

    @property
    def coords(self) -> dict[str, list[str]]:
        return super().coords | {"level": [f"{c.name}={level}" for c in self.columns for level in c.levels]}

    @cached_property
    def level_counts(self) -> np.ndarray:
        return np.array([len(column.levels) or 2 for column in self.columns])

    @cached_property
    def level_column_indices(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.level_counts)), self.level_counts)

    @cached_property
    def level_offsets(self) -> np.ndarray:
        return np.cumsum(self.level_counts) - self.level_counts

    @cached_property
    def contingency_table(self) -> Matrix:
        """The number of training rows with each level, as (classes, levels)."""
        tables = [
            np.bincount(
                self.codes * (level_count + 1) + np.nan_to_num(values, nan=level_count).astype(int),
                minlength=self.class_count * (level_count + 1),
            ).reshape(self.class_count, -1)[:, :-1]
            for values, level_count in zip(self.values.T, self.level_counts, strict=True)
        ]
        return np.hstack(tables, dtype=float)

    @cached_property
    def concentration(self) -> Vector:
        if self.fixed_concentration is not None:
            return self.fixed_concentration
        return (
            self.smoothing
            + self.pooled_row_count
            * self.contingency_table.sum(axis=0)
            / self.observed_counts.sum(axis=0)[self.level_column_indices]
        )

    def replace_observed(self, observed: Mapping[str, np.ndarray], codes: ClassCodes) -> Self:
        return replace(super().replace_observed(observed, codes), fixed_concentration=self.concentration)

    @cached_property
    def prior(self) -> Dirichlet:
        return Dirichlet(np.tile(self.concentration, (self.class_count, 1)), self.level_column_indices)

    @cached_property
    def posterior(self) -> Dirichlet:
        return self.prior.update(self.contingency_table)

    @cached_property
    def _stick_breaking_indices(self) -> dict[str, np.ndarray]:
        last_indices = (self.level_offsets + self.level_counts - 1)[self.level_column_indices]
        return {
            "first": self.level_offsets[self.level_column_indices],
            "last": last_indices,
            "free": np.flatnonzero(last_indices > np.arange(len(last_indices))),
        }

    def build_graph(self, y: Variable) -> None:
        transform = StickBreakingTransform(*map(pt.as_tensor, self._stick_breaking_indices.values()))
        p = GroupedDirichlet(
            self.variable_name,
            self.concentration,
            self.level_column_indices,
            dims=self.variable_dims,
            default_transform=transform,
        )
        level_indices = np.arange(self.level_counts.max())
        is_valid_level = level_indices < self.level_counts[:, None]
        padded = p[:, is_valid_level * (self.level_offsets[:, None] + level_indices)] * is_valid_level
        index, observed = self.add_observed_data(y, np.int32)
        pm.Categorical("categorical", padded[index], **observed)

    def build_optimized_graph(self) -> None:
        transform = StickBreakingTransform(
            *(
                add_data_variable(f"level_{name}", value, dtype=np.int32)
                for name, value in self._stick_breaking_indices.items()
            )
        )
        self._add_optimized_potential(transform, self._compute_stick_counts(self.posterior.alpha - 1)[0])

    def _add_optimized_potential(self, transform: Transform, slope: Matrix) -> None:
        level_totals, remaining_totals = self._compute_stick_counts(np.ones(self.contingency_table.shape))
        logits = add_unconstrained_matrix(
            self.variable_name, transform, slope=level_totals, softplus=level_totals + remaining_totals
        )
        offset = -self.prior.log_normaliser / slope.size
        trial_counts = sum(self._compute_stick_counts(self.posterior.alpha - 1))
        pm.Potential(
            self.kind,
            build_separable_term(f"{self.kind}_tally", logits, offset=offset, slope=slope, softplus=trial_counts),
        )

    def _compute_stick_counts(self, counts: Matrix) -> tuple[Matrix, Matrix]:
        """Return, for each stick-breaking step, the count of its level and the total count of the remaining levels."""
        cumulative, free_indices = np.cumsum(counts, axis=1), self._stick_breaking_indices["free"]
        return counts[:, free_indices], (cumulative[:, self._stick_breaking_indices["last"]] - cumulative)[
            :, free_indices
        ]

    def get_initial_values(self) -> dict[str, tuple[Array, Array | float]]:
        level_totals, remaining_totals = self._compute_stick_counts(self.posterior.alpha)
        return {
            self.variable_name: (
                np.log(level_totals / remaining_totals),
                np.sqrt(1 / level_totals + 1 / remaining_totals),
            )
        }

    def compute_moments(self) -> VariableMoments:
        return {self.variable_name: (self.variable_dims, self.posterior.mean, self.posterior.sd)}

    def compute_log_evidence(self) -> float:
        return self.posterior.log_normaliser - self.prior.log_normaliser

    def sample_posterior(self, draw_count: int, rng: np.random.Generator) -> Draws:
        return {self.variable_name: self.posterior.draw_samples(draw_count, rng)}

    def compute_log_predictive(self, values: Matrix) -> Matrix:
        return self.compute_sufficient_statistics(values) @ self._log_posterior_mean

    @cached_property
    def _log_posterior_mean(self) -> Matrix:
        return np.log(self.posterior.mean).T.copy()

    def compute_loo_log_density(self, rows: RowSelection) -> Matrix:
        return self._compute_loo_under_prior(
            self.compute_sufficient_statistics(self.values[rows]), rows, self.smoothing, self.pooled_row_count
        )

    def propose_priors(self, rows: np.ndarray) -> PriorCandidates:
        settings = list(product(_SMOOTHING_GRID, _POOLED_ROW_COUNT_GRID))
        indicators = self.compute_sufficient_statistics(self.values[rows])
        return PriorCandidates(
            np.array([self._compute_loo_under_prior(indicators, rows, *setting).T for setting in settings]),
            np.where(np.arange(len(settings)) > 0, _PRIOR_PENALTY, 0.0),
            lambda index: replace(self, smoothing=settings[index][0], pooled_row_count=settings[index][1]),
        )

    def _compute_loo_under_prior(
        self, indicators: Matrix, rows: RowSelection, smoothing: float, pooled_row_count: float
    ) -> Matrix:
        """Compute leave-one-out log densities, removing each row from its class's counts and the prior frequencies."""
        if self.fixed_concentration is None:
            other_count = self.observed_counts.sum(axis=0)[self.level_column_indices] - 1
            prior = smoothing + pooled_row_count * (self.contingency_table.sum(axis=0) - 1).clip(0) / other_count.clip(
                1
            )
            prior_total = smoothing * self.level_counts[self.level_column_indices] + pooled_row_count * (
                other_count > 0
            )
        else:
            prior, prior_total = self.concentration, self.prior.total_concentration[0]
        counts, codes = self.observed_counts[:, self.level_column_indices], self.codes[rows]
        result, loo_log_density = (
            indicators
            @ np.log(
                (prior + (self.contingency_table - removed_count).clip(0))
                / (prior_total + (counts - removed_count).clip(0))
            ).T
            for removed_count in (0, 1)
        )
        true_class_index = np.arange(len(codes)), codes
        result[true_class_index] = loo_log_density[true_class_index]
        return result

    def compute_sufficient_statistics(self, values: Matrix) -> csr_array:
        is_observed = ~np.isnan(values)
        levels, row_pointers = (
            (values + self.level_offsets)[is_observed].astype(np.int32),
            np.cumsum([0, *is_observed.sum(axis=1).tolist()]),
        )
        return csr_array(
            (np.ones(len(levels)), levels, row_pointers), shape=(len(values), len(self.level_column_indices))
        )

    def compute_natural_parameters(self, draws: Draws) -> Array:
        return _compute_clipped_log(draws[self.variable_name])


class BinaryBlock(CategoricalBlock):
    """Two-level columns. The only variable is the probability of a 1, which has a Beta prior."""

    kind = "binary"
    variable_name, variable_dims = "probabilities", ("class", "binary_feature")

    @property
    def coords(self) -> dict[str, list[str]]:
        return {self.dims[1]: super().coords[self.dims[1]]}

    def build_graph(self, y: Variable) -> None:
        p = pm.Beta(self.variable_name, self.concentration[1::2], self.concentration[::2], dims=self.dims)
        index, observed = self.add_observed_data(y, np.int32)
        pm.Bernoulli("binary", p[index], **observed)

    def build_optimized_graph(self) -> None:
        self._add_optimized_potential(LogOddsTransform(), self.posterior.alpha[:, 1::2] - 1)

    def get_initial_values(self) -> dict[str, tuple[Array, Array | float]]:
        logit_of_zero, scale = super().get_initial_values()[self.variable_name]
        return {self.variable_name: (-logit_of_zero, scale)}

    def compute_moments(self) -> VariableMoments:
        return {self.variable_name: (self.dims, self.posterior.mean[:, 1::2], self.posterior.sd[:, 1::2])}

    def sample_posterior(self, draw_count: int, rng: np.random.Generator) -> Draws:
        alpha = self.posterior.alpha
        return {self.variable_name: rng.beta(alpha[:, 1::2], alpha[:, ::2], (draw_count, *self.observed_counts.shape))}

    def compute_sufficient_statistics(self, values: Matrix) -> Matrix:
        return np.stack([values == 0, values == 1], axis=-1, dtype=float).reshape(
            len(values), len(self.level_column_indices)
        )

    def compute_natural_parameters(self, draws: Draws) -> Array:
        p = draws[self.variable_name]
        return _compute_clipped_log(np.stack([1 - p, p], axis=-1).reshape(*p.shape[:2], -1))


@dataclass(eq=False, repr=False)
class CountBlock(FeatureBlock):
    """Poisson columns. Each rate has an exponential prior whose mean is the column mean."""

    prior_mean_rate: Vector  # the column mean, with one pseudo-count so that it is never 0

    kind = "count"

    @classmethod
    def from_columns(
        cls, columns: list[MixedColumn], column_indices: list[int], values: Matrix, codes: ClassCodes, class_count: int
    ) -> Self:
        prior_mean_rate = (np.nansum(values, axis=0) + 1) / np.count_nonzero(~np.isnan(values), axis=0)
        return cls(columns, column_indices, values, codes, class_count, prior_mean_rate)

    @cached_property
    def class_totals(self) -> Matrix:
        return self.sum_by_class(np.nan_to_num(self.values))

    @cached_property
    def prior(self) -> Gamma:
        return Gamma(np.ones(self.observed_counts.shape), np.ones(self.observed_counts.shape) / self.prior_mean_rate)

    @cached_property
    def posterior(self) -> Gamma:
        return self.prior.update(self.observed_counts, self.class_totals)

    @cached_property
    def _log_factorial_sum(self) -> float:
        return float(gammaln(self.values[self.values > 1] + 1).sum())

    def build_graph(self, y: Variable) -> None:
        rates = pm.Exponential("rates", scale=self.prior_mean_rate, dims=self.dims)
        index, observed = self.add_observed_data(y, np.int32)
        pm.Poisson("count", rates[index], **observed)

    def build_optimized_graph(self) -> None:
        log_rates = add_unconstrained_matrix("rates", LogTransform(), slope=np.ones(self.observed_counts.shape))
        posterior = self.posterior
        offset = -(self.prior.log_normaliser + self._log_factorial_sum) / self.observed_counts.size
        pm.Potential(
            "count",
            build_separable_term("count_totals", log_rates, offset=offset, slope=self.class_totals, exp=posterior.b),
        )

    def get_initial_values(self) -> dict[str, tuple[Array, Array | float]]:
        return {
            "rates": (
                np.log((self.class_totals + self.prior_mean_rate) / (self.observed_counts + 1)),
                (self.class_totals + 1) ** -0.5,
            )
        }

    def compute_moments(self) -> VariableMoments:
        return {"rates": (self.dims, self.posterior.mean, self.posterior.sd)}

    def compute_log_evidence(self) -> float:
        return self.posterior.log_normaliser - self.prior.log_normaliser - self._log_factorial_sum

    def sample_posterior(self, draw_count: int, rng: np.random.Generator) -> Draws:
        return {"rates": self.posterior.draw_samples(draw_count, rng)}

    def compute_log_predictive(self, values: Matrix) -> Matrix:
        return np.nansum(self.posterior.log_predictive(values[:, None]), axis=-1)

    def compute_loo_log_density(self, rows: RowSelection) -> Matrix:
        values, codes = self.values[rows], self.codes[rows]
        class_posterior = Gamma(self.posterior.a[codes], self.posterior.b[codes])
        loo_posterior = class_posterior.update(-1.0 * ~np.isnan(values), -values)
        result = self.compute_log_predictive(values)
        result[np.arange(len(codes)), codes] = np.nansum(loo_posterior.log_predictive(values), axis=-1)
        return result

    def compute_sufficient_statistics(self, values: Matrix) -> Matrix:
        return np.hstack([np.nan_to_num(values), ~np.isnan(values)])

    def compute_natural_parameters(self, draws: Draws) -> Array:
        return np.concatenate([_compute_clipped_log(draws["rates"]), -draws["rates"]], axis=-1)


def _compute_clipped_log(values: Array) -> Array:
    """Compute a log that is finite even for a MAP estimate on the boundary, so that a zero count contributes 0."""
    return np.log(np.maximum(values, 1e-300))
