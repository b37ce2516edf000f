"""Locate the mass of a low-dimensional density: every significant mode, and the extent of the tails."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from ppl_models.utils.arrays import Array, Vector
from ppl_models.utils.errors import NoClosedFormError

type GridLogDensity = Callable[[list[Vector]], Array]
"""Takes the points along each axis, and returns the log density on their product grid."""

NEGLIGIBLE_LOG_DROP = 36.0  # this far below the maximum log density, mass is lost to rounding error
MAX_GRID_POINTS = 2**22
MAX_AXIS_SPAN = 300.0  # in unconstrained coordinates

_MINOR_MODE_LOG_DROP = 16.0  # a mode this far below the maximum log density needs no extra grid points
_MAX_NEIGHBOUR_LOG_DROP = 3.0  # from a mode to the adjacent grid point
_MAX_MODES = 16
_MAX_REFINEMENTS = 60


@dataclass(frozen=True)
class AxisExtent:
    """The bounds of the mass along one axis, and the centre and width of each mode."""

    low: float
    high: float
    modes: tuple[tuple[float, float], ...]


def compute_axis_profile(values: Array, axis: int) -> Vector:
    return values.max(axis=tuple(other for other in range(values.ndim) if other != axis))


def validate_axis_span(low: float, high: float) -> None:
    if high - low > MAX_AXIS_SPAN:
        raise NoClosedFormError("A scale's posterior spans over 80 orders of magnitude. Give it a tighter prior.")


def find_mass_extents(log_density: GridLogDensity, grid: list[Vector]) -> list[AxisExtent]:
    """Refine the coarse `grid` until each mode is resolved, and extend it past each boundary that has mass."""
    for iteration in range(_MAX_REFINEMENTS):
        values = log_density(grid)
        if not np.isfinite(max_value := values.max()):
            raise NoClosedFormError("The priors have zero density at every scale near that of the data. Widen them.")
        # A thin, low ridge has new local maxima on every grid, so fewer low maxima are refined as iterations go on.
        modes, drops = _find_grid_modes(values, max_low_modes=_MAX_MODES // 2 >> iteration // 2)
        profiles = [compute_axis_profile(values, axis) for axis in range(len(grid))]
        retained_points, new_points = [], []
        for axis, (points, profile) in enumerate(zip(grid, profiles, strict=True)):
            mass_indices = np.append(np.flatnonzero(profile > max_value - NEGLIGIBLE_LOG_DROP), modes[:, axis])
            retained_points.append(points[max(mass_indices.min() - 1, 0) : mass_indices.max() + 2])
            new_points.append(_propose_grid_points(points, mass_indices, modes[:, axis], drops[axis]))
        if not any(map(len, new_points)):
            major_modes = modes[values[tuple(modes.T)] > max_value - _MINOR_MODE_LOG_DROP]
            return [
                AxisExtent(
                    retained_points[axis][0],
                    retained_points[axis][-1],
                    _estimate_mode_widths(grid[axis], values, major_modes, axis),
                )
                for axis in range(len(grid))
            ]
        grid = [np.union1d(*point_sets) for point_sets in zip(retained_points, new_points, strict=True)]
        if np.prod([len(points) for points in grid]) > MAX_GRID_POINTS:
            break
    raise NoClosedFormError("Quadrature did not converge: the posterior has too many modes, or a spike. Use 'nuts'.")


def _find_grid_modes(values: Array, max_low_modes: int) -> tuple[np.ndarray, Array]:
    """Return the significant local maxima (k, axes), highest first, and the drop to each neighbour (axes, 2, k).

    Up to `max_low_modes` of them are below the threshold, but so sharp that the true maximum between grid points may
    exceed it.
    """
    indices = np.argwhere((values == scipy.ndimage.maximum_filter(values, 3, mode="nearest")) & np.isfinite(values))
    mode_values, last_index = values[tuple(indices.T)], np.array(values.shape) - 1
    drops = np.array(
        [
            [mode_values - values[tuple((indices + side * step).clip(0, last_index).T)] for side in (-1, 1)]
            for step in np.eye(values.ndim, dtype=int)
        ]
    )
    # A parabola's maximum exceeds its highest grid value by at most an eighth of the larger drop. Allow twice that.
    candidates = np.flatnonzero(mode_values + drops.max(axis=1).sum(axis=0) / 4 >= values.max() - _MINOR_MODE_LOG_DROP)
    mode_count = min(_MAX_MODES, (mode_values >= values.max() - _MINOR_MODE_LOG_DROP).sum() + max_low_modes)
    order = candidates[np.argsort(-mode_values[candidates], kind="stable")[:mode_count]]
    return indices[order], drops[:, :, order]


def _propose_grid_points(points: Vector, mass_indices: np.ndarray, modes: np.ndarray, drops: Array) -> list[float]:
    new_points: list[float] = []
    for side, side_drops in zip((-1, 1), drops, strict=True):
        for index, drop in zip(modes, side_drops, strict=True):
            if drop > _MAX_NEIGHBOUR_LOG_DROP and abs(gap := points[index + side] - points[index]) > 1e-9:
                new_points += [
                    points[index] + gap * fraction for fraction in ((0.5,) if drop < 100 else (0.125, 0.25, 0.5))
                ]
    stride = max(points[-1] - points[0], 1.0) / 4
    new_points += [points[0] - stride] * int(mass_indices.min() == 0) + [points[-1] + stride] * int(
        mass_indices.max() == len(points) - 1
    )
    validate_axis_span(points[mass_indices.min()], points[mass_indices.max()])
    return new_points


def _estimate_mode_widths(
    points: Vector, values: Array, modes: np.ndarray, axis: int
) -> tuple[tuple[float, float], ...]:
    """Return each mode's centre and width (about two sds), omitting modes that a higher mode's grid points cover."""
    profile, estimates = compute_axis_profile(values, axis), list[tuple[float, float]]()
    for mode in modes:
        index = mode[axis]
        outside = np.flatnonzero(profile < values[tuple(mode)] - 2)
        below, above = outside[outside < index].max(initial=0), outside[outside > index].min(initial=len(points) - 1)
        centre = points[index]
        width = min(2.0, (points[above] + points[above - 1] - points[below] - points[below + 1]) / 4)
        if all(np.hypot(other_width, centre - other_centre) > 3 * width for other_centre, other_width in estimates):
            estimates.append((centre, width))
    return tuple(estimates)
