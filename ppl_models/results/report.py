"""Collect the contents of a fit's HTML report."""

from contextlib import suppress
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from platform import python_version
from typing import TYPE_CHECKING

import pandas as pd

from ppl_models.core.outcome_model import OutcomeModel
from ppl_models.core.posterior import PosteriorState
from ppl_models.data.frames import format_list
from ppl_models.plots.fit_page import EffectSection, render_fit_page
from ppl_models.results.assessment import assess_fit, run_all_checks
from ppl_models.results.effects.curves import compute_outcome_curves, rank_columns
from ppl_models.results.effects.estimator import EffectEstimator, compute_r2
from ppl_models.results.effects.main_effects import estimate_main_effects
from ppl_models.results.effects.population import TrainingTable
from ppl_models.results.storage import validate_output_path
from ppl_models.utils.atomic_write import write_text_atomically
from ppl_models.utils.progress import report_progress, show_progress
from ppl_models.utils.threads import limit_blas_threads

if TYPE_CHECKING:
    from ppl_models.results.checks import Check
    from ppl_models.results.fit import Fit

_MAX_CURVES = 4
_LIBRARY_NAMES = ("ppl-models", "pymc", "pytensor", "nutpie", "arviz", "numpy", "scipy", "pandas")


def write_fit_report(
    fit: Fit,
    path: str | PathLike[str],
    checks: dict[str, Check | str] | None = None,
    columns: pd.DataFrame | None = None,
    source: str = "",
) -> Path:
    """`checks` are the fit's, if the caller has run them. `columns` and `source` describe a data file."""
    target = validate_output_path(path)
    with show_progress(None), limit_blas_threads():
        checks = run_all_checks(fit) if checks is None else checks
        outcome_model = fit._fitted_model.find_outcome_model()
        page = render_fit_page(
            fit,
            assessment=assess_fit(fit, checks),
            model_lines=[*_describe_arguments(fit), *fit._fitted_model.describe_model()],
            effects=None if outcome_model is None else _collect_effects(outcome_model, fit.belief),
            checks=[check for check in checks.values() if not isinstance(check, str)],
            versions={"Python": python_version()} | {name: version(name) for name in _LIBRARY_NAMES},
            columns=columns,
            source=source,
        )
    write_text_atomically(target, page)
    return Path(path).expanduser()


def _describe_arguments(fit: Fit) -> list[str]:
    """Return the formula and the other text arguments of the factory's call or, for a loaded fit, its columns."""
    options = getattr(getattr(fit.model, "ppl_recipe", None), "options", {})
    if lines := [f"{'formula' if k == 'X' else k}: {value}" for k, value in options.items() if isinstance(value, str)]:
        return [*lines, ""]
    inputs = fit.family.get_training_inputs() if fit.family else None
    return [] if inputs is None or inputs.columns.empty else [f"columns: {format_list(list(inputs.columns), 30)}", ""]


def _collect_effects(model: OutcomeModel, state: PosteriorState) -> EffectSection:
    table, curves, r2 = TrainingTable(model), [], None
    names = rank_columns(table, state, [])
    estimate, notes = estimate_main_effects(EffectEstimator(table, state), names)
    for name in names[:_MAX_CURVES]:
        report_progress("Drawing the report")
        with suppress(ValueError):  # the column has too many levels for a figure, or the model rejects its grid
            curves.append(compute_outcome_curves(table, state, name, None, None))
    with suppress(ValueError):  # a custom likelihood may not support sampling
        r2 = None if table.frame.columns.empty else compute_r2(model, state).table
    if estimate is None:
        return EffectSection("", None, notes, curves, r2)
    return EffectSection(estimate.title, estimate.table, list(estimate.notes), curves, r2)
