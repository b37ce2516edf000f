"""The posterior predictive distribution of a linear regression, from an exact, Gaussian or sampled posterior."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ppl_models.core.posterior import PosteriorState
from ppl_models.core.prediction import Prediction
from ppl_models.core.predictive_mixture import PredictiveMixture
from ppl_models.models.regression.coefficients.parameterisation import CoefficientPrior
from ppl_models.models.regression.conjugate.posterior import LinearExactPosterior
from ppl_models.utils.arrays import Array, Matrix, Vector, check_allocation_size, iter_chunk_slices


@dataclass(frozen=True, eq=False)
class LinearRegressionPredictor:
    """A predictor that processes the rows in chunks: only `Prediction.draws` allocates a (draws, rows) array."""

    coefficients: CoefficientPrior
    inputs: Matrix
    posterior_state: PosteriorState
    noise_sd: Vector  # one per draw

    def predict_from_exact(self, posterior: LinearExactPosterior) -> Prediction:
        rule, noise_variances = posterior.quadrature_rule, posterior.noise_sd**2
        mean, variance = self._compute_chunked_moments(posterior.compute_moments, len(noise_variances))
        mixture = PredictiveMixture(
            rule.weights,
            lambda rows: posterior.compute_conditional_moments(self._build_design_rows(rows)),
            noise_variances,
            len(mean),
        )
        return self._build_prediction(mean, variance, float(rule.compute_expectation(noise_variances)), mixture)

    def predict_from_gaussian(self, coefficient_mean: Vector, factor: Array) -> Prediction:
        mean, variance = self._compute_chunked_moments(partial(self._project_gaussian, coefficient_mean, factor), 1)
        noise_variances = self.noise_sd[:1] ** 2
        mixture = PredictiveMixture(
            np.ones(1), lambda rows: (mean[None, rows], variance[None, rows]), noise_variances, len(mean)
        )
        return self._build_prediction(mean, variance, noise_variances[0], mixture)

    def predict_from_draws(self) -> Prediction:
        theta, noise_variances = self.coefficients.stack_draws(self.posterior_state.draws), self.noise_sd**2
        free_theta = theta[:, self.coefficients.parameter_slice]
        coefficient_mean = free_theta.mean(axis=0)
        factor = (free_theta - coefficient_mean) / np.sqrt(max(len(theta) - 1, 1))
        if min(len(theta), len(self.inputs)) > len(coefficient_mean):
            factor = np.linalg.qr(factor, mode="r")  # the same covariance from fewer rows
        mean, variance = self._compute_chunked_moments(
            partial(self._project_gaussian, coefficient_mean, factor.T), len(factor)
        )
        weights = np.full(len(theta), 1 / len(theta))
        mixture = PredictiveMixture(
            weights, lambda rows: (theta @ self._build_design_rows(rows).T, None), noise_variances, len(mean)
        )
        return self._build_prediction(mean, variance, noise_variances.mean(), mixture)

    def _build_design_rows(self, rows: slice) -> Matrix:
        return self.coefficients.build_design_matrix(self.inputs[rows])

    def _compute_chunked_moments(
        self, compute_moments: Callable[[Matrix], tuple[Vector, Vector]], values_per_row: int
    ) -> tuple[Vector, Vector]:
        mean, variance = np.empty((2, len(self.inputs)))
        for rows in iter_chunk_slices(
            len(self.inputs), max(values_per_row, 1 + self.coefficients.feature_count), 2**18
        ):
            mean[rows], variance[rows] = compute_moments(self._build_design_rows(rows))
        return mean, variance

    def _project_gaussian(self, mean: Vector, factor: Array, design_matrix: Matrix) -> tuple[Vector, Vector]:
        design_matrix = design_matrix[:, self.coefficients.parameter_slice]
        projected_factor = design_matrix * factor if factor.ndim == 1 else design_matrix @ factor
        return design_matrix @ mean, np.einsum("ij,ij->i", projected_factor, projected_factor)

    def _build_prediction(
        self, mean: Vector, variance: Vector, noise_variance: float, mixture: PredictiveMixture
    ) -> Prediction:
        sds = np.sqrt(variance + noise_variance), np.sqrt(variance)
        return Prediction(mean, *sds, mixture.compute_quantiles, self._sample_predictive, mixture.compute_log_density)

    def _sample_predictive(self, latent: bool) -> Matrix:
        theta = self.coefficients.stack_draws(self.posterior_state.draws)
        rng = np.random.default_rng(self.posterior_state.derive_noise_seed(self.inputs))
        check_allocation_size(len(theta) * len(self.inputs), "The draws", "Predict fewer rows at a time.")
        result = np.empty((len(theta), len(self.inputs)))
        for rows in iter_chunk_slices(len(self.inputs), max(theta.shape)):
            latent_draws = theta @ self._build_design_rows(rows).T
            result[:, rows] = latent_draws if latent else latent_draws + self._sample_noise(rng, latent_draws.shape)
        return result

    def _sample_noise(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Matrix:
        return self.noise_sd[:, None] * rng.standard_normal(shape)
