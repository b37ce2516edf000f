import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from joblib import parallel_config
from scipy import stats
from sklearn import model_selection
from sklearn.datasets import load_iris
from sklearn.linear_model import LinearRegression

import ppl_models as ppl
from ppl_models.compilation import native
from ppl_models.workflow.folds import make_splits
from ppl_models.workflow.refit_spec import build_refit_spec

FAST_SETTINGS = {"draws": 50, "chains": 1, "seed": 0}


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 24))
    y = np.exp(1 + 0.5 * x + 0.2 * rng.normal(size=24))
    return pd.DataFrame({"x": x, "z": z, "g": list("abc") * 8, "y": y}, index=np.arange(24)[::-1] * 10)


def cross_validate_manually(build_model, table, observed, splitter):
    """Return the squared error and log predictive density of each row, from an explicit loop over folds."""
    result = np.empty((len(table), 2))
    for train, test in splitter.split(table):
        prediction = ppl.fit(build_model(table.iloc[train]), **FAST_SETTINGS).predict(table.iloc[test])
        result[test] = np.column_stack(
            [(observed[test] - prediction.mean) ** 2, prediction.log_density(observed[test])]
        )
    return result


def get_pointwise_scores(result):
    return result.pointwise[["loss", "log_predictive_density"]].to_numpy()


def compute_gaussian_loo_scores(covariance, y):
    precision = np.linalg.inv(covariance)
    residual, variance = precision @ y / precision.diagonal(), 1 / precision.diagonal()
    return np.column_stack([residual**2, stats.norm.logpdf(residual, scale=np.sqrt(variance))])


def test_leave_one_out_matches_gaussian_closed_form(frame):
    X, y = frame[["x", "z"]].to_numpy()[:10], frame["y"].to_numpy()[:10]
    linear = ppl.linear_regression(X, y, intercept=False, prior_sd=2.0, noise_sd=0.5)
    expected = compute_gaussian_loo_scores(4 * X @ X.T + 0.25 * np.eye(10), y)
    result = ppl.cross_validate(linear, "loo", **FAST_SETTINGS)
    np.testing.assert_allclose(get_pointwise_scores(result), expected, rtol=1e-8)
    np.testing.assert_allclose([result.loss, result.log_predictive_density], expected.mean(axis=0))
    np.testing.assert_allclose([result.loss_se, result.log_predictive_density_se], stats.sem(expected))

    gp = ppl.gp_regression(X, y, kernel=ppl.kernels.RBF(1.0, 2.0), mean=0.0, noise_sd=0.5)
    expected = compute_gaussian_loo_scores(
        4 * np.exp(-np.square(X[:, None] - X).sum(axis=2) / 2) + 0.25 * np.eye(10), y
    )
    np.testing.assert_allclose(
        get_pointwise_scores(ppl.cross_validate(gp, "loo", **FAST_SETTINGS)), expected, rtol=1e-3
    )  # allows for the jitter


@pytest.mark.parametrize(
    ("formula", "basis"),
    [("np.log(y) ~ x + g", ppl.bases.Spline(3)), ("np.log(y) ~ . - z", None), ("np.log(y) ~ scale(x)", None)],
)
def test_each_fold_has_its_own_scaling_basis_and_priors(frame, formula, basis):
    def build_model(table):
        return ppl.linear_regression(formula, table, basis=basis)

    result = ppl.cross_validate(build_model(frame), model_selection.KFold(3), **FAST_SETTINGS)
    np.testing.assert_allclose(
        get_pointwise_scores(result),
        cross_validate_manually(build_model, frame, np.log(frame["y"].to_numpy()), model_selection.KFold(3)),
    )
    assert result.pointwise.index.equals(frame.index)
    assert result.folds["rows"].tolist() == [8, 8, 8]
    assert result.verdict.ok
    assert len(result.verdicts) == 3


def test_least_squares_matches_scikit_learn_under_custom_loss(frame):
    X, y, splitter = frame[["x", "z"]], frame["y"], model_selection.TimeSeriesSplit(3)
    result = ppl.cross_validate(ppl.least_squares(X, y), splitter, loss=lambda y, predicted: abs(y - predicted))
    sklearn_scores = model_selection.cross_val_score(
        LinearRegression(), X, y, cv=splitter, scoring="neg_mean_absolute_error"
    )
    np.testing.assert_allclose(result.folds["loss"], -sklearn_scores)
    assert len(result.pointwise) == 18


