"""Label arrays with the dims and coords of their model."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from ppl_models.utils.arrays import Array


def to_dataset(model: pm.Model, draws: Mapping[str, Array], chain_count: int) -> xr.Dataset:
    """Convert `draws`, whose `chain_count` chains are concatenated along the first axis, to a labelled dataset."""
    values = {name: array.reshape(chain_count, -1, *array.shape[1:]) for name, array in draws.items()}
    dataset = label_arrays(model, values, ("chain", "draw"))
    for name in get_circular_names(model) & values.keys():
        dataset[name].attrs["circular"] = 1  # NetCDF has no boolean attributes
    return dataset


def get_circular_names(model: pm.Model) -> set[str]:
    """Return the names of the free variables that are angles, such as those with a von Mises prior."""
    return {rv.name for rv in model.free_RVs if getattr(model.rvs_to_transforms[rv], "name", None) == "circular"}


def label_arrays(model: pm.Model, values: Mapping[str, Array], leading_dims: tuple[str, ...] = ()) -> xr.Dataset:
    variables, coords = {}, {}
    for name, array in values.items():
        declared_dims = tuple(model.named_vars_to_dims.get(name, ()))
        declared_dims += (None,) * (array.ndim - len(leading_dims) - len(declared_dims))
        dims = (*leading_dims, *(dim or f"{name}_dim_{axis}" for axis, dim in enumerate(declared_dims)))[: array.ndim]
        variables[name] = dims, array
        for dim, size in zip(dims, array.shape, strict=True):
            model_coords = model.coords.get(dim)
            coords[dim] = (
                np.arange(size)
                if model_coords is None or len(model_coords) != size
                else pd.Index(model_coords, tupleize_cols=False)
            )
    return xr.Dataset(variables, coords)
