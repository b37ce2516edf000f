"""Memberships, densities and simulated data from the posterior draws of a mixture."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ppl_models.core.prediction import ClassPrediction
from ppl_models.data.points import validate_count
from ppl_models.reference.rounding import compute_rounding_penalty
from ppl_models.utils.arrays import Array, Matrix, Vector, check_allocation_size, iter_chunk_slices
from ppl_models.utils.seeds import derive_seed
from ppl_models.utils.threads import limit_blas_threads, map_in_parallel

_MAX_STANDARDISED_OFFSET = 1e100  # in sds, so that squares stay finite
_CHUNK_ELEMENT_COUNT = 2**18


@dataclass(frozen=True, eq=False, repr=False)
class MixturePrediction(ClassPrediction):
    """`proba` holds each row's membership probabilities, and `log_density` its log predictive density."""

    log_density: Vector
    _generate_rows: Callable[[int, Any], pd.DataFrame]

    @property
    def density(self) -> Vector:
        """The predictive density at each row."""
        return np.exp(self.log_density)

    def generate(self, rows: int, *, seed: int | None = None) -> pd.DataFrame:
        """Draw new rows from the posterior predictive distribution, indexed by the component that generated each.

        The same call on the same prediction returns the same rows. A different `seed`, `rows` or fit gives independent
        ones.
        """
        return self._generate_rows(validate_count("rows", rows), seed)

    @property
    def table(self) -> pd.DataFrame:
        """Each row's memberships and log density."""
        return super().table.assign(log_density=self.log_density)


