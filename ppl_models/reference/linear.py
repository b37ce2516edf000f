"""Bayesian linear regression with known noise, in textbook notation.

y = Φw + ε with ε ~ N(0, s²I) and w ~ N(m, S). `design` is Φ, (n, d). A `prior_cov` of shape (d,) is a diagonal S.
`spectral.py` computes the same posterior for many noise levels and prior scales at once, and is tested against this
module.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky, qr, solve_triangular

from ppl_models.utils.arrays import Array, Matrix, Vector


@dataclass(frozen=True, eq=False)
class Posterior:
    """w ~ N(mean, Σ). In weight form Σ = root root'. In Woodbury form Σ = prior_cov - root root'."""

    mean: Vector
    root: Matrix
    prior_cov: Array | None
    noise_sd: float
    log_evidence: float

    @property
    def covariance(self) -> Matrix:
        product = self.root @ self.root.T
        if self.prior_cov is None:
            return product
        return _multiply_by_covariance(np.eye(len(self.mean)), self.prior_cov) - product

    def predict(self, design: Matrix) -> tuple[Vector, Vector]:
        """Return the mean φ'μ and the variance s² + φ'Σφ of a new observation at each row of `design`."""
        latent_variance = np.square(design @ self.root).sum(axis=1)
        if self.prior_cov is not None:
            latent_variance = np.maximum(
                (_multiply_by_covariance(design, self.prior_cov) * design).sum(axis=1) - latent_variance, 0
            )
        return design @ self.mean, self.noise_sd**2 + latent_variance


def posterior(design: Matrix, y: Vector, noise_sd: float, prior_mean: Vector, prior_cov: Array) -> Posterior:
    """Return the posterior from `weight_form` or `woodbury_form`, whichever factorises the smaller matrix."""
    row_count, column_count = design.shape
    return (weight_form if column_count <= row_count else woodbury_form)(design, y, noise_sd, prior_mean, prior_cov)


def weight_form(design: Matrix, y: Vector, noise_sd: float, prior_mean: Vector, prior_cov: Array) -> Posterior:
    """Compute Σ = (Φ'Φ/s² + S⁻¹)⁻¹ and μ = m + ΣΦ'(y - Φm)/s², in O(d³)."""
    prior_root = np.diag(np.sqrt(prior_cov)) if prior_cov.ndim == 1 else cholesky(prior_cov, lower=True)
    identity = np.eye(len(prior_mean))
    # The prior acts as d more observations. QR then gives Σ⁻¹ = R'R without forming Φ'Φ, which would lose accuracy.
    stacked = np.vstack([design / noise_sd, solve_triangular(prior_root, identity, lower=True)])
    target = np.concatenate([(y - design @ prior_mean) / noise_sd, np.zeros(len(prior_mean))])
    q, r = qr(stacked, mode="economic")
    root = solve_triangular(r, identity)
    shift = root @ (q.T @ target)
    log_determinant = 2 * (len(y) * np.log(noise_sd) + np.log(np.abs(np.diag(prior_root) * np.diag(r))).sum())
    log_evidence = _compute_normal_log_density(len(y), log_determinant, np.square(target - stacked @ shift).sum())
    return Posterior(prior_mean + shift, root, None, noise_sd, log_evidence)


def woodbury_form(design: Matrix, y: Vector, noise_sd: float, prior_mean: Vector, prior_cov: Array) -> Posterior:
    """Compute Σ = S - SΦ'C⁻¹ΦS and μ = m + SΦ'C⁻¹(y - Φm), where C = ΦSΦ' + s²I, in O(n³).

    The marginal likelihood is N(y | Φm, C).
    """
    cross = _multiply_by_covariance(design, prior_cov)
    factor = cholesky(cross @ design.T + noise_sd**2 * np.eye(len(y)), lower=True)
    root = solve_triangular(factor, cross, lower=True).T
    residual = solve_triangular(factor, y - design @ prior_mean, lower=True)
    log_evidence = _compute_normal_log_density(len(y), 2 * np.log(np.diag(factor)).sum(), residual @ residual)
    return Posterior(prior_mean + root @ residual, root, prior_cov, noise_sd, log_evidence)


def _multiply_by_covariance(matrix: Matrix, covariance: Array) -> Matrix:
    return matrix * covariance if covariance.ndim == 1 else matrix @ covariance


def _compute_normal_log_density(dimension: int, log_determinant: float, squared_distance: float) -> float:
    return float(-0.5 * (dimension * np.log(2 * np.pi) + log_determinant + squared_distance))
