"""The inference methods on custom PyMC models."""

import arviz as az
import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytest
from scipy import special, stats

import ppl_models as ppl
from ppl_models.compilation import native
from tests.inference.hard_models import STANDARD_ERRORS, build_bimodal_model, build_funnel_model, build_schools_model

approx = pytest.approx
METHODS = ["nuts", "advi", "fullrank_advi", "laplace", "map"]


def build_poisson_model(observed, shape=3.0):
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", shape, 2.0), observed=observed)
    return model


OBSERVED = np.array([4, 2, 5, 3, 6, 1, 4, 4, 3, 5])
POSTERIOR = stats.gamma(3 + OBSERVED.sum(), scale=1 / 12)


def test_each_method_matches_its_analytic_result_for_gamma_posterior():
    fits = {method: ppl.fit(build_poisson_model(OBSERVED), method, seed=0) for method in METHODS}
    shape, log_rate = 40, {method: np.log(fit.idata.posterior["rate"].values) for method, fit in fits.items()}
    assert np.exp(log_rate["map"].item()) == approx((shape - 1) / 12, rel=1e-6)
    assert [log_rate["laplace"].mean(), log_rate["laplace"].std(ddof=1)] == approx([np.log(shape / 12), shape**-0.5])
    elbo_optimum = [np.log(shape / 12) - 0.5 / shape, shape**-0.5]  # where the ELBO's derivatives vanish
    assert [log_rate["advi"].mean(), log_rate["advi"].std()] == approx(elbo_optimum, abs=0.04 * shape**-0.5)
    error = fits["nuts"].idata.posterior["rate"].mean() - POSTERIOR.mean()
    assert abs(error) < 4 * az.mcse(fits["nuts"].idata)["rate"]

    evidence = (
        special.gammaln(40) - special.gammaln(3) + 3 * np.log(2) - 40 * np.log(12) - special.gammaln(OBSERVED + 1).sum()
    )
    assert fits["laplace"].log_evidence == approx(evidence - 1 / (12 * shape), abs=1e-5)  # Stirling's first correction
    assert "r_hat" in fits["nuts"].summary()
    assert "r_hat" not in fits["advi"].summary()


def test_new_data_and_prior_constants_need_no_recompilation(monkeypatch):
    ppl.fit(build_poisson_model(OBSERVED), "laplace")
    monkeypatch.setattr(native, "compile_graph", None)
    for seed in range(20):
        observed = np.random.default_rng(seed).poisson(5, 10)
        mode = ppl.fit(build_poisson_model(observed, shape=2.5 + seed), "map").idata.posterior["rate"].item()
        assert mode == approx((1.5 + seed + observed.sum()) / 12, rel=1e-6)


def test_factory_model_compiles_once_for_any_data_shape(monkeypatch):
    rng = np.random.default_rng(0)
    ppl.fit(ppl.linear_regression(rng.normal(size=(9, 2)), rng.normal(size=9), noise_sd=1), "laplace")
    monkeypatch.setattr(native, "compile_graph", None)
    for row_count, column_count in rng.integers(1, 30, size=(20, 2)):
        model = ppl.linear_regression(
            rng.normal(size=(row_count, column_count)), rng.normal(size=row_count), noise_sd=rng.random()
        )
        np.testing.assert_allclose(ppl.fit(model, "laplace").summary()["sd"], ppl.fit(model).summary()["sd"], rtol=1e-5)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "build_model", [build_funnel_model, lambda: build_schools_model(centred=True)], ids=["neal", "schools"]
)
def test_funnel_fails_verdict(build_model, method):
    for seed in range(3):
        with pytest.warns(ppl.VerdictWarning):
            assert not ppl.fit(build_model(), method, seed=seed).verdict.ok


@pytest.mark.parametrize("method", METHODS)
def test_second_mode_is_reported(method):
    with pytest.warns(ppl.VerdictWarning, match="at least 2 modes, which differ most in 'x'"):
        fit = ppl.fit(build_bimodal_model(), method, seed=0)
    assert abs(abs(fit.idata.posterior["x"]) - 2).max() < 0.3


@pytest.mark.parametrize("seed", range(4))
def test_well_conditioned_hierarchical_models_pass_verdict(seed):
    assert ppl.fit(build_schools_model(centred=False), seed=seed).verdict.ok
    assert ppl.fit(build_schools_model(centred=True, standard_errors=STANDARD_ERRORS / 10), seed=seed).verdict.ok


def test_check_and_loo_use_data_from_fit_time():
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 3.0, 2.0), observed=pm.Data("counts", OBSERVED))
        fit = ppl.fit(model, seed=0)
        pm.set_data({"counts": [100, 200]})
    expected = stats.nbinom.logpmf(OBSERVED, 40 - OBSERVED, 11 / 12)
    np.testing.assert_allclose(
        fit.loo().elpd_i, expected, atol=4 * 0.5 / np.sqrt(1000)
    )  # each term's sd is at most 0.5
    assert fit.check().table.loc["mean", "observed"] == approx(OBSERVED.mean())
    assert fit.check().ok
    with pytest.raises(ValueError, match=r"depends on no `pm\.Data`"):
        fit.predict([1])


