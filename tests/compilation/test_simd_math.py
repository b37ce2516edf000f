import numba
import numpy as np
import pymc as pm
import pytest
from scipy.special import expit, gammaln, log_expit

from ppl_models.compilation import simd_math
from ppl_models.inference.density import LogDensity

EDGE_CASES = [
    0.0,
    -0.0,
    5e-324,
    1e-310,
    1e-17,
    1.0,
    -1.0,
    -2.0,
    709.7,
    709.8,
    -745.0,
    -746.0,
    1e308,
    np.inf,
    -np.inf,
    np.nan,
]


@pytest.mark.parametrize("name", ["exp", "log", "log1p"])
def test_simd_function_matches_numpy_to_rounding_over_all_floats(name):
    rng, function = np.random.default_rng(0), getattr(simd_math, name)
    random_bit_patterns = rng.integers(-(2**63), 2**63, 20_000).view(np.float64)
    x = np.concatenate([EDGE_CASES, random_bit_patterns, rng.uniform(-750, 750, 20_000), rng.uniform(-1, 2, 20_000)])
    with np.errstate(all="ignore"):
        actual, expected = numba.vectorize(lambda value: function(value))(x), getattr(np, name)(x)
    np.testing.assert_allclose(actual, expected, rtol=2 * np.finfo(float).eps, atol=5e-324)


def test_large_model_density_and_gradient_match_scipy():
    rng = np.random.default_rng(0)
    x, passed, counts = rng.normal(size=3000), rng.integers(2, size=3000), rng.poisson(2, 3000)
    with pm.Model() as model:
        slope = pm.Flat("slope")
        pm.Bernoulli("passed", logit_p=slope * x, observed=passed)
        pm.Poisson("counts", pm.math.exp(slope * x / 10), observed=counts)
    slopes = np.array([[-6.0], [0.0], [0.7]])
    eta = slopes * x
    values, gradients = LogDensity(model)(slopes)
    terms = log_expit((2 * passed - 1) * eta) + counts * eta / 10 - np.exp(eta / 10) - gammaln(counts + 1)
    np.testing.assert_allclose(values, terms.sum(axis=1), rtol=1e-12)
    np.testing.assert_allclose(
        gradients[:, 0], (passed - expit(eta) + (counts - np.exp(eta / 10)) / 10) @ x, rtol=1e-10
    )


def test_large_model_gradient_of_group_effects_matches_closed_form():
    rng = np.random.default_rng(1)
    group, x, successes = rng.integers(30, size=2000), rng.normal(size=2000), rng.integers(6, size=2000)
    with pm.Model() as model:
        effects = pm.Flat("effects", shape=(30, 2))
        pm.Binomial("successes", 5, logit_p=effects[group, 0] + effects[group, 1] * x, observed=successes)
    density, point = LogDensity(model), rng.normal(0, 3, (30, 2))
    _, (gradient,) = density.compiled_density(point.reshape(1, -1))
    residuals = successes - 5 * expit(point[group, 0] + point[group, 1] * x)
    expected = np.column_stack([np.bincount(group, residuals), np.bincount(group, residuals * x)])
    assert not density.uses_fallback
    np.testing.assert_allclose(gradient, expected.ravel(), rtol=1e-10)
