"""Laplace's approximation for binary GP classification: f ~ N(m, K), and P(y_i = 1) = sigmoid(f_i).

At the mode, the negative Hessian of the log-likelihood is W = diag(p(1 - p)), and q(f) = N(mode, (K⁻¹ + W)⁻¹). Every
step factorises B = I + √W K √W, whose eigenvalues are at least 1, so K may be singular.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.special import expit, log_expit

from ppl_models.reference.logistic import expected_sigmoid
from ppl_models.utils.arrays import Matrix, Vector


@dataclass(frozen=True, eq=False)
class GPLaplaceApproximation:
    """The Gaussian approximation q(f) at the training rows.

    In the methods, `cross` is the kernel matrix (n, m) between training and new rows, and `prior_variance` is k**.
    """

    mode: Vector
    weights: Vector  # K⁻¹ (mode - m), which at the mode is y - p
    root_w: Vector
    cholesky_factor: Matrix  # L, with L L' = B
    log_evidence: float
    prior_mean: float = 0.0

    def latent(self, cross: Matrix, prior_variance: Vector) -> tuple[Vector, Vector]:
        """Return the mean m + k*'(y - p) and the variance k** - k*'(K + W⁻¹)⁻¹ k* of f at new rows."""
        whitened_cross = solve_triangular(self.cholesky_factor, self.root_w[:, None] * cross, lower=True)
        variance = np.maximum(prior_variance - np.square(whitened_cross).sum(axis=0), 0)
        return self.prior_mean + cross.T @ self.weights, variance

    def proba(self, cross: Matrix, prior_variance: Vector) -> Vector:
        """Return P(y = 1), the expectation of sigmoid(f) under q."""
        mean, variance = self.latent(cross, prior_variance)
        return expected_sigmoid(mean, np.sqrt(variance))

    def compute_evidence_gradient(self, gram: Matrix) -> tuple[Matrix, float]:
        """Compute the gradients of `log_evidence` with respect to K and m, including W's dependence on the mode."""
        precision_root = solve_triangular(self.cholesky_factor, np.diag(self.root_w), lower=True)
        precision = precision_root.T @ precision_root  # (K + W⁻¹)⁻¹
        variance = np.diag(gram) - np.square(precision_root @ gram).sum(axis=0)
        mode_gradient = -variance * self.root_w**2 * (1 - 2 * expit(self.mode)) / 2  # gradient of -log det B / 2
        implicit_gradient = mode_gradient - precision @ (gram @ mode_gradient)
        gram_gradient = np.outer(self.weights / 2 + implicit_gradient, self.weights) - precision / 2
        return gram_gradient, float((self.weights + implicit_gradient).sum())


def laplace(gram: Matrix, y: Vector, prior_mean: float = 0.0) -> GPLaplaceApproximation:
    """Find the mode by Newton's method on f = m + K a, and return the Laplace approximation there.

    The objective is concave, so step halving always converges.
    """

    def compute_objective(a: Vector) -> float:
        f = gram @ a
        return float(log_expit((2 * y - 1) * (prior_mean + f)).sum() - a @ f / 2)

    a, last_change = np.zeros(len(y)), np.inf
    for _ in range(200):
        f, objective = gram @ a, compute_objective(a)
        p = expit(prior_mean + f)
        root_w = np.sqrt(p * (1 - p))
        factor = cholesky(np.eye(len(y)) + root_w[:, None] * gram * root_w, lower=True, check_finite=False)
        if not np.isfinite(objective):
            break
        if last_change < 1e-7 * (1 + np.abs(f).max()):
            log_evidence = objective - np.log(np.diag(factor)).sum()  # log det B / 2
            return GPLaplaceApproximation(prior_mean + f, a, root_w, factor, log_evidence, prior_mean)
        b = root_w**2 * f + y - p
        step = b - root_w * cho_solve((factor, True), root_w * (gram @ b), check_finite=False) - a
        while compute_objective(a + step) < objective - 1e-10 * (1 + abs(objective)):
            step /= 2
        a, last_change = a + step, np.abs(gram @ step).max()
    raise np.linalg.LinAlgError("Newton's method did not converge.")
