"""Split a PyTensor graph into its structure and its data, so that compiled code is reused across data sets."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.distributions.truncated import TruncatedRV
from pytensor.compile import SharedVariable
from pytensor.compile.mode import Mode, get_mode
from pytensor.conditional.op import IfElse, LazyIfElse
from pytensor.graph import Constant, Variable, ancestors, clone_replace, graph_replace, rewrite_graph, vectorize_graph
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan
from pytensor.tensor.basic import Alloc, ARange, Nonzero, Split
from pytensor.tensor.extra_ops import Repeat, Unique
from pytensor.tensor.shape import Reshape, Shape, Shape_i
from pytensor.tensor.subtensor import AdvancedIncSubtensor, AdvancedSubtensor, IncSubtensor, Subtensor
from pytensor.tensor.type import DenseTensorType

from ppl_models.compilation.array_forms import ARRAY_FORM_REWRITE
from ppl_models.compilation.custom_ops import compute_state_key, iter_custom_ops
from ppl_models.compilation.disk_cache import ensure_writable_compile_directory, install_numba_cache_guards
from ppl_models.utils.arrays import Array
from ppl_models.utils.threads import hold_graph_lock

ensure_writable_compile_directory()

MAX_CACHED_STRUCTURES = 128
_MAX_SHAPE_LENGTH = 8  # shorter integer constants may be shapes or axes, which must be known at compile time
_UNBATCHABLE_OPS = IfElse, LazyIfElse, Scan, Nonzero, Unique, ARange
# The integer and boolean inputs of these Ops, after the first input, can determine a shape.
_SHAPE_DETERMINING_OPS = Subtensor, IncSubtensor, AdvancedSubtensor, AdvancedIncSubtensor, Alloc, Reshape, Repeat, Split


@dataclass(frozen=True)
class GraphStructure:
    """A graph without its data. Two structures are equal if the same code computes both."""

    key: Hashable
    inputs: list[Variable] = field(compare=False)
    data_inputs: list[Variable] = field(compare=False)
    outputs: list[Variable] = field(compare=False)


def split_graph(
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    tunable_constants: Iterable[Variable] = (),
    *,
    literal_constants: bool = False,
) -> tuple[GraphStructure, list[np.ndarray]]:
    """Return the graph's structure and the current values of its data inputs, which are not copied.

    Shared variables, constant arrays and `tunable_constants` are data inputs. Other constants are part of the
    structure, as are constant arrays if `literal_constants` is True.
    """
    tunable_constants = set(tunable_constants)
    indices = {variable: index for index, variable in enumerate(inputs)}
    key: list[Hashable] = [variable.type for variable in inputs]
    data_inputs: list[Variable] = []

    def register_variable(variable: Variable) -> int:
        if variable not in indices:
            indices[variable] = len(indices)
            if variable in tunable_constants or (
                _is_data(variable) and not (literal_constants and isinstance(variable, Constant))
            ):
                data_inputs.append(variable)
                key.append(("slot", variable.type))
            else:
                key.append(_compute_literal_key(variable))
        return indices[variable]

    for node in toposort(outputs, blockers=inputs):
        key.append((node.op, tuple(map(register_variable, node.inputs)), tuple(output.type for output in node.outputs)))
        key.extend(map(compute_state_key, iter_custom_ops(node.op)))
        for output in node.outputs:
            indices.setdefault(output, len(indices))
    key.append(tuple(map(register_variable, outputs)))
    data = [
        np.asarray(variable.data if isinstance(variable, Constant) else variable.get_value(borrow=True))
        for variable in data_inputs
    ]
    return GraphStructure(tuple(key), list(inputs), data_inputs, list(outputs)), data


def _is_data(variable: Variable) -> bool:
    if not isinstance(variable.type, DenseTensorType):
        return False
    if isinstance(variable, Constant):
        return bool(variable.data.size > (1 if variable.data.dtype.kind == "f" else _MAX_SHAPE_LENGTH))
    return isinstance(variable, SharedVariable)


def _compute_literal_key(variable: Variable) -> Hashable:
    if not isinstance(variable, Constant):
        # A non-array shared variable gets a unique key, as its value may change.
        return object()
    if isinstance(variable.data, np.ndarray):
        return variable.type, variable.data.tobytes()
    return variable.type, variable.signature()


def clone_structure(structure: GraphStructure) -> tuple[list[Variable], list[Variable], list[Variable]]:
    """Clone `structure` with new input variables, and return (inputs, data inputs, outputs)."""
    originals = [*structure.inputs, *structure.data_inputs]
    clones = [variable.type() for variable in originals]
    outputs = clone_replace(structure.outputs, dict(zip(originals, clones, strict=True)))
    input_count = len(structure.inputs)
    return clones[:input_count], clones[input_count:], outputs


def cache_by_structure[Code](compile_structure: Callable[[GraphStructure], Code]) -> Callable[[GraphStructure], Code]:
    """Memoise `compile_structure` by `structure.key`, without keeping the first model's data alive."""

    @lru_cache(MAX_CACHED_STRUCTURES)
    def get_cache_entry(key: Hashable) -> list[Code]:
        return []

    @hold_graph_lock()
    def get_or_compile(structure: GraphStructure) -> Code:
        compiled = get_cache_entry(structure.key)
        if not compiled:
            compiled.append(compile_structure(structure))
        return compiled[0]

    return get_or_compile


