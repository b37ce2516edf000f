"""Weighted sums of a GP's function over many rows. Given the hyperparameters, they are jointly normal."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ppl_models.core.outcome_model import accumulate_variances
from ppl_models.limits import MAX_AVERAGED_GP_ROWS
from ppl_models.models.gp.conditioning import ConditionalPosterior, FunctionSpacePosterior, WeightSpacePosterior
from ppl_models.models.gp.predictor import DrawSeeds, GPPosteriorMixture
from ppl_models.reference import gp
from ppl_models.utils.arrays import Array, Matrix, Vector, iter_chunk_slices

_MAX_RESIDUAL_ROWS = 1000  # a basis's residual is small, so a sample of the rows estimates its covariance
_KERNEL_CHUNK_SIZE = 2**18


@dataclass(frozen=True, eq=False)
class WeightedInputs:
    """Kernel `inputs` and their `weights` (averages, rows). Each run of `run_length` rows has the same units."""

    inputs: Matrix
    weights: sparse.csc_array
    run_length: int

    def sample_units(self, max_row_count: int) -> WeightedInputs:
        """Keep the same units of each run, which preserves the cancellation in a difference between runs."""
        run_count = len(self.inputs) // self.run_length
        if (count := max(1, max_row_count // run_count)) >= self.run_length:
            return self
        units = np.random.default_rng(0).permutation(self.run_length)[:count]
        rows = np.add.outer(np.arange(run_count) * self.run_length, units).ravel()
        return WeightedInputs(self.inputs[rows], self.weights[:, rows] * (self.run_length / count), count)


def draw_averages(
    mixture: GPPosteriorMixture, blocks: list[WeightedInputs], draw_count: int, seeds: DrawSeeds
) -> Matrix:
    """Return (draws, averages) for all of `blocks`. The function's draws are joint within a block."""
    if mixture.process.basis is None and (row_count := max(len(b.inputs) for b in blocks)) > MAX_AVERAGED_GP_ROWS:
        raise ValueError(
            f"This needs an exact GP's joint posterior at {row_count:,} rows, and the limit is "
            f"{MAX_AVERAGED_GP_ROWS:,}. Compare two values with `estimate_contrast`, or pass `fixed_values`."
        )
    labels = mixture.assign_components(draw_count, seeds)
    result = np.empty((draw_count, sum(block.weights.shape[0] for block in blocks)))

    def fill_draws(index: int) -> None:
        if count := int((labels == index).sum()):
            component, rng = mixture.get_component(index), np.random.default_rng([seeds.noise, index])
            result[labels == index] = np.hstack([_draw_block(component, block, count, rng) for block in blocks])

    mixture.visit_components(fill_draws)
    return result + mixture.process.mean * np.concatenate([block.weights.sum(axis=1) for block in blocks])


def _draw_block(component: ConditionalPosterior, block: WeightedInputs, count: int, rng: np.random.Generator) -> Matrix:
    if isinstance(component, FunctionSpacePosterior):
        cross = _sum_kernel_rows(component, block, component.process.inputs).T
        prior = _compute_prior_covariance(component, block)
        covariance = component.conditioned.covariance(cross, prior)
        return component.conditioned.mean(cross) + _draw_normals(covariance, prior, count, rng)
    sample = block.sample_units(_MAX_RESIDUAL_ROWS)
    features = _sum_feature_rows(component, block)
    sample_features = features if sample is block else _sum_feature_rows(component, sample)
    prior = _compute_prior_covariance(component, sample)
    residuals = _draw_normals(prior - sample_features @ sample_features.T, prior, count, rng)
    return component.weights.draw_samples(count, rng) @ features.T + residuals


def _sum_kernel_rows(component: ConditionalPosterior, block: WeightedInputs, other_inputs: Matrix) -> Matrix:
    covariance, total = component.process.covariance, np.zeros((block.weights.shape[0], len(other_inputs)))
    for rows in iter_chunk_slices(len(block.inputs), len(other_inputs), _KERNEL_CHUNK_SIZE):
        total += block.weights[:, rows] @ covariance.build_gram_matrix(
            component.point, block.inputs[rows], other_inputs
        )
    return total


def _compute_prior_covariance(component: ConditionalPosterior, block: WeightedInputs) -> Matrix:
    return block.weights @ _sum_kernel_rows(component, block, block.inputs).T


def _sum_feature_rows(component: WeightSpacePosterior, block: WeightedInputs) -> Matrix:
    covariance, chunks = component.process.covariance, iter_chunk_slices(len(block.inputs), 2**8, _KERNEL_CHUNK_SIZE)
    terms = (block.weights[:, rows] @ component.compute_features(covariance, block.inputs[rows]) for rows in chunks)
    return sum(terms, np.zeros(()))


def _draw_normals(covariance: Matrix, prior: Matrix, count: int, rng: np.random.Generator) -> Matrix:
    """Factorise in units of the prior sds, because a slope and a level have different units."""
    sds = np.sqrt(np.maximum(np.diag(prior), 1e-300))
    return sds * gp.draw_functions((covariance + covariance.T) / 2 / sds / sds[:, None], count, rng, 100.0)


def compute_function_variances(mixture: GPPosteriorMixture, draw_count: int, seeds: DrawSeeds) -> tuple[Vector, Vector]:
    """Return each draw's variance of the function across the training rows, and its noise variance."""
    process, labels, result = mixture.process, mixture.assign_components(draw_count, seeds), np.empty(draw_count)

    def iter_functions(index: int, count: int) -> Iterator[tuple[slice, Array, Array]]:
        component, rng = mixture.get_component(index), np.random.default_rng([seeds.noise, index])
        if isinstance(component, FunctionSpacePosterior):
            functions = component.draw_functions(process.covariance, process.inputs, count, rng)
            yield slice(None), functions.T[None], np.zeros(())
            return
        weights = component.weights.draw_samples(count, rng).T
        for rows in iter_chunk_slices(len(process.inputs), count + len(weights)):
            features = component.compute_features(process.covariance, process.inputs[rows])
            yield rows, (features @ weights)[None], np.zeros(())

    def fill_variances(index: int) -> None:
        if count := int((labels == index).sum()):
            result[labels == index] = accumulate_variances(iter_functions(index, count))[0]

    mixture.visit_components(fill_variances)
    return result, mixture.noise_variance[labels]
