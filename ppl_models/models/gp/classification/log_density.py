"""Compute log p(u, y) under a learned kernel, with its gradient in K, u and the prior mean.

The modules `learned_kernel` and `inducing` describe the coordinates u, which are passed as `whitened`.

The rows of `labels` are the Gaussian sites' s and t, and y. The comment on a BLAS call gives its effect in terms of the
NumPy (row-major) matrices.
"""

import numpy as np

from ppl_models.compilation.lapack import (
    FLAG_N,
    LEFT,
    RIGHT,
    TRANSPOSED,
    UPPER,
    gemm,
    gemv,
    invert_cholesky_in_place,
    lauum,
    potrf,
    symv,
    syr2k,
    syrk,
    trmm,
    trmv,
    trtri,
)
from ppl_models.compilation.numba_term import jit_compile
from ppl_models.utils.arrays import Array, Matrix, Vector

JITTER = 1e-6  # multiplied by (1 + the kernel's mean variance)
_HALF_LOG_2PI = np.log(2 * np.pi) / 2


@jit_compile
def _compute_bernoulli_logp(g: Vector, labels: Matrix, g_gradient: Vector) -> float:
    """Return log p(y | f), where g = s f, and write its gradient in g to `g_gradient`."""
    log_density = 0.0
    for i in range(len(g)):
        f = g[i] / labels[0, i]
        exp_term = np.exp(-abs(f))
        log_density += labels[2, i] * f - max(f, 0.0) - np.log1p(exp_term)
        g_gradient[i] = (labels[2, i] - (1.0 if f > 0 else exp_term) / (1 + exp_term)) / labels[0, i]
    return log_density