def has_scan(outputs: Sequence[Variable]) -> bool:
    return any(v.owner and isinstance(getattr(v.owner.op, "core_op", v.owner.op), Scan) for v in ancestors(outputs))


def select_interpreter_mode(outputs: Sequence[Variable]) -> Mode:
    """Return the NumPy mode, or the Numba mode if the graph has a scan, whose steps would each cost a Python call."""
    if not has_scan(outputs):
        return get_mode("FAST_COMPILE")
    install_numba_cache_guards()
    return get_mode("NUMBA")


@hold_graph_lock()
def build_interpreted_function(
    inputs: Sequence[Variable], outputs: Sequence[Variable], mode: Mode | None = None
) -> Any:
    """Build a thread-safe function evaluated by NumPy. It builds in milliseconds and is fast on large arrays."""
    # Import this first: importing it with `cxx` unset would disable the C backend's VM for the whole process.
    import_module("pytensor.link.c.cvm")
    with pytensor.config.change_flags(cxx=""):  # otherwise each Op of an inner graph is compiled as C++
        function = pytensor.function(
            inputs, outputs, mode or select_interpreter_mode(outputs), on_unused_input="ignore"
        )

    @hold_graph_lock()
    def call_function(*arrays: Any) -> Any:
        return function(*arrays)

    return call_function


@cache_by_structure
def build_structure_interpreter(structure: GraphStructure) -> Any:
    """Return a NumPy function of the structure's inputs and then its data. It never compiles, even a scan."""
    inputs, data_inputs, outputs = clone_structure(structure)
    return build_interpreted_function([*inputs, *data_inputs], outputs, get_mode("FAST_COMPILE"))


def map_draws(function: Callable[..., Sequence[Any]], arrays: Sequence[Array], data: Sequence[Any] = ()) -> list[Array]:
    """Call `function(*draw, *data)` for each draw along the first axis of `arrays`, and stack each of its results."""
    results = [function(*map(np.asarray, draw), *data) for draw in zip(*arrays, strict=True)]
    columns = list(zip(*results, strict=True))
    for index, column in enumerate(columns):
        if len(shapes := sorted({np.shape(value) for value in column})) > 1:
            raise VaryingShapeError(index, shapes)
    return [np.stack(column) for column in columns]


class VaryingShapeError(ValueError):
    """The output at `output_index` has different `shapes` in different draws."""

    def __init__(self, output_index: int, shapes: list[tuple[int, ...]]) -> None:
        super().__init__(output_index, shapes)
        self.output_index, self.shapes = output_index, shapes


def _is_batchable(inputs: list[Variable], outputs: list[Variable]) -> bool:
    """Return whether every draw runs the same operations on arrays of the same shapes, as vectorisation assumes."""
    input_dependent = set(inputs)
    for node in toposort(outputs):
        if isinstance(node.op, (Shape, Shape_i)) or input_dependent.isdisjoint(node.inputs):
            continue
        if isinstance(node.op, _UNBATCHABLE_OPS) or any(iter_custom_ops(node.op)):
            return False
        if isinstance(node.op, _SHAPE_DETERMINING_OPS) and any(
            variable in input_dependent and not getattr(variable, "dtype", "").startswith("float")
            for variable in node.inputs[1:]
        ):
            return False
        input_dependent.update(node.outputs)
    return True


