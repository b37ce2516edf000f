"""Bayesian linear regression for every noise sd s and prior scale t at once, from one SVD.

    y = a·ones + Φw + ε,   ε ~ N(0, s²I),   a ~ N(0, intercept_sd²),   w = t·Lu with u ~ N(0, I)

An infinite sd is a flat prior. Those coefficients are projected out first. With ΦL = U diag(λ) V', the coordinates of
y along U are then independent given a, with variances s² + t²λ². The thin SVD costs O(nd·min(n, d)), so this is the
weight form for a tall Φ and the Woodbury form for a wide one.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import qr, solve_triangular

from ppl_models.reference.compression import CompressedRegression
from ppl_models.utils.arrays import Array, Matrix, Vector, iter_chunk_slices


@dataclass(frozen=True, eq=False)
class DesignSpectrum:
    """The SVD of a regression, and the map from its independent coordinates to the coefficients θ = (a, w).

    For independent standard normal ε,

        θ = offset + weight_loadings·u + intercept_loadings·a + noise_loadings·ε

    The last two terms, and the rows of `weight_loadings` for flat priors, give the coefficients with flat priors
    conditionally on the others.
    """

    singular_values: Vector  # λ, padded with zeros to the length of y
    right_vectors: Matrix  # V, (d, min(n, d))
    left_vectors: Matrix  # U, with one row for each row of the compressed data
    y: Vector  # U'y
    ones: Vector  # U'1; zero unless the intercept has a normal prior
    intercept_precision: float
    removed_row_count: int  # rows removed by compression: they have noise variance only, and zero residual
    log_constant: float
    offset: Vector
    weight_loadings: sparse.csr_array
    intercept_loadings: Vector
    noise_loadings: Matrix

    def compute_log_marginal(self, noise_sd: Vector, prior_scale: Vector) -> Vector:
        """Compute log p(y | s, t) for each pair (s, t). A flat prior has density 1."""
        result = np.empty(len(noise_sd))
        for pairs in iter_chunk_slices(len(noise_sd), len(self.y), 2**16):
            variance, intercept, precision = self._condition_on_scales(noise_sd[pairs], prior_scale[pairs])
            quadratic_form = (np.square(self.y - intercept[:, None] * self.ones) / variance).sum(axis=1)
            penalty = self.intercept_precision * intercept**2 + np.log(precision / self.intercept_precision)
            result[pairs] = -0.5 * (np.log(variance).sum(axis=1) + quadratic_form + penalty)
        return result - self.removed_row_count * np.log(noise_sd) + self.log_constant

    def compute_moments(
        self, rows: Matrix | sparse.csr_array, noise_sd: Vector, prior_scale: Vector
    ) -> tuple[Matrix, Matrix]:
        """Compute the posterior mean and variance of rows·θ, each (pairs, rows), given each pair (s, t)."""
        variance, intercept, precision = self._condition_on_scales(noise_sd, prior_scale)
        gain, conditional_sd = self._compute_shrinkage(variance, noise_sd, prior_scale)
        rank, loadings = self.right_vectors.shape[1], rows @ self.weight_loadings
        projected = loadings @ self.right_vectors
        # The derivative of rows·θ with respect to a.
        intercept_gradient = rows @ self.intercept_loadings - (gain * self.ones[:rank]) @ projected.T
        mean = rows @ self.offset + (gain * self.y[:rank]) @ projected.T + intercept[:, None] * intercept_gradient
        total_variance = conditional_sd**2 @ np.square(projected).T + intercept_gradient**2 / precision[:, None]
        total_variance += np.outer(noise_sd**2, np.square(rows @ self.noise_loadings).sum(axis=1))
        if rank < len(self.right_vectors):  # directions outside the row space keep their prior variance
            null_space_squares = (loadings * loadings).sum(axis=1) - np.square(projected).sum(axis=1)
            total_variance += np.outer(prior_scale**2, np.maximum(null_space_squares, 0))
        return mean, total_variance

    def compute_marginal_precision(self, rows: slice, noise_sd: Vector, prior_scale: Vector) -> tuple[Matrix, Matrix]:
        """Compute the entries `rows` of diag(C⁻¹) and of C⁻¹y, each (pairs, rows).

        C is the covariance of y given (s, t). A diagonal entry that is below the rounding error is set to 0.
        """
        variance, intercept, precision = self._condition_on_scales(noise_sd, prior_scale)
        left = self.left_vectors[rows].T
        conditional_diagonal = (1 / variance) @ left**2
        diagonal = conditional_diagonal - np.square((self.ones / variance) @ left) / precision[:, None]
        is_accurate = (diagonal > 1e-12 * conditional_diagonal) & (np.square(left).sum(axis=0) > 1e-20)
        return diagonal * is_accurate, ((self.y - intercept[:, None] * self.ones) / variance) @ left

    def draw_samples(self, noise_sd: Vector, prior_scale: Vector, rng: np.random.Generator) -> Matrix:
        """Return one draw of θ for each pair (s, t)."""
        weight_count, rank = self.right_vectors.shape
        theta = np.empty((len(noise_sd), len(self.offset)))
        for pairs in iter_chunk_slices(*theta.shape):
            s, t = noise_sd[pairs], prior_scale[pairs]
            variance, intercept, precision = self._condition_on_scales(s, t)
            gain, conditional_sd = self._compute_shrinkage(variance, s, t)
            a = intercept + rng.standard_normal(len(s)) / np.sqrt(precision)
            conditional_mean = gain * (self.y - a[:, None] * self.ones)[:, :rank]
            projected = conditional_mean + conditional_sd * rng.standard_normal(gain.shape)
            if rank < weight_count:
                u = t[:, None] * rng.standard_normal((len(s), weight_count))
                u += (projected - u @ self.right_vectors) @ self.right_vectors.T
            else:
                u = projected @ self.right_vectors.T
            noise = s[:, None] * rng.standard_normal((len(s), self.noise_loadings.shape[1]))
            theta[pairs] = u @ self.weight_loadings.T + (
                self.offset + a[:, None] * self.intercept_loadings + noise @ self.noise_loadings.T
            )
        return theta

    def _condition_on_scales(self, noise_sd: Vector, prior_scale: Vector) -> tuple[Matrix, Vector, Vector]:
        """Return the variances of U'y given a, and the posterior mean and precision of a."""
        variance = noise_sd[:, None] ** 2 + np.outer(prior_scale, self.singular_values) ** 2
        precision = self.intercept_precision + (1 / variance) @ self.ones**2
        return variance, (1 / variance) @ (self.ones * self.y) / precision, precision

    def _compute_shrinkage(self, variance: Matrix, noise_sd: Vector, prior_scale: Vector) -> tuple[Matrix, Matrix]:
        """Compute `gain` and `conditional_sd`: given a, t·V'u has mean gain·(U'y - a·U'1) and that sd."""
        rank = self.right_vectors.shape[1]
        gain = np.outer(prior_scale**2, self.singular_values[:rank]) / variance[:, :rank]
        return gain, (prior_scale * noise_sd)[:, None] / np.sqrt(variance[:, :rank])


