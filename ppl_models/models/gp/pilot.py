"""Search for modes of a GP's hyperparameters that a fixed set of initial points would miss.

The search covers the many local maxima of a period, and the subsets of columns that may be relevant.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ppl_models.kernels.covariance import CovarianceFunction
from ppl_models.models.gp.initial_points import (
    find_prior_bulk,
    get_initial_point,
    iter_alternative_points,
    unconstrain_values,
)
from ppl_models.models.gp.marginal_posterior import HyperparameterMode, MarginalPosterior, Position
from ppl_models.models.gp.periods import compute_period_step, find_period_candidates, get_period_names
from ppl_models.utils.arrays import Vector
from ppl_models.utils.progress import report_progress

_PERIOD_START_COUNT = 6  # optimiser runs per period, in addition to the highest peak of each periodogram
_MAX_DENSITY_DROP = 30.0  # in log density from the best candidate period; lower ones are excluded from those runs
_KEPT_CANDIDATE_COUNT = 16  # candidates per period that are kept for quadrature
# The density at an initial point poorly predicts that at its mode, so each overall length scale gets a run.
_SCALE_START_COUNT = 4
_COLUMN_START_COUNT = 2
_MAX_SCREENED_COLUMNS = 100
_SCREENED_LENGTHS = np.array([0.25, 1.0])  # in sds of the column
_WEAK_SIGNAL_SHIFT = -2.5  # of the log amplitude and log noise, for a cycle that is small relative to a trend


@dataclass(frozen=True, eq=False)
class GPPilotFit:
    """Distinct `modes` in order of decreasing density, and unconstrained candidates for each period in `periods`."""

    modes: list[Position]
    steps: dict[str, float]  # each parameter's typical step size at the first mode
    periods: dict[str, Vector]


def needs_pilot(covariance: CovarianceFunction) -> bool:
    """Return whether the kernel has a free period, or free length scales for several columns."""
    settings = [factor.settings.get("length_scale") for factor in covariance.factors]
    is_per_column = any(len(setting.free_parameters) > 1 for setting in settings if setting)
    return is_per_column or bool(get_period_names(covariance)) or any(p.shape for p in covariance.parameters.values())


def run_pilot(posterior: MarginalPosterior) -> GPPilotFit:
    report_progress("Searching the hyperparameters")
    covariance, parameters = posterior.covariance, posterior.parameters
    start, period_names = get_initial_point(parameters), get_period_names(covariance)
    modes, periods = list[HyperparameterMode](), dict[str, Vector]()
    # With several periods, a second pass searches for each again in the residuals given the others.
    for name in period_names * (2 if len(period_names) > 1 else 1):
        best_position = _select_best_position(modes) if modes else start
        groups = find_period_candidates(posterior, name, best_position)
        candidates = _score_candidates(
            posterior, name, start | {other: best_position[other] for other in period_names}, groups
        )
        periods[name] = np.array([position[name] for position, _ in candidates[:_KEPT_CANDIDATE_COUNT]])
        modes += _optimise_candidates(posterior, name, candidates, {group[0] for group in groups})
    if modes:
        start |= {name: _select_best_position(modes)[name] for name in period_names}
    scale_starts = _sort_by_density(posterior, [start, *iter_alternative_points(covariance, start)])[
        :_SCALE_START_COUNT
    ]
    column_starts = _sort_by_density(posterior, _iter_column_starts(posterior, start))[:_COLUMN_START_COUNT]
    modes += [_find_mode(posterior, position) for position in scale_starts + column_starts]

    distinct_modes = list[Position]()
    for mode in sorted(modes, key=lambda mode: -mode.log_density):
        steps = _compute_steps(posterior, mode.position)
        if not any(_are_positions_close(mode.position, other, steps) for other in distinct_modes):
            distinct_modes.append(mode.position)
    return GPPilotFit(distinct_modes, _compute_steps(posterior, distinct_modes[0]), periods)


def _score_candidates(
    posterior: MarginalPosterior, name: str, start: Position, groups: list[Vector]
) -> list[HyperparameterMode]:
    """Score each candidate period by the higher of its log densities under a strong and a weak signal.

    The result is in order of decreasing density.
    """
    amplitude = posterior.covariance.get_factor(name).settings["amplitude"].name
    scale_names = [key for key in start if key == amplitude or key not in posterior.covariance.parameters]
    unconstrained, prior = np.unique(np.concatenate([[], *groups])), posterior.parameters[name].prior
    (periods, log_priors), scored = prior.evaluate_unconstrained(unconstrained), list[list[HyperparameterMode]]()
    for variant in (start, start | {key: start[key] + _WEAK_SIGNAL_SHIFT for key in scale_names}):
        point, log_prior = posterior.constrain_position(variant)
        log_density = log_prior - prior.evaluate_unconstrained(np.ravel(variant[name]))[1] + log_priors
        log_density += [posterior.compute_log_evidence(point | {name: period}) for period in periods]
        scored.append(
            [
                HyperparameterMode(variant | {name: np.array(u)}, value)
                for u, value in zip(unconstrained, log_density, strict=True)
            ]
        )
    best_variants = (max(pair, key=lambda mode: mode.log_density) for pair in zip(*scored, strict=True))
    return sorted(best_variants, key=lambda mode: -mode.log_density)


def _optimise_candidates(
    posterior: MarginalPosterior, name: str, candidates: list[HyperparameterMode], top_peaks: set[float]
) -> list[HyperparameterMode]:
    """Run the optimiser from the first `candidates`, and from those whose period is among `top_peaks`."""
    modes, tried_values = list[HyperparameterMode](), list[float]()
    for position, log_density in candidates:
        value, is_close = float(position[name]), log_density > candidates[0].log_density - _MAX_DENSITY_DROP
        if (is_close and len(modes) < _PERIOD_START_COUNT) or value in top_peaks:
            step = compute_period_step(posterior, name, position)
            if all(abs(value - other) > 2 * step for other in tried_values):
                modes.append(_find_mode(posterior, position))
                tried_values.append(value)
    return modes


def _iter_column_starts(posterior: MarginalPosterior, start: Position) -> Iterator[Position]:
    """Yield, for each column, a position with a short length scale in that column and the prior mode in the others.

    The gradient at equal length scales does not reveal rapid variation along one of many columns.
    """
    for name, parameter in posterior.parameters.items():
        if parameter.shape and parameter.size <= _MAX_SCREENED_COLUMNS:
            prior_mode = find_prior_bulk(parameter)[1]
            for short_length in unconstrain_values(parameter, _SCREENED_LENGTHS):
                yield from (
                    start | {name: np.where(mask, short_length, prior_mode)}
                    for mask in np.eye(parameter.size, dtype=bool)
                )


def _sort_by_density(posterior: MarginalPosterior, positions: Iterable[Position]) -> list[Position]:
    return sorted(positions, key=lambda position: -posterior.compute_log_density(position))


def _select_best_position(modes: list[HyperparameterMode]) -> Position:
    return max(modes, key=lambda mode: mode.log_density).position


def _compute_steps(posterior: MarginalPosterior, position: Position) -> dict[str, float]:
    periods = {name: compute_period_step(posterior, name, position) for name in get_period_names(posterior.covariance)}
    return dict.fromkeys(posterior.parameters, 1.0) | periods


def _find_mode(posterior: MarginalPosterior, start: Position) -> HyperparameterMode:
    return posterior.find_mode(start, _compute_steps(posterior, start))


def _are_positions_close(first: Position, second: Position, steps: dict[str, float]) -> bool:
    return all(np.abs(first[name] - second[name]).max() < 0.3 * step for name, step in steps.items())
