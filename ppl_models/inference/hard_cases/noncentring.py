"""Rewrite each variable whose scale is a parameter as its location plus that scale times a standard variable."""

from collections.abc import Callable, Iterable, Sequence

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.multivariate import ZeroSumNormalRV
from pymc.distributions.timeseries import RandomWalkRV
from pymc.distributions.transforms import _default_transform
from pymc.model.fgraph import ModelFreeRV, fgraph_from_model, model_deterministic, model_free_rv, model_from_fgraph
from pytensor.graph import Variable, ancestors
from pytensor.tensor.random import basic as rvs
from pytensor.tensor.shape import Shape, Shape_i

from ppl_models.core.model_access import strip_initial_values

type Standardisation = tuple[Variable, Variable, Callable[[Variable], Variable]]
"""A variable's scale, its standard distribution, and the map from a value of that to the variable."""

_LOCATION_SCALE_DISTRIBUTIONS = (pm.Normal, pm.Laplace, pm.Logistic, pm.Cauchy, pm.Gumbel)


def build_noncentred_model(model: pm.Model) -> tuple[pm.Model, list[str]]:
    """Return a model with the same posterior, in which the listed variables have become Deterministics."""
    graph, _ = fgraph_from_model(strip_initial_values(model))
    names = []
    for node in [node for node in graph.toposort() if isinstance(node.op, ModelFreeRV)]:
        (rv, _), name = node.inputs, node.op.name
        if not isinstance(rv.type, pt.TensorType) or not (standardisation := _standardise_variable(rv)):
            continue
        scale, standard, convert = standardisation
        # A user's transform, such as an ordering, can restrict the support.
        if not _depends_on_parameters(scale) or type(node.op.transform) is not type(
            _default_transform(rv.owner.op, rv)
        ):
            continue
        transform, standard.name = _default_transform(standard.owner.op, standard), f"{name}_standardised__"
        value = (standard if transform is None else transform.forward(standard, *standard.owner.inputs)).type()
        value.name = standard.name if transform is None else f"{standard.name}_{transform.name}__"
        graph.add_output(free := model_free_rv(standard, value, transform, standard.name), import_missing=True)
        replacement = node.outputs[0].type.filter_variable(convert(free).astype(rv.dtype))
        graph.replace(node.outputs[0], model_deterministic(replacement, name, *node.op.dims), import_missing=True)
        names.append(name)
    if not names:
        return model, names
    rewritten = model_from_fgraph(graph, mutate_fgraph=True)
    for variable in [variable for variable in rewritten.deterministics if variable.name not in names]:
        rewritten.deterministics.remove(variable)  # the original model evaluates those
    rewritten.rvs_to_initial_values.update(
        {rewritten[rv.name]: value for rv, value in model.rvs_to_initial_values.items() if rv.name not in names}
    )
    return rewritten, names


def find_scale_parameters(model: pm.Model, names: list[str]) -> set[str]:
    """Return the free variables that determine the scales of `names`, which `build_noncentred_model` listed."""
    scales = [standardisation[0] for name in names if (standardisation := _standardise_variable(model[name]))]
    return {v.name for v in _iter_value_ancestors(scales, model.free_RVs) if v in model.free_RVs}


def _depends_on_parameters(scale: Variable) -> bool:
    return any(v.owner and isinstance(v.owner.op, ModelFreeRV) for v in _iter_value_ancestors([scale]))


def _iter_value_ancestors(outputs: list[Variable], blockers: Sequence[Variable] = ()) -> Iterable[Variable]:
    """Yield the ancestors of `outputs`, except those of which only the shape is used."""
    shapes = [v for v in ancestors(outputs) if v.owner and isinstance(v.owner.op, Shape | Shape_i)]
    return ancestors(outputs, blockers=[*shapes, *blockers])


def _standardise_variable(rv: Variable) -> Standardisation | None:
    op, shape = rv.owner.op, tuple(pm.pytensorf.constant_fold(tuple(rv.shape), raise_not_constant=False))
    if isinstance(op, RandomWalkRV):
        return _standardise_random_walk(rv, shape)
    if isinstance(op, ZeroSumNormalRV):
        scale = op.dist_params(rv.owner)[0]
        return scale, pm.ZeroSumNormal.dist(n_zerosum_axes=op.ndim_supp, shape=shape), lambda z: scale * z
    if isinstance(op, pm.MvNormal):
        mean, covariance = op.dist_params(rv.owner)
        factor = pt.linalg.cholesky(covariance, on_error="nan")
        return covariance, pm.Normal.dist(shape=shape), lambda z: mean + (factor @ z[..., None])[..., 0]
    if isinstance(op, pm.StudentT):
        df, location, scale = op.dist_params(rv.owner)
        return scale, pm.StudentT.dist(df, shape=shape), lambda z: location + scale * z
    if not isinstance(op, (*_LOCATION_SCALE_DISTRIBUTIONS, pm.LogNormal, rvs.HalfNormalRV)):
        return None
    location, scale = op.dist_params(rv.owner)
    if isinstance(op, pm.LogNormal):
        return scale, pm.Normal.dist(shape=shape), lambda z: pt.exp(location + scale * z)
    if isinstance(op, rvs.HalfNormalRV):
        return scale, pm.HalfNormal.dist(shape=shape), lambda z: location + scale * z
    distribution = next(candidate for candidate in _LOCATION_SCALE_DISTRIBUTIONS if isinstance(op, candidate))
    return scale, distribution.dist(0, 1, shape=shape), lambda z: location + scale * z


def _standardise_random_walk(rv: Variable, shape: tuple) -> Standardisation | None:
    """Handle a walk whose first value and steps are normal."""
    start, step = rv.owner.inputs[:2]
    if not all(variable.owner and isinstance(variable.owner.op, pm.Normal) for variable in (start, step)):
        return None
    (start_mean, start_sd), (drift, scale) = (v.owner.op.dist_params(v.owner) for v in (start, step))

    def convert_steps(z: Variable) -> Variable:
        return pt.concatenate([start_mean + start_sd * z[..., :1], drift + scale * z[..., 1:]], -1).cumsum(-1)

    return scale, pm.Normal.dist(shape=shape), convert_steps
