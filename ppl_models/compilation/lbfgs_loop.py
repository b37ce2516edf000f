"""L-BFGS (Nocedal and Wright, 2006, algorithm 7.5) on a compiled log density.

SciPy's spends 150 µs on an iteration, where a small model's gradient takes 5. Like `chain_loop`, this one calls the
density through a C function pointer, so one cached compilation serves every model.
"""

from collections.abc import Iterator
from functools import partial
from time import perf_counter

import numba
import numpy as np
from numba import types

from ppl_models.compilation.c_interface import INTERRUPTED, call_log_density
from ppl_models.compilation.disk_cache import install_numba_cache_guards
from ppl_models.utils.arrays import Matrix, Vector

install_numba_cache_guards()

_MEMORY = 20  # pairs of a step and the change in the gradient
# The rows of `vectors`, which the pairs follow.
_POINT, _GRADIENT, _DIRECTION, _TRIAL_POINT, _TRIAL_GRADIENT, _STEPS = range(6)
_CHANGES = _STEPS + _MEMORY
# The entries of `state`. The last two are the first of `_MEMORY` entries each.
_VALUE, _TRIAL_VALUE, _PAIR_COUNT, _EVALUATION_COUNT, _IS_FINISHED, _SCALE, _CURVATURES = range(7)
_COEFFICIENTS = _CURVATURES + _MEMORY
_SUFFICIENT_INCREASE, _SLOPE_REDUCTION, _MAX_LINE_SEARCH_STEPS = 1e-4, 0.9, 40  # of the Wolfe conditions
_RELATIVE_VALUE_TOLERANCE = 1e-15
_FIRST_BATCH_SIZE, _MAX_BATCH_SIZE, _MAX_BATCH_SECONDS = 8, 128, 0.02  # a compiled call cannot be interrupted

# Without a signature, Numba would compile a helper again for each literal row index.
_MATRIX = types.double[:, ::1]
_compile_helper = partial(numba.njit, cache=True, fastmath={"reassoc", "contract"}, no_cfunc_wrapper=True)


@_compile_helper(types.double(_MATRIX, types.int64, types.int64))
def _dot_rows(vectors: Matrix, left: int, right: int) -> float:
    total = 0.0
    for i in range(vectors.shape[1]):
        total += vectors[left, i] * vectors[right, i]
    return total


@_compile_helper(types.void(_MATRIX, types.int64, types.boolean, types.double, types.int64))
def _update_row(vectors: Matrix, target: int, is_added: bool, scale: float, source: int) -> None:
    """Add `scale` times the row `source` to the row `target`, or replace it."""
    for i in range(vectors.shape[1]):
        vectors[target, i] = (vectors[target, i] if is_added else 0.0) + scale * vectors[source, i]


