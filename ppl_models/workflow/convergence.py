"""Measure how the error of each inference method changes with its cost."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
import pymc as pm
from matplotlib.figure import Figure

from ppl_models.compilation.minibatch import compile_minibatch_graph
from ppl_models.core.factory_model import closed_form, get_unedited_family
from ppl_models.core.minibatches import build_full_data_model
from ppl_models.inference.dispatch import get_method, is_closed_form
from ppl_models.inference.method import MethodKind
from ppl_models.inference.methods.advi import generate_antithetic_draws
from ppl_models.inference.methods.nuts import NUTS
from ppl_models.inference.methods.stochastic_vi import STOCHASTIC_VI, build_minibatch_graph
from ppl_models.inference.model_density import build_log_density
from ppl_models.inference.validation import validate_model
from ppl_models.plots.convergence_curves import plot_error_curves
from ppl_models.plots.convergence_page import render_convergence_page, render_notebook_frame
from ppl_models.plots.convergence_records import DisplayedReference, MethodTrace
from ppl_models.plots.method_style import COLOURS, assign_label_styles
from ppl_models.results.assessment import describe_checks, describe_verdicts, run_all_checks
from ppl_models.results.fit import Fit
from ppl_models.utils.arguments import validate_sampling_settings
from ppl_models.utils.atomic_write import validate_writable_path, write_text_atomically
from ppl_models.utils.display import escape_control_characters
from ppl_models.utils.progress import report_progress, show_progress
from ppl_models.utils.threads import hold_graph_lock, limit_blas_threads
from ppl_models.workflow.convergence_history import HistoryMonitor
from ppl_models.workflow.convergence_parameters import parse_parameters, select_parameters
from ppl_models.workflow.convergence_scores import HistoryScorer
from ppl_models.workflow.method_specs import MethodsArgument, MethodSpec, parse_method_specs
from ppl_models.workflow.reference_posterior import ReferenceArgument, resolve_reference

DEFAULT_METHODS = ("metropolis", "nuts", "advi", "fullrank_advi", "laplace", "stochastic_vi")
_COLUMNS = ["method", "evaluations", "seconds", "mean_error", "sd_ratio", "phase"]


@dataclass(frozen=True, eq=False, repr=False)
class ConvergenceComparison:
    """`table` has a row per method and budget: `method`, `evaluations`, `seconds`, `mean_error`, `sd_ratio`, `phase`.

    A method's last row scores its entry in `fits`. `truth` is the reference, and `parameters` are those that the page
    displays. A notebook displays the page.
    """

    table: pd.DataFrame
    fits: dict[str, Fit]
    truth: Fit
    parameters: tuple[str, ...]
    notes: tuple[str, ...]
    _traces: list[MethodTrace]
    _reference: DisplayedReference

    def plot(self) -> Figure:
        """Plot each method's errors against evaluations and against seconds."""
        return plot_error_curves(self._traces)

    def to_html(self, path: str | Path) -> Path:
        """Write a self-contained page that animates the methods side by side, and return its path."""
        write_text_atomically(validate_writable_path(path), self._page)
        return Path(path).expanduser()

    @cached_property
    def _page(self) -> str:
        with show_progress(None), limit_blas_threads():
            report_progress("Drawing the page")
            labels = {trace.label: fit for trace, fit in zip(self._traces, self.fits.values(), strict=True)}
            assessment = [describe_verdicts(labels), *describe_checks(run_all_checks(self.truth))]
            return render_convergence_page(self._traces, self._reference, self.notes, assessment)

    def __repr__(self) -> str:
        final_rows = self.table.drop_duplicates("method", keep="last").drop(columns="phase")
        final_rows["verdict"] = ["ok" if self.fits[label].verdict.ok else "not ok" for label in final_rows["method"]]
        text = final_rows.to_string(
            index=False, float_format="{:.3g}".format, formatters={"evaluations": "{:,.0f}".format}
        )
        return escape_control_characters("\n".join(["Each method at its total cost:", text, *self.notes]))

    def _repr_html_(self) -> str:
        return render_notebook_frame(self._page, len(self._traces))


