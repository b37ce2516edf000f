"""Products of a data matrix and a vector, implemented as explicit loops.

PyTensor computes the product through its wrapper of the general BLAS routine. Compiling that wrapper, once for the log
density and once for the gradient, takes a third of the time of a regression's first fit. Loops unrolled over four rows
are as fast as BLAS.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.mode import Mode
from pytensor.graph import Apply, Constant, FunctionGraph, Op, Variable, node_rewriter
from pytensor.graph.rewriting.basic import in2out
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key
from pytensor.tensor.math import Dot

from ppl_models.compilation.simd_math import compute_source_version
from ppl_models.utils.arrays import Matrix, Vector

_SOURCE_VERSION = compute_source_version(__file__)


@numba_njit(fastmath={"reassoc", "contract"})
def _multiply_matrix_vector(matrix: Matrix, vector: Vector) -> Vector:
    row_count, column_count = matrix.shape
    if len(vector) != column_count:
        raise ValueError
    result = np.empty(row_count)
    for i in range(0, row_count, 4):
        j, k, m = min(i + 1, row_count - 1), min(i + 2, row_count - 1), min(i + 3, row_count - 1)
        a = b = c = d = 0.0
        for column in range(column_count):
            a += matrix[i, column] * vector[column]
            b += matrix[j, column] * vector[column]
            c += matrix[k, column] * vector[column]
            d += matrix[m, column] * vector[column]
        result[i], result[j], result[k], result[m] = a, b, c, d
    return result


@numba_njit(fastmath={"reassoc", "contract"})
def _multiply_transpose_vector(matrix: Matrix, vector: Vector) -> Vector:
    row_count, column_count = matrix.shape
    if len(vector) != row_count:
        raise ValueError
    result = np.empty(column_count)
    for column in range(column_count):
        result[column] = 0.0
    for i in range(0, row_count, 4):
        j, k, m = min(i + 1, row_count - 1), min(i + 2, row_count - 1), min(i + 3, row_count - 1)
        a, b, c, d = vector[i], vector[j] * (j > i), vector[k] * (k > j), vector[m] * (m > k)
        for column in range(column_count):
            result[column] += (
                a * matrix[i, column] + b * matrix[j, column] + c * matrix[k, column] + d * matrix[m, column]
            )
    return result


class MatrixVectorProduct(Op):
    __props__ = ("transposed",)

    def __init__(self, transposed: bool) -> None:
        self.transposed = transposed

    def make_node(self, matrix: Variable, vector: Variable) -> Apply:
        return Apply(self, [matrix, vector], [pt.tensor(dtype="float64", shape=(matrix.type.shape[self.transposed],))])

    def infer_shape(self, node: Apply, shapes: Any) -> list[Any]:
        return [(shapes[0][self.transposed],)]

    def perform(self, node: Apply, inputs: Any, storage: Any) -> None:
        storage[0][0] = (inputs[0].T if self.transposed else inputs[0]) @ inputs[1]


@register_funcify_default_op_cache_key(MatrixVectorProduct)
def _get_numba_implementation(op: MatrixVectorProduct, node: Apply, **_: Any) -> tuple[Any, int]:
    return _multiply_transpose_vector if op.transposed else _multiply_matrix_vector, _SOURCE_VERSION


def _build_product(matrix: Variable, vector: Variable, transposed: bool) -> Variable | None:
    """Build the product, or return None unless `matrix` is a float64 graph input or its transpose.

    Only graph inputs are known to be C-contiguous.
    """
    if matrix.owner and getattr(matrix.owner.op, "is_matrix_transpose", False):
        matrix, transposed = matrix.owner.inputs[0], not transposed
    is_float64_input = (
        matrix.owner is None and not isinstance(matrix, Constant) and matrix.dtype == vector.dtype == "float64"
    )
    return MatrixVectorProduct(transposed)(matrix, vector) if is_float64_input else None


@node_rewriter([Dot])
def _rewrite_dot(graph: FunctionGraph, node: Apply) -> list[Variable] | None:
    left, right = node.inputs
    if right.broadcastable[1] and (product := _build_product(left, right.squeeze(1), False)) is not None:
        return [product[:, None]]
    if left.broadcastable[0] and (product := _build_product(right, left.squeeze(0), True)) is not None:
        return [product[None]]
    return None


def add_matrix_vector_rewrite(mode: Mode) -> Mode:
    """Return `mode` with the rewrite, placed before the last pass that cancels the inserted and squeezed axes."""
    return mode.register((in2out(_rewrite_dot), 1.9))
