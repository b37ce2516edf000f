"""Invert unit lower-triangular matrices. PyTensor's batched linear algebra takes minutes to compile for this.

Each matrix is stored as its elements below the diagonal, packed by rows, so a stack has shape (K, d(d - 1) / 2).
"""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from pytensor.graph import Apply, Op, Variable

from ppl_models.compilation.numba_ops import register_funcify_default_op_cache_key
from ppl_models.compilation.simd_math import compute_source_version
from ppl_models.utils.arrays import Matrix

_SOURCE_VERSION = compute_source_version(__file__)


@numba.njit(cache=True)
def _invert_unit_triangular(packed: Matrix) -> Matrix:
    """Invert each matrix by forward substitution."""
    size, inverse = int((2 * packed.shape[1]) ** 0.5) + 1, np.zeros(packed.shape)
    for k in range(len(packed)):
        for j in range(size):
            row_start = j * (j - 1) // 2
            for m in range(j):
                inverse[k, row_start + m] -= packed[k, row_start + m]
                for n in range(m):
                    inverse[k, row_start + n] -= packed[k, row_start + m] * inverse[k, m * (m - 1) // 2 + n]
    return inverse


@numba.njit(cache=True)
def _pull_back_gradient(packed: Matrix, inverse: Matrix, cotangent: Matrix) -> Matrix:
    """Compute the gradient in `packed` by running the loops of `_invert_unit_triangular` in reverse."""
    size, gradient, adjoint = int((2 * packed.shape[1]) ** 0.5) + 1, np.zeros(packed.shape), np.zeros(packed.shape)
    for k in range(len(packed)):
        for j in range(size - 1, 0, -1):
            row_start = j * (j - 1) // 2
            for m in range(j):
                adjoint[k, row_start + m] += cotangent[k, row_start + m]
                gradient[k, row_start + m] = -adjoint[k, row_start + m]
                for n in range(m):
                    gradient[k, row_start + m] -= adjoint[k, row_start + n] * inverse[k, m * (m - 1) // 2 + n]
                    adjoint[k, m * (m - 1) // 2 + n] -= adjoint[k, row_start + n] * packed[k, row_start + m]
    return gradient


class UnitTriangularInverse(Op):
    """With one input, computes its inverse. With that input, its inverse and a cotangent, computes the gradient."""

    __props__ = ()

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, inputs, [inputs[0].type()])

    def infer_shape(self, node: Apply, shapes: Sequence[Any]) -> list[Any]:
        return [shapes[0]]

    def perform(self, node: Apply, inputs: Sequence[Matrix], storage: list[list[Any]]) -> None:
        storage[0][0] = _get_numba_implementation(self, node)[0](*inputs)

    def pullback(self, inputs: Sequence[Variable], outputs: Sequence[Variable], cotangents: Sequence[Any]) -> list[Any]:
        (packed,) = inputs
        return [self(packed, outputs[0], cotangents[0])]


@register_funcify_default_op_cache_key(UnitTriangularInverse)
def _get_numba_implementation(op: UnitTriangularInverse, node: Apply, **_: Any) -> tuple[Any, int]:
    return (
        (_invert_unit_triangular, _SOURCE_VERSION)
        if len(node.inputs) == 1
        else (_pull_back_gradient, _SOURCE_VERSION + 1)
    )
