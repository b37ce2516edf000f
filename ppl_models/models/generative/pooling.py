"""Priors that share covariance between classes, and their leave-one-out densities.

Class k's prior is an inverse Wishart with the scale matrix

    Ψ_k = r T_k + w F_k (Σ_{j≠k} S_j) F_k',

whose prior sample size is r + w Σ_{j≠k} (n_j - 1) rows. T and F are `prior_covariance` and `residual_transform` of
`GaussianBlockPrior`, and S_j is the scatter matrix of class j's n_j rows. The pooling weight w interpolates between a
covariance per class (0) and a shared covariance (1), and r shrinks the correlations, like the two parameters of
regularised discriminant analysis.

Arrays have the axes (classes, groups, ...). A group is a set of columns with a joint covariance: naive Bayes has one
group per column, and a full covariance has a single group.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import gammaln, ndtri

from ppl_models.data.labels import ClassCodes
from ppl_models.models.generative.scales import MIN_PRIOR_SAMPLE_SIZE
from ppl_models.reference.rounding import compute_variance_padding
from ppl_models.utils.arrays import Array, Matrix, Vector

_POOLING_WEIGHT_GRID = (0.0, 0.01, 0.03, 0.1, 0.3, 1.0)
_SHRINKAGE_ROW_COUNTS = MIN_PRIOR_SAMPLE_SIZE * 3.0 ** np.arange(8)
_MAX_SHRINKAGE_ROWS_PER_COLUMN = 15
# The larger of the two limits applies. They ensure that a large sample outweighs any prior.
_MAX_POOLED_ROWS, _MAX_POOLED_ROWS_PER_COLUMN = 2000, 30
_MISFIT_PENALTY = 2.0  # multiplies log(1 + a prior's deficit in feature log density from the best prior, in nats)
_UNPADDED_PENALTY = 2.0  # in nats, for treating rounded values as exact
_PADDING_THRESHOLD = 0.01  # relative to a variance
_MIN_DETERMINANT_RATIO = 1e-12
_FALSE_POSITIVE_RATE = 0.01  # family-wise, for the test that a variance differs between classes


@dataclass(frozen=True, eq=False)
class ClassSummary:
    """The training rows' sufficient statistics and their prior, for K classes and G groups of d columns."""

    counts: Matrix  # (K, G)
    means: Array  # (K, G, d)
    scatter: Array  # (K, G, d, d)
    prior_covariance: Array  # (K, G, d, d)
    residual_transform: Array  # (K, G, d, d)
    kappa: Matrix  # (K, G)
    prior_sample_size: Matrix  # (K, G)
    pooling_weight: Matrix  # (K, G)

    @cached_property
    def psi(self) -> Array:
        """The scale matrix of the posterior."""
        offsets = self.means * np.sqrt(self.kappa * self.counts / (self.kappa + self.counts))[..., None]
        return self.prior_scatter + self.scatter + offsets[..., :, None] * offsets[..., None, :]

    @property
    def prior_scatter(self) -> Array:
        return self.prior_sample_size[..., None, None] * self.prior_covariance

    def compute_padding(self, floors: Matrix) -> Array:
        """Compute the scatter to add so that tied values have a variance of at least `floors` (G, d)."""
        weights = (self.counts + self.prior_sample_size)[..., None, None]
        padding = compute_variance_padding((self.prior_scatter + self.scatter) / weights, floors)
        return weights * padding[..., None] * np.eye(floors.shape[1])

    def pool_covariances(self, pooling_weight: float, padding: Array) -> ClassSummary:
        """Add `padding` to each class's prior, and the other classes' padded scatter with weight `pooling_weight`."""
        padded, dof = self.scatter + padding, (self.counts - 1).clip(0)
        other_scatter = self.residual_transform @ _sum_other_classes(padded) @ self.residual_transform.mT
        weights = np.where(self.residual_transform.any(axis=(2, 3)), pooling_weight, 0.0)
        prior_sample_size = self.prior_sample_size + weights * _sum_other_classes(dof)
        prior_covariance = (self.prior_scatter + padding + pooling_weight * other_scatter) / prior_sample_size[
            ..., None, None
        ]
        return replace(
            self, prior_covariance=prior_covariance, prior_sample_size=prior_sample_size, pooling_weight=weights
        )

    def separate_variances(self, z: Array, codes: ClassCodes, padding: Array) -> ClassSummary | None:
        """Return a summary whose prior does not shrink the variances that differ significantly between classes.

        Return `None` if no variance differs. The test statistic is the log ratio of a class's variance to the other
        classes', and its standard error uses the kurtosis of the rows `z` (G, d, rows).
        """
        dof, padded = (self.counts - 1).clip(0)[..., None], self.scatter + padding
        class_variances = _get_diagonal(padded + self.prior_scatter) / (dof + self.prior_sample_size[..., None])
        other_dof = _sum_other_classes(dof)
        other_variances = _get_diagonal(
            self.residual_transform @ _sum_other_classes(padded) @ self.residual_transform.mT + self.prior_scatter
        )
        other_variances = other_variances / (other_dof + self.prior_sample_size[..., None])
        squares = np.nan_to_num(np.square(z.transpose(2, 0, 1) - self.means[codes]) / class_variances[codes])
        observed_counts = np.count_nonzero(~np.isnan(z), axis=2)
        kurtosis = observed_counts * np.square(squares).sum(axis=0) / np.square(squares.sum(axis=0)).clip(1)
        standard_errors = np.sqrt((kurtosis.clip(3) - 1) * (1 / dof.clip(1) + 1 / other_dof.clip(1)))
        is_different = (
            np.abs(np.log(class_variances / other_variances))
            > -ndtri(_FALSE_POSITIVE_RATE / 2 / class_variances.size) * standard_errors
        )
        if not is_different.any():
            return None
        if class_variances.shape[2] == 1:  # with a diagonal covariance, such a column is not pooled
            return replace(self, residual_transform=self.residual_transform * ~is_different[..., None])
        prior_factors, residual_factors = (
            np.where(is_different, np.sqrt(class_variances / v), 1.0)
            for v in (_get_diagonal(self.prior_covariance), other_variances)
        )
        prior_covariance = self.prior_covariance * prior_factors[..., :, None] * prior_factors[..., None, :]
        return replace(
            self,
            prior_covariance=prior_covariance,
            residual_transform=residual_factors[..., None] * self.residual_transform,
        )

    def shrink_covariances(self, target: Array, row_count: float) -> ClassSummary:
        """Add `row_count` pseudo-observations with covariance `target` to the prior."""
        prior_sample_size = self.prior_sample_size + row_count
        prior_covariance = (self.prior_scatter + row_count * target) / prior_sample_size[..., None, None]
        return replace(self, prior_covariance=prior_covariance, prior_sample_size=prior_sample_size)

    def compute_loo_log_density(self, z: Array, codes: ClassCodes, target: Array, row_counts: Vector) -> Array:
        """Compute log p(row | class, the other rows) under `shrink_covariances(target, r)`, as (R, K, rows).

        r takes each of the R values in `row_counts`. `z` (G, d, rows) holds training rows, with NaN for a missing
        value. Removing a row changes each class's Ψ by a rank-one term -g g'. In the basis that diagonalises both Ψ and
        `target`, each r then costs O(d) per row.
        """
        (group_count, group_size, row_count), is_observed = z.shape, ~np.isnan(z[:, 0])
        z, class_counts = np.nan_to_num(z), self.counts[codes].T
        is_pooled = is_observed & (class_counts > 1)
        residuals = (z - self.means[codes].transpose(1, 2, 0)) * np.sqrt(
            is_pooled * class_counts / (class_counts - 1).clip(1)
        )[:, None]
        whitening = np.linalg.inv(np.linalg.cholesky(target))
        eigenvalues, vectors = np.linalg.eigh(whitening @ self.psi @ whitening.mT)
        bases, log_scales = vectors.mT @ whitening, np.log(whitening.diagonal(axis1=2, axis2=3)).sum(axis=2)
        pooling_transforms = np.sqrt(self.pooling_weight)[..., None, None] * self.residual_transform
        multiply = np.multiply if group_size == 1 else np.matmul
        result = np.empty((len(row_counts), len(self.counts), row_count))
        for k, basis in enumerate(bases):
            # Axis 0 indexes the case: an unpooled row of another class, a pooled row of another class, or a row of k.
            cases = np.where(is_observed & (codes == k), 2, is_pooled), np.arange(group_count)[:, None]
            kappa = self.kappa[k] + (self.counts[k] - np.array([[0], [0], [1]])).clip(0)
            nu = (
                group_size
                + 1
                + self.prior_sample_size[k]
                + self.counts[k]
                - np.array(np.broadcast_arrays(0, self.pooling_weight[k], 1))
            )
            nu = nu + row_counts[:, None, None]
            inverses = 1 / (eigenvalues[k][:, None] + row_counts[:, None])  # (G, R, d)
            shrinkage = kappa / (kappa + 1)
            constants = (
                gammaln((nu + 1) / 2) - gammaln((nu + 1 - group_size) / 2) + group_size / 2 * np.log(shrinkage / np.pi)
            )
            constants += (np.log(inverses).sum(axis=2).T / 2 + log_scales[k])[:, None]

            # e = sqrt(shrinkage) × (row - leave-one-out posterior mean). For a row of class k, g = e.
            is_in_class, centre = cases[0] == 2, self.means[k] * (self.counts[k] / kappa[0])[:, None]
            e = multiply(basis, z - centre[..., None])
            e *= np.sqrt(np.where(is_in_class, (kappa[0] / kappa[2])[:, None], shrinkage[0][:, None]))[:, None]
            g = np.where(is_in_class[:, None], e, multiply(basis @ pooling_transforms[k], residuals))
            ee, eg, gg = (multiply(inverses, product).transpose(1, 0, 2) for product in (e * e, e * g, g * g))
            determinant_ratio = np.maximum(1 - gg, _MIN_DETERMINANT_RATIO)  # |Ψ - g g'| / |Ψ|
            terms = (
                constants[:, *cases]
                - (np.log(determinant_ratio) + (nu[:, *cases] + 1) * np.log1p(ee + eg * eg / determinant_ratio)) / 2
            )
            result[:, k] = (terms * is_observed).sum(axis=1)
        return result


