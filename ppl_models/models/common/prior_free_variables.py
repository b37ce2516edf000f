"""Free variables that add no prior term, for an optimised graph that computes their log priors itself."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.abstract import MeasurableOp, _logprob
from pymc.logprob.transforms import SimplexTransform, Transform
from pytensor.compile import SharedVariable
from pytensor.graph import Apply, Op, Variable, clone_replace, graph_inputs

from ppl_models.compilation.numba_term import NumbaTerm, jit_compile
from ppl_models.models.common.data_variables import add_data_variable
from ppl_models.utils.arrays import Array, Matrix, Vector


class _PriorFreeOp(MeasurableOp, Op):
    """A variable with zero log density that, unlike `pm.Flat`, inference methods do not treat as an improper prior.

    Its inputs are its transform's data, since PyMC lets a transform depend only on the variable's own inputs.
    """

    # Without `variable_name`, PyTensor would merge two ops that have the same inputs.
    __props__ = ("variable_name", "output_type")

    def __init__(self, variable_name: str, output_type: pt.TensorType) -> None:
        self.variable_name, self.output_type = variable_name, output_type

    def make_node(self, *data: Variable) -> Apply:
        return Apply(self, data, [self.output_type()])

    def perform(self, *_: Any) -> None:
        raise NotImplementedError("Cannot draw from an optimised graph: its free variables have no prior.")


@_logprob.register(_PriorFreeOp)
def _build_zero_logp(*_: Any, **__: Any) -> Variable:
    return pt.zeros(())


class _GraphTransform(Transform):
    """A transform defined by the graph `result`, whose `inputs` are the unconstrained value followed by the data."""

    name = "restated"

    def __init__(self, inputs: list[Variable], result: Variable, log_jacobian: Variable) -> None:
        self.inputs, self.result, self.log_jacobian = inputs, result, log_jacobian

    def forward(self, value: Variable, *data: Variable) -> Variable:
        raise NotImplementedError("An optimised graph has no forward transform. Use the family's `get_initial_values`.")

    def backward(self, value: Variable, *data: Variable) -> Variable:
        return clone_replace(self.result, dict(zip(self.inputs, (value, *data), strict=True)))

    def log_jac_det(self, value: Variable, *data: Variable) -> Variable:
        return self.log_jacobian


def add_prior_free_variable(
    name: str, ndim: int, transform: Transform | None = None, log_jacobian: Callable[[Variable], Any] = lambda _: 0.0
) -> Variable:
    """Add a free variable and return its unconstrained value, which has no static shape for a compiler to depend on.

    `transform` may contain the model's data. `log_jacobian` replaces its log-Jacobian with a form that compiles faster.
    """
    model = pm.modelcontext(None)
    value = pt.tensor(f"{name}_coordinates", dtype="float64", shape=(None,) * ndim)
    constrained_value = transform.backward(value) if transform else value
    data = [root for root in graph_inputs([constrained_value]) if isinstance(root, SharedVariable)]
    variable = _PriorFreeOp(name, constrained_value.type)(*data)
    variable.name = name
    model.free_RVs.append(variable)
    graph_transform = _GraphTransform([value, *data], constrained_value, log_jacobian(value)) if transform else None
    model.create_value_var(variable, transform=graph_transform, default_transform=None, value_var=value)
    model.add_named_variable(variable)
    return value


def add_simplex_variable(name: str, weight_count: int) -> Variable:
    """Add weights that sum to 1, and return their logits."""
    exponents = add_data_variable(f"{name}_jacobian", [*np.ones(weight_count), np.log(weight_count)])
    return add_prior_free_variable(
        name, 1, SimplexTransform(), lambda logits: NumbaTerm(compute_simplex_term, 1).build_value(logits, exponents)
    )


@jit_compile
def compute_simplex_term(logits: Vector, exponents: Vector) -> tuple[Array, Vector]:
    """Return `exponents[-1]` + Σ exponents × log weights, and its gradient with respect to `logits`.

    `logits` follows PyMC's convention: the omitted last logit is minus the sum of the others.
    """
    value, gradient, logit_count = np.zeros(()), np.zeros(logits.shape), len(logits)
    last_logit, normaliser, exponent_sum = 0.0, 0.0, exponents[logit_count]
    for k in range(logit_count):
        last_logit -= logits[k]
        normaliser += np.exp(logits[k])
        exponent_sum += exponents[k]
    normaliser += np.exp(last_logit)
    value[()] = exponents[logit_count + 1] + exponents[logit_count] * last_logit - exponent_sum * np.log(normaliser)
    for k in range(logit_count):
        value[()] += exponents[k] * logits[k]
        gradient[k] = (
            exponents[k] - exponents[logit_count] - exponent_sum * (np.exp(logits[k]) - np.exp(last_logit)) / normaliser
        )
    return value, gradient


def add_coefficient_table(name: str, *coefficients: Any) -> Variable:
    return add_data_variable(name, np.array(np.broadcast_arrays(*coefficients), order="C"))


def build_separable_term(
    name: str, x: Variable, *, offset: Any = 0, slope: Any = 0, softplus: Any = 0, exp: Any = 0
) -> Variable:
    """Return Σ offset + slope x - softplus log(1 + eˣ) - exp eˣ. The coefficients broadcast to the shape of `x`."""
    return NumbaTerm(_compute_separable_term, 1).build_value(
        x, add_coefficient_table(name, offset, slope, softplus, exp)
    )


def add_unconstrained_matrix(name: str, transform: Transform, **log_jacobian: Any) -> Variable:
    """Add a 2-D free variable. `log_jacobian` holds the `build_separable_term` coefficients of its log-Jacobian."""
    return add_prior_free_variable(
        name, 2, transform, lambda value: build_separable_term(f"{name}_jacobian", value, **log_jacobian)
    )


@jit_compile
def _compute_separable_term(x: Matrix, table: Array) -> tuple[Array, Matrix]:
    """Return Σ a + b x - c log(1 + eˣ) - d eˣ and its gradient, where `table` is (a, b, c, d).

    This form covers Beta densities on the logit scale and Gamma densities on the log scale.
    """
    value, gradient = np.zeros(()), np.zeros(x.shape)
    for k in range(x.shape[0]):
        for j in range(x.shape[1]):
            x_kj, c, d = x[k, j], table[2, k, j], table[3, k, j]
            term, gradient[k, j] = table[0, k, j] + table[1, k, j] * x_kj, table[1, k, j]
            if c != 0:
                exp_neg_abs = np.exp(-abs(x_kj))
                term -= c * (max(x_kj, 0.0) + np.log1p(exp_neg_abs))
                gradient[k, j] -= c * (1.0 if x_kj > 0 else exp_neg_abs) / (1 + exp_neg_abs)
            if d != 0:
                term -= d * np.exp(x_kj)
                gradient[k, j] -= d * np.exp(x_kj)
            value[()] += term
    return value, gradient