@pytest.mark.slow
def test_constrained_vector_variables_are_returned_on_constrained_scale():
    with pm.Model() as model:
        pm.Multinomial("y", 60, pm.Dirichlet("p", np.ones(3)), observed=[10, 20, 30])
    np.testing.assert_allclose(ppl.fit(model, "map").summary()["estimate"], [1 / 6, 1 / 3, 1 / 2], atol=1e-6)
    table = ppl.fit(model, seed=0).summary()
    assert (abs(table["mean"] - np.array([11, 21, 31]) / 63) < 4 * table["sd"] / np.sqrt(table["ess_bulk"])).all()


@pytest.mark.parametrize("method", ["nuts", "advi", "map"])
def test_improper_posterior_raises(method):
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("a") + pm.Flat("b"), 1, observed=[1.0, 2.0])
    with pytest.raises(ppl.ImproperPosteriorError, match="flat prior"):
        ppl.fit(model, method, seed=0)


def test_invalid_models_raise_before_compilation(monkeypatch):
    monkeypatch.setattr(native, "compile_graph", None)
    with pm.Model() as discrete_model:
        pm.Normal("y", pm.Poisson("k", 3), 1, observed=2.0)
    with pm.Model() as negative_sd_model:
        pm.Normal("y", pm.Normal("mean"), -1, observed=2.0)
    for model, message in [
        (discrete_model, r"discrete free variables \(k\)"),
        (pm.Model(), "no free"),
        ("y ~ x", "PyMC model"),
        (negative_sd_model, "'y'"),
    ]:
        with pytest.raises(ValueError, match=message):
            ppl.fit(model, "nuts")
    with pytest.raises(ppl.NoClosedFormError, match="not returned directly by a ppl_models factory"):
        ppl.fit(build_bimodal_model(), "exact")


def test_model_with_named_dimensions_is_fitted():
    observed = np.arange(6.0).reshape(2, 3)
    with pm.Model(coords={"row": range(2), "group": list("abc")}) as model:
        mean = pmd.Normal("mean", 0, 1, dims=("group",))
        pmd.Deterministic("twice", 2 * mean)
        pmd.Normal("y", mean, 1, observed=pmd.Data("data", observed, dims=("row", "group")), dims=("row", "group"))
    table = ppl.fit(model, "laplace").summary("twice")
    assert list(table.index) == ["twice[a]", "twice[b]", "twice[c]"]
    np.testing.assert_allclose(table["mean"], 2 * observed.sum(axis=0) / 3)


@pytest.mark.slow
def test_mode_far_from_typical_set_is_not_used_for_whitening():
    """With many groups, the joint mode of a non-centred model has a scale several times the posterior's."""
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(400), 5)
    with pm.Model() as model:
        effects = pm.HalfNormal("scale") * pm.Normal("z", shape=400)
        pm.Normal("y", effects[groups], 1, observed=rng.normal(size=400)[groups] + rng.normal(size=2000))
    assert ppl.fit(model, seed=0).idata.sample_stats["n_steps"].mean() < 64


@pytest.mark.parametrize("row_count", [30, 200_000])
def test_one_based_group_indices_raise_at_any_row_count(row_count):
    groups = 1 + np.arange(row_count) % 3
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("effect", shape=3)[groups], observed=np.zeros(row_count))
    with pytest.raises(ValueError, match=r"index 3 is out of bounds.*Number groups from 0"):
        ppl.fit(model)


@pytest.mark.slow
def test_map_with_truncated_prior_matches_closed_form():
    prior = pm.Truncated.dist(pm.Exponential.dist(3), lower=0, upper=1)
    mode = ppl.fit(ppl.coin(7, 10, prior=prior), "map").idata.posterior["p"].item()
    assert mode == approx((13 - np.sqrt(85)) / 6, rel=1e-5)  # 7/p - 3/(1 - p) = 3


def test_initval_is_used_and_preserved():
    model = build_bimodal_model()
    model.set_initval(model["x"], -1.0)
    with pytest.warns(ppl.VerdictWarning, match="2 modes"):
        fit = ppl.fit(model, "laplace", seed=0)
    assert fit.check().table.notna().all(axis=None)
    assert model.initial_point()["x"] == fit._fitted_model.get_model().initial_point()["x"] == -1


def test_model_undefined_only_at_initial_point_is_fitted():
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Potential("tilt", pm.math.log(pm.math.expm1(x) / x))
    mode = ppl.fit(model, "map").idata.posterior["x"].item()
    assert 1 / -np.expm1(-mode) - 1 / mode == approx(mode, abs=1e-5)  # the gradients of the prior and potential cancel
