"""Linear regression with unknown noise.

The peers' models use the weak prior that our defaults start from, and retain on these data (see the README).
"""

from dataclasses import replace
from functools import partial

import numpy as np

import ppl_models as ppl
from benchmarks import standard_rows
from benchmarks.data_and_profiling import load_dataset, measure_peak_megabytes, simulate_correlated_columns, time_call
from benchmarks.implementations import (
    BAMBI,
    DADVI,
    FIND_MAP,
    LOW_RANK_NUTPIE,
    NUMPYRO,
    PM_FIT,
    PM_SAMPLE,
    build_our_implementation,
    build_point_estimator,
    limit_draws,
)
from benchmarks.r_peers import build_mcmcpack_peer, build_rstanarm_peers
from benchmarks.spec import (
    BenchmarkProblem,
    CallBenchmark,
    CallPair,
    CustomBenchmark,
    PosteriorBenchmark,
    ScalingBenchmark,
    WorkflowBenchmark,
)


def simulate_data(row_count, rng, column_count=25):
    X = simulate_correlated_columns(row_count, column_count, rng)
    return X, 1 + X @ rng.normal(0, column_count**-0.5, column_count) + rng.standard_normal(row_count)


def build_pymc_model(X, y, noise_df=None):
    """Build the peer's model. If `noise_df` is given, the noise is a Student t with those degrees of freedom."""
    import pymc as pm

    # Every data-dependent value is pm.Data, so that new data reuse the compiled code in PyTensor's cache.
    with pm.Model() as model:
        centre, y_sd = pm.Data("centre", X.mean(axis=0)), pm.Data("spread", y.std())
        a = pm.Normal("a", pm.Data("level", y.mean()), 2.5 * y_sd)
        w = pm.Normal("w", 0, 2.5 * y_sd / pm.Data("scale", X.std(axis=0)), shape=X.shape[1])
        noise_sd = pm.HalfNormal("noise_sd", y_sd)
        pm.Deterministic("intercept", a - centre @ w)
        likelihood = pm.Normal if noise_df is None else partial(pm.StudentT, nu=noise_df)
        likelihood("y", mu=a + pm.Data("X", X - X.mean(axis=0)) @ w, sigma=noise_sd, observed=pm.Data("y_data", y))
    return model


def define_numpyro_model(X, y):
    import numpyro
    import numpyro.distributions as dist

    centre = X.mean(axis=0)
    a = numpyro.sample("a", dist.Normal(y.mean(), 2.5 * y.std()))
    w = numpyro.sample("w", dist.Normal(0, 2.5 * y.std() / X.std(axis=0)))
    noise_sd = numpyro.sample("noise_sd", dist.HalfNormal(y.std()))
    numpyro.deterministic("intercept", a - centre @ w)
    numpyro.sample("y", dist.Normal(a + (X - centre) @ w, noise_sd), obs=y)


def build_bambi_model(X, y):
    import bambi as bmb
    import pandas as pd

    frame = pd.DataFrame(X).add_prefix("w_")
    priors = {name: bmb.Prior("Normal", mu=0, sigma=2.5 * y.std() / sd) for name, sd in frame.std(ddof=0).items()}
    priors["Intercept"] = bmb.Prior("Normal", mu=y.mean(), sigma=2.5 * y.std())  # Bambi centres the columns too
    priors["sigma"] = bmb.Prior("HalfNormal", sigma=y.std())
    return bmb.Model("y ~ " + " + ".join(frame), frame.assign(y=y), priors=priors)


def load_concrete(row_count, _):
    table = load_dataset("concrete/data.csv").to_numpy()[:row_count]
    return table[:, :-1], table[:, -1]


def fit_bayesian_ridge(X, y):
    from sklearn.linear_model import BayesianRidge

    return BayesianRidge().fit(X, y)


def fit_linear_regression(*data):
    return standard_rows.fit_problem(BASE_PROBLEM, data)