@jit_compile
def compute_exact_log_density(
    packed: Vector, whitened: Vector, mean: Array, labels: Matrix
) -> tuple[Array, Vector, Vector, Array]:
    """Compute the log density and its gradients, where `packed` is the lower triangle of K, packed by rows.

    With A = s K s + I, R R' = I - A⁻¹ and r = t - s × `mean`, g = t - A⁻¹r + R u.

    Then log p(u) = log N(u; 0, I) + log N(r; 0, A) - log N(t; g, I). The gradient with respect to R has rank one, which
    saves most of the work of differentiating a factorisation.
    """
    n, s, t, jitter = len(whitened), labels[0], labels[1], JITTER
    matrices, vectors, value = np.zeros((4, n, n)), np.zeros((5, n)), np.zeros(())
    inverse, root, solved, summed = matrices[0], matrices[1], matrices[2], matrices[3]
    weights, g, g_gradient, adjoint, running_sum = vectors[0], vectors[1], vectors[2], vectors[3], vectors[4]
    packed_gradient, u_gradient, mean_gradient, centred = np.zeros(len(packed)), np.zeros(n), np.zeros(()), np.zeros(n)
    for i in range(n):
        centred[i] = t[i] - s[i] * mean[()]
        jitter += JITTER * packed[i * (i + 3) // 2] / n
    for i in range(n):
        source, row = packed[i * (i + 1) // 2 :], inverse[i]
        for j in range(i + 1):
            row[j] = s[i] * s[j] * source[j] if abs(source[j]) > 1e-30 else 0.0  # subnormal numbers are slow
        row[i] += s[i] * s[i] * jitter + 1
    log_density = -invert_cholesky_in_place(inverse) - n * _HALF_LOG_2PI
    lauum((UPPER, n, inverse, n))  # now A⁻¹
    symv((UPPER, n, 1.0, inverse, n, centred, 1, 0.0, weights, 1))
    for i in range(n):
        for j in range(i + 1):
            root[i, j] = -inverse[i, j]
        root[i, i] += 1
        g[i] = whitened[i]
    log_density += np.nan if potrf((UPPER, n, root, n)) else 0.0
    trmv((UPPER, TRANSPOSED, FLAG_N, n, root, n, g, 1))  # R u
    for i in range(n):
        g[i] += t[i] - weights[i]
    log_density += _compute_bernoulli_logp(g, labels, g_gradient)
    for i in range(n):
        log_density += ((g[i] - t[i]) ** 2 - whitened[i] * whitened[i] - centred[i] * weights[i]) / 2
        g_gradient[i] += g[i] - t[i]
        u_gradient[i], adjoint[i] = g_gradient[i], weights[i] / 2
        for j in range(i + 1):
            solved[i, j] = root[i, j]
    trmv((UPPER, FLAG_N, FLAG_N, n, root, n, u_gradient, 1))  # R' g_gradient
    symv((UPPER, n, 1.0, inverse, n, g_gradient, 1, 1.0, adjoint, 1))
    trtri((UPPER, FLAG_N, n, solved, n))
    for i in range(n):
        for j in range(i, n):
            solved[i, j] -= root[j, i]  # R⁻¹A⁻¹ = R⁻¹ - R'
        for j in range(n):
            running_sum[j] += whitened[i] * solved[i, j]
            summed[i, j] = u_gradient[i] * (running_sum[j] - whitened[i] * solved[i, j] / 2)
        u_gradient[i] -= whitened[i]
        mean_gradient[()] += s[i] * (adjoint[i] + weights[i] / 2)
    syr2k((UPPER, FLAG_N, n, n, 1.0, solved, n, summed, n, -1.0, inverse, n))  # solved' summed + its transpose - A⁻¹
    trace = 0.0
    for i in range(n):
        target, row = packed_gradient[i * (i + 1) // 2 :], inverse[i]
        for j in range(i + 1):
            target[j] = s[i] * s[j] * (row[j] + adjoint[i] * weights[j] + weights[i] * adjoint[j])
        target[i] /= 2
        trace += target[i]
    for i in range(n):
        packed_gradient[i * (i + 3) // 2] += JITTER * trace / n
    value[()] = log_density
    return value, packed_gradient, u_gradient, mean_gradient


@jit_compile
def compute_inducing_log_density(
    cross: Vector, whitened: Vector, mean: Array, labels: Matrix, inducing_indices: np.ndarray
) -> tuple[Array, Vector, Vector, Array]:
    """Compute the log density and its gradients under the inducing-point approximation.

    `cross` is K between the m inducing rows and all n rows, flattened by rows, and L L' is K between the inducing rows.

    With Φ = L⁻¹ cross s, C C' = I + Φ Φ' and c = C⁻¹Φ r, where r = t - s × `mean`, the weights w = C⁻ᵀ(u + c) are N(0,
    I), and g = s × `mean` + Φ'w.
    """
    m, n, s, t, jitter = len(whitened), labels.shape[1], labels[0], labels[1], JITTER
    matrices, m_vectors, n_vectors, value = np.zeros((5, m, m)), np.zeros((5, m)), np.zeros((2, n)), np.zeros(())
    prior = matrices[0]
    posterior = matrices[1]
    products = matrices[2]
    products_gradient = matrices[3]
    prior_gradient = matrices[4]
    b = m_vectors[0]
    c = m_vectors[1]
    w = m_vectors[2]
    w_gradient = m_vectors[3]
    q = m_vectors[4]
    g = n_vectors[0]
    g_gradient = n_vectors[1]
    features, cross_gradient, u_gradient = np.empty(m * n), np.empty(m * n), np.zeros(m)
    mean_gradient, centred = np.zeros(()), np.zeros(n)
    for j in range(n):
        g[j] = s[j] * mean[()]
        centred[j] = t[j] - g[j]
    for i in range(m):
        jitter += JITTER * cross[i * n + inducing_indices[i]] / m
    for i in range(m):
        source, row = cross[i * n :], features[i * n :]
        for j in range(n):
            row[j] = source[j] * s[j] if abs(source[j]) > 1e-30 else 0.0  # subnormal numbers are slow
        for j in range(i + 1):
            prior[i, j] = source[inducing_indices[j]]
        prior[i, i] += jitter
    # This overwrites `prior` with L⁻¹.
    log_density = np.nan if np.isnan(invert_cholesky_in_place(prior)) else -m * _HALF_LOG_2PI
    trmm((RIGHT, UPPER, FLAG_N, FLAG_N, n, m, 1.0, prior, m, features, n))  # Φ
    syrk((UPPER, TRANSPOSED, m, n, 1.0, features, n, 0.0, products, m))  # Φ Φ'
    gemv((TRANSPOSED, n, m, 1.0, features, n, centred, 1, 0.0, b, 1))  # Φ r
    for i in range(m):
        for j in range(i + 1):
            products[j, i] = posterior[i, j] = products[i, j]
        posterior[i, i] += 1
        c[i] = b[i]
    log_density -= invert_cholesky_in_place(posterior)  # now C⁻¹
    trmv((UPPER, TRANSPOSED, FLAG_N, m, posterior, m, c, 1))
    for i in range(m):
        w[i] = whitened[i] + c[i]
    trmv((UPPER, FLAG_N, FLAG_N, m, posterior, m, w, 1))
    gemv((FLAG_N, n, m, 1.0, features, n, w, 1, 1.0, g, 1))
    log_density += _compute_bernoulli_logp(g, labels, g_gradient)

    gemv((TRANSPOSED, n, m, 1.0, features, n, g_gradient, 1, 0.0, w_gradient, 1))  # Φ g_gradient
    for i in range(m):
        log_density -= w[i] * w[i] / 2
        u_gradient[i] = w_gradient[i] - w[i]
    trmv((UPPER, TRANSPOSED, FLAG_N, m, posterior, m, u_gradient, 1))
    for i in range(m):
        q[i] = u_gradient[i]
        for j in range(i + 1):
            products_gradient[j, i] = products_gradient[i, j] = (
                -(whitened[i] + c[i]) * u_gradient[j] - u_gradient[i] * c[j]
            )
        products_gradient[i, i] -= 1
    trmv((UPPER, FLAG_N, FLAG_N, m, posterior, m, q, 1))
    gemv((FLAG_N, n, m, 1.0, features, n, q, 1, 0.0, g, 1))  # Φ'q, the gradient in r
    for j in range(n):
        mean_gradient[()] += s[j] * (g_gradient[j] - g[j])
    # Compute M, such that the gradient in Φ is M Φ + w g_gradient' + q r'.
    _pull_back_through_cholesky(posterior, products_gradient)
    gemm((FLAG_N, FLAG_N, m, m, m, 1.0, products, m, products_gradient, m, 0.0, prior_gradient, m))  # M Φ Φ'
    for i in range(m):
        for j in range(i + 1):
            prior_gradient[j, i] = prior_gradient[i, j] = (
                -(prior_gradient[i, j] + w[i] * w_gradient[j] + q[i] * b[j]) / 2
            )
    _pull_back_through_cholesky(prior, prior_gradient)
    trmm((RIGHT, UPPER, TRANSPOSED, FLAG_N, m, m, 1.0, prior, m, products_gradient, m))  # L⁻ᵀ M
    trmv((UPPER, FLAG_N, FLAG_N, m, prior, m, w, 1))
    trmv((UPPER, FLAG_N, FLAG_N, m, prior, m, q, 1))
    gemm((FLAG_N, FLAG_N, n, m, m, 1.0, features, n, products_gradient, m, 0.0, cross_gradient, n))  # L⁻ᵀ M Φ
    trace = 0.0
    for i in range(m):
        row = cross_gradient[i * n :]
        for j in range(n):
            row[j] = (row[j] + w[i] * g_gradient[j] + q[i] * centred[j]) * s[j]
        for j in range(m):
            row[inducing_indices[j]] += prior_gradient[i, j]
        trace += prior_gradient[i, i]
    for i in range(m):
        cross_gradient[i * n + inducing_indices[i]] += JITTER * trace / m
    value[()] = log_density
    return value, cross_gradient, u_gradient, mean_gradient


@jit_compile
def _pull_back_through_cholesky(inverse: Matrix, matrix: Matrix) -> None:
    """Overwrite `matrix` X with L⁻ᵀ X L⁻¹: the last step in differentiating through a Cholesky factor L."""
    m = len(matrix)
    trmm((RIGHT, UPPER, TRANSPOSED, FLAG_N, m, m, 1.0, inverse, m, matrix, m))
    trmm((LEFT, UPPER, FLAG_N, FLAG_N, m, m, 1.0, inverse, m, matrix, m))
