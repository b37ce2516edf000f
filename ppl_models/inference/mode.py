"""Find a mode of a log density and the Hessian there, independently of the scale of the parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl_models.inference.density import LogDensity
from ppl_models.inference.gaussian import AffineGaussian
from ppl_models.inference.optimiser import maximise_objective
from ppl_models.limits import MAX_HESSIAN_PARAMETERS
from ppl_models.utils.arrays import Matrix, Vector
from ppl_models.utils.threads import release_graph_lock

# The parameter count above which Hessians are expensive, so fewer are computed.
HIGH_DIMENSION_THRESHOLD = 300
# An optimisation that finds no maximum is in a funnel if an sd, relative to `step_scale`, falls below this.
FUNNEL_SD_THRESHOLD = 1e-5

_MAX_OPTIMISATION_ROUNDS = 8
_GRADIENT_TOLERANCE = 1e-5  # in whitened coordinates
_FINITE_DIFFERENCE_STEP = 1e-3  # in posterior sds; central differences of the gradient are accurate to about 1e-7
# The smallest eigenvalue of a Hessian with unit diagonal that finite differences can distinguish from zero.
_MIN_HESSIAN_EIGENVALUE = 1e-10
# The distance to the mode, in posterior sds, that counts as converged. A final Newton step squares it.
_MODE_DISTANCE_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class Mode:
    """The result of an optimisation. The covariance of `gaussian` is the inverse of the negative Hessian."""

    gaussian: AffineGaussian
    log_density: float
    converged: bool
    is_positive_definite: bool

    @property
    def is_local_maximum(self) -> bool:
        return self.converged and self.is_positive_definite

    @property
    def log_mass(self) -> float:
        """The log of the Laplace estimate of the density's integral around the mode."""
        return self.log_density + self.gaussian.log_normaliser


def maximise_density(
    density: LogDensity,
    preconditioner: AffineGaussian,
    on_iterations: Callable[[Matrix, Vector], bool] = lambda points, values: False,
    max_iterations: int = 300,
) -> Vector:
    """Run L-BFGS once from the mean of `preconditioner`, in its whitened coordinates, and return the best point.

    `on_iterations` receives the points and log densities of each batch of iterations, and returns whether to stop.
    """

    def evaluate_objective(z: Vector) -> tuple[float, Vector]:
        values, gradients = density(preconditioner.transform_points(z)[None])
        return values[0], preconditioner.pull_back_gradient(gradients[0])

    limits: dict[str, Any] = {"max_iterations": max_iterations, "tolerance": _GRADIENT_TOLERANCE}
    z = np.zeros(density.size)
    if not density.is_native:
        z = maximise_objective(
            evaluate_objective,
            z,
            on_iteration=lambda z, value: on_iterations(preconditioner.transform_points(z[None]), np.array([value])),
            **limits,
        )
        return preconditioner.transform_points(z)

    # Imported lazily, as Numba is slow to load.
    from ppl_models.compilation.density_pointer import bind_density_pointer
    from ppl_models.compilation.lbfgs_loop import iter_lbfgs_batches

    with np.errstate(all="ignore"), bind_density_pointer(density.compiled_density, preconditioner) as addresses:
        value, gradient = evaluate_objective(z)
        if not np.isfinite(value + gradient @ gradient):
            return preconditioner.mean
        with release_graph_lock():
            for path, values, evaluation_count in iter_lbfgs_batches(addresses, value, gradient, **limits):
                density.monitor.evaluation_count += evaluation_count
                if on_iterations(points := preconditioner.transform_points(path), values):
                    break
    return points[-1]


def find_mode(density: LogDensity, preconditioner: AffineGaussian) -> Mode:
    """Alternate L-BFGS with whitening by the Hessian, until the whitened negative Hessian is nearly the identity."""
    if density.size > MAX_HESSIAN_PARAMETERS:
        optimum = maximise_density(density, preconditioner, max_iterations=5000)
        (log_density,), (gradient,) = density(optimum[None])
        is_stationary = bool(np.abs(preconditioner.pull_back_gradient(gradient)).max() < 10 * _MODE_DISTANCE_TOLERANCE)
        return Mode(
            AffineGaussian(optimum, preconditioner.factor),
            float(log_density),
            converged=is_stationary,
            is_positive_definite=False,
        )
    log_densities: list[float] = []
    for _ in range(_MAX_OPTIMISATION_ROUNDS):
        mode = fit_local_gaussian(
            density, AffineGaussian(maximise_density(density, preconditioner), preconditioner.factor)
        )
        preconditioner = mode.gaussian
        log_densities.append(mode.log_density)
        if mode.is_local_maximum or _is_in_funnel(density, mode, log_densities):
            break
        if mode.converged:  # a saddle point: step along the eigenvector with the lowest curvature
            preconditioner = AffineGaussian(
                preconditioner.mean + preconditioner.factor[:, 0] / 2, preconditioner.factor
            )
    return mode


