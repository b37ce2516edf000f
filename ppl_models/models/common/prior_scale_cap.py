"""Cap a prior's typical covariance where the data show that it is too large.

An inverse Wishart or inverse gamma prior adds its scale to the data's sum of squares. This stabilises a variance of
similar size and barely affects a larger one, but it dominates a much smaller one, however strong the evidence for it.

`residuals` are the rows minus their group's mean. `rounding_steps` are the resolutions to which the columns were
rounded.
"""

import numpy as np
from scipy.linalg import eigh
from scipy.special import chdtri

from ppl_models.utils.arrays import Array, Matrix, Vector

_CONFIDENCE_LEVEL = 0.99
# A spread within this many rounding steps reflects the rounding more than the true variance.
_ROUNDING_STEP_COUNT = 4.0
_EIGENVALUE_GAP_THRESHOLD = 10.0  # variance ratio that separates the low-variance directions from the rest
_TIE_TOLERANCE = 1e-20  # relative to the typical variance; smaller values are floating-point error
# The same tolerance for a direction, whose variance is a difference of the columns' variances.
_EIGENVALUE_TOLERANCE = 1e-12


def cap_prior_variances(prior_variances: Vector, residuals: Matrix, rounding_steps: Vector) -> Vector:
    """Lower each of `prior_variances` to the maximum that one group's `residuals` support. Missing values are NaN."""
    residual_df = np.maximum(np.count_nonzero(~np.isnan(residuals), axis=0) - 1, 1)
    return _cap_variances(
        prior_variances,
        np.nan_to_num(residuals),
        residual_df,
        chdtri(residual_df, _CONFIDENCE_LEVEL),
        np.square(_ROUNDING_STEP_COUNT * rounding_steps),
    )


def cap_prior_covariance(prior_covariance: Matrix, residuals: Matrix, rounding_steps: Vector) -> Matrix:
    """Cap the variance of each column, and then of each direction, at what one group's `residuals` support."""
    factors = np.sqrt(
        cap_prior_variances(prior_covariance.diagonal(), residuals, rounding_steps) / prior_covariance.diagonal()
    )
    return cap_prior_eigenvalues(prior_covariance * np.outer(factors, factors), residuals, rounding_steps)


def cap_prior_eigenvalues(
    prior_covariance: Matrix, residuals: Matrix, rounding_steps: Vector, group_count: int = 1
) -> Matrix:
    """Cap the directions whose variance is far below the rest, such as the difference of two near-duplicate columns.

    If the eigenvalues decay gradually, the smallest are poorly estimated, and a wider prior predicts better.
    """
    residual_df, other_dims = len(residuals) - group_count, len(prior_covariance) - 1
    if residual_df <= 2 * other_dims:  # too few rows to distinguish a small eigenvalue from sampling noise
        return prior_covariance
    # `prior_covariance` has a variance of 1 along each of `directions`.
    eigenvalues, directions = eigh(residuals.T @ residuals, prior_covariance)
    is_low_variance = np.arange(len(eigenvalues)) <= np.flatnonzero(
        eigenvalues[1:] > _EIGENVALUE_GAP_THRESHOLD * eigenvalues[:-1]
    ).max(initial=-1)
    # The smallest of many eigenvalues is biased downwards relative to a fixed direction: its root sum of squares is
    # near √n - √d.
    selection_factor = (np.sqrt(residual_df) - np.sqrt(other_dims)) / (np.sqrt(residual_df) + np.sqrt(other_dims))
    min_relative_floor = (np.square(_ROUNDING_STEP_COUNT * rounding_steps) / prior_covariance.diagonal()).min()
    chi2_quantile = selection_factor * chdtri(residual_df - other_dims, _CONFIDENCE_LEVEL)
    variance_floor = min_relative_floor * prior_covariance.diagonal() @ np.square(directions)
    is_low_variance &= eigenvalues > _EIGENVALUE_TOLERANCE * residual_df
    fractions = np.where(
        is_low_variance,
        _cap_variances(np.ones(len(eigenvalues)), residuals @ directions, residual_df, chi2_quantile, variance_floor),
        1.0,
    )
    root = prior_covariance @ directions * np.sqrt(fractions)
    return root @ root.T if fractions.min() < 1 else prior_covariance


def _cap_variances(
    prior_variances: Vector, residuals: Matrix, residual_df: Array | int, chi2_quantile: Array, variance_floor: Vector
) -> Vector:
    """Cap `prior_variances` at a limit estimated from `residuals`.

    The limit is the upper confidence limit for a normal sample or, since tails may be heavy, the largest squared
    residual. The further a prior variance exceeds the limit, the less informative it is about this group, so the result
    moves towards the group's sample variance. Tied rows set no limit: they indicate a coded value or a detection limit,
    and not the spread of new rows.
    """
    squares = np.square(residuals)
    square_sum, max_square = squares.sum(axis=0), squares.max(axis=0, initial=0.0)
    limit = np.maximum(np.maximum(square_sum / chi2_quantile, max_square), variance_floor)
    capped = np.maximum(
        limit * (limit / prior_variances),
        np.maximum(square_sum / residual_df, variance_floor / _ROUNDING_STEP_COUNT**2),
    )
    return np.where(max_square > _TIE_TOLERANCE * prior_variances, np.minimum(prior_variances, capped), prior_variances)
