"""A wrapper of SciPy's L-BFGS that tolerates objectives that overflow or are evaluated outside their domain."""

from collections.abc import Callable

import numpy as np

from ppl_models.utils.arrays import Vector

# A decrease from the best value so far that exceeds this threshold is penalised logarithmically.
_LOG_PENALTY_THRESHOLD = 100.0


def maximise_objective(
    objective: Callable[[Vector], tuple[float, Vector]],
    initial_point: Vector,
    *,
    max_iterations: int,
    tolerance: float,
    on_iteration: Callable[[Vector, float], bool | None] | None = None,
) -> Vector:
    """Maximise `objective` until no gradient component exceeds `tolerance`, or `on_iteration` returns true.

    `on_iteration` is called with the point and its value after each iteration. The line search aborts on an infinite
    value and its step collapses on a very large one, so both are replaced by a finite penalty from which it backtracks.
    """
    from scipy.optimize import OptimizeResult, minimize  # imported lazily, as most fits do not need it

    best_value, best_point = -np.inf, initial_point

    def compute_loss(point: Vector) -> tuple[float, Vector]:
        nonlocal best_value, best_point
        value, gradient = objective(point)
        if not np.isfinite(value + gradient @ gradient):
            return (-best_value + 1000 * _LOG_PENALTY_THRESHOLD if best_value > -np.inf else 0.0), np.zeros(len(point))
        if value > best_value:
            best_value, best_point = value, point.copy()
        excess = (best_value - value) / _LOG_PENALTY_THRESHOLD
        if excess > 1:
            return -best_value + _LOG_PENALTY_THRESHOLD * (1 + np.log(excess)), -gradient / excess
        return -value, -gradient

    def report_iteration(intermediate_result: OptimizeResult) -> None:
        if on_iteration is not None and on_iteration(intermediate_result.x, -intermediate_result.fun):
            raise StopIteration

    options = {
        "maxiter": max_iterations,
        "maxfun": 4 * max_iterations,
        "gtol": tolerance,
        "ftol": 1e-15,
        "maxcor": 20,
        "maxls": 40,
    }
    with np.errstate(all="ignore"):
        minimize(
            compute_loss,
            initial_point,
            jac=True,
            method="L-BFGS-B",
            callback=report_iteration if on_iteration else None,
            options=options,
        )
    return best_point
