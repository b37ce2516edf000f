"""Basis specifications, which replace numeric columns with functions of them.

Pass one as a regression's `basis`. It stores only the user's settings. Its `build_functions` method derives the other
parameters (centres, knots, periods) from the training values, and returns functions that map (m, columns) values to (m,
functions).
"""

from dataclasses import dataclass
from itertools import product
from math import comb, prod
from numbers import Integral
from typing import Any

import numpy as np
import scipy

from ppl_models.limits import MAX_SPLINE_DEGREE
from ppl_models.utils.arrays import Array, Matrix, Vector


@dataclass(frozen=True)
class Polynomial:
    """All products of the columns up to a total `degree`. Degree 0 leaves only the intercept."""

    degree: int

    def __post_init__(self) -> None:
        _validate_count("Polynomial's degree", self.degree, minimum=0)

    def count_features(self, column_count: int) -> int:
        return comb(column_count + self.degree, self.degree) - 1


@dataclass(frozen=True)
class Fourier:
    """Fourier features: sin and cos of 2π k x / `period` for k = 1..`harmonics`, for each column.

    The default `period` is twice the column's range, so that the fit need not take the same value at both ends.
    """

    harmonics: int
    period: float | None = None

    def __post_init__(self) -> None:
        _validate_count("Fourier's harmonics", self.harmonics, minimum=1)
        _validate_positive("Fourier's period", self.period)

    def count_features(self, column_count: int) -> int:
        return 2 * self.harmonics * column_count

    def build_functions(self, values: Matrix, names: list[str]) -> list[FourierFunctions]:
        low, extent = _compute_ranges(values)
        origins, periods = (low, 2 * extent) if self.period is None else (0 * low, np.full(len(low), self.period))
        orders = range(1, self.harmonics + 1)
        labels = tuple(f"{function}{k}({name})" for name in names for k in orders for function in ("sin", "cos"))
        return [FourierFunctions(labels, origins, periods, self.harmonics)]


@dataclass(frozen=True)
class Gaussian:
    """Gaussian features exp(-|x - centre|² / (2 width²)). `centres` is a count, or positions: (k,) or (k, columns).

    Given a count, the centres are evenly spaced for one column, and are well-separated rows for several columns. The
    default `width` is the mean distance from a centre to its nearest neighbour, with each column scaled by its range.
    """

    centres: Any = 10
    width: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "centres", _validate_count_or_positions("Gaussian's centres", self.centres, minimum=1, max_ndim=2)
        )
        _validate_positive("Gaussian's width", self.width)

    def count_features(self, column_count: int) -> int:
        return self.centres if isinstance(self.centres, int) else len(self.centres)

    def build_functions(self, values: Matrix, names: list[str]) -> list[GaussianFunctions]:
        low, extent = _compute_ranges(values)
        if not isinstance(self.centres, int):
            centres = np.reshape(self.centres, (len(self.centres), -1))
            if centres.shape[1] != len(names):
                raise ValueError(f"Gaussian's centres have shape {centres.shape}: give one column for each of {names}.")
        elif len(names) == 1:
            centres = low + extent * (np.linspace(0, 1, self.centres) if self.centres > 1 else np.array([0.5]))[:, None]
        else:
            centres = values[_select_farthest_points((values - low) / extent, self.centres)]
        widths = (
            extent * _compute_mean_spacing((centres - low) / extent)
            if self.width is None
            else np.full(len(low), self.width)
        )
        argument_text = ", ".join(names) if len(names) <= 3 else f"{names[0]}, ..., {names[-1]}"
        return [GaussianFunctions(tuple(f"bump{k + 1}({argument_text})" for k in range(len(centres))), centres, widths)]


@dataclass(frozen=True)
class Spline:
    """B-splines, extrapolated linearly beyond the end knots: a tensor product for two columns, additive for more.

    `knots` is a count or an array of positions. A count is evenly spaced over each column's range, including both ends.
    Positions are extended with the minimum and maximum of the data if those lie outside them.
    """

    knots: Any
    degree: int = 3

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "knots", _validate_count_or_positions("Spline's knots", self.knots, minimum=2, max_ndim=1)
        )
        _validate_count("Spline's degree", self.degree, minimum=0)
        if self.degree > MAX_SPLINE_DEGREE:
            raise ValueError(f"Spline's degree is {self.degree}, past the limit of {MAX_SPLINE_DEGREE}. Add knots.")

    def count_features(self, column_count: int) -> int:
        per_column_count = (self.knots if isinstance(self.knots, int) else len(self.knots) + 2) + self.degree - 1
        return per_column_count**2 if column_count == 2 else per_column_count * column_count

    def build_functions(self, values: Matrix, names: list[str]) -> list[SplineFunctions]:
        knots = [self._compute_knots(low, extent) for low, extent in zip(*_compute_ranges(values), strict=True)]
        labels = [
            [f"spline{k + 1}({name})" for k in range(len(column_knots) - self.degree - 1)]
            for name, column_knots in zip(names, knots, strict=True)
        ]
        groups = [(0, 1)] if len(names) == 2 else [(j,) for j in range(len(names))]
        return [
            SplineFunctions(
                tuple(map(":".join, product(*(labels[j] for j in group)))), {j: knots[j] for j in group}, self.degree
            )
            for group in groups
        ]

    def _compute_knots(self, low: float, extent: float) -> Vector:
        if isinstance(self.knots, int):
            knots = low + extent * np.linspace(0, 1, self.knots)
        else:
            positions = np.array(self.knots)
            tolerance = 1e-9 * extent  # an end within rounding error of a knot is treated as that knot
            ends = [
                end
                for end in (low, low + extent)
                if not positions.min() - tolerance <= end <= positions.max() + tolerance
            ]
            knots = np.sort(np.append(positions, ends))
        return np.pad(knots, self.degree, mode="edge")


