"""A mixture's log-likelihood and conjugate log prior, with their gradient, in one pass over the rows.

A component's covariance is parameterised by its modified Cholesky factor: column j is a regression on the earlier
columns, with coefficients B[j, :j] and residual sd exp(s[j]). The gradient is a function of the moments that EM's E
step accumulates.
"""

import numpy as np

from ppl_models.compilation.numba_term import jit_compile
from ppl_models.utils.arrays import Array, Matrix, Vector

_TILE_ROW_COUNT = 96  # rows per logarithm: 1,600 components to this power does not overflow a float
_MIN_LOG_RATIO = -40.0  # the exp of a smaller value is lost to rounding when added to 1


@jit_compile
def compute_mixture_log_density(
    logits: Vector,
    covariance_parameters: Matrix,
    means: Matrix,
    columns: Matrix,
    scatters: Array,
    alternatives: Matrix,
    prior: Vector,
    floors: Vector,
) -> tuple[Array, Vector, Matrix, Matrix]:
    """Compute the log density and its gradients in `logits`, `covariance_parameters` and `means`.

    The parameters are `logits` (K - 1), `covariance_parameters` (K, P) and `means` (K, d), in the transforms' layout.

    The data are `columns` (d, rows), `scatters` Ψ (J, d, d), `alternatives` (J, 2) with κ and c for each Ψ, and
    `prior` = (α - 1, power, constant). The log prior is the constant plus, for each component,
    (α - 1) log π - power log |Σ| / 2 + log Σ_j exp(c_j - (trace(Σ⁻¹ Ψ_j) + κ_j μ' Σ⁻¹ μ) / 2).
    `floors` (d) are the variance floors of the penalty in `reference.rounding`, and 0 for an exact column.
    """
    component_count, column_count = means.shape
    row_count = columns.shape[1]
    parameter_count = covariance_parameters.shape[1]
    is_full, last_sd_index = parameter_count > column_count, min(parameter_count, column_count) - 1
    exponent, power, value = prior[0], prior[1], prior[2]

    # For each component: its log weight, its weighted log density at its mean, its expected row count, and the gradient
    # in its log weight, which includes the Dirichlet prior.
    component_buffers, precisions = np.zeros((4, component_count)), np.zeros((component_count, column_count))
    log_weights = component_buffers[0]
    mode_log_densities = component_buffers[1]
    counts = component_buffers[2]
    log_weight_gradient = component_buffers[3]
    for k in range(component_count - 1):
        log_weights[k] = logits[k]
        log_weights[component_count - 1] -= logits[k]
    normaliser = 0.0
    for k in range(component_count):
        normaliser += np.exp(log_weights[k])
    for k in range(component_count):
        log_weights[k] -= np.log(normaliser)
        mode_log_densities[k] = log_weights[k]
        value += exponent * log_weights[k]
        for j in range(column_count):
            log_sd = covariance_parameters[k, min(j, last_sd_index)]
            precisions[k, j] = np.exp(-2 * log_sd)
            mode_log_densities[k] -= log_sd
            value -= power * log_sd

    # The rounding penalty has the gradient that adding `padding` to each row's squared offsets would give.
    padding = np.zeros((component_count, column_count))
    for k in range(component_count):
        for j in range(column_count):
            if floors[j] > 0:
                diagonal = precisions[k, j]
                for m in range(j + 1, column_count if is_full else 0):
                    coefficient = covariance_parameters[k, column_count + m * (m - 1) // 2 + j]
                    diagonal += precisions[k, m] * coefficient * coefficient
                ratio = floors[j] * diagonal
                padding[k, j] = floors[j] * ratio * ratio * ratio
                mode_log_densities[k] -= padding[k, j] * diagonal / 8

    # Row k * column_count + j holds the sums of r δ_j δ_l for l ≤ j and, last, of r δ_j, where δ = x - μ_k.
    moments = np.zeros((component_count * column_count, column_count + 1))
    offsets = np.zeros((component_count * column_count, _TILE_ROW_COUNT))
    responsibilities = np.zeros((component_count, _TILE_ROW_COUNT))
    buffers = np.zeros((2, _TILE_ROW_COUNT))
    work, inverse_totals = buffers[0], buffers[1]
    for start in range(0, row_count, _TILE_ROW_COUNT):
        tile_length = min(_TILE_ROW_COUNT, row_count - start)
        for k in range(component_count):
            responsibility, coefficient_index = responsibilities[k], column_count
            for j in range(column_count):
                column, offset, mean = columns[j, start:], offsets[k * column_count + j], means[k, j]
                for i in range(tile_length):
                    work[i] = offset[i] = column[i] - mean
                for m in range(j if is_full else 0):
                    earlier_offset = offsets[k * column_count + m]
                    coefficient = covariance_parameters[k, coefficient_index]
                    for i in range(tile_length):
                        work[i] -= coefficient * earlier_offset[i]
                    coefficient_index += 1
                half_precision, mode_log_density = precisions[k, j] / 2, mode_log_densities[k]
                for i in range(tile_length):
                    responsibility[i] = (responsibility[i] if j else mode_log_density) - half_precision * work[
                        i
                    ] * work[i]
        product = 1.0
        for i in range(tile_length):
            max_log_joint, total = responsibilities[0, i], 0.0
            for k in range(1, component_count):
                max_log_joint = max(max_log_joint, responsibilities[k, i])
            for k in range(component_count):
                log_ratio = responsibilities[k, i] - max_log_joint
                responsibilities[k, i] = (
                    1.0 if log_ratio == 0 else 0.0 if log_ratio < _MIN_LOG_RATIO else np.exp(log_ratio)
                )
                total += responsibilities[k, i]
            value += max_log_joint
            product *= total
            inverse_totals[i] = 1 / total
        value += np.log(product)
        for k in range(component_count):
            responsibility = responsibilities[k]
            for j in range(column_count):
                offset, zeroth_moment, first_moment = offsets[k * column_count + j], 0.0, 0.0
                for i in range(tile_length):
                    work[i] = responsibility[i] * inverse_totals[i] * offset[i]
                    zeroth_moment += responsibility[i] * inverse_totals[i]
                    first_moment += work[i]
                counts[k] += zeroth_moment / column_count
                moments[k * column_count + j, column_count] += first_moment
                for m in range(0 if is_full else j, j + 1):
                    earlier_offset, second_moment = offsets[k * column_count + m], 0.0
                    for i in range(tile_length):
                        second_moment += work[i] * earlier_offset[i]
                    moments[k * column_count + j, m] += second_moment

    logits_gradient = np.zeros(component_count - 1)
    covariance_gradient = np.zeros((component_count, parameter_count))
    means_gradient = np.zeros((component_count, column_count))
    row = np.zeros(column_count)  # one row of I - B
    log_scores, scatter = np.zeros(len(alternatives)), np.zeros((column_count, column_count))
    for k in range(component_count):
        # The gradient equals that under a single prior whose Ψ and κ average those of the alternatives, weighted by
        # their posterior probabilities.
        max_score, total, strength = -np.inf, 0.0, 0.0
        for o in range(len(alternatives)):
            log_scores[o] = alternatives[o, 1]
            for j in range(column_count):
                first_column, row_start = 0 if is_full else j, column_count + j * (j - 1) // 2
                for m in range(first_column, j + 1):
                    row[m], prior_term = 1.0 if m == j else -covariance_parameters[k, row_start + m], 0.0
                    for n in range(first_column, m + 1):
                        prior_scatter = scatters[o, m, n] + alternatives[o, 0] * means[k, m] * means[k, n]
                        prior_term += row[n] * prior_scatter * (0.5 if n == m else 1.0)
                    log_scores[o] -= precisions[k, j] * row[m] * prior_term
            max_score = max(max_score, log_scores[o])
        for o in range(len(alternatives)):
            total += np.exp(log_scores[o] - max_score)
        value += max_score + np.log(total)
        for o in range(len(alternatives)):
            probability = np.exp(log_scores[o] - max_score) / total
            strength += probability * alternatives[o, 0]
            for m in range(column_count):
                for n in range(column_count):
                    scatter[m, n] = (scatter[m, n] if o else 0.0) + probability * scatters[o, m, n]

        log_weight_gradient[k] = (
            counts[k] + exponent - (row_count + component_count * exponent) * np.exp(log_weights[k])
        )
        for j in range(column_count):
            first_column, row_start, precision = 0 if is_full else j, column_count + j * (j - 1) // 2, precisions[k, j]
            moments[k * column_count + j, j] += counts[k] * padding[k, j]
            row[j], first_moment = 1.0, 0.0
            for m in range(first_column, j):
                row[m] = -covariance_parameters[k, row_start + m]
            for m in range(first_column, j + 1):
                first_moment += row[m] * (moments[k * column_count + m, column_count] - strength * means[k, m])
            covariance_gradient[k, min(j, last_sd_index)] -= counts[k] + power
            for m in range(first_column, j + 1):
                prior_term, data_term = 0.0, 0.0
                for n in range(first_column, j + 1):
                    prior_term += row[n] * (scatter[m, n] + strength * means[k, m] * means[k, n])
                    data_term += row[n] * moments[k * column_count + max(m, n), min(m, n)]
                covariance_gradient[k, min(j, last_sd_index)] += precision * row[m] * (prior_term + data_term)
                means_gradient[k, m] += precision * row[m] * first_moment
                if m < j:
                    covariance_gradient[k, row_start + m] = precision * (prior_term + data_term)
    for k in range(component_count - 1):
        logits_gradient[k] = log_weight_gradient[k] - log_weight_gradient[component_count - 1]
    result = np.zeros(())
    result[()] = value
    return result, logits_gradient, covariance_gradient, means_gradient
