"""Select a Bayes classifier's default priors and its temperature by leave-one-out log loss.

Scores are sums over rows, in nats. Each candidate also has a penalty, so that a negligible gain in the score does not
determine the selection: well-separated classes still get the prior that best fits their features.
"""

from collections.abc import Sequence

import numpy as np

from ppl_models.data.labels import ClassCodes
from ppl_models.models.generative.block import FeatureBlock
from ppl_models.utils.arrays import Array, Matrix, Vector

_TEMPERATURE_PENALTY = 2.0  # applies to any temperature other than 1 (untempered Bayes' rule)
_TEMPERATURE_RATIO, _MAX_TEMPERATURE_STEPS = 2**0.5, 30
_MIN_ROW_COUNT, _MAX_ROW_COUNT = 200, 1000
_MAX_ELEMENT_COUNT = 500_000  # scored rows × classes × columns


def tune_blocks(blocks: Sequence[FeatureBlock], codes: ClassCodes) -> tuple[list[FeatureBlock], float]:
    """Return the blocks with their best priors, selected one block at a time, and the corresponding temperature."""
    class_counts = np.bincount(codes)
    rows, row_weights = _sample_rows(codes, class_counts, sum(len(block.columns) for block in blocks))
    if not len(rows):
        return list(blocks), 1.0
    is_true_class = np.arange(len(class_counts))[:, None] == codes[rows]
    # Use the class frequencies of the training rows, regardless of `class_prior`.
    log_weights = np.log(class_counts[:, None] + 1.0 - is_true_class)
    block_log_densities = [block.compute_loo_log_density(rows).T for block in blocks]
    tuned_blocks, temperature = [], 1.0
    for index, block in enumerate(blocks):
        candidates = block.propose_priors(rows)
        totals = candidates.log_densities + sum(block_log_densities[:index] + block_log_densities[index + 1 :])
        scores, temperatures = _maximise_over_temperature(totals, log_weights, codes[rows], row_weights)
        best_index = int((scores - candidates.penalties).argmax())
        block_log_densities[index], temperature = candidates.log_densities[best_index], float(temperatures[best_index])
        tuned_blocks.append(candidates.build_block(best_index))
    return tuned_blocks, temperature


def _sample_rows(codes: ClassCodes, class_counts: np.ndarray, column_count: int) -> tuple[np.ndarray, Vector]:
    """Return the indices and weights of the rows to score. Large classes are subsampled; rare classes are not."""
    max_rows = np.clip(_MAX_ELEMENT_COUNT / (len(class_counts) * column_count), _MIN_ROW_COUNT, _MAX_ROW_COUNT)
    sampling_rates = np.minimum(
        1.0 if len(codes) <= max_rows else max_rows / len(class_counts) / class_counts, class_counts > 1
    )[codes]
    # The seed is fixed so that the prior depends only on the data.
    rows = np.flatnonzero(np.random.default_rng(0).random(len(codes)) < sampling_rates)
    weights = 1 / sampling_rates[rows]
    return rows, weights * len(rows) / max(weights.sum(), 1)


def _maximise_over_temperature(
    log_densities: Array, log_weights: Matrix, codes: ClassCodes, row_weights: Vector
) -> tuple[Vector, Vector]:
    """Return each candidate's best penalised score and temperature, for `log_densities` (candidates, classes, rows)."""
    true_class_index = codes, np.arange(len(codes))
    log_density_ratios = log_densities - log_densities[:, *true_class_index][:, None]
    log_weight_ratios = log_weights - log_weights[true_class_index]

    def compute_scores(indices: np.ndarray, temperature: float) -> Vector:
        logits = log_density_ratios[indices] / temperature + log_weight_ratios
        max_logits = logits.max(axis=1)
        return -(max_logits + np.log(np.exp(np.maximum(logits - max_logits[:, None], -50)).sum(axis=1))) @ row_weights

    active = np.arange(len(log_density_ratios))
    untempered = compute_scores(active, 1.0)
    scores, temperatures = untempered.copy(), np.ones(len(log_density_ratios))
    for step in range(1, _MAX_TEMPERATURE_STEPS + 1):  # the score is concave in 1 / temperature
        trial_scores = compute_scores(active, _TEMPERATURE_RATIO**step)
        is_improved = trial_scores > scores[active] + 0.01
        if not len(active := active[is_improved]):
            break
        scores[active], temperatures[active] = trial_scores[is_improved], _TEMPERATURE_RATIO**step
    is_tempered = scores - _TEMPERATURE_PENALTY > untempered
    return np.where(is_tempered, scores - _TEMPERATURE_PENALTY, untempered), np.where(is_tempered, temperatures, 1.0)
