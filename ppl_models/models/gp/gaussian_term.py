"""Compute -½ (log det A + c b'A⁻¹b) and its gradient in A, which is ½ (c w w' - A⁻¹) with w = A⁻¹b.

One Cholesky factorisation and one inversion cost much less than differentiating through the factorisation. A is passed
as its lower triangle, packed by rows, so the kernel is evaluated once per pair. `shift` is added to its diagonal.
"""

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from ppl_models.compilation.lapack import (
    FLAG_N,
    RIGHT,
    TRANSPOSED,
    UPPER,
    gemv,
    invert_cholesky_in_place,
    lauum,
    potrf,
    potrs,
    symv,
    syrk,
    trmm,
    trtri,
)
from ppl_models.compilation.numba_term import NumbaTerm, jit_compile
from ppl_models.utils.arrays import Array, Matrix, Vector


def build_gaussian_term(packed: Variable, shift: Variable, b: Variable, c: Variable | float) -> Variable:
    """Build the term in PyTensor. Its value is NaN if A is not positive definite."""
    return NumbaTerm(_compute_value_and_gradient, 4).build_value(
        *(pt.as_tensor(value, dtype="float64") for value in (packed, shift, b, c))
    )


@jit_compile
def _compute_pivoted_cholesky(packed: Vector, shift: float, root: Matrix) -> int:
    """Write the pivoted Cholesky factor R (rank, n) to `root`, and return its rank.

    R'R equals the matrix in `packed` with an error well below `shift`. A smooth kernel in few columns has a low rank.
    The result is 0 if `root` has too few rows, or if `shift` is so small that Woodbury's identity would suffer
    cancellation.
    """
    n, max_diagonal = root.shape[1], 0.0
    residuals = np.empty(n)
    for i in range(n):
        residuals[i] = packed[i * (i + 3) // 2]
        max_diagonal = max(max_diagonal, residuals[i])
    for rank in range(len(root) if max_diagonal < 1e4 * shift else 0):
        pivot, max_residual = 0, -np.inf
        for j in range(n):
            if residuals[j] > max_residual:
                pivot, max_residual = j, residuals[j]
        if max_residual < max(1e-14 * max_diagonal, 1e-13 * shift):
            return rank
        row, scale, packed_index = root[rank], 1 / np.sqrt(max_residual), pivot * (pivot + 1) // 2
        for j in range(n):
            row[j] = scale * packed[packed_index]
            packed_index += 1 if j < pivot else j + 1
        gemv((FLAG_N, n, rank, -scale, root, n, root[0, pivot:], n, 1.0, row, 1))
        for j in range(n):
            residuals[j] -= row[j] * row[j]
    return 0


@jit_compile
def _compute_value_and_gradient(
    packed: Vector, shift: Array, b: Vector, c: Array
) -> tuple[Array, Vector, Array, Vector, Array]:
    n, weight, diagonal = len(b), c[()], shift[()]
    # With a negative `weight` the caller subtracts the result from a number of similar magnitude and needs full
    # precision, so the low-rank path is disabled.
    root, inverse = np.empty((n // 3 if weight > 0 else 0, n)), np.empty((n, n))
    w = np.empty(n)
    packed_gradient = np.empty(len(packed))
    rank = _compute_pivoted_cholesky(packed, diagonal, root[: 40 + n // 10])
    if rank:  # by Woodbury's identity, A⁻¹ = (I - R'(R R' + shift I)⁻¹R) / shift
        capacitance = np.empty((rank, rank))
        syrk((UPPER, TRANSPOSED, rank, n, 1.0, root, n, 0.0, capacitance, rank))
        for i in range(rank):
            capacitance[i, i] += diagonal
        half_log_det = invert_cholesky_in_place(capacitance) + (n - rank) * np.log(diagonal) / 2
        trmm((RIGHT, UPPER, FLAG_N, FLAG_N, n, rank, 1.0, capacitance, rank, root, n))
        syrk((UPPER, FLAG_N, n, rank, -1 / diagonal, root, n, 0.0, inverse, n))
        for i in range(n):
            inverse[i, i] += 1 / diagonal
        symv((UPPER, n, 1.0, inverse, n, b, 1, 0.0, w, 1))
    else:
        for i in range(n):
            source, row, w[i] = packed[i * (i + 1) // 2 :], inverse[i], b[i]
            for j in range(i + 1):
                row[j] = 0.0 if abs(source[j]) < 1e-30 * diagonal else source[j]  # subnormal numbers are slow
            row[i] += diagonal
        half_log_det = np.nan if potrf((UPPER, n, inverse, n)) else 0.0
        for i in range(n):
            half_log_det += np.log(inverse[i, i])
        potrs((UPPER, n, 1, inverse, n, w, n))
        trtri((UPPER, FLAG_N, n, inverse, n))
        lauum((UPPER, n, inverse, n))

    value, shift_gradient, b_gradient, c_gradient = np.empty(()), np.empty(()), np.empty(n), np.empty(())
    trace, quadratic_form = 0.0, 0.0
    for i in range(n):
        target, row, scaled_w = packed_gradient[i * (i + 1) // 2 :], inverse[i], weight * w[i]
        for j in range(i + 1):
            target[j] = scaled_w * w[j] - row[j]
        target[i] /= 2
        trace += target[i]
        quadratic_form += b[i] * w[i]
        b_gradient[i] = -scaled_w
    value[()] = -half_log_det - weight * quadratic_form / 2
    shift_gradient[()] = trace
    c_gradient[()] = -quadratic_form / 2
    return value, packed_gradient, shift_gradient, b_gradient, c_gradient
