"""Select the figures and tables of one fit's report, and render them as an HTML page."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ppl_models.core.flattening import select_summary_draws
from ppl_models.core.result_records import AssessmentLine, OutcomeCurves, PredictiveCheckRecord
from ppl_models.plots import families
from ppl_models.plots.checks import build_check_sections
from ppl_models.plots.convergence import plot_chains
from ppl_models.plots.effects import plot_outcome_curves
from ppl_models.plots.fit_protocol import ReportedFit
from ppl_models.plots.page import render_template
from ppl_models.plots.style import ReportPanel
from ppl_models.plots.tables import format_estimate_table, format_summary_table

_MAX_SUMMARY_ROWS, _MAX_TRACE_PARAMETERS = 500, 3
_MEASURE_LABELS = {
    "r_hat": "Largest R-hat",
    "ess_bulk": "Smallest bulk ESS",
    "ess_tail": "Smallest tail ESS",
    "divergences": "Divergences",
    "bfmi": "Smallest BFMI",
    "acceptance": "Acceptance rate",
    "pareto_k": "Pareto k",
    "mean_error": "Estimated error of a mean, in sds",
    "sd_ratio": "Estimated ratio of an sd to the true one",
}


@dataclass(frozen=True, eq=False)
class EffectSection:
    """`table` and `r2` have the columns of an `Estimate`'s table."""

    title: str
    table: pd.DataFrame | None
    notes: list[str]
    curves: list[OutcomeCurves]
    r2: pd.DataFrame | None


def render_fit_page(
    fit: ReportedFit,
    *,
    assessment: Sequence[AssessmentLine],
    model_lines: Sequence[str],
    effects: EffectSection | None,
    checks: Sequence[PredictiveCheckRecord],
    versions: Mapping[str, str],
    columns: pd.DataFrame | None,
    source: str,
) -> str:
    summary, family = fit.summary(), fit.family
    title = (
        fit.title[0].upper() + fit.title[1:] + (f": {family.outcome_label}" if family and family.is_supervised else "")
    )
    row_text = f"{len(family.observed):,} row{'' if len(family.observed) == 1 else 's'}, " if family else ""
    shown_summary = summary.head(_MAX_SUMMARY_ROWS)
    measures = {
        label: fit.verdict.measures[key] for key, label in _MEASURE_LABELS.items() if key in fit.verdict.measures
    }
    attempts = fit.attempts.assign(
        seconds=lambda table: table["seconds"].map("{:.2g}".format),
        evaluations=lambda table: table["evaluations"].map("{:,}".format),
        ok=lambda table: table["ok"].map({True: "ok", False: "not ok"}),
    )
    return render_template(
        "fit.html",
        title=title,
        subtitle=f"{row_text}{len(summary):,} parameter{'' if len(summary) == 1 else 's'}. Method: {fit.method}.",
        assessment=assessment,
        notes=fit.notes,
        model_lines=model_lines,
        effects=effects,
        effect_table=None if effects is None or effects.table is None else format_estimate_table(effects.table),
        r2=None if effects is None or effects.r2 is None else format_estimate_table(effects.r2).iloc[0],
        panels=_iter_prediction_panels(fit, effects),
        checks=build_check_sections(checks, "the posterior"),
        summary=format_summary_table(shown_summary) if "sd" in summary else shown_summary.map("{:.6g}".format),
        parameter_count=len(summary),
        measures={label: f"{value:,.0f}" if value > 99 else f"{value:.4g}" for label, value in measures.items()},
        attempts=attempts.drop(columns="returned").rename(columns=str.capitalize).rename(columns={"Ok": "Verdict"}),
        chain_panel=_build_chain_panel(fit, summary),
        versions=versions,
        columns=columns,
        source=source,
    )


def _iter_prediction_panels(fit: ReportedFit, effects: EffectSection | None) -> Iterator[ReportPanel]:
    if effects is None:
        yield from families.iter_panels({fit.method: fit})
    for curves in effects.curves if effects else ():
        caption = "The expected outcome if every row had that value. The intervals exclude the noise of a single row."
        yield ReportPanel(f"Along {curves.column}", caption, plot_outcome_curves(curves, None))


def _build_chain_panel(fit: ReportedFit, summary: pd.DataFrame) -> ReportPanel | None:
    if "ess_bulk" not in summary or summary["ess_bulk"].isna().all():
        return None
    indices = np.argsort(summary["ess_bulk"].fillna(np.inf).to_numpy(), kind="stable")[:_MAX_TRACE_PARAMETERS]
    draws = select_summary_draws(fit.idata["posterior"].to_dataset(), fit.variables, summary)[..., indices]
    caption = "The parameters with the fewest effective draws. Chains that have mixed overlap, and have uniform ranks."
    return ReportPanel("The chains", caption, plot_chains(draws, summary.index[indices]))
