"""Naive Bayes and the Bayes classifier, on numeric columns.

The peers' models reproduce our default priors, whose hyperparameters come from our tuning step.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks import standard_rows
from benchmarks.data_and_profiling import load_dataset, simulate_correlated_columns
from benchmarks.implementations import PM_SAMPLE, build_point_estimator
from benchmarks.spec import BenchmarkProblem, WorkflowBenchmark

CLASS_COUNT = 3


def simulate_data(row_count, rng, correlation=0.0):
    y = rng.choice(CLASS_COUNT, row_count, p=[0.45, 0.35, 0.2])
    return simulate_correlated_columns(row_count, 4, rng, correlation) + rng.normal(0, 1.5, (CLASS_COUNT, 4))[y], y


def load_penguins(row_count, _):
    table = load_dataset("penguins/data.csv").filter(regex="species|_mm|_g").dropna()[:row_count]
    return table.drop(columns="species").to_numpy(), table["species"].factorize(sort=True)[0]


def tune_prior(X, y, *, joint):
    """Return our tuned block of Gaussian columns, which holds the default prior in standardised units."""
    from ppl_models.data.mixed_table import MixedColumn
    from ppl_models.models.generative.gaussian import DiagonalGaussianBlock, FullGaussianBlock
    from ppl_models.models.generative.tuning import tune_blocks

    indices = list(range(X.shape[1]))
    block = (FullGaussianBlock if joint else DiagonalGaussianBlock).from_columns(
        [MixedColumn(f"x{j}", "gaussian") for j in indices], indices, X, y, CLASS_COUNT
    )
    return tune_blocks([block], y)[0][0]


def build_naive_bayes_model(X, y):
    import pymc as pm

    block, shape = tune_prior(X, y, joint=False), (CLASS_COUNT, X.shape[1])
    with pm.Model() as model:
        codes, mean_sd_ratio = pm.Data("codes", y), pm.Data("width", block.kappa**-0.5)
        pm.Categorical("y", pm.Dirichlet("weights", np.ones(CLASS_COUNT)), observed=codes)
        alpha, beta = pm.Data("alpha", block.prior.nu / 2), pm.Data("beta", block.psi / 2 * block.scale**2)
        variances = pm.InverseGamma("variances", alpha, beta, shape=shape)
        means = pm.Normal("means", pm.Data("centre", X.mean(axis=0)), mean_sd_ratio * variances**0.5, shape=shape)
        pm.Normal("x", means[codes], (variances**0.5)[codes], observed=pm.Data("X", X))
    return model


def build_full_covariance_model(X, y):
    """Build the model from Bartlett's factor A of each precision, in standardised units.

    PyMC has no inverse Wishart distribution that can be sampled.
    """
    import pymc as pm
    import pytensor.tensor as pt

    block = tune_prior(X, y, joint=True)
    d, scale = X.shape[1], block.scale
    z = (X - X.mean(axis=0)) / scale
    element_basis = np.eye(d * d)[
        np.append(np.arange(d) * (d + 1), np.flatnonzero(np.tri(d, k=-1)))
    ]  # the diagonal first
    with pm.Model() as model:
        codes, column_scale = pm.Data("codes", y), pm.Data("unit", scale)
        pm.Categorical("y", pm.Dirichlet("weights", np.ones(CLASS_COUNT)), observed=codes)
        degrees = pm.Data("degrees", block.nu[:, None] - np.arange(d))
        diagonal = pt.sqrt(pm.ChiSquared("diagonal", degrees, shape=(CLASS_COUNT, d)))
        entries = pt.concatenate([diagonal, pm.Normal("below", shape=(CLASS_COUNT, len(element_basis) - d))], axis=1)
        prior_root = pm.Data("prior_root", np.linalg.cholesky(np.linalg.inv(block.psi)))
        root = (prior_root[..., None] * (entries @ element_basis).reshape((CLASS_COUNT, 1, d, d))).sum(axis=2)
        m = pm.Flat("m", shape=(CLASS_COUNT, d))
        kappa = pm.Data("kappa", block.kappa)
        quadratic_form = pt.square(((pm.Data("z", z) - m[codes])[:, :, None] * root[codes]).sum(axis=1)).sum()
        quadratic_form += (kappa[:, None] * pt.square((m[:, :, None] * root).sum(axis=1))).sum()
        pm.Potential("x", (pm.Data("counts", np.bincount(y) + 1.0) @ pt.log(diagonal)).sum() - quadratic_form / 2)
        pm.Deterministic("means", pm.Data("centre", X.mean(axis=0)) + column_scale * m)
        precisions = (root[:, :, None] * root[:, None]).sum(axis=3)
        pm.Deterministic("covariances", pt.linalg.inv(precisions) * pt.outer(column_scale, column_scale))
    return model


def fit_gaussian_nb(X, y):
    from sklearn.naive_bayes import GaussianNB

    return GaussianNB().fit(X, y)


def fit_qda(X, y):
    from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis

    return QuadraticDiscriminantAnalysis().fit(X, y)


NAIVE_BAYES_PROBLEM = BenchmarkProblem(
    title="Naive Bayes, 500 x 4",
    row_count=500,
    data_generator=simulate_data,
    variables=("weights", "means", "variances"),
    our_builder=standard_rows.make_lazy_factory("naive_bayes"),
    pymc_builder=build_naive_bayes_model,
)
FULL_COVARIANCE_PROBLEM = BenchmarkProblem(
    title="Full covariance, 500 x 4",
    row_count=500,
    data_generator=partial(simulate_data, correlation=0.5),
    variables=("weights", "means", "covariances"),
    our_builder=standard_rows.make_lazy_factory("bayes_classifier"),
    pymc_builder=build_full_covariance_model,
)
PENGUINS_PROBLEM = replace(
    NAIVE_BAYES_PROBLEM, title="Naive Bayes, penguins", row_count=342, data_generator=load_penguins, has_real_data=True
)

ROWS = [
    *standard_rows.build_sampler_rows(
        NAIVE_BAYES_PROBLEM,
        (PM_SAMPLE,),
        baselines=(build_point_estimator("scikit-learn's `GaussianNB`", fit_gaussian_nb),),
    ),
    *standard_rows.build_sampler_rows(PENGUINS_PROBLEM, (PM_SAMPLE,)),
    *standard_rows.build_sampler_rows(
        FULL_COVARIANCE_PROBLEM, (PM_SAMPLE,), baselines=(build_point_estimator("scikit-learn's QDA", fit_qda),)
    ),
    *(
        row
        for problem in (NAIVE_BAYES_PROBLEM, FULL_COVARIANCE_PROBLEM)
        for row in (
            *standard_rows.build_standalone_rows(problem, ("laplace_mh", *standard_rows.APPROXIMATE_METHODS)),
            *standard_rows.build_first_use_rows(problem, run_peer_in_new_process=problem is NAIVE_BAYES_PROBLEM),
            standard_rows.build_scaling_row(problem, "auto", (500, 5000, 50_000)),
            standard_rows.build_prediction_memory_row(problem, 1_000_000),
            WorkflowBenchmark(problem),
        )
    ),
]
