"""Least squares and ridge regression by orthogonal factorisations. Forming Φ'Φ would square the condition number."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import qr, solve_triangular, svd, svdvals
from scipy.sparse import diags_array, sparray
from scipy.sparse.linalg import splu

from ppl_models.utils.arrays import Matrix, Vector

EPSILON = np.finfo(float).eps
MAX_NULL_SPACE_COLUMNS = 500  # up to this many columns, a basis of the null space is cheap whatever the number of rows


def least_squares(design: Matrix, y: Vector) -> Vector:
    """Return the minimum-norm w that minimises |Φw - y|: w = Φ⁺y. `design` is (n, D) and `y` is (n,)."""
    scales = abs(design).max(axis=0)
    scales = np.where(scales > 0, scales, 1.0)  # scaling the columns makes the rank independent of their units
    return solve_minimum_norm(design / scales, y, diags_array(1 / scales), len(y)) / scales


def solve_minimum_norm(design: Matrix, y: Vector, to_raw: sparray, n: int) -> Vector:
    """Return the b that minimises |Φb - y|. If it is not unique, minimise the norm of `to_raw @ b`.

    The rank is computed from `design` without rescaling, so its columns should have rounding errors of similar
    magnitude. `design` may be a compressed form of a matrix with `n` rows.
    """
    column_count = design.shape[1]
    if column_count == 0:
        return np.zeros(0)
    r, z = _compute_qr_system(design, y)
    singular_values = svdvals(r)
    rank_tolerance = 4 * EPSILON * np.sqrt(n * column_count) * singular_values[0]
    rank = int((singular_values > rank_tolerance).sum())
    if rank == column_count:
        return solve_triangular(r, z)  # Rb = Q'y
    if rank == 0:
        return np.zeros(column_count)

    is_wide = column_count > max(n, MAX_NULL_SPACE_COLUMNS)
    u, singular_values, vt = svd(r, full_matrices=not is_wide)
    projected = u[:, :rank].T @ z / singular_values[:rank]  # the data determine only V'b = S⁻¹U'y
    if is_wide:
        t = splu(to_raw.tocsc())
        # The minimum-norm w with V'T⁻¹w = `projected`.
        q, upper = qr(t.solve(vt[:rank].T, trans="T"), mode="economic")
        return t.solve(q @ solve_triangular(upper, projected, trans="T"))
    b, null_basis = vt[:rank].T @ projected, vt[rank:].T
    # Zero the entries that are rounding error: next to a column with a large scale, they would appear to be directions
    # that reduce the solution's norm.
    zero_tolerance = min(rank_tolerance / singular_values[rank - 1], np.sqrt(EPSILON))
    null_basis[np.linalg.norm(null_basis, axis=1) < zero_tolerance] = 0
    raw_null_basis = to_raw @ null_basis
    raw_null_basis[abs(raw_null_basis) < zero_tolerance * (abs(to_raw) @ abs(null_basis))] = 0
    return b - null_basis @ np.linalg.lstsq(raw_null_basis, to_raw @ b)[0]


def ridge(design: Matrix, y: Vector, penalty: float, unpenalised: Sequence[int] = ()) -> Vector:
    """Return the w that minimises |Φw - y|² + λ|w|², where the penalty excludes the columns in `unpenalised`."""
    if penalty == 0:
        return least_squares(design, y)
    is_unpenalised = np.isin(np.arange(design.shape[1]), unpenalised)
    unpenalised_design, penalised_design = design[:, is_unpenalised], design[:, ~is_unpenalised]
    # Project out the unpenalised columns first. For an intercept, this is centring.
    q = qr(unpenalised_design, mode="economic")[0]
    w = np.empty(design.shape[1])
    w[~is_unpenalised] = _solve_ridge(penalised_design - q @ (q.T @ penalised_design), y - q @ (q.T @ y), penalty)
    w[is_unpenalised] = least_squares(unpenalised_design, y - penalised_design @ w[~is_unpenalised])
    return w


def _solve_ridge(design: Matrix, y: Vector, penalty: float) -> Vector:
    """Compute (Φ'Φ + λI)⁻¹Φ'y as the least-squares solution of [Φ; √λ I] w = [y; 0]."""
    n, column_count = design.shape
    if column_count > n:  # w lies in the span of the rows, so n unknowns are enough
        q, r = qr(design.T, mode="economic")
        return q @ _solve_ridge(r.T, y, penalty)
    return solve_triangular(
        *_compute_qr_system(np.vstack([design, np.sqrt(penalty) * np.eye(column_count)]), np.pad(y, (0, column_count)))
    )


def _compute_qr_system(design: Matrix, y: Vector) -> tuple[Matrix, Vector]:
    """Compute R and Q'y for Φ = QR. Factorising [Φ, y] gives both without forming Q."""
    augmented_r = np.linalg.qr(np.column_stack([design, y]), mode="r")[: design.shape[1]]
    return augmented_r[:, :-1], augmented_r[:, -1]
