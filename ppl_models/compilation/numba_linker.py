"""Compile a PyTensor graph to one Numba function, which is cached on disk."""

import warnings
from collections.abc import Sequence
from functools import lru_cache
from typing import Any
from unittest.mock import patch

import pytensor
from numba import NumbaError, NumbaWarning
from numba.extending import register_jitable
from numba.np import arrayobj
from pytensor.compile.mode import Mode
from pytensor.graph import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS, compile_numba_function_src
from pytensor.link.numba.dispatch import basic
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.type_other import NoneTypeT

from ppl_models.compilation.custom_ops import iter_custom_ops

_MAX_CACHED_OPS = 10_000


def compile_graph(inputs: Sequence[Variable], outputs: Sequence[Variable], mode: Mode) -> Any:
    """Return Numba's `CompileResult` for C-contiguous `inputs`. Its results may alias the inputs or each other.

    A graph is not cached if it has a user-defined Op with a Numba implementation, which PyTensor keys by its
    `__props__` alone.
    """
    default_implementation = basic.numba_funcify.dispatch(object)
    is_cacheable = pytensor.config.numba__cache and all(
        basic.numba_funcify.dispatch(type(op)) is default_implementation
        for node in toposort(outputs)
        for op in iter_custom_ops(node.op)
    )
    with (
        pytensor.config.change_flags(numba__cache=is_cacheable),
        patch.object(basic, "numba_funcify_ensure_cache", _get_op_function),
        patch.object(arrayobj, "raise_with_shape_context", _raise_shape_error),
        warnings.catch_warnings(action="ignore", category=NumbaWarning),  # about uncacheable graphs and performance
    ):
        borrowed_outputs = [pytensor.Out(output, borrow=True) for output in outputs]
        graph = pytensor.function(inputs, borrowed_outputs, mode=mode, on_unused_input="ignore").maker.fgraph
        if len(graph.inputs) > len(inputs):
            raise NumbaError("The graph has a shared variable that is not a dense array.")
        function, key = basic.numba_funcify_and_cache_key(graph, squeeze_output=False)
        if key is not None:
            python_function = function.py_func
            # Numba names a cache file after the source file, which PyTensor names at random.
            python_function.__code__ = python_function.__code__.replace(co_filename="<graph>")
            CACHED_SRC_FUNCTIONS[python_function] = f"{key}_fastmath{int(pytensor.config.numba__fastmath)}"
            function.enable_caching()
        argument_types = tuple(basic.get_numba_type(variable.type, "C") for variable in inputs)
        function.compile(argument_types)
        return function.overloads[argument_types]


def _get_op_function(op: Any, node: Apply | None = None, **options: Any) -> tuple[Any, str | None]:
    """Share each Op's code in memory. PyTensor wraps it in a function cached on disk, which it then compiles too."""
    if not pytensor.config.numba__cache:
        return basic.numba_funcify(op, node=node, **options), None
    function, key = basic.numba_funcify_and_cache_key(op, node=node, **options)
    if isinstance(op, SpecifyShape) and node is not None:
        function = _build_shape_check(node)
    if key is None or node is None:
        return function, key
    # PyTensor's key leaves out whatever the arguments' types determine.
    types = tuple(variable.type for variable in node.inputs), tuple(variable.type for variable in node.outputs)
    return _get_cache_entry(key, types, function.__name__, pytensor.config.numba__fastmath).setdefault(0, function), key


@lru_cache(_MAX_CACHED_OPS)
def _get_cache_entry(*key: Any) -> dict[int, Any]:
    return {}


# The next two replace versions whose error messages format the shapes, which takes two seconds to compile.


def _build_shape_check(node: Apply) -> Any:
    lengths = [f"length_{axis}" for axis in range(len(node.inputs) - 1)]
    checks = [
        f"assert x.shape[{axis}] == {length}"
        for axis, (length, variable) in enumerate(zip(lengths, node.inputs[1:], strict=True))
        if not isinstance(variable.type, NoneTypeT)
    ]
    source = f"def specify_shape(x, {', '.join(lengths)}): {'; '.join([*checks, 'return x'])}"
    return basic.numba_njit(compile_numba_function_src(source, "specify_shape", {"__name__": __name__}))


@register_jitable
def _raise_shape_error(source_shape: Any, target_shape: Any) -> None:
    raise ValueError("The shapes in a slice assignment do not match.")
