"""Build one graph for a log density and its gradient, with the data-only subgraphs factored out for precomputation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad
from pytensor.gradient import NullTypeGradError
from pytensor.graph import Constant, Variable, ancestors, clone_replace, graph_replace, rewrite_graph
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot
from pytensor.tensor.type import DenseTensorType

from ppl_models.compilation.graphs import (
    GraphStructure,
    build_interpreted_function,
    cache_by_structure,
    clone_structure,
    has_scan,
)
from ppl_models.compilation.indexing_rewrites import SCALAR_INDEX_REWRITE
from ppl_models.utils.arrays import Matrix, Vector


@dataclass(frozen=True)
class GradientGraph:
    """`outputs` are the log density and its gradient with respect to each of `parameters`.

    `prepare_arguments` computes the values of `arguments` from the data. `reference_outputs` are the same quantities as
    functions of `reference_inputs`: the parameters, followed by the raw data.
    """

    parameters: list[Variable]
    arguments: list[Variable]
    outputs: list[Variable]
    prepare_arguments: Callable[[Sequence[np.ndarray]], list[np.ndarray]]
    reference_inputs: list[Variable]
    reference_outputs: list[Variable]

    @cached_property
    def inlined_outputs(self) -> list[Variable]:
        """`outputs` for compilation, with each Op that defines `build_inline_outputs` replaced by that graph."""
        outputs = self.outputs
        while node := next((node for node in toposort(outputs) if hasattr(node.op, "build_inline_outputs")), None):
            replacements = zip(node.outputs, node.op.build_inline_outputs(*node.inputs), strict=True)
            outputs = graph_replace(
                outputs, {old: old.type.filter_variable(new) for old, new in replacements}, strict=False
            )
        return outputs


@cache_by_structure
def build_gradient_graph(structure: GraphStructure) -> GradientGraph:
    """Differentiate `structure`, whose inputs are the parameters and whose only output is the log density."""
    parameters, data_inputs, (log_density,) = clone_structure(structure)
    rewrites = ["lower_xtensor", "canonicalize", "stabilize", "local_check_parameter_to_ninf_switch"]
    log_density = rewrite_graph(log_density, include=rewrites, custom_rewrite=SCALAR_INDEX_REWRITE)
    if has_scan([log_density]):
        log_density = rewrite_pregrad(log_density)  # as PyMC does: this also stabilises the body of a scan
    outputs = [log_density, *_build_gradients(log_density, parameters)]
    outputs = rewrite_graph(outputs, include=["canonicalize", "stabilize"])

    data_terms = _find_data_only_variables(outputs, parameters)
    design_matrices = _find_design_matrices(outputs[0])
    arguments = [(term.T if term in design_matrices else term).type() for term in data_terms]
    compute_data_terms = build_interpreted_function(
        data_inputs, [term for term in data_terms if term.owner is not None]
    )
    data_indices = [data_inputs.index(term) if term.owner is None else None for term in data_terms]

    def prepare_arguments(data: Sequence[np.ndarray]) -> list[np.ndarray]:
        with np.errstate(all="ignore"):
            results = iter(compute_data_terms(*data))
        values = [next(results) if index is None else data[index] for index in data_indices]
        # Compiled code reads raw memory as the declared dtype, and an Op may return another.
        return [
            np.asarray(value.T if term in design_matrices else value, dtype=term.dtype, order="C")
            for value, term in zip(values, data_terms, strict=True)
        ]

    replacements = {t: a.T if t in design_matrices else a for t, a in zip(data_terms, arguments, strict=True)}
    prepared_outputs = clone_replace(outputs, replacements)
    return GradientGraph(
        parameters, arguments, prepared_outputs, prepare_arguments, [*parameters, *data_inputs], outputs
    )


def _build_gradients(log_density: Variable, parameters: list[Variable]) -> list[Variable]:
    try:
        return pt.grad(log_density, parameters, disconnected_inputs="ignore")
    except (NotImplementedError, NullTypeGradError) as error:
        raise ValueError(
            f"The model's log density has no gradient, and every method here needs one. PyTensor reports: "
            f"{str(error).strip().rstrip('.')}. Give that Op a `pullback` method, or use pm.sample, which has "
            "gradient-free samplers."
        ) from error


def evaluate_each_point(
    function: Callable[..., Sequence[Any]], shapes: Sequence[tuple[int, ...]], points: Matrix
) -> tuple[Vector, Matrix]:
    """Evaluate `function`, which maps parameter arrays of `shapes` to [log density, *gradients], at each point.

    As in compiled code, the log density is -inf where `function` raises or a result is not finite.
    """
    values, gradients = np.full(len(points), -np.inf), np.full(points.shape, np.nan)
    offsets = np.cumsum([prod(shape) for shape in shapes])[:-1]
    for index, point in enumerate(points):
        arrays = [segment.reshape(shape) for segment, shape in zip(np.split(point, offsets), shapes, strict=True)]
        try:
            with np.errstate(all="ignore"):
                value, *gradient_segments = function(*arrays)
        except Exception:  # an Op may raise anything outside its domain
            continue
        gradients[index] = np.concatenate([np.ravel(segment) for segment in gradient_segments])
        if np.isfinite(value) and np.isfinite(gradients[index]).all():
            values[index] = value
    return values, gradients


def _find_design_matrices(log_density: Variable) -> set[Variable]:
    """Return each X of a product `X @ vector`. It is stored by column, which is 5 times faster if it has few."""
    products = [node for node in toposort([log_density]) if isinstance(node.op, Dot)]
    return {node.inputs[0] for node in products if node.inputs[1].broadcastable[1]}


def _find_data_only_variables(outputs: list[Variable], parameters: list[Variable]) -> list[Variable]:
    """Return the outputs of the maximal data-only subgraphs, which are computed once per fit and not per gradient."""
    parameter_dependent = set(parameters)
    for node in toposort(outputs):
        if parameter_dependent.intersection(node.inputs):
            parameter_dependent.update(node.outputs)

    def is_kept_in_graph(variable: Variable) -> bool:
        """Return whether `variable` is not precomputed. Views and shapes cost nothing and help the compiler."""
        if variable in parameter_dependent or not isinstance(variable.type, DenseTensorType):
            return True
        if all(isinstance(root, Constant) for root in ancestors([variable]) if root.owner is None):
            return True
        if variable.owner and isinstance(variable.owner.op, CumOp) and not variable.dtype.startswith("float"):
            return True  # it returns int64, which a cast to its declared dtype (bool, int8, ...) could truncate
        is_shape_like = variable.dtype == "int64" and variable.ndim < 2 and variable.type.shape != (None,)
        return variable.owner is not None and (is_shape_like or isinstance(variable.owner.op, (DimShuffle, Alloc)))

    data_only, visited, pending = [], set(), list(outputs)
    while pending:
        variable = pending.pop()
        if variable not in visited:
            visited.add(variable)
            if not is_kept_in_graph(variable):
                data_only.append(variable)
            elif variable.owner is not None:
                pending.extend(variable.owner.inputs)
    return data_only
