"""Estimate the effects that `ppl-models effects` asks for."""

from pathlib import Path
from typing import Any

from ppl_models.cli.files.names import match_names
from ppl_models.cli.options import split_comma_lists
from ppl_models.results.effects.curves import rank_columns
from ppl_models.results.effects.estimate import Estimate, concatenate_estimates
from ppl_models.results.effects.main_effects import estimate_main_effects
from ppl_models.results.fit import Fit
from ppl_models.utils.atomic_write import replace_file_atomically


def estimate_effects(
    fit: Fit,
    columns: list[str],
    assignments: dict[str, list[str]],
    by: list[str],
    scale: str,
    prob: float,
    figure_path: Path,
) -> Estimate:
    """Estimate the effects of `columns` or a contrast, and draw it. `assignments` has NAME=VALUE texts by option."""
    known_names = list(fit._create_estimator().table.frame.columns)

    def resolve_names(texts: list[str]) -> list[str]:
        names = [name for text in texts for name in ([text] if text in known_names else split_comma_lists([text]))]
        return list(match_names(names, known_names).values())

    values, baseline, fixed = (
        _parse_assignments(option, assignments[option], known_names) for option in ("--set", "--baseline", "--at")
    )
    columns, by = resolve_names(columns), resolve_names(by)
    estimator = fit._create_estimator(by=by or None, scale=scale, prob=prob)
    if values or baseline:
        if columns:
            raise ValueError("Give either columns, for their effects, or --set and --baseline, for a contrast.")
        estimate = estimator.estimate_contrast(fixed | values, fixed | baseline)
    elif columns:
        estimate = concatenate_estimates([estimator.estimate_effect(name, fixed) for name in columns])
    else:
        names = rank_columns(estimator.table, estimator.state, list(estimator.table.parse_values("--at", fixed)))
        main_effects, notes = estimate_main_effects(estimator, names, fixed)
        if main_effects is None:
            raise ValueError(" ".join(notes) or "The model has no predictors, so it has no effects.")
        estimate = main_effects
    is_curve = len(columns) == 1 and columns[0] not in (*by, *fixed) and scale == "difference"
    figure = _plot_curve(fit, columns[0], by, fixed) if is_curve else None
    with replace_file_atomically(figure_path) as temporary_path:
        (figure or estimate.plot()).savefig(temporary_path, format=figure_path.suffix[1:].lower(), dpi=130)
    return estimate


def _plot_curve(fit: Fit, column: str, by: list[str], fixed: dict[str, str]) -> Any:
    try:
        return fit.plot(column, by=by or None, fixed_values=fixed)
    except ValueError:  # too many levels or groups for curves, which the intervals can still show
        return None


def _parse_assignments(option: str, texts: list[str], known_names: list[str]) -> dict[str, str]:
    assignments = {}
    for text in texts:
        name, separator, value = (part.strip() for part in text.partition("="))
        if not (name and separator and value):
            raise ValueError(f"{option} {text!r} is not NAME=VALUE. Write, for example, {option} dose=10.")
        if (name := match_names([name], known_names)[name]) in assignments:
            raise ValueError(f"{option} sets {name!r} twice. Give it one value.")
        assignments[name] = value
    return assignments
