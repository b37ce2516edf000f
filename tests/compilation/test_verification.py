"""The run-time check of compiled code, and the fallback to PyMC's own compilation."""

import arviz as az
import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, sparse

import ppl_models as ppl
from ppl_models.compilation import array_forms, batched_density, native, verification
from ppl_models.compilation.fallback import PyMCFallback
from ppl_models.compilation.numba_linker import compile_graph
from ppl_models.compilation.verification import compare_at_point
from ppl_models.inference.density import LogDensity

approx = pytest.approx


def evaluate_gaussian(points):
    return -0.5 * (points**2).sum(axis=1), -points


@pytest.fixture
def disabled_verification_cache(monkeypatch):
    """Bypass the cache of verification results, so that a test neither reads nor writes it."""
    monkeypatch.setattr(verification, "_get_results", lambda structure: {})


@pytest.mark.parametrize(
    "corrupt_output",
    [
        lambda value, gradient: (value + 0.01, gradient),
        lambda value, gradient: (value, gradient * [1, 1.001, 1]),
        lambda value, gradient: (value, gradient[:, ::-1]),
        lambda value, gradient: (value, gradient + np.random.default_rng(0).normal(size=gradient.shape) * 1e200),
        lambda value, gradient: (value - np.inf, gradient * np.nan),
    ],
    ids=["value", "one component", "order", "garbage", "not finite"],
)
def test_wrong_value_or_gradient_is_a_mismatch(corrupt_output):
    point = np.array([0.3, -0.8, 0.5])
    assert compare_at_point(evaluate_gaussian, evaluate_gaussian, point, np.ones(3)) is True
    assert (
        compare_at_point(lambda x: corrupt_output(*evaluate_gaussian(x)), evaluate_gaussian, point, np.ones(3)) is False
    )


def test_reference_array_forms_match_replaced_ops():
    x, values = pt.dvector(), np.array([-800, -40, -0.7, -1e-12, 0, 0.3, 40, 800])
    outputs = [pt.softplus(x), pt.log1mexp(-abs(x)), pt.clip(x, -0.5, 1)]
    function = pytensor.function([x], outputs, verification._REFERENCE_MODE)
    scalar_op_types = {type(getattr(node.op, "scalar_op", None)) for node in function.maker.fgraph.apply_nodes}
    assert scalar_op_types.isdisjoint(array_forms._ARRAY_FORMS)
    with np.errstate(divide="ignore"):
        expected = pytensor.function([x], outputs, "FAST_COMPILE")(values)
    np.testing.assert_allclose(function(values), expected, rtol=1e-13)


def test_non_finite_reference_is_inconclusive():
    assert compare_at_point(evaluate_gaussian, lambda x: (np.full(len(x), -np.inf), x), np.ones(2), np.ones(2)) is None


@given(st.integers(0, 1000), st.floats(-13, -6))
def test_two_correct_algorithms_match_on_an_ill_conditioned_gp(seed, log10_jitter):
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(0, 3, 30), rng.normal(size=30)

    def build_evaluator(solve):
        def evaluate_point(point):
            distances = ((x[:, None] - x) / np.exp(point[0])) ** 2
            kernel = np.exp(-0.5 * distances)
            weights = solve(kernel + 10**log10_jitter * np.eye(30), y)
            return -0.5 * y @ weights, [0.5 * weights @ (kernel * distances) @ weights]

        return lambda points: tuple(map(np.array, zip(*map(evaluate_point, points), strict=True)))

    evaluate_by_cholesky = build_evaluator(lambda matrix, vector: linalg.cho_solve(linalg.cho_factor(matrix), vector))
    assert (
        compare_at_point(evaluate_by_cholesky, build_evaluator(np.linalg.solve), rng.uniform(-1, 1, 1), np.ones(1))
        is True
    )


