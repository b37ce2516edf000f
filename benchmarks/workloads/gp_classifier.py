"""GP classification with a learned RBF kernel. The peer's model reproduces our default priors."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import expit, logit, ndtri

import ppl_models as ppl
from benchmarks import standard_rows
from benchmarks.data_and_profiling import make_log_transform
from benchmarks.implementations import PM_SAMPLE, build_our_implementation, limit_draws
from benchmarks.spec import BenchmarkProblem, CallBenchmark, CallPair, PosteriorBenchmark, WorkflowBenchmark
from benchmarks.workloads.gp import compute_length_scale_prior
from benchmarks.workloads.logistic import load_pima

JITTER = 1e-6


def simulate_data(row_count, rng):
    X = rng.uniform(0, 10, (row_count, 1))
    return X, (rng.random(row_count) < expit(2.5 * np.sin(X[:, 0]))).astype(int)


def compute_mean_constants(y):
    """Return `log_odds` and `weight` of the default mean log_odds √(1 + weight amplitude²), 0 for balanced classes."""
    log_odds = logit(y.mean())
    return log_odds, (ndtri(y.mean()) / log_odds) ** 2 if log_odds else 0.0


def build_pymc_model(X, y):
    import pymc as pm

    with pm.Model() as model:
        prior, amplitude = pm.Data("prior", np.array(compute_length_scale_prior(X))), pm.HalfNormal("amplitude", 4)
        kernel = amplitude**2 * pm.gp.cov.ExpQuad(1, ls=pm.LogNormal("length_scale", prior[0], prior[1]))
        log_odds, weight = map(pm.Data, ("log_odds", "weight"), compute_mean_constants(y), strict=True)
        mean = pm.gp.mean.Constant(log_odds * pm.math.sqrt(1 + weight * amplitude**2))
        f = pm.gp.Latent(mean_func=mean, cov_func=kernel).prior("f", pm.Data("X", X), jitter=JITTER)
        pm.Bernoulli("y", logit_p=f, observed=pm.Data("y_data", y))
    return model


def build_fixed_kernel_model(X, y):
    return ppl.gp_classification(X, y, kernel=ppl.kernels.RBF(3.0, 2.0), mean=0)  # scikit-learn's mean


def load_standardised_pima(row_count, rng):
    X, y = load_pima(row_count, rng)
    return (X - X.mean(axis=0)) / X.std(axis=0), y


def prepare_laplace_pair(settings):
    from sklearn.gaussian_process import GaussianProcessClassifier
    from sklearn.gaussian_process.kernels import RBF

    X, y = PIMA_PROBLEM.generate_timed_data(settings)
    return CallPair(
        lambda: standard_rows.fit_problem(PIMA_PROBLEM, (X, y), "laplace").predict(X).proba,
        lambda: GaussianProcessClassifier(2.0**2 * RBF(3.0), optimizer=None).fit(X, y).predict_proba(X),
        partial(np.allclose, atol=0.01),  # scikit-learn approximates the predictive integral
    )


BASE_PROBLEM = BenchmarkProblem(
    title="60 points",
    row_count=60,
    data_generator=simulate_data,
    variables=("length_scale", "amplitude", "f"),
    our_builder=standard_rows.make_lazy_factory("gp_classification"),
    pymc_builder=build_pymc_model,
    reference_settings=("nuts", 4000),
    comparison_transform=make_log_transform("length_scale", "amplitude"),
)
SMALL_PROBLEM = replace(BASE_PROBLEM, title="30 points", row_count=30)
FIXED_KERNEL_PROBLEM = replace(BASE_PROBLEM, title="Fixed kernel", our_builder=build_fixed_kernel_model)
PIMA_PROBLEM = replace(
    FIXED_KERNEL_PROBLEM,
    title="Pima, fixed kernel",
    row_count=532,
    data_generator=load_standardised_pima,
    variables=("f",),
    has_real_data=True,
)

ROWS = [
    PosteriorBenchmark(
        BASE_PROBLEM, build_our_implementation("auto"), limit_draws(250, PM_SAMPLE), 1, standard_rows.NUTS_SPEEDUP_GOAL
    ),
    *standard_rows.build_standalone_rows(BASE_PROBLEM),
    *standard_rows.build_first_use_rows(SMALL_PROBLEM, ("auto",), run_peer_in_new_process=False),
    CallBenchmark("Pima, fixed kernel: fit by `laplace` and predict", "scikit-learn", prepare_laplace_pair),
    standard_rows.build_scaling_row(BASE_PROBLEM, "auto", (20, 60, 600), time_exponent=3, memory_exponent=2),
    standard_rows.build_scaling_row(FIXED_KERNEL_PROBLEM, "auto", (30, 150, 1500), time_exponent=3, memory_exponent=2),
    WorkflowBenchmark(BASE_PROBLEM),
]
