"""Binary logistic regression.

The peers' models use the weak prior that our defaults start from, and retain on these data (see the README).
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import expit

from benchmarks import standard_rows
from benchmarks.data_and_profiling import load_dataset, simulate_correlated_columns, time_call
from benchmarks.implementations import (
    BAMBI,
    DADVI,
    FIND_MAP,
    LOW_RANK_NUTPIE,
    NUMPYRO,
    NUMPYRO_LOWER_BOUND,
    PM_FIT,
    PM_SAMPLE,
    build_our_implementation,
    limit_draws,
)
from benchmarks.r_peers import build_mcmcpack_peer, build_rstanarm_peers
from benchmarks.spec import (
    BenchmarkProblem,
    CallBenchmark,
    CallPair,
    CustomBenchmark,
    PosteriorBenchmark,
    WorkflowBenchmark,
)


def simulate_data(row_count, rng, column_count=25):
    X = simulate_correlated_columns(row_count, column_count, rng)
    return X, (rng.random(row_count) < expit(0.5 + X @ rng.normal(0, column_count**-0.5, column_count))).astype(int)


def compute_weight_prior_sds(X):
    return 2.5 * min(1, np.sqrt(len(X)) / X.shape[1]) / X.std(axis=0)


def build_pymc_model(X, y):
    import pymc as pm

    with pm.Model() as model:
        a = pm.Normal("a", 0, 5)
        w = pm.Normal("w", 0, pm.Data("sds", compute_weight_prior_sds(X)), shape=X.shape[1])
        pm.Deterministic("intercept", a - pm.Data("centre", X.mean(axis=0)) @ w)
        pm.Bernoulli("y", logit_p=a + pm.Data("X", X - X.mean(axis=0)) @ w, observed=pm.Data("y_data", y))
    return model


def define_numpyro_model(X, y):
    import numpyro
    import numpyro.distributions as dist

    centre = X.mean(axis=0)
    a = numpyro.sample("a", dist.Normal(0, 5))
    w = numpyro.sample("w", dist.Normal(0, compute_weight_prior_sds(X)))
    numpyro.deterministic("intercept", a - centre @ w)
    numpyro.sample("y", dist.Bernoulli(logits=a + (X - centre) @ w), obs=y)


def build_bambi_model(X, y):
    import bambi as bmb
    import pandas as pd

    frame = pd.DataFrame(X).add_prefix("w_")
    priors = {
        name: bmb.Prior("Normal", mu=0, sigma=sd) for name, sd in zip(frame, compute_weight_prior_sds(X), strict=True)
    }
    priors["Intercept"] = bmb.Prior("Normal", mu=0, sigma=5)  # Bambi centres the columns too
    return bmb.Model("y ~ " + " + ".join(frame), frame.assign(y=y), family="bernoulli", priors=priors)


def load_pima(row_count, _):
    table = load_dataset("pima/data.csv")[:row_count]
    return table.drop(columns=["type", "split"]).to_numpy(), (table["type"] == "Yes").to_numpy(int)


def prepare_map_pair(problem, settings):
    """Compare with scikit-learn, on columns scaled so that its default penalty equals our prior.

    Only the intercept's prior differs, and its effect is negligible.
    """
    from sklearn.linear_model import LogisticRegression

    X, y = problem.generate_timed_data(settings)
    sds = compute_weight_prior_sds(X)

    def run_peer():
        return LogisticRegression(solver="newton-cholesky").fit((X - X.mean(axis=0)) * sds, y).coef_[0] * sds

    def check_agreement(fit, weights):
        return np.allclose(fit.idata["posterior"]["w"], weights, atol=0.25 / np.sqrt(len(y)))  # about 0.05 sd

    return CallPair(partial(standard_rows.fit_problem, problem, (X, y), "map"), run_peer, check_agreement)


def check_sonar_fallback_overhead(_):
    run_fit = partial(standard_rows.fit_problem, BASE_PROBLEM, ("Class ~ .", load_dataset("sonar/data.csv")))
    method = run_fit().method
    auto_seconds, nuts_seconds = (time_call(partial(run_fit, name))[0] for name in ("auto", "nuts"))
    description = f"ran `{method}` in {auto_seconds:.2f} s, against {nuts_seconds:.2f} s directly"
    return description, method == "nuts" and auto_seconds < 1.25 * nuts_seconds


BASE_PROBLEM = BenchmarkProblem(
    title="5,000 x 25",
    row_count=5000,
    data_generator=simulate_data,
    variables=("intercept", "w"),
    our_builder=standard_rows.make_lazy_factory("logistic_regression"),
    pymc_builder=build_pymc_model,
    numpyro_model=define_numpyro_model,
    bambi_builder=build_bambi_model,
    reference_settings=("nuts", 10_000),
    timeout_seconds=30,
    repeat_budget_seconds=6,
)
SMALL_PROBLEM = replace(
    BASE_PROBLEM,
    title="300 x 8",
    row_count=300,
    data_generator=partial(simulate_data, column_count=8),
    repeat_budget_seconds=2,
)
PIMA_PROBLEM = replace(
    SMALL_PROBLEM, title="Pima, 532 x 7", row_count=532, data_generator=load_pima, has_real_data=True
)
LARGE_PROBLEM = replace(
    SMALL_PROBLEM, title="100,000 x 50", row_count=100_000, data_generator=partial(simulate_data, column_count=50)
)
# NUTS would take a minute to compute an equally precise reference posterior.
LARGE_PROBLEM = replace(LARGE_PROBLEM, reference_settings=("laplace_mh", 4000), timeout_seconds=120)
RSTANARM_PEERS = build_rstanarm_peers("family = binomial")
SMALL_MCMCPACK = build_mcmcpack_peer("MCMClogit", 10, "tune = 0.8")
build_sampler_rows = partial(standard_rows.build_sampler_rows, auto_thresholds=(10, 20), nuts_target=2)

ROWS = [
    *build_sampler_rows(BASE_PROBLEM, (LOW_RANK_NUTPIE, NUMPYRO, *limit_draws(100, PM_SAMPLE, BAMBI))),
    standard_rows.build_r_row(
        BASE_PROBLEM, (build_mcmcpack_peer("MCMClogit", 10, "tune = 0.45"), *limit_draws(250, *RSTANARM_PEERS)), 20, 50
    ),
    *(
        standard_rows.build_r_row(problem, (SMALL_MCMCPACK, *RSTANARM_PEERS))
        for problem in (SMALL_PROBLEM, PIMA_PROBLEM)
    ),
    *standard_rows.build_r_approximation_rows(BASE_PROBLEM, "family = binomial"),
    *standard_rows.build_r_first_use_rows(SMALL_PROBLEM, RSTANARM_PEERS),
    PosteriorBenchmark(BASE_PROBLEM, build_our_implementation("advi"), (PM_FIT,), 30),
    PosteriorBenchmark(BASE_PROBLEM, build_our_implementation("fullrank_advi"), (PM_FIT,), 1),
    *standard_rows.build_laplace_rows(BASE_PROBLEM),
    PosteriorBenchmark(BASE_PROBLEM, build_our_implementation("map"), (FIND_MAP,), 1),
    *build_sampler_rows(SMALL_PROBLEM, (NUMPYRO,)),
    PosteriorBenchmark(SMALL_PROBLEM, build_our_implementation("advi"), (DADVI,), 30),
    *standard_rows.build_laplace_rows(SMALL_PROBLEM),
    *build_sampler_rows(LARGE_PROBLEM, (NUMPYRO_LOWER_BOUND,)),
    PosteriorBenchmark(LARGE_PROBLEM, build_our_implementation("advi"), (PM_FIT,), 30),
    *standard_rows.build_laplace_rows(LARGE_PROBLEM),
    *build_sampler_rows(PIMA_PROBLEM, (NUMPYRO,)),
    *standard_rows.build_first_use_rows(SMALL_PROBLEM),
    CallBenchmark("The mode, 5,000 x 25, by `map`", "scikit-learn", partial(prepare_map_pair, BASE_PROBLEM)),
    CallBenchmark("The mode, 100,000 x 50, by `map`", "scikit-learn", partial(prepare_map_pair, LARGE_PROBLEM)),
    *(
        standard_rows.build_scaling_row(BASE_PROBLEM, method, (500, 5000, 50_000))
        for method in ("auto", "nuts", "advi", "laplace")
    ),
    CustomBenchmark("Sonar: `auto`", "falls back to NUTS, in under 1.25x its time", check_sonar_fallback_overhead),
    standard_rows.build_prediction_memory_row(BASE_PROBLEM, 1_000_000),
    WorkflowBenchmark(BASE_PROBLEM),
]
