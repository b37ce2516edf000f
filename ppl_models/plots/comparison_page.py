"""Select the figures and tables of a method comparison, and render them as an HTML page."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ppl_models.core.flattening import build_parameter_labels, select_summary_draws
from ppl_models.core.result_records import AssessmentLine, PredictiveCheckRecord
from ppl_models.data.frames import format_list
from ppl_models.inference.diagnostics.accuracy import (
    MEAN_ERROR_TOLERANCE,
    SD_RATIO_TOLERANCE,
    has_scale,
    normalise_errors,
)
from ppl_models.plots import families
from ppl_models.plots.checks import build_check_sections
from ppl_models.plots.convergence import plot_chains, plot_elbo
from ppl_models.plots.fit_protocol import FitProtocol
from ppl_models.plots.method_style import REFERENCE_LABEL
from ppl_models.plots.page import render_template
from ppl_models.plots.posteriors import (
    MAX_LABELLED_PARAMETERS,
    plot_joint_contours,
    plot_marginals,
    plot_parameter_errors,
)
from ppl_models.plots.style import ReportPanel
from ppl_models.plots.tables import METHOD_COLUMNS, format_method_scores, format_summary_table
from ppl_models.utils.arrays import Array, Matrix

_MAX_MARGINALS, _CONTOUR_CANDIDATE_COUNT, _MAX_TRACE_PARAMETERS, _MAX_SUMMARY_ROWS = 12, 3, 3, 500  # parameters
_MAX_CHOSEN_MARGINALS = 40


class ComparisonRecord(Protocol):
    """The members of `ppl.Comparison` that the page uses."""

    @property
    def table(self) -> pd.DataFrame: ...
    @property
    def errors(self) -> pd.DataFrame: ...
    @property
    def summary(self) -> pd.DataFrame: ...
    @property
    def fits(self) -> Mapping[str, FitProtocol]: ...
    @property
    def labels(self) -> Mapping[str, str]: ...
    @property
    def truth(self) -> FitProtocol: ...
    @property
    def checks(self) -> Mapping[str, PredictiveCheckRecord | str]: ...
    @property
    def conclusion(self) -> object: ...
    def errors_of(self, method: str) -> pd.DataFrame: ...


def render_comparison_page(
    comparison: ComparisonRecord, assessment: Sequence[AssessmentLine], columns: pd.DataFrame | None, source: str
) -> str:
    summary, family = comparison.summary, comparison.truth.family
    size_text = f"{len(summary):,} parameter{'' if len(summary) == 1 else 's'}"
    title = "A PyMC model"
    if family:
        title = family.name[0].upper() + family.name[1:] + (f": {family.outcome_label}" if family.is_supervised else "")
        size_text = f"{len(family.observed):,} row{'' if len(family.observed) == 1 else 's'}, {size_text}"
    checks = [check for check in comparison.checks.values() if not isinstance(check, str)]
    summary_caption = "Each parameter's mean, sd, median and central 95% interval, in the data's own units."
    if len(summary) > _MAX_SUMMARY_ROWS:
        summary_caption += f" These are the first {_MAX_SUMMARY_ROWS} of {len(summary):,} parameters."
    return render_template(
        "comparison.html",
        title=title,
        assessment=assessment,
        columns=columns,
        source=source,
        subtitle=f"Inference methods compared with the reference posterior. {size_text}.",
        conclusion=comparison.conclusion,
        scores=format_method_scores(comparison.table, comparison.labels),
        meanings={column.heading: column.description for column in METHOD_COLUMNS.values()},
        reasons=[(label, text) for label, fit in _label_fits(comparison).items() for text in fit.verdict.reasons],
        panels=_iter_comparison_panels(comparison),
        checks=build_check_sections(checks, "the reference posterior"),
        summary=format_summary_table(summary.head(_MAX_SUMMARY_ROWS)),
        summary_caption=summary_caption,
    )


def plot_comparison(comparison: ComparisonRecord, parameters: str | Sequence[str] | None, kind: str) -> Figure:
    """Plot the marginal or joint distribution of `parameters` or, by default, of those with the largest errors."""
    if kind not in ("marginal", "joint"):
        raise ValueError(f'`kind` is {kind!r}. Pass "marginal" or "joint".')
    if comparison.errors.empty:
        raise ValueError("No parameter has a finite, positive sd, so there is no density to plot.")
    if parameters is None:
        if kind == "marginal":
            return _build_marginals_panel(comparison).figure
        if panel := next(_iter_contour_panels(comparison), None):
            return panel.figure
        raise ValueError('A joint plot needs two parameters that vary separately. Pass kind="marginal".')
    indices = _find_parameter_indices(comparison, parameters)
    if kind == "marginal":
        if len(indices) > _MAX_CHOSEN_MARGINALS:
            raise ValueError(f"`parameters` selects {len(indices):,} parameters. Pass at most {_MAX_CHOSEN_MARGINALS}.")
        return plot_marginals(*_collect_parameter_draws(comparison, indices))
    if len(indices) != 2:
        raise ValueError(f"A joint plot needs 2 parameters, and `parameters` selects {len(indices):,}. Pass two.")
    return plot_joint_contours(*_collect_parameter_draws(comparison, indices))


def _find_parameter_indices(comparison: ComparisonRecord, parameters: str | Sequence[str]) -> np.ndarray:
    """Return the summary's row indices for `parameters`, which are row labels or the names of whole variables."""
    index, posterior = comparison.summary.index, comparison.truth.idata["posterior"].to_dataset()
    scored_indices = {index[row]: int(row) for row in np.flatnonzero(has_scale(comparison.summary))}
    remedy = f"Choose from the parameters that vary in `summary`: {format_list(list(scored_indices), 10)}."
    rows = []
    for name in parameters if isinstance(parameters, Iterable) and not isinstance(parameters, str) else [parameters]:
        is_variable = isinstance(name, str) and name in comparison.truth.variables
        labels = build_parameter_labels(posterior, [name]) if is_variable else [str(name)]
        if not (found_rows := [scored_indices[label] for label in labels if label in scored_indices]):
            raise ValueError(f"`parameters` includes {name!r}. {remedy}")
        rows += found_rows
    if not rows:
        raise ValueError(f"`parameters` is empty. {remedy}")
    return np.array(list(dict.fromkeys(rows)))


