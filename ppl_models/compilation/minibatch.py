"""Build and compile a model's log density on a subset of its rows.

The row indices are extra float inputs of the graph, after the parameters. The compiled function therefore gathers the
rows itself, at a cost that is independent of the row count, and one compilation serves every batch size.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.data import MinibatchOp
from pytensor.graph import Apply, Variable, ancestors, clone_replace

from ppl_models.compilation.gradient_graph import build_gradient_graph, evaluate_each_point
from ppl_models.compilation.graphs import (
    GraphStructure,
    build_interpreted_function,
    find_hyperparameters,
    replace_with_plain_inputs,
    split_graph,
)
from ppl_models.compilation.verification import Evaluator, LogDensityVerifier
from ppl_models.utils.arrays import Matrix, Vector
from ppl_models.utils.threads import hold_graph_lock

_VERIFICATION_POINT_COUNT = 10


@dataclass(frozen=True, eq=False)
class MinibatchGraph:
    """A log density with one vector of row indices for each table, whose sizes the last two fields give."""

    structure: GraphStructure
    data: list[np.ndarray]
    row_counts: list[int]
    batch_sizes: list[int]


def find_minibatch_nodes(variables: Sequence[Variable]) -> list[Apply]:
    """Return the calls of `pm.Minibatch` that `variables` depend on, in a deterministic order."""
    return list(dict.fromkeys(v.owner for v in ancestors(variables) if v.owner and isinstance(v.owner.op, MinibatchOp)))


@hold_graph_lock()
def trace_row_subsample(model: pm.Model, row_variables: Sequence[Variable], batch_size: int) -> MinibatchGraph:
    """Return the log density of `model` on `batch_size` of the rows of its `pm.Data` variables `row_variables`."""
    indices, row_count = pt.dvector(), len(row_variables[0].get_value(borrow=True))
    weight = pt.cast(row_variables[0].shape[0], "float64") / indices.shape[0]
    log_likelihood = _gather_rows(model.logp(model.observed_RVs), {v: (v, indices) for v in row_variables})
    log_density = model.logp(model.free_RVs + model.potentials) + weight * log_likelihood
    return MinibatchGraph(*_split_log_density(model, log_density, [indices]), [row_count], [batch_size])


@hold_graph_lock()
def trace_pymc_minibatches(model: pm.Model) -> MinibatchGraph:
    """Return the log density of a model that uses `pm.Minibatch`, whose `total_size` already scales the likelihood."""
    log_density = model.logp()
    nodes = find_minibatch_nodes([log_density])
    indices = [pt.dvector() for _ in nodes]
    sources = {
        batch: (table, node_indices)
        for node, node_indices in zip(nodes, indices, strict=True)
        for table, batch in zip(node.inputs, node.outputs[:-1], strict=False)  # the last output is a generator
    }
    lengths = [variable.shape[0] for node in nodes for variable in (node.inputs[0], node.outputs[0])]
    sizes = [int(length) for length in build_interpreted_function([], lengths)()]
    graph = _split_log_density(model, _gather_rows(log_density, sources), indices)
    return MinibatchGraph(*graph, sizes[::2], sizes[1::2])


def _gather_rows(output: Variable, sources: Mapping[Variable, tuple[Variable, Variable]]) -> Variable:
    """Replace each key of `sources` in the graph of `output` by the rows of its (table, indices)."""
    placeholders = {variable: variable.type() for variable in sources}
    # In two passes, because a key may be its own table.
    return clone_replace(
        clone_replace(output, placeholders),
        {
            placeholders[variable]: variable.type.filter_variable(table[indices.astype("int64")])
            for variable, (table, indices) in sources.items()
        },
    )


def _split_log_density(
    model: pm.Model, log_density: Variable, indices: list[Variable]
) -> tuple[GraphStructure, list[np.ndarray]]:
    inputs, outputs = replace_with_plain_inputs(model.value_vars, [log_density])
    return split_graph([*inputs, *indices], outputs, find_hyperparameters(model.basic_RVs))


@hold_graph_lock()
def compile_minibatch_graph(
    graph: MinibatchGraph, shapes: Sequence[tuple[int, ...]], initial_point: Vector, step_scale: Vector
) -> Callable[[Matrix, np.ndarray], tuple[Vector, Matrix]]:
    """Return a function of points and the concatenated row indices, which gives the log densities and gradients.

    If the graph fails compilation or verification, NumPy interprets it.
    """
    from numba import NumbaError  # imported lazily, as Numba is slow to load

    from ppl_models.compilation.native import NativeLogDensity

    size, input_shapes = len(initial_point), [*shapes, *((batch_size,) for batch_size in graph.batch_sizes)]
    row_counts = np.repeat(graph.row_counts, graph.batch_sizes)

    def iter_verification_points() -> Iterator[Vector]:
        rng = np.random.default_rng(0)
        for _ in range(_VERIFICATION_POINT_COUNT):
            # Adding 0.5 keeps each index unchanged when the verifier perturbs its last bits.
            yield np.concatenate(
                [initial_point + step_scale * rng.uniform(-1, 1, size), rng.integers(row_counts) + 0.5]
            )

    input_scale = np.concatenate([step_scale, np.ones(len(row_counts))])
    verifier = LogDensityVerifier(graph.structure, input_shapes, graph.data, input_scale, iter_verification_points)
    native: Evaluator | None = None
    with suppress(NumbaError):
        arguments = build_gradient_graph(graph.structure).prepare_arguments(graph.data)
        candidate = NativeLogDensity(graph.structure, input_shapes, arguments)
        native = candidate if verifier.verify_evaluator(candidate, candidate.graph_function) else None
    evaluate = native or _build_interpreted_evaluator(graph, input_shapes)

    def evaluate_on_rows(points: Matrix, row_indices: np.ndarray) -> tuple[Vector, Matrix]:
        inputs = np.empty((len(points), size + len(row_indices)))
        inputs[:, :size], inputs[:, size:] = points, row_indices
        values, gradients = evaluate(inputs)
        return values, gradients[:, :size]

    return evaluate_on_rows


def _build_interpreted_evaluator(graph: MinibatchGraph, shapes: Sequence[tuple[int, ...]]) -> Evaluator:
    gradient_graph = build_gradient_graph(graph.structure)
    function = build_interpreted_function(gradient_graph.reference_inputs, gradient_graph.reference_outputs)
    return partial(evaluate_each_point, lambda *arrays: function(*arrays, *graph.data), shapes)
