"""Bugs that users of other Bayesian tools report, tested in every family that they could affect."""

import numpy as np
import pandas as pd
import pytest

import ppl_models as ppl
from ppl_models.compilation import native
from ppl_models.inference.dispatch import METHODS
from tests.integration.learners import (
    TABLE,
    X,
    assert_close,
    fit_quietly,
    for_all_learners,
    for_bayesian_learners,
    for_evaluable_learners,
    for_supervised_learners,
    parametrize_learners,
    predict_array,
)


@for_all_learners
def test_prediction_at_any_row_count_needs_no_outcome_and_leaves_fit_unchanged(learner):
    fit = learner.baseline_fit
    before, expected = fit.idata.copy(deep=True) if learner.method else None, predict_array(fit, X)
    for row_indices in ([4, 5], [4], [], [4, 5, 6, 7], [*range(24)] * 2):
        actual = predict_array(fit, X.iloc[row_indices])
        assert actual.shape == expected[row_indices].shape
        assert_close(actual, expected[row_indices])
    assert before is None or fit.idata.identical(before)


@for_all_learners
def test_columns_are_matched_by_name_and_missing_column_raises(learner):
    fit = learner.baseline_fit
    for new_rows in (X[["b", "a"]], TABLE.iloc[:, ::-1].assign(extra=np.nan)):
        np.testing.assert_array_equal(predict_array(fit, new_rows), predict_array(fit, X))
    with pytest.raises(ValueError, match="no column 'b'"):
        fit.predict(X.rename(columns={"b": "c"}))


@for_supervised_learners
def test_unseen_level_raises_with_column_and_row(learner):
    frame = TABLE[["a", "g"]]
    for fit in (learner.fit_model(frame), learner.fit_model(f"{learner.outcome_name} ~ a + g", TABLE)):
        with pytest.raises(ValueError, match=f"'g' has a level .* row {frame.index[1]} holds 'c'"):
            fit.predict(frame[:2].assign(g=["u", "c"]))


@for_evaluable_learners
def test_column_vector_y_gives_one_likelihood_term_per_row(learner):
    fits = [learner.fit_model(X, y) for y in (learner.y.to_numpy()[:, None], learner.y.to_numpy())]
    column_terms, flat_terms = (fit.add_groups("log_likelihood")["log_likelihood"]["y"] for fit in fits)
    assert column_terms.shape[2:] == (len(X),)
    np.testing.assert_array_equal(column_terms, flat_terms)


@for_all_learners
@pytest.mark.parametrize(("value", "cause"), [(np.nan, "empty"), (pd.NA, "empty"), (-np.inf, "infinite")])
def test_missing_or_infinite_value_raises_with_column_and_row(learner, value, cause):
    frame = X.astype("Float64") if value is pd.NA else X.copy()
    frame.iloc[2, 1] = value
    message = rf"'b' is {cause} in 1 of 24 rows \(first: {X.index[2]}\)"
    is_marginalised = learner.factory in (ppl.naive_bayes, ppl.bayes_classifier) and cause == "empty"
    with pytest.raises(ValueError, match=message):
        learner.build_model(frame, **{"missing": "error"} if is_marginalised else {})
    if is_marginalised and learner.factory is ppl.naive_bayes:
        assert_close(
            predict_array(learner.baseline_fit, frame[2:3]), predict_array(learner.fit_model(X[["a"]]), frame[2:3])
        )
    else:
        with pytest.raises(ValueError, match="'b'" if is_marginalised else message):
            learner.baseline_fit.predict(frame)


@for_all_learners
def test_missing_drop_matches_fit_to_complete_rows_and_records_dropped_rows(learner):
    is_kept = np.arange(len(X)) != 2
    expected_fit = learner.fit_model(X[is_kept], learner.outcome_name and learner.y[is_kept])
    incomplete_data_sets = [(X.assign(b=X.b.where(is_kept)), learner.y)] + (
        [(X, learner.y.where(is_kept))] if learner.outcome_name else []
    )
    for rows, y in incomplete_data_sets:
        fit = learner.fit_model(rows, y, missing="drop")
        assert_close(predict_array(fit, X), predict_array(expected_fit, X))
        assert fit.dropped_rows == (X.index[2],)


