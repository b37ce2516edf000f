"""Data sets and profiling functions shared by the workloads."""

import ctypes
import os
import re
import tracemalloc
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np

MAX_RUNS = 9
RETIMING_THRESHOLD_SECONDS = 3.0  # a longer call is not repeated under tracemalloc


class MissingDataError(Exception):
    """A data set is unavailable, so the benchmark row is skipped."""


def load_dataset(name: str) -> Any:
    """Load the CSV file `name` from the directory in the environment variable PPL_MODELS_DATA."""
    import pandas as pd

    directory = os.environ.get("PPL_MODELS_DATA")
    if not directory or not (Path(directory) / name).exists():
        raise MissingDataError(f"needs {name} in the PPL_MODELS_DATA directory")
    return pd.read_csv(Path(directory) / name)


def simulate_correlated_columns(
    row_count: int, column_count: int, rng: np.random.Generator, correlation: float = 0.9
) -> np.ndarray:
    """Simulate standard normal columns, with `correlation` between adjacent columns."""
    X = rng.standard_normal((column_count, row_count))
    for j in range(1, column_count):
        X[j] = correlation * X[j - 1] + np.sqrt(1 - correlation**2) * X[j]
    return np.ascontiguousarray(X.T)


def make_log_transform(*names: str) -> Callable[[dict[str, np.ndarray]], dict[str, np.ndarray]]:
    """Return a `BenchmarkProblem.comparison_transform` that takes the logarithm of the variables in `names`.

    A scale parameter's heavy tail makes its untransformed mean and sd too noisy to compare.
    """
    return lambda draws: {name: np.log(values) if name in names else values for name, values in draws.items()}


def time_call(function: Callable[[], Any], budget_seconds: float = 1.0) -> tuple[float, int, Any]:
    """Call `function` repeatedly for `budget_seconds`. Return the median time, the call count and the last result."""
    durations: list[float] = []
    while not durations or (len(durations) < MAX_RUNS and sum(durations) < budget_seconds):
        start_time = perf_counter()
        result = function()
        durations.append(perf_counter() - start_time)
    return median(durations), len(durations), result


def measure_resident_megabytes(function: Callable[[], Any]) -> float:
    """Return the increase in resident size during a call of `function`, or 0 if the system is not Linux with glibc."""
    baseline_bytes = None
    with suppress(OSError, AttributeError):
        ctypes.CDLL(None).malloc_trim(0)  # otherwise the call could reuse freed memory that is still resident
        Path("/proc/self/clear_refs").write_text("5")
        baseline_bytes = read_peak_resident_bytes()
    function()
    return 0 if baseline_bytes is None else (read_peak_resident_bytes() - baseline_bytes) / 1e6


def measure_peak_megabytes(function: Callable[[], Any]) -> float:
    """Return the larger of the increase in resident size and tracemalloc's peak, which misses native work arrays."""
    tracemalloc.start()
    try:
        return max(measure_resident_megabytes(function), tracemalloc.get_traced_memory()[1] / 1e6)
    finally:
        tracemalloc.stop()


def measure_time_and_memory(function: Callable[[], Any]) -> tuple[float, float]:
    """Return the seconds and peak megabytes of `function`. Tracing slows Numba's allocations, so it is never timed."""
    seconds, _, megabytes = time_call(lambda: measure_resident_megabytes(function), 0)
    if seconds > RETIMING_THRESHOLD_SECONDS and megabytes:
        return seconds, megabytes
    return time_call(function, 0.2)[0], measure_peak_megabytes(function)


def read_peak_resident_bytes() -> int:
    """Return this process's peak resident size in bytes on Linux, and 0 elsewhere."""
    status_path = Path("/proc/self/status")
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status_path.read_text())[1]) if status_path.exists() else 0
