"""One table of the effects of a model's most influential columns, for reports and the command line."""

from collections.abc import Mapping
from typing import Any

from ppl_models.results.effects.estimate import Estimate, concatenate_estimates
from ppl_models.results.effects.estimator import EffectEstimator, UndefinedSlopeError
from ppl_models.utils.progress import report_progress

_MAX_COLUMNS, _MAX_LEVELS = 12, 30


def estimate_main_effects(
    estimator: EffectEstimator, ranked_names: list[str], fixed_values: Mapping[str, Any] | None = None
) -> tuple[Estimate | None, list[str]]:
    """Return the effects of the first of `ranked_names`, or `None` if none has one, and notes on the omitted ones."""
    table, estimates = estimator.table, []
    notes = [f"These are the {_MAX_COLUMNS} most influential columns."] if len(ranked_names) > _MAX_COLUMNS else []
    for index, name in enumerate(names := ranked_names[:_MAX_COLUMNS]):
        report_progress("Estimating the effects", index / len(names))
        if table.has_labels(name) and len(table.list_levels(name)) > _MAX_LEVELS:
            notes.append(f"{name!r} is left out, as it has over {_MAX_LEVELS} levels.")
            continue
        try:
            estimates.append(_estimate_column(estimator, name, dict(fixed_values or {})))
        except ValueError as error:
            notes.append(f"{name!r} is left out. {error}")
    return concatenate_estimates(estimates, notes) if estimates else None, notes


def _estimate_column(estimator: EffectEstimator, name: str, fixed_values: dict[str, Any]) -> Estimate:
    """Return the effect of the column `name` or, if it has no slope, the contrast of its quartiles."""
    try:
        return estimator.estimate_effect(name, fixed_values)
    except UndefinedSlopeError:
        low, high = estimator.table.frame[name].quantile([0.25, 0.75], interpolation="nearest")
        return estimator.estimate_contrast(fixed_values | {name: high}, fixed_values | {name: low})
