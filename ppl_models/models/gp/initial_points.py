"""Initial points for the likely modes of a GP's hyperparameters: short length scales with low noise, or long length
scales with high noise.
"""

from collections.abc import Iterator

import numpy as np

from ppl_models.kernels.covariance import CovarianceFunction, KernelParameter
from ppl_models.utils.arrays import Array, Vector

_UNCONSTRAINED_GRID = np.linspace(-100, 100, 401)


def unconstrain_values(parameter: KernelParameter, values: Vector) -> Vector:
    """Map `values` to the unconstrained space of `parameter`, omitting those outside its prior's support."""
    grid_values, log_density = parameter.prior.evaluate_unconstrained(_UNCONSTRAINED_GRID)
    valid_indices = np.flatnonzero(np.isfinite(log_density) & (grid_values > 0) & np.isfinite(grid_values))
    valid_indices = valid_indices[np.unique(grid_values[valid_indices], return_index=True)[1]]
    if len(valid_indices) < 2:
        return np.empty(0)
    unconstrained = np.interp(
        np.log(values),
        np.log(grid_values[valid_indices]),
        _UNCONSTRAINED_GRID[valid_indices],
        left=np.nan,
        right=np.nan,
    )
    return unconstrained[np.isfinite(unconstrained)]


def find_prior_bulk(parameter: KernelParameter) -> Vector:
    """Return the lower end, mode and upper end of the unconstrained interval with most of a proper prior's mass."""
    if not parameter.prior.is_proper:
        return np.empty(0)
    log_density = parameter.prior.evaluate_unconstrained(_UNCONSTRAINED_GRID)[1]
    bulk = _UNCONSTRAINED_GRID[log_density >= log_density.max() - 3]
    return np.array([bulk[0] - 0.5, _UNCONSTRAINED_GRID[log_density.argmax()], bulk[-1] + 0.5])


def get_initial_point(parameters: dict[str, KernelParameter]) -> dict[str, Array]:
    return {name: np.full(parameter.shape, parameter.initial_value) for name, parameter in parameters.items()}


def iter_alternative_points(covariance: CovarianceFunction, start: dict[str, Array]) -> Iterator[dict[str, Array]]:
    """Yield variations of `start`. Any parameter in `start` that is not in `covariance` is treated as the noise."""
    length_names = [name for name, role in covariance.parameter_roles.items() if role == "length_scale"]
    for length_shift, noise_shift in ((-1.5, -1.5), (-3.0, -1.5), (1.5, 1.0)):
        shifts = dict.fromkeys(covariance.parameters, 0.0) | dict.fromkeys(length_names, length_shift)
        yield {name: value + shifts.get(name, noise_shift) for name, value in start.items()}
    if len(covariance.terms) > 1:  # any of the terms may have the short length scale
        for short_name in length_names[:6]:
            yield start | {name: start[name] + (-2.0 if name == short_name else 1.0) for name in length_names}