@numba.njit(cache=True, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
def _run_iterations(function: int, table: int, vectors: Matrix, state: Vector, tolerance: float, path: Matrix) -> int:
    """Write a (value, *point) to each row of `path` until convergence, and return the number of rows written."""
    size, address = vectors.shape[1], np.int64(vectors.ctypes.data)
    trial_point, trial_gradient = address + 8 * size * _TRIAL_POINT, address + 8 * size * _TRIAL_GRADIENT
    trial_value = np.int64(state.ctypes.data) + 8 * _TRIAL_VALUE
    for iteration in range(len(path)):
        pair_count, value = int(state[_PAIR_COUNT]), state[_VALUE]
        oldest = pair_count - _MEMORY if pair_count > _MEMORY else 0
        _update_row(vectors, _DIRECTION, False, 1.0, _GRADIENT)
        for pair in range(pair_count - 1, oldest - 1, -1):
            slot = pair % _MEMORY
            coefficient = _dot_rows(vectors, _STEPS + slot, _DIRECTION) / state[_CURVATURES + slot]
            state[_COEFFICIENTS + slot] = coefficient
            _update_row(vectors, _DIRECTION, True, -coefficient, _CHANGES + slot)
        scale = state[_SCALE] if pair_count else _dot_rows(vectors, _GRADIENT, _GRADIENT) ** -0.5
        _update_row(vectors, _DIRECTION, False, scale, _DIRECTION)
        for pair in range(oldest, pair_count):
            slot = pair % _MEMORY
            correction = _dot_rows(vectors, _CHANGES + slot, _DIRECTION) / state[_CURVATURES + slot]
            _update_row(vectors, _DIRECTION, True, state[_COEFFICIENTS + slot] - correction, _STEPS + slot)

        # Bracket a step that meets the weak Wolfe conditions. Past the last attempt, any increase is accepted.
        slope, step, low, high = _dot_rows(vectors, _GRADIENT, _DIRECTION), 1.0, 0.0, np.inf
        increase = trial_slope = 0.0
        for attempt in range(_MAX_LINE_SEARCH_STEPS + 1 if slope > 0 else 0):
            _update_row(vectors, _TRIAL_POINT, False, 1.0, _POINT)
            _update_row(vectors, _TRIAL_POINT, True, step, _DIRECTION)
            state[_EVALUATION_COUNT] += 1
            if call_log_density(function, size, trial_point, trial_gradient, trial_value, table) == INTERRUPTED:
                return 0
            increase, trial_slope = state[_TRIAL_VALUE] - value, _dot_rows(vectors, _TRIAL_GRADIENT, _DIRECTION)
            is_sufficient = increase >= _SUFFICIENT_INCREASE * step * slope
            is_rounding_error = step * slope < _RELATIVE_VALUE_TOLERANCE * abs(value)
            if attempt == _MAX_LINE_SEARCH_STEPS or (
                trial_slope <= _SLOPE_REDUCTION * slope if is_sufficient else is_rounding_error
            ):
                break
            if is_sufficient:
                low = step
            else:
                high = step
            if attempt == _MAX_LINE_SEARCH_STEPS - 1 and low > 0:
                step = low
            elif low > 0:
                step = 4 * step if high == np.inf else (low + high) / 2
            else:
                fraction = slope * step / (2 * (slope * step - increase))  # the maximum of a quadratic fit
                step *= fraction if fraction > 0.1 else 0.1

        if increase > 0:
            curvature = step * (slope - trial_slope)
            _update_row(vectors, _GRADIENT, True, -1.0, _TRIAL_GRADIENT)
            squared_change = _dot_rows(vectors, _GRADIENT, _GRADIENT)
            if curvature > 0 and squared_change < np.inf:
                slot = pair_count % _MEMORY
                _update_row(vectors, _STEPS + slot, False, step, _DIRECTION)
                _update_row(vectors, _CHANGES + slot, False, 1.0, _GRADIENT)
                state[_CURVATURES + slot], state[_SCALE] = curvature, curvature / squared_change
                state[_PAIR_COUNT] += 1
            _update_row(vectors, _POINT, False, 1.0, _TRIAL_POINT)
            _update_row(vectors, _GRADIENT, False, 1.0, _TRIAL_GRADIENT)
            state[_VALUE] = state[_TRIAL_VALUE]
            is_finished = increase < _RELATIVE_VALUE_TOLERANCE * abs(value)
        else:
            is_finished, state[_PAIR_COUNT] = pair_count == 0, 0  # retry once, along the gradient

        path[iteration, 0], is_stationary = state[_VALUE], True
        for i in range(size):
            path[iteration, 1 + i] = vectors[_POINT, i]
            is_stationary &= abs(vectors[_GRADIENT, i]) <= tolerance
        if is_finished or is_stationary:
            state[_IS_FINISHED] = 1
            return iteration + 1
    return len(path)


def iter_lbfgs_batches(
    addresses: tuple[int, int], value: float, gradient: Vector, *, max_iterations: int, tolerance: float
) -> Iterator[tuple[Matrix, Vector, int]]:
    """Maximise from 0, given the finite `value` and `gradient` there, until no gradient component exceeds `tolerance`.

    `addresses` are those of `bind_density_pointer`. Each batch of iterations gives (points, values, evaluation count).
    """
    vectors, state = np.zeros((_CHANGES + _MEMORY, len(gradient))), np.zeros(_COEFFICIENTS + _MEMORY)
    vectors[_GRADIENT], state[_VALUE] = gradient, value
    batch_size = _FIRST_BATCH_SIZE
    while max_iterations > 0 and not state[_IS_FINISHED]:
        path, start_time = np.empty((min(batch_size, max_iterations), 1 + len(gradient))), perf_counter()
        state[_EVALUATION_COUNT] = 0
        path = path[: _run_iterations(*addresses, vectors, state, tolerance, path)]
        max_iterations -= batch_size
        is_fast = perf_counter() - start_time < _MAX_BATCH_SECONDS
        batch_size = min(2 * batch_size, _MAX_BATCH_SIZE) if is_fast else max(1, batch_size // 2)
        yield path[:, 1:], path[:, 0], int(state[_EVALUATION_COUNT])
