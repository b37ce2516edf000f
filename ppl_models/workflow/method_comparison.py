"""Fit one model by several inference methods, and score each against a reference posterior."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Literal

import numpy as np
import pandas as pd
import pymc as pm
from matplotlib.figure import Figure

from ppl_models.core.factory_model import closed_form, get_unedited_family
from ppl_models.core.minibatches import build_full_data_model
from ppl_models.core.posterior import ClosedForm
from ppl_models.core.target_model import get_unedited_target
from ppl_models.inference.dispatch import METHODS, get_method
from ppl_models.inference.method import InferenceMethod, MethodKind
from ppl_models.inference.model_density import build_log_density, count_parameters
from ppl_models.inference.validation import validate_model
from ppl_models.plots import comparison_page
from ppl_models.plots.page import render_template
from ppl_models.plots.tables import format_method_scores, format_terminal_report
from ppl_models.results.assessment import describe_checks, describe_verdicts
from ppl_models.utils.arguments import validate_sampling_settings
from ppl_models.utils.atomic_write import validate_writable_path, write_text_atomically
from ppl_models.utils.errors import NoClosedFormError
from ppl_models.utils.progress import report_progress, show_progress
from ppl_models.utils.threads import hold_graph_lock, limit_blas_threads
from ppl_models.workflow.method_conclusion import ComparisonConclusion, build_method_conclusion
from ppl_models.workflow.method_results import MethodComparisonResults
from ppl_models.workflow.method_scores import compute_kl_divergences, compute_method_scores, compute_parameter_errors
from ppl_models.workflow.method_specs import MethodsArgument, parse_method_specs
from ppl_models.workflow.reference_posterior import (
    ReferenceArgument,
    get_reference_kind,
    parse_reference,
    resolve_reference,
)

DEFAULT_METHODS = tuple(name for name, method in METHODS.items() if method.is_compared_by_default)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(MethodComparisonResults):
    """`table` has a row, and `fits` an entry, for each method's label. `truth` is the reference posterior, as a `Fit`.

    `errors` has a row per method and parameter: `mean_error`, signed and in posterior sds, and `sd_ratio`. `summary` is
    the summary table of `truth`.
    """

    @property
    def conclusion(self) -> ComparisonConclusion:
        """A printable summary: which methods can be trusted, the errors of the others, and which method to use."""
        return build_method_conclusion(self)

    def plot(
        self, parameters: str | Sequence[str] | None = None, *, kind: Literal["marginal", "joint"] = "marginal"
    ) -> Figure:
        """Plot each method's posterior over the reference posterior.

        Args:
            parameters: rows of `summary`, or whole variables. By default, those with the largest errors.
            kind: "marginal" for the density of each parameter, or "joint" for the credible regions of two.
        """
        return comparison_page.plot_comparison(self, parameters, kind)

    def to_html(self, path: str | Path, *, columns: pd.DataFrame | None = None, source: str = "") -> Path:
        """Write the report as a self-contained HTML page, and return its path.

        `columns` is a table of text that describes how a data file was parsed. It is appended with the caption
        `source`.
        """
        target = validate_writable_path(path)
        with show_progress(None), limit_blas_threads():
            report_progress("Drawing the report")
            fits = {label: self.fits[key] for key, label in self.labels.items()}
            assessment = [describe_verdicts(fits), *describe_checks(self.checks)]
            write_text_atomically(target, comparison_page.render_comparison_page(self, assessment, columns, source))
        return Path(path).expanduser()

    def __repr__(self) -> str:
        return format_terminal_report(format_method_scores(self.table, self.labels, brief=True), self.conclusion)

    def _repr_html_(self) -> str:
        return render_template(
            "notebook.html",
            conclusion=self.conclusion,
            scores=format_method_scores(self.table, self.labels),
            corner="Method",
        )


def compare_methods(
    model: pm.Model,
    methods: MethodsArgument | None = None,
    *,
    reference: ReferenceArgument | None = None,
    draws: int = 1000,
    chains: int = 4,
    seed: int | None = None,
    progress: bool | None = None,
) -> Comparison:
    """Fit a model by each method, by default NUTS, both ADVIs and Laplace, and measure its error against a reference.

    The table's `seconds` exclude the single compilation that all methods share.

    Args:
        methods: a list, or a dict by label. Each entry is a method of `fit`, a `(name, options)` pair, or a function
            of (model, seed) that returns a `Fit`, a `DataTree` or a dict of draws.
        reference: a `Fit`, a `DataTree` or a dict of exact draws. By default, the exact distribution of one of
            `ppl.targets`, the closed form, or a long NUTS run.
        draws, chains, seed, progress: as for `fit`.
    """
    validate_sampling_settings(draws, chains, seed)
    specs, notes = parse_method_specs(methods, model, DEFAULT_METHODS), []
    if methods is None and (omitted_names := [name for name in DEFAULT_METHODS if name not in specs]):
        notes += [f"{count_parameters(model):,} parameters are too many for {name}." for name in omitted_names]
    supplied_reference = None if reference is None else parse_reference(model, reference)
    built_in_methods = [get_method(spec.method_name) for spec in specs.values() if spec.method_name]

    with show_progress(progress), limit_blas_threads():
        start_time = perf_counter()
        exact = _find_closed_form(model, built_in_methods)
        # The model caches its closed form, so this time is missing from the exact fit's `seconds`.
        closed_form_seconds = perf_counter() - start_time
        if exact is None or any(m.kind not in (MethodKind.CLOSED_FORM, MethodKind.AUTOMATIC) for m in built_in_methods):
            _compile_shared_functions(model, built_in_methods)
        fits = {
            label: spec.fit_model(model, draws=draws, chains=chains, seed=seed, progress=progress)
            for label, spec in specs.items()
        }
        # The reference draws must be independent of the draws of the compared methods.
        rng = np.random.default_rng(seed).spawn(1)[0]
        truth = resolve_reference(model, supplied_reference, draws=draws, chains=chains, rng=rng, progress=progress)
        if not truth.verdict.ok:
            notes.append(f"The reference run failed its diagnostics. {truth.verdict.reasons[0]}")
        report_progress("Scoring the methods")
        if target := get_unedited_target(model):
            exact = target.distribution
        summary = truth.summary()
        errors = {label: compute_parameter_errors(fit, truth.variables, summary) for label, fit in fits.items()}
        rows = {
            label: compute_method_scores(fit, errors[label], fit.seconds + closed_form_seconds * fit.is_closed_form)
            | compute_kl_divergences(model, fit, exact, rng)
            for label, fit in fits.items()
        }
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("method")
    table["truth"] = get_reference_kind(truth, is_supplied=reference is not None)
    return Comparison(table, pd.concat(errors, names=["method"]), fits, truth, summary, (*truth.notes, *notes), specs)


def _find_closed_form(model: pm.Model, methods: Collection[InferenceMethod]) -> ClosedForm | None:
    """Return the closed form of `model`. If it has none, raise only if one of `methods` requires it."""
    try:
        return closed_form(model)
    except NoClosedFormError:
        if any(method.kind is MethodKind.CLOSED_FORM for method in methods):
            raise
        return None


@hold_graph_lock()
def _compile_shared_functions(model: pm.Model, methods: Collection[InferenceMethod]) -> None:
    """Compile the log density and the loops of `methods` now, to exclude that from every method's time."""
    if get_unedited_family(model) is None:
        validate_model(model := build_full_data_model(model))
    if methods:
        report_progress("Compiling the model")
        density = build_log_density(model)
        for method in methods:
            if method.precompile_functions:
                method.precompile_functions(density)