def check_million_row_fit(settings):
    X, y = simulate_data(settings.adjust_size(1_000_000), settings.create_rng(), 50)
    fit_linear_regression(X[:1000], y[:1000])
    design = np.column_stack([np.ones(len(y)), X])
    seconds, _, fit = time_call(partial(fit_linear_regression, X, y), 3)
    lstsq_seconds, _, solution = time_call(partial(np.linalg.lstsq, design, y), 3)
    memory_ratio = 1 + measure_peak_megabytes(partial(fit_linear_regression, X, y)) * 1e6 / (X.nbytes + y.nbytes)
    summary = fit.summary(["intercept", "w"])
    error = np.max(np.abs(summary["mean"] - solution[0]) / summary["sd"])
    return (
        f"{len(y):,} rows in {seconds:.2f} s, {seconds / lstsq_seconds:.2f}x `lstsq`, "
        f"means within {error:.2g} sd of it; peak {memory_ratio:.1f}x the data, including the data",
        seconds <= 2 * lstsq_seconds and memory_ratio < 4 and error < 0.05,
    )


def check_wide_design_memory(settings):
    column_count = settings.adjust_size(10_000)
    peak_megabytes = measure_peak_megabytes(
        partial(fit_linear_regression, *simulate_data(100, settings.create_rng(), column_count))
    )
    draw_megabytes = 4000 * column_count * 8 / 1e6
    matrix_megabytes = column_count**2 * 8 / 1e6
    description = (
        f"{peak_megabytes:,.0f} MB at D = {column_count:,}; the draws take {draw_megabytes:,.0f} MB, "
        f"and a D x D matrix would add {matrix_megabytes:,.0f}"
    )
    return description, peak_megabytes < draw_megabytes + matrix_megabytes


def check_riboflavin_fit(_):
    import pymc as pm

    table = load_dataset("riboflavin/data.csv.gz")
    build_model = partial(ppl.linear_regression, table.drop(columns="y"), table["y"], prior_sd=pm.HalfNormal.dist(0.1))
    seconds, _, fit = time_call(lambda: ppl.fit(build_model(), seed=1))
    return f"ran `{fit.method}` in {seconds:.2f} s", seconds < 10 and fit.verdict.ok


def prepare_fit_by_column_count(row_count, column_count, rng):
    return partial(fit_linear_regression, *simulate_data(row_count, rng, column_count))


def prepare_least_squares_pair(settings):
    from sklearn.linear_model import LinearRegression

    X, y = LARGE_PROBLEM.generate_timed_data(settings)
    return CallPair(partial(ppl.least_squares, X, y), partial(LinearRegression().fit, X, y), has_same_weights)


def prepare_ridge_pair(settings):
    from sklearn.linear_model import Ridge

    X, y = LARGE_PROBLEM.generate_timed_data(settings)
    return CallPair(partial(ppl.ridge, X, y, 10.0), partial(Ridge(10.0).fit, X, y), has_same_weights)


def prepare_ridge_path_pair(settings):
    from sklearn.linear_model import RidgeCV

    (X, y), penalties = BASE_PROBLEM.generate_timed_data(settings), np.logspace(-2, 4, 100)
    peer = partial(RidgeCV(penalties).fit, X, y)
    return CallPair(
        partial(ppl.ridge_path, X, y, penalties), peer, lambda path, peer: has_same_weights(path.estimate, peer)
    )


def has_same_weights(estimate, peer):
    return np.allclose(estimate.coefficients, [peer.intercept_, *peer.coef_], atol=1e-8)


BASE_PROBLEM = BenchmarkProblem(
    title="5,000 x 25",
    row_count=5000,
    data_generator=simulate_data,
    variables=("intercept", "w", "noise_sd"),
    our_builder=standard_rows.make_lazy_factory("linear_regression"),
    pymc_builder=build_pymc_model,
    numpyro_model=define_numpyro_model,
    bambi_builder=build_bambi_model,
    timeout_seconds=40,
    repeat_budget_seconds=6,
)
SMALL_PROBLEM = replace(
    BASE_PROBLEM,
    title="100 x 3",
    row_count=100,
    data_generator=partial(simulate_data, column_count=3),
    repeat_budget_seconds=2,
)
LARGE_PROBLEM = replace(BASE_PROBLEM, title="50,000 x 25", row_count=50_000, repeat_budget_seconds=2)
CONCRETE_PROBLEM = replace(
    BASE_PROBLEM,
    title="Concrete, 1,030 x 8",
    row_count=1030,
    data_generator=load_concrete,
    has_real_data=True,
    repeat_budget_seconds=2,
)
SAMPLER_PEERS, VARIATIONAL_PEERS = (LOW_RANK_NUTPIE, NUMPYRO, *limit_draws(250, PM_SAMPLE, BAMBI)), (PM_FIT, DADVI)
MCMCPACK, RSTANARM_PEERS = build_mcmcpack_peer("MCMCregress"), build_rstanarm_peers("family = gaussian")
build_sampler_rows = partial(standard_rows.build_sampler_rows, auto_thresholds=(25, 100), nuts_target=8)

