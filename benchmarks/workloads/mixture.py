"""Gaussian mixtures. The peer's model is the one that a PyMC user would write, under our default priors.

It omits the rounding penalty, which on these data is below 1e-8 per row.
"""

from dataclasses import replace
from functools import partial

import numpy as np

import ppl_models as ppl
from benchmarks import standard_rows
from benchmarks.data_and_profiling import load_dataset
from benchmarks.implementations import PM_SAMPLE, build_our_implementation, build_point_estimator
from benchmarks.spec import (
    BenchmarkProblem,
    CallBenchmark,
    CallPair,
    CustomBenchmark,
    PosteriorBenchmark,
    WorkflowBenchmark,
)


def load_old_faithful(row_count, _):
    return (load_dataset("faithful/data.csv").to_numpy()[:row_count],)


def simulate_data(row_count, rng):
    is_second_component = rng.random((row_count, 1)) < 0.64
    return (
        np.where(is_second_component, [4.3, 80], [2.0, 54])
        + rng.standard_normal((row_count, 2)) @ [[0.35, 2], [0, 5.5]],
    )


def build_pymc_model(X):
    import pymc as pm
    import pytensor.tensor as pt

    from ppl_models.models.mixture.pilot import run_pilot

    prior = run_pilot(X, 2, "full").shared_conjugate_prior
    # Every data-dependent value is pm.Data, so that new data reuse the compiled code in PyTensor's cache.
    with pm.Model() as model:
        centre, strength = pm.Data("centre", prior.mean), pm.Data("strength", prior.strength)
        root = pm.Data("root", np.linalg.cholesky(prior.scatter))
        weights = pm.Dirichlet("weights", np.ones(2))
        # Bartlett's decomposition: root @ inverse(A) is the Cholesky factor of an inverse Wishart.
        a = pt.sqrt(pm.ChiSquared("diagonal", prior.degrees - np.array([1, 0]), shape=(2, 2)))
        b = pm.Normal("below", shape=2)
        factors = [root @ pt.stacklists([[1 / a[k, 0], 0], [-b[k] / a[k].prod(), 1 / a[k, 1]]]) for k in range(2)]
        means = [pm.MvNormal(f"mean_{k}", centre, chol=factors[k] / pt.sqrt(strength), shape=2) for k in range(2)]
        pm.Deterministic("means", pt.stack(means))
        pm.Deterministic("covariances", pt.stack([factor @ factor.T for factor in factors]))
        components = [pm.MvNormal.dist(mean, chol=factor) for mean, factor in zip(means, factors, strict=True)]
        pm.Mixture("x", weights, components, observed=pm.Data("X", X))
    return model


def sort_by_eruption_time(draws):
    """Undo label switching between the peer's chains, by the first column, which separates these components."""
    chain, draw = np.indices(draws["weights"].shape[:2], sparse=True)
    order = chain[..., None], draw[..., None], draws["means"][..., 0].argsort(axis=2)
    return {name: draws[name][order] for name in FAITHFUL_PROBLEM.variables}


def fit_sklearn_mixture(X):
    from sklearn.mixture import GaussianMixture

    return GaussianMixture(2, random_state=0).fit(X)


def check_convergence(settings):
    measures = standard_rows.fit_problem(
        FAITHFUL_PROBLEM, FAITHFUL_PROBLEM.generate_timed_data(settings)
    ).verdict.measures
    return f"R-hat {measures['r_hat']:.3f}, bulk ESS {measures['ess_bulk']:,.0f}", measures["r_hat"] < 1.01


def prepare_kmeans_pair(settings):
    from sklearn.cluster import KMeans
    from sklearn.datasets import make_blobs
    from sklearn.metrics import adjusted_rand_score

    X, _ = make_blobs(settings.adjust_size(50_000), 10, centers=5, random_state=settings.create_rng().integers(2**31))
    peer = partial(KMeans(5, n_init=10, random_state=0).fit, X)
    return CallPair(
        partial(ppl.kmeans, X, 5, seed=0),
        peer,
        lambda ours, peer: adjusted_rand_score(ours.labels, peer.labels_) > 0.99,
    )


FAITHFUL_PROBLEM = BenchmarkProblem(
    title="Old Faithful, 2 components",
    row_count=272,
    data_generator=load_old_faithful,
    variables=("weights", "means", "covariances"),
    our_builder=standard_rows.make_lazy_factory("gaussian_mixture", components=2),
    pymc_builder=build_pymc_model,
    reference_settings=("nuts", 10_000),
    comparison_transform=sort_by_eruption_time,
    has_real_data=True,
)
SIMULATED_PROBLEM = replace(
    FAITHFUL_PROBLEM, title="300 x 2, 2 components", row_count=300, data_generator=simulate_data, has_real_data=False
)
EM_BASELINE = build_point_estimator("scikit-learn's EM", fit_sklearn_mixture)

ROWS = [
    # Scored by time, because label switching between chains reduces the peer's ESS to almost zero.
    PosteriorBenchmark(
        FAITHFUL_PROBLEM,
        build_our_implementation("auto"),
        (PM_SAMPLE,),
        target=4,
        is_scored_by_time=True,
        baselines=(EM_BASELINE,),
    ),
    *standard_rows.build_standalone_rows(FAITHFUL_PROBLEM, ("laplace_mh", *standard_rows.APPROXIMATE_METHODS)),
    *standard_rows.build_first_use_rows(FAITHFUL_PROBLEM, ("auto",)),
    CustomBenchmark("Old Faithful, 2 components: convergence", "R-hat under 1.01", check_convergence),
    CallBenchmark("k-means, 50,000 x 10, 10 starts", "scikit-learn", prepare_kmeans_pair),
    standard_rows.build_scaling_row(SIMULATED_PROBLEM, "auto", (300, 3000, 30_000)),
    standard_rows.build_prediction_memory_row(SIMULATED_PROBLEM, 100_000),
    WorkflowBenchmark(SIMULATED_PROBLEM),
]
