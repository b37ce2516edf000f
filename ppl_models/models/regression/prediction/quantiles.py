"""Quantiles of a mixture with one component for each posterior draw."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

from ppl_models.models.regression.prediction.outcome import OutcomeDistribution
from ppl_models.utils.arrays import Vector

_BRACKET_GROWTH_FACTOR = 4
_MAX_MAGNITUDE = 1e300


def solve_mixture_quantile(distribution: OutcomeDistribution, weights: Vector, probability: float) -> Vector:
    """Return, for each row, the smallest value at which the mixture's CDF reaches `probability`."""
    from scipy.optimize.elementwise import find_root  # imported lazily, as a fit does not need it

    support, row_count = distribution.likelihood.support, distribution.shape[0]

    def compute_cdf(values: Vector, rows: np.ndarray) -> Vector:
        return distribution.take_rows(rows).compute_cdf(values[:, None]) @ weights

    central_values = {
        name: (v @ weights)[:, None] if v.shape[1] > 1 else v for name, v in distribution.link_values.items()
    }
    central = OutcomeDistribution(distribution.likelihood, central_values).create_base_distribution()
    start, lower_quartile, upper_quartile = np.nan_to_num(central.ppf([probability, 0.25, 0.75])).T
    step = np.maximum((upper_quartile - lower_quartile) / 4, 1e-15 * np.abs(start) + 1e-300)
    floor = support.lower - 1 if support.is_discrete else support.lower
    low, high = _find_bracket(compute_cdf, probability, start, np.ceil(step) if support.is_discrete else step, floor)
    if support.is_discrete:
        while len(rows := np.flatnonzero(high - low > np.maximum(1, 1e-12 * high))):
            middle = np.floor((low[rows] + high[rows]) / 2)
            is_reached = compute_cdf(middle, rows) >= probability
            high[rows[is_reached]], low[rows[~is_reached]] = middle[is_reached], middle[~is_reached]
        return high
    root = find_root(  # on the probit scale, where the CDF is nearly linear
        lambda values, rows: ndtri(compute_cdf(values, rows).clip(1e-300, 1 - 1e-16)) - ndtri(probability),
        (low, high),
        args=(np.arange(row_count),),
        tolerances={"fatol": 1e-7},
    )
    return np.where(root.success, root.x, high)  # a bracket is empty if the quantile is a point mass at the floor


def _find_bracket(
    compute_cdf: Callable[[Vector, np.ndarray], Vector], probability: float, start: Vector, step: Vector, floor: float
) -> tuple[Vector, Vector]:
    """Return (low, high) with CDF(low) < `probability` ≤ CDF(high), or both at `floor`. Steps grow geometrically."""
    low, high, rows = start.copy(), start.copy(), np.arange(len(start))
    is_descending = compute_cdf(start, rows) >= probability
    while len(rows):
        is_down = is_descending[rows]
        low[rows], high[rows] = (
            np.where(is_down, np.maximum(low[rows] - step[rows], floor), high[rows]),
            np.where(is_down, low[rows], high[rows] + step[rows]),
        )
        trial = np.where(is_down, low[rows], high[rows])
        is_open = ((compute_cdf(trial, rows) >= probability) == is_down) & (np.abs(trial) < _MAX_MAGNITUDE)
        is_at_floor = is_open & (trial == floor)
        high[rows[is_at_floor]] = floor
        rows, step = rows[is_open & ~is_at_floor], np.minimum(_BRACKET_GROWTH_FACTOR * step, _MAX_MAGNITUDE)
    return low, high
