"""A Gaussian on the unconstrained scale, used both as a posterior approximation and as a preconditioner."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from ppl_models.inference.density import LogDensity
from ppl_models.utils.arrays import Array, Matrix, Vector, iter_chunk_slices


@dataclass(frozen=True, eq=False)
class AffineGaussian:
    """x = mean + factor z for standard normal z. `factor` is (d, d), or (d,) for independent coordinates."""

    mean: Vector
    factor: Array

    @property
    def is_diagonal(self) -> bool:
        return self.factor.ndim == 1

    def transform_points(self, z: Array) -> Array:
        return self.mean + self.apply_scale_factor(z)

    def apply_scale_factor(self, z: Array) -> Array:
        return z * self.factor if self.is_diagonal else z @ self.factor.T

    def pull_back_gradient(self, gradient: Array) -> Array:
        """Convert gradients with respect to x into gradients with respect to z."""
        return gradient * self.factor if self.is_diagonal else gradient @ self.factor

    def whiten_points(self, x: Array) -> Array:
        """Return the z for which `transform_points(z)` is `x`."""
        offset = (x - self.mean) / self.sd
        return offset if self.is_diagonal else offset @ self._inverse_correlation_factor.T

    @cached_property
    def sd(self) -> Vector:
        return self.factor if self.is_diagonal else np.linalg.norm(self.factor, axis=1)

    @property
    def conditional_sd(self) -> Vector:
        """The sd of each coordinate conditional on the others."""
        return self.factor if self.is_diagonal else self.sd / np.linalg.norm(self._inverse_correlation_factor, axis=0)

    def compute_unit_diagonal_precision(self) -> Matrix:
        """Return the precision matrix in units of `conditional_sd`."""
        if self.is_diagonal:
            return np.eye(len(self.mean))
        columns = self._inverse_correlation_factor / np.linalg.norm(self._inverse_correlation_factor, axis=0)
        return columns.T @ columns

    @cached_property
    def log_determinant(self) -> float:
        """The logarithm of the absolute determinant of `factor`."""
        correlation_log_det = 0.0 if self.is_diagonal else np.linalg.slogdet(self.factor / self.sd[:, None])[1]
        return float(np.log(self.sd).sum() + correlation_log_det)

    @property
    def log_normaliser(self) -> float:
        """The logarithm of the integral of exp(-|z|²/2) over x."""
        return float(self.log_determinant + 0.5 * len(self.mean) * np.log(2 * np.pi))

    @cached_property
    def _inverse_correlation_factor(self) -> Matrix:
        correlation_factor = self.factor / self.sd[:, None]
        return (
            np.linalg.inv(correlation_factor)
            if np.isfinite(self.log_normaliser)
            else np.linalg.pinv(correlation_factor)
        )

    def sample_points(self, draw_count: int, rng: np.random.Generator) -> Matrix:
        """Return draws whose sample mean and covariance match the Gaussian's exactly, without Monte Carlo error."""
        return self.transform_points(match_moments(rng.standard_normal((draw_count, len(self.mean))), ddof=1))

    def compute_log_ratios(self, density: LogDensity, z: Matrix) -> Vector:
        """Return log p(x, data) - log q(x) at x = `transform_points(z)`. The mean of these ratios is the ELBO."""
        values = np.concatenate(
            [density.compute_values(self.transform_points(z[rows])) for rows in iter_chunk_slices(*z.shape)]
        )
        return values + 0.5 * np.einsum("ij,ij->i", z, z) + self.log_normaliser


def build_initial_gaussian(density: LogDensity) -> AffineGaussian:
    """Return the location and scale that are known before any search: the initial point and its step scale."""
    return AffineGaussian(density.initial_point, density.step_scale)


def compute_moment_distance(q: AffineGaussian, other: AffineGaussian, preconditioner: AffineGaussian | None) -> float:
    """Return the largest difference of a mean, in sds, or of a log sd. `preconditioner` widens a mean-field sd."""
    sd = q.sd if preconditioner is None or not q.is_diagonal else np.maximum(q.sd, preconditioner.sd)
    return float(max(np.abs((q.mean - other.mean) / sd).max(), np.abs(np.log(q.sd / other.sd)).max()))


def sample_antithetic_normals(draw_count: int, size: int, rng: np.random.Generator) -> Matrix:
    """Return standard normal draws in pairs z and -z. If `draw_count` is odd, one is unpaired."""
    z = rng.standard_normal(((draw_count + 1) // 2, size))
    return np.concatenate([z, -z])[:draw_count]


_MAX_DECORRELATED_DIMENSION = 1000  # coordinates; beyond it the cubic cost outweighs the gain


def match_moments(z: Matrix, ddof: int = 0) -> Matrix:
    """Standardise normal draws `z` to exactly mean 0 and variance 1, and decorrelate them if there are enough."""
    draw_count, size = z.shape
    if draw_count < 2:
        return z
    z = z - z.mean(axis=0)
    if draw_count < 2 * size or size > _MAX_DECORRELATED_DIMENSION:
        return z / z.std(axis=0, ddof=ddof)
    cholesky_factor = np.linalg.cholesky(z.T @ z / (draw_count - ddof))
    return z @ solve_triangular(cholesky_factor, np.eye(size), lower=True).T
