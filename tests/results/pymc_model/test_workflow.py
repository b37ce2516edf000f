"""Predictions, checks and saved fits of hand-written models. Given draws stand in for a fit, so nothing is compiled."""

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytest
from scipy import special, stats

import ppl_models as ppl
from ppl_models.inference.deterministics import add_deterministics
from ppl_models.inference.method import InferenceResult
from ppl_models.results.fitting import build_fit
from ppl_models.results.pymc_model import rows as rows_module

RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 2, 50)
GROUPS = np.arange(50) % 3
Y = 1 + 2 * X + RNG.normal(size=50)
A, B = RNG.normal(1, 0.1, (2, 400)) * [[1], [2]]
NEW_X = np.array([-3.0, 0.5, 4.0])


def wrap_draws(model, **draws):
    result = InferenceResult("nuts", add_deterministics(model, {"a": A, "b": B, **draws}), ppl.Verdict())
    return build_fit(model, result, 2, seed=1)


def build_line(observe=lambda mean: pm.Normal("y", mean, 1, observed=Y), x=X, prior_sd=5, transform=lambda x: x):
    with pm.Model() as model:
        observe(pm.Normal("a", 0, prior_sd) + pm.Normal("b", 0, 5) * transform(pm.Data("x", x)))
    return model


def build_line_with_dims():
    with pm.Model(coords={"row": pd.MultiIndex.from_product([list("pq"), range(25)])}) as model:
        mean = pm.Normal("a") + pm.Normal("b") * pm.Data("x", X, dims="row")
        pm.Normal(
            "y", pm.Deterministic("mean", mean, dims="row"), 1, observed=pm.Data("y_data", Y, dims="row"), dims="row"
        )
    return model


def build_line_with_named_dims():
    with pm.Model(coords={"row": range(50)}) as model:
        mean = pmd.Normal("a") + pmd.Normal("b") * pmd.Data("x", X, dims=("row",))
        pmd.Normal("y", mean, 1, observed=pmd.Data("y_data", Y, dims=("row",)))
    return model


@pytest.mark.parametrize("build_model", [build_line, build_line_with_dims, build_line_with_named_dims])
def test_new_rows_are_predicted_without_changing_the_model(build_model, tmp_path):
    fit = wrap_draws(model := build_model())
    prediction, means = fit.predict({"x": NEW_X}), A[:, None] + np.outer(B, NEW_X)
    np.testing.assert_allclose(prediction.draws(latent=True), means)
    np.testing.assert_allclose(prediction.log_density([0, 1, 9]), np.log(stats.norm.pdf([0, 1, 9], means).mean(axis=0)))
    assert stats.kstest((prediction.draws() - means).ravel(), "norm").pvalue > 1e-4
    np.testing.assert_allclose(fit.estimate_effect("x").draws()[:, 0], B)
    np.testing.assert_array_equal(model["x"].get_value(), X)
    assert fit.check().ok

    fit.save(tmp_path / "fit.nc")
    loaded = ppl.load(tmp_path / "fit.nc", model=build_model())
    np.testing.assert_array_equal(loaded.predict(pd.DataFrame({"x": NEW_X, "other": 0})).draws(), prediction.draws())
    ppl.load(tmp_path / "fit.nc").save(tmp_path / "again.nc")
    for other in (loaded, ppl.load(tmp_path / "again.nc")):
        np.testing.assert_array_equal(other.loo().elpd_i, fit.loo().elpd_i)
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary())
    assert loaded.plot().axes[0].get_xlabel() == "x"


