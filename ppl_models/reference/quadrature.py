"""Integrate an unnormalised density over a few unconstrained hyperparameters, with an error estimate.

A grid search locates the mass. Each axis is then transformed by t = Σ asinh((u - centre) / width), with one term for
each mode, which concentrates points at the modes and still covers the tails. The trapezoid rule in t converges
geometrically for a smooth integrand, so the change from halving the step bounds the error.
"""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import combinations_with_replacement

import numpy as np
from scipy.special import exprel

from ppl_models.reference.mass_search import (
    MAX_GRID_POINTS,
    NEGLIGIBLE_LOG_DROP,
    AxisExtent,
    compute_axis_profile,
    find_mass_extents,
    validate_axis_span,
)
from ppl_models.reference.mass_search import GridLogDensity as GridLogDensity
from ppl_models.utils.arrays import Array, Matrix, Vector
from ppl_models.utils.errors import NoClosedFormError

QUADRATURE_TOLERANCE = 1e-7  # in the log integral, and in the means and sds, in units of the sds

_SCAN_RADIUS = 100.0  # half-width of the initial grid, which is centred on `guess`
_SCAN_POINT_COUNTS = {1: 201, 2: 51, 3: 21}
_REJECTION_LOG_MARGIN = 0.1  # in log density, for grid cells where it is convex
_MAX_AXIS_POINTS = 2**15 + 1  # on one axis


