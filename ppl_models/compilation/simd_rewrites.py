"""Rewrite each elementwise exp and log as a separate SIMD loop, and separate the scatter-adds that follow them.

These functions dominate the cost of a gradient in count and classification models with many rows. PyTensor fuses them
into a loop that also gathers or scatter-adds by group index, which LLVM does not vectorise.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.mode import Mode
from pytensor.graph import Apply, FunctionGraph, Op, Variable, ancestors, node_rewriter
from pytensor.graph.rewriting.basic import in2out
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.subtensor import AdvancedIncSubtensor

from ppl_models.compilation.simd_math import compute_source_version, exp, log, log1p


def _build_array_kernel(function: Any) -> Any:
    @numba_njit(error_model="numpy", fastmath={"contract"})
    def apply_elementwise(array: Any) -> Any:
        source, result = array.ravel(), np.empty(array.shape)
        target = result.ravel()
        for i in range(len(source)):
            target[i] = function(source[i])
        return result

    return apply_elementwise


_SIMD_KERNELS = {
    name: _build_array_kernel(function)
    for name, function in {"exp": exp, "log": log, "log1p": log1p, "copy": np.positive}.items()
}


class SimdElemwise(Op):
    """Applies the function `name`, a key of `_SIMD_KERNELS`, elementwise."""

    __props__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name

    def make_node(self, x: Variable) -> Apply:
        return Apply(self, [x], [x.type()])

    def perform(self, node: Apply, inputs: Any, storage: Any) -> None:
        storage[0][0] = getattr(np, self.name)(inputs[0])


@register_funcify_and_cache_key(SimdElemwise)
def _get_numba_implementation(op: SimdElemwise, node: Apply, **_: Any) -> tuple[Any, str]:
    return _SIMD_KERNELS[op.name], f"{op.name}{compute_source_version(__file__)}"


_exp, _log, _log1p, _copy = map(SimdElemwise, _SIMD_KERNELS)


def _build_exp_negative_abs(x: Variable) -> Variable:
    """Build exp(-|x|), with the same graph for x and -x so that it is computed only once."""
    while x.owner and x.owner.op == pt.neg:
        x = x.owner.inputs[0]
    return _exp(-abs(x))


_REPLACEMENTS: dict[type, Callable[[Variable], Variable]] = {
    ps.Exp: _exp,
    ps.Log: _log,
    ps.Log1p: _log1p,
    ps.Softplus: lambda x: pt.maximum(x, 0.0) + _log1p(_build_exp_negative_abs(x)),
    ps.Sigmoid: lambda x: pt.switch(x >= 0, 1.0, _build_exp_negative_abs(x)) / (1 + _build_exp_negative_abs(x)),
}


def _is_simd_candidate(node: Apply | None) -> bool:
    if node is None or type(getattr(node.op, "scalar_op", None)) not in _REPLACEMENTS:
        return False
    return node.inputs[0].dtype == "float64" and not all(node.inputs[0].broadcastable)


def has_simd_candidate(outputs: list[Variable]) -> bool:
    return any(_is_simd_candidate(variable.owner) for variable in ancestors(outputs))


@node_rewriter([Elemwise])
def _rewrite_elemwise(graph: FunctionGraph, node: Apply) -> list[Variable] | None:
    return [_REPLACEMENTS[type(node.op.scalar_op)](node.inputs[0])] if _is_simd_candidate(node) else None


@node_rewriter([AdvancedIncSubtensor])
def _separate_scatter(graph: FunctionGraph, node: Apply) -> list[Variable] | None:
    """Copy the scattered values, so that the loop that computes them is vectorised and has no branches."""
    target, values, *indices = node.inputs
    if values.dtype != "float64" or not any(
        isinstance(variable.owner.op, SimdElemwise) for variable in ancestors([values]) if variable.owner
    ):
        return None
    return [node.op(target, _copy(values), *indices)]


def add_simd_rewrite(mode: Mode) -> Mode:
    """Return `mode` with the SIMD rewrite, placed after the rewrites that match exp and log and before loop fusion."""
    return mode.register(
        (in2out(_rewrite_elemwise, ignore_newtrees=True), 47), (in2out(_separate_scatter, ignore_newtrees=True), 47.5)
    )
