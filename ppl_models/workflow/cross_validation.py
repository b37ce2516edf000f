"""`cross_validate`: refit a model on the training rows of each fold, and score it on the held-out rows."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ppl_models.inference.diagnostics.verdict import Verdict
from ppl_models.utils.arguments import validate_sampling_settings
from ppl_models.utils.arrays import Vector
from ppl_models.utils.errors import UnscoredRowsWarning, VerdictWarning
from ppl_models.workflow.folds import FoldSplit, make_splits, parse_groups
from ppl_models.workflow.parallel import map_with_seeds
from ppl_models.workflow.refit_spec import RefitSpec, build_refit_spec
from ppl_models.workflow.refits import FoldResult, FoldSettings, LossFunction, refit_fold
from ppl_models.workflow.selection_display import SelectionReprMixin

SCORE_NAMES = ["loss", "log_predictive_density"]
_MAX_UNSCORED_FRACTION = 0.25  # of the held-out rows


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(SelectionReprMixin):
    """`table` has each score's `mean` over the held-out rows, and its standard error `se`.

    `pointwise` has the scores of each held-out row. `folds` has the scores of each fold, and `verdicts` its verdict.
    """

    table: pd.DataFrame
    pointwise: pd.DataFrame
    folds: pd.DataFrame
    verdicts: tuple[Verdict, ...]
    verdict: Verdict
    loss_name: str | None
    title: str
    notes: tuple[str, ...]

    @property
    def loss(self) -> float:
        """The mean loss over the held-out rows. NaN for a mixture, which has no outcome variable."""
        return float(self.table["mean"].get("loss", np.nan))

    @property
    def loss_se(self) -> float:
        """The standard error of `loss`."""
        return float(self.table["se"].get("loss", np.nan))

    @property
    def log_predictive_density(self) -> float:
        """The mean log predictive density over the held-out rows. Higher is better."""
        return float(self.table["mean"]["log_predictive_density"])

    @property
    def log_predictive_density_se(self) -> float:
        """The standard error of `log_predictive_density`."""
        return float(self.table["se"]["log_predictive_density"])


def cross_validate(
    model: Any,
    folds: Any = 10,
    *,
    groups: Any = None,
    loss: LossFunction | None = None,
    method: str = "auto",
    draws: int = 1000,
    chains: int = 4,
    seed: int | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    variable: str | None = None,
) -> CrossValidation:
    """Score a model on held-out rows. Scaling, bases and default priors use only each fold's training rows.

    Args:
        model: a factory's model, [any PyMC model](own-models.md#cross-validation), or the result of `least_squares` or
            `ridge`.
        folds: the number of folds (shuffled, and stratified for a classifier), "loo" for leave-one-out, a scikit-learn
            splitter, or (train, test) pairs of row indices.
        groups: a label for each row, or the name of one of the model's columns. A group is held out as a unit, and
            counts once in the standard errors.
        loss: a function of the outcomes and their predictions that returns each row's loss. Defaults to the squared
            error of the predictive mean, or the zero-one loss of the most probable class.
        method, draws, chains: as for `fit`.
        seed: the same seed gives the same folds for any model of these rows, and the same fits.
        n_jobs: the number of worker processes, or -1 for one per core. `None` runs serially, unless
            `joblib.parallel_config` sets a number.
        variable: the observed variable to hold out, in a PyMC model that has several.
    """
    settings = FoldSettings(method, draws, chains, loss, should_score_training=False)
    spec = build_refit_spec(model, method, variable)
    (result,) = run_folds({"Fold": spec}, folds, groups, settings, seed, n_jobs, progress)
    emit_fold_warnings(result.notes, result.verdict)
    return result


def run_folds(
    specs: Mapping[str, RefitSpec],
    folds: Any,
    groups: Any,
    settings: FoldSettings,
    seed: int | None,
    n_jobs: int | None,
    progress: bool | None,
) -> list[CrossValidation]:
    """Cross-validate models of the same rows on the same folds, and score them on the rows that all can predict.

    The keys of `specs` prefix the fold index in error messages.
    """
    first_spec = next(iter(specs.values()))
    validate_sampling_settings(settings.draws, settings.chains, seed)
    if settings.loss is not None and not callable(settings.loss):
        raise ValueError(
            f"`loss` is {settings.loss!r}. Pass a function, such as lambda y, predicted: abs(y - predicted)."
        )
    if settings.loss is not None and not first_spec.is_supervised:
        raise ValueError("A mixture has no outcome variable, and is scored only by its density. Leave `loss` out.")
    group_codes = parse_groups(groups, first_spec)
    splits = make_splits(folds, first_spec, group_codes, seed)
    tasks = [(f"{key} {j}", spec, split) for key, spec in specs.items() for j, split in enumerate(splits)]
    refits = map_with_seeds(
        partial(refit_fold, settings), tasks, stage="Folds", seed=seed, n_jobs=n_jobs, progress=progress
    )

    refits_by_spec = [refits[start : start + len(splits)] for start in range(0, len(refits), len(splits))]
    is_scored = np.all(
        [
            np.concatenate([~np.isnan(refit.held_out_scores[:, 1]) for refit in spec_refits])
            for spec_refits in refits_by_spec
        ],
        axis=0,
    )
    notes = _validate_scored_rows(is_scored, refits)
    return [
        _aggregate_folds(spec, splits, spec_refits, is_scored, group_codes, settings, notes)
        for spec, spec_refits in zip(specs.values(), refits_by_spec, strict=True)
    ]


def emit_fold_warnings(notes: tuple[str, ...], verdict: Verdict) -> None:
    for note in notes:
        warnings.warn(note, UnscoredRowsWarning, stacklevel=3)
    if not verdict.ok:
        warnings.warn(" ".join(verdict.reasons), VerdictWarning, stacklevel=3)


def compute_clustered_se(values: Vector, groups: np.ndarray) -> float:
    """Compute the cluster-robust standard error of the mean of `values`, treating only `groups` as independent.

    With one group per value, it equals sd / √n.
    """
    codes = pd.factorize(groups)[0]
    group_count = codes.max() + 1
    if group_count < 2 or not np.isfinite(values).all():
        return np.nan
    totals = np.bincount(codes, values - values.mean())
    return float(np.hypot.reduce(totals) * np.sqrt(group_count / (group_count - 1)) / len(values))


def _validate_scored_rows(is_scored: np.ndarray, refits: list[FoldResult]) -> tuple[str, ...]:
    if is_scored.all():
        return ()
    reason = next((refit.prediction_error for refit in refits if refit.prediction_error), "A prediction was NaN.")
    summary = f"{(~is_scored).sum():,} of the {len(is_scored):,} held-out rows cannot be predicted from the other folds"
    if 1 - is_scored.mean() > _MAX_UNSCORED_FRACTION:
        raise ValueError(f"{summary}. {reason} Merge rare levels, or leave that column out.")
    return (f"{summary}, and have no score. {reason}",)


def _aggregate_folds(
    spec: RefitSpec,
    splits: list[FoldSplit],
    refits: list[FoldResult],
    is_scored: np.ndarray,
    groups: np.ndarray | None,
    settings: FoldSettings,
    notes: tuple[str, ...],
) -> CrossValidation:
    rows = np.concatenate([split.test_indices for split in splits])
    fold_sizes = [len(split.test_indices) for split in splits]
    values = np.where(is_scored[:, None], np.concatenate([refit.held_out_scores for refit in refits]), np.nan)
    loss_name = "loss" if settings.loss else "zero-one loss" if spec.classes else "squared error"
    names = SCORE_NAMES if spec.is_supervised else SCORE_NAMES[1:]
    pointwise = pd.DataFrame(values, spec.factory_call.inputs.index[rows], SCORE_NAMES)[names]
    pointwise.insert(0, "fold", np.repeat(np.arange(len(splits)), fold_sizes))

    # A row that is held out in several folds counts as one observation in the standard error.
    cluster_codes = (rows if groups is None else groups[rows])[is_scored]
    columns = [pointwise[name].to_numpy()[is_scored] for name in names]
    table = pd.DataFrame(
        [(column.mean(), compute_clustered_se(column, cluster_codes)) for column in columns], names, ["mean", "se"]
    )
    if settings.should_score_training:
        table["train"] = pd.Series(np.mean([refit.training_scores for refit in refits], axis=0), SCORE_NAMES)
    folds = pointwise.groupby("fold").mean().assign(method=[refit.method for refit in refits])
    folds["ok"] = [refit.verdict.ok for refit in refits]
    folds.insert(0, "rows", fold_sizes)

    failed_folds = [j for j, refit in enumerate(refits) if not refit.verdict.ok]
    reasons = [
        f"{len(failed_folds)} of the {len(splits)} folds' fits cannot be trusted. In fold {j}: "
        + " ".join(refits[j].verdict.reasons)
        for j in failed_folds[:1]
    ]
    has_loss = "loss" in names
    title = f"Cross-validation ({spec.model_name}, {len(splits):,} folds): means over {is_scored.sum():,} held-out rows"
    if has_loss and not settings.loss:
        title += f", with the {loss_name} of {spec.outcome_label} as loss"
    if has_loss and spec.censoring is not None:
        title += ". A censored row has its smallest possible loss"
    verdicts = tuple(refit.verdict for refit in refits)
    pointwise = pointwise.iloc[np.argsort(rows, kind="stable")]
    return CrossValidation(
        table, pointwise, folds, verdicts, Verdict(reasons), loss_name if has_loss else None, title, notes
    )
