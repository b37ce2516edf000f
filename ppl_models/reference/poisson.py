"""Poisson regression: the exact density, with the gradient and Hessian for Newton's and Laplace's methods.

Row i has the mean mu_i = exp(offset_i + theta · phi_i), where the offset is the log of its exposure.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from ppl_models.reference.glm import compute_normal_log_prior
from ppl_models.utils.arrays import Array, Matrix, Vector, iter_chunk_slices


def log_poisson(y: Array, log_mean: Array) -> Array:
    """Return the Poisson log probability y log mu - mu - log y!, where `log_mean` is log mu."""
    with np.errstate(over="ignore"):
        return y * log_mean - np.exp(log_mean) - gammaln(y + 1.0)


@dataclass(frozen=True, eq=False)
class Posterior:
    """y ~ Poisson(mu), theta ~ N(prior_mean, prior_precision⁻¹). A precision of 0 is a flat prior."""

    features: Matrix  # Phi, (n, d), with the column of ones if there is an intercept
    y: np.ndarray
    offset: Vector
    prior_mean: Vector
    prior_precision: Matrix

    def log_density(self, theta: Matrix) -> Vector:
        """Return log p(y | theta) + log p(theta) at each row of `theta`."""
        total = compute_normal_log_prior(theta, self.prior_mean, self.prior_precision)
        for rows in iter_chunk_slices(len(self.y), len(theta), 2**17):
            with np.errstate(over="ignore"):
                total += log_poisson(self.y[rows], self.offset[rows] + theta @ self.features[rows].T).sum(axis=1)
        return total

    def means(self, theta: Vector) -> Vector:
        return np.exp(self.offset + self.features @ theta)

    def slope_and_precision(self, theta: Vector) -> tuple[Vector, Matrix]:
        """Return the gradient Phi'(y - mu) - S⁻¹(theta - m) and the negative Hessian Phi' diag(mu) Phi + S⁻¹."""
        mu = self.means(theta)
        gradient = (self.y - mu) @ self.features - self.prior_precision @ (theta - self.prior_mean)
        return gradient, self.features.T * mu @ self.features + self.prior_precision