@pytest.mark.parametrize(
    ("build_model", "message"),
    [
        (lambda: build_line(prior_sd=5.01), "distribution of 'a'"),
        (lambda: build_line(x=X[::-1]), "distribution of 'y'"),
        (lambda: build_line(lambda mean: pm.Normal("y", mean, 1, observed=Y + 1)), "observed values of 'y'"),
        (lambda: build_line(lambda mean: pm.Laplace("y", mean, 1, observed=Y)), "distribution of 'y'"),
        (lambda: build_line(lambda mean: pm.Normal("y", mean, pm.HalfNormal("s"), observed=Y)), "no draws of 's'"),
        (lambda: build_line(lambda mean: [pm.Normal("y", mean, 1, observed=Y), pm.Potential("p", mean[0])]), "'p'"),
    ],
)
def test_load_refuses_another_model(build_model, message, tmp_path):
    wrap_draws(build_line()).save(tmp_path / "fit.nc")
    with pytest.raises(ValueError, match=f"not the model of.*{message}"):
        ppl.load(tmp_path / "fit.nc", model=build_model())


def test_factory_model_restores_a_fit_saved_as_draws(tmp_path):
    fit = ppl.fit(model := ppl.linear_regression(X, Y), seed=1)
    fit.save(tmp_path / "fit.nc", draws_only=True)
    np.testing.assert_array_equal(
        ppl.load(tmp_path / "fit.nc", model=model).predict(NEW_X).mean, fit.predict(NEW_X).mean
    )
    with pytest.raises(ValueError, match="not the model of"):
        ppl.load(tmp_path / "fit.nc", model=ppl.linear_regression(X, Y, prior_sd=0.3))


@pytest.mark.parametrize(
    ("observe", "compute_mean"),
    [
        (lambda eta: pm.NegativeBinomial("y", mu=np.exp(eta), alpha=2, observed=GROUPS), np.exp),
        (lambda eta: pm.ZeroInflatedPoisson("y", 0.7, np.exp(eta), observed=GROUPS), lambda eta: 0.7 * np.exp(eta)),
        (lambda eta: pm.Gamma("y", mu=np.exp(eta), sigma=2, observed=np.exp(Y)), np.exp),
        (
            lambda eta: pm.TruncatedNormal("y", eta, 0.5, lower=0, observed=abs(Y)),
            lambda eta: stats.truncnorm.mean(-eta / 0.5, np.inf, eta, 0.5),
        ),
        (lambda eta: pm.Cauchy("y", eta, 1, observed=Y), lambda eta: eta),
    ],
)
def test_latent_draws_are_the_distribution_mean(observe, compute_mean):
    prediction = wrap_draws(build_line(observe)).predict({"x": NEW_X})
    np.testing.assert_allclose(prediction.draws(latent=True), compute_mean(A[:, None] + np.outer(B, NEW_X)))
    assert prediction.draws().shape == (400, 3)


def test_data_with_a_static_shape_predict_other_row_counts():
    with pm.Model() as model:
        mean = pm.Normal("a") + pm.Normal("b") * pm.Data("x", X, shape=X.shape)
        pm.Truncated("y", pm.Logistic.dist(mean, 1), lower=-10, observed=Y)
    assert wrap_draws(model).predict({"x": NEW_X}).draws().shape == (400, 3)


def test_censored_mean_is_integrated_and_has_a_slope():
    fit = wrap_draws(build_line(lambda eta: pm.Censored("y", pm.Normal.dist(eta), 0, None, observed=Y.clip(0))))
    prediction, eta = fit.predict({"x": [0.0, -0.5]}), A[:, None] + np.outer(B, [0, -0.5])
    np.testing.assert_allclose(
        prediction.draws(latent=True), eta * stats.norm.cdf(eta) + stats.norm.pdf(eta), atol=1e-3
    )
    expected = (B[:, None] * stats.norm.cdf(A[:, None] + np.outer(B, X))).mean()
    assert fit.estimate_effect("x").table["mean"].item() == pytest.approx(expected, abs=1e-3 * B.mean())


