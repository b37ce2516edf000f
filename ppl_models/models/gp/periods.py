"""Candidate values of a free period, from periodograms of the data."""

from collections.abc import Iterator

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.optimize.elementwise import find_root
from scipy.signal import find_peaks

from ppl_models.kernels.covariance import CovarianceFunction, KernelParameter
from ppl_models.kernels.periodogram import OVERSAMPLING_FACTOR, compute_fourier_transform, get_cycle_limit
from ppl_models.models.gp.marginal_posterior import MarginalPosterior, Position
from ppl_models.utils.arrays import Matrix, Vector

_UNCONSTRAINED_GRID = np.linspace(-100, 100, 4001)
_MAX_PRIOR_DROP = 25.0  # periods whose log prior density is further than this below its maximum are not searched
_MAX_UNSEARCHED_MASS = 0.05
_HARMONIC_WEIGHTS = (1.0, 0.8, 0.6, 0.4)
_MIN_PEAK_COUNT = 8  # peaks taken from each periodogram
_PEAK_BUDGET = 800  # peaks × rows: with few rows, spurious peaks are higher and each candidate is cheaper to evaluate
_MOVING_AVERAGE_ROWS = 9
_STEP_CYCLES = 0.1  # a typical step of a period shifts the phase by this much over the range of the times


def get_period_names(covariance: CovarianceFunction) -> list[str]:
    return [name for name, role in covariance.parameter_roles.items() if role == "period"]


def get_times(covariance: CovarianceFunction, name: str, inputs: Matrix) -> Matrix:
    """Return the non-constant columns that the period `name` applies to, in that period's units."""
    factor = covariance.get_factor(name)
    setting = factor.settings["period"]
    mask = next(mask for parameter, mask in setting.free_parameters if parameter.name == name)
    times = inputs[:, factor.columns or slice(None)] / setting.base_value
    return times[:, (np.ptp(times, axis=0) > 0) & (True if mask is None else mask)]


