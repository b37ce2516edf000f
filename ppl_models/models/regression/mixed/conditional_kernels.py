"""Map standard normal variables z to a predictor's effects, by their approximate conditional posterior.

For each level of a `ConditionalSystem`, with g = r (h - C x) and L L' = I + r Λ'A Λ:

    u = L⁻ᵀ (L⁻¹ Λ'g + z),    effects = Λ u,    log ratio = (|z|² - |u|²) / 2 - log |L|

The log ratio turns the standard normal prior of z into the prior of the effects, with the Jacobian. r is the level's
average of `row_scales`, the rows' precisions relative to the pilot fit's. It is 1 if they are empty.

Each function takes the parameters (beta, entries, z, row_scales), and then `ConditionalSystem.list_arrays`. A sparse
matrix is a tuple in CSR form, with sorted indices. Unsigned indices spare Numba its check for negative ones.
"""

from typing import Any

import numba
import numpy as np

from ppl_models.compilation.numba_term import jit_compile

_MIN_DENSE_LENGTH = 16
_inline = numba.njit(inline="always")


@_inline
def _solve_lower(lower: Any, values: Any, size: int) -> None:
    for i in range(size):
        for j in range(i):
            values[i] -= lower[i, j] * values[j]
        values[i] /= lower[i, i]


@_inline
def _solve_upper(lower: Any, values: Any, size: int) -> None:
    for i in range(size - 1, -1, -1):
        for j in range(i + 1, size):
            values[i] -= lower[j, i] * values[j]
        values[i] /= lower[i, i]


@_inline
def _is_dense(indices: Any, start: int, end: int) -> bool:
    """Return whether a row's indices are consecutive, as a smooth's are, and are enough to gain from SIMD."""
    return end - start >= _MIN_DENSE_LENGTH and indices[end - 1] - indices[start] == end - start - 1


@_inline
def _multiply_row(matrix: Any, row: int, vector: Any) -> float:
    starts, indices, values = matrix
    start, end, total = np.uint64(starts[row]), np.uint64(starts[row + 1]), 0.0
    if _is_dense(indices, starts[row], starts[row + 1]):
        first_index = np.uint64(indices[start])
        for j in range(end - start):
            total += values[start + j] * vector[first_index + j]
    else:
        for j in range(start, end):
            total += values[j] * vector[np.uint64(indices[j])]
    return total


@_inline
def _add_row(matrix: Any, row: int, multiplier: float, result: Any) -> None:
    starts, indices, values = matrix
    start, end = np.uint64(starts[row]), np.uint64(starts[row + 1])
    if _is_dense(indices, starts[row], starts[row + 1]):
        first_index = np.uint64(indices[start])
        for j in range(end - start):
            result[first_index + j] += values[start + j] * multiplier
    else:
        for j in range(start, end):
            result[np.uint64(indices[j])] += values[j] * multiplier


@jit_compile
def _condition_level(factor: Any, information: Any, r: float, g: Any, z: Any, k: int, work: Any) -> float:
    """Fill `work` with r A Λ, L, and the rows L⁻¹ Λ'g and u. Return |L|. Each other array starts at this level."""
    product, lower, whitened, u = work[0], work[1], work[2, 0], work[3, 0]
    for i in range(k):
        whitened[i] = 0.0
        for j in range(k):
            whitened[i] += factor[j * k + i] * g[j]
            product[i, j] = 0.0
            for m in range(j, k):
                product[i, j] += r * information[i * k + m] * factor[m * k + j]
    determinant = 1.0
    for i in range(k):
        for j in range(i + 1):
            total = 1.0 if i == j else 0.0
            for m in range(k):
                total += factor[m * k + i] * product[m, j]
            for m in range(j):
                total -= lower[i, m] * lower[j, m]
            lower[i, j] = np.sqrt(total) if i == j else total / lower[j, j]
        determinant *= lower[i, i]
    _solve_lower(lower, whitened, k)
    for i in range(k):
        u[i] = whitened[i] + z[i]
    _solve_upper(lower, u, k)
    return determinant


@jit_compile
def transform_effects(beta: Any, entries: Any, z: Any, row_scales: Any, arrays: Any) -> Any:
    """Return x = (`beta`, effects), g and the log ratio. `arrays` is a tuple, so Python and Numba share one version."""
    table, information, potentials = arrays[:3]
    coupling, averages = arrays[3:6], arrays[6:9]
    x, g, size = np.empty(len(beta) + len(z)), np.empty(len(z)), 1
    for j in range(len(beta)):
        x[j] = beta[j]
    for term in range(len(table)):
        size = max(size, table[term, 1])
    effects, work, row, start, log_ratio = x[len(beta) :], np.empty((4, size, size)), 0, 0, 0.0
    for term in range(len(table)):
        k, factor = int(table[term, 1]), entries[table[term, 2] :]
        for _ in range(table[term, 0]):
            r = _multiply_row(averages, row, row_scales) if len(row_scales) else 1.0
            for i in range(row, row + k):
                g[i] = r * (potentials[i] - _multiply_row(coupling, i, x))
            if k == 1:
                root = np.sqrt(1 + factor[0] ** 2 * r * information[start])
                u = (factor[0] * g[row] / root + z[row]) / root
                effects[row] = factor[0] * u
                log_ratio += (z[row] ** 2 - u * u) / 2 - np.log(root)
            else:
                log_ratio -= np.log(_condition_level(factor, information[start:], r, g[row:], z[row:], k, work))
                for i in range(k):
                    effects[row + i] = 0.0
                    for j in range(i + 1):
                        effects[row + i] += factor[i * k + j] * work[3, 0, j]
                    log_ratio += (z[row + i] ** 2 - work[3, 0, i] ** 2) / 2
            row, start = row + k, start + k * k
    return x, g, log_ratio


