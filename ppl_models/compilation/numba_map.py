"""A function of vectors that one Numba function computes, and whose gradient another computes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, Op, Variable
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key
from pytensor.tensor.extra_ops import CpuContiguous, cpu_contiguous

from ppl_models.compilation.numba_term import call_registered_function, get_numba_implementation, register_function
from ppl_models.utils.arrays import Array


class NumbaMap(Op):
    """An Op that wraps `function`, whose arguments are `parameter_count` vectors followed by the data.

    `function` returns `output_count` vectors, and then `residual_count` more for the gradient. `pullback_function`
    takes the same arguments, those residuals and the outputs' cotangents, and returns the parameters' cotangents.
    """

    __props__ = ("function_name", "pullback_name", "parameter_count", "output_count", "residual_count")

    def __init__(
        self,
        function: Callable[..., Any],
        pullback_function: Callable[..., Any] | None,
        parameter_count: int,
        output_count: int,
        residual_count: int = 0,
    ) -> None:
        self.function_name = register_function(function)
        self.pullback_name = pullback_function and register_function(pullback_function)
        self.parameter_count, self.output_count, self.residual_count = parameter_count, output_count, residual_count
        self._pullback_op = pullback_function and NumbaMap(pullback_function, None, 0, parameter_count)

    def make_node(self, *inputs: Variable) -> Apply:
        # Numba would compile `function` a second time for a vector that it does not know to be contiguous.
        inputs = tuple(cpu_contiguous(v) if _may_be_strided(v) else v for v in inputs)
        return Apply(self, inputs, [pt.dvector() for _ in range(self.output_count + self.residual_count)])

    def perform(self, node: Apply, inputs: Sequence[Array], storage: list[list[Any]]) -> None:
        for cell, result in zip(storage, call_registered_function(self.function_name, inputs), strict=True):
            cell[0] = np.asarray(result)

    def pullback(self, inputs: Sequence[Variable], outputs: Sequence[Variable], cotangents: Sequence[Any]) -> list[Any]:
        if self._pullback_op is None:
            raise NotImplementedError(f"{self.function_name} has no derivative.")
        cotangents = [
            pt.zeros_like(output) if isinstance(cotangent.type, DisconnectedType) else cotangent
            for output, cotangent in zip(outputs[: self.output_count], cotangents, strict=False)
        ]
        gradients = self._pullback_op(*inputs, *outputs[self.output_count :], *cotangents, return_list=True)
        return [*gradients, *(grad_not_implemented(self, j, inputs[j]) for j in range(len(gradients), len(inputs)))]


def _may_be_strided(variable: Variable) -> bool:
    return variable.owner is not None and not isinstance(variable.owner.op, CpuContiguous | NumbaMap)


@register_funcify_default_op_cache_key(CpuContiguous)
def _get_contiguous_function(op: CpuContiguous, node: Apply, **_: Any) -> Any:
    return numba_njit(lambda array: np.ascontiguousarray(array))


register_funcify_default_op_cache_key(NumbaMap)(get_numba_implementation)