def propose_summaries(
    base: ClassSummary, floors: Matrix, z: Array, codes: ClassCodes
) -> tuple[Array, Vector, Callable[[int], ClassSummary]]:
    """Return the candidate priors' leave-one-out log densities of `z`, their penalties, and a function to build one.

    Each combination of w and r has up to three variants: with the variances that differ between classes kept separate,
    without that separation, and without the padding that gives tied values the variances `floors`.
    """
    padding = base.compute_padding(floors)
    separated = base.separate_variances(z, codes, padding)
    variants = [(base, padding)] if separated is None else [(separated, padding), (base, padding)]
    group_size = z.shape[1]
    max_pooling = min(
        1.0, max(_MAX_POOLED_ROWS, _MAX_POOLED_ROWS_PER_COLUMN * group_size) / base.counts.sum(axis=0).max()
    )
    pooling_weights = max_pooling * np.array(_POOLING_WEIGHT_GRID)
    settings = [(*variant, pooling_weight) for variant in variants for pooling_weight in pooling_weights]
    padded_count = len(settings)
    if (_get_diagonal(padding * np.linalg.inv(base.psi)) > _PADDING_THRESHOLD).any():
        settings += [(variants[0][0], np.zeros_like(padding), pooling_weight) for pooling_weight in pooling_weights]
    # Few columns have few correlations to shrink, and a large r narrows the variances' posterior.
    is_allowed = (
        max(MIN_PRIOR_SAMPLE_SIZE, group_size * min(group_size, _MAX_SHRINKAGE_ROWS_PER_COLUMN))
        >= _SHRINKAGE_ROW_COUNTS
    )
    row_counts = _SHRINKAGE_ROW_COUNTS[is_allowed] - MIN_PRIOR_SAMPLE_SIZE
    log_densities = np.array(
        [
            summary.pool_covariances(w, added_scatter).compute_loo_log_density(
                z, codes, summary.prior_covariance, row_counts
            )
            for summary, added_scatter, w in settings
        ]
    )
    feature_log_densities = log_densities[:padded_count, :, codes, np.arange(len(codes))].sum(axis=-1)
    penalties = _MISFIT_PENALTY * np.log1p(feature_log_densities.max() - feature_log_densities)
    # Without padding, tied values have an unbounded density, so those candidates reuse the padded penalties.
    penalties = np.vstack([penalties, penalties[: len(settings) - padded_count] + _UNPADDED_PENALTY])

    def build_summary(index: int) -> ClassSummary:
        setting_index, shrinkage_index = divmod(index, len(row_counts))
        summary, added_scatter, pooling_weight = settings[setting_index]
        return summary.pool_covariances(pooling_weight, added_scatter).shrink_covariances(
            summary.prior_covariance, row_counts[shrinkage_index]
        )

    return log_densities.reshape(-1, *log_densities.shape[2:]), penalties.ravel(), build_summary


def _get_diagonal(matrices: Array) -> Array:
    return matrices.diagonal(axis1=-2, axis2=-1)


def _sum_other_classes(values: Array) -> Array:
    return values.sum(axis=0) - values
