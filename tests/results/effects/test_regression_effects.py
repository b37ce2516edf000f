"""Effects of regressions, against the same quantities computed from the draws with NumPy and SciPy."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import ppl_models as ppl
from ppl_models.models.regression.prediction import expected as expected_module
from tests.models.regression.likelihood_cases import CASES

pytestmark = pytest.mark.filterwarnings("ignore::ppl_models.VerdictWarning")


def fit_quickly(formula, frame, method="laplace", **options):
    return ppl.fit(ppl.build_regression(formula, frame, **options), method, draws=10, chains=2, seed=1)


def get_draws(fit, name):
    values = fit.idata["posterior"][name].values
    return values.reshape(-1, *values.shape[2:])


def simulate_frame(row_count=80, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.uniform(0.5, 4, row_count), "t": rng.integers(2, size=row_count)})
    frame["g"], frame["k"] = np.resize(list("abcde"), row_count), rng.integers(0, 6, row_count)
    frame["y"] = frame.x * (1 + frame.t) + np.resize(rng.normal(size=5), row_count) + rng.normal(size=row_count)
    return frame.assign(
        count=rng.poisson(np.exp(0.3 * frame.y)), label=frame.y > frame.y.median() + rng.normal(size=row_count)
    )


@pytest.mark.parametrize("name", CASES)
def test_effects_match_the_draws_for_every_likelihood(name):
    case = CASES[name]
    frame = case.simulate_frame(90).assign(t=np.resize([False, True], 90))
    fit = fit_quickly("y ~ x * t", frame, likelihood=case.likelihood, **case.options)
    is_multiclass = case.likelihood in ("categorical", "ordinal")
    weights = get_draws(fit, "w")
    intercepts = get_draws(fit, "intercept") if "intercept" in fit.idata["posterior"] else np.zeros(20)
    if weights.ndim == 3 and fit.idata["posterior"]["w"].dims[2] == "class":
        weights = weights.mT

    def compute_moments(x, t):
        """Return the means and variances (draws, rows, outputs)."""
        x, t = np.broadcast_to(x, 90), np.broadcast_to(t, 90)
        moments = []
        for draw in range(20):
            eta = np.column_stack([x, t, x * t]) @ weights[draw] + intercepts[draw]
            parameters = {key: get_draws(fit, key)[draw] for key in case.truth}
            distribution = case.create_distribution(eta, frame.n.to_numpy(), **parameters)
            if is_multiclass:
                moments.append([p := distribution.probabilities, p * (1 - p)])
            else:
                moments.append([distribution.mean()[:, None], distribution.var()[:, None]])
        return np.moveaxis(moments, 1, 0)

    def average(x, t):
        return compute_moments(x, t)[0].mean(axis=1)

    x, t = frame.x.to_numpy(), frame.t.to_numpy(float)
    treated, untreated = average(x, 1), average(x, 0)
    np.testing.assert_allclose(fit.estimate_effect("t").draws(), treated - untreated, rtol=1e-8, atol=1e-12)
    slopes = (average(x + 1e-4, t) - average(x - 1e-4, t)) / 2e-4
    np.testing.assert_allclose(fit.estimate_effect("x").draws(), slopes, rtol=1e-5, atol=1e-8)
    contrast = fit.estimate_contrast({"x": 4, "t": True}, {"x": 3}, scale="ratio")
    np.testing.assert_allclose(contrast.draws(), average(4, 1) / average(3, t), rtol=1e-8)
    means, variances = compute_moments(x, t)
    explained = means.var(axis=1, ddof=1).sum(axis=1)
    r2 = explained / (explained + variances.mean(axis=1).sum(axis=1))
    np.testing.assert_allclose(fit.compute_r2().draws()[:, 0], np.nan_to_num(r2), rtol=1e-8)
    if "bernoulli" in name or "binomial" in name.removeprefix("negative_binomial") or name == "beta":
        totals = frame.n.mean() if case.options.get("trials") else 1
        odds_ratios = np.exp(special.logit(treated / totals) - special.logit(untreated / totals))
        np.testing.assert_allclose(fit.estimate_effect("t", scale="odds_ratio").draws(), odds_ratios, rtol=1e-8)


@pytest.fixture(scope="module")
def frame():
    return simulate_frame()


@pytest.fixture(scope="module")
def linear_fit(frame):
    return fit_quickly("y ~ log(x) * t + g", frame, "auto")


def test_slope_passes_through_a_transform_and_an_interaction(linear_fit, frame):
    w = linear_fit.idata["posterior"]["w"].stack(sample=("chain", "draw")).T.to_pandas()
    row_slopes = (w["log(x)"].to_numpy()[:, None] + np.outer(w["log(x):t"], frame.t)) / frame.x.to_numpy()
    expected = np.column_stack([row_slopes[:, frame.t == level].mean(axis=1) for level in (0, 1)])
    estimate = linear_fit.estimate_effect("x", by="t", prob=0.5)
    np.testing.assert_allclose(estimate.draws(), expected, rtol=1e-7)
    columns = [
        expected.mean(0),
        expected.std(0, ddof=1),
        *np.quantile(expected, [0.25, 0.75], 0),
        (expected > 0).mean(0),
    ]
    np.testing.assert_allclose(estimate.table.T, columns, rtol=1e-6)
    assert list(estimate.table) == ["mean", "sd", "lower", "upper", "probability_above_null"]
    assert estimate.table.index.get_level_values("t").tolist() == [0, 1]
    at_two = linear_fit.estimate_effect("x", fixed_values={"x": 2, "t": 0}).draws()
    np.testing.assert_allclose(at_two[:, 0], w["log(x)"] / 2, rtol=1e-7)
    levels = linear_fit.estimate_effect("g")
    assert levels.table.index.tolist() == [f"g: {level} vs a" for level in "bcde"]
    np.testing.assert_allclose(levels.draws(), w[[f"g[{level}]" for level in "bcde"]], atol=1e-10)


@given(st.lists(st.floats(0.1, 50), min_size=3, max_size=3))
def test_contrasts_add_along_a_path(linear_fit, values):
    first, second, third = ({"x": value} for value in values)
    steps = [linear_fit.estimate_contrast(*pair).draws() for pair in ((second, first), (third, second))]
    np.testing.assert_allclose(sum(steps), linear_fit.estimate_contrast(third, first).draws(), atol=1e-9)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ s(x) + t + (1 + t | g)", {}),
        ("count ~ x * t + offset(log(x))", {"likelihood": "poisson", "zero_probability": "~ t"}),
        ("x ~ t + k", {"likelihood": "lognormal", "noise_sd": "~ t"}),
    ],
)
def test_effect_is_the_mean_change_in_the_predicted_draws(frame, formula, options):
    fit = fit_quickly(formula, frame, "laplace" if options else "auto", **options)
    treated, untreated = (fit.predict(frame.assign(t=level)).draws(latent=True) for level in (1, 0))
    expected = pd.DataFrame((treated - untreated).T).groupby(frame.k if "k" in formula else np.zeros(80)).mean().T
    actual = fit.estimate_effect("t", by="k" if "k" in formula else None).draws()
    np.testing.assert_allclose(actual, expected, rtol=1e-8)


def test_ratios_per_unit_are_exponentiated_coefficients(frame):
    poisson = fit_quickly("count ~ x + t", frame, likelihood="poisson")
    ratios = np.hstack([poisson.estimate_effect(name, scale="ratio").draws() for name in ("x", "t")])
    np.testing.assert_allclose(ratios, np.exp(get_draws(poisson, "w")), rtol=1e-7)
    logistic = fit_quickly("label ~ x", frame)
    odds_ratios = logistic.estimate_effect("x", fixed_values={"x": 2}, scale="odds_ratio")
    np.testing.assert_allclose(odds_ratios.draws(), np.exp(get_draws(logistic, "w")), rtol=1e-7)
    assert odds_ratios.null_value == 1


def test_frequency_weights_count_as_repeated_rows(frame):
    weighted = frame.assign(n=1 + frame.k)
    fit = fit_quickly("count ~ x * t", weighted, likelihood="poisson", frequency_weights="n")
    repeated = weighted.loc[weighted.index.repeat(weighted.n)]
    changes = np.subtract(*(fit.predict(repeated.assign(t=level)).draws(latent=True) for level in (1, 0)))
    np.testing.assert_allclose(fit.estimate_effect("t").draws()[:, 0], changes.mean(axis=1), rtol=1e-9)


@pytest.mark.parametrize("term", ["sqrt(k)", "I(k > 2)", "k + I(k >= 3)"])
def test_whole_numbers_without_a_slope_get_the_effect_of_one_more(frame, term):
    fit = fit_quickly(f"y ~ {term}", frame, "auto")
    changes = fit.predict(frame.assign(k=frame.k + 1)).draws(latent=True) - fit.predict(frame).draws(latent=True)
    estimate = fit.estimate_effect("k")
    np.testing.assert_allclose(estimate.draws()[:, 0], changes.mean(axis=1), rtol=1e-9)
    assert "adding 1" in estimate.notes[0]


@pytest.mark.parametrize(("term", "dtype"), [("bs(x, df=5)", float), ("I(x ** 2)", np.float32), ("s(x)", float)])
def test_slope_exists_at_a_boundary_knot_and_in_single_precision(frame, term, dtype):
    fit = fit_quickly(f"y ~ {term}", frame.astype({"x": dtype}), "auto")
    x = frame.x.astype(dtype).astype(float)
    upper, lower = (np.clip(x + step, x.min(), x.max()) for step in (0.004, -0.004))
    high, low = (fit.predict(frame.assign(x=values)).draws(latent=True) for values in (upper, lower))
    expected = ((high - low) / (upper - lower).to_numpy()).mean(axis=1)
    # One-sided differences at the two ends have an error of the order of their step.
    np.testing.assert_allclose(fit.estimate_effect("x").draws()[:, 0], expected, atol=2e-3)


def test_coded_categories_and_dates_are_recognised(frame):
    dated = frame.assign(day=pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(80), "D"))
    fit = fit_quickly("y ~ C(k) + day", dated, "auto")
    assert fit.estimate_effect("k").table.index[0] == "k: 1 vs 0"
    slope = fit.estimate_effect("day")
    assert slope.table.index.tolist() == ["day: per day"]
    month = fit.estimate_contrast({"day": "2020-02-01"}, {"day": pd.Timestamp("2020-01-01")})
    np.testing.assert_allclose(month.draws(), 31 * slope.draws(), rtol=1e-5)
    assert len(fit.estimate_effect("k", by="day").table) == 4 * 5


def test_linearised_averages_are_within_their_tolerance(monkeypatch):
    frame = simulate_frame(20_000)
    fit = ppl.fit(ppl.logistic_regression("label ~ x + t", frame), "laplace", draws=100, seed=1)
    exact = fit.estimate_effect("t").draws()
    monkeypatch.setattr(expected_module, "_MAX_EXACT_ELEMENTS", 0)
    errors = fit.estimate_effect("t").draws() - exact
    assert 0 < np.sqrt(np.square(errors).mean()) < 0.02 * np.sqrt(2) * exact.std()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.estimate_effect("log(x)"), "without any transform.*The columns are"),
        (lambda fit: fit.estimate_effect("x", scale="odds_ratio"), "needs a probability"),
        (lambda fit: fit.estimate_effect("x", scale="percent"), '"difference", "ratio"'),
        (lambda fit: fit.estimate_effect("x", by="G"), "Did you mean 'g'"),
        (lambda fit: fit.estimate_effect("t", fixed_values={"t": 1}), "leave it out of `fixed_values`"),
        (lambda fit: fit.estimate_contrast({"x": [1, 2]}, {"x": 1}), "single value"),
        (lambda fit: fit.estimate_contrast({"x": "many"}, {"x": 1}), "Pass a number"),
        (lambda fit: fit.estimate_contrast({"g": "z"}, {"g": "a"}), "'z'"),
        (lambda fit: fit.estimate_contrast({"x": 1e-9}, {"x": 1}, scale="ratio"), "not positive"),
        (lambda fit: fit.estimate_contrast({}, {}), "empty"),
        (lambda fit: fit.plot("x", by="x"), "x axis"),
        (lambda fit: fit.plot("x", ax="left"), "matplotlib Axes"),
    ],
)
def test_invalid_requests_name_their_remedy(linear_fit, call, message):
    with pytest.raises(ValueError, match=message):
        call(linear_fit)


def test_step_in_a_continuous_column_is_refused(frame):
    with pytest.raises(ValueError, match="estimate_contrast"):
        fit_quickly("y ~ I(x > 2)", frame, "auto").estimate_effect("x")


def test_curve_is_the_average_prediction_of_each_group(linear_fit, frame):
    lines = [line for line in linear_fit.plot("x", by="t").axes[0].lines if line.get_label().startswith("t = ")]
    for level, line in enumerate(lines):
        rows = frame[frame.t == level]
        for x, y in line.get_xydata()[[0, 9, -1]]:
            assert y == pytest.approx(linear_fit.predict(rows.assign(x=x)).draws(latent=True).mean())
    assert len(lines) == 2
    assert len(linear_fit.plot("t", by="g").axes) == 5


def test_class_intervals_and_decisions_follow_the_draws(frame):
    prediction = fit_quickly("g ~ x", frame).predict(frame)
    expected = np.quantile(prediction.draws(), [0.1, 0.9], axis=0)
    np.testing.assert_allclose(prediction.interval(0.8), expected)
    binary = fit_quickly("label ~ x", frame).predict(frame)
    costs = {True: {False: 4}, False: {True: 1}}
    np.testing.assert_array_equal(binary.choose_labels(costs), binary.proba[:, 1] > 0.2)
    np.testing.assert_array_equal(prediction.choose_labels(1 - np.eye(5)), prediction.labels)
    with pytest.raises(ValueError, match=r"costs\[true\]\[decided\]"):
        binary.choose_labels([1, 4])


def test_prediction_plot_follows_the_column_that_varies(linear_fit, frame):
    grid = pd.DataFrame({"x": np.linspace(4, 1, 7), "t": 1, "g": "a"})
    prediction = linear_fit.predict(grid)
    axes = prediction.plot(observed=[1, 2, np.nan, 4, 5, 6, 7]).axes[0]
    assert axes.get_xlabel() == "x"
    np.testing.assert_allclose(axes.lines[0].get_xydata()[::-1], np.column_stack([grid.x, prediction.mean]))
    assert linear_fit.predict().plot(frame.y).axes[0].get_xlabel() == "Row"
    with pytest.raises(ValueError, match="each of the 7 rows"):
        prediction.plot([1, 2])
