"""A predictive distribution as a mixture of normals: its quantiles and its log density."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, ndtr, ndtri

from ppl_models.utils.arrays import Matrix, Vector, compute_draw_quantiles, iter_chunk_slices

_NOISE_GROUP_COUNT = 31


@dataclass(frozen=True, eq=False)
class PredictiveMixture:
    """A predictive distribution as a mixture of normals, one for each posterior draw or quadrature node.

    `latent_moments(rows)` returns the mean and variance of the noise-free function in each component, both (components,
    rows). The variance is `None` when the components are draws.
    """

    weights: Vector
    latent_moments: Callable[[slice], tuple[Matrix, Matrix | None]]
    noise_variance: Vector
    row_count: int

    def compute_quantiles(self, probabilities: Vector, latent: bool) -> Matrix:
        result = np.empty((len(probabilities), self.row_count))
        for rows in iter_chunk_slices(self.row_count, len(self.weights)):
            means, variances = self.latent_moments(rows)
            if variances is None and latent:
                result[:, rows] = compute_draw_quantiles(means, probabilities)
            elif variances is None and len(means) >= _NOISE_GROUP_COUNT**2:
                result[:, rows] = _compute_grouped_quantiles(means, self.noise_variance, probabilities)
            else:
                total_variance = (0 if variances is None else variances) + (not latent) * self.noise_variance[:, None]
                sds = np.broadcast_to(np.sqrt(total_variance), means.shape)
                result[:, rows] = [
                    _solve_mixture_quantile(self.weights, means, sds, probability) for probability in probabilities
                ]
        return result

    def compute_log_density(self, y: Vector) -> Vector:
        result = np.empty(self.row_count)
        for rows in iter_chunk_slices(self.row_count, len(self.weights)):
            means, variances = self.latent_moments(rows)
            total_variance = np.maximum((0 if variances is None else variances) + self.noise_variance[:, None], 1e-200)
            component_log_densities = -0.5 * (
                np.square(y[rows] - means) / total_variance + np.log(2 * np.pi * total_variance)
            )
            result[rows] = logsumexp(component_log_densities, axis=0, b=self.weights[:, None])
        return result


def _compute_grouped_quantiles(means: Matrix, noise_variance: Vector, probabilities: Vector) -> Matrix:
    """Compute mixture quantiles, merging draws with similar `noise_variance` into one normal per group.

    Draws are merged only in columns where the noise sd is over three times the sd of `means`. That ignores only the
    skewness of the function, and changes a quantile by less than its Monte Carlo error.
    """
    is_noise_dominated = 10 * means.var(axis=0) < noise_variance.mean()
    groups = np.array_split(np.argsort(noise_variance, kind="stable"), _NOISE_GROUP_COUNT)
    group_parameters = [(means[group], noise_variance[group].mean()) for group in groups]
    centres = np.array([group_means.mean(axis=0) for group_means, _ in group_parameters])
    sds = np.sqrt(
        [group_means.var(axis=0) + group_noise_variance for group_means, group_noise_variance in group_parameters]
    )
    group_weights = np.array([len(group) for group in groups]) / len(means)
    result = np.array(
        [_solve_mixture_quantile(group_weights, centres, sds, probability) for probability in probabilities]
    )
    if not is_noise_dominated.all():
        ungrouped_means, uniform_weights = means[:, ~is_noise_dominated], np.full(len(means), 1 / len(means))
        noise_sds = np.broadcast_to(np.sqrt(noise_variance)[:, None], ungrouped_means.shape)
        result[:, ~is_noise_dominated] = [
            _solve_mixture_quantile(uniform_weights, ungrouped_means, noise_sds, probability)
            for probability in probabilities
        ]
    return result


def _solve_mixture_quantile(weights: Vector, means: Matrix, sds: Matrix, probability: float) -> Vector:
    """Solve for a quantile of each column's mixture, on the probit scale, where its CDF is nearly linear."""
    from scipy.optimize.elementwise import find_root  # imported lazily, as a fit does not need it

    if len(weights) == 1:
        return means[0] + ndtri(probability) * sds[0]
    mixture_mean = weights @ means
    mixture_sd = np.sqrt(weights @ ((means - mixture_mean) ** 2 + sds**2))
    scale = np.where(mixture_sd > 0, mixture_sd, 1.0)
    standardised_means, standardised_sds = (
        ((means - mixture_mean) / scale).T.copy(),
        np.maximum(sds / scale, 1e-100).T.copy(),
    )

    def compute_probit_residual(z: Vector, columns: np.ndarray) -> Vector:
        cdf = ndtr((z[:, None] - standardised_means[columns]) / standardised_sds[columns]) @ weights
        return ndtri(cdf.clip(1e-300, 1 - 1e-16)) - ndtri(probability)

    # Cantelli's inequality bounds the standardised quantile of any distribution.
    bracket = -1.01 * np.sqrt((1 - probability) / probability), 1.01 * np.sqrt(probability / (1 - probability))
    root = find_root(
        compute_probit_residual,
        bracket,
        args=(np.arange(len(mixture_mean)),),
        tolerances={"xatol": 1e-9, "fatol": 1e-8},
    )
    return mixture_mean + mixture_sd * root.x
