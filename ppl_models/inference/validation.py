"""Detect and report errors that prevent fitting a user's model, before compiling it."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph import Variable, ancestors, rewrite_graph
from pytensor.graph.traversal import toposort
from pytensor.scalar import Cast
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.subtensor import AdvancedIncSubtensor, AdvancedSubtensor

from ppl_models.compilation.graphs import (
    GraphStructure,
    build_interpreted_function,
    cache_by_structure,
    clone_structure,
    find_hyperparameters,
    has_scan,
    split_graph,
    to_plain_tensor,
)
from ppl_models.compilation.tracing import derive_cached
from ppl_models.inference.initial_points import compute_initial_values, iter_initial_points, iter_prior_points

# With more data elements than this, or with a scan, interpreting the graph could take longer than compiling it.
_MAX_INTERPRETED_ELEMENTS = 10**5
_INDEXING_OPS = AdvancedSubtensor, AdvancedIncSubtensor


def validate_model(model: pm.Model) -> None:
    """Raise a `ValueError` that names the variable, if the model cannot be fitted or its results cannot be labelled."""
    _validate_variable_names(model)
    _validate_integer_observations(model)
    _validate_initial_log_density(model)


def _validate_variable_names(model: pm.Model) -> None:
    for variable in model.free_RVs + model.deterministics:
        if variable.name in ("chain", "draw"):
            raise ValueError(
                f"The variable '{variable.name}' has the name of a dimension of the posterior, whose dimensions are "
                "'chain' and 'draw'. Rename the variable."
            )


def _validate_integer_observations(model: pm.Model) -> None:
    """Raise if a discrete variable has fractional observations, which PyMC would truncate to integers."""
    for rv in model.observed_RVs:
        node = model.rvs_to_values[rv].owner
        if node is None or not isinstance(getattr(node.op, "scalar_op", None), Cast) or rv.dtype.startswith("float"):
            continue
        values = _evaluate_structure(*split_graph([], node.inputs), [])[0].ravel()
        if (is_fractional := values != np.round(values)).any():
            index = int(is_fractional.argmax())
            raise ValueError(
                f"'{rv.name}' has a discrete distribution, but {is_fractional.sum():,} of its {len(values):,} "
                f"observations are not whole numbers (first: {values[index]:g} at index {index}). Pass whole "
                "numbers, or use a continuous distribution."
            )


def _validate_initial_log_density(model: pm.Model) -> None:
    initial_values, variables = compute_initial_values(model), model.basic_RVs + model.potentials
    get_terms = cache(lambda: [to_plain_tensor(term).sum() for term in model.logp(variables, sum=False)])
    points = (
        [np.asarray(point[rv.name], model.rvs_to_values[rv].dtype) for rv in model.free_RVs]
        for point in iter_initial_points(initial_values, lambda rng: iter_prior_points(model, rng))
    )
    first_point = next(points)
    ((structure, data),) = derive_cached(
        model, "terms", lambda: [split_graph(model.value_vars, get_terms(), find_hyperparameters(model.basic_RVs))]
    )
    if has_scan(structure.outputs) or sum(array.size for array in data) > _MAX_INTERPRETED_ELEMENTS:
        terms = get_terms()
        # Compiled code checks neither indices nor shapes, so validate those even when the full evaluation is skipped.
        _validate_operand_shapes(model, variables, terms, first_point)
        indexed_variables = [
            v for v in ancestors(terms) if v.owner and isinstance(v.owner.op, _INDEXING_OPS) and not has_scan([v])
        ]
        _evaluate_structure(*split_graph(model.value_vars, indexed_variables), first_point)
        return
    for point in chain([first_point], points):
        with suppress(Exception):  # an Op may raise outside its domain; if no point is finite, it raises again below
            if np.isfinite(_evaluate_structure(structure, data, point)).all():
                return
    _validate_operand_shapes(model, variables, get_terms(), first_point)
    for variable, value in zip(variables, _evaluate_structure(structure, data, first_point), strict=True):
        if not np.isfinite(value):
            raise ValueError(
                f"The log density of '{variable.name}' is {float(value)} at the model's initial point. Look for a "
                "negative sd, inf in the data, or data outside its distribution's support. Run `model.debug()` for "
                "details."
            )


def _validate_operand_shapes(
    model: pm.Model, variables: list[Variable], terms: list[Variable], point: list[np.ndarray]
) -> None:
    """Compare the operands of each elementwise operation and matrix product, by shape inference alone."""
    pairs = {pair: variable for variable, term in zip(variables, terms, strict=True) for pair in _iter_operands(term)}
    operands = list(dict.fromkeys(operand for pair in pairs for operand, _ in pair))
    structure, data = split_graph(model.value_vars, [operand.shape for operand in operands])
    try:
        shapes = dict(zip(operands, _compile_shape_function(structure)(*point, *data), strict=True))
    except ValueError, AssertionError, IndexError:  # a shape depends on values that cannot be computed
        return
    for ((left, left_axis), (right, right_axis)), variable in pairs.items():
        if shapes[left][left_axis] != shapes[right][right_axis]:
            formatted_shapes = [
                f"{tuple(shapes[v].tolist())}{f' ({v.name!r})' if v.name else ''}" for v in (left, right)
            ]
            raise ValueError(
                f"The log density of '{variable.name}' combines arrays of shapes "
                f"{' and '.join(formatted_shapes)}, which do not match. Give the observations and every "
                "`pm.Data` that they depend on the same number of rows, and each coefficient vector one entry for "
                "each column."
            ) from None


def _iter_operands(term: Variable) -> Iterator[tuple[tuple[Variable, int], tuple[Variable, int]]]:
    """Yield the pairs of (operand, axis) whose lengths must be equal, in topological order."""
    for node in toposort([term]):
        if isinstance(getattr(node.op, "core_op", node.op), Dot):
            yield (node.inputs[0], -1), (node.inputs[1], -2)
        elif isinstance(node.op, Elemwise):
            for axis in range(node.outputs[0].ndim):
                non_broadcast = [(operand, axis) for operand in node.inputs if operand.type.shape[axis] != 1]
                yield from ((non_broadcast[0], other) for other in non_broadcast[1:])


@cache_by_structure
def _compile_shape_function(structure: GraphStructure) -> Any:
    inputs, data_inputs, outputs = clone_structure(structure)
    return build_interpreted_function(
        [*inputs, *data_inputs], rewrite_graph(outputs, include=["lower_xtensor", "ShapeOpt", "canonicalize"])
    )


def _evaluate_structure(structure: GraphStructure, data: list[np.ndarray], point: list[Any]) -> list[np.ndarray]:
    try:
        with np.errstate(all="ignore"):
            return _build_structure_interpreter(structure)(*point, *data)
    except IndexError as error:
        raise ValueError(
            f"The model uses an index that is out of range: {str(error).splitlines()[0]}. Number groups from 0, "
            "as pd.factorize does, and give the variable an entry for each."
        ) from None


@cache_by_structure
def _build_structure_interpreter(structure: GraphStructure) -> Any:
    inputs, data_inputs, outputs = clone_structure(structure)
    outputs = rewrite_graph(
        outputs, include=["lower_xtensor", "canonicalize", "stabilize", "local_check_parameter_to_ninf_switch"]
    )
    return build_interpreted_function([*inputs, *data_inputs], outputs)
