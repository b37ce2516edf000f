"""`validation_curve`: training and held-out scores as a function of one setting."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from inspect import signature
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ppl_models import bases, kernels
from ppl_models.core.factory_call import DATA_ARGUMENT_NAMES, FactoryCall
from ppl_models.inference.diagnostics.verdict import Verdict
from ppl_models.utils.specification_fields import count_setting_occurrences, replace_setting
from ppl_models.workflow.cross_validation import CrossValidation, emit_fold_warnings, run_folds
from ppl_models.workflow.refit_spec import RefitSpec, build_refit_spec
from ppl_models.workflow.refits import FoldSettings, LossFunction
from ppl_models.workflow.selection_display import SelectionReprMixin

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The specifications that are equivalent to `basis=None` and `kernel=None`.
_DEFAULT_SPECIFICATIONS = {"basis": bases.Polynomial(1), "kernel": kernels.RBF()}


@dataclass(frozen=True, eq=False, repr=False)
class ValidationCurve(SelectionReprMixin):
    """`table` has a row per value, and `results` has the `CrossValidation` of each value, in the same order.

    `best` is the value with the highest held-out log predictive density. For a point estimate, or if `loss` is given,
    it is the value with the lowest held-out loss.
    """

    table: pd.DataFrame
    best: Any
    results: tuple[CrossValidation, ...]
    verdict: Verdict
    title: str
    notes: tuple[str, ...]

    def plot(self) -> Figure:
        """Plot the training and held-out scores against the setting."""
        from ppl_models.plots.selection import plot_validation_curve

        return plot_validation_curve(self.table, self.results[0].loss_name)


def validation_curve(
    model: Any,
    setting: str,
    values: Iterable[Any],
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
) -> ValidationCurve:
    """Cross-validate a model at each value of a setting, on the same folds.

    The arguments not listed here are as for `cross_validate`.

    Args:
        model: a factory's model, the result of `least_squares` or `ridge`, or a function that builds one from a value.
        setting: an argument of the factory ("penalty", "components"), or of its basis or kernel ("degree",
            "length_scale"). If `model` is a function, `setting` is only the axis label.
        values: the values to try.
    """
    values = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else []
    if not isinstance(setting, str) or not values:
        raise ValueError('Name a setting and list its values, as in validation_curve(model, "degree", range(10)).')
    labels = [value if isinstance(value, Real | str) else repr(value) for value in values]
    if len(set(labels)) < len(labels):
        labels = [f"{j}: {label}" for j, label in enumerate(labels)]
    if callable(model):
        specs = [build_refit_spec(model(value), method) for value in values]
    else:
        base_spec = build_refit_spec(model, method)
        specs = [_replace_setting(base_spec, setting, value) for value in values]
    _validate_same_rows(specs, labels)

    specs_by_label = {f"With {setting} {label}, fold": spec for label, spec in zip(labels, specs, strict=True)}
    results = run_folds(
        specs_by_label, folds, groups, FoldSettings(method, draws, chains, loss, True), seed, n_jobs, progress
    )
    table = pd.DataFrame(map(_build_curve_row, results), pd.Index(labels, name=setting))
    selects_by_loss = loss is not None or not all(spec.is_bayesian for spec in specs)
    best_index = int(np.nanargmin(table["loss"] if selects_by_loss else -table["log_predictive_density"]))
    table["best"] = np.arange(len(table)) == best_index

    # Fits at values far from the best often fail their diagnostics. The table reports every failure, but only the
    # selected value affects the verdict.
    verdict = Verdict(
        [f"With {setting} {labels[best_index]}: {reason}" for reason in results[best_index].verdict.reasons]
    )
    criterion = (
        f"lowest held-out {results[0].loss_name}" if selects_by_loss else "highest held-out log predictive density"
    )
    best_label = f"{labels[best_index]:g}" if isinstance(labels[best_index], float) else labels[best_index]
    title = f"Over {len(results[0].folds):,} folds, {setting} {best_label} has the {criterion}"
    emit_fold_warnings(results[0].notes, verdict)
    return ValidationCurve(table, values[best_index], tuple(results), verdict, title, results[0].notes)


def _build_curve_row(result: CrossValidation) -> dict[str, Any]:
    row: dict[str, Any] = {}
    for name, scores in result.table.iterrows():
        row |= {f"train_{name}": scores["train"], name: scores["mean"], f"{name}_se": scores["se"]}
    return row | {"ok": result.verdict.ok}


def _replace_setting(spec: RefitSpec, setting: str, value: Any) -> RefitSpec:
    if not isinstance(spec.factory_call, FactoryCall):
        raise ValueError(
            f"Only a factory's new model has settings. Pass a function that builds a model from {setting!r}."
        )
    factory_call = replace(
        spec.factory_call,
        options=spec.factory_call.options | _build_option_override(spec.factory_call, setting, value),
    )
    factory_call.call_factory()  # raise on an invalid value before the first fit
    return replace(spec, factory_call=factory_call)


def _build_option_override(factory_call: FactoryCall, setting: str, value: Any) -> dict[str, Any]:
    declared_names = [
        p.name for p in signature(factory_call.factory).parameters.values() if p.kind is not p.VAR_KEYWORD
    ]
    parameter_names = [
        name for name in dict.fromkeys([*declared_names, *factory_call.options]) if name not in DATA_ARGUMENT_NAMES
    ]
    if setting in parameter_names:
        return {setting: value}
    specifications = {
        name: factory_call.options.get(name) or default
        for name, default in _DEFAULT_SPECIFICATIONS.items()
        if name in parameter_names
    }
    for name, specification in specifications.items():
        match_count = count_setting_occurrences(specification, setting)
        if match_count == 1:
            return {name: replace_setting(specification, setting, value)}
        if match_count > 1:
            raise ValueError(
                f"{match_count} parts of the {name} have a {setting!r}. As `model`, pass a function that "
                "builds the model from a value."
            )
    nested_hint = "".join(f", or one of the {name} {specification!r}" for name, specification in specifications.items())
    raise ValueError(
        f"{factory_call.factory.__name__} has no setting {setting!r}. "
        f"Name one of: {', '.join(parameter_names)}{nested_hint}."
    )


def _validate_same_rows(specs: list[RefitSpec], labels: list[Any]) -> None:
    first_spec = specs[0]
    for spec, label in zip(specs, labels, strict=True):
        has_same_rows = np.array_equal(spec.observed, first_spec.observed) and np.array_equal(
            spec.kept_row_mask, first_spec.kept_row_mask
        )
        if not has_same_rows or spec.classes != first_spec.classes:
            raise ValueError(
                f"The models for {labels[0]} and {label} have different rows or outcomes, so their scores cannot be "
                "compared. Give each the same complete rows and the same response."
            )
