"""The exact posterior of up to three hyperparameters, by quadrature of the marginal likelihood.

The overall amplitude and the noise only scale and shift the Gram matrix's eigenvalues. The others, called shape
hyperparameters here, change its eigenvectors too, so each of their values costs one eigendecomposition.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np

from ppl_models.kernels.covariance import KernelParameter
from ppl_models.limits import MAX_QUADRATURE_HYPERPARAMETERS
from ppl_models.models.gp.initial_points import find_prior_bulk, unconstrain_values
from ppl_models.models.gp.pilot import GPPilotFit
from ppl_models.models.gp.process import GaussianProcess
from ppl_models.reference.gp_spectrum import GramSpectrum
from ppl_models.reference.quadrature import integrate_expensive_density
from ppl_models.utils.arrays import Array, Matrix, Vector
from ppl_models.utils.errors import NoClosedFormError
from ppl_models.utils.progress import report_progress

QUADRATURE_TOLERANCE = 2e-3  # maximum difference from a rule with half the points on each axis

_MAX_MATRIX_COUNTS = (1, 3000, 40_000, 300_000)  # indexed by the number of shape hyperparameters


class GPQuadraturePosterior:
    def __init__(self, process: GaussianProcess, get_pilot: Callable[[], GPPilotFit | None]) -> None:
        coordinates = process.coordinate_parameters
        if len(coordinates) > MAX_QUADRATURE_HYPERPARAMETERS:
            raise NoClosedFormError(
                f"Quadrature covers up to {MAX_QUADRATURE_HYPERPARAMETERS} free hyperparameters, and this GP has "
                f"{len(coordinates)}. Fix some, share a length scale among columns with `per_column=False`, "
                "or use 'nuts'."
            )
        self.process, self.amplitude_name = process, _find_overall_amplitude(process)
        is_scale_axis = [parameter.name in (self.amplitude_name, process.noise.name) for parameter in coordinates]
        self.axis_order, self.shape_axis_count = np.argsort(is_scale_axis, kind="stable"), is_scale_axis.count(False)
        self.axis_parameters = [coordinates[i] for i in self.axis_order]
        self._spectrum_cache: dict[tuple[float, ...], tuple[GramSpectrum, float] | float] = {}
        pilot = get_pilot()
        initial_grids = [
            self._build_initial_grid(parameter, _get_pilot_points(pilot, parameter.name))
            for parameter in self.axis_parameters
        ]
        self.rule = integrate_expensive_density(self._compute_log_posterior, initial_grids, QUADRATURE_TOLERANCE)
        self._spectrum_cache.clear()
        self.node_values = self._constrain_nodes(self.rule.nodes)

    def draw_hyperparameters(self, draw_count: int, rng: np.random.Generator) -> dict[str, Array]:
        return self.process.unflatten_values(self._constrain_nodes(self.rule.draw_samples(draw_count, rng)))

    def _constrain_nodes(self, nodes: Matrix) -> Matrix:
        """Convert unconstrained `nodes` in the quadrature's axis order to flat values in the process's order."""
        values = np.empty_like(nodes)
        for parameter, index, unconstrained in zip(self.axis_parameters, self.axis_order, nodes.T, strict=True):
            values[:, index] = parameter.prior.evaluate_unconstrained(unconstrained)[0]
        return values

    def _build_initial_grid(self, parameter: KernelParameter, pilot_points: Vector) -> Vector:
        """Build the initial grid of one axis from the data's scale, the bulk of the prior and `pilot_points`."""
        if parameter.name == self.process.noise.name:
            log_ratios = np.append(np.arange(-14.0, -4, 2), np.arange(-4, 3, 0.5))
            log_ratios = log_ratios * (1 if parameter.name == "noise_sd" else 2)
        elif parameter.name == self.amplitude_name:
            log_ratios = np.array([-40, -20, -10, -6, -4, -2, -1, 0, 1, 2, 3, 4.5])
        else:
            # Stop near the spacing of the rows: at shorter length scales the kernel is equivalent to white noise.
            min_log_ratio = min(-3.0, 1 - np.log(len(self.process.y)) / self.process.inputs.shape[1])
            log_ratios = np.arange(4, min_log_ratio, -0.6 if self.shape_axis_count == 1 else -1.0)
        typical_points = unconstrain_values(parameter, parameter.typical_value * np.exp(log_ratios))
        points = np.concatenate([typical_points, find_prior_bulk(parameter), pilot_points])
        return np.unique(np.append(points, parameter.initial_value + np.array([-1, 0, 1]) * (len(points) < 6)).round(9))

    def _compute_log_posterior(self, axes: list[Vector]) -> Array:
        process = self.process
        if not axes:
            return np.array(process.compute_log_marginal({}))
        values, log_priors = zip(
            *(p.prior.evaluate_unconstrained(axis) for p, axis in zip(self.axis_parameters, axes, strict=True)),
            strict=True,
        )
        names = (parameter.name for parameter in self.axis_parameters[self.shape_axis_count :])
        grid = dict(zip(names, np.meshgrid(*values[self.shape_axis_count :], indexing="ij", sparse=True), strict=True))
        result = reduce(np.add.outer, log_priors).copy()
        indices = list(np.ndindex(result.shape[: self.shape_axis_count]))
        with np.errstate(all="ignore"):
            signal, noise = np.square(grid.get(self.amplitude_name or "", 1.0)), process.compute_noise_variance(grid)
            for completed_count, index in enumerate(indices):
                if np.max(result[index]) == -np.inf:
                    continue
                report_progress("Integrating over the hyperparameters", completed_count / len(indices))
                cached = self._compute_cached_spectrum(tuple(float(values[axis][i]) for axis, i in enumerate(index)))
                if isinstance(cached, float):
                    result[index] += cached
                else:
                    result[index] += cached[0].compute_log_marginal(signal, noise + cached[1] * signal)
        return np.where(np.isnan(result) | (result == np.inf), -np.inf, result)

    def _compute_cached_spectrum(self, shape_values: tuple[float, ...]) -> tuple[GramSpectrum, float] | float:
        """Return the spectrum and the extra variance at amplitude 1, given the shape hyperparameters.

        If no other hyperparameter is free, return the log marginal likelihood instead.
        """
        if shape_values not in self._spectrum_cache:
            if len(self._spectrum_cache) >= _MAX_MATRIX_COUNTS[self.shape_axis_count]:
                raise NoClosedFormError("Quadrature did not converge: the posterior is too irregular. Use 'nuts'.")
            flat = np.ones(len(self.axis_parameters))
            flat[self.axis_order[: self.shape_axis_count]] = shape_values
            process, point = self.process, self.process.unflatten_values(flat)
            if not all(1e-140 < value < 1e140 for value in shape_values):
                self._spectrum_cache[shape_values] = -np.inf
            elif self.shape_axis_count == len(self.axis_parameters):
                self._spectrum_cache[shape_values] = process.compute_log_marginal(point)
            else:
                self._spectrum_cache[shape_values] = (
                    process.compute_spectrum(point),
                    process.compute_extra_variance(point),
                )
        return self._spectrum_cache[shape_values]


def _get_pilot_points(pilot: GPPilotFit | None, name: str) -> Vector:
    """Return the coordinates of the pilot's dominant mode or, for a period, of every mode and candidate."""
    if pilot is None:
        return np.empty(0)
    if name not in pilot.periods:
        return np.ravel(pilot.modes[0][name])
    return np.append([mode[name] for mode in pilot.modes], pilot.periods[name])


def _find_overall_amplitude(process: GaussianProcess) -> str | None:
    """Return the name of a free amplitude that multiplies every term of the kernel, or `None`."""
    covariance = process.covariance
    for index, factor in enumerate(covariance.factors):
        if factor.settings["amplitude"].free_parameters and all(index in term for term in covariance.terms):
            return factor.settings["amplitude"].name
    return None
