"""Squared distances between pairs of rows with per-column length scales, without a (pairs, columns) array."""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import grad_not_implemented
from pytensor.graph import Apply, Op, Variable

from ppl_models.compilation.numba_ops import register_funcify_default_op_cache_key
from ppl_models.compilation.simd_math import compute_source_version
from ppl_models.kernels.pairs import BroadcastPairs, FactoredLengthScale
from ppl_models.kernels.simd_exp import simd_tensor_namespace
from ppl_models.utils.arrays import Matrix, Vector

_compile_with_numba = numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")


class IndexedPairs(BroadcastPairs):
    """The pairs (`rows[left_index[p]]`, `rows[right_index[p]]`) for each p, in PyTensor."""

    def __init__(self, rows: Variable, left_index: Variable, right_index: Variable) -> None:
        super().__init__(rows[left_index], rows[right_index], simd_tensor_namespace)
        self.rows, self.indices = rows, (left_index, right_index)

    def select_columns(self, columns: list[int]) -> BroadcastPairs:
        return (
            super().select_columns(columns) if len(columns) == 1 else IndexedPairs(self.rows[:, columns], *self.indices)
        )

    def compute_squared_distance(self, length_scale: Any) -> Any:
        if isinstance(length_scale, FactoredLengthScale) or length_scale.ndim == 0:
            return super().compute_squared_distance(length_scale)
        return SquaredDifferenceProduct(transposed=False)(self.rows, *self.indices, length_scale**-2.0)


class SquaredDifferenceProduct(Op):
    """S v or, if `transposed`, S'v, where S[p, j] = (rows[left_index[p], j] - rows[right_index[p], j])²."""

    __props__ = ("transposed",)

    def __init__(self, transposed: bool) -> None:
        self.transposed = transposed

    def make_node(self, rows: Variable, left_index: Variable, right_index: Variable, vector: Variable) -> Apply:
        return Apply(self, [rows, left_index, right_index, vector], [pt.dvector()])

    def infer_shape(self, node: Apply, shapes: Sequence[Any]) -> list[Any]:
        return [(shapes[0][1] if self.transposed else shapes[1][0],)]

    def perform(self, node: Apply, inputs: Sequence[Any], storage: list[list[Any]]) -> None:
        function = _multiply_vector_transposed if self.transposed else _multiply_vector
        storage[0][0] = function(*(np.require(array, requirements=["C", "W"]) for array in inputs))

    def pullback(self, inputs: Sequence[Variable], outputs: Sequence[Variable], cotangents: Sequence[Any]) -> list[Any]:
        gradient = SquaredDifferenceProduct(not self.transposed)(*inputs[:3], cotangents[0])
        return [*(grad_not_implemented(self, index, inputs[index]) for index in range(3)), gradient]


@_compile_with_numba
def _multiply_vector(rows: Matrix, left_index: np.ndarray, right_index: np.ndarray, vector: Vector) -> Vector:
    result = np.empty(len(left_index))
    for pair in range(len(result)):
        left, right, total = left_index[pair], right_index[pair], 0.0
        for column in range(rows.shape[1]):
            difference = rows[left, column] - rows[right, column]
            total += difference * difference * vector[column]
        result[pair] = total
    return result


@_compile_with_numba
def _multiply_vector_transposed(
    rows: Matrix, left_index: np.ndarray, right_index: np.ndarray, vector: Vector
) -> Vector:
    result = np.zeros(rows.shape[1])
    for pair in range(len(left_index)):
        left, right, weight = left_index[pair], right_index[pair], vector[pair]
        for column in range(rows.shape[1]):
            difference = rows[left, column] - rows[right, column]
            result[column] += difference * difference * weight
    return result


@register_funcify_default_op_cache_key(SquaredDifferenceProduct)
def _get_numba_function(op: SquaredDifferenceProduct, node: Apply, **_: Any) -> tuple[Any, int]:
    return _multiply_vector_transposed if op.transposed else _multiply_vector, compute_source_version(__file__)
