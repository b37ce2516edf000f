from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import ppl_models as ppl
from tests.models.regression.group_cases import simulate_groups

FRAME = simulate_groups(slope_sd=0.4)


@cache
def fit_formula(formula="y ~ x + (x | g)", **options):
    return ppl.fit(ppl.build_regression(formula, FRAME, **options), seed=1)


def get_draws(fit, name):
    values = fit.idata["posterior"][name].values
    return values.reshape(-1, *values.shape[2:])


def test_prediction_equals_the_mixture_computed_from_the_draws():
    fit, rows = fit_formula(), pd.DataFrame({"x": [-1.0, 0.5, 4.0], "g": [7, 0, 7]})
    effects, noise_sd = get_draws(fit, "g_effects")[:, rows.g], get_draws(fit, "noise_sd")[:, None]
    population = get_draws(fit, "intercept")[:, None] + get_draws(fit, "w") * rows.x.to_numpy()
    means, prediction = population + effects[..., 0] + effects[..., 1] * rows.x.to_numpy(), fit.predict(rows)
    np.testing.assert_allclose(prediction.draws(latent=True), means, atol=1e-9)
    np.testing.assert_allclose(fit.predict(rows[["x"]], groups="none").draws(latent=True), population, atol=1e-9)
    np.testing.assert_allclose(prediction.latent_sd, means.std(axis=0, ddof=1))
    np.testing.assert_allclose(
        prediction.log_density([0, 1, 2]), np.log(stats.norm.pdf([0, 1, 2], means, noise_sd).mean(0))
    )
    # The quantiles use a reduced set of draws, whose error is below that of 4,000: sqrt(0.05 × 0.95 / 4000) = 0.0034.
    np.testing.assert_allclose(
        stats.norm.cdf(prediction.interval(0.9).upper, means, noise_sd).mean(0), 0.95, atol=0.0034
    )


def test_rows_of_one_unseen_level_share_their_effect():
    fit = fit_formula("y ~ (1 | g)", group_sd=2)
    prediction = fit.predict({"g": ["A", "A", "B", 3]})
    draws = prediction.draws(latent=True)
    np.testing.assert_array_equal(draws[:, 0], draws[:, 1])
    assert (draws[:, 0] - draws[:, 2]).std() == pytest.approx(2 * np.sqrt(2), rel=4 / np.sqrt(8000))
    assert stats.kstest(draws[:, 0] - get_draws(fit, "intercept"), stats.norm(0, 2).cdf).pvalue > 0.001
    np.testing.assert_array_equal(fit.predict({"g": ["B"]}).draws(latent=True)[:, 0], draws[:, 2])
    assert "'g' has 2 levels that the model was not fitted on" in prediction.notes[0]
    assert prediction.notes[0] in repr(prediction)
    assert fit.predict({"g": [3]}).notes == fit.predict({"g": ["A"]}, groups="new").notes == ()