@dataclass(frozen=True, eq=False)
class _QuadratureAxis:
    """One axis of the grid: an odd number of points, evenly spaced in t."""

    modes: Matrix  # one row (centre, width) for each mode
    t: Vector

    @classmethod
    def from_extent(cls, extent: AxisExtent, point_count: int) -> _QuadratureAxis:
        modes = np.array(extent.modes)
        first, last = cls._transform_points(modes, np.array([extent.low, extent.high]))
        return cls(modes, np.linspace(first, last, point_count))

    @staticmethod
    def _transform_points(modes: Matrix, u: Vector) -> Vector:
        return np.arcsinh((u[:, None] - modes[:, 0]) / modes[:, 1]).sum(axis=1)

    def invert_transform(self, t: Vector) -> Vector:
        # At the root, one term is at least the mean of the terms and one is at most that mean, which gives a bracket.
        bounds = self.modes[:, 0] + self.modes[:, 1] * np.sinh(t[:, None] / len(self.modes))
        low, high = bounds.min(axis=1), bounds.max(axis=1)
        for _ in range(56 if len(self.modes) > 1 else 0):
            middle = (low + high) / 2
            is_above = self._transform_points(self.modes, middle) > t
            low, high = np.where(is_above, low, middle), np.where(is_above, middle, high)
        return low

    @cached_property
    def points(self) -> Vector:
        return self.invert_transform(self.t)

    @property
    def step(self) -> float:
        return float(self.t[1] - self.t[0])

    @property
    def log_spacing(self) -> Vector:
        return np.log(self.step / (1 / np.hypot(self.points[:, None] - self.modes[:, 0], self.modes[:, 1])).sum(axis=1))

    def halve_step(self) -> _QuadratureAxis:
        return replace(self, t=np.sort(np.append(self.t, (self.t[1:] + self.t[:-1]) / 2)))

    def extend_range(self, below: bool, above: bool) -> _QuadratureAxis:
        extra = self.step * np.arange(1, 1 + 2 * max(1, len(self.t) // 32))
        segments = [self.t[0] - extra[::-1]] * below + [self.t] + [self.t[-1] + extra] * above
        return replace(self, t=np.concatenate(segments))


@dataclass(frozen=True, eq=False)
class QuadratureRule:
    """`nodes` (k, d) and `weights` (k,), which sum to 1, give expectations under the normalised density."""

    nodes: Matrix
    weights: Vector
    log_integral: float
    error: float
    axes: list[_QuadratureAxis]
    log_mass: Array  # at each point of the axes' product grid

    def compute_expectation(self, values: Array) -> Array:
        """Compute the expectation of non-negative `values` (k, ...), or infinity where the tail nodes contribute."""
        total, is_tail = self.weights @ values, self.weights < np.exp(6 - NEGLIGIBLE_LOG_DROP) * self.weights.max()
        return np.where(self.weights[is_tail] @ values[is_tail] > 0.02 * total, np.inf, total)

    def draw_samples(self, draw_count: int, rng: np.random.Generator) -> Matrix:
        """Return independent draws with shape (draw_count, d)."""
        if not self.axes:
            return np.empty((draw_count, 0))
        positions = _sample_grid_positions(self.log_mass, draw_count, rng)
        return np.column_stack(
            [
                axis.invert_transform(axis.t[0] + axis.step * position)
                for axis, position in zip(self.axes, positions, strict=True)
            ]
        )


def integrate(log_density: GridLogDensity, guess: Vector) -> QuadratureRule:
    """Integrate over `len(guess)` axes, at most three, with the fewest nodes that meet `QUADRATURE_TOLERANCE`."""
    initial_grid = [
        np.linspace(centre - _SCAN_RADIUS, centre + _SCAN_RADIUS, _SCAN_POINT_COUNTS[len(guess)]) for centre in guess
    ]
    return _integrate_adaptively(log_density, initial_grid, QUADRATURE_TOLERANCE, point_count=65, stride=2)


def integrate_expensive_density(
    log_density: GridLogDensity, initial_grid: list[Vector], tolerance: float
) -> QuadratureRule:
    """Integrate an expensive density: search from `initial_grid`, and keep every point of the final grid as a node.

    The reported error is that of a grid with half as many points on each axis. The actual error is nearer to its
    square.
    """
    return _integrate_adaptively(log_density, initial_grid, tolerance, point_count=25, stride=1)


def _integrate_adaptively(
    log_density: GridLogDensity, initial_grid: list[Vector], tolerance: float, point_count: int, stride: int
) -> QuadratureRule:
    if not initial_grid:
        return QuadratureRule(np.empty((1, 0)), np.ones(1), float(log_density([])), 0.0, [], np.zeros(()))
    axes = [_QuadratureAxis.from_extent(extent, point_count) for extent in find_mass_extents(log_density, initial_grid)]
    error = np.inf
    while max(sizes := [len(axis.t) for axis in axes]) <= _MAX_AXIS_POINTS and np.prod(sizes) <= 1.1 * MAX_GRID_POINTS:
        values = log_density([axis.points for axis in axes])
        # The search can miss a thin ridge, so extend each boundary until the density along it is negligible.
        boundary_has_mass = [
            compute_axis_profile(values, index)[[0, -1]] > values.max() - NEGLIGIBLE_LOG_DROP + 3
            for index in range(len(axes))
        ]
        if np.any(boundary_has_mass):
            for axis in axes:
                validate_axis_span(*axis.points[[0, -1]])
            axes = [
                axis.extend_range(*has_mass.tolist()) for axis, has_mass in zip(axes, boundary_has_mass, strict=True)
            ]
            continue
        log_mass = values + reduce(np.add.outer, (axis.log_spacing for axis in axes))
        mass = np.exp(log_mass - log_mass.max())
        if (error := _estimate_coarsening_error(mass, axes, np.full(len(axes), 2))) < tolerance:
            return _build_rule(log_mass, mass, axes, error, stride)
        axis_errors = np.array(
            [_estimate_coarsening_error(mass, axes, strides) for strides in 1 + np.eye(len(axes), dtype=int)]
        )
        # A diagonal ridge may cause no error when only one axis is coarsened.
        needs_refinement = (axis_errors > max(tolerance / 3, axis_errors.max() / 100)) | (
            axis_errors.max() <= tolerance / 3
        )
        axes = [
            axis.halve_step() if should_halve else axis
            for axis, should_halve in zip(axes, needs_refinement, strict=True)
        ]
    raise NoClosedFormError(f"Quadrature did not converge (error {error:.1g}): the density is not smooth. Use 'nuts'.")


def _build_rule(log_mass: Array, mass: Array, axes: list[_QuadratureAxis], error: float, stride: int) -> QuadratureRule:
    log_integral, mass = float(log_mass.max() + np.log(mass.sum())), mass[(slice(None, None, stride),) * len(axes)]
    node_indices = np.nonzero(mass > np.exp(-NEGLIGIBLE_LOG_DROP) * mass.max())
    nodes = np.column_stack([axis.points[::stride][indices] for axis, indices in zip(axes, node_indices, strict=True)])
    return QuadratureRule(nodes, mass[node_indices] / mass.sum(), log_integral, error, axes, log_mass)


def _sample_grid_positions(log_mass: Array, draw_count: int, rng: np.random.Generator) -> Matrix:
    """Sample fractional grid positions (d, draw_count), treating the log density as quadratic within each cell.

    This is rejection sampling: propose a cell and a point from its linear term, then accept by the quadratic term.
    """
    floor = -2 * NEGLIGIBLE_LOG_DROP
    padded = np.pad(np.maximum(log_mass - log_mass.max(), floor), 1, constant_values=floor)
    flattened, strides = padded.ravel(), np.cumprod([1, *padded.shape[:0:-1]])[::-1, None]
    cells = np.flatnonzero(flattened > -25)
    gradients = np.clip((flattened[cells + strides] - flattened[cells - strides]) / 2, -8, 8)
    mass = np.exp(flattened[cells] - gradients.sum(axis=0) / 2) * exprel(gradients).prod(axis=0)
    positions = np.empty((padded.ndim, 0))
    while positions.shape[1] < draw_count:
        proposals = rng.choice(len(cells), 3 * draw_count // 2 + 16, p=mass / mass.sum())
        cell, gradient = cells[proposals], np.where(gradients[:, proposals] == 0, 1e-12, gradients[:, proposals])
        offset = np.log1p(rng.uniform(size=gradient.shape) * np.expm1(gradient)) / gradient - 0.5
        quadratic_term = np.zeros(len(cell))
        for (i, stride_i), (j, stride_j) in combinations_with_replacement(enumerate(strides), 2):
            if i == j:
                quadratic_term += (
                    offset[i] ** 2 * (flattened[cell + stride_i] + flattened[cell - stride_i] - 2 * flattened[cell]) / 2
                )
            else:
                mixed_difference = sum(
                    a * b * flattened[cell + a * stride_i + b * stride_j] for a in (-1, 1) for b in (-1, 1)
                )
                quadratic_term += offset[i] * offset[j] * mixed_difference / 4
        accepted = rng.exponential(size=len(cell)) > _REJECTION_LOG_MARGIN - quadratic_term
        positions = np.hstack([positions, (np.array(np.unravel_index(cell, padded.shape)) - 1 + offset)[:, accepted]])
    return positions[:, :draw_count]


def _estimate_coarsening_error(mass: Array, axes: list[_QuadratureAxis], strides: np.ndarray) -> float:
    """Return the largest change in the log integral, means and sds when only every `strides`-th point is used."""
    coarse_mass = mass[tuple(slice(None, None, stride) for stride in strides)]
    if not coarse_mass.sum() > 0:
        return np.inf
    changes = [np.log(coarse_mass.sum() * strides.prod() / mass.sum())]
    for index, (axis, stride) in enumerate(zip(axes, strides, strict=True)):
        fine = _compute_axis_moments(mass, index, axis.points)
        coarse = _compute_axis_moments(coarse_mass, index, axis.points[::stride])
        changes += list((fine - coarse) / max(fine[1], 1e-300))
    return float(np.abs(changes).max())


def _compute_axis_moments(mass: Array, axis: int, points: Vector) -> Vector:
    weights = mass.sum(axis=tuple(other for other in range(mass.ndim) if other != axis)) / mass.sum()
    mean = weights @ points
    return np.array([mean, np.sqrt(weights @ (points - mean) ** 2)])
