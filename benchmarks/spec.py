"""The dataclasses with which a workload module declares its benchmarks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal
from zlib import crc32

import numpy as np

CHAIN_COUNT, DRAW_COUNT = 4, 1000
R_PEER_SUFFIX = ", against R"  # in the title of a row that repeats another with R's peers
SIZE_JITTER_FRACTION = 0.1

type Draws = dict[str, np.ndarray]
"""Posterior values by name, each (chain, draw, ...)."""

type ProcessState = Literal["repeat", "edited", "cold", "new process"]
type Record = dict[str, Any]


@dataclass(frozen=True)
class BenchmarkSettings:
    seed: int | None = None  # `None` disables the size jitter
    quick: bool = False

    def create_rng(self, stream: int = 0) -> np.random.Generator:
        return np.random.default_rng([1 if self.seed is None else self.seed, stream])

    def adjust_size(self, nominal_size: int) -> int:
        """Return `nominal_size` with seed-dependent jitter. In quick mode, a size above 20,000 is divided by 10."""
        jitter = 0.0
        if self.seed is not None:
            rng = self.create_rng(crc32(str(nominal_size).encode()))
            jitter = rng.uniform(-SIZE_JITTER_FRACTION, SIZE_JITTER_FRACTION)
        return round(nominal_size * (1 + jitter) * (0.1 if self.quick and nominal_size > 20_000 else 1))


@dataclass(frozen=True, eq=False)
class BenchmarkProblem:
    """One model and data set, written once for each library. Every builder is called as `builder(*data)`."""

    title: str
    row_count: int
    data_generator: Callable[[int, np.random.Generator], tuple]  # also called with fewer rows, for the warm-up
    variables: tuple[str, ...]  # R-hat and ESS are computed over these, so every model must use these names
    our_builder: Callable[..., Any]  # calls the factory
    pymc_builder: Callable[..., Any] | None = None  # returns a pm.Model
    numpyro_model: Callable[..., None] | None = None  # is a NumPyro model
    bambi_builder: Callable[..., Any] | None = None  # returns a bambi.Model, whose w_0, w_1, ... correspond to `w`
    reference_settings: tuple[str, int] = ("exact", 25_000)  # the reference posterior's method and draws per chain
    # Applied to the draws before they are compared with the reference posterior, to sort labels or take logs.
    comparison_transform: Callable[[Draws], Draws] = dict
    tolerances: Mapping[str, float] = field(default_factory=dict)  # overrides `accuracy.MEAN_TOLERANCES`
    timeout_seconds: float = 60.0  # for one run of a peer
    repeat_budget_seconds: float = 2.0  # after this time, a peer starts no further run
    has_real_data: bool = False  # if so, the seed does not change `row_count`
    has_constant_data: bool = False  # the data are graph constants, so only identical data reuse compiled code

    def generate_timed_data(self, settings: BenchmarkSettings) -> tuple:
        return self.data_generator(
            self.row_count if self.has_real_data else settings.adjust_size(self.row_count), settings.create_rng()
        )

    def generate_warm_up_data(self, settings: BenchmarkSettings) -> tuple:
        if self.has_constant_data:
            return self.generate_timed_data(settings)
        return self.data_generator(min(self.row_count * 17 // 20, 10_000), settings.create_rng(1))


@dataclass(frozen=True, eq=False)
class RunRequest:
    """The inputs to one run of an `Implementation`."""

    problem: BenchmarkProblem
    data: tuple
    seed: int
    draw_count: int
    timeout_seconds: float  # the time allowed to reach the required accuracy
    accuracy_check: Callable[[Draws], bool] | None  # whether the means are within tolerance; `None` in a warm-up
    is_first_use: bool = False  # whether the time includes starting the process and loading the library


@dataclass(frozen=True, eq=False)
class RunOutput:
    draws: Draws
    sampling_seconds: float | None = None  # in the sampler or optimiser alone
    post_warm_up_fraction: float = 1.0  # the fraction of `sampling_seconds` spent after tuning
    excluded_seconds: float = 0.0  # not counted in the result, such as time in `accuracy_check`
    is_unfinished: bool = False  # stopped before the required accuracy, so the time is a lower bound
    # A lower bound on the time of a full run, if only part of one was executed.
    lower_bound_seconds: float | None = None
    # Returns more draws from the same approximation, to check its accuracy with less Monte Carlo error.
    extra_draw_sampler: Callable[[], Draws] | None = None
    note: str = ""


@dataclass(frozen=True)
class Implementation:
    name: str
    run: Callable[[RunRequest], RunOutput]
    kind: Literal["draws", "advi", "laplace", "mode", "point"] = "draws"  # selects the required accuracy
    # The worker process that runs it. "apart" is the one in the separate peer environment.
    worker_name: Literal["ours", "peers", "apart"] = "peers"
    draw_count: int = DRAW_COUNT  # if below `DRAW_COUNT`, the results are extrapolated
    compiled_code_key: str = ""  # implementations with the same key share a warm-up
    always_compiles: bool = False  # for any new data, so one warm-up serves all of a workload's problems
    r_package: str = ""  # the peer is skipped if this is not installed


@dataclass(frozen=True, eq=False)
class PosteriorBenchmark:
    """Compare `ours` with the fastest of `peers`, if any. Benchmarks of the same problem share their runs."""

    problem: BenchmarkProblem
    ours: Implementation
    peers: tuple[Implementation, ...] = ()
    target: float | None = None  # the minimum speed-up; `None` reports the ratio with no pass or fail
    goal: float | None = None  # a stretch goal above `target`
    state: ProcessState = "repeat"
    is_scored_by_time: bool = False  # compare seconds even where the default is ESS per second
    is_peer_sampling_only: bool = False  # exclude the peers' model building, compilation and diagnostics
    baselines: tuple[Implementation, ...] = ()  # timed and reported, but excluded from the ratio
    suffix: str = ""  # of the title

    @property
    def title(self) -> str:
        return f"{self.problem.title}: {self.ours.name}{self.suffix}" + (
            "" if self.state == "repeat" else f", {self.state}"
        )

    @property
    def is_scored_by_ess(self) -> bool:
        return self.ours.kind == "draws" and self.state == "repeat" and not self.is_scored_by_time

    @property
    def implementations(self) -> tuple[Implementation, ...]:
        return (self.ours, *self.peers, *self.baselines)


@dataclass(frozen=True, eq=False)
class CallPair:
    """Two calls that perform the same task. `agreement_check` takes their results and returns whether they agree."""

    ours: Callable[[], Any]
    peer: Callable[[], Any]
    agreement_check: Callable[[Any, Any], bool] = lambda ours, peer: True
    # (executed, total): the peer executes some of the task's equal steps, and its time is scaled up to the total.
    peer_step_counts: tuple[int, int] = (1, 1)
    warm_up_calls: tuple[Callable[[], Any], Callable[[], Any]] | None = None  # by default, a first call of each


@dataclass(frozen=True, eq=False)
class CallBenchmark:
    """Compare the run times of any two calls."""

    title: str
    peer_name: str
    prepare: Callable[[BenchmarkSettings], CallPair]
    target: float | None = None


@dataclass(frozen=True, eq=False)
class ScalingBenchmark:
    """Measure time and peak memory at three sizes. They should grow no faster than the size to the given exponents."""

    title: str
    prepare: Callable[[int, np.random.Generator], Callable[[], Any]]  # returns the call to measure at a size
    sizes: tuple[int, int, int]  # small, typical and ten times the typical size
    time_exponent: float = 1
    memory_exponent: float = 1


@dataclass(frozen=True, eq=False)
class WorkflowBenchmark:
    """Time each step of a user's workflow, from calling the factory to loading a saved fit."""

    problem: BenchmarkProblem

    @property
    def title(self) -> str:
        return f"{self.problem.title}: each step"


@dataclass(frozen=True, eq=False)
class CustomBenchmark:
    """Any other row. `run` returns a description of its result, and whether that meets `target`, which may be empty."""

    title: str
    target: str
    run: Callable[[BenchmarkSettings], tuple[str, bool]]


type BenchmarkRow = PosteriorBenchmark | CallBenchmark | ScalingBenchmark | WorkflowBenchmark | CustomBenchmark