def _label_fits(comparison: ComparisonRecord) -> dict[str, FitProtocol]:
    """Key the fits by their display labels, which carry their plot styles."""
    return {label: comparison.fits[key] for key, label in comparison.labels.items()}


def _build_marginals_panel(comparison: ComparisonRecord) -> ReportPanel:
    ranked_indices = _rank_parameters_by_error(comparison)
    plotted_indices = (
        np.sort(ranked_indices) if len(ranked_indices) <= _MAX_MARGINALS else ranked_indices[: _MAX_MARGINALS // 2]
    )
    caption = "Each method's posterior over the reference posterior (Truth). A taller, narrower curve is overconfident."
    if len(plotted_indices) < len(ranked_indices):
        caption += (
            f" Of the {len(comparison.summary):,} parameters, "
            f"these are the {len(plotted_indices)} with the largest errors."
        )
    return ReportPanel("Marginals", caption, plot_marginals(*_collect_parameter_draws(comparison, plotted_indices)))


def _iter_comparison_panels(comparison: ComparisonRecord) -> Iterator[ReportPanel]:
    if not comparison.errors.empty:
        yield _build_marginals_panel(comparison)
        yield from _iter_error_panels(comparison)
        yield from _iter_contour_panels(comparison)
    yield from _iter_convergence_panels(comparison)
    # Supplied draws that omit a free variable have no family, and cannot predict.
    predicting_fits = {label: fit for label, fit in _label_fits(comparison).items() if fit.family}
    yield from families.iter_panels({REFERENCE_LABEL: comparison.truth, **predicting_fits})


def _iter_error_panels(comparison: ComparisonRecord) -> Iterator[ReportPanel]:
    errors = {label: comparison.errors_of(key) for key, label in comparison.labels.items()}
    parameter_count = len(comparison.errors) // len(errors)
    if parameter_count > 1:
        caption = "The error of each method on every parameter."
        if parameter_count > MAX_LABELLED_PARAMETERS:
            caption += f" Each strip has a point for each of the {parameter_count:,} parameters, in the model's order."
        yield ReportPanel(
            "All parameters", caption, plot_parameter_errors(errors, MEAN_ERROR_TOLERANCE, SD_RATIO_TOLERANCE)
        )


def _iter_contour_panels(comparison: ComparisonRecord) -> Iterator[ReportPanel]:
    """Yield a joint plot of the most correlated pair that includes one of the parameters with the largest errors.

    Perfectly correlated pairs are excluded.
    """
    ranked_indices = _rank_parameters_by_error(comparison)
    draws = _pool_chains(comparison, comparison.truth, ranked_indices)
    with np.errstate(all="ignore"):
        draws = (draws - draws.mean(axis=0)) / draws.std(axis=0)
        correlation = draws[:, :_CONTOUR_CANDIDATE_COUNT].T @ draws / len(draws)
    abs_correlation = np.where(np.abs(correlation) < 1 - 1e-11, np.abs(correlation), -1)
    if abs_correlation.max() >= 0:
        pair = np.unravel_index(abs_correlation.argmax(), abs_correlation.shape)
        caption = (
            "One of the parameters with the largest errors, against the one most correlated with it "
            f"({correlation[pair]:z.2f})."
        )
        if any(fit.approximation and fit.approximation.gaussian.is_diagonal for fit in comparison.fits.values()):
            caption += " A mean-field approximation has no correlations among the model's free variables."
        yield ReportPanel(
            "Two parameters together",
            caption,
            plot_joint_contours(*_collect_parameter_draws(comparison, np.sort(ranked_indices[list(pair)]))),
        )


def _iter_convergence_panels(comparison: ComparisonRecord) -> Iterator[ReportPanel]:
    fits = _label_fits(comparison)
    approximations = {label: fit.approximation for label, fit in fits.items() if fit.approximation}
    # Add the log number of component labellings, as the table's log evidence does.
    log_labelling_count = family.log_labelling_count if (family := comparison.truth.family) else 0.0
    if traces := {method: q.trace + log_labelling_count for method, q in approximations.items() if q.trace is not None}:
        caption = (
            "An optimiser has converged when its line is flat. Deterministic ADVI starts near the optimum, and its "
            "line jumps when it adds Monte Carlo draws. A stochastic method's line is noisy."
        )
        log_evidence = comparison.truth.log_evidence if comparison.truth.log_evidence_kind == "exact" else np.nan
        if np.isfinite(log_evidence):
            caption += " The remaining gap below the log evidence is the KL divergence."
        yield ReportPanel("The ELBO", caption, plot_elbo(traces, log_evidence))

    mcmc_fits = {label: fit for label, fit in fits.items() if "ess_bulk" in fit.verdict.measures}
    if not comparison.truth.verdict.ok and "ess_bulk" in comparison.truth.verdict.measures:
        mcmc_fits["the reference run"] = comparison.truth
    for name, fit in mcmc_fits.items():
        ess = fit.summary(comparison.truth.variables)["ess_bulk"].fillna(np.inf).to_numpy()
        lowest_ess_indices = _drop_duplicate_parameters(comparison, np.argsort(ess, kind="stable"))[
            :_MAX_TRACE_PARAMETERS
        ]
        caption = (
            "The parameters with the fewest effective draws. Chains that have mixed overlap (left, thinned), and each "
            "has a uniform rank histogram (right)."
        )
        figure = plot_chains(
            _extract_chain_draws(comparison, fit)[..., lowest_ess_indices], comparison.summary.index[lowest_ess_indices]
        )
        yield ReportPanel(f"The chains of {name}", caption, figure)


def _rank_parameters_by_error(comparison: ComparisonRecord) -> np.ndarray:
    """Return row indices of the summary, in descending order of error.

    The worst parameter of each method that exceeds the tolerance comes first, so that one inaccurate method does not
    determine the whole selection.
    """
    scored_indices = np.flatnonzero(has_scale(comparison.summary))
    errors = np.array([normalise_errors(comparison.errors_of(method)).max(axis=1) for method in comparison.fits])
    failing_errors = errors[errors.max(axis=1) > 1]
    worst_indices = failing_errors[np.argsort(-failing_errors.max(axis=1))].argmax(axis=1)
    return _drop_duplicate_parameters(
        comparison, scored_indices[np.concatenate([worst_indices, np.argsort(-errors.max(axis=0), kind="stable")])]
    )


def _drop_duplicate_parameters(comparison: ComparisonRecord, rows: np.ndarray) -> np.ndarray:
    """Remove duplicates, such as a covariance shared by all classes, from the summary indices `rows`."""
    return rows[~comparison.summary.iloc[rows][["mean", "sd", "50%"]].duplicated().to_numpy()]


def _extract_chain_draws(comparison: ComparisonRecord, fit: FitProtocol) -> Array:
    return select_summary_draws(fit.idata["posterior"].to_dataset(), comparison.truth.variables, comparison.summary)


def _pool_chains(comparison: ComparisonRecord, fit: FitProtocol, columns: np.ndarray) -> Matrix:
    return _extract_chain_draws(comparison, fit)[..., columns].reshape(-1, len(columns))


def _collect_parameter_draws(
    comparison: ComparisonRecord, columns: np.ndarray
) -> tuple[Matrix, dict[str, Matrix], list[str]]:
    draws = {label: _pool_chains(comparison, fit, columns) for label, fit in _label_fits(comparison).items()}
    return _pool_chains(comparison, comparison.truth, columns), draws, list(comparison.summary.index[columns])
