"""Pareto-smoothed importance weights (Vehtari et al., 2024), vectorised over many sets of ratios.

The results equal ArviZ's, which the tests verify. ArviZ fully sorts each set in a Python loop, which for leave-one-out
takes many times longer than the fit, and importing it takes longer than most fits.
"""

import numpy as np
from scipy.special import softmax

from ppl_models.utils.arrays import Matrix, Vector

_MIN_EFFECTIVE_DRAWS = 225  # up to this many, the tail is a fifth of the draws
_MIN_TAIL_LENGTH = 5
_MIN_LOG_WEIGHT = -700.0  # relative to the largest; it prevents underflow
# Below this sd of the log ratios, q equals the posterior and the tail of the ratios is rounding error.
_CONSTANT_RATIO_TOLERANCE = 1e-3


def compute_psis_weights(log_ratios: Vector, efficiency: float = 1.0) -> tuple[Vector, float, float]:
    """Return the Pareto-smoothed weights, their k, and the raw weights' ESS fraction.

    The ratios have a finite variance if k is below 0.5. k is NaN if they are constant, and infinite if no tail can be
    fitted, as when one draw carries all the weight. `efficiency` is the ESS per draw, for draws from a Markov chain.
    """
    (weights,), (pareto_k,), (ess_fraction,) = compute_row_psis_weights(log_ratios[None], efficiency)
    return weights, float(pareto_k), float(ess_fraction)


def compute_row_psis_weights(log_ratios: Matrix, efficiency: float) -> tuple[Matrix, Vector, Vector]:
    """Compute the weights, Pareto k and ESS fraction of `compute_psis_weights` for each row of `log_ratios`."""
    row_count, draw_count = log_ratios.shape
    is_short = draw_count * efficiency <= _MIN_EFFECTIVE_DRAWS
    tail_length = max(_MIN_TAIL_LENGTH, int(draw_count / 5 if is_short else 3 * (draw_count / efficiency) ** 0.5))
    with np.errstate(all="ignore"):
        max_log_ratios = log_ratios.max(axis=1)
        shifted = np.maximum(log_ratios - max_log_ratios[:, None], _MIN_LOG_WEIGHT)
        shifted[is_undefined := ~np.isfinite(max_log_ratios)] = 0
        weights, pareto_k = np.exp(shifted), np.full(row_count, np.inf)
        ess_fraction = weights.sum(axis=1) ** 2 / np.einsum("ij,ij->i", weights, weights) / draw_count
        if tail_length < draw_count:
            pareto_k = _smooth_tail_weights(weights, tail_length)
        pareto_k[np.isnan(pareto_k)] = np.inf
        # Only ratios with a nearly full ESS can be constant, which saves computing most sds.
        candidates = np.flatnonzero(~is_undefined & (ess_fraction > 0.999))
        pareto_k[candidates[shifted[candidates].std(axis=1) < _CONSTANT_RATIO_TOLERANCE]] = np.nan
        is_unsmoothed = ~np.isfinite(pareto_k)
        weights[is_unsmoothed] = np.exp(shifted[is_unsmoothed])
        weights /= weights.sum(axis=1, keepdims=True)
    return weights, pareto_k, np.where(is_undefined, 0.0, ess_fraction)


def _smooth_tail_weights(weights: Matrix, tail_length: int) -> Vector:
    """Replace the `tail_length` largest `weights` of each row by quantiles of a fitted Pareto tail, and return k.

    `weights` is modified in place, and the maximum of each row must be 1.
    """
    tail_indices = np.argpartition(weights, -tail_length - 1, axis=1)[:, -tail_length - 1 :]
    tail_indices = np.take_along_axis(tail_indices, np.take_along_axis(weights, tail_indices, 1).argsort(axis=1), 1)
    cutoff, tail = np.split(np.take_along_axis(weights, tail_indices, 1), [1], axis=1)
    k, scale = _fit_pareto(tail - cutoff)
    quantiles = np.expm1(-np.outer(k, np.log1p(-np.arange(0.5, tail_length) / tail_length))) * (scale / k)[:, None]
    np.put_along_axis(weights, tail_indices[:, 1:], np.minimum(cutoff + quantiles, 1), 1)
    return np.where(scale > 0, k, np.nan)


def _fit_pareto(exceedances: Matrix) -> tuple[Vector, Vector]:
    """Estimate the generalised Pareto shape and scale of each sorted row (Zhang and Stephens, 2009).

    The shape is shrunk towards 0.5.
    """
    tail_length = exceedances.shape[1]
    grid_size, quartile = 30 + int(tail_length**0.5), exceedances[:, [int(tail_length / 4 - 0.5)]]
    grid = (1 - np.sqrt(grid_size / np.arange(0.5, grid_size))) / (3 * quartile) + 1 / exceedances[:, -1:]
    shapes = np.log1p(-grid[:, :, None] * exceedances[:, None, :]).mean(axis=2)
    b = (grid * softmax(tail_length * (np.log(-grid / shapes) - shapes - 1), axis=1)).sum(axis=1)
    shape = np.where(quartile[:, 0] > exceedances[:, 0], np.log1p(-b[:, None] * exceedances).mean(axis=1), np.nan)
    return (tail_length * shape + 5) / (tail_length + 10), -shape / b
