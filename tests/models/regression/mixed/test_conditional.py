"""The conditional reparameterisation is a change of variables, so its density is the model's times a Jacobian."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import sparse

import ppl_models as ppl
from ppl_models.compilation import native
from ppl_models.core.factory_model import build_optimized_model, get_family
from ppl_models.inference.density import ConvertedDensity
from ppl_models.inference.deterministics import add_deterministics
from ppl_models.inference.monitor import FitMonitor
from ppl_models.models.regression.mixed import conditional_kernels as kernels
from ppl_models.models.regression.mixed.conditional import ConditionalReparameterisation
from tests.models.regression.group_cases import GROUP_CASES, simulate_groups


def compute_changed_log_densities(model, compute_log_joint):
    """Return the path's log density at random points, and `compute_log_joint` plus a numerical log Jacobian."""
    path = ConditionalReparameterisation(get_family(model)[0].specification)
    density = ConvertedDensity(build_optimized_model(path), path, path.convert_draws, FitMonitor())
    points = density.initial_point + 0.5 * density.step_scale * np.random.default_rng(0).normal(size=(4, density.size))
    expected, steps = [], 1e-5 * np.diag(density.step_scale)
    for point in points:
        draws = add_deterministics(model, density.constrain_points(np.vstack([point, point + steps, point - steps])))
        values = np.hstack([draws[rv.name].reshape(2 * density.size + 1, -1) for rv in model.free_RVs])
        log_jacobian = np.linalg.slogdet(np.subtract(*np.split(values[1:], 2)))[1]
        expected.append(compute_log_joint({name: array[0] for name, array in draws.items()}) + log_jacobian)
    assert not density.uses_fallback
    return density(points)[0], np.array(expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", list(GROUP_CASES)[2:])
def test_density_matches_scipy_with_a_jacobian(name):
    actual, expected = compute_changed_log_densities(
        GROUP_CASES[name].build_model(), GROUP_CASES[name].compute_log_joint
    )
    assert np.ptp(actual - expected) < 1e-5 < np.ptp(actual)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("s(x, k=4) + (x + n | g) + (1 | g:h) + (0 + x | h)", {}),
        ("s(x, k=3) + (x | g)", {"likelihood": "normal", "noise_sd": "~ s(x, k=3) + (1 | g)"}),
        (
            "s(x, by=h, k=3) + (1 | g) + offset(log(n))",
            {"zero_probability": "~ (1 | h)", "frequency_weights": "n", "censored": "y > 4", "group_sd": 0.5},
        ),
    ],
)
def test_density_matches_the_public_graph_under_default_priors(terms, options):
    model = ppl.build_regression(
        f"y ~ {terms}", simulate_groups("poisson", 4, 40), **{"likelihood": "poisson"} | options
    )
    actual, expected = compute_changed_log_densities(model, compile_log_joint(model))
    assert np.ptp(actual - expected) < 1e-5 < np.ptp(actual)


def compile_log_joint(model):
    plain_model = remove_value_transforms(model)
    function = plain_model.compile_logp(mode="FAST_COMPILE")
    return lambda point: function({rv.name: point[rv.name] for rv in plain_model.free_RVs})


@given(st.integers(0, 2**31), st.lists(st.tuples(st.integers(1, 3), st.integers(1, 4)), min_size=1, max_size=3))
def test_kernel_gradients_match_finite_differences(seed, shapes):
    rng, sizes = np.random.default_rng(seed), np.array([k for _, k in shapes])
    table = np.column_stack([shapes, np.cumsum(sizes**2) - sizes**2]).astype(np.int32)
    roots = [rng.normal(size=(k, k)) for count, k in shapes for _ in range(count)]
    starts = np.repeat(np.cumsum([0, *map(np.prod, shapes)])[:-1], [*map(np.prod, shapes)])
    coupling = rng.normal(0, 0.3, (len(starts), 2 + len(starts))) * (np.arange(2 + len(starts)) < 2 + starts[:, None])
    matrix = rng.normal(size=(20, len(starts)))
    data = [table, np.concatenate([(root @ root.T).ravel() for root in roots]), rng.normal(size=len(starts))]
    matrices = map(sparse.csr_array, (coupling, rng.random(matrix.T.shape), matrix.T))
    data += [array for m in matrices for array in (m.indptr, m.indices, m.data)] + [np.array([20], np.int32)]
    is_lower = np.concatenate([np.tri(k).ravel() for k in sizes])
    point, direction = (
        [
            rng.normal(size=2),
            rng.normal(size=len(is_lower)) * is_lower,
            rng.normal(size=len(starts)),
            0.5 + rng.random(20),
        ]
        for _ in "pd"
    )
    cotangents = rng.normal(size=20), rng.normal(size=1)

    def evaluate(step):
        outputs = kernels.compute_contribution(*(p + step * d for p, d in zip(point, direction, strict=True)), *data)
        return outputs[0] @ cotangents[0] + outputs[1] @ cotangents[1]

    gradients = kernels.pull_back_contribution(
        *point, *data, kernels.compute_contribution(*point, *data)[2], *cotangents
    )
    expected = (evaluate(1e-6) - evaluate(-1e-6)) / 2e-6
    assert np.concatenate(gradients) @ np.concatenate(direction) == pytest.approx(expected, rel=1e-5, abs=1e-6)


def test_editing_the_terms_compiles_nothing(monkeypatch):
    frame = simulate_groups("poisson", 12, 200)
    ppl.fit(ppl.build_regression("y ~ x + (1 | g)", frame, likelihood="poisson"), seed=1)
    monkeypatch.setattr(native, "_compile_structure", lambda *_: pytest.fail("An edited formula was compiled"))
    assert ppl.fit(ppl.build_regression("y ~ s(x) + (x | g) + (1 | h)", frame, likelihood="poisson"), seed=1).verdict.ok
