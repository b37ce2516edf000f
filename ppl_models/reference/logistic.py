"""Logistic regression: the MAP by Newton's method, Laplace's approximation, and the exact density.

With K classes the coefficients are a (K - 1, d) matrix, flattened. Row i has the logits coding @ theta @ phi_i,
where `coding` is (K, K - 1). For two classes it is (0, 1)', so that P(y = 1) = sigmoid(theta · phi).
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import helmert
from scipy.special import expit, ndtr

from ppl_models.reference.glm import compute_normal_log_prior
from ppl_models.reference.glm import laplace as laplace
from ppl_models.reference.glm import newton as newton
from ppl_models.utils.arrays import Array, Matrix, Vector, iter_chunk_slices


def build_class_coding(class_count: int) -> Matrix:
    """Build the `coding` matrix (K, K - 1).

    For more than two classes it is an orthonormal basis of the logits that sum to zero, so there is no reference class.
    """
    return np.array([[0.0], [1.0]]) if class_count == 2 else helmert(class_count).T


def log_softmax(logits: Array) -> Array:
    """Return log probabilities from `logits`, which has the classes along its first axis."""
    shifted = logits - logits.max(axis=0)
    return shifted - np.log(np.exp(shifted).sum(axis=0))


@dataclass(frozen=True, eq=False)
class Posterior:
    """y ~ Categorical(softmax(logits)), theta ~ N(prior_mean, prior_precision⁻¹). A precision of 0 is a flat prior."""

    features: Matrix  # Phi, (n, d), with the column of ones if there is an intercept
    y: np.ndarray  # class codes
    coding: Matrix
    prior_mean: Vector
    prior_precision: Matrix

    def log_density(self, theta: Matrix) -> Vector:
        """Return log p(y | theta) + log p(theta) at each row of `theta`."""
        total = compute_normal_log_prior(theta, self.prior_mean, self.prior_precision)
        for rows in iter_chunk_slices(len(self.y), len(theta) * len(self.coding), 2**17):
            log_p = log_softmax(compute_logits(self.features[rows], self.coding, theta))
            total += log_p[self.y[rows], np.arange(log_p.shape[1])].sum(axis=0)
        return total

    def slope_and_precision(self, theta: Vector) -> tuple[Vector, Matrix]:
        """Return the gradient Phi'(y - p) - S⁻¹(theta - m) and the negative Hessian Phi' diag(p(1 - p)) Phi + S⁻¹."""
        p = np.exp(log_softmax(compute_logits(self.features, self.coding, theta[None])))[..., 0].T
        expected_coding = p @ self.coding
        gradient = ((self.coding[self.y] - expected_coding).T @ self.features).ravel()
        deviations = self.coding - expected_coding[:, None]
        variance = np.einsum("nc,ncj,nck->jkn", p, deviations, deviations)  # p(1 - p) for two classes
        information = np.block([[self.features.T * weights @ self.features for weights in row] for row in variance])
        return gradient - self.prior_precision @ (theta - self.prior_mean), information + self.prior_precision


def compute_class_weights(coding: Matrix, theta: Matrix) -> Array:
    """Compute each class's weights for each row of `theta`, with shape (classes, d, points)."""
    return np.ascontiguousarray((coding @ theta.reshape(len(theta), coding.shape[1], -1)).transpose(1, 2, 0))


def compute_logits(features: Matrix, coding: Matrix, theta: Matrix) -> Array:
    """Compute the logits for each row of `theta`, with shape (classes, rows, points)."""
    return features @ compute_class_weights(coding, theta)


def expected_sigmoid(mean: Array, sd: Array) -> Array:
    """Compute E sigmoid(f) for f ~ N(mean, sd²) by the trapezoid rule, with an error of about 1e-10.

    It equals P(f + e > 0) for logistic noise e. Integrating over the narrower of f and e keeps the integrand smooth.
    """
    mean, sd = np.broadcast_arrays(np.asarray(mean, dtype=float), np.asarray(sd, dtype=float))
    z, e = np.linspace(-7.5, 7.5, 41), np.linspace(-25, 25, 73)
    normal_weights, logistic_weights = np.exp(-(z**2) / 2), expit(e) * expit(-e)
    result = np.empty(mean.size)
    for chunk in iter_chunk_slices(mean.size, len(e)):
        m, s = mean.flat[chunk][:, None], sd.flat[chunk][:, None]
        is_wide = s[:, 0] > 1.8
        result[chunk][~is_wide] = expit(m[~is_wide] + s[~is_wide] * z) @ normal_weights / normal_weights.sum()
        result[chunk][is_wide] = ndtr((m[is_wide] + e) / s[is_wide]) @ logistic_weights / logistic_weights.sum()
    return result.reshape(mean.shape)
