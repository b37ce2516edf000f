"""Add numbers and arrays to a graph, as constants or as data variables."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph import Variable

from ppl_models.utils.arrays import Array

type GraphInputFactory = Callable[[str, Any], Any]
"""Adds a named number or array to a graph: as a constant in the public model, and as data in the optimised graph."""


def to_constant(_: str, value: Any) -> Array:
    return np.asarray(value, dtype=np.float64)


def add_data_variable(name: str, value: Any, dims: tuple[str, ...] | None = None, dtype: type = np.float64) -> Variable:
    """Add a `pm.Data` variable that shares memory with `value`, which PyMC would otherwise copy twice."""
    value = np.asarray(value, dtype=dtype)
    data = pm.Data(name, np.zeros((0,) * value.ndim, dtype=dtype))
    data.set_value(value.astype(data.dtype, copy=False), borrow=True)
    if dims:
        model = pm.modelcontext(None)
        if "obs" not in model.dim_lengths:
            model.add_coord("obs", length=data.shape[0])  # a symbolic length, which `pm.set_data` updates
        model.named_vars_to_dims[name] = dims
    return data