@dataclass(frozen=True, eq=False)
class MixturePredictor:
    """Draws of the components: `weights` (S, K), `means` (S, K, d) and `covariances` (S, K, d, d).

    `variance_floors` (d) are the variance floors of rounded columns.
    """

    weights: Matrix
    means: Array
    covariances: Array
    variance_floors: Vector

    @cached_property
    def cholesky_factors(self) -> Array:
        return np.linalg.cholesky(self.covariances)

    def predict(self, points: Matrix, column_names: tuple[str, ...], prediction_seed: int) -> MixturePrediction:
        draw_count, component_count = self.weights.shape
        check_allocation_size(len(points) * component_count, "Rows × components", "Predict fewer rows at a time.")
        proba, log_density = np.empty((len(points), component_count)), np.empty(len(points))

        def fill_chunk(rows: slice) -> None:
            responsibilities, log_densities = self.compute_responsibilities(points[rows])
            maximum = log_densities.max(axis=0)
            proba[rows] = responsibilities.mean(axis=1).T
            log_density[rows] = maximum + np.log(np.exp(log_densities - maximum).mean(axis=0))

        def compute_membership_draws() -> Array:
            check_allocation_size(draw_count * proba.size, "Draws × rows × components", "Predict fewer rows at a time.")
            result = np.empty((draw_count, *proba.shape))
            for rows in self._split_into_chunks(points):
                result[:, rows] = self.compute_responsibilities(points[rows])[0].transpose(1, 2, 0)
            return result

        def generate_table(row_count: int, seed: Any) -> pd.DataFrame:
            check_allocation_size(row_count * len(column_names), "Rows × columns", "Generate fewer rows at a time.")
            # `prediction_seed` identifies the fit and the `predict` call, so that different predictions never share
            # noise when given the same `seed`.
            entropy = prediction_seed if seed is None else derive_seed(seed, [np.array(divmod(prediction_seed, 2**32))])
            values, labels = self.generate_rows(row_count, np.random.default_rng([entropy, row_count]))
            return pd.DataFrame(values, index=pd.Index(labels, name="component"), columns=list(column_names))

        with limit_blas_threads():
            self.compute_responsibilities(points[:0])  # fills the cache before the threads start
            map_in_parallel(fill_chunk, self._split_into_chunks(points))
        return MixturePrediction(
            proba, np.arange(component_count), compute_membership_draws, log_density, generate_table
        )

    def compute_log_likelihood(self, points: Matrix) -> Matrix:
        result = np.empty((len(self.weights), len(points)))
        for rows in self._split_into_chunks(points):
            result[:, rows] = self.compute_responsibilities(points[rows])[1]
        return result

    def compute_component_sizes(self, points: Matrix) -> Matrix:
        """Compute the expected number of `points` in each component, as (K, S)."""
        return np.sum(
            [self.compute_responsibilities(points[rows])[0].sum(axis=2) for rows in self._split_into_chunks(points)],
            axis=0,
        )

    def compute_responsibilities(self, points: Matrix) -> tuple[Array, Matrix]:
        """Compute p(k | x, draw) as (K, S, rows), and log p(x | draw) as (S, rows)."""
        centres, sds, coefficients = self._quadratic_forms
        left, right = np.triu_indices(points.shape[1] + 1)
        responsibilities = np.empty((len(centres), len(self.weights), len(points)))
        for k, (centre, sd) in enumerate(zip(centres, sds, strict=True)):
            offsets = np.vstack(
                [
                    np.ones(len(points)),
                    ((points - centre) / sd).T.clip(-_MAX_STANDARDISED_OFFSET, _MAX_STANDARDISED_OFFSET),
                ]
            )
            np.matmul(coefficients[k], offsets[left] * offsets[right], out=responsibilities[k])
        max_log_joint = responsibilities.max(axis=0)
        responsibilities -= max_log_joint
        np.exp(np.maximum(responsibilities, -700, out=responsibilities), out=responsibilities)  # underflow is slow
        totals = responsibilities.sum(axis=0)
        responsibilities /= totals
        return responsibilities, max_log_joint + np.log(totals)

    def simulate_data_sets(self, row_count: int, rng: np.random.Generator) -> Array:
        """Simulate one data set per draw, as (S, rows, d), by sampling each row's component and then its values."""
        labels = _sample_categorical(self.weights[:, None], rng.random((len(self.weights), row_count)))
        noise = rng.standard_normal((*labels.shape, self.means.shape[2]))
        result = np.empty_like(noise)
        for k in range(self.weights.shape[1]):
            np.copyto(
                result, self.means[:, k, None] + noise @ self.cholesky_factors[:, k].mT, where=labels[..., None] == k
            )
        return result

    def generate_rows(self, row_count: int, rng: np.random.Generator) -> tuple[Matrix, np.ndarray]:
        """Return independent rows, each from a separately sampled posterior draw, and their component labels."""
        values, labels = np.empty((row_count, self.means.shape[2])), np.empty(row_count, dtype=int)
        for chunk in iter_chunk_slices(row_count, self.covariances[0].size):
            draw_indices = rng.integers(len(self.weights), size=chunk.stop - chunk.start)
            labels[chunk] = k = _sample_categorical(self.weights[draw_indices], rng.random(len(draw_indices)))
            noise = rng.standard_normal(values[chunk].shape)
            values[chunk] = self.means[draw_indices, k] + np.einsum(
                "nij,nj->ni", self.cholesky_factors[draw_indices, k], noise
            )
        return values, labels

    def _split_into_chunks(self, points: Matrix) -> list[slice]:
        elements_per_row = max(self.weights.size, self.covariances[0, 0].size)
        return list(iter_chunk_slices(len(points), elements_per_row, max(_CHUNK_ELEMENT_COUNT, 16 * elements_per_row)))

    @cached_property
    def _quadratic_forms(self) -> tuple[Matrix, Matrix, Array]:
        """The centres, sds and coefficients of log π_k N(x | μ_k, Σ_k) as a quadratic in x.

        One matrix product then evaluates it under every draw. It is expanded about each component's centre to avoid
        cancellation.
        """
        centres = np.median(self.means, axis=0)
        sds = np.sqrt(np.median(self.covariances.diagonal(axis1=2, axis2=3), axis=0))
        left, right = np.triu_indices(centres.shape[1] + 1)
        coefficients = np.empty((len(centres), len(self.weights), len(left)))
        for k, (centre, sd) in enumerate(zip(centres, sds, strict=True)):
            whitening = np.linalg.inv(self.cholesky_factors[:, k] / sd[:, None])
            affine = np.concatenate([whitening @ ((centre - self.means[:, k]) / sd)[..., None], whitening], axis=2)
            coefficients[k] = (affine.mT @ affine)[:, left, right] * np.where(left == right, -0.5, -1.0)
            log_sds = np.log(np.sqrt(2 * np.pi) * self.cholesky_factors[:, k].diagonal(axis1=1, axis2=2)).sum(axis=1)
            coefficients[k, :, 0] += np.log(np.maximum(self.weights[:, k], 1e-300)) - log_sds
            coefficients[k, :, 0] -= compute_rounding_penalty(
                np.square(whitening).sum(axis=1), self.variance_floors / sd**2
            )
        return centres, sds, coefficients


def _sample_categorical(weights: Array, uniform: Array) -> np.ndarray:
    return (uniform[..., None] > weights.cumsum(axis=-1)[..., :-1]).sum(axis=-1)