def test_mean_without_a_quantile_function_is_simulated():
    fit = wrap_draws(build_line(lambda eta: pm.Censored("y", pm.Poisson.dist(np.exp(eta)), None, 1, observed=Y > 1)))
    prediction = fit.predict({"x": [-0.5]})
    expected = -np.expm1(-np.exp(A - B / 2)).mean()
    assert prediction.mean.item() == pytest.approx(expected, abs=4 * 0.5 / np.sqrt(400 * 256))
    assert "simulated" in prediction.notes[0]


def test_integer_quantities_have_slopes_and_accept_fractions():
    fit = wrap_draws(build_line(x=np.arange(50), transform=lambda x: x**2))
    np.testing.assert_allclose(fit.estimate_effect("x").draws()[:, 0], B * 49)
    np.testing.assert_allclose(fit.predict({"x": [1.5]}).mean, (A + 2.25 * B).mean())


def test_joint_and_imputed_outcomes_explain_their_limits():
    fit = wrap_draws(build_line(lambda mean: pm.MvNormal("y", mean, np.eye(50) + 1, observed=Y)))
    assert "not conditioned" in fit.predict().notes[0]
    with pytest.raises(ValueError, match="conditional"):
        fit.predict({"x": NEW_X})
    with pytest.warns(pm.exceptions.ImputationWarning):
        model = build_line(lambda mean: pm.Normal("y", mean, 1, observed=np.where(np.arange(50) < 2, np.nan, Y)))
    with pytest.raises(ValueError, match="missing values"):
        wrap_draws(model, y_unobserved=np.zeros((400, 2))).estimate_effect("x")


def test_classes_get_probabilities():
    eta = A[:, None] + np.outer(B, NEW_X)
    fit = wrap_draws(build_line(lambda eta: pm.Bernoulli("y", logit_p=eta, observed=Y > 2)))
    np.testing.assert_allclose(fit.predict({"x": NEW_X}).draws()[..., 1], special.expit(eta))
    assert "share of 1" in fit.check().table.index
    fit = wrap_draws(build_line(lambda eta: pm.OrderedLogistic("y", eta, [0.0, 2.0], compute_p=False, observed=GROUPS)))
    expected = np.diff(special.expit([0, 2] - eta[..., None]), prepend=0, append=1).mean(axis=0)
    np.testing.assert_allclose(fit.predict({"x": NEW_X}).proba, expected)


def test_summaries_of_the_data_keep_their_training_values():
    fit = wrap_draws(build_line(transform=lambda x: (x - x.mean()) / x.std()))
    expected = A.mean() + B.mean() * (NEW_X - X.mean()) / X.std()
    np.testing.assert_allclose(fit.predict({"x": NEW_X}).mean, expected)


def test_chunks_of_rows_give_the_same_results(monkeypatch):
    expected = wrap_draws(build_line()).predict()
    monkeypatch.setattr(rows_module, "_CHUNK_ELEMENT_COUNT", 400 * 7)
    actual = wrap_draws(build_line()).predict()
    np.testing.assert_allclose(actual.interval(latent=True), expected.interval(latent=True))
    np.testing.assert_allclose(actual.log_density(Y), expected.log_density(Y))


def test_new_rows_draw_their_own_latent_variables():
    def observe(mean):
        pm.Normal("y", pm.Normal("u", mean, 3, shape=50), 1, observed=Y)

    fit = wrap_draws(build_line(observe), u=np.tile(Y, (400, 1)))
    np.testing.assert_allclose(fit.predict().mean, Y)
    prediction = fit.predict({"x": NEW_X})
    deviations = prediction.draws(latent=True) - A[:, None] - np.outer(B, NEW_X)
    assert stats.kstest(deviations.ravel() / 3, "norm").pvalue > 1e-4
    assert "own u" in prediction.notes[0]


def test_dependent_rows_accept_only_other_inputs():
    fit = wrap_draws(build_line(transform=lambda x: x.cumsum()))
    np.testing.assert_allclose(fit.predict({"x": 1}).mean, A.mean() + B.mean() * np.arange(1, 51))
    assert fit.plot().axes[0].get_ylabel() == "y"
    for call in (lambda: fit.predict({"x": NEW_X}), lambda: fit.estimate_effect("x")):
        with pytest.raises(ValueError, match=r"pm\.Data"):
            call()


