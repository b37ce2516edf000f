import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import digamma, gammaln
from scipy.stats import kstest, loggamma, multivariate_normal, norm

from ppl_models.reference.caratheodory_reduction import fit_interpolant, reduce_weighted_points
from ppl_models.reference.quadrature import integrate, integrate_expensive_density
from ppl_models.utils.errors import NoClosedFormError


def to_grid_function(log_density):
    return lambda axes: log_density(np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1))


@given(centre=st.floats(-50, 50), log_sd=st.floats(-9, 2))
def test_normal_of_any_location_and_scale_integrates_to_one(centre, log_sd):
    rule = integrate(lambda axes: norm.logpdf(axes[0], centre, np.exp(log_sd)), np.zeros(1))
    assert rule.log_integral == pytest.approx(0, abs=1e-7)
    assert rule.weights @ rule.nodes[:, 0] == pytest.approx(centre, abs=1e-6 * np.exp(log_sd))


@pytest.mark.parametrize("shape", [0.5, 3.0, 1e5])
def test_log_gamma_integral_mean_and_draws_match_closed_form(shape):
    rule = integrate(lambda axes: shape * axes[0] - np.exp(axes[0]), np.zeros(1))
    assert rule.log_integral == pytest.approx(gammaln(shape), abs=1e-7)
    assert rule.weights @ rule.nodes[:, 0] == pytest.approx(digamma(shape), abs=1e-6)
    assert kstest(rule.draw_samples(200_000, np.random.default_rng(0))[:, 0], loggamma(shape).cdf).pvalue > 1e-3


def test_correlated_3d_normal_integral_and_draws_match_closed_form():
    covariance = np.array([[1, 0.97, 0.3], [0.97, 1, 0.3], [0.3, 0.3, 1]]) * np.outer(*[[0.2, 0.5, 0.05]] * 2)
    expected = multivariate_normal([1.1, -2.3, 0.4], covariance)
    rule = integrate_expensive_density(to_grid_function(expected.logpdf), [np.linspace(-5, 5, 15)] * 3, 1e-3)
    assert abs(rule.log_integral) < 1e-6
    whitened = np.linalg.solve(
        np.linalg.cholesky(covariance), (rule.draw_samples(100_000, np.random.default_rng(0)) - expected.mean).T
    )
    np.testing.assert_allclose(np.cov(whitened), np.eye(3), atol=4 * np.sqrt(2 / 100_000))


@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_narrow_second_mode_gets_correct_mass(dimension):
    wide, narrow = (
        multivariate_normal(np.full(dimension, -3.0), 0.3**2),
        multivariate_normal(np.full(dimension, 4.2), 0.02**2),
    )
    density = to_grid_function(lambda u: np.logaddexp(np.log(0.7) + wide.logpdf(u), np.log(0.3) + narrow.logpdf(u)))
    rule = integrate_expensive_density(density, [np.linspace(-8, 8, 33)] * dimension, 1e-3)
    assert rule.weights[rule.nodes[:, 0] > 0].sum() == pytest.approx(0.3, abs=1e-5)
    assert (rule.draw_samples(10_000, np.random.default_rng(0))[:, 0] > 0).mean() == pytest.approx(0.3, abs=4 * 0.0046)


def test_non_decaying_density_raises():
    with pytest.raises(NoClosedFormError, match="orders of magnitude"):
        integrate(lambda axes: -np.logaddexp(0, -axes[0]), np.zeros(1))


def test_reduced_points_preserve_mean_better_than_subsample():
    points = np.random.default_rng(0).normal(size=(4000, 3))
    values = np.exp(0.3 * points[:, 0]) * np.cos(0.5 * points[:, 1]) + points[:, 2]
    indices, weights = reduce_weighted_points(points, np.full(4000, 1 / 4000), 60)
    assert len(indices) <= 60
    assert abs(weights @ values[indices] - values.mean()) < 0.02 * values.std() / np.sqrt(60)


def test_interpolation_skips_calls_for_smooth_function_and_refuses_rough():
    points, calls = np.random.default_rng(0).normal(size=(1000, 2)), []
    rates = np.where(np.arange(300) == 7, 0.1, 0.001)
    values = np.exp(points[..., None] * rates)

    def compute_values(index, columns):
        calls.append(len(columns))
        return values[index][:, columns]

    columns = np.array([299, 7, 0])
    errors = fit_interpolant(compute_values, points, 300, 1e-3)(slice(None), columns) - values[..., columns]
    assert np.sqrt(np.square(errors).mean(axis=0)).max() < 2e-3
    assert len(calls) <= 100
    assert calls[-1] == 1  # only the steep column needs the highest degree
    assert fit_interpolant(lambda i, _: np.sin(50 * points[i, :, None]), points, 1, 1e-3) is None
