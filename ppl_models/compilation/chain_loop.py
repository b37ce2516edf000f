"""The inner loop of random-walk Metropolis and Hamiltonian Monte Carlo, compiled by Numba when this module is imported.

The loop calls the log density through a C function pointer, so one cached compilation serves every model. It works in
preconditioned coordinates z, where the proposal is isotropic and the mass matrix is the identity.
"""

from typing import Any

import numba
import numpy as np
from numba import types

from ppl_models.compilation.c_interface import call_log_density
from ppl_models.compilation.disk_cache import install_numba_cache_guards
from ppl_models.utils.arrays import Matrix, Vector

install_numba_cache_guards()

STATISTIC_NAMES = ("logp", "accepted", "acceptance_rate", "step_size", "n_steps", "energy", "energy_error")
# Indices into a chain's `control` array, which another thread reads and writes while the loop runs.
STOP_FLAG, FINISHED_COUNT = range(2)
CONTROL_LENGTH = 16  # longer than a cache line, which prevents false sharing between chains

# Dual averaging, with gamma above Stan's 0.05 because one proposal's acceptance probability is noisier than a tree's.
_SHRINKAGE, _ITERATION_OFFSET, _AVERAGING_EXPONENT = 0.2, 10, 0.75
_MAX_LOG_STEP_CHANGE = 30.0  # in one call; it keeps the step size positive and finite


@numba.njit(inline="always")
def _evaluate_density(addresses: Any, z: Vector, gradient: Vector, value: Vector, control: np.ndarray) -> float:
    """Return the log density at `z` and write its `gradient`. If the call is interrupted, set the stop flag."""
    status = call_log_density(
        addresses[0], len(z), z.ctypes.data, gradient.ctypes.data, value.ctypes.data, addresses[1]
    )
    if status < 0:
        control[STOP_FLAG] = 1
    return value[0]


@numba.njit(
    types.double(
        types.UniTuple(types.int64, 2),
        types.double[::1],
        numba.typeof(np.random.default_rng(0)),
        types.int64,
        types.double,
        types.double,
        types.double,
        types.double[:, ::1],
        types.double[:, ::1],
        types.int64[::1],
    ),
    cache=True,
    nogil=True,
    error_model="numpy",
)
def run_chain(
    addresses: tuple[int, int],
    z: Vector,
    rng: np.random.Generator,
    leapfrog_step_count: int,
    step_size: float,
    step_jitter: float,
    target_acceptance: float,
    points: Matrix,
    statistics: Matrix,
    control: np.ndarray,
) -> float:
    """Advance the state `z` in place by one transition for each row of `points`, and return the final step size.

    Args:
        addresses: of the log density function and of its address table.
        leapfrog_step_count: 0 for a random walk, whose proposal sd is `step_size`.
        step_jitter: each transition multiplies the step size by a uniform draw from 1 ± `step_jitter`.
        target_acceptance: the acceptance probability to which the step size adapts, or 0 for no adaptation.
        points, statistics: outputs, with the state after each transition and a column for each of `STATISTIC_NAMES`.
    """
    size = len(z)
    gradient, proposal, proposal_gradient = np.empty(size), np.empty(size), np.empty(size)
    momentum, value = np.empty(size), np.empty(1)
    log_density = _evaluate_density(addresses, z, gradient, value, control)
    log_step_change = averaged_log_step_change = acceptance_deficit = 0.0

    for iteration in range(len(points)):
        if control[STOP_FLAG]:
            break
        step = step_size * np.exp(log_step_change)
        if step_jitter:
            step *= 1 + step_jitter * (2 * rng.random() - 1)
        energy, proposal_energy, proposal_log_density, evaluation_count = -log_density, 0.0, 0.0, 0

        if leapfrog_step_count == 0:
            for i in range(size):
                proposal[i] = z[i] + step * rng.standard_normal()
            proposal_log_density = _evaluate_density(addresses, proposal, proposal_gradient, value, control)
            evaluation_count = 1
        else:
            for i in range(size):
                proposal[i], proposal_gradient[i], momentum[i] = z[i], gradient[i], rng.standard_normal()
                energy += momentum[i] ** 2 / 2
            while evaluation_count < leapfrog_step_count and proposal_log_density > -np.inf and not control[STOP_FLAG]:
                for i in range(size):
                    momentum[i] += step / 2 * proposal_gradient[i]
                    proposal[i] += step * momentum[i]
                proposal_log_density = _evaluate_density(addresses, proposal, proposal_gradient, value, control)
                evaluation_count += 1
                for i in range(size):
                    momentum[i] += step / 2 * proposal_gradient[i]
            for i in range(size):
                proposal_energy += momentum[i] ** 2 / 2
        proposal_energy -= proposal_log_density

        energy_error = np.inf if np.isnan(proposal_energy - energy) else proposal_energy - energy
        acceptance_probability = min(1.0, np.exp(-energy_error))
        is_accepted = rng.random() < acceptance_probability
        if is_accepted:
            log_density, energy = proposal_log_density, proposal_energy
            for i in range(size):
                z[i], gradient[i] = proposal[i], proposal_gradient[i]

        for i in range(size):
            points[iteration, i] = z[i]
        row = (
            log_density,
            1.0 * is_accepted,
            acceptance_probability,
            step,
            1.0 * evaluation_count,
            energy,
            energy_error,
        )
        for column in range(len(row)):
            statistics[iteration, column] = row[column]
        control[FINISHED_COUNT] += 1

        if target_acceptance:
            count = iteration + 1.0
            acceptance_deficit += target_acceptance - acceptance_probability
            log_step_change = -np.sqrt(count) / _SHRINKAGE * acceptance_deficit / (count + _ITERATION_OFFSET)
            log_step_change = min(max(log_step_change, -_MAX_LOG_STEP_CHANGE), _MAX_LOG_STEP_CHANGE)
            averaged_log_step_change += (log_step_change - averaged_log_step_change) / count**_AVERAGING_EXPONENT
    return step_size * np.exp(averaged_log_step_change)
