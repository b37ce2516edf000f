"""Refit one fold: build the model on the training rows, fit it, and score the held-out rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ppl_models.data.labels import to_class_array
from ppl_models.inference.diagnostics.verdict import Verdict
from ppl_models.limits import MAX_UNPREDICTABLE_FOLD_ROWS
from ppl_models.results.fitting import fit_without_warning
from ppl_models.utils.arrays import Matrix, Vector
from ppl_models.workflow.folds import FoldSplit
from ppl_models.workflow.refit_spec import RefitSpec

type LossFunction = Callable[[np.ndarray, np.ndarray], Any]

MAX_SCORED_TRAINING_ROWS = 2000
_MIN_PROBABILITY = np.finfo(float).tiny


@dataclass(frozen=True)
class FoldSettings:
    """Settings for fitting and scoring each fold."""

    method: str
    draws: int
    chains: int
    loss: LossFunction | None
    should_score_training: bool


@dataclass(frozen=True, eq=False)
class FoldResult:
    """The scores of one fold: a loss and a log predictive density.

    `held_out_scores` has one pair per test row, with NaN for a row that cannot be predicted.
    """

    held_out_scores: Matrix
    training_scores: Vector  # the mean scores of the training rows, if `should_score_training` is set
    method: str
    verdict: Verdict
    prediction_error: str | None


def refit_fold(settings: FoldSettings, task: tuple[str, RefitSpec, FoldSplit], seed: int) -> FoldResult:
    fold_label, spec, split = task
    train_indices, inputs = split.get_train_indices(len(spec.observed)), spec.factory_call.inputs
    try:
        fitted = spec.factory_call.select_rows(train_indices).call_factory()
        if spec.is_bayesian:
            fitted = fit_without_warning(
                fitted, settings.method, draws=settings.draws, chains=settings.chains, seed=seed, progress=False
            )
    except ValueError as error:
        raise type(error)(f"{fold_label}, on its {len(train_indices):,} training rows: {error}") from error
    if spec.is_bayesian:
        method, verdict, score_prediction = fitted.method, fitted.verdict, partial(_score_posterior, spec)
    else:
        variance = np.square(spec.observed[train_indices] - fitted.predict(inputs.iloc[train_indices])).mean()
        method, verdict, score_prediction = (
            spec.model_name,
            Verdict(),
            partial(_score_point_estimate, max(variance, 1e-200)),
        )

    def compute_scores(rows: np.ndarray, prediction: Any) -> Matrix:
        if spec.censoring is None:
            observed, predicted, log_density = score_prediction(spec.observed[rows], prediction)
        else:
            observed, predicted, log_density = _score_censored_rows(
                spec.observed[rows], spec.censoring[rows], prediction
            )
        return np.column_stack([_compute_losses(settings.loss, spec, observed, predicted), log_density])

    predict = partial(spec.factory_call.predict_rows, fitted)
    held_out_scores = np.full((len(split.test_indices), 2), np.nan)
    predictions, prediction_error = _predict_valid_rows(predict, inputs.iloc[split.test_indices], fold_label)
    for indices, prediction in predictions:
        held_out_scores[indices] = compute_scores(split.test_indices[indices], prediction)
    training_scores = np.full(2, np.nan)
    if settings.should_score_training:
        sampled_rows = np.sort(np.random.default_rng(0).permutation(train_indices)[:MAX_SCORED_TRAINING_ROWS])
        training_scores = compute_scores(sampled_rows, predict(inputs.iloc[sampled_rows])).mean(axis=0)
    return FoldResult(held_out_scores, training_scores, method, verdict, prediction_error)


def _predict_valid_rows(
    predict: Callable[[Any], Any], inputs: pd.DataFrame | pd.Series, fold_label: str
) -> tuple[list[tuple[np.ndarray, Any]], str | None]:
    """Return (row indices, prediction) pairs, and the error message of the first rejected row, if any.

    A row is rejected if, for example, it has a level that no training row has. Only `predict` can validate a row, so
    the rejected rows are located by bisection.
    """
    predictions, error_messages, pending = [], [], [np.arange(len(inputs))]
    while pending:
        rows = pending.pop()
        try:
            predictions.append((rows, predict(inputs.iloc[rows])))
        except ValueError as error:
            if len(rows) > 1:
                pending += reversed(np.array_split(rows, 2))
                continue
            error_messages.append(str(error))
            if len(error_messages) > MAX_UNPREDICTABLE_FOLD_ROWS:
                raise ValueError(
                    f"{fold_label} has more than {MAX_UNPREDICTABLE_FOLD_ROWS} rows that cannot be predicted. "
                    f"{error_messages[0]}"
                ) from error
    return predictions, error_messages[0] if error_messages else None


def _score_posterior(spec: RefitSpec, observed: np.ndarray, prediction: Any) -> tuple[np.ndarray, Any, Vector]:
    """Return the outcomes in their original encoding, their point predictions and their log predictive densities."""
    if spec.classes:
        true_class_proba = prediction.proba[np.arange(len(observed)), observed]
        return (
            to_class_array(spec.classes)[observed],
            prediction.labels,
            np.log(np.maximum(true_class_proba, _MIN_PROBABILITY)),
        )
    if not spec.is_supervised:  # a mixture has no outcome and is scored on the density of its rows
        return observed, None, prediction.log_density
    return observed, prediction.mean, prediction.log_density(observed)


def _score_censored_rows(observed: Vector, censoring: np.ndarray, prediction: Any) -> tuple[Vector, Vector, Vector]:
    """For the loss, replace a censored outcome by the value nearest to the prediction that it could have had."""
    lower, upper = np.where(censoring == "left", -np.inf, observed), np.where(censoring == "right", np.inf, observed)
    return prediction.mean.clip(lower, upper), prediction.mean, prediction.log_density(observed, censoring)


def _score_point_estimate(variance: float, observed: Vector, predicted: Vector) -> tuple[Vector, Vector, Vector]:
    """Score predictions under Gaussian noise, with `variance` the maximum likelihood estimate on the training rows."""
    return observed, predicted, -0.5 * (np.square(observed - predicted) / variance + np.log(2 * np.pi * variance))


def _compute_losses(
    loss: LossFunction | None, spec: RefitSpec, observed: np.ndarray, predicted: np.ndarray | None
) -> Vector:
    if predicted is None:
        return np.full(len(observed), np.nan)
    if loss is None:
        return (observed != predicted).astype(float) if spec.classes else np.square(observed - predicted)
    losses = np.asarray(loss(observed, predicted), dtype=float)
    if losses.shape != observed.shape or np.isnan(losses).any():
        raise ValueError("`loss` must return one number for each row, such as lambda y, predicted: abs(y - predicted).")
    return losses
