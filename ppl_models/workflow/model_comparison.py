"""Compare fitted models by leave-one-out cross-validation, marginal likelihood and stacking."""

import warnings
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from matplotlib.figure import Figure

from ppl_models.core.result_records import AssessmentLine
from ppl_models.plots.method_style import get_method_label
from ppl_models.plots.models import plot_model_comparison, plot_pointwise_elpd
from ppl_models.plots.page import render_template
from ppl_models.plots.style import ReportPanel
from ppl_models.plots.tables import MODEL_COLUMNS, format_table, format_terminal_report
from ppl_models.results.assessment import describe_checks, describe_verdicts, run_all_checks
from ppl_models.results.fit import Fit
from ppl_models.utils.atomic_write import validate_writable_path, write_text_atomically
from ppl_models.utils.errors import NoClosedFormError, ParetoKWarning
from ppl_models.utils.progress import show_progress
from ppl_models.workflow.comparability import (
    ObservedResponse,
    ResponseTransform,
    compute_log_jacobians,
    extract_response,
    validate_common_measure,
)
from ppl_models.workflow.method_conclusion import ComparisonConclusion
from ppl_models.workflow.model_conclusion import EVIDENCE_KINDS, build_model_conclusion
from ppl_models.workflow.stacking import compute_stacking_weights

_TERMINAL_COLUMNS = ("elpd", "elpd_diff", "dse", "weight", "log_evidence", "log_evidence_kind", "ok")
_POINTWISE_CAPTION = (
    "Left: each row's leave-one-out log density minus the best model's; a point far below 0 is a row that the model "
    "predicts much worse. Right: each row's Pareto k; estimates above the line are unreliable. Exact terms have k = 0."
)


@dataclass(frozen=True, eq=False, repr=False)
class ModelComparison:
    """`table` has a row per model, sorted by decreasing leave-one-out elpd. Print `conclusion` for a text summary.

    `pointwise` and `pareto_k` have a row per observation and a column per model.
    """

    table: pd.DataFrame
    pointwise: pd.DataFrame
    pareto_k: pd.DataFrame
    fits: dict[Any, Fit]
    conclusion: ComparisonConclusion
    _pareto_k_threshold: float

    @property
    def best(self) -> Any:
        """The name of the model with the highest elpd. `conclusion` states whether the difference is significant."""
        return self.table.index[0]

    def plot(self) -> Figure:
        """Plot each model's elpd difference with its standard error, its log evidence, and its stacking weight."""
        return plot_model_comparison(self.table)

    def to_html(self, path: str | Path) -> Path:
        """Write the report as a self-contained HTML page, and return its path."""
        target = validate_writable_path(path)
        caption = "Higher is better. A model whose error bar includes 0 is not significantly worse than the best."
        page = render_template(
            "models.html",
            title="Models compared",
            subtitle=f"{len(self.table)} models of the same {len(self.pointwise):,} rows.",
            assessment=[describe_verdicts(self.fits), *self._describe_checks()],
            conclusion=self.conclusion,
            scores=format_table(self.table, MODEL_COLUMNS),
            meanings={column.heading: column.description for column in MODEL_COLUMNS.values()},
            panels=[
                ReportPanel("Model scores", caption, self.plot()),
                ReportPanel(
                    "Pointwise scores",
                    _POINTWISE_CAPTION,
                    plot_pointwise_elpd(self.pointwise, self.pareto_k, self._pareto_k_threshold),
                ),
            ],
            fits=[(name, fit, get_method_label(fit.method)) for name, fit in self.fits.items()],
        )
        write_text_atomically(target, page)
        return Path(path).expanduser()

    def _describe_checks(self) -> Iterator[AssessmentLine]:
        for name, fit in self.fits.items():
            for line in describe_checks(run_all_checks(fit)):
                yield line._replace(subject=f"{line.subject} under '{name}'")

    def __repr__(self) -> str:
        return format_terminal_report(
            format_table(self.table, {key: MODEL_COLUMNS[key] for key in _TERMINAL_COLUMNS}), self.conclusion
        )

    def _repr_html_(self) -> str:
        scores = format_table(self.table, MODEL_COLUMNS)
        return render_template("notebook.html", conclusion=self.conclusion, scores=scores, corner="Model")


