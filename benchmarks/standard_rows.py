"""The sets of rows that most families share, with their targets and goals."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import ppl_models as ppl
from benchmarks.data_and_profiling import measure_time_and_memory
from benchmarks.implementations import EXTRAS_LAPLACE, LAPLACE_UNCHECKED, PM_SAMPLE, build_our_implementation
from benchmarks.r_peers import build_rstanarm_approximation
from benchmarks.spec import (
    R_PEER_SUFFIX,
    BenchmarkProblem,
    BenchmarkSettings,
    CustomBenchmark,
    Implementation,
    PosteriorBenchmark,
    ScalingBenchmark,
)

NUTS_SPEEDUP_GOAL = 4
APPROXIMATE_METHODS = ("advi", "fullrank_advi", "laplace", "map")


def make_lazy_factory(name: str, **options: Any) -> Callable[..., Any]:
    """Return a `BenchmarkProblem.our_builder` that looks up the factory on call, because the lookup imports PyMC."""
    return lambda *data: getattr(ppl, name)(*data, **options)


def fit_problem(problem: BenchmarkProblem, data: tuple, method: str = "auto") -> Any:
    return ppl.fit(problem.our_builder(*data), method, seed=1, progress=False)


def build_sampler_rows(
    problem: BenchmarkProblem,
    peers: tuple[Implementation, ...],
    auto_thresholds: tuple[float, float] = (1, NUTS_SPEEDUP_GOAL),
    nuts_target: float = 1,
    baselines: tuple[Implementation, ...] = (),
) -> list[PosteriorBenchmark]:
    """Build the rows for `auto`, with `auto_thresholds` as (target, goal), and for `nuts`, with `nuts_target`."""
    return [
        PosteriorBenchmark(problem, build_our_implementation("auto"), peers, *auto_thresholds, baselines=baselines),
        PosteriorBenchmark(
            problem,
            build_our_implementation("nuts"),
            peers,
            nuts_target,
            NUTS_SPEEDUP_GOAL if nuts_target < NUTS_SPEEDUP_GOAL else None,
        ),
    ]


def build_r_row(
    problem: BenchmarkProblem,
    peers: tuple[Implementation, ...],
    target: float = 2,
    goal: float = 10,
    method: str = "auto",
) -> PosteriorBenchmark:
    """Build the row of `method` against R, for a problem whose row against Python's peers has another target."""
    return PosteriorBenchmark(problem, build_our_implementation(method), peers, target, goal, suffix=R_PEER_SUFFIX)


def build_r_approximation_rows(problem: BenchmarkProblem, arguments: str) -> list[PosteriorBenchmark]:
    return [
        build_r_row(problem, (build_rstanarm_approximation(method, arguments),), method=method)
        for method in ("advi", "laplace")
    ]


def build_r_first_use_rows(
    problem: BenchmarkProblem, peers: tuple[Implementation, ...], *, compiles: bool = False
) -> list[PosteriorBenchmark]:
    """Build the rows against the whole `Rscript` process. If `auto` `compiles`, the cold row has only a goal."""
    thresholds = {"cold": (None, 1) if compiles else (1, 2), "new process": (1, 2)}
    return [
        PosteriorBenchmark(problem, build_our_implementation("auto"), peers, *pair, state=state, suffix=R_PEER_SUFFIX)
        for state, pair in thresholds.items()
    ]


def build_laplace_rows(problem: BenchmarkProblem) -> list[PosteriorBenchmark]:
    return [
        PosteriorBenchmark(problem, LAPLACE_UNCHECKED, (EXTRAS_LAPLACE,), 5),
        PosteriorBenchmark(problem, build_our_implementation("laplace"), (EXTRAS_LAPLACE,), 1),
    ]


def build_standalone_rows(
    problem: BenchmarkProblem, methods: tuple[str, ...] = APPROXIMATE_METHODS
) -> list[PosteriorBenchmark]:
    return [PosteriorBenchmark(problem, build_our_implementation(method)) for method in methods]


def build_first_use_rows(
    problem: BenchmarkProblem, methods: tuple[str, ...] = ("auto", "nuts"), *, run_peer_in_new_process: bool = True
) -> list[PosteriorBenchmark]:
    """Build the rows for the "cold" and "new process" states.

    Pass only "auto" in `methods` where it selects NUTS. `run_peer_in_new_process=False` skips a slow peer in the second
    state.
    """
    rows = []
    for state in ("cold", "new process"):
        for method in methods:
            target, goal = (3, None) if (method, state) == ("auto", "cold") else (1, 2)
            comparison_arguments = ((PM_SAMPLE,), target, goal) if run_peer_in_new_process or state == "cold" else ()
            rows.append(
                PosteriorBenchmark(problem, build_our_implementation(method), *comparison_arguments, state=state)
            )
    return rows


def build_scaling_row(
    problem: BenchmarkProblem,
    method: str,
    sizes: tuple[int, int, int],
    time_exponent: float = 1,
    memory_exponent: float = 1,
) -> ScalingBenchmark:
    def prepare_fit(row_count: int, rng: np.random.Generator) -> Callable[[], Any]:
        return partial(fit_problem, problem, problem.data_generator(row_count, rng), method)

    return ScalingBenchmark(f"{problem.title}: `{method}`, by rows", prepare_fit, sizes, time_exponent, memory_exponent)


def build_prediction_memory_row(problem: BenchmarkProblem, row_count: int) -> CustomBenchmark:
    def check_memory(settings: BenchmarkSettings) -> tuple[str, bool]:
        X = problem.data_generator(settings.adjust_size(row_count), settings.create_rng(1))[0]
        predict = partial(fit_problem(problem, problem.generate_timed_data(settings)).predict, X)
        seconds, peak_megabytes = measure_time_and_memory(predict)
        full_megabytes = 4000 * len(X) * 8 / 1e6
        return (
            f"{len(X):,} rows ({X.nbytes / 1e6:,.0f} MB) in {seconds:.2f} s and {peak_megabytes:,.0f} MB; "
            f"draws x rows would be {full_megabytes:,.0f} MB",
            peak_megabytes < full_megabytes / 20,
        )

    return CustomBenchmark(
        f"{problem.title}: predict {row_count:,} rows", "peak memory under 5% of a draws x rows array", check_memory
    )
