"""GP regression with an RBF kernel and three hyperparameters. The peers' models reproduce our default priors."""

from dataclasses import replace
from functools import partial

import numpy as np

import ppl_models as ppl
from benchmarks import standard_rows
from benchmarks.data_and_profiling import load_dataset, make_log_transform, measure_peak_megabytes, time_call
from benchmarks.implementations import LOW_RANK_NUTPIE, NUMPYRO, PM_SAMPLE, build_point_estimator, limit_draws
from benchmarks.spec import (
    BenchmarkProblem,
    CallBenchmark,
    CallPair,
    CustomBenchmark,
    ScalingBenchmark,
    WorkflowBenchmark,
)


def evaluate_true_function(X):
    return (np.sin(X) + 0.5 * np.sin(2.3 * X)).sum(axis=1)


def simulate_data(row_count, rng, column_count=1):
    X = rng.uniform(0, 10 / column_count, (row_count, column_count))
    return X, evaluate_true_function(X) + 0.3 * rng.standard_normal(row_count)


def compute_length_scale_prior(X):
    low, high = np.median(np.diff(np.unique(X))), 2 * np.ptp(X)
    return np.log(low * high) / 2, np.log(high / low) / 4


def build_pymc_model(X, y):
    import pymc as pm

    # Every data-dependent value is pm.Data, so that new data reuse the compiled code in PyTensor's cache.
    with pm.Model() as model:
        prior, y_sd = pm.Data("prior", np.array(compute_length_scale_prior(X))), pm.Data("spread", y.std())
        length_scale = pm.LogNormal("length_scale", prior[0], prior[1])
        amplitude = pm.HalfNormal("amplitude", 2 * y_sd)
        process = pm.gp.Marginal(cov_func=amplitude**2 * pm.gp.cov.ExpQuad(1, ls=length_scale))
        process.marginal_likelihood(
            "y", pm.Data("X", X), pm.Data("y_data", y - y.mean()), pm.HalfNormal("noise_sd", y_sd)
        )
    return model


def define_numpyro_model(X, y):
    import jax.numpy as jnp
    import numpyro
    import numpyro.distributions as dist

    length_scale = numpyro.sample("length_scale", dist.LogNormal(*compute_length_scale_prior(X)))
    amplitude = numpyro.sample("amplitude", dist.HalfNormal(2 * y.std()))
    noise_sd = numpyro.sample("noise_sd", dist.HalfNormal(y.std()))
    covariance = amplitude**2 * jnp.exp(-0.5 * (X - X.T) ** 2 / length_scale**2) + noise_sd**2 * jnp.eye(len(y))
    numpyro.sample("y", dist.MultivariateNormal(y.mean(), covariance), obs=y)


def fit_sklearn_gp(X, y):
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF, WhiteKernel

    return GaussianProcessRegressor(1.0 * RBF() + WhiteKernel(), normalize_y=True).fit(X, y)


def load_motorcycle(row_count, _):
    table = load_dataset("mcycle/data.csv").to_numpy()[:row_count]
    return table[:, :1], table[:, 1]


def prepare_hsgp_fit(column_count, row_count, rng):
    return partial(standard_rows.fit_problem, HSGP_PROBLEM, simulate_data(row_count, rng, column_count))


def check_large_hsgp_fit(column_count, settings):
    row_count, rng = settings.adjust_size(50_000), settings.create_rng()
    run_fit, X_new = prepare_hsgp_fit(column_count, row_count, rng), simulate_data(500, rng, column_count)[0]
    peak_megabytes, matrix_megabytes = measure_peak_megabytes(run_fit), 8e-6 * row_count**2
    seconds, _, fit = time_call(run_fit, 0)
    prediction = fit.predict(X_new)
    error = np.sqrt(np.mean(np.square((prediction.mean - evaluate_true_function(X_new)) / prediction.latent_sd)))
    return (
        f"{row_count:,} points in {seconds:.1f} s and {peak_megabytes:,.0f} MB, where an N x N matrix would "
        f"take {matrix_megabytes:,.0f} MB; the root mean square error is {error:.1f} posterior sds",
        peak_megabytes < matrix_megabytes / 2 and error < 2 and fit.verdict.ok,
    )