def test_classifier_folds_are_stratified_and_preserve_class_order():
    X, codes = load_iris(return_X_y=True)
    y = pd.Categorical.from_codes(codes, ["setosa", "versicolor", "virginica"]).reorder_categories(
        ["virginica", "setosa", "versicolor"]
    )
    model = ppl.naive_bayes(X, y)
    result = ppl.cross_validate(model, 5, **FAST_SETTINGS)
    assert (pd.crosstab(result.pointwise["fold"], codes) == 10).all(axis=None)
    error_count = 0
    for fold in range(5):
        test = (result.pointwise["fold"] == fold).to_numpy()
        prediction = ppl.fit(ppl.naive_bayes(X[~test], y[~test]), **FAST_SETTINGS).predict(X[test])
        error_count += (prediction.labels != np.asarray(y[test])).sum()
        true_class_proba = prediction.proba[np.arange(30), y.codes[test]]
        np.testing.assert_allclose(result.pointwise["log_predictive_density"][test], np.log(true_class_proba))
    assert result.loss == pytest.approx(error_count / 150)


def test_coin_scores_match_beta_binomial():
    heads = np.array([3, 4, 7])
    result = ppl.cross_validate(ppl.coin(heads, 10), "loo", seed=0)
    expected = stats.betabinom.logpmf(heads, 10, 15 - heads, 7 + heads)
    np.testing.assert_allclose(result.pointwise["loss"], (heads - 10 * (15 - heads) / 22) ** 2)
    # The density of a count has a relative sd below 1.5 over the 4,000 draws.
    np.testing.assert_allclose(result.pointwise["log_predictive_density"], expected, atol=4 * 1.5 / np.sqrt(4000))
    with pytest.raises(ValueError, match="one row"):
        ppl.cross_validate(ppl.coin(7, 10))


@given(st.lists(st.integers(2, 9), min_size=2, max_size=3), st.integers(2, 4), st.integers(0, 99))
def test_integer_folds_are_balanced_in_size_and_class(class_sizes, fold_count, seed):
    codes = np.repeat(np.arange(len(class_sizes)), class_sizes)
    spec = build_refit_spec(ppl.naive_bayes(np.arange(len(codes)) / 2, codes), "auto")
    test_index_sets = [split.test_indices for split in make_splits(fold_count, spec, None, seed)]
    assert sorted(np.concatenate(test_index_sets)) == list(range(len(codes)))
    class_counts = np.array([np.bincount(codes[test], minlength=len(class_sizes)) for test in test_index_sets])
    assert np.ptp(class_counts, axis=0).max() <= 1
    assert np.ptp(class_counts.sum(axis=1)) <= 1


