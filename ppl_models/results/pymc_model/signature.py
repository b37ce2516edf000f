"""Identify a model without storing code: by each term of its log density, at two draws of the posterior."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pymc.logprob.basic import conditional_logp
from pytensor.compile.mode import get_mode
from pytensor.graph import graph_replace, rewrite_graph

from ppl_models.compilation.graphs import build_interpreted_function, to_plain_tensor
from ppl_models.core.posterior import Draws
from ppl_models.data.frames import format_list
from ppl_models.utils.arrays import Vector

type ModelSignature = dict[str, Vector]

_TOLERANCE, _FLOAT32_TOLERANCE = 1e-9, 1e-5  # relative to the sum of the terms' magnitudes
_REMEDY = "Build the model with the code and the data that it was fitted with, or fit this one."


def compute_signature(model: pm.Model, draws: Draws) -> ModelSignature:
    """Return, by name, the sum of each variable's log density terms at each draw, and then of their magnitudes."""
    free_values = {rv: rv.type() for rv in model.free_RVs}
    values = free_values | {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
    terms = conditional_logp(values, warn_rvs=False)
    potentials = graph_replace(model.potentials, values, strict=False) if model.potentials else []
    outputs = [to_plain_tensor(term) for term in (*(terms[value] for value in values.values()), *potentials)]
    outputs = rewrite_graph(outputs, include=["lower_xtensor", "local_check_parameter_to_ninf_switch"], clone=True)
    function = build_interpreted_function(list(free_values.values()), outputs, get_mode("FAST_COMPILE"))
    with np.errstate(all="ignore"):
        results = [function(*(np.asarray(draws[rv.name][k], rv.dtype) for rv in model.free_RVs)) for k in (0, -1)]
    return {
        variable.name: np.array([*map(np.sum, arrays), *(np.abs(array).sum() for array in arrays)], float)
        for variable, *arrays in zip((*values, *model.potentials), *results, strict=True)
    }


def validate_variables(model: pm.Model, idata: xr.DataTree, observed: Mapping[str, np.ndarray]) -> None:
    """Raise unless `idata` has draws of the free variables of `model`, and its `observed` values."""
    posterior = idata["posterior"]
    if absent_names := [rv.name for rv in model.free_RVs if rv.name not in posterior]:
        raise ValueError(f"the file has no draws of {format_list(absent_names, 6)}. {_REMEDY}")
    shapes = rewrite_graph(
        [to_plain_tensor(rv).shape for rv in model.free_RVs],
        include=["lower_xtensor", "ShapeOpt", "canonicalize"],
        clone=True,
    )
    for rv, shape in zip(model.free_RVs, build_interpreted_function([], shapes)(), strict=True):
        if tuple(shape) != posterior[rv.name].shape[2:]:
            raise ValueError(
                f"{rv.name!r} has the shape {tuple(shape.tolist())}, and {posterior[rv.name].shape[2:]} in the file. "
                f"{_REMEDY}"
            )
        for dim in filter(None, model.named_vars_to_dims.get(rv.name, ())):
            labels = model.coords.get(dim)
            if (
                labels is not None
                and dim in posterior.indexes
                and not _are_labels_equal(labels, posterior.indexes[dim])
            ):
                raise ValueError(f"the coordinates of {dim!r} differ from the file's. {_REMEDY}")
    saved = {
        str(name): array.values for name, array in idata.children.get("observed_data", xr.DataTree()).data_vars.items()
    }
    for name in sorted(saved.keys() | observed.keys()):
        if name not in saved or name not in observed or not np.array_equal(saved[name], observed[name]):
            raise ValueError(f"the observed values of {name!r} differ from the file's. {_REMEDY}")


def _are_labels_equal(labels: tuple, index: pd.Index) -> bool:
    return pd.Index(labels, tupleize_cols=False).astype(object).equals(index.to_flat_index().astype(object))


def validate_signature(model: pm.Model, draws: Draws, expected: ModelSignature) -> None:
    actual = compute_signature(model, draws)
    if different_names := sorted(actual.keys() ^ expected.keys()):
        owner = "the model" if different_names[0] in actual else "the saved model"
        raise ValueError(f"only {owner} has the variable {different_names[0]!r}. {_REMEDY}")
    has_float32 = any(
        getattr(variable, "dtype", None) == "float32" for variable in (*model.basic_RVs, *model.data_vars)
    )
    tolerance = _FLOAT32_TOLERANCE if has_float32 else _TOLERANCE
    for name, values in expected.items():
        if not np.allclose(
            actual[name], values, rtol=0, atol=tolerance * (1 + np.nan_to_num(values[2:].max())), equal_nan=True
        ):
            raise ValueError(
                f"the distribution of {name!r}, or the data that it uses, differ from the file's. {_REMEDY}"
            )
