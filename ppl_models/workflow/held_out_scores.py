"""Scores on held-out rows, each with a posterior interval for its population value.

A rate uses its Beta posterior under the Jeffreys prior. Other scores use Rubin's Bayesian bootstrap, which puts
Dirichlet weights on the rows. Rows with nearly equal values are grouped first, so the cost does not grow with the
number of rows.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import betaincinv
from sklearn.metrics import roc_auc_score, roc_curve

from ppl_models.core.result_records import FALSE_POSITIVE_RATE_GRID, RocCurve
from ppl_models.utils.arrays import Array, Matrix, Vector

_BOOTSTRAP_DRAW_COUNT = 2000
_ROW_GROUP_COUNT = 400
_CALIBRATION_BIN_COUNT = 10
_MAX_ROC_VERTICES = 2000


class ScoreEstimate(NamedTuple):
    value: float
    lower: float
    upper: float


UNDEFINED_SCORE = ScoreEstimate(np.nan, np.nan, np.nan)


def summarise_score(value: float, draws: Vector, quantiles: Vector) -> ScoreEstimate:
    """Return `value` with the `quantiles` of `draws` as its interval.

    A perfect score lies on the boundary of its posterior, so the interval is extended to include `value`.
    """
    lower, upper = np.quantile(draws, quantiles)
    return ScoreEstimate(value, min(lower, value), max(upper, value))


def estimate_rate(successes: float, trials: float, quantiles: Vector) -> ScoreEstimate:
    if not trials:
        return UNDEFINED_SCORE
    lower, upper = betaincinv(successes + 0.5, trials - successes + 0.5, quantiles)
    return ScoreEstimate(successes / trials, lower if successes else 0.0, upper if successes < trials else 1.0)


def estimate_mean(values: Vector, quantiles: Vector, rng: np.random.Generator) -> ScoreEstimate:
    if not np.isfinite(values).all():
        return ScoreEstimate(float(values.mean()), np.nan, np.nan)
    # Extreme values are not grouped, because they can account for most of the variance.
    row_count, extreme_indices = len(values), np.arange(min(len(values), _ROW_GROUP_COUNT // 2))
    group_starts = np.unique(
        np.concatenate(
            [
                extreme_indices,
                np.arange(_ROW_GROUP_COUNT) * row_count // _ROW_GROUP_COUNT,
                row_count - 1 - extreme_indices,
            ]
        )
    )
    group_sizes = np.diff(group_starts, append=row_count)
    draws = rng.dirichlet(group_sizes, _BOOTSTRAP_DRAW_COUNT) @ (
        np.add.reduceat(np.sort(values), group_starts) / group_sizes
    )
    return summarise_score(float(values.mean()), draws, quantiles)


def estimate_mean_cost(confusion: Matrix, costs: Matrix, quantiles: Vector, rng: np.random.Generator) -> ScoreEstimate:
    """Estimate the mean cost per row.

    One pseudo-count is divided among the distinct costs, so that a costly error that was not observed still has weight.
    """
    unique_costs, cost_indices = np.unique(costs, return_inverse=True)
    counts = np.bincount(cost_indices.ravel(), confusion.ravel())
    draws = rng.dirichlet(counts + 1 / len(counts), _BOOTSTRAP_DRAW_COUNT) @ unique_costs
    return summarise_score(float(counts @ unique_costs / counts.sum()), draws, quantiles)


def estimate_roc_curve(
    is_positive: np.ndarray, scores: Vector, quantiles: Vector, rng: np.random.Generator
) -> RocCurve:
    """Estimate the ROC curve, its credible band and the AUC. `is_positive` must contain both True and False."""
    fpr, tpr, _ = roc_curve(is_positive, scores, drop_intermediate=False)
    positive_count, negative_count = is_positive.sum(), (~is_positive).sum()
    # Groups of equal length along the curve give a rare class the same resolution as a common one.
    boundaries = _subsample_vertices(fpr + tpr, _ROW_GROUP_COUNT)
    counts = np.diff([fpr[boundaries] * negative_count, tpr[boundaries] * positive_count])
    fractions = counts / counts.sum(axis=1, keepdims=True)
    fpr_steps, tpr_steps = (
        rng.dirichlet(group_counts + 0.5 * fractions.mean(axis=0), _BOOTSTRAP_DRAW_COUNT) for group_counts in counts
    )
    auc = float(roc_auc_score(is_positive, scores))
    auc_draws = np.clip(
        _compute_area_under_curve(fpr_steps, tpr_steps) + auc - _compute_area_under_curve(*fractions), 0, 1
    )
    vertices = [np.pad(steps[:500].cumsum(axis=1), ((0, 0), (1, 0))) for steps in (fpr_steps, tpr_steps)]
    band = np.quantile(
        [np.interp(FALSE_POSITIVE_RATE_GRID, x, y) for x, y in zip(*vertices, strict=True)], quantiles, axis=0
    )
    vertex_indices = _subsample_vertices(fpr + tpr, _MAX_ROC_VERTICES)
    return RocCurve(fpr[vertex_indices], tpr[vertex_indices], band, auc, auc_draws)


def _subsample_vertices(arc_length: Vector, max_count: int) -> np.ndarray:
    """Return the indices of about `max_count` vertices of a curve, including both ends of every long segment."""
    if len(arc_length) <= max_count:
        return np.arange(len(arc_length))
    bins = np.floor(arc_length / arc_length[-1] * max_count)
    bin_starts, long_segment_starts = np.flatnonzero(np.diff(bins)) + 1, np.flatnonzero(np.diff(bins) > 1)
    return np.unique([0, *bin_starts, *long_segment_starts, len(arc_length) - 1])


def _compute_area_under_curve(fpr_steps: Array, tpr_steps: Array) -> Array:
    return (fpr_steps * (tpr_steps.cumsum(axis=-1) - tpr_steps / 2)).sum(axis=-1)


def estimate_calibration(
    has_event: np.ndarray, proba: Vector, quantiles: Vector, rng: np.random.Generator
) -> tuple[pd.DataFrame, ScoreEstimate]:
    """Return the observed event frequency in each of 10 probability bins, and the row-weighted calibration error."""
    bins = np.searchsorted(np.linspace(0, 1, _CALIBRATION_BIN_COUNT + 1)[1:-1], proba)
    used_bins = np.unique(bins)
    row_counts, successes, proba_sums = (np.bincount(bins, weights)[used_bins] for weights in (None, has_event, proba))
    table = pd.DataFrame([estimate_rate(*pair, quantiles) for pair in zip(successes, row_counts, strict=True)])
    table = table.rename(columns={"value": "observed"}).assign(rows=row_counts)
    table.insert(0, "predicted", proba_sums / row_counts)
    error_draws = np.abs(
        rng.beta(successes + 0.5, row_counts - successes + 0.5, (_BOOTSTRAP_DRAW_COUNT, len(row_counts)))
        - proba_sums / row_counts
    )
    return table, summarise_score(
        float(np.abs(successes - proba_sums).sum() / row_counts.sum()),
        error_draws @ row_counts / row_counts.sum(),
        quantiles,
    )
