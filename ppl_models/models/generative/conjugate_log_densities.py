"""Log densities of conjugate posteriors on the unconstrained scale, with their gradients."""

import numpy as np

from ppl_models.compilation.numba_term import jit_compile
from ppl_models.utils.arrays import Array, Matrix


@jit_compile
def compute_normal_inverse_gamma_logp(
    log_variances: Matrix, means: Matrix, coefficients: Array
) -> tuple[Array, Matrix, Matrix]:
    """Compute Σ a - b log v - (c + d (mean - m)²) / 2v and its gradients.

    `coefficients` is (a, b, c, d, m), and `log_variances` is log v.
    """
    value = np.zeros(())
    log_variance_gradient, mean_gradient = np.zeros(log_variances.shape), np.zeros(log_variances.shape)
    for k in range(log_variances.shape[0]):
        for j in range(log_variances.shape[1]):
            precision, residual = np.exp(-log_variances[k, j]), means[k, j] - coefficients[4, k, j]
            quadratic_term = precision * (coefficients[2, k, j] + coefficients[3, k, j] * residual * residual) / 2
            value[()] += coefficients[0, k, j] - coefficients[1, k, j] * log_variances[k, j] - quadratic_term
            log_variance_gradient[k, j] = quadratic_term - coefficients[1, k, j]
            mean_gradient[k, j] = -precision * coefficients[3, k, j] * residual
    return value, log_variance_gradient, mean_gradient


@jit_compile
def compute_normal_inverse_wishart_logp(
    packed_factors: Matrix, means: Matrix, scatters: Array, coefficients: Matrix
) -> tuple[Array, Matrix, Matrix]:
    """Compute Σ a + b log |L| - (trace(L' S L) + c |L'(mean - m)|²) / 2 and its gradients.

    A row of `coefficients` is (a, b, c, *m). A row of `packed_factors` is the lower triangle L in row-major order, with
    its diagonal on the log scale.
    """
    value, dimension = np.zeros(()), means.shape[1]
    factor_gradient, mean_gradient = np.zeros(packed_factors.shape), np.zeros(means.shape)
    workspace = np.zeros((2, dimension))
    for k in range(len(means)):
        value[()] += coefficients[k, 0]
        for j in range(dimension):  # a column of L
            projection = 0.0
            for i in range(j, dimension):
                element = packed_factors[k, i * (i + 1) // 2 + j]
                workspace[0, i] = np.exp(element) if i == j else element
                workspace[1, i] = means[k, i] - coefficients[k, 3 + i]
                projection += workspace[0, i] * workspace[1, i]
            for i in range(j, dimension):
                derivative = coefficients[k, 2] * projection * workspace[1, i]
                index = i * (i + 1) // 2 + j
                for n in range(j, dimension):
                    derivative += scatters[k, i, n] * workspace[0, n]
                value[()] += (
                    coefficients[k, 1] * packed_factors[k, index] if i == j else 0.0
                ) - derivative * workspace[0, i] / 2
                factor_gradient[k, index] = coefficients[k, 1] - derivative * workspace[0, i] if i == j else -derivative
                mean_gradient[k, i] -= coefficients[k, 2] * projection * workspace[0, i]
    return value, factor_gradient, mean_gradient
