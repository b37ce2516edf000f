"""Detect clusters that exist only because a column has tied values.

A component that collapses onto one value of a column gains density in each of its rows, regardless of the other
columns. The rounding penalty cancels that gain on a grid, but not for a value that is tied among continuous ones, or
with `resolution=0`.
"""

import numpy as np

from ppl_models.models.mixture.pilot import run_pilot
from ppl_models.reference.mixture import CovarianceKind, compute_log_joint
from ppl_models.utils.arrays import Matrix, Vector

_MIN_CLUSTER_ROWS = 10
_TIED_FRACTION_THRESHOLD = 0.95  # the fraction of a cluster's rows that have the same value
_MIN_RAND_INDEX = 0.7  # adjusted Rand index


def find_decisive_tied_columns(
    points: Matrix, labels: np.ndarray, component_count: int, kind: CovarianceKind
) -> list[int]:
    """Return the columns in which a cluster collapses onto one value, unless the others give the same clusters."""
    clusters = [labels == k for k in np.flatnonzero(np.bincount(labels) >= _MIN_CLUSTER_ROWS)]
    tied_columns = [
        j for j, column in enumerate(points.T) if any(_is_tied(column[rows], column[~rows]) for rows in clusters)
    ]
    other_columns = np.delete(points, tied_columns, axis=1)
    other_columns = other_columns[:, np.ptp(other_columns, axis=0) > 0]
    if component_count == 1 or not tied_columns or not other_columns.size:
        return []
    return tied_columns if _compute_rand_index(other_columns, labels, component_count, kind) < _MIN_RAND_INDEX else []


def _is_tied(cluster_values: Vector, other_values: Vector) -> bool:
    """Return whether nearly all `cluster_values` equal one value that most `other_values` do not."""
    levels, counts = np.unique(cluster_values, return_counts=True)
    return bool(
        counts.max() >= _TIED_FRACTION_THRESHOLD * len(cluster_values)
        and 2 * (other_values == levels[counts.argmax()]).sum() < len(other_values)
    )


def _compute_rand_index(points: Matrix, labels: np.ndarray, component_count: int, kind: CovarianceKind) -> float:
    """Compute the adjusted Rand index between `labels` and the clusters that EM finds in `points`."""
    from sklearn.metrics import adjusted_rand_score

    pilot = run_pilot(points, component_count, kind)
    em_labels = compute_log_joint(
        (points - pilot.centre) / pilot.scale, pilot.best_components, pilot.resolution
    ).argmax(axis=1)
    return float(adjusted_rand_score(labels, em_labels))
