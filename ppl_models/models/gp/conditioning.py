"""The function's posterior at one value of the hyperparameters, in function space or in weight space."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ppl_models.kernels.covariance import CovarianceFunction, ParameterPoint
from ppl_models.limits import MAX_JOINT_DRAW_ROWS
from ppl_models.models.gp.process import GaussianProcess
from ppl_models.reference import gp
from ppl_models.utils.arrays import Matrix, Vector, check_allocation_size, iter_chunk_slices

_MAX_JOINT_RESIDUAL_ROWS = 2000

type FeatureFunction = Callable[[CovarianceFunction, Matrix], Matrix]


@dataclass(frozen=True, eq=False)
class FunctionSpacePosterior:
    """The posterior of an exact GP, excluding `process.mean`. `component` is the whole kernel or one of its terms."""

    process: GaussianProcess
    point: ParameterPoint
    conditioned: gp.ConditionedGP

    def compute_moments(self, component: CovarianceFunction, rows: Matrix) -> tuple[Vector, Vector]:
        cross = self._compute_cross_covariance(component, rows)
        return self.conditioned.mean(cross), self.conditioned.variance(
            cross, component.compute_gram_diagonal(self.point, rows)
        )

    def draw_functions(
        self, component: CovarianceFunction, rows: Matrix, draw_count: int, rng: np.random.Generator
    ) -> Matrix:
        if len(rows) > MAX_JOINT_DRAW_ROWS:
            raise ValueError(
                f"An exact GP gives joint draws at up to {MAX_JOINT_DRAW_ROWS:,} rows, but {len(rows):,} were passed. "
                "Use fewer rows or `.interval`, or build the model with `approximation=`."
            )
        check_allocation_size(
            len(rows) ** 2, "The covariance of joint draws", "Use fewer rows, or `.interval`.", copies=4
        )
        cross = self._compute_cross_covariance(component, rows)
        prior_gram = component.build_gram_matrix(self.point, rows)
        covariance = self.conditioned.covariance(cross, prior_gram)
        return self.conditioned.mean(cross) + gp.draw_functions(
            covariance, draw_count, rng, _compute_rounding_scale(prior_gram)
        )

    def compute_loo_moments(self, rows: slice) -> tuple[Vector, Vector]:
        mean, variance = self.conditioned.leave_one_out()
        return mean[rows], variance[rows]

    def _compute_cross_covariance(self, component: CovarianceFunction, rows: Matrix) -> Matrix:
        return component.build_gram_matrix(self.point, rows, self.process.inputs).T


@dataclass(frozen=True, eq=False)
class WeightSpacePosterior:
    """The posterior of a GP with a finite basis.

    The part of the kernel that the basis does not represent keeps its prior, so intervals widen away from the data.
    """

    process: GaussianProcess
    point: ParameterPoint
    compute_features: FeatureFunction
    weights: gp.GaussianWeights

    def compute_moments(self, component: CovarianceFunction, rows: Matrix) -> tuple[Vector, Vector]:
        features = self.compute_features(component, rows)
        mean, variance = self.weights.compute_moments(features)
        return mean, variance + self._compute_residual_variance(component, rows, features)

    def draw_functions(
        self, component: CovarianceFunction, rows: Matrix, draw_count: int, rng: np.random.Generator
    ) -> Matrix:
        weights = self.weights.draw_samples(draw_count, rng)
        if len(rows) <= _MAX_JOINT_RESIDUAL_ROWS:
            features, prior_gram = self.compute_features(component, rows), component.build_gram_matrix(self.point, rows)
            residuals = draw_residual_functions(prior_gram, features, draw_count, rng)
            return weights @ features.T + residuals
        result = np.empty((draw_count, len(rows)))
        for chunk in iter_chunk_slices(len(rows), self.process.matrix_order):
            features = self.compute_features(component, rows[chunk])
            result[:, chunk] = rng.normal(
                weights @ features.T, np.sqrt(self._compute_residual_variance(component, rows[chunk], features))
            )
        return result

    def compute_loo_moments(self, rows: slice) -> tuple[Vector, Vector]:
        process, nugget = self.process, self.process.compute_nugget(self.point)
        inputs, y = process.inputs[rows], process.y[rows]
        chunk_moments = [
            self.weights.compute_loo_moments(self.compute_features(process.covariance, inputs[chunk]), y[chunk], nugget)
            for chunk in iter_chunk_slices(len(y), process.matrix_order)
        ]
        mean, variance = np.hstack(chunk_moments)
        return mean, variance

    def _compute_residual_variance(self, component: CovarianceFunction, rows: Matrix, features: Matrix) -> Vector:
        return np.maximum(
            component.compute_gram_diagonal(self.point, rows) - np.einsum("ij,ij->i", features, features), 0
        )


type ConditionalPosterior = FunctionSpacePosterior | WeightSpacePosterior


def draw_residual_functions(prior_gram: Matrix, features: Matrix, draw_count: int, rng: np.random.Generator) -> Matrix:
    """Return (draw_count, rows) draws of the part of a function that `features` do not explain."""
    return gp.draw_functions(prior_gram - features @ features.T, draw_count, rng, _compute_rounding_scale(prior_gram))


def _compute_rounding_scale(prior_gram: Matrix) -> float:
    """Return the magnitude that sets the rounding error of `prior_gram` minus another covariance.

    The difference has the rounding error of a long sum of terms of the size of `prior_gram`'s elements.
    """
    return 100 * float(np.diag(prior_gram).max(initial=0.0))


def condition_process(process: GaussianProcess, point: ParameterPoint) -> ConditionalPosterior:
    covariance, basis, nugget = process.covariance, process.basis, process.compute_nugget(point)
    if basis is None:
        return FunctionSpacePosterior(
            process, point, gp.condition(covariance.build_gram_matrix(point, process.inputs), process.y, nugget)
        )
    weights = gp.condition_weights(*process.compute_feature_products(basis, point), nugget)
    return WeightSpacePosterior(
        process, point, basis.build_feature_function(covariance, covariance.compute_setting_values(point)), weights
    )


def draw_prior_functions(
    process: GaussianProcess, point: ParameterPoint, rows: Matrix, draw_count: int, rng: np.random.Generator
) -> Matrix:
    """Return (draw_count, rows) functions from the model's prior, excluding its mean."""
    covariance, basis = process.covariance, process.basis
    if basis is None:
        return gp.draw_functions(covariance.build_gram_matrix(point, rows), draw_count, rng)
    compute_features = basis.build_feature_function(covariance, covariance.compute_setting_values(point))
    weights = rng.standard_normal((draw_count, basis.size))
    return np.hstack(
        [weights @ compute_features(covariance, rows[chunk]).T for chunk in iter_chunk_slices(len(rows), basis.size)]
    )