def compare_convergence(
    model: pm.Model,
    methods: MethodsArgument | None = None,
    *,
    reference: ReferenceArgument | None = None,
    parameters: str | Sequence[str] | None = None,
    draws: int = 1000,
    chains: int = 4,
    seed: int | None = None,
    progress: bool | None = None,
) -> ConvergenceComparison:
    """Run each method once, and measure its error against a reference at log-spaced budgets.

    The cost includes the mode search, warm-up and discarded runs, but not compilation.

    Args:
        methods: as for `compare_methods`. By default Metropolis, NUTS, both ADVIs, Laplace and stochastic VI.
        reference: as for `compare_methods`. By default a target's exact draws, the closed form or a long NUTS run.
        parameters: the one or two row labels of `fit.summary()` that the page displays. By default, the most dependent
            pair. The errors cover all parameters.
        draws, chains, seed, progress: as for `fit`.
    """
    validate_sampling_settings(draws, chains, seed)
    family = get_unedited_family(model)
    specs = parse_method_specs(methods, model, DEFAULT_METHODS)
    labels = parse_parameters(parameters, model)
    notes = [
        f"The model has too many parameters for {name}."
        for name in DEFAULT_METHODS
        if methods is None and name not in specs
    ]
    with show_progress(progress), limit_blas_threads():
        full_data_model = model if family else _prepare_user_model(model)
        closed_form_seconds = _time_closed_form(model, specs)
        # The reference draws must be independent of the draws of the compared methods.
        rng = np.random.default_rng(seed).spawn(1)[0]
        truth = resolve_reference(model, reference, draws=draws, chains=chains, rng=rng, progress=progress)
        if not truth.verdict.ok:
            notes.append(f"The reference failed its diagnostics. {truth.verdict.reasons[0]}")
        summary = truth.summary()
        labels = select_parameters(labels, truth, summary)
        scorer = HistoryScorer(full_data_model, truth.variables, summary, labels, int(rng.integers(2**63)))
        _precompile_methods(full_data_model, specs)

        fits, traces, rows = {}, [], []
        styled_labels = assign_label_styles(
            # "auto" has no colour of its own.
            {label: spec.method_name if spec.method_name in COLOURS else None for label, spec in specs.items()}
        )
        for label, spec in specs.items():
            monitor = HistoryMonitor()
            fits[label] = fit = spec.fit_model(
                model, draws=draws, chains=chains, seed=seed, progress=progress, monitor=monitor
            )
            seconds = monitor.elapsed_seconds if spec.method_name else fit.seconds
            states, runs = scorer.score_history(
                fit, monitor, seconds + (closed_form_seconds if fit.is_closed_form else 0)
            )
            styled_label = styled_labels[label]
            traces.append(MethodTrace(str(styled_label), styled_label.colour, states, runs, fit.verdict.ok))
            rows += [
                (label, state.evaluation_count, state.seconds, state.mean_error, state.sd_ratio, state.phase.value)
                for state in states
            ]
        displayed_reference = scorer.build_displayed_reference(truth)
    table = pd.DataFrame(rows, columns=_COLUMNS).astype({"evaluations": float})
    return ConvergenceComparison(table, fits, truth, tuple(labels), (*truth.notes, *notes), traces, displayed_reference)


def _time_closed_form(model: pm.Model, specs: Mapping[str, MethodSpec]) -> float:
    """Return the seconds that the closed form takes, if a method needs it. The model caches it for later fits."""
    start_time = perf_counter()
    if any(spec.method_name and is_closed_form(spec.method_name) for spec in specs.values()):
        closed_form(model)
    return perf_counter() - start_time


@hold_graph_lock()
def _prepare_user_model(model: pm.Model) -> pm.Model:
    """Validate `model`, and return it with all rows in place of any `pm.Minibatch`."""
    validate_model(full_data_model := build_full_data_model(model))
    return full_data_model


@hold_graph_lock()
def _precompile_methods(model: pm.Model, specs: Mapping[str, MethodSpec]) -> None:
    """Compile the functions that `specs` need, so that no method is charged for it."""
    compiled_specs = [spec for spec in specs.values() if spec.method_name and not is_closed_form(spec.method_name)]
    if not compiled_specs:
        return
    report_progress("Compiling the model")
    density = build_log_density(model)
    # This loads SciPy's Sobol' tables, which would otherwise be charged to the first method.
    generate_antithetic_draws(64, 1, np.random.default_rng(0))
    for spec in compiled_specs:
        method = get_method(str(spec.method_name))
        if precompile := (NUTS if method.kind is MethodKind.AUTOMATIC else method).precompile_functions:
            precompile(density)
        if method is STOCHASTIC_VI and (graph := build_minibatch_graph(model, spec.options.get("batch_size"))):
            compile_minibatch_graph(graph, list(density.shapes.values()), density.initial_point, density.step_scale)