def prepare_fixed_kernel_pair(settings):
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF

    (X, y), X_new = simulate_data(settings.adjust_size(500), settings.create_rng()), np.linspace(0, 10, 1000)[:, None]

    def run_ours():
        return ppl.fit(ppl.gp_regression(X, y, kernel=ppl.kernels.RBF(1.0, 1.0), mean=0, noise_sd=0.3)).predict(X_new)

    def run_peer():
        return (
            GaussianProcessRegressor(RBF(1.0), alpha=0.3**2, optimizer=None).fit(X, y).predict(X_new, return_std=True)
        )

    return CallPair(
        run_ours,
        run_peer,
        lambda prediction, expected: np.allclose([prediction.mean, prediction.latent_sd], expected, atol=1e-4),
    )


def prepare_learned_kernel_pair(settings):
    """Compare with scikit-learn, which optimises the hyperparameters where we integrate over them.

    With many points, the predictions are the same.
    """
    (X, y), X_new = simulate_data(settings.adjust_size(1500), settings.create_rng()), np.linspace(0, 10, 200)[:, None]
    if settings.quick:
        X, y = X[:300], y[:300]

    def run_ours(row_count=None):
        return standard_rows.fit_problem(BASE_PROBLEM, (X[:row_count], y[:row_count])).predict(X_new)

    def run_peer(row_count=None):
        return fit_sklearn_gp(X[:row_count], y[:row_count]).predict(X_new)

    def check_agreement(prediction, mean):
        return (np.abs(prediction.mean - mean) < 0.5 * prediction.latent_sd).all()

    return CallPair(run_ours, run_peer, check_agreement, warm_up_calls=(partial(run_ours, 100), partial(run_peer, 100)))


HYPERPARAMETER_NAMES = ("length_scale", "amplitude", "noise_sd")
BASE_PROBLEM = BenchmarkProblem(
    title="150 points",
    row_count=150,
    data_generator=simulate_data,
    variables=HYPERPARAMETER_NAMES,
    our_builder=standard_rows.make_lazy_factory("gp_regression"),
    pymc_builder=build_pymc_model,
    numpyro_model=define_numpyro_model,
    comparison_transform=make_log_transform(*HYPERPARAMETER_NAMES),
    timeout_seconds=40,
)
SMALL_PROBLEM = replace(BASE_PROBLEM, title="30 points", row_count=30)
MOTORCYCLE_PROBLEM = replace(
    BASE_PROBLEM, title="Motorcycle, 133 points", row_count=133, data_generator=load_motorcycle, has_real_data=True
)
HSGP_PROBLEM = replace(BASE_PROBLEM, our_builder=standard_rows.make_lazy_factory("gp_regression", approximation="hsgp"))
POINT_BASELINES = (build_point_estimator("scikit-learn's best kernel", fit_sklearn_gp),)
build_sampler_rows = partial(standard_rows.build_sampler_rows, auto_thresholds=(50, 100), nuts_target=3)

ROWS = [
    *build_sampler_rows(
        BASE_PROBLEM,
        (*limit_draws(250, NUMPYRO, LOW_RANK_NUTPIE), *limit_draws(100, PM_SAMPLE)),
        baselines=POINT_BASELINES,
    ),
    *standard_rows.build_laplace_rows(BASE_PROBLEM),
    *standard_rows.build_standalone_rows(BASE_PROBLEM, ("laplace_mh", "advi", "fullrank_advi", "map")),
    *build_sampler_rows(SMALL_PROBLEM, (NUMPYRO,)),
    *build_sampler_rows(MOTORCYCLE_PROBLEM, limit_draws(250, NUMPYRO)),
    *standard_rows.build_first_use_rows(SMALL_PROBLEM),
    CallBenchmark("Fit and predict, fixed kernel, 500 points", "scikit-learn", prepare_fixed_kernel_pair),
    CallBenchmark("Fit and predict, learned kernel, 1,500 points", "scikit-learn", prepare_learned_kernel_pair),
    standard_rows.build_scaling_row(BASE_PROBLEM, "auto", (30, 150, 1500), time_exponent=3, memory_exponent=2),
    standard_rows.build_scaling_row(SMALL_PROBLEM, "nuts", (10, 30, 300), time_exponent=3, memory_exponent=2),
    *(
        row
        for d in (1, 2)
        for row in (
            ScalingBenchmark(
                f"Approximation in {d}-D: `auto`, by rows", partial(prepare_hsgp_fit, d), (500, 5000, 50_000)
            ),
            CustomBenchmark(
                f"50,000 points in {d}-D: `auto`", "accurate, with no N x N matrix", partial(check_large_hsgp_fit, d)
            ),
        )
    ),
    standard_rows.build_prediction_memory_row(SMALL_PROBLEM, 100_000),
    WorkflowBenchmark(BASE_PROBLEM),
]
