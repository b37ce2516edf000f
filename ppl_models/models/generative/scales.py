"""The default prior of numeric columns, scaled to the training rows."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

from ppl_models.data.labels import ClassCodes
from ppl_models.data.mixed_table import MixedColumn
from ppl_models.models.common.prior_scale_cap import cap_prior_covariance, cap_prior_eigenvalues, cap_prior_variances
from ppl_models.reference.rounding import estimate_grid_steps
from ppl_models.utils.arrays import Array, Matrix, Vector

# In rows: the smallest prior sample size that gives a variance a finite prior sd.
MIN_PRIOR_SAMPLE_SIZE = 3.0
MEAN_PRIOR_SD_FACTOR = 2.5  # the prior sd of a class's mean, in sds of the whole column
_CONSTANT_VARIANCE_THRESHOLD = 1e-12  # a column is constant within classes below this fraction of its variance
_MAX_GRID_SAMPLE_ROWS = 5000  # used to estimate a column's rounding step


@dataclass(frozen=True, eq=False)
class GaussianBlockPrior:
    """The prior of a Gaussian block, in terms of z = (x - `centre`) / `unit_sd`.

    The expected variances or covariance of class k are `prior_covariance[k]`. The class mean has that covariance
    divided by `kappa[k]`, which is wide enough to cover a distant class; otherwise the distance would inflate the
    scatter. `unit_sd` is the pooled within-class sd or, if that is zero, the standard error of the column's mean.
    `prior_covariance` is therefore 1, except where the data show that this is too large.

    `prior_sample_size` is the weight of the prior in rows, per class (and per column, for variances). The prior
    includes each row of the other classes with weight `pooling_weight`, after multiplying that row's residual by
    `residual_transform[k]`.
    """

    centre: Vector
    unit_sd: Vector
    prior_covariance: Array
    kappa: Array
    prior_sample_size: Array | float = MIN_PRIOR_SAMPLE_SIZE
    pooling_weight: Array | float = 0.0
    residual_transform: Array | None = None


def sample_grid_rows(values: Matrix) -> Matrix:
    """Return the subsample of rows from which each column's rounding step is estimated."""
    if len(values) <= _MAX_GRID_SAMPLE_ROWS:
        return values
    return values[np.random.default_rng(0).choice(len(values), _MAX_GRID_SAMPLE_ROWS, replace=False)]


def build_default_block_prior(
    columns: list[MixedColumn], values: Matrix, codes: ClassCodes, *, has_full_covariance: bool
) -> GaussianBlockPrior:
    centre = np.nanmean(values, axis=0)
    total_variance = np.nanvar(values, axis=0)
    if total_variance.min() < 1e-200:
        raise ValueError(f"Column {columns[total_variance.argmin()].name!r} has an sd below 1e-100. Rescale it.")
    class_residuals = np.split(values[np.argsort(codes, kind="stable")] - centre, np.cumsum(np.bincount(codes))[:-1])
    counts = np.array([np.count_nonzero(~np.isnan(rows), axis=0) for rows in class_residuals])
    means = np.array([np.nansum(rows, axis=0) for rows in class_residuals]) / np.maximum(counts, 1)
    for rows, mean in zip(class_residuals, means, strict=True):
        rows -= mean
    pooled_variance = sum(np.nansum(np.square(residuals), axis=0) for residuals in class_residuals) / (counts - 1).clip(
        0
    ).sum(axis=0).clip(1)
    unit_sd = np.sqrt(
        np.where(
            pooled_variance > _CONSTANT_VARIANCE_THRESHOLD * total_variance,
            pooled_variance,
            total_variance / counts.sum(axis=0),
        )
    )
    for residuals in class_residuals:
        residuals /= unit_sd
    grid_steps = estimate_grid_steps(sample_grid_rows(values)) / unit_sd
    if not has_full_covariance:
        prior_covariance = np.array(
            [cap_prior_variances(np.ones(len(unit_sd)), residuals, grid_steps) for residuals in class_residuals]
        )
        kappa = prior_covariance * unit_sd**2 / np.maximum(MEAN_PRIOR_SD_FACTOR**2 * total_variance, means**2)
        return GaussianBlockPrior(
            centre, unit_sd, prior_covariance, kappa, residual_transform=np.sqrt(prior_covariance)
        )
    shared_covariance = cap_prior_eigenvalues(
        np.eye(len(unit_sd)), np.vstack(class_residuals), grid_steps, len(class_residuals)
    )
    prior_covariance = np.array(
        [cap_prior_covariance(shared_covariance, residuals, grid_steps) for residuals in class_residuals]
    )
    z = (values - centre) / unit_sd
    mean_covariance = MEAN_PRIOR_SD_FACTOR**2 * z.T @ z / len(z)
    inverse_kappa = [
        max(eigh(mean_covariance, covariance, eigvals_only=True)[-1], mean @ np.linalg.solve(covariance, mean))
        for covariance, mean in zip(prior_covariance, means / unit_sd, strict=True)
    ]
    residual_transform = compute_matrix_power(prior_covariance, 0.5) @ compute_matrix_power(shared_covariance, -0.5)
    return GaussianBlockPrior(
        centre, unit_sd, prior_covariance, 1 / np.array(inverse_kappa), residual_transform=residual_transform
    )


def compute_matrix_power(matrices: Array, exponent: float) -> Array:
    """Raise symmetric positive definite `matrices` (..., d, d) to the real power `exponent`."""
    eigenvalues, vectors = np.linalg.eigh(matrices)
    return vectors * eigenvalues[..., None, :] ** exponent @ vectors.mT
