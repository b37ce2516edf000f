"""Gaussian likelihoods for rounded values.

A value rounded to a step h has a probability of about h times its density. That fails once the sd is below about h / 2:
a Gaussian on tied values has an unbounded density, although their probability is at most 1. So each row's log density
is reduced by Σ_j (f_j P_jj)⁴ / 8, where P is the precision matrix and f_j = h_j² / 6 is column j's variance floor.

With this penalty, h times the density sums to at most 1 over the grid, and tied values get the variance f. The penalty
is under 0.002 from an sd of 0.7 h, and under 0.0001 from an sd of h.
"""

import numpy as np

from ppl_models.utils.arrays import Array, Matrix, Vector

_FLOAT_TOLERANCE = 1e-12  # of a column's range: a smaller gap is floating-point error, as in 0.1 + 0.2 against 0.3
_MIN_TIED_FRACTION = 0.8
_MIN_CLUSTER_SIZE = 3
_MAX_NEWTON_STEPS = 50


def estimate_grid_steps(values: Matrix) -> Vector:
    """Estimate the step to which each column of `values` is rounded, or 0 for a constant column. NaN is ignored."""
    return np.array([_estimate_step(*_count_values(column)) for column in values.T])


def estimate_resolution(values: Matrix) -> Vector:
    """Estimate the steps as `estimate_grid_steps` does, but 0 for a column without ties (no evidence of rounding)."""
    value_counts = map(_count_values, values.T)
    return np.array([_estimate_step(levels, counts) if (counts > 1).any() else 0.0 for levels, counts in value_counts])


def compute_variance_floors(resolution: Vector) -> Vector:
    """Compute the variance f = h² / 6, at which h times the maximum density is about 1."""
    return np.square(resolution) / 6


def compute_rounding_penalty(precision_diagonal: Array, floors: Vector) -> Array:
    """Compute the penalty on one row's log density, for `precision_diagonal` (..., d)."""
    return np.power(floors * precision_diagonal, 4).sum(axis=-1) / 8


def compute_variance_padding(covariance: Array, floors: Array, row_fraction: float = 1.0) -> Array:
    """Compute the vector a (..., d) for which `covariance` + diag(a) maximises the penalised likelihood.

    `covariance` (..., d, d) maximises the unpenalised one, and `row_fraction` is the fraction of its weight that comes
    from rows and not from a prior. The gradient is zero at a_j = row_fraction f_j (f_j P_jj)³.
    """
    identity = np.eye(covariance.shape[-1])
    ratios = np.ones(covariance.shape[:-1])  # a / f, found by Newton's method on its logarithm
    for _ in range(_MAX_NEWTON_STEPS):
        padding = (floors * ratios)[..., None, :]
        precision = np.linalg.inv(covariance + identity * padding)
        diagonal = precision.diagonal(axis1=-2, axis2=-1)
        targets = np.maximum(row_fraction * (floors * diagonal) ** 3, 1e-100)
        errors = np.log(targets / ratios)
        if np.abs(errors).max() < 1e-8 or (floors * diagonal).max() < 1e-2:  # then P hardly depends on a
            break
        jacobian = identity + 3 * precision * (precision * padding) / diagonal[..., None]
        ratios = ratios * np.exp(np.linalg.solve(jacobian, errors[..., None])[..., 0])
    return floors * targets


def _count_values(column: Vector) -> tuple[Vector, np.ndarray]:
    """Return the distinct values in ascending order, and the count of each."""
    ordered = np.sort(column[~np.isnan(column)])
    tolerance = _FLOAT_TOLERANCE * (ordered[-1] - ordered[0]) if len(ordered) else 0.0
    starts = np.flatnonzero(np.diff(ordered, prepend=-np.inf) > tolerance)
    return ordered[starts], np.diff(starts, append=len(ordered))


def _estimate_step(levels: Vector, counts: np.ndarray) -> float:
    """Return the median gap between tied values if they form a regular grid, and otherwise the minimum gap.

    The median is robust to a few imputed or unrounded values.
    """
    if len(levels) < 2:
        return 0.0
    min_gap, is_tied = float(np.diff(levels).min()), counts > 1
    if is_tied.sum() < 3 or counts[is_tied].sum() < _MIN_TIED_FRACTION * counts.sum():
        return min_gap
    gaps, weights = np.diff(levels[is_tied]), np.minimum(counts[is_tied][1:], counts[is_tied][:-1])
    step = float(np.quantile(gaps, 0.5, weights=weights, method="inverted_cdf"))
    is_regular = weights[np.abs(gaps / step - 1) < 0.01].sum() > weights.sum() / 2
    # Untied values form a cluster finer than `step` if most of them lie within a quarter of it.
    untied = levels[~is_tied]
    half = len(untied) // 2
    has_fine_cluster = half >= _MIN_CLUSTER_SIZE and (untied[half:] - untied[:-half]).min() < step / 4
    if not is_regular or has_fine_cluster:
        return min_gap
    return step
