"""A test of rank uniformity, based on the ECDF and an exact simultaneous band (Säilynoja et al., 2022).

A rank is the number of posterior draws below the true value. For a correct method, the number of ranks up to each level
is binomial. The test statistic is the minimum tail probability of those counts.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import ndtri

from ppl_models.utils.arrays import Matrix, Vector

CALIBRATED = "calibrated"
_BISECTION_STEP_COUNT = 40
_PMF_TRUNCATION_THRESHOLD = 1e-18


@dataclass(frozen=True, eq=False)
class RankUniformityTest:
    """The uniformity test for `run_count` ranks, each from 0 to `draw_count`."""

    run_count: int
    draw_count: int

    @property
    def uniform_cdf(self) -> Vector:
        """The CDF of a uniform rank at 0, 1, ..., `draw_count` - 1."""
        return np.arange(1, self.draw_count + 1) / (self.draw_count + 1)

    def compute_cumulative_counts(self, ranks: np.ndarray) -> np.ndarray:
        """Count the `ranks` (runs, quantities) at or below 0, 1, ..., `draw_count` - 1, as (quantities, draws)."""
        return np.array([np.bincount(column, minlength=self.draw_count + 1).cumsum()[:-1] for column in ranks.T])

    def compute_p_values(self, ranks: np.ndarray) -> Vector:
        """Compute, for each quantity, the probability that uniform ranks give a test statistic this extreme."""
        tail_probabilities = self._compute_tail_probabilities()
        statistics = tail_probabilities[np.arange(self.draw_count), self.compute_cumulative_counts(ranks)].min(axis=1)
        unique_statistics, inverse_indices = np.unique(statistics, return_inverse=True)
        return np.array(
            [self._compute_crossing_probability(tail_probabilities > statistic) for statistic in unique_statistics]
        )[inverse_indices]

    def compute_simultaneous_band(self, false_alarm: float) -> tuple[np.ndarray, np.ndarray]:
        """Compute the minimum and maximum cumulative count at each level.

        Uniform ranks fall outside this band with probability at most `false_alarm`.
        """
        tail_probabilities, low, high = self._compute_tail_probabilities(), 0.0, false_alarm
        for _ in range(_BISECTION_STEP_COUNT):
            middle = (low + high) / 2
            low, high = (
                (middle, high)
                if self._compute_crossing_probability(tail_probabilities > middle) <= false_alarm
                else (low, middle)
            )
        is_inside = tail_probabilities > low
        return is_inside.argmax(axis=1), self.run_count - is_inside[:, ::-1].argmax(axis=1)

    def _compute_tail_probabilities(self) -> Matrix:
        """Compute the smaller tail probability of each count, as (levels, `run_count` + 1)."""
        cdf = stats.binom.cdf(np.arange(self.run_count + 1), self.run_count, self.uniform_cdf[:, None])
        return np.minimum(cdf, cdf[::-1, ::-1])

    def _compute_crossing_probability(self, is_inside: np.ndarray) -> float:
        """Compute the probability that any cumulative count is outside the band `is_inside`.

        The bin counts are distributed as independent Poisson counts conditioned on their total.
        """
        bin_pmf = stats.poisson.pmf(np.arange(self.run_count + 1), self.run_count / (self.draw_count + 1))
        bin_pmf = np.trim_zeros(bin_pmf * (bin_pmf > _PMF_TRUNCATION_THRESHOLD), "b")
        count_pmf = np.eye(1, self.run_count + 1)[0]
        for is_allowed in is_inside:
            count_pmf = np.convolve(count_pmf, bin_pmf)[: self.run_count + 1] * is_allowed
        return max(
            0.0, 1 - np.convolve(count_pmf, bin_pmf)[self.run_count] / stats.poisson.pmf(self.run_count, self.run_count)
        )


def compute_ranks(draws: Matrix, true_values: Vector, rng: np.random.Generator) -> np.ndarray:
    """Count the `draws` below `true_values` in each column. Ties, up to rounding error, are broken at random."""
    is_tied = np.isclose(draws, true_values, rtol=1e-13, atol=0)
    return ((draws < true_values) & ~is_tied).sum(axis=0) + rng.integers(is_tied.sum(axis=0) + 1)


def diagnose_ranks(ranks: pd.DataFrame, draw_count: int, false_alarm: float) -> pd.DataFrame:
    """Return a row of diagnostics per column of `ranks`, with a Bonferroni correction of `false_alarm`."""
    run_count, quantity_count = ranks.shape
    p_values = np.minimum(
        quantity_count * RankUniformityTest(run_count, draw_count).compute_p_values(ranks.to_numpy()), 1
    )
    normal_quantiles = ndtri((np.arange(draw_count + 1) + 0.5) / (draw_count + 1))
    # The z-score of the true value, in posterior sds above the posterior's centre.
    z_scores = (normal_quantiles / normal_quantiles.std())[ranks.to_numpy()]
    bias, z_sd = -z_scores.mean(axis=0), z_scores.std(axis=0)
    is_biased = np.abs(bias) > np.sqrt(2) * np.abs(z_sd - 1)  # each relative to its standard error
    diagnosis = np.where(
        is_biased, np.where(bias > 0, "too high", "too low"), np.where(z_sd > 1, "too narrow", "too wide")
    )
    edges = np.arange(draw_count + 2) / (draw_count + 1)
    # The fraction of each rank's bin that lies in the central 90% interval.
    central_fraction = np.diff(edges.clip(0.05, 0.95)) * (draw_count + 1)
    is_ok = p_values > false_alarm
    columns = {
        "coverage_90": central_fraction[ranks.to_numpy()].mean(axis=0),
        "bias": bias,
        "p_value": p_values,
        "ok": is_ok,
    }
    return pd.DataFrame(columns | {"diagnosis": np.where(is_ok, CALIBRATED, diagnosis)}, index=ranks.columns)
