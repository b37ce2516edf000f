"""Weighted sums of a regression's expected outcome over many rows, for each posterior draw."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from ppl_models.core.outcome_model import Scenario, accumulate_variances
from ppl_models.core.posterior import Draws
from ppl_models.models.regression.likelihood import ClassLikelihood, NumericLikelihood
from ppl_models.models.regression.links import IDENTITY
from ppl_models.models.regression.parameter_map import LinkValues, ParameterMap
from ppl_models.models.regression.prediction.averaging import PosteriorAverager
from ppl_models.models.regression.prediction.outcome import OutcomeDistribution
from ppl_models.models.regression.rows import RegressionRows
from ppl_models.models.regression.specification import RegressionSpecification
from ppl_models.utils.arrays import Array, Matrix, Vector, count_draws, iter_chunk_slices
from ppl_models.utils.progress import report_progress
from ppl_models.utils.threads import map_in_parallel

type DrawFunction = Callable[[ExpectedOutcomes], Array]
"""Returns an array with the draws on its first axis."""

_ENCODED_ELEMENT_COUNT, _TASK_ROW_COUNT, _TILE_ELEMENT_COUNT = 2**22, 4096, 2**16
_MAX_EXACT_ELEMENTS = 2**27  # rows × draws, above which a linear function of the parameters is tried first
_LINEARISATION_TOLERANCE = 0.02  # its root mean square error in posterior sds, which is that of 2,500 draws


@dataclass(frozen=True, eq=False)
class ExpectedOutcomes:
    specification: RegressionSpecification
    draws: Draws
    seed: int

    @cached_property
    def _parameter_map(self) -> ParameterMap:
        return self.specification.parameter_map.bind_terms(self.specification.term_priors, self.draws, self.seed)

    @cached_property
    def _theta(self) -> Matrix:
        return self._parameter_map.stack_draws(self.draws)

    @cached_property
    def _points(self) -> dict[str, Array]:
        return self._parameter_map.split_points(self._theta)

    @property
    def _is_linear(self) -> bool:
        likelihood, has_zeros = self.specification.likelihood, self.specification.row_likelihood.has_zero_probability
        return likelihood.link is IDENTITY and likelihood.primary_name == "mean" and not has_zeros

    def average_scenarios(self, scenarios: Sequence[Scenario]) -> Array:
        """Return (draws, averages, outputs)."""

        def compute_averages(outcomes: ExpectedOutcomes) -> Array:
            return np.concatenate([outcomes._average_scenario(scenario) for scenario in scenarios], axis=1).T

        row_count = 0 if self._is_linear else sum(len(scenario.rows) for scenario in scenarios)
        return self._evaluate_at_draws(compute_averages, row_count)

    def _evaluate_at_draws(self, compute: DrawFunction, row_count: int) -> Array:
        is_costly = row_count * len(self._theta) > _MAX_EXACT_ELEMENTS
        return values if is_costly and (values := self._linearise_function(compute)) is not None else compute(self)

    def _linearise_function(self, compute: DrawFunction) -> Array | None:
        """Regress the values at a few draws on the parameters. With many rows, the posterior is narrow enough."""
        draw_count = len(self._theta)
        effects = [self.draws[term.effects_name].reshape(draw_count, -1) for term in self.specification.term_priors]
        size = 2 + sum(block.shape[1] for block in (self._theta, *effects))
        if (node_count := 2 * size + 32) > draw_count / 4:
            return None
        points = np.hstack([self._theta, *effects])
        terms = np.column_stack([np.ones(draw_count), (points - points.mean(axis=0)) / (points.std(axis=0) + 1e-300)])
        # The squared Mahalanobis distance captures most of the curvature, as the data determine both.
        terms = np.column_stack([terms, draw_count * np.square(np.linalg.qr(terms)[0]).sum(axis=1)])
        nodes = np.arange(node_count) * draw_count // node_count
        values = compute(replace(self, draws={name: array[nodes] for name, array in self.draws.items()}))
        flat_values = values.reshape(node_count, -1)
        if not np.isfinite(flat_values).all():
            return None
        coefficients = np.linalg.lstsq(terms[nodes], flat_values)[0]
        errors = np.linalg.norm(terms[nodes] @ coefficients - flat_values, axis=0) / np.sqrt(node_count - size)
        if (errors > _LINEARISATION_TOLERANCE * flat_values.std(axis=0)).any():
            return None
        return (terms @ coefficients).reshape(draw_count, *values.shape[1:])

    def _average_scenario(self, scenario: Scenario) -> Array:
        """Return (outputs, averages, draws)."""
        total, weights, row_count = np.zeros(()), sparse.csc_array(scenario.weights), len(scenario.rows)
        for chunk in iter_chunk_slices(row_count, 16 + self._theta.shape[1], _ENCODED_ELEMENT_COUNT):
            report_progress("Averaging over the rows", chunk.start / row_count)
            rows = self._parameter_map.expand_rows(self.specification.data.read_new_rows(scenario.rows.iloc[chunk]))
            is_linear = self._is_linear and all(term.keys is None for term in rows.terms.values())
            total = total + (self._sum_linear_rows if is_linear else self._sum_rows)(rows, weights[:, chunk])
        return total

    def _sum_linear_rows(self, rows: RegressionRows, weights: sparse.csc_array) -> Array:
        """Sum the rows' features first, which gives the same result under an identity link."""
        total = weights @ rows.matrices["mean"] @ self._points["mean"]
        if "mean" in rows.offsets:
            total += (weights @ rows.offsets["mean"])[:, None]
        for term in self._parameter_map.terms:
            if term.prior.parameter == "mean":
                matrix = weights @ rows.terms[term.prior.name].to_sparse(len(term.effects))
                total += matrix @ term.effects.reshape(matrix.shape[1], -1)
        return total[None]

    def _sum_rows(self, rows: RegressionRows, weights: sparse.csc_array) -> Array:
        output_count, draw_count = len(self.specification.likelihood.classes or [None]), len(self._theta)

        def sum_task(task: slice) -> tuple[np.ndarray, Array]:
            task_rows, task_weights = rows.take_rows(task), weights[:, task]
            indices = np.unique(task_weights.indices)
            dense_weights, total = task_weights[indices].toarray(), np.zeros((output_count, len(indices), draw_count))
            for tile in iter_chunk_slices(task_rows.row_count, output_count * draw_count, _TILE_ELEMENT_COUNT):
                link_values = self._parameter_map.compute_link_values(task_rows.take_rows(tile), self._points)
                is_used = dense_weights[:, tile].any(axis=1)
                with np.errstate(all="ignore"):
                    total[:, is_used] += dense_weights[is_used, tile] @ self._compute_means(link_values)
            return indices, total

        result = np.zeros((output_count, weights.shape[0], draw_count))
        task_size = min(_TASK_ROW_COUNT, max(-(-rows.row_count // 2), 8 * _TILE_ELEMENT_COUNT // draw_count))
        for indices, total in map_in_parallel(sum_task, list(iter_chunk_slices(rows.row_count, 1, task_size))):
            result[:, indices] += total
        return result

    def _compute_means(self, link_values: LinkValues) -> Array:
        """Return (outputs, rows, draws)."""
        if isinstance(likelihood := self.specification.likelihood, ClassLikelihood):
            return likelihood.compute_probabilities(**link_values)
        assert isinstance(likelihood, NumericLikelihood)
        distribution = OutcomeDistribution(likelihood, link_values)
        return np.broadcast_to(distribution.compute_moments()[0], distribution.shape)[None]

    def compute_variances(self) -> tuple[Vector, Vector]:
        row_count = len(self.specification.data.distinct_observations.y)
        explained, residual = self._evaluate_at_draws(ExpectedOutcomes._compute_variances, row_count).T
        return explained, residual

    def _compute_variances(self) -> Matrix:
        observations, likelihood = self.specification.data.distinct_observations, self.specification.likelihood
        averager = PosteriorAverager(self._parameter_map, observations.rows)

        def iter_moments() -> Iterator[tuple[slice, Array, Array]]:
            for rows, link_values in averager.iter_link_values(self._theta, len(likelihood.classes or [None])):
                report_progress("Averaging over the rows", rows.start / len(observations.y))
                if isinstance(likelihood, NumericLikelihood):
                    means, variances = OutcomeDistribution(likelihood, link_values).compute_moments()
                    yield rows, np.broadcast_to(means, (1, rows.stop - rows.start, count_draws(self.draws))), variances
                else:
                    yield rows, (means := self._compute_means(link_values)), means * (1 - means)

        return np.column_stack(accumulate_variances(iter_moments(), observations.weights))
