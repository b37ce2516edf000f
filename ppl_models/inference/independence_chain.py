"""The accept-reject steps of an independence sampler, whose proposals have all been evaluated in one batch."""

import numpy as np

from ppl_models.inference.diagnostics.pareto_smoothing import compute_psis_weights
from ppl_models.utils.arrays import Vector

MIN_ESS_FRACTION = 0.25
PARETO_K_THRESHOLD = 0.7
# The importance ESS fraction above which the weights are so uniform that their Pareto k is uninformative.
UNIFORM_WEIGHT_ESS_THRESHOLD = 0.9
# A chain is independent of its initial state after the first proposal that it would accept from any state.
WARMUP_DRAW_COUNT = 10
_MAX_THINNING = 8


def compute_thinning_interval(acceptance_rate: float, repeat_probability: float) -> int:
    """Return the transitions per retained draw at which consecutive draws are equal with `repeat_probability`."""
    transition_count = np.log(repeat_probability) / np.log1p(-np.clip(acceptance_rate, 0.01, 0.99))
    return int(np.clip(np.round(transition_count), 1, _MAX_THINNING))


def run_metropolis_steps(
    log_ratios: Vector, current_log_ratio: float, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """Accept each proposal with probability min(1, w'/w), where log w' is its entry in `log_ratios`.

    Return the index of the state after each step, which is -1 for the initial state, and the final log w.
    """
    thresholds = (log_ratios + rng.standard_exponential(len(log_ratios))).tolist()
    states, state = [], -1
    for index, (log_ratio, threshold) in enumerate(zip(log_ratios.tolist(), thresholds, strict=True)):
        if threshold > current_log_ratio:
            state, current_log_ratio = index, log_ratio
        states.append(state)
    return np.array(states), current_log_ratio


def estimate_acceptance_rate(log_ratios: Vector) -> float:
    """Estimate the stationary acceptance rate, E[min(w, w')] / E[w] over pairs of proposals."""
    if not np.isfinite(log_ratios.max()):
        return 0.0
    weights = np.sort(np.exp(log_ratios - log_ratios.max()))
    return float(2 * weights @ np.arange(len(weights))[::-1] / (len(weights) - 1) / weights.sum())


def diagnose_weights(
    log_ratios: Vector, min_ess_fraction: float = MIN_ESS_FRACTION
) -> tuple[list[str], dict[str, float]]:
    """Return any failure, and the measures. Chains that share a proposal agree even if they all miss one region."""
    _, pareto_k, ess_fraction = compute_psis_weights(log_ratios)
    measures = {"pareto_k": pareto_k, "importance_ess_share": ess_fraction}
    if ess_fraction > min_ess_fraction and not (
        pareto_k >= PARETO_K_THRESHOLD and ess_fraction < UNIFORM_WEIGHT_ESS_THRESHOLD
    ):
        return [], measures
    reason = (
        f"The posterior has tails that the proposals seldom reach (Pareto k {pareto_k:.2f}, importance "
        f'ESS {ess_fraction:.0%}), so the chains may have missed them. Use "nuts".'
    )
    return [reason], measures