@pytest.mark.parametrize("folds", [3, "loo", model_selection.GroupKFold(2)])
def test_groups_are_held_out_together_and_are_unit_of_standard_error(frame, folds):
    groups = pd.Series(np.arange(24) // 4, frame.index)
    result = ppl.cross_validate(ppl.least_squares("y ~ x", frame), folds, groups=groups, seed=0)
    assert (result.pointwise["fold"].groupby(groups).nunique() == 1).all()
    assert result.loss_se == pytest.approx(stats.sem(result.pointwise["loss"].groupby(groups).mean()))


def test_repeated_folds_do_not_reduce_standard_error(frame):
    estimate, pairs = ppl.least_squares("y ~ x", frame), list(model_selection.KFold(3).split(frame))
    assert ppl.cross_validate(estimate, 4 * pairs).loss_se == pytest.approx(ppl.cross_validate(estimate, pairs).loss_se)


@pytest.mark.parametrize("factory", [ppl.linear_regression, ppl.least_squares])
def test_dropped_rows_are_excluded_with_duplicate_index_labels(frame, factory):
    incomplete_frame = frame.set_axis([0, 1, 2] * 8)
    incomplete_frame.iloc[[1, 5], 0] = np.nan
    is_complete, groups = incomplete_frame["x"].notna().to_numpy(), np.arange(24) // 8
    model = factory("y ~ x", incomplete_frame, missing="drop")
    expected = get_pointwise_scores(
        ppl.cross_validate(
            factory("y ~ x", incomplete_frame[is_complete]), "loo", groups=groups[is_complete], **FAST_SETTINGS
        )
    )
    np.testing.assert_allclose(
        get_pointwise_scores(ppl.cross_validate(model, "loo", groups=groups, **FAST_SETTINGS)), expected
    )
    np.testing.assert_allclose(
        get_pointwise_scores(ppl.cross_validate(model, model_selection.PredefinedSplit(groups), **FAST_SETTINGS)),
        expected,
    )


def test_row_with_unseen_level_is_unscored_and_named_in_warning(frame):
    frame.loc[50, "g"] = "rare"
    with pytest.warns(ppl.UnscoredRowsWarning, match=r"1 of the 24 held-out rows .* row 50 holds 'rare'"):
        result = ppl.cross_validate(ppl.linear_regression("y ~ x + g", frame), 3, **FAST_SETTINGS)
    assert result.pointwise.index[result.pointwise["loss"].isna()].tolist() == [50]
    assert result.loss == pytest.approx(result.pointwise["loss"].mean())
    assert "rare" in repr(result)
    with pytest.raises(ValueError, match="24 of the 24 held-out rows"):
        ppl.cross_validate(ppl.least_squares("y ~ x + g", frame), "loo", groups=frame["g"])


def test_mutating_arguments_after_construction_does_not_change_scores(frame):
    X, y, sds, columns = frame[["x", "z"]].to_numpy(copy=True), frame["y"].to_numpy(copy=True), np.ones(2), [0]
    models = [
        ppl.linear_regression(X, y, prior_sd=sds, noise_sd=1.0),
        ppl.gp_regression(X, y, kernel=ppl.kernels.RBF(1.0, 1.0, columns=columns), noise_sd=1.0),
        ppl.ridge(X, y, 1.0),
        ppl.least_squares("y ~ x", frame),
    ]
    expected_losses = [ppl.cross_validate(model, 2, **FAST_SETTINGS).loss for model in models]
    X[:], y[:], sds[:], columns[0] = 1, 2, 3, 1
    frame.loc[:, "x"] = 0.0
    assert [ppl.cross_validate(model, 2, **FAST_SETTINGS).loss for model in models] == expected_losses


def test_fit_of_intercept_only_model_is_accepted(frame):
    fit = ppl.fit(ppl.linear_regression(None, frame["y"], intercept=pm.Flat.dist(), noise_sd=1.0), **FAST_SETTINGS)
    expected = np.square((frame["y"] - frame["y"].mean()) * 24 / 23)
    np.testing.assert_allclose(ppl.cross_validate(fit, "loo", **FAST_SETTINGS).pointwise["loss"], expected)


def test_pickled_point_estimate_excludes_training_rows():
    x = np.arange(5000.0)
    assert len(pickle.dumps(ppl.least_squares(x, x**2))) < x.nbytes / 4


def test_model_that_cannot_be_rebuilt_per_fold_raises(frame):
    with pm.Model() as custom_model:
        pm.MvNormal("y", pm.Normal("mu") + np.zeros(24), np.eye(24), observed=frame["y"].to_numpy())
    with ppl.gp_regression("y ~ x", frame) as edited:
        pm.Normal("extra")
    for model, cause in [
        (custom_model, "one independent term for each row"),
        (frame, "Expected a PyMC model"),
        (edited, "new model from its factory"),
        (ppl.linear_regression("scale(y) ~ x", frame), "different scale in each fold"),
        (ppl.naive_bayes(frame["x"], ["a"] * 12 + ["b"] * 11 + ["c"]), "class 'c'.* only one row"),
    ]:
        with pytest.raises(ValueError, match=cause):
            ppl.cross_validate(model)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"folds": 1}, "Pass 2 to 24"),
        ({"folds": 25}, "Pass 2 to 24"),
        ({"folds": 2.5}, "Pass a count"),
        ({"folds": "kfold"}, "Pass a count"),
        ({"folds": []}, "is empty"),
        ({"folds": [1, 2]}, "must be a .train, test. pair"),
        ({"folds": [([0, 1], [24])]}, "index arrays for the 24 rows"),
        ({"folds": [([0, 1, 2], [2])]}, "rows in both its training and test sets"),
        ({"groups": "g"}, "which the model does not use"),
        ({"groups": ["g"]}, "one label for each of the 24"),
        ({"groups": pd.Series(range(24))}, "different indexes"),
        ({"groups": [None] + [1] * 23}, "missing values in 1 rows"),
        ({"loss": "mse"}, "Pass a function"),
        ({"loss": lambda y, predicted: 1.0}, "one number for each row"),
        ({"method": "gibbs"}, "Unknown method"),
        ({"seed": -1}, "`seed`"),
    ],
)
def test_invalid_option_raises_with_cause(frame, options, cause):
    with pytest.raises(ValueError, match=cause):
        ppl.cross_validate(ppl.linear_regression("y ~ x", frame), **options)