@pytest.fixture(scope="module")
def grouped_fit():
    def observe(mean):
        pm.Normal("y", mean + pm.Normal("u", shape=3)[pm.Data("group", GROUPS)], 1, observed=Y)

    return wrap_draws(build_line(observe), u=np.tile([0.0, 10, 20], (400, 1)))


def test_index_data_are_groups(grouped_fit):
    np.testing.assert_allclose(grouped_fit.estimate_effect("group").table["mean"], [10, 20])
    np.testing.assert_allclose(grouped_fit.predict({"x": 0, "group": [2, 0]}).mean, A.mean() + np.array([20, 0]))


@pytest.mark.parametrize(
    ("new_data", "message"),
    [
        ({"x": NEW_X}, "need values of 'group'"),
        ({"X": NEW_X}, "not a `pm.Data`"),
        ({"x": NEW_X, "group": [0, 1]}, "differ in length"),
        ({"x": NEW_X, "group": 3}, "out of range"),
        ({"x": NEW_X, "group": -1}, "from 0"),
        ({"x": NEW_X, "group": 0.5}, "whole numbers"),
        ({"x": [np.nan], "group": 0}, "missing"),
        ({"x": ["a"], "group": 0}, "array of numbers"),
        (NEW_X, "Pass a dict"),
    ],
)
def test_invalid_new_data_are_refused(grouped_fit, new_data, message):
    with pytest.raises(ValueError, match=message):
        grouped_fit.predict(new_data)


@pytest.mark.parametrize(
    ("observed", "statistic", "remedy"),
    [
        (Y + 2 * (X - 0.5) ** 2 - 1.5, "curvature along x", "smooth"),
        (1 + 2 * X + (Y - 1 - 2 * X) * (X > 1) * 2, "spread along x", "noise sd"),
        (np.where(np.arange(50) == 7, Y + 9, Y), "residual kurtosis", "StudentT"),
    ],
)
def test_check_detects_misfit_in_the_residuals(observed, statistic, remedy):
    check = wrap_draws(build_line(lambda mean: pm.Normal("y", mean, 1, observed=observed))).check()
    assert not check.table.loc[statistic, "ok"]
    assert remedy in check.conclusion


def test_check_of_counts_detects_overdispersion():
    counts = np.random.default_rng(1).negative_binomial(1, 1 / (1 + np.exp(1 + 2 * X)))
    check = wrap_draws(build_line(lambda eta: pm.Poisson("y", np.exp(eta), observed=counts))).check()
    assert not check.table.loc["dispersion", "ok"]
    assert "NegativeBinomial" in check.conclusion


def test_cross_validation_matches_the_closed_form():
    folds = [(np.arange(25), np.arange(25, 50)), (np.arange(25, 50), np.arange(25))]
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a", 0, 5) + pm.Normal("b", 0, 5) * X, 1, observed=Y)
    result, design = ppl.cross_validate(model, folds, seed=1), np.column_stack([np.ones(50), X])
    for train, test in folds:
        covariance = np.linalg.inv(design[train].T @ design[train] + np.eye(2) / 25)
        mean = design[test] @ covariance @ design[train].T @ Y[train]
        latent_sd = np.sqrt(np.diag(design[test] @ covariance @ design[test].T))
        expected = stats.norm.logpdf(Y[test], mean, np.hypot(1, latent_sd))
        # Four Monte Carlo errors at an ESS of 1,000, from the delta method.
        tolerance = 4 * latent_sd * (abs(Y[test] - mean) + latent_sd) / np.sqrt(1000)
        assert (abs(result.pointwise["log_predictive_density"].iloc[test] - expected) < tolerance).all()
