"""Evaluate a log density at a batch of points with NumPy, without compilation.

This is worthwhile if the expensive part of a graph is one matrix product for the whole batch. An Op opts in by defining
`evaluate_batch(*inputs, outputs)`, which takes arrays with a leading batch axis, of length 1 for data, and returns its
first `outputs` results. This module runs the graph node by node, because the overhead of PyTensor's Python linker is
ten times the cost of a small operation.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from math import prod
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Apply, Constant, Variable, ancestors, rewrite_graph, vectorize_graph
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import Split
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Sum

from ppl_models.compilation.gradient_graph import build_gradient_graph
from ppl_models.compilation.graphs import GraphStructure, cache_by_structure
from ppl_models.utils.arrays import Matrix, Vector
from ppl_models.utils.threads import hold_graph_lock, release_graph_lock

type ArrayFunction = Callable[..., Sequence[Any]]

_UFUNCS: dict[type, np.ufunc] = {ps.Add: np.add, ps.Mul: np.multiply, ps.Sub: np.subtract, ps.TrueDiv: np.true_divide}
_UFUNCS |= {ps.Pow: np.power, ps.Sqr: np.square, ps.Neg: np.negative, ps.Exp: np.exp, ps.Log: np.log}


@dataclass(frozen=True, eq=False)
class BatchedLogDensity:
    """A log density evaluated in batches. Its value is -inf where it or its gradient is not finite."""

    value_and_gradient_function: ArrayFunction
    value_function: ArrayFunction
    shapes: Sequence[tuple[int, ...]]
    arguments: list[np.ndarray]

    def __call__(self, points: Matrix) -> tuple[Vector, Matrix]:
        values, *parameter_gradients = self._call_function(self.value_and_gradient_function, points)
        gradients = np.concatenate([gradient.reshape(len(points), -1) for gradient in parameter_gradients], axis=1)
        return np.where(np.isfinite(values) & np.isfinite(gradients).all(axis=1), values, -np.inf), gradients

    def compute_values(self, points: Matrix) -> Vector:
        (values,) = self._call_function(self.value_function, points)
        return np.where(np.isfinite(values), values, -np.inf)

    def _call_function(self, function: ArrayFunction, points: Matrix) -> Sequence[Any]:
        parameters, end = [], 0
        for shape in self.shapes:
            start, end = end, end + prod(shape)
            parameters.append(points[:, start:end].reshape(len(points), *shape))
        with hold_graph_lock(), np.errstate(all="ignore"):  # `Blockwise.perform` keeps storage on the shared node
            return function(*parameters, *self.arguments)


def build_batched_density(
    structure: GraphStructure, shapes: Sequence[tuple[int, ...]], arguments: list[np.ndarray]
) -> BatchedLogDensity | None:
    """Return the batched log density, or None if no Op in `structure` defines `evaluate_batch`."""
    functions = _build_batched_functions(structure)
    return None if functions is None else BatchedLogDensity(*functions, shapes, arguments)


@cache_by_structure
def _build_batched_functions(structure: GraphStructure) -> tuple[ArrayFunction, ArrayFunction] | None:
    if not any(v.owner and hasattr(v.owner.op, "evaluate_batch") for v in ancestors(structure.outputs)):
        return None
    gradient_graph = build_gradient_graph(structure)
    batches = [pt.tensor(dtype=v.dtype, shape=(None, *v.type.shape)) for v in gradient_graph.parameters]
    outputs = vectorize_graph(gradient_graph.outputs, dict(zip(gradient_graph.parameters, batches, strict=True)))
    for index, batch in enumerate(batches, start=1):
        if outputs[index].ndim < batch.ndim:  # the gradient does not depend on the parameters
            outputs[index] = outputs[index] + pt.zeros_like(batch)
    outputs = rewrite_graph(outputs, include=["canonicalize", "batched_vector_b_solve_to_matrix_b_solve"])
    inputs = [*batches, *gradient_graph.arguments]
    return _build_numpy_function(inputs, outputs), _build_numpy_function(inputs, outputs[:1])


def _build_numpy_function(inputs: list[Variable], outputs: list[Variable]) -> ArrayFunction:
    nodes = list(toposort(outputs))
    used_variables = {*outputs, *(variable for node in nodes for variable in node.inputs)}
    constants = {variable: variable.data for variable in used_variables if isinstance(variable, Constant)}
    steps = [(_build_node_function(node, used_variables), node.inputs, node.outputs) for node in nodes]

    def evaluate_graph(*arrays: np.ndarray) -> list[Any]:
        values = constants | dict(zip(inputs, arrays, strict=True))
        for node_function, node_inputs, node_outputs in steps:
            values.update(
                zip(node_outputs, node_function(*[values[variable] for variable in node_inputs]), strict=False)
            )
        return [values[variable] for variable in outputs]

    return evaluate_graph


def _build_node_function(node: Apply, used_variables: set[Variable]) -> ArrayFunction:
    op = node.op
    if hasattr(getattr(op, "core_op", None), "evaluate_batch"):
        output_count = max(index for index, variable in enumerate(node.outputs, start=1) if variable in used_variables)
        return partial(release_graph_lock()(op.core_op.evaluate_batch), outputs=output_count)
    dtype = getattr(node.outputs[0], "dtype", None)
    if isinstance(op, Elemwise) and dtype == "float64" and (ufunc := _UFUNCS.get(type(op.scalar_op))):
        if ufunc.nin == 1:
            return lambda array: (np.asarray(ufunc(array), dtype),)
        return lambda *arrays: (np.asarray(reduce(ufunc, arrays), dtype),)
    if isinstance(op, Elemwise) and isinstance(op.scalar_op, ps.Switch):
        return lambda *arrays: (np.asarray(np.where(*arrays), dtype),)
    if isinstance(op, Sum):
        return lambda array: (np.asarray(np.add.reduce(array, op.axis, dtype)),)
    if isinstance(split := getattr(op, "core_op", None), Split):  # Blockwise would loop over the batch in Python
        axis = op.batch_ndim(node) + split.axis
        return lambda array, sizes: np.split(array, sizes.flat[: split.len_splits - 1].cumsum(), axis)
    op.prepare_node(node, None, None, "py")

    def perform_node(*arrays: Any) -> list[Any]:
        output_storage = [[None] for _ in node.outputs]
        op.perform(node, arrays, output_storage)
        return [storage[0] for storage in output_storage]

    return perform_node