@pytest.mark.slow
@pytest.mark.usefixtures("disabled_verification_cache")
def test_ill_conditioned_models_keep_the_compiled_code():
    rng = np.random.default_rng(0)
    for jitter in (1e-8, 1e-11, 1e-13, 1e-14):
        x = rng.uniform(0, 3, 30)
        columns = 1e6 + x[:, None] + 1e-7 * rng.normal(size=(30, 2))
        with pm.Model() as model:
            mean = pm.Data("columns", columns) @ pm.Flat("weights", shape=2)
            covariance = pm.gp.cov.ExpQuad(1, pm.HalfFlat("length"))(x[:, None]) + jitter * np.eye(30)
            pm.MvNormal("y", mean, covariance, observed=np.sin(x))
        assert not LogDensity(model).uses_fallback


@pytest.mark.slow
def test_every_method_falls_back_to_pymc_when_the_compiled_gradient_is_wrong(monkeypatch):
    def compile_wrong_gradient(inputs, outputs, mode):
        return compile_graph(inputs, [*outputs[:-1], outputs[-1] + 3.0], mode)

    monkeypatch.setattr(native, "compile_graph", compile_wrong_gradient)
    with pm.Model() as model:
        a, b = pm.Flat("a"), pm.Flat("b")
        pm.Potential("gaussian", -0.5 * ((a - 3.25) ** 2 + (b - 2 * a) ** 2))  # no other test has this structure
    expected_means, expected_sds = [3.25, 6.5], [1, 5**0.5]
    fits = {method: ppl.fit(model, method, seed=0) for method in ("nuts", "laplace_mh", "laplace", "fullrank_advi")}
    monkeypatch.setattr(verification, "compare_at_point", None)  # the result is cached by structure
    assert list(ppl.fit(model, "map").summary()["estimate"]) == approx(expected_means)
    for method, fit in fits.items():
        assert fit.verdict.measures["pymc_fallback"] == 1
        assert "PyMC's own compilation" in fit.notes[-1]
        for name, mean, sd in zip("ab", expected_means, expected_sds, strict=True):
            draws = fit.idata.posterior[name]
            assert float(draws.mean()) == approx(mean, abs=4 * float(az.mcse(draws.values))), method
            assert float(draws.std()) == approx(sd, abs=4 * float(az.mcse(draws.values, method="sd"))), method


@pytest.mark.slow
@pytest.mark.usefixtures("disabled_verification_cache")
def test_wrong_batched_evaluation_falls_back_to_pymc(monkeypatch):
    x = np.linspace(-2, 2, 40)
    model = ppl.logistic_regression(x, np.sin(7 * x) < x)
    expected = ppl.fit(model, "map", seed=0)
    monkeypatch.setattr(batched_density.BatchedLogDensity, "__call__", lambda self, points: evaluate_gaussian(points))
    actual = ppl.fit(model, "map", seed=0)
    assert "pymc_fallback" not in expected.verdict.measures
    assert actual.verdict.measures["pymc_fallback"] == 1
    np.testing.assert_allclose(actual.summary()["estimate"], expected.summary()["estimate"], atol=1e-5)


@pytest.mark.parametrize("jacobian", [True, False])
def test_fallback_handles_named_dimensions_and_the_jacobian(jacobian):
    with pm.Model(coords={"group": range(2)}) as model:
        pmd.Potential("penalty", -2 * pmd.HalfFlat("rate", dims=("group",)))
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        fallback = PyMCFallback(model, [(2,)], jacobian=jacobian)
    points = np.array([[0.3, -0.5]])
    values, gradients = fallback(points)
    assert values[0] == approx((jacobian * points - 2 * np.exp(points)).sum())
    assert gradients == approx(jacobian - 2 * np.exp(points))


@pytest.mark.slow
def test_graph_unsupported_by_native_code_falls_back_to_pymc():
    matrix = pytensor.shared(sparse.csr_matrix(np.diag([2.0, 4.0])))  # the address table holds only dense arrays
    with pm.Model() as model:
        product = pytensor.sparse.structured_dot(matrix, pm.Flat("w", shape=(2, 1)))
        pm.Potential("gaussian", -((product - 1) ** 2).sum())
    fit = ppl.fit(model, "map")
    assert fit.verdict.measures["pymc_fallback"] == 1
    assert list(fit.summary()["estimate"]) == approx([0.5, 0.25])
