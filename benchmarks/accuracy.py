"""Check that a posterior is close enough to the reference posterior for its time to count."""

from dataclasses import dataclass

import numpy as np

from benchmarks.spec import BenchmarkProblem, Draws

# The maximum error of any mean, in posterior sds. The mode and Laplace have a larger tolerance, to allow for skew.
MEAN_TOLERANCES = {"draws": 0.05, "advi": 0.05, "laplace": 0.5, "mode": 0.5}
SD_TOLERANCE = 0.1  # of the log sd ratio, for samplers; an approximation's sds are reported but not checked
STANDARD_ERROR_COUNT = 4
MIN_ESS = 100  # a lower bound on the ESS, so that unmixed chains do not get an arbitrarily wide tolerance


def stack_draws(draws: Draws) -> np.ndarray:
    """Stack all variables into one array of shape (chain, draw, parameter)."""
    return np.concatenate([values.reshape(*values.shape[:2], -1) for values in draws.values()], axis=2)


def select_variables(problem: BenchmarkProblem, draws: Draws) -> Draws:
    return {name: draws[name] for name in problem.variables}


def compute_r_hat_and_ess(values: np.ndarray) -> tuple[float, float]:
    """Compute the maximum R-hat and the minimum bulk or tail ESS, with the same code as the verdict."""
    from ppl_models.inference.diagnostics.convergence import compute_convergence_statistics

    statistics = compute_convergence_statistics(values)
    return float(np.nanmax(statistics.r_hat)), float(np.nanmin([statistics.ess_bulk, statistics.ess_tail]))


@dataclass(frozen=True)
class PosteriorMoments:
    mean: list[float]
    sd: list[float]
    ess: float  # effective sample size
    verdict_reasons: str = ""  # set for the run that is the reference posterior

    @classmethod
    def from_draws(cls, problem: BenchmarkProblem, draws: Draws, *, is_markov_chain: bool) -> PosteriorMoments:
        values = stack_draws(problem.comparison_transform(select_variables(problem, draws)))
        ess = max(compute_r_hat_and_ess(values)[1], MIN_ESS) if is_markov_chain else values[..., 0].size
        return cls(values.mean(axis=(0, 1)).tolist(), values.std(axis=(0, 1)).tolist(), ess)


def compute_moment_errors(actual: PosteriorMoments, reference: PosteriorMoments) -> tuple[float, float]:
    """Compute the maximum error of a mean, in reference sds, and the sd ratio that is furthest from 1."""
    is_varying = np.array(reference.sd) > 1e-12 * np.abs(reference.mean)
    sd = np.array(reference.sd)[is_varying]
    sd_ratios = np.array(actual.sd)[is_varying] / sd
    error = np.abs(np.subtract(actual.mean, reference.mean))[is_varying] / sd
    return float(error.max()), float(sd_ratios[np.argmax(np.maximum(sd_ratios, 1 / sd_ratios))])


def is_accurate(problem: BenchmarkProblem, kind: str, actual: PosteriorMoments, reference: PosteriorMoments) -> bool:
    error, sd_ratio = compute_moment_errors(actual, reference)
    monte_carlo_margin = STANDARD_ERROR_COUNT * np.sqrt(1 / actual.ess + 1 / reference.ess)
    is_sd_accurate = kind != "draws" or abs(np.log(sd_ratio)) <= SD_TOLERANCE + monte_carlo_margin
    return bool(error <= (MEAN_TOLERANCES | dict(problem.tolerances))[kind] + monte_carlo_margin and is_sd_accurate)
