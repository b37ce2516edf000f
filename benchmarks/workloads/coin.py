"""The coin: the smallest model, so the times measure only each library's overhead."""

from benchmarks import standard_rows
from benchmarks.implementations import PM_SAMPLE
from benchmarks.spec import BenchmarkProblem, WorkflowBenchmark


def simulate_data(row_count, rng):
    trials = rng.integers(5, 20, row_count)
    return rng.binomial(trials, 0.3), trials


def build_pymc_model(successes, trials):
    import pymc as pm

    with pm.Model() as model:
        pm.Binomial("y", pm.Data("trials", trials), pm.Beta("p", 1, 1), observed=pm.Data("successes", successes))
    return model


COIN_PROBLEM = BenchmarkProblem(
    "20 runs", 20, simulate_data, ("p",), standard_rows.make_lazy_factory("coin"), build_pymc_model
)

ROWS = [
    *standard_rows.build_sampler_rows(COIN_PROBLEM, (PM_SAMPLE,)),
    *standard_rows.build_standalone_rows(COIN_PROBLEM, ("laplace_mh", *standard_rows.APPROXIMATE_METHODS)),
    *standard_rows.build_first_use_rows(COIN_PROBLEM),
    standard_rows.build_scaling_row(COIN_PROBLEM, "auto", (2, 20, 200)),
    WorkflowBenchmark(COIN_PROBLEM),
]
