"""Rewrite the Ops that PyTensor interprets with a Python call per element, which takes seconds on a million rows."""

from collections.abc import Callable

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Apply, FunctionGraph, Variable, node_rewriter
from pytensor.graph.rewriting.basic import in2out
from pytensor.tensor.elemwise import Elemwise

_ARRAY_FORMS: dict[type, Callable[..., Variable]] = {
    ps.Softplus: lambda x: pt.maximum(x, 0) + pt.log1p(pt.exp(-abs(x))),
    ps.Log1mexp: lambda x: pt.switch(x < -np.log(2), pt.log1p(-pt.exp(x)), pt.log(-pt.expm1(x))),
    ps.Clip: lambda x, lower, upper: pt.switch(x < lower, lower, pt.switch(x > upper, upper, x)),
}


@node_rewriter([Elemwise])
def _use_array_form(graph: FunctionGraph, node: Apply) -> list[Variable] | None:
    build_form = _ARRAY_FORMS.get(type(node.op.scalar_op))
    return None if build_form is None else [build_form(*node.inputs).astype(node.outputs[0].dtype)]


ARRAY_FORM_REWRITE = in2out(_use_array_form)