type Basis = Polynomial | Fourier | Gaussian | Spline


@dataclass(frozen=True, eq=False)
class FourierFunctions:
    names: tuple[str, ...]
    origins: Vector
    periods: Vector
    harmonics: int

    def __call__(self, values: Matrix) -> Matrix:
        # The remainder is exact at any distance from the origin.
        cycles = np.remainder(values - self.origins, self.periods) / self.periods
        angles = 2 * np.pi * cycles[:, :, None] * np.arange(1, self.harmonics + 1)
        return np.stack([np.sin(angles), np.cos(angles)], axis=-1).reshape(len(values), len(self.names))


@dataclass(frozen=True, eq=False)
class GaussianFunctions:
    names: tuple[str, ...]
    centres: Matrix
    widths: Vector

    def __call__(self, values: Matrix) -> Matrix:
        origin = self.centres[0]
        return np.exp(
            -scipy.spatial.distance.cdist(
                (values - origin) / self.widths, (self.centres - origin) / self.widths, "sqeuclidean"
            )
            / 2
        )


@dataclass(frozen=True, eq=False)
class SplineFunctions:
    """Products of one B-spline for each column in `knots`. They sum to one everywhere."""

    names: tuple[str, ...]
    knots: dict[int, Vector]
    degree: int

    def __call__(self, values: Matrix) -> Matrix:
        products = np.ones((len(values), 1))
        for column, knots in self.knots.items():
            spline_values = _evaluate_splines(values[:, column], knots, self.degree)
            pairs = products[:, :, None] * spline_values[:, None, :]
            products = pairs.reshape(len(values), prod(pairs.shape[1:]))
        return products


def _evaluate_splines(x: Vector, knots: Vector, degree: int) -> Matrix:
    """Return the (len(x), functions) B-spline values.

    Beyond an end knot, only the two outermost splines have non-zero slopes, which are equal and opposite.
    """
    if not len(x):
        return np.empty((0, len(knots) - degree - 1))
    clipped = np.clip(x, knots[0], knots[-1])
    values = scipy.interpolate.BSpline.design_matrix(clipped, knots, degree).toarray()
    if degree:
        values[:, :2] += np.outer(np.minimum(x - clipped, 0), [-1, 1]) * degree / (knots[degree + 1] - knots[0])
        values[:, -2:] += np.outer(np.maximum(x - clipped, 0), [-1, 1]) * degree / (knots[-1] - knots[-degree - 2])
    return values


def _compute_ranges(values: Matrix) -> tuple[Vector, Vector]:
    """Return each column's minimum and extent. A constant column's extent is its absolute value, or 1 if that is 0."""
    low, extent = values.min(axis=0), np.ptp(values, axis=0)
    is_varying = extent > 16 * np.finfo(float).eps * abs(low)
    return low, np.where(is_varying, extent, np.where(low == 0, 1.0, abs(low)))


def _select_farthest_points(points: Matrix, point_count: int) -> list[int]:
    """Select `point_count` rows: first the row nearest the mean, then repeatedly the farthest from those selected."""

    def compute_distances(point: Vector) -> Vector:
        # Without `round`, floating-point error would break the ties on a grid in a way that depends on the units.
        return scipy.spatial.distance.cdist(points, point[None])[:, 0].round(9)

    selected = [int(compute_distances(points.mean(axis=0)).argmin())]
    min_distances = compute_distances(points[selected[0]])
    while len(selected) < point_count:
        if not min_distances.any():
            raise ValueError(
                f"{point_count} Gaussian centres need as many distinct rows, and there are {len(selected)}."
            )
        selected.append(int(min_distances.argmax()))
        min_distances = np.minimum(min_distances, compute_distances(points[selected[-1]]))
    return selected


def _compute_mean_spacing(points: Matrix) -> float:
    return float(scipy.spatial.KDTree(points).query(points, k=2)[0][:, 1].mean()) if len(points) > 1 else 0.5


def _validate_count(argument_name: str, value: Any, minimum: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{argument_name} must be a whole number of at least {minimum}, not {value!r}.")


def _validate_positive(argument_name: str, value: Any) -> None:
    if value is not None and not (isinstance(value, int | float | np.integer | np.floating) and 0 < value < np.inf):
        raise ValueError(f"{argument_name} must be a positive number, not {value!r}.")


def _validate_count_or_positions(argument_name: str, value: Any, minimum: int, max_ndim: int) -> int | tuple[Any, ...]:
    """Return an int or nested tuples, which keep the basis hashable and independent of the caller's array."""
    if value is None or np.isscalar(value):
        _validate_count(argument_name, value, minimum)
        return int(value)  # type: ignore[arg-type]
    error = ValueError(f"{argument_name} must be a count, or an array of distinct, finite positions, not {value!r}.")
    try:
        positions: Array = np.array(value, dtype=float)
    except TypeError, ValueError:
        raise error from None
    if not (1 <= positions.ndim <= max_ndim and positions.size and np.isfinite(positions).all()):
        raise error
    if len(np.unique(positions, axis=0)) < len(positions):
        raise error
    return tuple(positions.tolist() if positions.ndim == 1 else map(tuple, positions.tolist()))
