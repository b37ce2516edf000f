"""Ridge regression at every penalty, with its exact leave-one-out residuals, from one SVD.

With Φ = USV', the hat matrix is H = U diag(s² / (s² + λ)) U', and leaving row i out turns its residual eᵢ into
eᵢ / (1 - Hᵢᵢ). An unpenalised intercept adds 11'/n to H.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import qr
from scipy.linalg.lapack import dgejsv

from ppl_models.utils.arrays import Matrix, Vector

EPSILON = np.finfo(float).eps


@dataclass(frozen=True, eq=False)
class RidgeDecomposition:
    u: Matrix  # (n, r)
    s: Vector
    v: Matrix  # (D, r)
    z: Vector  # U'y
    least_squares_residuals: Vector  # (n,)
    leverage_complement: Vector  # 1 - Hᵢᵢ for least squares

    def compute_weights(self, penalties: Vector) -> Matrix:
        """Compute V diag(s / (s² + λ)) U'y, with shape (penalties, D)."""
        return (self.s * self.z / (self.s**2 + penalties[:, None])) @ self.v.T

    def compute_shrinkage(self, penalties: Vector) -> Matrix:
        """Compute the unfitted fraction λ / (s² + λ) of each singular direction, with shape (penalties, r)."""
        return penalties[:, None] / (self.s**2 + penalties[:, None])

    def compute_residuals(self, penalties: Vector, rows: slice) -> tuple[Matrix, Matrix]:
        """Compute the training and leave-one-out residuals, each (penalties, rows).

        Both are computed by adding to the least-squares terms, which avoids cancellation where the fit nearly
        interpolates.
        """
        shrinkage, u = self.compute_shrinkage(penalties), self.u[rows]
        residuals = self.least_squares_residuals[rows] + (shrinkage * self.z) @ u.T
        return residuals, residuals / (self.leverage_complement[rows] + shrinkage @ np.square(u).T)


def decompose_design(design: Matrix, y: Vector, free_intercept: bool) -> RidgeDecomposition:
    """Compute the SVD of `design` (n, D), which excludes the column of an unpenalised intercept."""
    n, column_norms = len(y), np.linalg.norm(design, axis=0)
    if free_intercept:
        design, y = design - design.mean(axis=0), y - y.mean()
    u, s, v = _compute_jacobi_svd(design)
    # Keep each singular value that exceeds the rounding error of the columns that contribute to it.
    is_nonzero = s > 100 * EPSILON * np.linalg.norm(column_norms[:, None] * v, axis=0)
    u, s, v = u[:, is_nonzero], s[is_nonzero], v[:, is_nonzero]
    z = u.T @ y
    residuals = y - u @ z
    leverage_complement = 1 - free_intercept / n - np.einsum("ij,ij->i", u, u)
    is_interpolated = (leverage_complement < 1000 * EPSILON) | (len(s) + free_intercept >= n)
    return RidgeDecomposition(
        u, s, v, z, np.where(is_interpolated, 0, residuals), np.where(is_interpolated, 0, leverage_complement)
    )


def _compute_jacobi_svd(design: Matrix) -> tuple[Matrix, Vector, Matrix]:
    """Compute U, s and V by Jacobi rotations, which keep small singular values accurate when column scales differ."""
    if design.shape[0] < design.shape[1]:
        v, s, u = _compute_jacobi_svd(design.T)
        return u, s, v
    order = np.argsort(-abs(design).max(axis=1))  # with column pivoting, this makes QR row-wise accurate too
    q, r, pivots = qr(design[order], mode="economic", pivoting=True)
    s, u, v, work, _, status = dgejsv(r, joba=2, jobr=0)
    if status:
        raise np.linalg.LinAlgError("The SVD did not converge.")
    return (q @ u)[np.argsort(order)], s * work[0] / work[1], v[np.argsort(pivots)]
