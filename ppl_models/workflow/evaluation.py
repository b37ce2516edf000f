"""`evaluate`: predictive metrics of a fit on held-out rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.metrics import confusion_matrix, roc_auc_score

from ppl_models.core.costs import parse_cost_matrix
from ppl_models.core.family import Family
from ppl_models.core.prediction import Prediction, compute_interval_quantiles
from ppl_models.core.result_records import COVERAGE_LEVELS, RocCurve
from ppl_models.data.frames import format_list, has_column_names, select_columns, to_dataframe, validate_index_alignment
from ppl_models.data.labels import ClassCodes, encode_labels, read_response_column
from ppl_models.data.tables import find_incomplete_rows, to_typed_table
from ppl_models.results.fit import Fit
from ppl_models.utils.arrays import Matrix, Vector
from ppl_models.utils.weights import list_unit_rows
from ppl_models.workflow import held_out_scores
from ppl_models.workflow.baselines import run_baselines
from ppl_models.workflow.held_out_scores import ScoreEstimate
from ppl_models.workflow.refit_spec import RESCALING_PATTERN

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_ROC_CURVES = 20  # with more classes than this, no ROC curves or credible bands are computed


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """Held-out metrics. `table` has a row per metric: its `value` and a posterior interval from `lower` to `upper`.

    For a classifier, `table` also has a column per baseline, and `decisions`, `confusion`, `roc` and `calibration` are
    set.
    """

    table: pd.DataFrame
    prediction: Any
    observed: np.ndarray  # numeric outcomes, or class codes
    label: str
    prob: float
    notes: tuple[str, ...] = ()
    decisions: np.ndarray | None = None
    confusion: pd.DataFrame | None = None
    roc: dict[Any, RocCurve] = field(default_factory=dict)
    calibration: pd.DataFrame | None = None

    def plot(self) -> Figure:
        """Plot the confusion matrix, ROC curve, calibration and rates; for a regression, predictions and coverage."""
        from ppl_models.plots.evaluation import plot_classifier_evaluation, plot_regression_evaluation

        if self.confusion is None:
            return plot_regression_evaluation(self.table, self.observed, self.prediction, self.label, self.prob)
        return plot_classifier_evaluation(self.table, self.confusion, self.roc, self.calibration, self.prob)

    def _format_heading(self) -> tuple[str, ...]:
        return (
            f"Predictions of {self.label} in {len(self.observed):,} rows, with {self.prob:.0%} intervals",
            *self.notes,
        )

    def __repr__(self) -> str:
        return "\n".join([*self._format_heading(), self.table.to_string(float_format="{:.4g}".format, na_rep="")])

    def _repr_html_(self) -> str:
        return "".join(f"<p>{escape(line)}</p>" for line in self._format_heading()) + str(self.table.to_html(na_rep=""))


def evaluate(
    fit: Fit,
    X: Any,
    y: Any = None,
    *,
    costs: Any = None,
    positive: Any = None,
    baselines: bool = True,
    prob: float = 0.95,
) -> Evaluation:
    """Score a classifier or a regression on held-out rows. The result is deterministic.

    Args:
        X, y: the test rows and their outcomes. Omit `y` if `X` is a table that contains the outcome column.
        costs: `costs[true][decided]`, as a matrix in class order or a dict of dicts keyed by label. Each row is then
            assigned the class with the minimum expected cost instead of the most probable class.
        positive: the positive class of a binary classifier, which defines sensitivity. Defaults to the second class,
            such as 1 or True.
        baselines: whether to train KNN and an SVM on the fit's training rows, for comparison.
        prob: the probability mass of the intervals.
    """
    if not isinstance(fit, Fit):
        raise ValueError(f"Expected a fit, such as ppl.fit(model), not {type(fit).__name__}.")
    family, quantiles, rng = fit.family, compute_interval_quantiles(prob), np.random.default_rng(0)
    if family is None or not family.is_supervised:
        raise ValueError("Only a factory's classifier or regression can be evaluated. For others, use `fit.loo()`.")
    if X is None:
        raise ValueError("`X` is None. Pass the test rows, or use `fit.loo()` to score the training rows.")
    outcome = _extract_outcome(family, X) if y is None else read_response_column(y)
    validate_index_alignment({"X": X, "y": y})
    weights, censoring = family.read_test_rows(X)
    if weights is not None and len(weights) == len(outcome):
        rows = list_unit_rows(weights)
        X = to_dataframe(X, "X").iloc[rows] if has_column_names(X) else np.asarray(X)[rows]
        outcome, censoring = outcome.iloc[rows], None if censoring is None else censoring[rows]

    if family.classes is None:
        if costs is not None or positive is not None:
            raise ValueError(
                f"`costs` and `positive` are for classifiers, and this is a {family.name}. Leave them out."
            )
        values = _parse_numeric_outcome(outcome)
        prediction = _predict_test_rows(fit, X, len(values))
        return Evaluation(
            _build_metric_table(_score_regression(prediction, values, censoring, quantiles, rng)),
            prediction,
            values,
            family.outcome_label,
            prob,
        )

    classes, true_codes = family.classes, encode_labels(outcome, family.classes)
    cost_matrix = None if costs is None else parse_cost_matrix(costs, classes)
    positive_classes = _parse_positive_class(positive, classes)
    prediction = _predict_test_rows(fit, X, len(true_codes))
    proba = prediction.proba
    predicted_codes = proba.argmax(axis=1) if cost_matrix is None else (proba @ cost_matrix).argmin(axis=1)
    confusion = _build_confusion_matrix(true_codes, predicted_codes, classes)
    scorable_classes = [k for k in positive_classes if 0 < confusion[k].sum() < len(true_codes)]
    curves = {
        k: held_out_scores.estimate_roc_curve(true_codes == k, proba[:, k], quantiles, rng)
        for k in scorable_classes
        if len(scorable_classes) <= _MAX_ROC_CURVES
    }
    probability_scores, calibration = _score_probabilities(proba, true_codes, positive_classes, quantiles, rng)
    scores = _score_decisions(confusion, classes, positive_classes, cost_matrix, quantiles, rng)
    table = _build_metric_table(
        scores | {"auc": _score_auc(true_codes, proba, scorable_classes, curves, quantiles)} | probability_scores
    )

    notes = [f"The positive class is {classes[positive_classes[0]]!r}."] if len(classes) == 2 else []
    if absent_classes := [label for label, row in zip(classes, confusion, strict=True) if not row.any()]:
        notes.append(
            f"No test row has class {format_list(absent_classes, 8)}, so metrics that require one are omitted."
        )
    family = family.repeat_rows() if baselines else family
    training_inputs = family.get_training_inputs() if baselines else None
    if training_inputs is not None and training_inputs.shape[1]:
        baseline_results = run_baselines(
            training_inputs, np.asarray(family.observed, dtype=np.int64), X, true_codes, rng
        )
        notes += baseline_results.notes
        for name, (baseline_codes, class_scores) in baseline_results.predictions.items():
            scored_codes = true_codes[baseline_results.row_indices]
            scores = _score_decisions(
                _build_confusion_matrix(scored_codes, baseline_codes, classes),
                classes,
                positive_classes,
                cost_matrix,
                quantiles,
                rng,
            )
            table[name] = _build_metric_table(
                scores | {"auc": _score_auc(scored_codes, class_scores, scorable_classes, {}, quantiles)}
            )["value"]

    index = pd.Index(classes, tupleize_cols=False)
    confusion_table = pd.DataFrame(confusion, index.rename("true"), index.rename("decided"))
    roc = {classes[k]: curve for k, curve in curves.items()}
    decisions = prediction.classes[predicted_codes]
    return Evaluation(
        table,
        prediction,
        true_codes,
        family.outcome_label,
        prob,
        tuple(notes),
        decisions,
        confusion_table,
        roc,
        calibration,
    )


def _build_metric_table(scores: Mapping[str, ScoreEstimate]) -> pd.DataFrame:
    return pd.DataFrame(list(scores.values()), pd.Index(list(scores), name="metric"))


def _predict_test_rows(fit: Fit, X: Any, outcome_count: int) -> Any:
    prediction = fit.predict(X)
    row_count = len(prediction.mean if isinstance(prediction, Prediction) else prediction.proba)
    if row_count != outcome_count:
        raise ValueError(f"X has {row_count:,} rows but y has {outcome_count:,}. Give one value of y for each row.")
    return prediction


def _score_regression(
    prediction: Prediction, y: Vector, censoring: np.ndarray | None, quantiles: Vector, rng: np.random.Generator
) -> dict[str, ScoreEstimate]:
    if censoring is not None:  # the errors of censored rows are unknown, and those of the other rows are biased
        return {
            "log_predictive_density": held_out_scores.estimate_mean(
                prediction.log_density(y, censoring), quantiles, rng
            )
        }
    scores = {
        "rmse": ScoreEstimate(*np.sqrt(held_out_scores.estimate_mean(np.square(y - prediction.mean), quantiles, rng))),
        "log_predictive_density": held_out_scores.estimate_mean(prediction.log_density(y), quantiles, rng),
    }
    for level in COVERAGE_LEVELS:
        lower, upper = prediction.interval(level)
        scores[f"coverage_{100 * level:.0f}"] = held_out_scores.estimate_rate(
            float(np.sum((lower <= y) & (y <= upper))), len(y), quantiles
        )
    return scores


def _build_confusion_matrix(true_codes: ClassCodes, predicted_codes: ClassCodes, classes: Sequence[Any]) -> Matrix:
    return confusion_matrix(true_codes, predicted_codes, labels=np.arange(len(classes)))


def _score_decisions(
    confusion: Matrix,
    classes: Sequence[Any],
    positive_classes: list[int],
    cost_matrix: Matrix | None,
    quantiles: Vector,
    rng: np.random.Generator,
) -> dict[str, ScoreEstimate]:
    """Compute the metrics that depend only on the predicted labels, from the `confusion` matrix."""
    total, correct_counts, true_counts, predicted_counts = (
        confusion.sum(),
        np.diag(confusion),
        confusion.sum(axis=1),
        confusion.sum(axis=0),
    )
    scores = {"zero_one_loss": held_out_scores.estimate_rate(total - correct_counts.sum(), total, quantiles)}
    if cost_matrix is not None:
        scores["cost"] = held_out_scores.estimate_mean_cost(confusion, cost_matrix, quantiles, rng)
    for name, successes, trials in (
        ("sensitivity", correct_counts, true_counts),
        ("specificity", total - true_counts - predicted_counts + correct_counts, total - true_counts),
    ):
        for k in positive_classes:
            scores[name if len(positive_classes) == 1 else f"{name}[{classes[k]}]"] = held_out_scores.estimate_rate(
                successes[k], trials[k], quantiles
            )
    return scores


def _score_auc(
    true_codes: ClassCodes, scores: Matrix, scorable_classes: list[int], curves: dict[int, RocCurve], quantiles: Vector
) -> ScoreEstimate:
    """Compute the macro-averaged one-vs-rest AUC over `scorable_classes`."""
    if not scorable_classes:
        return held_out_scores.UNDEFINED_SCORE
    if not curves:
        return ScoreEstimate(
            float(np.mean([roc_auc_score(true_codes == k, scores[:, k]) for k in scorable_classes])), np.nan, np.nan
        )
    # The AUCs share rows and are correlated. Sorting the draws assumes perfect dependence, which widens the interval.
    draws = np.mean([np.sort(curve.auc_draws) for curve in curves.values()], axis=0)
    return held_out_scores.summarise_score(float(np.mean([curve.auc for curve in curves.values()])), draws, quantiles)


def _score_probabilities(
    proba: Matrix, true_codes: ClassCodes, positive_classes: list[int], quantiles: Vector, rng: np.random.Generator
) -> tuple[dict[str, ScoreEstimate], pd.DataFrame]:
    """Compute the log loss, Brier score and calibration error, and return them with the calibration table.

    As in scikit-learn, the log loss is clipped, and the Brier score is halved for two classes.
    """
    true_class_proba, is_binary = proba[np.arange(len(true_codes)), true_codes], proba.shape[1] == 2
    squared_errors = np.maximum(np.einsum("ij,ij->i", proba, proba) - 2 * true_class_proba + 1, 0) / (1 + is_binary)
    event_codes = np.full(len(true_codes), positive_classes[0]) if is_binary else proba.argmax(axis=1)
    calibration, calibration_error = held_out_scores.estimate_calibration(
        true_codes == event_codes, proba[np.arange(len(true_codes)), event_codes], quantiles, rng
    )
    log_loss = held_out_scores.estimate_mean(-np.log(np.maximum(true_class_proba, np.finfo(float).eps)), quantiles, rng)
    return {
        "log_loss": log_loss,
        "brier": held_out_scores.estimate_mean(squared_errors, quantiles, rng),
        "calibration_error": calibration_error,
    }, calibration


def _extract_outcome(family: Family, X: Any) -> pd.Series:
    """Return the outcome column of `X`, or evaluate the left-hand side of the fit's formula on `X`."""
    from ppl_models.data import formulas

    table = to_dataframe(X, "X") if has_column_names(X) else pd.DataFrame()
    if family.outcome_label in table.columns:
        return select_columns(table, [family.outcome_label]).iloc[:, 0]
    if RESCALING_PATTERN.search(family.outcome_label):
        raise ValueError(
            f"{family.outcome_label!r} depends on the training rows. Compute it with their mean, and pass it as `y`."
        )
    training_data: Any = getattr(family, "design", None) or family.data  # type: ignore[attr-defined]
    return formulas.compute_new_response(
        family.outcome_label, table, training_data.response_dtypes, bool(family.classes)
    )


def _parse_numeric_outcome(outcome: pd.Series) -> Vector:
    if outcome.empty:
        raise ValueError("The data have no rows. Give at least one.")
    table = to_typed_table(outcome.to_frame(), label_columns=())
    find_incomplete_rows(table, "Fill them in, or leave those rows out.")
    return table.numbers[:, 0]


def _parse_positive_class(positive: Any, classes: Sequence[Any]) -> list[int]:
    """Return the indices of the classes that are treated as positive in one-vs-rest metrics."""
    if positive is None:
        return [1] if len(classes) == 2 else list(range(len(classes)))
    if len(classes) > 2 or not pd.api.types.is_scalar(positive) or positive not in classes:
        raise ValueError(
            f"`positive` is {positive!r}. It must name one of two classes, and the classes are "
            f"{format_list(classes, 12)}."
        )
    return [classes.index(positive)]