def decompose(data: CompressedRegression, intercept_sd: float, prior_root: Array | sparse.csr_array) -> DesignSpectrum:
    """Compute the SVD of the regression `data` under a normal prior.

    `prior_root` is L: a vector of sds or a triangular matrix. An `intercept_sd` of 0 omits the intercept.
    """
    weight_count = data.features.shape[1]
    if prior_root.ndim == 1:
        (proper_indices,) = np.nonzero(np.isfinite(prior_root))
        root = sparse.csr_array(
            (prior_root[proper_indices], (proper_indices, np.arange(len(proper_indices)))),
            shape=(weight_count, len(proper_indices)),
        )
        flat_indices = 1 + np.flatnonzero(np.isinf(prior_root))
    else:
        root, flat_indices = sparse.csr_array(prior_root), np.zeros(0, dtype=int)
    if intercept_sd == np.inf:
        flat_indices = np.append(0, flat_indices)
    has_normal_intercept = 0 < intercept_sd < np.inf
    augmented = np.column_stack([data.y, data.ones * has_normal_intercept, data.features @ root])

    # Given the other coefficients, those with flat priors are the least-squares fit to the residual, plus noise.
    q, r = qr(data.design_matrix[:, flat_indices]) if len(flat_indices) else (None, np.zeros((0, 0)))
    augmented = augmented if q is None else q.T @ augmented
    noise_loadings = np.zeros((1 + weight_count, len(flat_indices)))
    noise_loadings[flat_indices] = solve_triangular(r[: len(flat_indices)], np.eye(len(flat_indices)))
    flat_rows, augmented = augmented[: len(flat_indices)], augmented[len(flat_indices) :]

    left, singular_values, right = _compute_sorted_svd(augmented[:, 2:])
    padded_values = np.zeros(len(augmented))
    padded_values[: len(singular_values)] = singular_values
    padded_root = sparse.vstack([sparse.csr_array((1, root.shape[1])), root])
    weight_loadings = padded_root - sparse.csr_array(noise_loadings) @ sparse.csr_array(flat_rows[:, 2:])
    return DesignSpectrum(
        singular_values=padded_values,
        right_vectors=right,
        left_vectors=left if q is None else q[:, len(flat_indices) :] @ left,
        y=left.T @ augmented[:, 0],
        ones=left.T @ augmented[:, 1],
        intercept_precision=intercept_sd**-2 if has_normal_intercept else 1.0,
        removed_row_count=data.row_count - len(data.y),
        log_constant=-0.5 * (data.row_count - len(flat_indices)) * np.log(2 * np.pi) - np.log(np.abs(np.diag(r))).sum(),
        offset=noise_loadings @ flat_rows[:, 0],
        weight_loadings=sparse.csr_array(weight_loadings),
        intercept_loadings=has_normal_intercept * (np.arange(1 + weight_count) == 0) - noise_loadings @ flat_rows[:, 1],
        noise_loadings=noise_loadings,
    )


def _compute_sorted_svd(matrix: Matrix) -> tuple[Matrix, Vector, Matrix]:
    """Compute a square U, λ and a thin V.

    Sorting the columns by decreasing norm keeps small λ accurate when the columns' scales differ widely.
    """
    order = np.argsort(-np.linalg.norm(matrix, axis=0))
    left, singular_values, right = np.linalg.svd(matrix[:, order], full_matrices=len(matrix) > len(order))
    return left, singular_values, right.T[np.argsort(order)]
