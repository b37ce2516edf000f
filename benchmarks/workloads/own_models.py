"""PyMC models that no factory builds. Every implementation is given the same model."""

from dataclasses import replace

from benchmarks.implementations import DIAGONAL_NUMPYRO, LOW_RANK_NUTPIE, PM_SAMPLE, build_our_implementation
from benchmarks.spec import BenchmarkProblem, PosteriorBenchmark
from benchmarks.user_models import HIDDEN_MARKOV_MODEL, USER_MODELS
from benchmarks.workloads import groups

AUTO = build_our_implementation("auto")
TIMEOUT_OVERRIDES = {"exam": 90, "hidden_markov": 120}
# With over 100 parameters, nutpie's low-rank adaptation takes about 100 times as long as its default.
LOW_DIMENSIONAL_NAMES = ("clinics", "claims", "sleepstudy", "cbpp")

PROBLEMS = {
    name: BenchmarkProblem(
        user_model.title,
        user_model.row_count,
        user_model.data_generator,
        user_model.variables,
        user_model.model_builder,
        user_model.model_builder,
        user_model.numpyro_model,
        reference_settings=("auto", 2500),
        timeout_seconds=TIMEOUT_OVERRIDES.get(name, 30),
        has_constant_data=True,
    )
    for name, user_model in (USER_MODELS | {"hidden_markov": HIDDEN_MARKOV_MODEL}).items()
}
REAL_DATA_PROBLEMS = {
    name: replace(problem, our_builder=problem.pymc_builder)
    for name, problem in {"sleepstudy": groups.SLEEPSTUDY, "real radon": groups.RADON, "cbpp": groups.CBPP}.items()
}


def build_repeat_row(name, problem):
    peers = (PM_SAMPLE, LOW_RANK_NUTPIE) if name in LOW_DIMENSIONAL_NAMES else (PM_SAMPLE,)
    return PosteriorBenchmark(problem, AUTO, peers, 3, 10)


ROWS = [
    *(build_repeat_row(name, problem) for name, problem in (PROBLEMS | REAL_DATA_PROBLEMS).items()),
    *(
        replace(build_repeat_row(*item), target=1, goal=2, is_peer_sampling_only=True, suffix=", against sampling only")
        for item in REAL_DATA_PROBLEMS.items()
    ),
    *(
        PosteriorBenchmark(PROBLEMS["radon"], AUTO, (PM_SAMPLE, DIAGONAL_NUMPYRO), 1, 2, state)
        for state in ("cold", "new process")
    ),
    PosteriorBenchmark(PROBLEMS["hidden_markov"], AUTO, (PM_SAMPLE,), 1.5, state="cold"),
    PosteriorBenchmark(
        PROBLEMS["hidden_markov"], AUTO, (DIAGONAL_NUMPYRO,), goal=1, state="cold", suffix=", against NumPyro"
    ),
]
