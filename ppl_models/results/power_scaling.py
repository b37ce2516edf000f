"""Power-scaling sensitivity of a posterior to its prior and its likelihood (Kallioinen et al., 2024)."""

import numpy as np
import pandas as pd
from scipy.special import softmax

from ppl_models.inference.diagnostics.pareto_smoothing import compute_psis_weights
from ppl_models.utils.arrays import Array, Matrix, Vector
from ppl_models.utils.progress import report_progress

SENSITIVITY_THRESHOLD = 0.05  # ArviZ's default: the mean shifts by about 0.3 sd when the power doubles
SCALING_POWERS = 1.25 ** np.linspace(-1, 1, 9)
CONFLICT_DIAGNOSIS = "potential conflict of prior and data"
PRIOR_DOMINATED_DIAGNOSIS = "the prior decides"
ROBUST_DIAGNOSIS = "robust"
_FINITE_DIFFERENCE_POWERS = 0.99, 1.01
_TAIL_PROBABILITY = 0.055  # for the tail ESS; ArviZ's default, from its 89% interval
_CONSTANT_DENSITY_TOLERANCE = 1e-9
_MAX_PARETO_K = 0.7


def compute_sensitivity_table(draws: Matrix, log_prior: Vector, log_likelihood: Vector) -> pd.DataFrame:
    """Compute the equivalent of ArviZ's `psense_summary`, with a row for each column of `draws`."""
    log_densities = {"prior": log_prior, "likelihood": log_likelihood}
    table = pd.DataFrame({name: _compute_sensitivity(draws, values, name) for name, values in log_densities.items()})
    sensitive_diagnosis = np.where(
        table["likelihood"] >= SENSITIVITY_THRESHOLD, CONFLICT_DIAGNOSIS, PRIOR_DOMINATED_DIAGNOSIS
    )
    return table.assign(
        diagnosis=np.where(table["prior"] >= SENSITIVITY_THRESHOLD, sensitive_diagnosis, ROBUST_DIAGNOSIS)
    )


def _compute_sensitivity(draws: Matrix, log_density: Vector, name: str) -> Vector:
    # Imported here because it doubles the import time of the library.
    from arviz_stats.base import array_stats

    result = np.zeros(draws.shape[1])
    if log_density.std() > _CONSTANT_DENSITY_TOLERANCE:  # power-scaling does not change a flat prior
        centred = log_density - log_density.mean()
        smoothed = [
            array_stats.power_scale_lw(centred, alpha=power, prob=_TAIL_PROBABILITY)
            for power in _FINITE_DIFFERENCE_POWERS
        ]
        weights = [softmax(log_weights)[None] for log_weights, _ in smoothed]
        for column in np.flatnonzero(np.ptp(draws, axis=0) > 0):
            report_progress(f"Scaling the {name}", column / len(result))
            result[column] = array_stats.power_scale_sense(draws[None, :, column], *weights, *_FINITE_DIFFERENCE_POWERS)
    return result


def compute_moments_by_power(draws: Matrix, log_density: Vector) -> Array:
    """Compute the mean and sd of each column of `draws` at each of `SCALING_POWERS`, as (2, powers, columns).

    The values are NaN at a power whose Pareto k exceeds `_MAX_PARETO_K`, where reweighting is unreliable.
    """
    result = np.full((2, len(SCALING_POWERS), draws.shape[1]), np.nan)
    for index, power in enumerate(SCALING_POWERS):
        weights, pareto_k, _ = compute_psis_weights((power - 1) * log_density)
        if not pareto_k > _MAX_PARETO_K:
            mean = weights @ draws
            result[:, index] = mean, np.sqrt(weights @ np.square(draws - mean))
    return result
