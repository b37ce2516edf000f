"""Reduce simulated data sets to the test statistics of a predictive check."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ppl_models.core.protocols import DataSimulator
from ppl_models.core.result_records import COVERAGE_LEVELS
from ppl_models.utils.arrays import Array, Matrix, Vector

_MIN_SKEWNESS_ROWS = 8  # with fewer rows, a tie caused by rounding puts the skewness at its bound
MAX_RETAINED_ROWS = 5000  # for the overlay plot and the coverage; the other statistics use every row


def summarise_replicates(
    simulator: DataSimulator, map_batches: Callable[[Callable[[Array], Any]], Iterable[Any]], rng: np.random.Generator
) -> tuple[Vector, Matrix, dict[str, Vector], Vector | None]:
    """Reduce the replicates to a sample of their rows and their test statistics.

    `map_batches` applies a function to each batch of replicates (draws, rows, ...). Return the data and the replicates
    at the sampled rows, the statistics, and any censoring bounds of those rows.
    """
    observed, classes = simulator.observed, simulator.classes
    rows = np.sort(rng.choice(len(observed), min(len(observed), MAX_RETAINED_ROWS), replace=False))

    def summarise_batch(batch: Array) -> tuple[Matrix, dict[str, Vector]]:
        scalars = simulator.reduce_rows_to_scalars(batch)
        class_fractions = {
            f"share of {name}": (scalars == code).mean(axis=1) for code, name in enumerate(classes or ())
        }
        default_statistics = class_fractions or _compute_default_statistics(scalars)
        return scalars[:, rows], default_statistics | simulator.compute_test_statistics(batch)

    retained_batches, batch_statistics = zip(
        summarise_batch(observed[None]), *map_batches(summarise_batch), strict=True
    )
    statistics = {name: np.concatenate([entry[name] for entry in batch_statistics]) for name in batch_statistics[0]}
    pooled = np.concatenate(retained_batches, dtype=np.float64)
    # The reference distribution is the replicates' coverage of the same intervals, so ties and shared parameters do not
    # bias the check.
    sorted_values = np.sort(pooled, axis=0)
    for level in () if classes else COVERAGE_LEVELS:
        tail_count = int(len(pooled) * (1 - level) / 2)
        is_covered = (sorted_values[tail_count] <= pooled) & (pooled <= sorted_values[-1 - tail_count])
        statistics[f"coverage of {level:.0%} intervals"] = is_covered.mean(axis=1)
    bounds = simulator.get_censoring_bounds()
    return pooled[0], pooled[1:], statistics, None if bounds is None else bounds[rows]


def _compute_default_statistics(batch: Matrix) -> dict[str, Vector]:
    mean = batch.mean(axis=1)
    if batch.shape[1] < 2:
        return {"mean": mean}
    deviations = batch - mean[:, None]
    squares = np.square(deviations)
    sd = np.sqrt(squares.mean(axis=1))
    skewness = np.einsum("ij,ij->i", squares, deviations) / batch.shape[1] / np.where(sd > 0, sd, 1) ** 3
    shape_statistics = {"skewness": skewness} if batch.shape[1] >= _MIN_SKEWNESS_ROWS else {}
    return {"mean": mean, "sd": sd, **shape_statistics, "minimum": batch.min(axis=1), "maximum": batch.max(axis=1)}