@dataclass(frozen=True, eq=False)
class Eigenbasis:
    """The factorisation K = R R' at the training rows for fixed hyperparameters. R, `gram_root`, has orthogonal
    columns.
    """

    process: GaussianProcess
    gram_root: Matrix
    projection: Matrix  # maps kernel columns, or basis features, to the features of this eigenbasis

    @classmethod
    def from_process(cls, process: GaussianProcess) -> Eigenbasis:
        covariance, basis = process.covariance, process.basis
        if basis is None:
            features = gp.compute_covariance_root(covariance.build_gram_matrix({}, process.inputs))
        else:
            features = basis.build_feature_function(covariance, covariance.compute_setting_values({}))(
                covariance, process.inputs
            )
        left, singular_values, right = np.linalg.svd(features, full_matrices=False)
        # Smaller singular values give variances that are rounding errors of the largest.
        is_retained = singular_values > 2e-7 * singular_values.max(initial=0.0)
        projection = right[is_retained].T if basis else left[:, is_retained] / singular_values[is_retained]
        return cls(process, left[:, is_retained] * singular_values[is_retained], projection)

    def compute_features(self, component: CovarianceFunction, rows: Matrix) -> Matrix:
        covariance, basis = self.process.covariance, self.process.basis
        if basis is None:
            return component.build_gram_matrix({}, rows, self.process.inputs) @ self.projection
        return (
            basis.build_feature_function(covariance, covariance.compute_setting_values({}))(component, rows)
            @ self.projection
        )