def compare_models(
    fits: Mapping[Any, Fit],
    *,
    variable: str | None = None,
    transforms: Mapping[Any, ResponseTransform] | None = None,
    response: Any = None,
    progress: bool | None = None,
) -> ModelComparison:
    """Compare fits of the same rows by leave-one-out predictive density and by marginal likelihood.

    Args:
        fits: two or more fits, keyed by name.
        variable: the observed variable to predict, in the models that have several.
        transforms: for each fit of a transformed response, the transform function, such as `{"log": np.log}`. That
            fit's scores are then on the scale of the raw response.
        response: the raw response values, required only if every fit has a transform.
    """
    _validate_fits(fits)
    if not isinstance(transforms := transforms or {}, Mapping):
        raise ValueError('`transforms` must map fit names to functions, as in {"log": np.log}.')
    responses = {name: _call_with_error_context(name, extract_response, fit, variable) for name, fit in fits.items()}
    if variable is not None and all(fit_response.variable_name != variable for fit_response in responses.values()):
        raise ValueError(f"No fit has an observed variable {variable!r}. Leave `variable` out, or correct it.")
    jacobians = compute_log_jacobians(responses, transforms, response)

    with show_progress(progress), warnings.catch_warnings():
        warnings.simplefilter("ignore", ParetoKWarning)  # reported in `unreliable_rows`
        loo_results = {
            name: _call_with_error_context(name, fit.loo, responses[name].variable_name) for name, fit in fits.items()
        }
        log_evidences = [_compute_fit_log_evidence(fit) for fit in fits.values()]
    _validate_loo_terms(loo_results)
    pointwise_elpd = {
        name: loo.elpd_i.values + _sum_jacobian_by_row(jacobians[name], loo.n_data_points)
        for name, loo in loo_results.items()
    }
    has_mixed_measures = validate_common_measure(responses, pointwise_elpd)

    names = pd.Index(list(fits), name="model", tupleize_cols=False)
    pointwise = pd.DataFrame(np.column_stack(list(pointwise_elpd.values())), columns=names).rename_axis("row")
    pareto_k = pd.DataFrame(np.column_stack([loo.pareto_k for loo in loo_results.values()]), pointwise.index, names)
    table = _build_elpd_table(pointwise).assign(
        p=[loo.p for loo in loo_results.values()],
        pareto_k=pareto_k.max().to_numpy(),
        unreliable_rows=[int((loo.pareto_k > loo.good_k).sum()) * loo.warning for loo in loo_results.values()],
        log_evidence=[value + np.sum(jacobians[name]) for name, (value, _) in zip(fits, log_evidences, strict=True)],
        log_evidence_kind=[kind for _, kind in log_evidences],
    )
    is_incomparable = _find_incomparable_evidence(list(responses.values()))
    table.loc[is_incomparable, ["log_evidence", "log_evidence_kind"]] = np.nan
    table = table.assign(
        log_bayes_factor=_compute_log_bayes_factors(table),
        method=[fit.method for fit in fits.values()],
        ok=[fit.verdict.ok for fit in fits.values()],
    )
    order = np.argsort(-table["elpd"].to_numpy(), kind="stable")
    table, pointwise, pareto_k = table.iloc[order], pointwise.iloc[:, order], pareto_k.iloc[:, order]
    conclusion = build_model_conclusion(
        table, len(pointwise), list(names[is_incomparable]), list(transforms), has_mixed_measures=has_mixed_measures
    )
    good_k = min(loo.good_k for loo in loo_results.values())
    return ModelComparison(table, pointwise, pareto_k, {name: fits[name] for name in table.index}, conclusion, good_k)


def _validate_fits(fits: Any) -> None:
    if not isinstance(fits, Mapping) or len(fits) < 2:
        raise ValueError('Pass two or more fits by name, as in {"line": fit_1, "curve": fit_2}.')
    for name, fit in fits.items():
        if not isinstance(fit, Fit):
            type_name = "Model" if isinstance(fit, pm.Model) else type(fit).__name__
            raise ValueError(f"{name!r} is a {type_name}, not a fit. Pass ppl.fit(model).")


def _call_with_error_context(name: Hashable, function: Any, *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except ValueError as error:
        raise ValueError(f"Cannot compare {name!r}. {error}") from error


def _validate_loo_terms(loo_results: Mapping[Hashable, Any]) -> None:
    (first_name, row_count), *_ = ((name, loo.n_data_points) for name, loo in loo_results.items())
    for name, loo in loo_results.items():
        if loo.n_data_points != row_count:
            raise ValueError(
                f"The likelihood of {first_name!r} has {row_count:,} terms and that of {name!r} has "
                f"{loo.n_data_points:,}. Each needs one term for each row; a multivariate normal over all the rows "
                "has only one."
            )
        if not (is_finite := np.isfinite(loo.elpd_i.values)).all():
            raise ValueError(
                f"{name!r} has a non-finite leave-one-out log density for the row at position {is_finite.argmin()}. "
                "Give it proper priors."
            )


def _sum_jacobian_by_row(log_jacobian: np.ndarray | float, row_count: int) -> np.ndarray | float:
    """Sum `log_jacobian` within each row, because a row of a mixture's data has several values."""
    return log_jacobian.reshape(row_count, -1).sum(axis=1) if isinstance(log_jacobian, np.ndarray) else log_jacobian


def _build_elpd_table(pointwise: pd.DataFrame) -> pd.DataFrame:
    terms = pointwise.to_numpy()
    # Pairing the differences by row cancels most of their variance.
    differences = terms - terms[:, [terms.sum(axis=0).argmax()]]
    se, dse = (np.sqrt(len(terms)) * values.std(axis=0, ddof=min(1, len(terms) - 1)) for values in (terms, differences))
    columns = {"elpd": terms.sum(axis=0), "se": se, "elpd_diff": differences.sum(axis=0), "dse": dse}
    return pd.DataFrame(columns | {"weight": compute_stacking_weights(terms)}, pointwise.columns)


def _compute_fit_log_evidence(fit: Fit) -> tuple[float, str | None]:
    """Return the log evidence of `fit` and its kind. A sampler provides none, so use the closed form if it exists."""
    if fit.log_evidence_kind is None and (family := fit.intact_family):
        with suppress(NoClosedFormError):
            if (exact := family.compute_closed_form()).proper:
                return exact.log_evidence, "exact"
    return fit.log_evidence, fit.log_evidence_kind


def _find_incomparable_evidence(responses: list[ObservedResponse]) -> np.ndarray:
    """Return a mask of the fits whose marginal likelihood includes unshared data, such as a classifier's features."""
    are_all_equal = all(responses[0].has_same_other_observations(other) for other in responses)
    return np.array([bool(response.other_observations) and not are_all_equal for response in responses])


def _compute_log_bayes_factors(table: pd.DataFrame) -> pd.Series:
    """Compute log Bayes factors within one kind of log evidence: the most exact kind that two or more fits have."""
    for kind in EVIDENCE_KINDS:
        if (values := table["log_evidence"].where(table["log_evidence_kind"] == kind)).count() > 1:
            return values - values.max()
    return table["log_evidence"] * np.nan
