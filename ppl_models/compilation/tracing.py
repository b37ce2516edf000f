"""Derive a model's log density, and the map from unconstrained values to its variables, as graphs."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pytensor.compile import SharedVariable
from pytensor.graph import Variable, ancestors
from pytensor.tensor.random.op import RNGConsumerOp
from pytensor.tensor.random.type import RandomType

from ppl_models.compilation.graphs import (
    MAX_CACHED_STRUCTURES,
    GraphStructure,
    clone_structure,
    find_hyperparameters,
    replace_with_plain_inputs,
    split_graph,
    to_plain_tensor,
)

type BoundStructure = tuple[GraphStructure, list[np.ndarray]]
"""A graph structure and the values of its `data_inputs`."""

_TRUSTED_MODULES = ("pymc.", "pytensor.", "ppl_models.")
_MAX_KEY_ELEMENTS = 200_000


def trace_model(model: pm.Model, jacobian_weight: Variable) -> list[BoundStructure]:
    """Return two graphs: the log density, and the constrained values of the free variables.

    The log density includes the log Jacobian multiplied by the constant `jacobian_weight`.
    """
    jacobian_terms = [to_plain_tensor(term).sum() for term in _apply_transform_method(model, "log_jac_det")]
    log_density = model.logp(jacobian=False) + jacobian_weight * sum(
        model.replace_rvs_by_values(jacobian_terms), start=pt.zeros(())
    )
    if any(v.owner and isinstance(v.owner.op, RNGConsumerOp) for v in ancestors([log_density])):
        raise ValueError("The model's log density is random (pm.Minibatch, pm.Simulator). Give it the full data.")
    inputs, outputs = replace_with_plain_inputs(
        model.value_vars, [log_density, *model.replace_rvs_by_values(model.free_RVs)]
    )
    return [
        split_graph(inputs, outputs[:1], [jacobian_weight, *find_hyperparameters(model.basic_RVs)]),
        split_graph(inputs, outputs[1:]),
    ]


def trace_model_cached(model: pm.Model, jacobian_weight: Variable) -> list[BoundStructure]:
    """Return the result of `trace_model`. Tracing takes a third of the time of a small fit."""
    return derive_cached(model, "density", lambda: trace_model(model, jacobian_weight), [jacobian_weight])


def derive_cached(
    model: pm.Model, purpose: str, derive: Callable[[], list[BoundStructure]], constants: Sequence[Variable] = ()
) -> list[BoundStructure]:
    """Return the graphs that `derive` builds from `model`, cached across models that differ only in their `pm.Data`.

    The key includes the values of constants other than `constants`, because PyMC folds them into other constants.
    """
    outputs = [*model.basic_RVs, *model.potentials, *(model.rvs_to_values[rv] for rv in model.observed_RVs), *constants]
    outputs += [*_apply_transform_method(model, "backward"), *_apply_transform_method(model, "log_jac_det")]
    variables = list(ancestors(outputs))
    if not _is_cacheable(variables):
        return derive()
    generators = [v for v in variables if v.owner is None and isinstance(v.type, RandomType)]
    generative_graph, data = split_graph([*model.value_vars, *generators], outputs, constants, literal_constants=True)
    transform_types: list[type] = [type(model.rvs_to_transforms[rv]) for rv in model.basic_RVs]
    roles = tuple(zip((rv in model.observed_RVs for rv in model.basic_RVs), transform_types, strict=True))
    templates = _get_cached_templates((purpose, generative_graph.key, roles, len(model.potentials)))
    if not templates:
        templates.append([_StructureTemplate.from_bound_structure(b, generative_graph.data_inputs) for b in derive()])
    return [template.bind_data(data) for template in templates[0]]


def _is_cacheable(variables: list[Variable]) -> bool:
    """A user's own distribution has Python code that the graph does not show, and a key must stay small."""
    ops = [v.owner.op for v in variables if v.owner and isinstance(v.owner.op, RNGConsumerOp)]
    is_built_in = all(type(op).__module__.startswith(_TRUSTED_MODULES) for op in ops)
    constant_size = sum(np.size(v.data) for v in variables if isinstance(v, pt.TensorConstant))
    has_custom_op = any(isinstance(op, CustomDistRV | CustomSymbolicDistRV) for op in ops)
    return is_built_in and not has_custom_op and constant_size <= _MAX_KEY_ELEMENTS


@lru_cache(4 * MAX_CACHED_STRUCTURES)
def _get_cached_templates(key: Hashable) -> list[list[_StructureTemplate]]:
    return []


@dataclass(frozen=True, eq=False)
class _StructureTemplate:
    """A graph structure detached from its model.

    `data_sources` has one entry per data input: either a fixed array or an index into the model's data.
    """

    structure: GraphStructure
    data_sources: list[int | np.ndarray]

    @classmethod
    def from_bound_structure(cls, bound_structure: BoundStructure, data: list[Variable]) -> _StructureTemplate:
        structure, values = bound_structure
        data_indices = {_get_data_identity(variable): index for index, variable in enumerate(data)}
        sources = [
            data_indices.get(_get_data_identity(data_input), value)
            for data_input, value in zip(structure.data_inputs, values, strict=True)
        ]
        return cls(GraphStructure(structure.key, *clone_structure(structure)), sources)

    def bind_data(self, data: list[np.ndarray]) -> BoundStructure:
        return self.structure, [data[source] if isinstance(source, int) else source for source in self.data_sources]


def _get_data_identity(variable: Variable) -> Hashable:
    """A derivation may clone a shared variable, and the clone keeps the original's container."""
    return variable.container if isinstance(variable, SharedVariable) else variable


def _apply_transform_method(model: pm.Model, method: str) -> Iterable[Variable]:
    return [
        getattr(transform, method)(model.rvs_to_values[rv], *rv.owner.inputs)
        for rv in model.free_RVs
        if (transform := model.rvs_to_transforms[rv]) is not None
    ]
