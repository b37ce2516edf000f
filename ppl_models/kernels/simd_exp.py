"""exp(x) for x ≤ 0 as a PyTensor operation whose loop is vectorised with SIMD instructions.

Numba's exp is a scalar library call, and a kernel evaluates it once for each pair of rows.
"""

from collections.abc import Sequence
from typing import Any

import numba
import pytensor.tensor as pt
from pytensor.scalar import Exp
from pytensor.tensor.elemwise import Elemwise

from ppl_models.compilation.numba_ops import register_funcify_and_cache_key
from ppl_models.compilation.simd_math import compute_source_version, exp

_EXP_UNDERFLOW_THRESHOLD = -300.0  # results below exp(-300) are set to 0, to avoid slow subnormal products


class _ExpOfNegative(Exp):
    name = "exp_of_negative"

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        return [cotangents[0] * outputs[0]]


class _SimdTensorNamespace:
    """`pytensor.tensor` with `exp` replaced by the SIMD version, for kernel formulas, whose exponents are ≤ 0."""

    exp = Elemwise(_ExpOfNegative())

    def __getattr__(self, name: str) -> Any:
        return getattr(pt, name)


simd_tensor_namespace = _SimdTensorNamespace()


@numba.njit(fastmath={"contract"}, error_model="numpy", forceinline=True, no_cpython_wrapper=True)
def _compute_exp_of_negative(x: float) -> float:
    return (
        0.0 if x <= _EXP_UNDERFLOW_THRESHOLD else exp(_EXP_UNDERFLOW_THRESHOLD if x <= _EXP_UNDERFLOW_THRESHOLD else x)
    )


@register_funcify_and_cache_key(_ExpOfNegative)
def _get_numba_function(op: _ExpOfNegative, node: Any, **_: Any) -> tuple[Any, str]:
    return _compute_exp_of_negative, f"exp_of_negative_{compute_source_version(__file__)}"
