"""Pathfinder's linear algebra, resampling and hard cases. tests/contract/ compares it with closed forms."""

import numpy as np
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import Covariance, multivariate_normal

import ppl_models as ppl
from ppl_models.inference.methods.pathfinder import resample_indices
from ppl_models.inference.variational.low_rank import InverseHessianEstimate

pytestmark = pytest.mark.filterwarnings("ignore::ppl_models.VerdictWarning")

SEEDS = st.integers(0, 2**32 - 1)


@given(SEEDS, st.integers(1, 12), st.integers(1, 8))
def test_the_low_rank_gaussian_has_the_dense_bfgs_covariance(seed, size, step_count):
    rng = np.random.default_rng(seed)
    root, steps = rng.normal(size=(size, size)), rng.normal(size=(step_count, size))
    precision, estimate = root @ root.T + np.eye(size), InverseHessianEstimate(np.ones(size))
    for step in steps:
        estimate.add_step(step, precision @ step)
    point, gradient = rng.normal(size=(2, size))
    gaussian = estimate.build_gaussian(point, gradient)
    covariance = np.diag(gaussian.scale**2)
    for step in steps:
        curvature = step @ precision @ step
        projection = np.eye(size) - np.outer(step, precision @ step) / curvature
        covariance = projection @ covariance @ projection.T + np.outer(step, step) / curvature

    z, dense = rng.normal(size=(3, size)), gaussian.to_affine_gaussian(is_diagonal=False)
    points = gaussian.transform_points(z)
    np.testing.assert_allclose(dense.factor @ dense.factor.T, covariance, atol=1e-10)
    np.testing.assert_allclose(gaussian.to_affine_gaussian(is_diagonal=True).sd, np.sqrt(np.diag(covariance)))
    np.testing.assert_allclose(points, dense.transform_points(z), atol=1e-10)
    expected = multivariate_normal(point + covariance @ gradient, covariance).logpdf(points)
    np.testing.assert_allclose(gaussian.compute_log_density(points), expected, atol=1e-8)


@given(SEEDS, st.integers(1, 500))
def test_resampling_rounds_each_expected_count(seed, draw_count):
    rng = np.random.default_rng(seed)
    weights = np.append(rng.dirichlet(np.full(30, 0.3)), 0)
    counts = np.bincount(resample_indices(weights, draw_count, rng), minlength=len(weights))
    assert (np.abs(counts - draw_count * weights) < 1).all()


@pytest.mark.parametrize("path_count", [0, 1.5, True, 1001])
def test_an_invalid_path_count_is_named(path_count):
    with pytest.raises(ValueError, match="`path_count`"):
        ppl.fit(ppl.coin(6, 9), "pathfinder", path_count=path_count)


def test_loo_warns_if_resampling_keeps_few_draws():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 120))
    fit = ppl.fit(ppl.logistic_regression(X, X[:, 0] > 0, prior_sd=3.0), "pathfinder", seed=1)
    assert not fit.verdict.ok
    with pytest.warns(UserWarning, match='Pareto k.*"nuts"'):
        assert fit.loo().warning


def test_correlated_gaussian_posterior_has_closed_form_moments_and_evidence():
    rng = np.random.default_rng(4)
    X = rng.normal(size=(200, 60)).cumsum(axis=1) * np.logspace(-2, 2, 60)
    y = rng.normal(size=200)
    with pm.Model() as model:
        pm.Normal("y", X @ pm.Normal("w", 0, 10, shape=60), 1, observed=y)
    fit = ppl.fit(model, "pathfinder", seed=1)
    covariance = np.linalg.inv(X.T @ X + np.eye(60) / 100)
    summary, sd = fit.summary("w"), np.sqrt(np.diag(covariance))
    # Resampling adds as much variance as the draws have, and antithetic pairs double that of a square.
    standard_error = np.sqrt(2 / 4000)
    assert (np.abs(summary["mean"] - covariance @ X.T @ y) < 4 * standard_error * sd).all()
    np.testing.assert_allclose(summary["sd"], sd, rtol=4 * standard_error)
    marginal_factor = np.linalg.cholesky(np.eye(200) + 100 * X @ X.T)
    log_evidence = multivariate_normal(cov=Covariance.from_cholesky(marginal_factor)).logpdf(y)
    assert fit.log_evidence == pytest.approx(log_evidence, abs=0.01)
    assert fit.verdict.ok


@pytest.mark.slow
def test_modes_are_weighted_by_their_mass_and_not_by_their_path_count():
    with pm.Model() as model:
        pm.NormalMixture("x", [0.2, 0.8], [-1.5, 1.5], 0.2, initval=0.0)
    fit = ppl.fit(model, "pathfinder", path_count=16, seed=1)
    standard_error = np.sqrt(0.2 * 0.8 / fit.verdict.measures["resampling_ess"])
    assert float((fit.idata["posterior"]["x"] < 0).mean()) == pytest.approx(0.2, abs=4 * standard_error)
    assert fit.verdict.ok


@pytest.mark.slow
def test_a_start_very_many_sds_from_the_mode_reaches_the_least_squares_solution():
    rng = np.random.default_rng(7)
    X = np.column_stack([np.ones(300), rng.normal(1000, 20, 300), rng.normal(0, 1e3, 300)])
    y = X @ [3e5, 2, 0] + rng.normal(0, 0.01, 300)
    with pm.Model() as model:
        pm.Normal("y", X @ pm.Normal("w", 0, 1e9, shape=3), pm.HalfNormal("noise_sd", 1e6), observed=y)
    fit = ppl.fit(model, "pathfinder", seed=1)
    summary, standard_error = fit.summary("w"), fit.verdict.measures["resampling_ess"] ** -0.5
    assert (np.abs(summary["mean"] - np.linalg.lstsq(X, y)[0]) < 4 * standard_error * summary["sd"]).all()
    assert fit.verdict.ok
