"""A term of a log density that one Numba function computes, together with its gradient.

The function is compiled once and shared by all models that use it. It compiles much faster than the many small
operations that PyTensor would derive.
"""

from collections.abc import Callable, Sequence
from functools import cache
from inspect import getfile, unwrap
from pathlib import Path
from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, Op, Variable
from pytensor.link.numba.dispatch.basic import register_funcify_default_op_cache_key

from ppl_models.compilation.simd_math import compute_source_version
from ppl_models.utils.arrays import Array

jit_compile = numba.njit(
    cache=True, nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy", no_cfunc_wrapper=True
)
"""The decorator for the function of a `NumbaTerm`. Use explicit loops, as array expressions are slow to compile."""

_FUNCTION_REGISTRY: dict[str, Callable[..., Any]] = {}


def register_function(function: Callable[..., Any]) -> str:
    """Return the name of `function`, which is a stable cache key for an Op that wraps it."""
    _FUNCTION_REGISTRY[name := f"{function.__module__}.{function.__name__}"] = function
    return name


def call_registered_function(name: str, inputs: Sequence[Array]) -> Any:
    function: Any = _FUNCTION_REGISTRY[name]
    arrays = tuple(np.require(array, requirements=["C", "W"]) for array in inputs)
    if (named_count := function.py_func.__code__.co_argcount) == len(arrays):
        return function(*arrays)
    # Numba types `*args` differently in a call from Python, and would compile the function a second time.
    array_types = [numba.typeof(array) for array in arrays]
    signature = *array_types[:named_count], numba.types.StarArgTuple.from_types(array_types[named_count:])
    return function.compile(signature)(*arrays[:named_count], arrays[named_count:])


class NumbaTerm(Op):
    """An Op that wraps `function`, whose arguments are `parameter_count` parameter arrays followed by the data.

    `function` returns the value of the term and its gradient with respect to each parameter array.
    """

    __props__ = ("function_name", "parameter_count")

    def __init__(self, function: Callable[..., Any], parameter_count: int) -> None:
        self.function_name, self.parameter_count = register_function(function), parameter_count

    def build_value(self, *inputs: Variable) -> Variable:
        return self(*inputs)[0]

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, inputs, [pt.dscalar(), *(variable.type() for variable in inputs[: self.parameter_count])])

    def infer_shape(self, node: Apply, shapes: Sequence[Any]) -> list[Any]:
        return [(), *shapes[: self.parameter_count]]

    def perform(self, node: Apply, inputs: Sequence[Array], storage: list[list[Any]]) -> None:
        for output_storage, result in zip(storage, call_registered_function(self.function_name, inputs), strict=True):
            output_storage[0] = result

    def pullback(self, inputs: Sequence[Variable], outputs: Sequence[Variable], cotangents: Sequence[Any]) -> list[Any]:
        if not all(isinstance(cotangent.type, DisconnectedType) for cotangent in cotangents[1:]):
            raise NotImplementedError(f"{self.function_name} has no second derivative.")
        gradients = [cotangents[0] * gradient for gradient in outputs[1:]]
        return gradients + [
            grad_not_implemented(self, index, inputs[index]) for index in range(self.parameter_count, len(inputs))
        ]


@register_funcify_default_op_cache_key(NumbaTerm)
def get_numba_implementation(op: Any, node: Apply, **_: Any) -> tuple[Any, int]:
    return _FUNCTION_REGISTRY[op.function_name], _compute_function_version(op.function_name)


@cache
def _compute_function_version(name: str) -> int:
    return compute_source_version(getfile(unwrap(_FUNCTION_REGISTRY[name])), Path(__file__).with_name("lapack.py"))