@cache_by_structure
def _vectorise_structure(structure: GraphStructure) -> Any:
    inputs, data_inputs, outputs = clone_structure(structure)
    # Named dims cannot be batched.
    outputs = rewrite_graph(outputs, include=["lower_xtensor", "canonicalize"], custom_rewrite=ARRAY_FORM_REWRITE)
    get_unbatched_function = cache(lambda: build_interpreted_function([*inputs, *data_inputs], outputs))

    def call_for_each_draw(*arrays: Any) -> list[Array]:
        return map_draws(get_unbatched_function(), arrays[: len(inputs)], arrays[len(inputs) :])

    if not _is_batchable(inputs, outputs):
        return call_for_each_draw
    batches = [pt.tensor(dtype=variable.dtype, shape=(None, *variable.type.shape)) for variable in inputs]
    function = build_interpreted_function(
        [*batches, *data_inputs], vectorize_graph(outputs, dict(zip(inputs, batches, strict=True)))
    )

    def call_batched(*arrays: Any) -> list[Array]:
        try:
            return function(*arrays)
        except ValueError:  # vectorising can lose a broadcastable axis, as in the density of `pm.ZeroSumNormal`
            return call_for_each_draw(*arrays)

    return call_batched


def build_batched_function(
    inputs: Sequence[Variable], outputs: Sequence[Variable], tunable_constants: Iterable[Variable] = ()
) -> Callable[..., list[Array]]:
    """Build a function that evaluates the graph on arrays with an additional leading batch axis."""
    return bind_batched_function(*split_graph(inputs, outputs, tunable_constants))


def bind_batched_function(structure: GraphStructure, data: list[np.ndarray]) -> Callable[..., list[Array]]:
    function, output_ndims = _vectorise_structure(structure), [output.ndim for output in structure.outputs]

    def call_with_data(*arrays: Array) -> list[Array]:
        with np.errstate(all="ignore"):
            results = function(*arrays, *data)
        return [
            result if result.ndim > ndim else np.repeat(result[None], len(arrays[0]), axis=0)
            for result, ndim in zip(results, output_ndims, strict=True)
        ]

    return call_with_data


def to_plain_tensor(variable: Variable) -> Variable:
    """Drop the named dimensions of a `pymc.dims` variable."""
    return pt.as_tensor(variable, allow_xtensor_conversion=True)


def replace_with_plain_inputs(values: list[Variable], outputs: list[Variable]) -> tuple[list[Variable], list[Variable]]:
    """Rewrite `outputs` in terms of plain float64 tensors in place of `values`, and return (inputs, outputs)."""
    plain_inputs = [
        v
        if v.dtype == "float64" and isinstance(v.type, pt.TensorType)
        else pt.tensor(dtype="float64", shape=v.type.shape)
        for v in values
    ]
    replacements = {
        v: v.type.filter_variable(p.astype(v.dtype)) for v, p in zip(values, plain_inputs, strict=True) if v is not p
    }
    outputs = [to_plain_tensor(output) for output in outputs]
    return plain_inputs, graph_replace(outputs, replacements, strict=False) if replacements else outputs


def find_hyperparameters(random_variables: Iterable[Variable]) -> list[Variable]:
    """Return the constant parameters of scalar distributions, except a literal 0 or 1, which rewrites eliminate."""
    hyperparameters = []
    for variable in random_variables:
        op = variable.owner.op
        # Without a signature, `dist_params` cannot identify the parameters.
        has_signature = getattr(op, "extended_signature", "") is not None
        if isinstance(op, TruncatedRV):  # its inputs are a generator, a size, the base's parameters and the bounds
            hyperparameters += [
                v for v in variable.owner.inputs if isinstance(v, pt.TensorConstant) and v.dtype == "float64"
            ]
        elif getattr(op, "ndim_supp", None) == 0 and hasattr(op, "dist_params") and has_signature:
            for parameter in op.dist_params(variable.owner):
                while parameter.owner is not None and len(parameter.owner.inputs) == 1:
                    parameter = parameter.owner.inputs[0]
                if isinstance(parameter, pt.TensorConstant) and (
                    parameter.dtype == "float64" or not np.isin(parameter.data, (0, 1)).all()
                ):
                    hyperparameters.append(parameter)
    return hyperparameters
