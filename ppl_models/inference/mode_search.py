"""Run a multi-start search for features that a fit could miss: other modes, a funnel or an improper posterior."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pymc as pm

from ppl_models.inference.density import LogDensity
from ppl_models.inference.gaussian import AffineGaussian, build_initial_gaussian
from ppl_models.inference.mode import (
    FUNNEL_SD_THRESHOLD,
    HIGH_DIMENSION_THRESHOLD,
    Mode,
    find_mode,
    fit_local_gaussian,
    maximise_density,
)
from ppl_models.limits import MAX_HESSIAN_PARAMETERS
from ppl_models.utils.angles import wrap_angles
from ppl_models.utils.arrays import Array, Matrix, Vector
from ppl_models.utils.errors import ImproperPosteriorError
from ppl_models.utils.progress import report_progress

# A mode whose mass relative to the dominant mode is below this ratio is ignored.
_MIN_MODE_LOG_MASS_RATIO = np.log(0.01)
_MIN_FUNNEL_LOG_MASS_RATIO = np.log(0.003)  # lower, as one point measures only a cross-section of a funnel
_PERTURBATION_SCALES = (4.0, 20.0, 100.0)  # in posterior sds
# The maximum number of initial points from the family of a high-dimensional model, which has only two other restarts.
_MAX_HINTED_POINTS = 9
_MAX_SEARCH_ROUNDS, _ROUND_SIZE, _MAX_WEIGHTED_MODES = 8, 16, 32
_MIN_WEIGHTED_LOG_MASS_RATIO = np.log(1e-4)


@dataclass(frozen=True, eq=False)
class ModeSearchResult:
    """`modes` has the modes with non-negligible mass, in decreasing order of mass.

    If no optimisation found a local maximum, it has the result of the first one. `funnel_point` is a point in a funnel:
    a region of non-negligible mass where the density keeps increasing as the scale of some directions shrinks.
    """

    modes: tuple[Mode, ...]
    funnel_point: Vector | None = None

    @property
    def dominant_mode(self) -> Mode:
        return self.modes[0]

    def count_visited_modes(self, density: LogDensity, points: Array) -> np.ndarray:
        """Return the number of modes that each chain of `points` (chain, draw, size) visited."""
        scores = [mode.log_density - 0.5 * _compute_squared_distance(density, mode, points) for mode in self.modes]
        return np.array([len(np.unique(chain)) for chain in np.argmax(scores, axis=0)])


def search_modes(density: LogDensity, rng: np.random.Generator) -> ModeSearchResult:
    report_progress("Finding the mode")
    preconditioner = build_initial_gaussian(density)
    if (
        density.is_log_concave
        and density.size <= HIGH_DIMENSION_THRESHOLD
        and (initial_fit := fit_local_gaussian(density, preconditioner)).is_positive_definite
    ):
        # One batch of gradients replaces the many sequential ones that L-BFGS would need to estimate the curvature.
        preconditioner = initial_fit.gaussian
    first_mode = _find_relabelled_mode(density, preconditioner)
    _validate_proper_posterior(density, first_mode)
    if density.is_log_concave or density.size > MAX_HESSIAN_PARAMETERS:
        return ModeSearchResult((first_mode,))

    modes = [first_mode] if first_mode.is_local_maximum else []
    funnel_fits = []
    failure_count = int(not first_mode.is_local_maximum)
    # Stop after `max_failures`: each failure costs several Hessian evaluations, and they tend to share one cause.
    max_failures = 3 if density.size <= HIGH_DIMENSION_THRESHOLD else 1
    for preconditioner in _iter_restart_preconditioners(density, first_mode, rng):
        if failure_count >= max_failures:
            break
        optimum, funnel_entry = _run_restart(density, preconditioner, modes)
        if optimum is not None:
            mode = _find_relabelled_mode(density, AffineGaussian(optimum, preconditioner.factor))
            failure_count += not mode.is_local_maximum
            if mode.is_local_maximum and not _is_near_known_mode(density, mode.gaussian.mean, modes):
                modes.append(mode)
            elif not mode.is_local_maximum and funnel_entry is not None:
                funnel_fits.append(fit_local_gaussian(density, AffineGaussian(funnel_entry, preconditioner.factor)))
    if not modes:
        is_in_funnel = (first_mode.gaussian.sd / density.step_scale).min() < FUNNEL_SD_THRESHOLD
        is_in_funnel = is_in_funnel and first_mode.log_density > density(density.initial_point[None])[0][0]
        return ModeSearchResult((first_mode,), first_mode.gaussian.mean if is_in_funnel else None)

    modes.sort(key=lambda mode: -mode.log_mass)
    max_log_mass = modes[0].log_mass
    funnel_point = next(
        (fit.gaussian.mean for fit in funnel_fits if fit.log_mass > max_log_mass + _MIN_FUNNEL_LOG_MASS_RATIO), None
    )
    return ModeSearchResult(
        tuple(mode for mode in modes if mode.log_mass > max_log_mass + _MIN_MODE_LOG_MASS_RATIO), funnel_point
    )


def extend_mode_search(
    density: LogDensity, result: ModeSearchResult, rng: np.random.Generator
) -> tuple[ModeSearchResult, bool]:
    """Restart in rounds until one finds no new mode that matters. Return the modes, and whether that happened.

    A mode's weight is right only if no other has been missed, which needs a longer search than detecting a second one.
    """
    modes, factor = list(result.modes), result.dominant_mode.gaussian.factor
    for _ in range(_MAX_SEARCH_ROUNDS):
        report_progress("Finding the modes")
        known_count, means = len(modes), np.array([mode.gaussian.mean for mode in modes])
        # Besides prior draws, recombine the modes' coordinates, as a symmetry does, and perturb them.
        shape = _ROUND_SIZE + 2 * known_count, density.size
        points = means[rng.integers(known_count, size=shape), np.arange(density.size)]
        points[::2] += rng.standard_normal(shape)[::2] * (2 * means.std(axis=0) + density.step_scale)
        prior_points = [point for _ in range(2) for point in density.iter_initial_points(rng)]
        for point in (*prior_points, *points):
            if (optimum := _run_restart(density, AffineGaussian(point, factor), modes)[0]) is not None:
                mode = find_mode(density, AffineGaussian(optimum, factor))
                if mode.is_local_maximum and not _is_near_known_mode(density, mode.gaussian.mean, modes):
                    modes.append(mode)
        threshold = max(mode.log_mass for mode in modes) + _MIN_WEIGHTED_LOG_MASS_RATIO
        is_complete = all(mode.log_mass < threshold for mode in modes[known_count:])
        kept_modes = sorted((mode for mode in modes if mode.log_mass >= threshold), key=lambda mode: -mode.log_mass)
        if is_complete or len(kept_modes) > _MAX_WEIGHTED_MODES:
            break
    return ModeSearchResult(tuple(kept_modes[:_MAX_WEIGHTED_MODES]), result.funnel_point), is_complete


def _find_relabelled_mode(density: LogDensity, preconditioner: AffineGaussian) -> Mode:
    """Find a mode, and return it in the common labelling of `density.relabel_points`."""
    mode = find_mode(density, preconditioner)
    relabelled_point = density.relabel_points(mode.gaussian.mean[None])[0]
    return (
        mode
        if np.allclose(relabelled_point, mode.gaussian.mean, rtol=1e-9, atol=0)
        else find_mode(density, AffineGaussian(relabelled_point, density.step_scale))
    )


def _iter_restart_preconditioners(
    density: LogDensity, first_mode: Mode, rng: np.random.Generator
) -> Iterator[AffineGaussian]:
    """Yield a preconditioner for each restart, whose mean is the initial point.

    The points are the family's proposals, the reflection of `first_mode` about `density.initial_point`, a jittered
    initial point, large perturbations of `first_mode`, and prior draws.
    """
    gaussian = first_mode.gaussian
    factor = gaussian.factor if first_mode.is_local_maximum else density.step_scale
    if density.has_hints:  # the most informative points come first, as failures end the search
        max_point_count = None if density.size <= HIGH_DIMENSION_THRESHOLD else _MAX_HINTED_POINTS
        yield from (
            AffineGaussian(point, factor) for point in islice(density.iter_initial_points(rng), max_point_count)
        )
    yield AffineGaussian(2 * density.initial_point - gaussian.mean, factor)
    yield AffineGaussian(density.initial_point + density.step_scale * rng.uniform(-2, 2, density.size), factor)
    if density.size <= HIGH_DIMENSION_THRESHOLD:
        for scale in _PERTURBATION_SCALES if first_mode.is_local_maximum else ():
            offset = gaussian.apply_scale_factor(scale * rng.standard_normal(density.size)) / density.size**0.25
            yield AffineGaussian(gaussian.mean + offset, factor)
            yield AffineGaussian(gaussian.mean - offset, factor)
        if not density.has_hints:
            yield from (AffineGaussian(point, factor) for point in density.iter_initial_points(rng))


def _run_restart(
    density: LogDensity, preconditioner: AffineGaussian, modes: list[Mode]
) -> tuple[Vector | None, Vector | None]:
    """Optimise from `preconditioner.mean`, and return (optimum, funnel entry).

    The optimum is None if it is near one of `modes` or its log density is negligible. The funnel entry is the first
    iterate whose log density exceeds that of every mode, if there is one.
    """
    max_log_density = max((mode.log_density for mode in modes), default=np.inf)
    funnel_entry, last_log_density, has_reached_known_mode = None, -np.inf, False

    def check_iterations(points: Matrix, log_densities: Vector) -> bool:
        nonlocal funnel_entry, last_log_density, has_reached_known_mode
        last_log_density = log_densities[-1]
        if funnel_entry is None and (is_higher := log_densities > max_log_density + 0.1).any():
            funnel_entry = points[is_higher.argmax()]
        has_reached_known_mode = _is_near_known_mode(density, points, modes)
        return has_reached_known_mode

    optimum = density.relabel_points(maximise_density(density, preconditioner, check_iterations)[None])[0]
    is_negligible = last_log_density == -np.inf or (
        modes and last_log_density < max_log_density - 50 - 5 * density.size
    )
    is_known = has_reached_known_mode or _is_near_known_mode(density, optimum, modes)
    return None if is_negligible or is_known else optimum, funnel_entry


def _is_near_known_mode(density: LogDensity, points: Array, modes: list[Mode]) -> bool:
    return any((_compute_squared_distance(density, mode, points) < 1).any() for mode in modes)


def _compute_squared_distance(density: LogDensity, mode: Mode, points: Array) -> Array:
    """Return the squared Mahalanobis distance of `points` from `mode`. Circular coordinates have period 2π."""
    if density.is_angle.any():
        points = np.where(density.is_angle, wrap_angles(points, mode.gaussian.mean), points)
    return np.square(mode.gaussian.whiten_points(points)).sum(axis=-1)


def _validate_proper_posterior(density: LogDensity, mode: Mode) -> None:
    """Raise `ImproperPosteriorError` if the density does not decrease along a ray in the flat-prior coordinates."""
    flat_mask, half_flat_mask = density.build_prior_mask(pm.Flat), density.build_prior_mask(pm.HalfFlat)
    if not (flat_mask + half_flat_mask).any():
        return
    optimum, factor = mode.gaussian.mean, mode.gaussian.factor
    # The columns of `factor` are sorted by increasing curvature.
    widest_axes = list(factor.T[:2]) if factor.ndim == 2 else []
    displacement = optimum - density.initial_point
    rays = [(optimum, sign * flat_mask * ray) for ray in widest_axes for sign in (1, -1)]
    rays += [(optimum, flat_mask * displacement), (density.initial_point, flat_mask * displacement)]
    for coordinate in np.flatnonzero(flat_mask + half_flat_mask)[:HIGH_DIMENSION_THRESHOLD]:
        ray = (np.arange(density.size) == coordinate) * density.step_scale
        rays += [(density.initial_point, ray)] if half_flat_mask[coordinate] else [(optimum, ray), (optimum, -ray)]
    for origin, ray in rays:
        if not ray.any():
            continue
        ray = ray / np.abs(ray / density.step_scale).max()
        distances = np.array([0, 10, 100, 300] if (ray * half_flat_mask).any() else [0, 1e1, 1e2, 1e4])
        log_densities = density(origin + distances[:, None] * ray)[0]
        may_be_unbounded = (
            (ray * half_flat_mask).any() or not mode.is_local_maximum or log_densities[-1] >= log_densities[0]
        )
        if may_be_unbounded and np.isfinite(log_densities).all() and log_densities[1:].min() > log_densities[0] - 1e-3:
            name = density.get_variable_name(int(np.abs(ray / density.step_scale).argmax()))
            raise ImproperPosteriorError(
                f"The posterior is improper: '{name}' has a flat prior and the data do not bound it. "
                "Give it a proper prior, such as a wide Normal."
            )
