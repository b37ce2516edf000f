"""Leave-one-out densities, replicates and test statistics of a GP, for many draws of the hyperparameters."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from ppl_models.core.protocols import MAX_REPLICATES
from ppl_models.kernels.covariance import ParameterPoint
from ppl_models.models.gp.conditioning import condition_process, draw_prior_functions
from ppl_models.models.gp.process import GaussianProcess
from ppl_models.reference.caratheodory_reduction import fit_interpolant
from ppl_models.utils.arrays import Array, Matrix, Vector

_MAX_TOTAL_COST = 1e10  # in units of `GaussianProcess.evaluation_cost`; above it, draws share factorisations
_MAX_STORED_TERMS = 5 * 10**7  # draws × rows
_INTERPOLATION_TOLERANCE = 0.005  # for an interpolated mean (in sds) and an interpolated log variance
_REGION_COUNT, _MIN_REGION_ROWS = 4, 5
_MAX_STATISTIC_ROWS, _MAX_STATISTIC_COLUMNS = 5000, 10  # limits for `HeteroscedasticityStatistic`


def bind_loo_log_densities(process: GaussianProcess, values: Matrix) -> Callable[[Any], Matrix]:
    """Return a function from rows to log p(y_i | other rows, hyperparameters), for each row of `values`.

    Applying PSIS to the result gives p(y_i | other rows).
    """

    def compute_moments(index: int, rows: Any) -> Matrix:
        """Return the residuals and the log variances."""
        mean, variance = condition_process(process, process.unflatten_values(values[index])).compute_loo_moments(rows)
        return np.array([process.y[rows] - mean, np.log(variance)])

    first_moments, all_rows = compute_moments(0, slice(None)), np.arange(len(process.y))
    units = np.array([np.exp(first_moments[1] / 2), np.ones(len(all_rows))])  # residuals are interpolated in sds

    def compute_scaled_moments(index: int, rows: Any) -> Matrix:
        return compute_moments(index, rows) / units[:, rows]

    def compute_each_draw(draws: slice, rows: np.ndarray) -> Array:
        return np.array([compute_scaled_moments(index, rows) for index in range(len(values))[draws]])

    interpolant = stored = None
    if not process.parameters:
        stored = np.broadcast_to(first_moments / units, (len(values), *units.shape))
    elif len(values) * process.evaluation_cost >= _MAX_TOTAL_COST:
        interpolant = fit_interpolant(compute_scaled_moments, np.log(values), len(all_rows), _INTERPOLATION_TOLERANCE)
    if process.parameters and interpolant is None and len(values) * len(all_rows) <= _MAX_STORED_TERMS:
        stored = compute_each_draw(slice(None), all_rows)

    def compute_log_densities(rows: Any, stride: int = 1) -> Matrix:
        draws, rows = slice(None, None, stride), all_rows[rows]
        moments = (interpolant or compute_each_draw)(draws, rows) if stored is None else stored[draws, :, rows]
        residuals, log_variances = moments.swapaxes(0, 1)
        return -(np.square(residuals * units[0, rows]) * np.exp(-log_variances) + log_variances + np.log(2 * np.pi)) / 2

    return compute_log_densities


def draw_loo_replicates(process: GaussianProcess, values: Matrix, rng: np.random.Generator) -> Matrix:
    """Draw each row given all the others, so that interpolating the training data does not improve a check."""
    result = np.empty((len(values), len(process.y)))
    budget_fraction = len(values) / MAX_REPLICATES  # the batches of a check share one budget
    for point, draw_indices in _iter_draw_groups(process, values, budget_fraction):
        mean, variance = condition_process(process, point).compute_loo_moments(slice(None))
        result[draw_indices] = rng.normal(process.mean + mean, np.sqrt(variance), (len(draw_indices), len(mean)))
    return result


def simulate_marginal_outcomes(process: GaussianProcess, values: Matrix, rng: np.random.Generator) -> Matrix:
    """Simulate a new function and new noise for each draw, as PyMC's predictive samplers do for the marginal model."""
    result = np.empty((len(values), len(process.y)))
    for point, draw_indices in _iter_draw_groups(process, values):
        function = draw_prior_functions(process, point, process.inputs, len(draw_indices), rng)
        result[draw_indices] = rng.normal(process.mean + function, np.sqrt(process.compute_nugget(point)))
    return result


def _iter_draw_groups(
    process: GaussianProcess, values: Matrix, budget_fraction: float = 1.0
) -> Iterator[tuple[ParameterPoint, np.ndarray]]:
    """Yield groups of consecutive draws, as (hyperparameters of the first draw, draw indices).

    Each draw is its own group unless that costs more than `budget_fraction` of the budget of a whole simulation.
    """
    affordable_count = ceil(budget_fraction * max(_MAX_TOTAL_COST / 5 / process.evaluation_cost, 4))
    group_count = min(affordable_count, len(values)) if process.parameters else 1
    for draw_indices in np.array_split(np.arange(len(values)), group_count):
        yield process.unflatten_values(values[draw_indices[0]]), draw_indices


@dataclass(frozen=True, eq=False)
class HeteroscedasticityStatistic:
    """A test statistic for constant noise variance, from the differences between nearest-neighbour rows."""

    row_indices: np.ndarray
    neighbour_indices: np.ndarray
    regions: list[list[np.ndarray]]  # for each column, the indices into `row_indices` of each of its quartiles

    @classmethod
    def from_inputs(cls, inputs: Matrix) -> HeteroscedasticityStatistic | None:
        if len(inputs) < _REGION_COUNT * _MIN_REGION_ROWS:
            return None
        rows = np.sort(np.random.default_rng(0).permutation(len(inputs))[:_MAX_STATISTIC_ROWS])
        points = inputs[rows] - inputs[0]
        points /= np.where((sd := points.std(axis=0)) > 0, sd, 1)
        nearest = KDTree(points).query(points, k=2)[1]
        neighbours = np.where(nearest[:, 0] == np.arange(len(rows)), nearest[:, 1], nearest[:, 0])
        regions = [
            np.array_split(np.argsort(column, kind="stable"), _REGION_COUNT)
            for column in points.T[:_MAX_STATISTIC_COLUMNS]
        ]
        return cls(rows, rows[neighbours], regions)

    def compute_noise_ratio(self, data: Matrix) -> Vector:
        """For each data set, compute the ratio of the largest to the smallest scatter among a column's quartiles.

        The scatter is the mean absolute difference between neighbours, and the result is the maximum over columns.
        """
        differences = np.abs(data[:, self.row_indices] - data[:, self.neighbour_indices])
        scatter = np.array([[differences[:, region].mean(axis=1) for region in regions] for regions in self.regions])
        scatter += 1e-9 * differences.mean(axis=1) + 1e-300
        return (scatter.max(axis=1) / scatter.min(axis=1)).max(axis=0)