@for_supervised_learners
def test_missing_outcome_raises_with_column_and_row(learner):
    with pytest.raises(ValueError, match=rf"'{learner.outcome_name}' is empty .*first: {X.index[0]}"):
        learner.build_model(X, learner.y.shift())


@for_all_learners
def test_predictions_are_invariant_to_unix_time_offset(learner):
    assert_close(predict_array(learner.fit_model(X + 1.7e9), X + 1.7e9), predict_array(learner.baseline_fit, X))


@for_bayesian_learners
def test_draws_on_dense_grid_of_repeated_inputs_are_finite(learner):
    grid = np.linspace(0, 2, 201)
    draws = learner.fit_model(X.a).predict(np.append(grid, grid)).draws()
    assert draws.shape[1] == 402
    assert np.isfinite(draws).all()


@parametrize_learners(lambda learner: learner.outcome_name == "label")
def test_separated_classes_get_probabilities_below_one(learner):
    proba = predict_array(learner.fit_model([-2, -1, 1, 2], [0, 0, 1, 1]), [-1, 1])
    assert 0.5 < proba[1, 1] < 1
    assert_close(proba, proba[::-1, ::-1])


@for_supervised_learners
def test_fit_succeeds_with_more_columns_than_rows(learner):
    rows = np.random.default_rng(0).normal(size=(6, 9))
    actual = predict_array(learner.fit_model(rows, learner.y[:6]), rows)
    assert np.isfinite(actual[:, 0]).all()
    if learner.outcome_name == "label":
        assert actual[learner.y[:6] == "yes", 1].mean() > actual[learner.y[:6] == "no", 1].mean()
    else:
        assert np.square(actual[:, 0] - learner.y[:6]).mean() < learner.y[:6].var(ddof=0)


@parametrize_learners(lambda learner: not learner.outcome_name, slow_factories=())
def test_more_clusters_than_distinct_points_raises(learner):
    with pytest.raises(ValueError, match="only 2 distinct points"):
        learner.build_model([0, 0, 0, 1, 1, 1], **{"components" if learner.method else "k": 3})


@for_bayesian_learners
def test_loop_over_data_sets_compiles_once_and_shares_no_state(learner, monkeypatch):
    method = "laplace" if learner.factory is ppl.linear_regression else learner.method

    def fit_posterior(seed):
        rows = X + np.random.default_rng(seed).normal(size=X.shape)
        return fit_quietly(learner.build_model(rows), method, draws=8, chains=1).idata.posterior

    first = fit_posterior(0)
    monkeypatch.setattr(native, "compile_graph", None)
    assert not any(fit_posterior(seed).equals(first) for seed in range(1, 20 if method == "laplace" else 3))
    assert fit_posterior(0).identical(first)


def assert_seed_determines_draws(model, method, new_rows):
    global_rng_state = np.random.get_state()  # noqa: NPY002
    first, repeat, other = (fit_quietly(model, method, draws=300, chains=2, seed=seed) for seed in (1, 1, 2))
    assert first.idata.posterior.identical(repeat.idata.posterior)
    assert method == "map" or not first.idata.posterior.equals(other.idata.posterior)
    np.testing.assert_array_equal(first.predict(new_rows).draws(), repeat.predict(new_rows).draws())
    np.testing.assert_equal(np.random.get_state(), global_rng_state)  # noqa: NPY002


@for_bayesian_learners
def test_seed_determines_draws(learner):
    assert_seed_determines_draws(learner.build_model(X), "exact" if learner.method == "exact" else "laplace", X[:2])


@pytest.mark.slow
@for_bayesian_learners
@pytest.mark.parametrize("method", [method for method in METHODS if method not in ("auto", "exact")])
def test_seed_determines_draws_for_each_method(learner, method):
    assert_seed_determines_draws(learner.build_model(X), method, X[:2])


@pytest.mark.parametrize("method", ["exact", "nuts"])
def test_seed_determines_coin_draws(method):
    assert_seed_determines_draws(ppl.coin(6, 9), method, 10)
