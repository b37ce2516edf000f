import numpy as np
import pymc as pm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ppl_models.inference.density import LogDensity
from ppl_models.inference.initial_points import iter_prior_points
from ppl_models.inference.validation import validate_model


@given(st.lists(st.floats(-1000, 1000), min_size=1, max_size=6))
def test_cached_graphs_read_each_model_s_own_data(lower_bounds):
    with pm.Model() as model:
        lower = pm.Data("lower", np.array(lower_bounds))
        x = pm.Uniform("x", lower, lower + 1, shape=lower.shape)
        pm.Normal("m", lower, 0.01, shape=lower.shape)
        pm.Potential("penalty", -((x - lower) ** 2).sum())
    validate_model(model)
    density, size = LogDensity(model), len(lower_bounds)

    np.testing.assert_allclose(density.initial_point, [0] * size + lower_bounds, atol=1e-9)
    np.testing.assert_allclose(
        density.constrain_points(density.initial_point[None])["x"][0], np.add(lower_bounds, 0.5), atol=1e-9
    )
    expected = size * (np.log(0.25) - 0.25 + stats.norm.logpdf(0, 0, 0.01))
    np.testing.assert_allclose(density(density.initial_point[None])[0], expected, rtol=1e-6)
    assert np.abs(next(iter_prior_points(model, np.random.default_rng(0)))["m"] - lower_bounds).max() < 0.1
