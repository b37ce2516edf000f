"""Polynomial surrogate for a smooth, concave log density, so that quadrature needs few passes over the data."""

import numpy as np
from numpy.polynomial.chebyshev import chebpts2, chebvander

from ppl_models.reference.quadrature import GridLogDensity
from ppl_models.utils.arrays import Array, Matrix, Vector

_NEGLIGIBLE_LOG_DROP = 42.0  # quadrature ignores points whose log density is this far below the maximum
_CHEBYSHEV_DEGREES = (12, 24, 48, 96)
_INTERPOLATION_TOLERANCE = 1e-8


def fit_chebyshev_surrogate(log_density: GridLogDensity, dimension: int) -> tuple[GridLogDensity, float] | None:
    """Return a Chebyshev interpolant of `log_density` over the region with non-negligible mass, and its error.

    Return `None` if the density is too sharp to interpolate. The mode must be at the origin, and the density there must
    be about as wide as a standard normal.
    """
    max_log_density = log_density([np.zeros(1)] * dimension).item()
    box = _find_bounding_box(log_density, dimension, max_log_density - _NEGLIGIBLE_LOG_DROP)
    if box is None:
        return None
    centres, half_widths = box.mean(axis=1), (box[:, 1] - box[:, 0]) / 2
    for degree in _CHEBYSHEV_DEGREES:
        nodes = chebpts2(degree + 1)
        values = log_density([m + h * nodes for m, h in zip(centres, half_widths, strict=True)]) - max_log_density
        inverse_vandermonde = np.linalg.inv(chebvander(nodes, degree)).astype(float)
        coefficients = _multiply_along_axes(values, [inverse_vandermonde] * dimension)
        error = sum(np.abs(coefficients.take([-2, -1], axis=axis)).sum() for axis in range(dimension))
        if error < _INTERPOLATION_TOLERANCE + 1e-13 * abs(max_log_density):
            break
    else:
        return None

    def evaluate_surrogate(axes: list[Vector]) -> Array:
        scaled = [(axis - m) / h for axis, m, h in zip(axes, centres, half_widths, strict=True)]
        interpolated = _multiply_along_axes(coefficients, [chebvander(x.clip(-1, 1), degree) for x in scaled])
        is_outside = np.any(np.meshgrid(*(np.abs(x) > 1 for x in scaled), indexing="ij"), axis=0)
        return np.where(is_outside, -np.inf, max_log_density + interpolated)

    return evaluate_surrogate, float(error)


def _find_bounding_box(log_density: GridLogDensity, dimension: int, threshold: float) -> Matrix | None:
    """Expand a box until the log density on each face is below `threshold`. By concavity, it is also below outside."""
    box = np.tile([-10.0, 10.0], (dimension, 1))
    for _ in range(10):
        exceeds_threshold = np.zeros(box.shape, dtype=bool)
        for axis in range(dimension):
            face_grid = [
                box[axis] if index == axis else np.linspace(lower, upper, 21)
                for index, (lower, upper) in enumerate(box)
            ]
            exceeds_threshold[axis] = (
                np.moveaxis(log_density(face_grid), axis, 0).reshape(2, -1).max(axis=1) > threshold
            )
        if not exceeds_threshold.any():
            return box
        box = np.where(exceeds_threshold, 1.3 * box, box)
    return None


def _multiply_along_axes(values: Array, matrices: list[Matrix]) -> Array:
    for matrix in matrices:
        values = np.tensordot(values, matrix, axes=(0, 1))
    return values
