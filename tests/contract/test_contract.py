"""The contract that every model family must satisfy."""

from functools import cache

import arviz as az
import numpy as np
import pymc as pm
import pytest

import ppl_models as ppl
from ppl_models.core.factory_model import get_family
from ppl_models.inference.deterministics import add_deterministics
from ppl_models.inference.model_density import build_log_density
from tests.contract.harness import collect_cases

CASES = collect_cases()
QUICK_NAMES = ("wrapped-poisson", "groups-normal-intercepts")
SLOW_CASE_NAMES = {  # slow to compile; each family has at least one case outside this set
    *("gp-inducing", "gp-hsgp", "gp-classifier-learned", "linear-horseshoe", "linear-student-t"),
    *("mixture-own-scales", "mixture-own-means", "mixture-stan"),
    *("mixture-rounded-diagonal", "mixture-rounded-spherical", "naive-bayes-tuned", "bayes-classifier-tuned"),
    *(case.name for case in CASES if case.name.startswith(("wrapped-", "groups-")) and case.name not in QUICK_NAMES),
}


def build_param(case, *extra_values):
    marks = [pytest.mark.slow] if case.name in SLOW_CASE_NAMES else []
    return pytest.param(case, *extra_values, id="-".join([case.name, *extra_values]), marks=marks)


each_case = pytest.mark.parametrize("case", [build_param(case) for case in CASES])
CASE_METHOD_PARAMS = [build_param(case, method) for case in CASES for method in case.methods]


@cache
def prepare_case(case):
    """Return the model, the log density that the inference methods use, and random evaluation points."""
    model = case.build()
    density = build_log_density(model)
    return (
        model,
        density,
        density.initial_point + 0.5 * density.step_scale * np.random.default_rng(0).normal(size=(6, density.size)),
    )


def compute_public_log_density(model, density, points, *, jacobian):
    compiled_function = model.compile_logp(jacobian=jacobian, mode="FAST_COMPILE")
    split_indices = np.cumsum([np.prod(shape, dtype=int) for shape in density.shapes.values()])[:-1]
    layout = list(zip(model.value_vars, density.shapes.values(), strict=True))
    return np.array(
        [
            compiled_function(
                {
                    v.name: part.reshape(shape)
                    for (v, shape), part in zip(layout, np.split(x, split_indices), strict=True)
                }
            )
            for x in points
        ]
    )


def assert_graph_matches_reference(case, model):
    original_model, density, points = prepare_case(case)
    draws = add_deterministics(original_model, density.constrain_points(points))
    reference_values = [case.log_joint({name: values[i] for name, values in draws.items()}) for i in range(len(points))]
    graph_values = compute_public_log_density(model, density, points, jacobian=False)
    assert np.ptp(reference_values) > 1e-3, "the reference density must vary across the points"
    assert np.ptp(graph_values - reference_values) < 1e-8 * (1 + np.abs(graph_values).max()), "the densities differ"


def assert_moments_match(fit, expected):
    """The tolerance is five standard errors, for a false positive rate under 0.001 over all parameters in the suite."""
    posterior = fit.idata["posterior"].to_dataset()[list(expected.mean)]
    sample_dims = ("chain", "draw")
    for name, draws in posterior.items():
        has_variance = (expected.sd[name] > 0).values
        mean_error = (
            abs(draws.mean(sample_dims) - expected.mean[name]) / az.mcse(draws.to_dataset(), method="mean")[name]
        )
        sd_error = abs(draws.std(sample_dims) - expected.sd[name]) / az.mcse(draws.to_dataset(), method="sd")[name]
        assert (mean_error.values[has_variance] < 5).all(), f"the moments of {name} differ"
        assert (sd_error.values[has_variance] < 5).all(), f"the moments of {name} differ"


@each_case
def test_graph_matches_reference_density_up_to_constant(case):
    assert_graph_matches_reference(case, prepare_case(case)[0])


@each_case
def test_optimised_graph_matches_public_graph(case):
    model, density, points = prepare_case(case)
    assert list(density.shapes) == [rv.name for rv in model.free_RVs]
    np.testing.assert_allclose(
        density(points)[0], compute_public_log_density(model, density, points, jacobian=True), rtol=1e-7
    )


@each_case
def test_optimised_graph_matches_public_graph_without_jacobian(case):
    """MAP and prior sensitivity use this density."""
    model, density, points = prepare_case(case)
    expected = compute_public_log_density(model, density, points, jacobian=False)
    np.testing.assert_allclose(build_log_density(model, jacobian=False)(points)[0], expected, rtol=1e-7)


@each_case
def test_gradients_match_finite_differences(case):
    _, density, points = prepare_case(case)
    (value,), (gradient,) = density(points[:1])
    steps = 1e-5 * np.diag(density.step_scale)
    differences = (density(points[0] + steps)[0] - density(points[0] - steps)[0]) / 2e-5
    np.testing.assert_allclose(gradient * density.step_scale, differences, rtol=1e-6, atol=1e-8 * (10 + abs(value)))


@pytest.mark.parametrize("case", [build_param(case) for case in CASES if case.has_pymc_likelihood])
def test_pointwise_log_likelihood_matches_observed_variable_logp(case):
    model, density, points = prepare_case(case)
    family, _ = get_family(model)
    draws = add_deterministics(model, density.constrain_points(points))
    terms = model.logp(model[family.observed_name], sum=False)[0]
    compiled_function = model.compile_fn(terms, inputs=model.value_vars, mode="FAST_COMPILE", on_unused_input="ignore")
    split_indices = np.cumsum([np.prod(shape, dtype=int) for shape in density.shapes.values()])[:-1]
    parts = zip(model.value_vars, np.split(points[0], split_indices), density.shapes.values(), strict=True)
    expected = compiled_function({value.name: part.reshape(shape) for value, part, shape in parts})
    np.testing.assert_allclose(family.compute_log_likelihood(draws, slice(None))[0], expected, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize(("case", "method"), CASE_METHOD_PARAMS)
def test_each_method_matches_closed_form(case, method):
    model = prepare_case(case)[0]
    assert_moments_match(ppl.fit(model, method, seed=1), ppl.closed_form(model))


@each_case
def test_wrong_prior_fails_density_assertion(case):
    with pytest.raises(AssertionError, match="the densities differ"):
        assert_graph_matches_reference(case, case.build_wrong_prior())


@pytest.mark.filterwarnings("ignore::ppl_models.VerdictWarning")
@pytest.mark.parametrize("case", [build_param(case) for case in CASES if case.methods])
def test_wrong_prior_fails_moment_assertion(case):
    """The default linear prior is weak, so its wrong version needs more draws to be detected."""
    draw_count = 8000 if case.name == "linear-default" else 1000
    fit = ppl.fit(case.build_wrong_prior(), case.methods[-1], draws=draw_count, seed=1)
    with pytest.raises(AssertionError, match="the moments of"):
        assert_moments_match(fit, ppl.closed_form(prepare_case(case)[0]))


@each_case
def test_added_potential_counts_as_edit_and_deterministic_does_not(case):
    with case.build() as model:
        pm.Deterministic("doubled", 2 * model.free_RVs[0])
        assert get_family(model)[1] is None
        pm.Potential("tilt", model.free_RVs[0].sum())
    with pytest.raises(ppl.NoClosedFormError, match="'tilt' was added"):
        ppl.closed_form(model)