ROWS = [
    *build_sampler_rows(
        BASE_PROBLEM,
        SAMPLER_PEERS,
        baselines=(build_point_estimator("scikit-learn's `BayesianRidge`", fit_bayesian_ridge),),
    ),
    standard_rows.build_r_row(BASE_PROBLEM, (MCMCPACK, *limit_draws(250, *RSTANARM_PEERS)), 10, 25),
    *(standard_rows.build_r_row(problem, (MCMCPACK,)) for problem in (SMALL_PROBLEM, LARGE_PROBLEM, CONCRETE_PROBLEM)),
    *standard_rows.build_r_approximation_rows(BASE_PROBLEM, "family = gaussian"),
    *standard_rows.build_r_first_use_rows(CONCRETE_PROBLEM, RSTANARM_PEERS),
    PosteriorBenchmark(BASE_PROBLEM, build_our_implementation("auto"), (LOW_RANK_NUTPIE,), 10, 25, "edited"),
    PosteriorBenchmark(BASE_PROBLEM, build_our_implementation("laplace_mh"), SAMPLER_PEERS, 1),
    PosteriorBenchmark(BASE_PROBLEM, build_our_implementation("advi"), VARIATIONAL_PEERS, 30),
    PosteriorBenchmark(BASE_PROBLEM, build_our_implementation("fullrank_advi"), VARIATIONAL_PEERS, 1),
    *standard_rows.build_laplace_rows(BASE_PROBLEM),
    PosteriorBenchmark(BASE_PROBLEM, build_our_implementation("map"), (FIND_MAP,), 1),
    *build_sampler_rows(SMALL_PROBLEM, (NUMPYRO,)),
    *build_sampler_rows(LARGE_PROBLEM, limit_draws(250, NUMPYRO)),
    *build_sampler_rows(CONCRETE_PROBLEM, (NUMPYRO,)),
    *standard_rows.build_first_use_rows(BASE_PROBLEM),
    CallBenchmark("Least squares, 50,000 x 25", "scikit-learn", prepare_least_squares_pair),
    CallBenchmark("Ridge, 50,000 x 25", "scikit-learn", prepare_ridge_pair),
    CallBenchmark("Ridge path with leave-one-out, 5,000 x 25", "scikit-learn", prepare_ridge_path_pair),
    *(
        standard_rows.build_scaling_row(BASE_PROBLEM, method, (500, 5000, 50_000))
        for method in ("auto", "nuts", "advi", "laplace")
    ),
    ScalingBenchmark(
        "5,000 x 25: `auto`, by columns", partial(prepare_fit_by_column_count, 5000), (3, 25, 250), time_exponent=2
    ),
    ScalingBenchmark(
        "100 x 10,000: `auto`, by columns", partial(prepare_fit_by_column_count, 100), (200, 1000, 10_000)
    ),
    CustomBenchmark("100 x 10,000: memory", "no D x D matrix", check_wide_design_memory),
    CustomBenchmark("1,000,000 x 50: `auto`", "within 2x of `lstsq`; peak under 4x the data", check_million_row_fit),
    CustomBenchmark("Riboflavin, 71 x 4,088, learned prior scale", "under 10 s", check_riboflavin_fit),
    standard_rows.build_prediction_memory_row(BASE_PROBLEM, 1_000_000),
    WorkflowBenchmark(BASE_PROBLEM),
]
