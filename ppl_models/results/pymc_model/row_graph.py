"""An observed variable as a function of the parameters and of its `pm.Data`, for any number of rows."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.graph import Constant, Variable, ancestors, rewrite_graph
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.random.basic import CategoricalRV
from pytensor.tensor.random.op import RandomVariable, RNGConsumerOp
from pytensor.tensor.shape import Shape, Shape_i

from ppl_models.compilation.graphs import build_interpreted_function, to_plain_tensor
from ppl_models.core.posterior import Draws
from ppl_models.inference.deterministics import evaluate_at_draws
from ppl_models.results.pymc_model.means import QUADRATURE_RULE, build_mean_term
from ppl_models.utils.arrays import Array, count_draws
from ppl_models.utils.threads import hold_graph_lock

_LOG_DENSITY_REWRITES = ["canonicalize", "stabilize", "local_check_parameter_to_ninf_switch"]
_BITWISE_OPS = ps.AND, ps.OR, ps.XOR, ps.Invert
_SIMULATED_VALUE_COUNT, _MIN_REPLICATES, _MAX_REPLICATES = 20_000, 16, 256  # for each draw's simulated mean


@dataclass(frozen=True, eq=False)
class RowValues:
    """The inputs of a `RowGraph`. `data` has each `pm.Data`, and each other observed variable, by name."""

    row_count: int
    data: Mapping[str, np.ndarray]
    draws: Draws


class RowGraph:
    """A private copy of the graph of `model[name]`. The variables `redrawn_names` are sampled for each row.

    `training_data` has the values of `RowValues.data`, and `shapes` has the training shape of every random variable.
    """

    @hold_graph_lock()
    def __init__(
        self,
        model: pm.Model,
        name: str,
        training_data: Mapping[str, np.ndarray],
        shapes: Mapping[str, tuple[int, ...]],
        redrawn_names: Collection[str] = (),
    ) -> None:
        self._shape, self._row_count = shapes[name], pytensor.shared(np.int64(1))
        self._probability = pytensor.shared(np.float64(0.5))
        self._inputs: dict[str, Variable] = {}
        self._data: dict[str, Any] = {}
        row_count = self._shape[0] if self._shape else None
        row_data = [data for data in model.data_vars if training_data[data.name].shape[:1] == (row_count,)]
        replacements = _freeze_row_summaries(model[name], row_data, row_count)
        quantities = _find_integer_quantities(model[name], model.data_vars)
        for dims in (model.named_vars_to_dims.get(v.name, ()) for v in (model[name], *row_data)):
            replacements |= {model.dim_lengths[dim]: self._row_count for dim in dims[:1] if dim}
        for variable in (*model.data_vars, *model.basic_RVs):
            if variable.name != name and variable.name not in redrawn_names:
                dtype = "float64" if variable in quantities else variable.dtype
                replacements[variable] = self._create_input(
                    variable, training_data.get(variable.name), dtype, row_count
                )

        resized = {model[resized_name]: shapes[resized_name] for resized_name in (*redrawn_names, name)}
        for node in toposort([model[name]], blockers=replacements):
            inputs = [replacements.get(variable, variable) for variable in node.inputs]
            if node.outputs[0] not in replacements:
                clone = node.clone_with_new_inputs(inputs, strict=False)
                if isinstance(node.op, pm.SymbolicRandomVariable):
                    clone.inputs = inputs  # `make_node` wraps them in their old shapes, which prevents resizing
                for old, new in zip(node.outputs, clone.outputs, strict=True):
                    replacements[old] = self._resize_variable(new, resized[old]) if old in resized else new
        self.variable = replacements[model[name]]
        roots = set(ancestors([self.variable]))
        self._inputs = {key: variable for key, variable in self._inputs.items() if variable in roots}
        self._data = {key: variable for key, variable in self._data.items() if variable in roots}
        self._value = pytensor.shared(np.zeros((1,) * len(self._shape), self.variable.dtype), shape=None)

    def _create_input(
        self, variable: Variable, value: np.ndarray | None, dtype: str, row_count: int | None
    ) -> Variable:
        shape = tuple(None if size == row_count else size for size in variable.type.shape)
        if value is None:
            plain = self._inputs[variable.name] = pt.tensor(dtype=dtype, shape=shape)
        else:
            plain = self._data[variable.name] = pytensor.shared(value.astype(dtype), shape=shape)
        return plain if isinstance(variable.type, pt.TensorType) else variable.type.filter_variable(plain)

    def _resize_variable(self, variable: Variable, shape: tuple[int, ...]) -> Variable:
        if not isinstance(variable.type, pt.TensorType):
            variable = rewrite_graph(to_plain_tensor(variable), include=["lower_xtensor"], clone=False)
        if isinstance(variable.owner.op, MinibatchRandomVariable):  # one row's term is not scaled by `total_size`
            variable = variable.owner.inputs[0]
        op = variable.owner.op
        if not isinstance(op, RNGConsumerOp) or (batch_ndim := len(shape) - getattr(op, "ndim_supp", len(shape))) < 1:
            return variable
        try:
            return change_dist_size(variable, (self._row_count, *shape[1:batch_ndim]))
        except NotImplementedError:  # the variable then keeps the size that its graph gives it
            return variable

    @property
    def data_names(self) -> list[str]:
        return list(self._data)

    @property
    def parameter_names(self) -> list[str]:
        return list(self._inputs)

    def get_data_variable(self, name: str) -> Variable:
        return self._data[name]

    @hold_graph_lock()
    def evaluate_outputs(self, outputs: Sequence[Variable], values: RowValues, seed: int = 0) -> list[Array]:
        """Return each output at each draw."""
        self._row_count.set_value(np.int64(values.row_count))
        for name, variable in self._data.items():
            variable.set_value(np.asarray(values.data[name], variable.dtype), borrow=True)
        inputs = list(self._inputs.values()) or [pt.dscalar()]
        arrays = [values.draws[name] for name in self._inputs] or [np.zeros(count_draws(values.draws))]
        return evaluate_at_draws(inputs, list(outputs), arrays, seed)

    @cached_property
    def _log_density(self) -> Variable:
        return _build_log_density(self.variable, self._value)

    @hold_graph_lock()
    def compute_log_densities(self, values: RowValues, outcomes: np.ndarray, seed: int = 0) -> Array:
        self._value.set_value(np.asarray(outcomes, self._value.dtype).reshape(self._get_shape(values)))
        return self.evaluate_outputs([self._log_density], values, seed)[0]

    @hold_graph_lock()
    def compute_class_probabilities(self, values: RowValues, class_count: int, seed: int) -> Array:
        """Return (draws, ..., classes)."""
        codes = [pt.full(self._get_shape(values), code, self.variable.dtype) for code in range(class_count)]
        outputs = [_build_log_density(self.variable, code) for code in codes]
        return np.exp(np.stack(self.evaluate_outputs(outputs, values, seed), axis=-1))

    @cached_property
    @hold_graph_lock()
    def _mean_terms(self) -> Variable | None:
        return build_mean_term(self.variable, self._probability)

    @property
    def has_exact_mean(self) -> bool:
        return self._mean_terms is not None

    @hold_graph_lock()
    def compute_means(self, values: RowValues, seed: int) -> Array:
        if (term := self._mean_terms) is None:
            count = _SIMULATED_VALUE_COUNT // int(np.prod(self._get_shape(values)))
            return self.sample_outcomes(values, seed, int(np.clip(count, _MIN_REPLICATES, _MAX_REPLICATES))).mean(
                axis=1
            )
        total = np.zeros(())
        for probability, weight in QUADRATURE_RULE if self._probability in ancestors([term]) else [(0.5, 1.0)]:
            self._probability.set_value(np.float64(probability))
            total = total + weight * self.evaluate_outputs([term], values, seed)[0]
        return np.broadcast_to(total.T, (len(total), *self._get_shape(values))[::-1]).T

    @hold_graph_lock()
    def sample_outcomes(self, values: RowValues, seed: int, count: int = 1) -> Array:
        """Return (draws, `count`, ...)."""
        node, size = self.variable.owner, (count_draws(values.draws), count, *self._get_shape(values))
        if not isinstance(op := node.op, RandomVariable) or (
            any(op.ndims_params) and not isinstance(op, CategoricalRV)
        ):
            variable = change_dist_size(self.variable, (count,), expand=True) if count > 1 else self.variable
            return self.evaluate_outputs([variable], values, seed)[0].reshape(size)
        # NumPy samples all the draws in one call. PyTensor has given each parameter the variable's dimension count.
        parameters = self.evaluate_outputs(op.dist_params(node), values, seed) if op.dist_params(node) else []
        outcomes = op.rng_fn(np.random.default_rng([seed, 1]), *(array[:, None] for array in parameters), size)
        return np.asarray(outcomes, self.variable.dtype)

    def _get_shape(self, values: RowValues) -> tuple[int, ...]:
        return (values.row_count, *self._shape[1:]) if self._shape else ()


def _build_log_density(variable: Variable, value: Variable) -> Variable:
    log_density = pm.logp(variable, value, warn_rvs=False)
    return rewrite_graph(log_density, include=_LOG_DENSITY_REWRITES, clone=True)


def _find_integer_quantities(output: Variable, data_variables: Sequence[Variable]) -> set[Variable]:
    """Return the integer data that enter only arithmetic, such as ages. Their new values may be fractions."""
    needs_integers = {output}
    for node in reversed(list(toposort([output]))):
        is_arithmetic = isinstance(node.op, DimShuffle | Dot | Shape | Shape_i) or (
            isinstance(node.op, Elemwise) and not isinstance(node.op.scalar_op, _BITWISE_OPS)
        )
        has_integer_output = not isinstance(node.op, Shape | Shape_i) and any(
            v in needs_integers and getattr(v, "dtype", "").startswith(("int", "uint")) for v in node.outputs
        )
        if has_integer_output or not is_arithmetic:
            needs_integers.update(node.inputs)
    integers = [v for v in data_variables if isinstance(v.type, pt.TensorType) and v.dtype.startswith(("int", "uint"))]
    return set(integers) - needs_integers


def _freeze_row_summaries(output: Variable, row_data: list[Variable], row_count: int | None) -> dict[Variable, Any]:
    """Return the training value of each summary of the rows, such as `x.mean()`. New rows must not change it."""
    data_only, summaries = set(row_data), []
    for node in toposort([output]):
        if not isinstance(node.op, RNGConsumerOp) and all(
            v in data_only or isinstance(v, Constant) for v in node.inputs
        ):
            data_only.update(node.outputs)
            if isinstance(node.op, CAReduce) or any(variable in summaries for variable in node.inputs):
                summaries += [variable for variable in node.outputs if isinstance(variable.type, pt.TensorType)]
    values = build_interpreted_function([], summaries)() if summaries else []
    return {
        variable: pt.constant(value, dtype=variable.dtype)
        for variable, value in zip(summaries, values, strict=True)
        if row_count not in np.shape(value)
    }