def test_new_groups_have_the_fitted_covariance():
    fit = fit_formula()
    rows = pd.DataFrame({"x": np.tile([0.0, 1.0], 200), "g": np.arange(400) // 2})
    effects = fit.predict(rows, groups="new").draws(latent=True) - fit.predict(rows, groups="none").draws(latent=True)
    intercepts, slopes = effects[:, ::2], effects[:, 1::2] - effects[:, ::2]
    sds, correlation = get_draws(fit, "g_sd"), get_draws(fit, "g_corr")[:, 1, :1]
    first, second = intercepts / sds[:, :1], slopes / sds[:, 1:]
    z = np.array([first.ravel(), ((second - correlation * first) / np.sqrt(1 - correlation**2)).ravel()])
    np.testing.assert_allclose(np.cov(z), np.eye(2), atol=4 * np.sqrt(2 / z.shape[1]))


def test_new_rows_without_the_column_are_independent_or_refused():
    fit = fit_formula("y ~ x + (1 | g)", group_sd=2)
    draws = fit.predict([1.0, 1.0], groups="new").draws(latent=True)
    assert (draws[:, 0] - draws[:, 1]).std() == pytest.approx(2 * np.sqrt(2), rel=4 / np.sqrt(8000))
    with pytest.raises(ValueError, match=r"""in a column 'g'.*groups="new".*groups="none\""""):
        fit.predict({"x": [1.0]})
    with pytest.raises(ValueError, match='Pass "fitted", "new" or "none"'):
        fit.predict(groups="all")


@pytest.mark.slow
def test_typical_group_and_population_differ_under_a_log_link():
    frame = simulate_groups("poisson")
    model = ppl.build_regression(
        "y ~ (1 | g)", frame, likelihood="poisson", intercept=pm.Normal.dist(0, 1e-4), group_sd=1
    )
    fit, row = ppl.fit(model, seed=1), pd.DataFrame(index=[0])
    assert fit.predict(row, groups="none").mean[0] == pytest.approx(1, abs=1e-3)
    assert fit.predict(row, groups="new").mean[0] == pytest.approx(np.exp(0.5), abs=1e-3)


@pytest.mark.parametrize("row_count", [3, 5000])
def test_moments_of_new_groups_have_no_simulation_error(row_count):
    options = {"likelihood": "poisson", "intercept": pm.Normal.dist(0, 1e-4), "group_sd": 2.5}
    fit = ppl.fit(ppl.build_regression("y ~ (1 | g)", simulate_groups("poisson"), **options), seed=1)
    prediction, expected = fit.predict(pd.DataFrame(index=range(row_count)), groups="new"), stats.lognorm(2.5)
    np.testing.assert_allclose(prediction.mean, expected.mean(), rtol=0.01)
    np.testing.assert_allclose(prediction.latent_sd, expected.std(), rtol=0.01)


def test_labels_of_a_check_are_matched_to_the_kept_rows_or_refused():
    frame = FRAME.assign(x=FRAME.x.mask(FRAME.index % 9 == 0))
    expected = frame.dropna().groupby("h").y.mean()
    fit = ppl.fit(ppl.build_regression("y ~ x", frame, missing="drop"), seed=1)
    for labels in (frame.h, frame.h.to_numpy(), frame.dropna().h.to_numpy(), frame.h.iloc[::-1]):
        np.testing.assert_allclose(fit.check_groups(labels).table["observed"].xs("mean", level="statistic"), expected)
    fit = ppl.fit(ppl.build_regression("y ~ x", frame.set_axis(frame.index % 32), missing="drop"), seed=1)
    with pytest.raises(ValueError, match="index has duplicates"):
        fit.check_groups(frame.h)


def test_dates_are_labels_in_any_form():
    frame = FRAME.assign(day=pd.Timestamp("2024-01-01") + pd.to_timedelta(FRAME.g, "D"))
    fit = ppl.fit(ppl.build_regression("y ~ day + (1 | day)", frame), seed=1)
    assert "day_effects[2024-01-08, intercept]" in fit.summary().index
    assert fit.predict().notes == fit.predict(frame.assign(day=frame.day.dt.date)).notes == ()
    assert fit.plot().axes
    fit = ppl.fit(ppl.build_regression("y ~ (1 | day)", frame), seed=1)
    np.testing.assert_allclose(fit.predict(frame.astype({"day": str})).mean, fit.predict().mean)


def test_loo_of_single_row_groups_matches_the_exact_value():
    """With fixed scales the outcomes are jointly normal. Plain importance sampling fails for most of these rows."""
    frame = simulate_groups(level_count=30, row_count=40, sd=3)
    options = {"intercept": pm.Normal.dist(0, 2), "prior_sd": 1, "noise_sd": 0.8, "group_sd": 3}
    loo = ppl.fit(ppl.build_regression("y ~ x + (1 | g)", frame, **options), seed=1).loo()
    x, g = frame.x.to_numpy(), frame.g.to_numpy()
    precision = np.linalg.inv(4 + np.outer(x, x) + 9 * (g[:, None] == g) + 0.64 * np.eye(40))
    expected = stats.norm.logpdf(precision @ frame.y / precision.diagonal(), 0, precision.diagonal() ** -0.5)
    assert not loo.warning
    np.testing.assert_allclose(loo.elpd_i, expected, atol=0.15)
    assert loo.elpd == pytest.approx(expected.sum(), abs=0.3)


def test_loo_of_counts_with_a_group_per_row_matches_quadrature():
    frame = simulate_groups("poisson", 30, 30, sd=2)
    options = {"intercept": pm.Normal.dist(1, 1e-4), "group_sd": 2}
    loo = ppl.fit(ppl.build_regression("y ~ (1 | g)", frame, likelihood="poisson", **options), seed=1).loo()
    effects = np.linspace(-14, 14, 20_001)
    terms = stats.poisson.logpmf(frame.y.to_numpy()[:, None], np.exp(1 + effects)) + stats.norm.logpdf(effects, 0, 2)
    errors = abs(loo.elpd_i - special.logsumexp(terms, axis=1) - np.log(effects[1] - effects[0]))
    assert not loo.warning
    assert np.median(errors) < 1e-3
    assert errors.max() < 0.3  # a row with even weights keeps its importance sampling estimate


def test_cross_validation_by_group_scores_unseen_groups():
    model = ppl.build_regression("y ~ x + (1 | g)", simulate_groups(level_count=12, row_count=120, sd=3))
    by_row, by_group = ppl.cross_validate(model, 4, seed=1), ppl.cross_validate(model, 4, groups="g", seed=1)
    assert by_row.loss < 1.2 < 4 < by_group.loss  # the noise variance is 0.64, and the groups' is 9
    assert not by_group.pointwise.isna().any(axis=None)
    assert by_group.log_predictive_density == pytest.approx(-np.log(2 * np.pi * np.e * by_group.loss) / 2, abs=0.3)


def test_checks_by_group_detect_missing_group_structure():
    frame = simulate_groups(level_count=20, row_count=400, sd=1.5)
    pooled, grouped = (ppl.fit(ppl.build_regression(f, frame), seed=1) for f in ("y ~ x", "y ~ x + (1 | g)"))
    assert not pooled.check_groups(frame.g.iloc[::-1]).ok
    check = grouped.check_groups("g")
    assert check.ok
    np.testing.assert_allclose(check.table["observed"].xs("mean", level="statistic"), frame.groupby("g").y.mean())
    np.testing.assert_allclose(check.table["observed"].xs("sd", level="statistic"), frame.groupby("g").y.std(ddof=0))
    assert len(check.plot().axes) == 2
    uneven = frame.assign(y=frame.y + np.random.default_rng(0).normal(0, 3, 400) * (frame.g % 2))
    assert not ppl.fit(ppl.build_regression("y ~ x + (1 | g)", uneven), seed=1).check().table.loc["sd of g sds", "ok"]
    with pytest.raises(ValueError, match=r"the model's columns are: 'x'\. For another, pass its values"):
        pooled.check_groups("g")
    with pytest.raises(ValueError, match="a label for each of the model's 400 rows"):
        pooled.check_groups([1, 2])


def test_figures_show_the_posterior_and_the_least_squares_lines():
    frame = FRAME.assign(g=FRAME.g.map(lambda level: f"${level}$"))
    fit = ppl.fit(ppl.build_regression("y ~ x + (x | g)", frame), seed=1)
    slopes = fit.plot_groups().axes[1].lines[-1].get_xdata()
    np.testing.assert_allclose(np.sort(slopes), np.sort(get_draws(fit, "g_effects")[..., 1].mean(axis=0)))
    own_slopes = fit.plot_shrinkage("g").axes[1].lines[-2].get_xdata() + get_draws(fit, "w").mean()
    expected = [np.polyfit(rows.x, rows.y, 1)[0] for _, rows in frame.groupby("g")]
    np.testing.assert_allclose(np.sort(own_slopes), np.sort(expected), atol=1e-5)
    assert fit.plot().axes
    with pytest.raises(ValueError, match="Pass one of the model's: 'g'"):
        fit.plot_groups("h")
    with pytest.raises(ValueError, match="no group effects"):
        fit_formula("y ~ x").plot_shrinkage()


def test_check_detects_heavy_tailed_noise_beneath_large_group_effects():
    frame = simulate_groups(level_count=20, row_count=400, sd=20, slope_sd=5)
    noise = np.random.default_rng(0).standard_t(2.5, 400)
    fits = (
        ppl.fit(ppl.build_regression("y ~ x + (x | g)", frame.assign(y=y)), seed=1) for y in (frame.y, frame.y + noise)
    )
    assert [fit.check().table.loc["residual kurtosis", "ok"] for fit in fits] == [True, False]
