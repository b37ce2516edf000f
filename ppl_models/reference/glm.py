"""Shared by logistic and Poisson regression: a normal prior, the MAP by Newton's method, and Laplace's method."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ppl_models.utils.arrays import Matrix, Vector


class LogConcavePosterior(Protocol):
    """A log-concave likelihood of the rows `y`, times N(prior_mean, prior_precision⁻¹). A precision of 0 is flat."""

    @property
    def y(self) -> np.ndarray: ...
    @property
    def prior_mean(self) -> Vector: ...
    @property
    def prior_precision(self) -> Matrix: ...
    def log_density(self, theta: Matrix) -> Vector: ...
    def slope_and_precision(self, theta: Vector) -> tuple[Vector, Matrix]: ...


@dataclass(frozen=True, eq=False)
class GLMLaplaceApproximation:
    mode: Vector
    covariance: Matrix
    log_evidence: float


def compute_normal_log_prior(theta: Matrix, mean: Vector, precision: Matrix) -> Vector:
    """Compute log N(theta | mean, precision⁻¹) at each row of `theta`. A flat prior has density 1."""
    offset, is_proper = theta - mean, np.diag(precision) > 0
    constant = np.linalg.slogdet(precision[np.ix_(is_proper, is_proper)] / (2 * np.pi))[1] / 2
    return constant - 0.5 * np.sum(offset @ precision * offset, axis=1)


def newton(posterior: LogConcavePosterior) -> Vector:
    """Return the MAP. The density is log-concave, so Newton's method with step halving always converges."""
    theta = np.zeros(len(posterior.prior_mean))
    log_density = posterior.log_density(theta[None])[0]
    for _ in range(200):
        gradient, precision = posterior.slope_and_precision(theta)
        step = np.linalg.solve(precision, gradient)
        if gradient @ step < 1e-12 * (1 + abs(log_density)):  # the squared distance to the mode, in posterior sds
            return theta + step
        while (new_log_density := posterior.log_density((theta + step)[None])[0]) < log_density:
            step /= 2
        theta, log_density = theta + step, new_log_density
    raise np.linalg.LinAlgError("Newton's method did not converge.")


def laplace(posterior: LogConcavePosterior) -> GLMLaplaceApproximation:
    """Return q = N(mode, H⁻¹), with log p(y) ≈ log p(y, mode) + (d/2) log 2π - (1/2) log det H."""
    mode = newton(posterior)
    _, precision = posterior.slope_and_precision(mode)
    log_evidence = posterior.log_density(mode[None])[0] - np.linalg.slogdet(precision / (2 * np.pi))[1] / 2
    return GLMLaplaceApproximation(mode, np.linalg.inv(precision), float(log_evidence))