def _is_in_funnel(density: LogDensity, mode: Mode, log_densities: list[float]) -> bool:
    """Return whether an sd has collapsed with no maximum found, and optimising has stalled or is too expensive."""
    if mode.converged or mode.is_positive_definite:
        return False
    min_relative_sd = (mode.gaussian.sd / density.step_scale).min()
    has_stalled = len(log_densities) > 2 and log_densities[-1] < log_densities[-3] + 1
    return bool(
        (has_stalled and min_relative_sd < FUNNEL_SD_THRESHOLD)
        or (density.size > HIGH_DIMENSION_THRESHOLD and min_relative_sd < 1e-8)
    )


def fit_local_gaussian(density: LogDensity, preconditioner: AffineGaussian) -> Mode:
    """Fit a Gaussian to the Hessian at `preconditioner.mean`, with its axes sorted by increasing curvature."""
    (log_density,), (gradient,) = density(preconditioner.mean[None])
    hessian, preconditioner = _compute_negative_hessian(density, preconditioner)
    diagonal = np.abs(np.diag(hessian))
    diagonal_scale = 1 / np.sqrt(np.where(diagonal == 0, 1e-6, diagonal))
    with np.errstate(all="ignore"):
        eigenvalues, eigenvectors = np.linalg.eigh(np.nan_to_num(diagonal_scale[:, None] * hessian * diagonal_scale))
        scale = 1 / np.sqrt(np.maximum(np.abs(eigenvalues), _MIN_HESSIAN_EIGENVALUE))
        gaussian = AffineGaussian(
            preconditioner.mean,
            preconditioner.apply_scale_factor((diagonal_scale[:, None] * eigenvectors * scale).T).T.copy(),
        )
        if not (np.isfinite(log_density) and gaussian.sd.max() < 1e100 and gaussian.sd.min() > 1e-100):
            return Mode(preconditioner, float(log_density), converged=False, is_positive_definite=False)

    newton_step = gaussian.pull_back_gradient(gradient)
    # Whether the finite-difference steps had approximately the intended size.
    is_well_scaled = bool(np.abs(np.log([diagonal_scale, scale])).max() < np.log(4))
    converged = is_well_scaled and bool(
        np.linalg.norm(newton_step) < _MODE_DISTANCE_TOLERANCE + _estimate_rounding_distance(gaussian, log_density)
    )
    is_positive_definite = bool(eigenvalues[0] > _MIN_HESSIAN_EIGENVALUE)
    if converged and is_positive_definite:
        refined_point = gaussian.transform_points(newton_step)
        if (refined_log_density := density(refined_point[None])[0][0]) >= log_density:
            gaussian, log_density = AffineGaussian(refined_point, gaussian.factor), refined_log_density
    return Mode(gaussian, float(log_density), converged, is_positive_definite)


def _estimate_rounding_distance(gaussian: AffineGaussian, log_density: float) -> float:
    """Return the distance to the mode, in sds, that rounding errors in x and in the log density can leave."""
    distance = 1e-15 * np.linalg.norm(gaussian.mean / gaussian.conditional_sd) + 1e-7 * np.sqrt(abs(log_density))
    return min(float(distance), 0.1)


def _compute_negative_hessian(density: LogDensity, preconditioner: AffineGaussian) -> tuple[Matrix, AffineGaussian]:
    """Return the negative Hessian in whitened coordinates, and the preconditioner that defines them.

    `preconditioner` is shrunk along each axis on which a finite-difference step overflows.
    """
    for _ in range(12):
        steps = preconditioner.apply_scale_factor(_FINITE_DIFFERENCE_STEP * np.eye(density.size))
        forward_values, forward_gradients = density(preconditioner.mean + steps)
        backward_values, backward_gradients = density(preconditioner.mean - steps)
        with np.errstate(all="ignore"):
            hessian = preconditioner.pull_back_gradient(backward_gradients - forward_gradients) / (
                2 * _FINITE_DIFFERENCE_STEP
            )
            overflowed = ~np.isfinite(forward_values + backward_values) | ~(np.abs(hessian).max(axis=1) < 1e150)
        if not overflowed.any():
            return (hessian + hessian.T) / 2, preconditioner
        preconditioner = AffineGaussian(preconditioner.mean, preconditioner.factor * np.where(overflowed, 1e-3, 1.0))
    return np.zeros_like(hessian), preconditioner
