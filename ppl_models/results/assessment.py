"""Assess a fit in both respects, for a report's first lines: its computation, and its model's predictive checks."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ppl_models.core.result_records import AssessmentLine
from ppl_models.results.checks import Check

if TYPE_CHECKING:
    from ppl_models.results.fit import Fit

_MAX_CHECKED_VARIABLES = 20
_VERDICT = "Verdict on the computation"
_SCOPE = "That concerns the accuracy of the posterior, and not whether the model suits the data."


def run_all_checks(fit: Fit) -> dict[str, Check | str]:
    """Check the family's outcome, or each observed variable. A check that cannot run gives its error message."""
    checks: dict[str, Check | str] = {}
    observed_names = [str(name) for name in fit.idata.children.get("observed_data", ())]
    for name in [fit.family.observed_name] if fit.family else observed_names[:_MAX_CHECKED_VARIABLES]:
        try:
            checks[name] = fit.check(name)
        except ValueError as error:  # a custom likelihood may not support sampling
            checks[name] = str(error).partition("\n")[0]
    return checks


def assess_fit(fit: Fit, checks: Mapping[str, Check | str]) -> list[AssessmentLine]:
    text = " ".join(fit.verdict.reasons) or f'The diagnostics of "{fit.method}" passed. {_SCOPE}'
    return [AssessmentLine(_VERDICT, "ok" if fit.verdict.ok else "not ok", text), *describe_checks(checks)]


def describe_verdicts(fits: Mapping[Any, Fit]) -> AssessmentLine:
    """Summarise the verdicts of the compared `fits`, which are keyed by their labels."""
    if not (labels := [str(label).strip() for label, fit in fits.items() if not fit.verdict.ok]):
        return AssessmentLine(_VERDICT, "ok", f"Every fit passed its diagnostics. {_SCOPE}")
    outcome = "not ok" if len(labels) == len(fits) else "mixed"
    return AssessmentLine(_VERDICT, outcome, f"These fits failed their diagnostics: {', '.join(labels)}.")


def describe_checks(checks: Mapping[str, Check | str]) -> list[AssessmentLine]:
    return [
        AssessmentLine(f"Predictive check of {name}", "not run", check)
        if isinstance(check, str)
        else AssessmentLine(f"Predictive check of {check.label}", "passes" if check.ok else "fails", check.conclusion)
        for name, check in checks.items()
    ]