def test_fit_error_names_failing_fold(frame):
    model = ppl.linear_regression("y ~ x", frame[:4], basis=ppl.bases.Polynomial(3), prior_sd=np.inf, noise_sd=1.0)
    with pytest.raises(ppl.ImproperPosteriorError, match="Fold 0, on its 2 training rows"):
        ppl.cross_validate(model, 2)


def test_folds_share_one_compilation_and_each_has_verdict(frame, monkeypatch):
    model, pairs = ppl.linear_regression("y ~ x + z", frame), list(model_selection.KFold(5).split(frame))
    with pytest.warns(ppl.VerdictWarning):
        ppl.cross_validate(model, pairs[:1], method="nuts", draws=20, seed=0)
    monkeypatch.setattr(native, "_compile_structure", lambda *_: pytest.fail("A later fold compiled its own graph."))
    with pytest.warns(ppl.VerdictWarning, match="5 of the 5 folds' fits cannot be trusted"):
        result = ppl.cross_validate(model, pairs, method="nuts", draws=20, seed=0)
    assert not result.verdict.ok
    assert result.folds["method"].eq("nuts").all()


def test_html_repr_escapes_names(frame):
    result = ppl.cross_validate(ppl.least_squares(frame["x"], frame["y"].rename("<i>y")), 2)
    assert "&lt;i&gt;y" in result._repr_html_()


def cross_validate_with_nuts(frame, **options):
    model = ppl.logistic_regression(frame["x"], frame["z"] > frame["x"], prior_sd=1.0)
    return ppl.cross_validate(model, 4, method="nuts", seed=3, **options).pointwise


@pytest.mark.slow
def test_process_and_dask_backends_match_serial_result(frame):
    from dask.distributed import Client, LocalCluster

    serial_scores = cross_validate_with_nuts(frame)
    assert cross_validate_with_nuts(frame, n_jobs=2).equals(serial_scores)
    cluster_options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with (
        LocalCluster(n_workers=1, threads_per_worker=2, **cluster_options) as cluster,
        Client(cluster) as client,
        parallel_config("dask"),
    ):
        assert cross_validate_with_nuts(frame).equals(serial_scores)
        assert any(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


@pytest.mark.slow
def test_gp_classifier_and_poisson_outperform_intercept_only_models():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=60), "days": rng.uniform(1, 9, 60)})
    table["count"] = rng.poisson(table["days"] * np.exp(table["x"]))
    table["inside"] = rng.random(60) < np.where(table["x"].abs() < 0.7, 0.95, 0.05)
    pairs = [
        [ppl.poisson_regression(formula, table, exposure="days") for formula in ("count ~ x", "count ~ 1")],
        [
            ppl.gp_classification("inside ~ x", table, kernel=ppl.kernels.RBF(0.7, 3.0)),
            ppl.logistic_regression("inside ~ 1", table),
        ],
    ]
    for models in pairs:
        full_scores, baseline_scores = (
            ppl.cross_validate(model, 3, seed=0).pointwise["log_predictive_density"] for model in models
        )
        assert (full_scores - baseline_scores).mean() > 2 * stats.sem(full_scores - baseline_scores)
