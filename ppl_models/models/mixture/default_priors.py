"""A mixture's default priors, scaled to the clusters that a pilot run found."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import eigh

from ppl_models.models.common.prior_scale_cap import cap_prior_covariance, cap_prior_eigenvalues, cap_prior_variances
from ppl_models.reference.mixture import (
    Conjugate,
    CovarianceKind,
    compute_weighted_moments,
    pad_covariance,
    restrict_covariance,
)
from ppl_models.reference.rounding import estimate_grid_steps
from ppl_models.utils.arrays import Matrix, Vector

PRIOR_SAMPLE_SIZE = 3  # of the prior on a covariance: the smallest for which that prior has a finite variance
_MIN_VARIANCE_FRACTION = 0.003  # of the pooled variance: the variance assigned to a cluster of tied values
# A cluster whose rows bound its variance below this fraction of the pooled variance gets a separate prior.
_NARROW_VARIANCE_THRESHOLD = 0.25
_MIN_CLUSTER_ROWS = 3  # for a cluster to get a separate prior


def estimate_rounding_variance(points: Matrix) -> Vector:
    """Estimate each column's rounding variance: h² / 12 on a grid of step h, regardless of the number of ties."""
    steps = estimate_grid_steps(points)
    return np.where(steps > 0, np.maximum(steps**2 / 12, 1e-16), 1 / 12)


@dataclass(frozen=True, eq=False)
class MixturePriorBuilder:
    """Builds priors from standardised `points`.

    `max_covariance` is the covariance of `points` if no cluster's prior may exceed it, and otherwise `None`.
    """

    points: Matrix
    kind: CovarianceKind
    max_covariance: Matrix | None
    resolution: Vector | None

    @cached_property
    def rounding_variance(self) -> Vector:
        return estimate_rounding_variance(self.points)

    def compute_within_scatter(self, responsibilities: Matrix) -> Matrix:
        return np.sum(
            [compute_weighted_moments(self.points, row_weights)[2] for row_weights in responsibilities.T], axis=0
        )

    def build_shared_prior(self, responsibilities: Matrix) -> Conjugate:
        """Build a weak prior under which the mean of Σ is a typical cluster's covariance."""
        centres = np.array(
            [compute_weighted_moments(self.points, row_weights)[1] for row_weights in responsibilities.T]
        )
        return self._build_prior(self._estimate_typical_covariance(responsibilities), centres)

    def build_cluster_priors(self, responsibilities: Matrix) -> tuple[Conjugate, ...]:
        """Build a prior that most clusters share, then one for each cluster that is far narrower in some direction."""
        clusters = self._split_into_clusters(responsibilities)
        pooled = self._estimate_typical_covariance(responsibilities, harmonic=False)
        is_narrow = np.array(
            [
                eigh(self._narrow_to_cluster(pooled, rows), pooled, eigvals_only=True)[0] < _NARROW_VARIANCE_THRESHOLD
                for rows in clusters
            ]
        )
        remaining = responsibilities[:, ~is_narrow]
        shared = self.build_shared_prior(
            remaining if remaining.sum() >= _MIN_CLUSTER_ROWS + remaining.shape[1] else responsibilities
        )
        narrow_clusters = [rows for rows, is_selected in zip(clusters, is_narrow, strict=True) if is_selected]
        return shared, *(
            self._build_prior(self._narrow_to_cluster(pooled, rows), rows.mean(axis=0)[None])
            for rows in narrow_clusters
        )

    @cached_property
    def _grid_steps(self) -> Vector:
        return estimate_grid_steps(self.points)

    def _split_into_clusters(self, responsibilities: Matrix) -> list[Matrix]:
        is_member = (responsibilities == responsibilities.max(axis=1, keepdims=True)) & (responsibilities > 0.1)
        return [self.points[rows] for rows in is_member.T]

    def _narrow_to_cluster(self, covariance: Matrix, rows: Matrix) -> Matrix:
        if len(rows) < _MIN_CLUSTER_ROWS:
            return covariance
        deviations = rows - rows.mean(axis=0)
        if self.kind == "full":
            return cap_prior_covariance(covariance, deviations, self._grid_steps)
        return restrict_covariance(
            np.diag(cap_prior_variances(covariance.diagonal(), deviations, self._grid_steps)), self.kind
        )

    def _estimate_typical_covariance(self, responsibilities: Matrix, *, harmonic: bool = True) -> Matrix:
        """Combine the clusters' pooled correlations with the harmonic mean of their variances.

        The inverse Wishart barely shrinks a component that is wider than its scale, but inflates a narrower one.
        """
        n, d = responsibilities.sum(), self.points.shape[1]
        pooled = self.compute_within_scatter(responsibilities) / n + np.diag(self.rounding_variance)
        typical_variances = pooled.diagonal()
        if harmonic:
            clusters = [compute_weighted_moments(self.points, row_weights) for row_weights in responsibilities.T]
            sizes = np.array([max(size - 1, 1e-6) for size, _, _ in clusters])
            variances = np.array([scatter.diagonal() for _, _, scatter in clusters]) / sizes[:, None]
            typical_variances = sizes.sum() / (
                sizes @ (1 / (variances + _MIN_VARIANCE_FRACTION * typical_variances + self.rounding_variance))
            )
        sd_ratios = np.sqrt(typical_variances / pooled.diagonal())
        # Shrink the correlations, which few rows or collinear columns would make singular.
        correlation_weight = n / (n + d)
        mean = restrict_covariance(
            correlation_weight * pooled * np.outer(sd_ratios, sd_ratios)
            + (1 - correlation_weight) * np.diag(typical_variances),
            self.kind,
        )
        deviations = [rows - rows.mean(axis=0) for rows in self._split_into_clusters(responsibilities) if len(rows)]
        if self.kind == "full" and deviations:
            mean = cap_prior_eigenvalues(mean, np.vstack(deviations), self._grid_steps, len(deviations))
        return mean if self.max_covariance is None else _cap_covariance(mean, self.max_covariance)

    def _build_prior(self, mean: Matrix, centres: Matrix) -> Conjugate:
        """Build a conjugate prior under which Σ has the given `mean`.

        The prior sd of a component's mean is at least twice the data's sd, and large enough to cover each of `centres`.
        Otherwise the prior would inflate the covariance of a distant cluster.
        """
        # A narrower prior would favour empty components.
        mean = pad_covariance(mean, self.kind, self.resolution)
        d, max_distance = len(mean), (centres * np.linalg.solve(mean, centres.T).T).sum(axis=1).max() / len(mean)
        strength = min((mean.diagonal() / np.square(centres).max(axis=0).clip(4)).min(), 1 / max(max_distance, 4))
        degrees = PRIOR_SAMPLE_SIZE + (d + 1 if self.kind == "full" else 2)
        return Conjugate(self.kind, np.zeros(d), strength, degrees, PRIOR_SAMPLE_SIZE * mean)


def _cap_covariance(covariance: Matrix, limit: Matrix) -> Matrix:
    """Reduce `covariance` in each direction where it exceeds `limit`.

    With nearly collinear columns, a prior wider than the data penalises each component so much that clusters merge.
    """
    ratios, directions = eigh(covariance, limit)
    root = limit @ directions * np.sqrt(ratios.clip(max=1))
    return root @ root.T
