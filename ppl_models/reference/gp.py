"""Gaussian process regression with a zero mean, given the Gram matrices.

K is the kernel between the n training inputs, K* between those and m new ones, and s² the noise variance.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve, cholesky, lapack, solve_triangular

from ppl_models.utils.arrays import Matrix, Vector

LOG_2PI = float(np.log(2 * np.pi))
# A variance below this fraction of the variances that it was computed from is treated as zero.
RELATIVE_VARIANCE_TOLERANCE = 2e-15


def compute_covariance_root(covariance: Matrix, scale: float | None = None) -> Matrix:
    """Compute R (n, rank) with R R' = `covariance`, which may be singular, as for a smooth kernel on a dense grid.

    The pivoted Cholesky factorisation stops when the remainder is rounding error, relative to `scale`.
    """
    variances = np.diag(covariance)
    scale = variances.max(initial=0.0) if scale is None else scale
    if not variances.max(initial=0.0) > RELATIVE_VARIANCE_TOLERANCE * scale:
        return np.zeros((len(covariance), 0))
    factor, pivots, rank, _ = lapack.dpstrf(covariance.T, tol=RELATIVE_VARIANCE_TOLERANCE * scale, lower=True)
    root = np.tril(factor[:, :rank])[np.argsort(pivots)]
    if (np.einsum("ij,ij->i", root, root) - variances).max() < 1e-11 * scale:
        return root
    # The matrix is slightly indefinite, and a small pivot has amplified the error.
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    is_nonzero = eigenvalues > RELATIVE_VARIANCE_TOLERANCE * scale
    return eigenvectors[:, is_nonzero] * np.sqrt(eigenvalues[is_nonzero])


def draw_functions(covariance: Matrix, count: int, rng: np.random.Generator, scale: float | None = None) -> Matrix:
    """Return `count` draws from N(0, `covariance`), with shape (count, n)."""
    factor = compute_covariance_root(covariance, scale)
    return rng.standard_normal((count, factor.shape[1])) @ factor.T


@dataclass(frozen=True, eq=False)
class ConditionedGP:
    """A GP conditioned on the observations `y`. In each method, `cross` is K* (n, m)."""

    y: Vector
    cholesky_factor: Matrix  # L, with L L' = K + s²I
    weights: Vector  # (K + s²I)⁻¹ y

    @property
    def log_marginal(self) -> float:
        """The log marginal likelihood, log N(y; 0, K + s²I)."""
        return float(
            -0.5 * self.y @ self.weights - np.log(np.diag(self.cholesky_factor)).sum() - 0.5 * len(self.y) * LOG_2PI
        )

    def mean(self, cross: Matrix) -> Vector:
        return cross.T @ self.weights

    def variance(self, cross: Matrix, prior_variance: Vector) -> Vector:
        """Return the latent function's variance, k** - k*'(K + s²I)⁻¹ k*. Add s² for a new observation."""
        whitened_cross = self._whiten_cross_covariance(cross)
        return np.maximum(prior_variance - np.einsum("ij,ij->j", whitened_cross, whitened_cross), 0)

    def covariance(self, cross: Matrix, prior_covariance: Matrix) -> Matrix:
        whitened_cross = self._whiten_cross_covariance(cross)
        return prior_covariance - whitened_cross.T @ whitened_cross

    def leave_one_out(self) -> tuple[Vector, Vector]:
        """Return the mean and variance of each y_i given all the other observations.

        With P = (K + s²I)⁻¹, they are y_i - (P y)_i / P_ii and 1 / P_ii.
        """
        inverse_factor, _ = lapack.dtrtri(self.cholesky_factor, lower=True)
        precision_diagonal = np.einsum("ij,ij->j", inverse_factor, inverse_factor)
        return self.y - self.weights / precision_diagonal, 1 / precision_diagonal

    def _whiten_cross_covariance(self, cross: Matrix) -> Matrix:
        return solve_triangular(self.cholesky_factor, cross, lower=True, check_finite=False)


def condition(gram: Matrix, y: Vector, noise_variance: float = 0.0) -> ConditionedGP:
    """Condition a zero-mean GP on `y` (n,), given the kernel matrix `gram` (n, n). The default is noise-free."""
    noisy_gram = gram.copy()
    noisy_gram[np.diag_indices(len(y))] += noise_variance
    factor = cholesky(noisy_gram.T, lower=True, overwrite_a=True, check_finite=False)
    return ConditionedGP(y, factor, cho_solve((factor, True), y, check_finite=False))


@dataclass(frozen=True, eq=False)
class GaussianWeights:
    """The posterior of a GP in weight space: f = Φ w with w ~ N(0, I), so that K = Φ Φ'.

    Given y, w ~ N(`mean`, R R'), where R is `covariance_root`.
    """

    mean: Vector
    covariance_root: Matrix

    def compute_moments(self, features: Matrix) -> tuple[Vector, Vector]:
        """Compute the mean and variance of the latent function at each row of `features`."""
        projected = features @ self.covariance_root
        return features @ self.mean, np.einsum("ij,ij->i", projected, projected)

    def draw_samples(self, draw_count: int, rng: np.random.Generator) -> Matrix:
        return self.mean + rng.standard_normal((draw_count, self.covariance_root.shape[1])) @ self.covariance_root.T

    def compute_loo_moments(self, features: Matrix, y: Vector, noise_variance: float) -> tuple[Vector, Vector]:
        """Compute the moments of `ConditionedGP.leave_one_out` for some training rows, from their leverages."""
        mean, variance = self.compute_moments(features)
        leverage_complement = np.maximum(1 - variance / noise_variance, RELATIVE_VARIANCE_TOLERANCE)
        return y - (y - mean) / leverage_complement, noise_variance / leverage_complement


def condition_weights(products: Matrix, projection: Vector, noise_variance: float) -> GaussianWeights:
    """Return the posterior of w from `products` (Φ'Φ) and `projection` (Φ'y), at a cost independent of n."""
    precision = products / noise_variance + np.eye(len(projection))
    covariance_root = lapack.dtrtri(cholesky(precision, check_finite=False))[0]
    return GaussianWeights(covariance_root @ (covariance_root.T @ projection) / noise_variance, covariance_root)


def compute_weight_space_evidence(
    products: Matrix, projection: Vector, sum_of_squares: float, row_count: int, noise_variance: float
) -> float:
    """Compute log N(y; 0, Φ Φ' + s²I) by Woodbury's identity.

    `products` is Φ'Φ, `projection` is Φ'y, and `sum_of_squares` is y'y.
    """
    factor = cholesky(products / noise_variance + np.eye(len(projection)), lower=True, check_finite=False)
    whitened_projection = solve_triangular(factor, projection / noise_variance, lower=True, check_finite=False)
    quadratic_form = sum_of_squares / noise_variance - whitened_projection @ whitened_projection
    return float(
        -0.5 * (quadratic_form + row_count * (LOG_2PI + np.log(noise_variance))) - np.log(np.diag(factor)).sum()
    )


def rbf_features(x: Vector, length_scale: float, count: int) -> Matrix:
    """Evaluate the first `count` of the infinitely many basis functions whose inner product is the RBF kernel.

    With z = x / length_scale, exp(-(z - z')² / 2) = exp(-z²/2) exp(-z'²/2) Σ_j (z z')^j / j!.
    """
    z = x[:, None] / length_scale
    return np.cumprod(np.hstack([np.exp(-(z**2) / 2), z / np.sqrt(np.arange(1, count))]), axis=1)