def find_period_candidates(posterior: MarginalPosterior, name: str, position: Position) -> list[Vector]:
    """Return unconstrained values of the period `name` at the peaks of each of several periodograms, highest first.

    One periodogram is of the GP's residuals, computed with the other hyperparameters at `position`.
    """
    parameter, rows = posterior.parameters[name], posterior.subsets[0]
    periods, log_prior = _tabulate_prior(parameter)
    residuals = np.zeros(len(posterior.y))
    residuals[rows] = posterior.condition_on_rows(posterior.constrain_position(position)[0], rows).residuals
    candidates, peak_count = [], max(_MIN_PEAK_COUNT, _PEAK_BUDGET // len(posterior.y))
    for times in get_times(posterior.covariance, name, posterior.inputs).T:
        span = np.ptp(times)
        max_cycles = min(span / periods[0], get_cycle_limit(len(times)))
        indices = np.arange(OVERSAMPLING_FACTOR // 2, int(OVERSAMPLING_FACTOR * max_cycles - 0.01) + 1)
        grid = span * OVERSAMPLING_FACTOR / indices
        # The prior mass of one frequency bin, which is narrower in log period at higher frequencies.
        log_mass = np.interp(np.log(grid), np.log(periods), log_prior, right=-np.inf) - np.log(indices)
        window = compute_fourier_transform(times, np.ones(len(times)), max_cycles)[2 * indices] / len(times)
        for series in (*_iter_detrended_series(times, posterior.y), residuals):
            if len(indices) and np.abs(series).max() > 0:
                scores = _iter_scores(times, series, indices, window, max_cycles)
                candidates += [
                    _unconstrain_periods(parameter, grid[_find_top_peaks(score + log_mass, peak_count)])
                    for score in scores
                ]
    return [points for points in candidates if len(points)]


def compute_period_step(posterior: MarginalPosterior, name: str, position: Position) -> float:
    """Return an unconstrained step size that stays within one mode. The modes narrow as the cycle count grows."""
    span = np.ptp(get_times(posterior.covariance, name, posterior.inputs), axis=0).max(initial=0.0)
    cycles = span / posterior.parameters[name].prior.evaluate_unconstrained(position[name] + np.array([0.0, 1e-3]))[0]
    return _STEP_CYCLES / max(abs(float(cycles[1] - cycles[0])) / 1e-3, _STEP_CYCLES)


def check_period_coverage(covariance: CovarianceFunction, inputs: Matrix) -> list[str]:
    """Return a diagnostic failure for each period whose prior has substantial mass below the shortest one searched."""
    failures = []
    for name in get_period_names(covariance):
        span = np.ptp(get_times(covariance, name, inputs), axis=0).max(initial=0.0)
        min_period = span / get_cycle_limit(len(inputs))
        periods, log_density = covariance.parameters[name].prior.evaluate_unconstrained(_UNCONSTRAINED_GRID)
        mass = np.exp(log_density - log_density.max())
        if (unsearched_mass := mass[periods < min_period * (1 - 1e-9)].sum() / mass.sum()) > _MAX_UNSEARCHED_MASS:
            failures.append(
                f"The prior of `{name}` has {unsearched_mass:.0%} of its mass below {min_period:.3g}, the shortest "
                "period that is searched over this range of inputs, so the dominant mode may be missing. Fix the "
                "period, or fit a shorter range of inputs."
            )
    return failures


def _tabulate_prior(parameter: KernelParameter) -> tuple[Vector, Vector]:
    """Return the ascending periods where the prior is not negligible, and its log density in log period."""
    periods, log_density = parameter.prior.evaluate_unconstrained(_UNCONSTRAINED_GRID)
    with np.errstate(all="ignore"):
        log_density = log_density - np.log(np.abs(np.gradient(np.log(periods))))
    valid = np.flatnonzero(np.isfinite(log_density) & (periods > 0))
    valid = valid[log_density[valid] > log_density[valid].max() - _MAX_PRIOR_DROP]
    # Include the adjacent grid points, in case the prior is narrow relative to the spacing of `_UNCONSTRAINED_GRID`.
    valid = np.union1d(valid, np.clip([valid[0] - 1, valid[-1] + 1], 0, len(_UNCONSTRAINED_GRID) - 1))
    periods, first_indices = np.unique(periods[valid], return_index=True)
    log_density = np.nan_to_num(log_density[valid][first_indices], nan=-np.inf, posinf=-np.inf, neginf=-np.inf)
    return periods, np.maximum(log_density - log_density.max(), -_MAX_PRIOR_DROP)


def _iter_detrended_series(times: Vector, y: Vector) -> Iterator[Vector]:
    """Yield `y` minus a quadratic, then `y` minus a moving average, to remove trends that mask a short period."""
    powers = np.vander((times - times.min()) / np.ptp(times), 3)
    yield y - powers @ np.linalg.lstsq(powers, y)[0]
    order = np.argsort(times, kind="stable")
    yield y - uniform_filter1d(y[order].astype(float), _MOVING_AVERAGE_ROWS)[np.argsort(order)]


def _iter_scores(
    times: Vector, series: Vector, indices: np.ndarray, window: np.ndarray, max_cycles: float
) -> Iterator[Vector]:
    """Yield approximate log likelihood ratios at the frequency `indices`: of a sinusoid, then of a sum of harmonics.

    `window` is the mean of exp(-4πi f times), which turns the power into the Lomb-Scargle least-squares fit.
    """
    series = series / np.abs(series).max()
    transform = compute_fourier_transform(times, series / np.linalg.norm(series), max_cycles)
    power = np.square(np.abs(transform))
    fitted = power[indices] - (np.square(transform[indices]) * window.conj()).real
    r_squared = 2 * fitted / len(times) / np.maximum(1 - np.square(np.abs(window)), 1e-3)
    yield -len(times) / 2 * np.log1p(-np.minimum(r_squared, 0.99))
    yield np.sum([weight * power[k * indices] for k, weight in enumerate(_HARMONIC_WEIGHTS, start=1)], axis=0)


def _find_top_peaks(score: Vector, peak_count: int) -> np.ndarray:
    peaks = find_peaks(np.pad(score, 1, constant_values=-np.inf))[0] - 1  # padded, as either end may be a peak
    return peaks[np.argsort(-score[peaks], kind="stable")[:peak_count]]


def _unconstrain_periods(parameter: KernelParameter, periods: Vector) -> Vector:
    """Invert the prior's transform to rounding error, omitting `periods` outside its support."""
    result = find_root(
        lambda unconstrained, target: parameter.prior.evaluate_unconstrained(unconstrained)[0] - target,
        (_UNCONSTRAINED_GRID[0], _UNCONSTRAINED_GRID[-1]),
        args=(periods,),
    )
    return result.x[result.success]
