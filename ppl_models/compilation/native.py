"""Compile a log density and its gradient to one C function, which Python and nutpie both call.

The function reads its data and the shapes of its parameters from an address table, so it can be reused for any data set
with the same graph structure. It evaluates any number of points in one call, optionally applying the affine map x =
origin + factor z to each.
"""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from pytensor.compile.mode import get_mode
from pytensor.graph.traversal import toposort

from ppl_models.compilation.c_interface import (
    C_FUNCTION_TYPE,
    FAILED,
    INTERRUPTED,
    LOG_DENSITY_SIGNATURE,
    SUCCEEDED,
    call_log_density,
    to_double_pointer,
)
from ppl_models.compilation.disk_cache import install_numba_cache_guards
from ppl_models.compilation.gradient_graph import build_gradient_graph
from ppl_models.compilation.graph_adapter import compile_graph_adapter
from ppl_models.compilation.graphs import GraphStructure, cache_by_structure
from ppl_models.compilation.indexing_rewrites import SPLIT_REWRITE
from ppl_models.compilation.matrix_vector import add_matrix_vector_rewrite
from ppl_models.compilation.numba_linker import compile_graph
from ppl_models.compilation.numba_map import NumbaMap
from ppl_models.compilation.simd_rewrites import add_simd_rewrite, has_simd_candidate
from ppl_models.utils.arrays import Array, Matrix, Vector
from ppl_models.utils.garbage_collection import pause_garbage_collection
from ppl_models.utils.progress import report_progress
from ppl_models.utils.threads import release_graph_lock

# Header: point count; column count of `factor` (0: none, 1: diagonal); the addresses of `origin`, of `factor` and of
# the graph's adapter.
_TABLE_HEADER_LENGTH = 5
# The row count from which SIMD exp and log save more time in a fit than they take to compile.
_SIMD_ROW_THRESHOLD = 400
_BEFORE_SPECIALISATION = 1.8  # a position in PyTensor's sequence of rewrites

install_numba_cache_guards()


@numba.cfunc(LOG_DENSITY_SIGNATURE, cache=True, fastmath={"reassoc", "contract"}, error_model="numpy")
def _evaluate_points(unsigned_size: int, points: Any, gradients: Any, values: Any, table: Any) -> int:
    """The C function of every model, which applies the affine map around a call of the graph."""
    size, column_count, status = np.int64(unsigned_size), table[1], SUCCEEDED
    origin, factor, work = to_double_pointer(table[2]), to_double_pointer(table[3]), np.empty(2 * size + 1)
    for n in range(table[0]):
        work_address, start = np.int64(work.ctypes.data), n * size  # read in the loop, to keep `work` alive
        x, slope = to_double_pointer(work_address), to_double_pointer(work_address + 8 * size)
        if column_count > 1:
            for i in range(size):
                total = origin[i]
                for j in range(size):
                    total += factor[i * size + j] * points[start + j]
                x[i] = total
        else:
            for i in range(size):
                x[i] = origin[i] + factor[i] * points[start + i] if column_count else points[start + i]

        outcome = call_log_density(table[4], size, x, slope, work_address + 16 * size, table)
        if outcome == INTERRUPTED:
            return INTERRUPTED

        if column_count > 1:
            for i in range(size):
                gradients[start + i] = 0.0
            for i in range(size):
                weight = slope[i]
                for j in range(size):
                    gradients[start + j] += factor[i * size + j] * weight
        else:
            for i in range(size):
                gradients[start + i] = slope[i] * factor[i] if column_count else slope[i]
        total = values[n] = work[2 * size]
        for i in range(size):
            if outcome == FAILED:
                gradients[start + i] = np.nan
            total += gradients[start + i]
        if not np.isfinite(total):
            values[n], status = -np.inf, FAILED
    return status


def _compile_structure(structure: GraphStructure, mode: Any) -> Any:
    report_progress("Compiling the model")
    with pause_garbage_collection():
        graph = build_gradient_graph(structure)
        inputs = [*graph.parameters, *graph.arguments]
        mode = add_matrix_vector_rewrite(mode).register((SPLIT_REWRITE, _BEFORE_SPECIALISATION))
        compiled = compile_graph(inputs, graph.inlined_outputs, mode)
        return compile_graph_adapter(compiled, len(graph.parameters), _TABLE_HEADER_LENGTH)


_compile_without_simd = cache_by_structure(lambda structure: _compile_structure(structure, get_mode("NUMBA")))
_compile_with_simd = cache_by_structure(
    lambda structure: _compile_structure(structure, add_simd_rewrite(get_mode("NUMBA")))
)


@cache_by_structure
def _find_row_arguments(structure: GraphStructure) -> list[int]:
    """Return the indices of the arguments that may have a value for each row: vectors that no `NumbaMap` takes."""
    graph = build_gradient_graph(structure)
    kernel_inputs = {v for node in toposort(graph.outputs) if isinstance(node.op, NumbaMap) for v in node.inputs}
    return [index for index, v in enumerate(graph.arguments) if v.ndim == 1 and v not in kernel_inputs]


class NativeLogDensity:
    """The compiled code of a graph structure, bound to one data set. It keeps the arrays in its address table alive."""

    address: int = _evaluate_points.address
    _call_c_function = staticmethod(C_FUNCTION_TYPE(address))

    def __init__(
        self, structure: GraphStructure, shapes: Sequence[tuple[int, ...]], arguments: list[np.ndarray]
    ) -> None:
        has_many_rows = any(len(arguments[index]) >= _SIMD_ROW_THRESHOLD for index in _find_row_arguments(structure))
        compile_function = (
            _compile_with_simd
            if has_many_rows and has_simd_candidate(build_gradient_graph(structure).inlined_outputs)
            else _compile_without_simd
        )
        self.graph_function, self._arguments = compile_function(structure), arguments
        table_entries, offset = [1, 0, 0, 0, self.graph_function.address], 0
        for shape in shapes:
            table_entries += [offset, *shape]
            offset += 8 * int(np.prod(shape))
        for argument in self._arguments:
            table_entries += [argument.ctypes.data, *argument.shape]
        self._address_table = np.array(table_entries, dtype=np.int64)

    def build_address_table(self, origin: Vector, factor: Array) -> np.ndarray:
        """Return an address table for evaluating one point z per call, at x = `origin` + `factor` z.

        Both arrays must be C-contiguous, and the caller must keep them alive while the table is in use.
        """
        table = self._address_table.copy()
        table[1:4] = factor.size // len(origin), origin.ctypes.data, factor.ctypes.data
        return table

    def __call__(self, points: Matrix) -> tuple[Vector, Matrix]:
        """Return the log density and gradient at each row of `points`. If either is not finite, the value is -inf."""
        points = np.ascontiguousarray(points, dtype=np.float64)
        values, gradients, table = np.empty(len(points)), np.empty(points.shape), self._address_table.copy()
        table[0] = len(points)
        addresses = [array.ctypes.data for array in (points, gradients, values, table)]
        try:
            with release_graph_lock():
                self._call_c_function(points.shape[1], *addresses)
        except SystemError as error:  # ctypes wraps the exception that the adapter left set
            raise error.__cause__ or error from None
        return values, gradients