@jit_compile
def compute_contribution(beta: Any, entries: Any, z: Any, row_scales: Any, *arrays: Any) -> Any:
    """Return the effects' contribution to each row, the log ratio as a vector, and g for the gradient."""
    x, g, log_ratio = transform_effects(beta, entries, z, row_scales, arrays[:9])
    transpose, contribution = arrays[9:12], np.zeros(arrays[12][0])
    for i in range(len(z)):
        _add_row(transpose, i, x[len(beta) + i], contribution)
    return contribution, np.full(1, log_ratio), g


@jit_compile
def _pull_back_level(factor: Any, k: int, g: Any, weight: float, effect_bar: Any, factor_bar: Any, work: Any) -> float:
    """Differentiate one level in reverse, after `_condition_level`. `weight` is the cotangent of the log ratio.

    Leave the cotangents of z and g in `work[4, 0]` and `work[7, 0]`. Return that of log r, through L alone.
    """
    product, lower, whitened, u = work[0], work[1], work[2, 0], work[3, 0]
    v_bar, q_bar, n_bar, g_bar = work[4, 0], work[5, 0], work[6], work[7, 0]
    for j in range(k):
        v_bar[j] = -weight * u[j]
        for i in range(j, k):
            v_bar[j] += factor[i * k + j] * effect_bar[i]
    _solve_lower(lower, v_bar, k)
    for j in range(k):
        q_bar[j] = v_bar[j]
    _solve_upper(lower, q_bar, k)
    # The cotangent of L L' is L⁻ᵀ Φ(L' L̄) L⁻¹, where Φ keeps the lower triangle and halves the diagonal.
    for i in range(k):
        g_bar[i] = 0.0
        for j in range(i + 1):
            g_bar[i] += factor[i * k + j] * q_bar[j]
            total = -weight if i == j else 0.0
            for m in range(i, k):
                total -= lower[m, i] * (u[m] * v_bar[j] + q_bar[m] * whitened[j])
            n_bar[i, j] = n_bar[j, i] = total  # twice the symmetric part of Φ
    for _ in range(2):
        for i in range(k):
            _solve_upper(lower, n_bar[i], k)
        for i in range(k):
            for j in range(i):
                n_bar[i, j], n_bar[j, i] = n_bar[j, i], n_bar[i, j]
    log_r_bar = 0.0
    for i in range(k):
        for j in range(i + 1):
            total = 0.0
            for m in range(k):
                total += product[i, m] * n_bar[m, j]
            factor_bar[i * k + j] += total + effect_bar[i] * u[j] + g[i] * q_bar[j]
            log_r_bar += factor[i * k + j] * total / 2
    return log_r_bar


@jit_compile
def pull_back_contribution(beta: Any, entries: Any, z: Any, row_scales: Any, *arrays: Any) -> Any:
    """Return the parameters' cotangents in `compute_contribution`. `arrays` ends with g and the outputs' cotangents."""
    table, information, coupling, averages, transpose = arrays[0], arrays[1], arrays[3:6], arrays[6:9], arrays[9:12]
    g, row_bar, weight, size = arrays[13], arrays[14], arrays[15][0], 1
    x_bar, entries_bar, z_bar = np.zeros(len(beta) + len(z)), np.zeros(len(entries)), np.empty(len(z))
    effect_bar, scales_bar = x_bar[len(beta) :], np.zeros(len(row_scales))
    for i in range(len(z)):
        effect_bar[i] = _multiply_row(transpose, i, row_bar)
    for term in range(len(table)):
        size = max(size, table[term, 1])
    work, row, start = np.empty((8, size, size)), len(z), len(information)
    v_bar, g_bar = work[4, 0], work[7, 0]
    for term in range(len(table) - 1, -1, -1):
        k, factor, factor_bar = int(table[term, 1]), entries[table[term, 2] :], entries_bar[table[term, 2] :]
        for _ in range(table[term, 0]):
            row, start = row - k, start - k * k
            r = _multiply_row(averages, row, row_scales) if len(row_scales) else 1.0
            if k == 1:
                sd, root = factor[0], np.sqrt(1 + factor[0] ** 2 * r * information[start])
                whitened = sd * g[row] / root
                u = (whitened + z[row]) / root
                v_bar[0] = (sd * effect_bar[row] - weight * u) / root
                through_root = (
                    -(u * v_bar[0] + (v_bar[0] * whitened + weight) / root) * sd * r * information[start] / root
                )
                factor_bar[0] += effect_bar[row] * u + g[row] * v_bar[0] / root + through_root
                g_bar[0], log_r_bar = sd * v_bar[0] / root, sd * through_root / 2
            else:
                _condition_level(factor, information[start:], r, g[row:], z[row:], k, work)
                log_r_bar = _pull_back_level(factor, k, g[row:], weight, effect_bar[row:], factor_bar, work)
            for i in range(k):
                z_bar[row + i] = weight * z[row + i] + v_bar[i]
                log_r_bar += g[row + i] * g_bar[i]
                _add_row(coupling, row + i, -r * g_bar[i], x_bar)
            if len(row_scales):
                _add_row(averages, row, log_r_bar / r, scales_bar)
    return x_bar[: len(beta)].copy(), entries_bar, z_bar, scales_bar
