import numpy as np
import pymc as pm
from hypothesis import given
from hypothesis import strategies as st

from ppl_models.inference.density import LogDensity
from ppl_models.inference.gaussian import AffineGaussian
from ppl_models.inference.mode import maximise_density


def build_valley_density(location, bound=np.inf):
    """Build Rosenbrock's curved valley, whose maximum is at (`location`, `location`²). It is -inf beyond `bound`."""
    with pm.Model() as model:
        x, y = pm.Flat("x"), pm.Flat("y")
        value = -((pm.Data("location", float(location)) - x) ** 2) - 100 * (y - x**2) ** 2
        pm.Potential("valley", pm.math.switch(x < pm.Data("bound", float(bound)), value, -np.inf))
    density = LogDensity(model)
    assert density.is_native
    return density


@given(st.floats(-2, 2), st.floats(-3, 2), st.floats(-5, 5), st.floats(-2, 2), st.sampled_from([2.1, np.inf]))
def test_maximum_is_found_from_any_start_at_any_scale(location, x, y, log_scale, bound):
    density, values, scale = build_valley_density(location, bound), [], 10.0**log_scale
    preconditioner = AffineGaussian(np.array([x, y]), scale * np.array([[1.0, 0.0], [0.5, 1.0]]))
    optimum = maximise_density(density, preconditioner, lambda _, batch: values.extend(batch))
    # The gradient tolerance is 1e-5 / scale, and the smallest curvature is above 0.1.
    np.testing.assert_allclose(optimum, [location, location**2], atol=3e-4 / scale)
    assert (np.diff(values) >= 0).all()


def test_callback_and_iteration_limit_stop_the_search_and_evaluations_are_counted():
    density, start, batch_sizes = build_valley_density(1), AffineGaussian(np.array([-3.0, -4.0]), np.ones(2)), []
    initial_count = density.monitor.evaluation_count
    maximise_density(density, start, lambda points, _: batch_sizes.append(len(points)), max_iterations=11)
    assert sum(batch_sizes) == 11 < density.monitor.evaluation_count - initial_count
    batch_sizes.clear()
    maximise_density(density, start, lambda points, _: batch_sizes.append(len(points)) or True)
    assert len(batch_sizes) == 1


def test_start_outside_the_support_is_returned_unchanged():
    start = AffineGaussian(np.array([5.0, 0.0]), np.ones(2))
    np.testing.assert_array_equal(maximise_density(build_valley_density(1, bound=2), start), start.mean)
