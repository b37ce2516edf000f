"""Copy a PyMC model, or read its data, without modifying it."""

from collections.abc import Callable

import numpy as np
import pymc as pm
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, graph_inputs
from pytensor.tensor.type import DenseTensorType
from pytensor.xtensor.type import XTensorType


def strip_initial_values(model: pm.Model) -> pm.Model:
    """Return a view of `model` without its `initval`s, which PyMC's model transforms reject.

    `model` is not modified.
    """
    view = object.__new__(type(model))
    vars(view).update(vars(model), rvs_to_initial_values=dict.fromkeys(model.rvs_to_initial_values))
    return view


def copy_model(model: pm.Model, copier: Callable[[pm.Model], pm.Model] = pm.Model.copy) -> pm.Model:
    """Apply the PyMC model transform `copier` to `model`, preserving the `initval`s."""
    copied = copier(strip_initial_values(model))
    copied.rvs_to_initial_values.update(
        {copied[rv.name]: initial_value for rv, initial_value in model.rvs_to_initial_values.items()}
    )
    return copied


def get_model_data(model: pm.Model) -> list[np.ndarray]:
    """Return the values of the constants and shared variables in the model's density, including observations."""
    observed = [model.rvs_to_values[rv] for rv in model.observed_RVs]
    return [
        variable.data if isinstance(variable, Constant) else variable.get_value(borrow=True)
        for variable in graph_inputs([*model.basic_RVs, *model.potentials, *observed])
        if isinstance(variable, Constant | SharedVariable) and isinstance(variable.type, DenseTensorType | XTensorType)
    ]
