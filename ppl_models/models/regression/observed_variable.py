"""The observed variable of a regression's public PyMC model."""

from collections.abc import Mapping
from functools import lru_cache, partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size, rv_size_is_none
from pymc.pytensorf import find_rng_nodes
from pytensor.graph import Variable
from pytensor.graph.basic import clone_get_equiv
from pytensor.tensor.random.variable import shared_rng

from ppl_models.compilation.graphs import MAX_CACHED_STRUCTURES
from ppl_models.models.common.data_variables import add_data_variable
from ppl_models.models.regression.data import RegressionData
from ppl_models.models.regression.likelihood import Likelihood
from ppl_models.models.regression.row_likelihood import RowKind, RowLikelihood

_ROW_DIMS = ("obs",)


def add_observed_variable(likelihood: RowLikelihood, data: RegressionData, values: Mapping[str, Variable]) -> None:
    """Add the remaining data, and `y`.

    `values` has each linear predictor without its offset, and each other free parameter in its own units.
    """
    base, observations = likelihood.likelihood, data.observations
    predictors = {name: values[name] for name in data.designs}
    for name, columns in data.offsets.items():
        prefix = "" if name == base.primary_name else f"{name}_"
        predictors[name] += add_data_variable(f"{prefix}offset", sum(c.values.to_numpy() for c in columns), _ROW_DIMS)
    if data.exposure:
        predictors[base.primary_name] += pt.log(add_data_variable("exposure", data.exposure.values, _ROW_DIMS))
    others = {name: value for name, value in values.items() if name not in predictors}
    for name, known in observations.rows.known_values.items():
        dtype = np.int64 if name == "trials" else np.float64
        is_constant = isinstance(known, float)
        others[name] = (
            pt.as_tensor(np.array(known, dtype))
            if is_constant
            else add_data_variable(f"{name}_data", known, _ROW_DIMS, dtype)
        )
    y = add_data_variable("y_data", observations.y, _ROW_DIMS, np.int64 if likelihood.is_discrete else np.float64)
    model = pm.modelcontext(None)

    row_data = {} if observations.weights is None else {"frequency_weights": observations.weights}
    if data.censoring:
        bounds = {"lower_bound": data.censoring.lower, "upper_bound": data.censoring.upper}
        row_data |= {name: bound for name, bound in bounds.items() if np.isfinite(bound).any()}
    if not (row_data or likelihood.has_zero_probability):
        parameters = others | {name: base.get_link(name).build_inverse(value) for name, value in predictors.items()}
        distribution = _build_sized_distribution(base, model.dim_lengths["obs"], parameters)
        model.register_rv(distribution, "y", observed=y, dims=_ROW_DIMS)
        return
    inputs = predictors | {name: base.get_link(name).build_link(value) for name, value in others.items()}
    inputs |= {name: add_data_variable(name, array, _ROW_DIMS) for name, array in row_data.items()}
    pm.CustomDist(
        "y",
        *inputs.values(),
        dist=partial(_build_wrapped_distribution, likelihood, tuple(inputs)),
        logp=partial(_build_wrapped_log_density, likelihood, tuple(inputs)),
        class_name=type(base).__name__,
        dtype=y.dtype,
        observed=y,
        dims=_ROW_DIMS,
    )


def _build_sized_distribution(likelihood: Likelihood, row_count: Variable, parameters: dict[str, Variable]) -> Variable:
    """Copy a cached graph: PyTensor's shape inference for a new one would take a sixth of a small fit."""
    values = [row_count, *parameters.values()]
    inputs, template = _build_distribution_template(likelihood, tuple(parameters), tuple(v.type for v in values))
    generators = {rng: shared_rng(seed=None) for rng in find_rng_nodes([template])}
    replacements = dict(zip(inputs, values, strict=True)) | generators
    # `clone_replace` would also copy the replacements, and so the model's random variables.
    return clone_get_equiv(inputs, [template], copy_inputs=False, copy_orphans=False, memo=replacements)[template]


@lru_cache(MAX_CACHED_STRUCTURES)
def _build_distribution_template(
    likelihood: Likelihood, names: tuple[str, ...], types: tuple[pt.TensorType, ...]
) -> tuple[list[Variable], Variable]:
    """Return the inputs, which have `types` and are the row count and each of `names`, and their distribution."""
    row_count, *parameters = inputs = [input_type() for input_type in types]
    distribution = likelihood.build_distribution(**dict(zip(names, parameters, strict=True)))
    return inputs, change_dist_size(distribution, (row_count,))


def _build_wrapped_distribution(likelihood: RowLikelihood, names: tuple[str, ...], *arguments: Variable) -> Variable:
    """Return the graph that simulates one outcome for each row. The last of `arguments` is the size."""
    inputs, size, base = dict(zip(names, arguments, strict=False)), arguments[-1], likelihood.likelihood
    y = base.build_linked_distribution({name: inputs[name] for name in base.parameters})
    y = y if rv_size_is_none(size) else change_dist_size(y, size)
    if likelihood.has_zero_probability:
        y = pt.switch(pm.Bernoulli.dist(logit_p=inputs["zero_probability"], size=size), pt.zeros_like(y), y)
    clipped = pt.maximum(y, inputs["lower_bound"]) if "lower_bound" in inputs else y
    return (pt.minimum(clipped, inputs["upper_bound"]) if "upper_bound" in inputs else clipped).astype(y.dtype)


def _build_wrapped_log_density(
    likelihood: RowLikelihood, names: tuple[str, ...], y: Variable, *arguments: Variable
) -> Variable:
    """Evaluate each kind of row on its own rows: an unselected branch of a switch could make the gradient NaN."""
    inputs = dict(zip(names, arguments, strict=True))
    link_values = {name: inputs[name] for name in likelihood.parameter_names}
    is_possible = {
        RowKind.ZERO: likelihood.has_zero_probability,
        RowKind.LEFT_CENSORED: "lower_bound" in inputs,
        RowKind.RIGHT_CENSORED: "upper_bound" in inputs,
    }
    if not any(is_possible.values()):
        terms = likelihood.build_log_density(RowKind.OBSERVED, y, uses_pymc=True, **link_values)
    else:
        is_left, is_right = y <= inputs.get("lower_bound", -np.inf), y >= inputs.get("upper_bound", np.inf)
        terms = pt.zeros(y.shape)
        for kind, mask in likelihood.classify_rows(y, is_left & ~is_right, is_right, inputs.get("trials")).items():
            if is_possible.get(kind, True):
                (rows,) = mask.nonzero()
                selected = {name: value[rows] if value.ndim else value for name, value in link_values.items()}
                terms = terms[rows].set(likelihood.build_log_density(kind, y[rows], uses_pymc=True, **selected))
    return terms * inputs["frequency_weights"] if "frequency_weights" in inputs else terms
