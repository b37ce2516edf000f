"""The text conclusion of a comparison of inference methods."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from ppl_models.inference.diagnostics.accuracy import MEAN_ERROR_TOLERANCE, SD_RATIO_TOLERANCE, normalise_errors
from ppl_models.results.attempts import build_rerun_notes
from ppl_models.results.fit import Fit
from ppl_models.results.supplied_draws import CUSTOM_METHOD
from ppl_models.workflow.method_results import MethodComparisonResults
from ppl_models.workflow.method_scores import has_uniform_weights
from ppl_models.workflow.reference_posterior import LONG_RUN_KIND

_KL_TOLERANCE = 0.05  # in nats; about the KL divergence caused by a mean error of 0.3 sd
_MAX_SLIGHT_ERROR_RATIO = 2  # an error of up to this multiple of the tolerance is reported as slight
_MAX_LISTED_NAMES = 5
_PARETO_K_WARNING_LEVEL = 0.7
_ACCURACY_CRITERION = (
    f"A method is accurate if every mean is within {MEAN_ERROR_TOLERANCE} sd of the reference mean, and every sd is "
    f"{SD_RATIO_TOLERANCE} to {1 / SD_RATIO_TOLERANCE:g} times the reference sd."
)


@dataclass(frozen=True)
class ComparisonFinding:
    """The assessment of one method or model. `text` continues a sentence that begins with `name`."""

    name: str
    standing: Literal["trusted", "rough", "doubtful", "wrong", "point"]
    text: str


@dataclass(frozen=True)
class ComparisonConclusion:
    headline: str
    advice: str
    findings: tuple[ComparisonFinding, ...]
    remarks: tuple[str, ...]

    def __str__(self) -> str:
        findings = "\n".join(f"- {finding.name} {finding.text}" for finding in self.findings)
        return "\n\n".join([f"{self.headline} {self.advice}", findings, *self.remarks])


def build_method_conclusion(results: MethodComparisonResults) -> ComparisonConclusion:
    """Build the conclusion. A method is trusted if its verdict is ok and it is within tolerance of the reference."""
    findings = {
        method: _add_rerun_notes(_build_method_finding(results, method), fit) for method, fit in results.fits.items()
    }
    trusted = [method for method, finding in findings.items() if finding.standing == "trusted"]
    remarks = (
        _ACCURACY_CRITERION,
        *results.notes,
        *_explain_pareto_k(results, findings),
        *_describe_predictive_checks(results),
    )
    return ComparisonConclusion(
        _format_headline(results, findings), _format_advice(results, trusted), tuple(findings.values()), remarks
    )


def _format_headline(results: MethodComparisonResults, findings: dict[str, ComparisonFinding]) -> str:
    if not results.truth.verdict.ok:
        return "No method can be validated, because the reference run failed its diagnostics."
    trusted = [finding.name for finding in findings.values() if finding.standing == "trusted"]
    inaccurate = [finding.name for finding in findings.values() if finding.standing == "wrong"]
    slightly_inaccurate = [finding.name for finding in findings.values() if finding.standing == "rough"]
    caveats = (
        f" {join_names(slightly_inaccurate)} {'is' if len(slightly_inaccurate) == 1 else 'are'} slightly inaccurate."
        if slightly_inaccurate
        else ""
    )
    if inconclusive := [finding.name for finding in findings.values() if finding.standing == "doubtful"]:
        caveats += f" The results for {join_names(inconclusive)} are inconclusive."
    if not trusted:
        return (
            f"No method here gives a posterior that can be {'fully ' if slightly_inaccurate else ''}trusted.{caveats}"
        )
    exceptions = f"; {join_names(inaccurate)} cannot" if inaccurate else ""
    return f"{join_names(trusted)} can be trusted on this model{exceptions}.{caveats}"


def _format_advice(results: MethodComparisonResults, trusted: list[str]) -> str:
    if not results.truth.verdict.ok:
        return "Fix the reference run first: the errors below are measured relative to it."
    seconds = results.table.loc[trusted, "seconds"]
    fastest = seconds.idxmin() if trusted else None
    if results.truth.is_closed_form:
        advice = 'Use "exact", the default for this model, which has no error.'
        if general_methods := [method for method in trusted if not results.fits[method].is_closed_form]:
            fastest = seconds[general_methods].idxmin()
            advice += f' Of the general methods, use "{fastest}": it is the fastest trusted one.'
        return advice
    if fastest is None and results.table["truth"].iloc[0] != LONG_RUN_KIND:
        return "Try more `draws`, other methods or options, or a reparameterisation of the model."
    if fastest is None:
        return (
            f'Use "nuts" with {results.truth.idata["posterior"].sizes["draw"]:,} draws per chain, '
            "as in the reference run."
        )
    return f'Use "{fastest}": it is the fastest trusted method, at {seconds[fastest]:.2g} s.'


def _add_rerun_notes(finding: ComparisonFinding, fit: Fit) -> ComparisonFinding:
    return replace(finding, text=" ".join([finding.text, *build_rerun_notes(fit._result)]))


def _describe_method_run(results: MethodComparisonResults, label: str) -> str:
    """Name the method that ran and its options, unless `label` already does."""
    spec, method_name = results._specs[label], results.fits[label].method
    if method_name == CUSTOM_METHOD or (
        label.lower() == spec.default_label.lower() and method_name == spec.method_name
    ):
        return ""
    return f'ran "{method_name}"{f" with {spec.format_options()}" if spec.options else ""}, and '


def _build_method_finding(results: MethodComparisonResults, method: str) -> ComparisonFinding:
    fit, errors, name = results.fits[method], results.errors_of(method), str(results.labels[method])
    prefix = _describe_method_run(results, method)
    reason = fit.verdict.reasons[0] if fit.verdict.reasons else ""
    if errors.empty:
        return ComparisonFinding(
            name, "doubtful", f"{prefix}cannot be scored: no parameter has a finite, positive sd. {reason}"
        )
    normalised_errors = normalise_errors(errors)
    mean_error, sd_ratio = (
        errors[column].iloc[[normalised_errors[column].argmax()]] for column in ("mean_error", "sd_ratio")
    )
    if fit.is_point_estimate:
        text = (
            "is a point estimate, with no uncertainty. Its largest distance from the reference mean is "
            f"{abs(mean_error.item()):.2f} sd, for {mean_error.index[0]}. {reason}"
        )
        return ComparisonFinding(name, "point", text.strip())
    max_error = float(normalised_errors.max(axis=None))
    if fit.is_closed_form and (results.truth.is_closed_form or max_error <= 1):
        return ComparisonFinding(name, "trusted", f"{prefix}is the closed-form posterior.")

    kl_text = _describe_kl_decomposition(results.table.loc[method], fit, exceeds_tolerance=max_error > 1)
    if max_error <= 1:
        text = f"{prefix}is accurate: every mean is within {max(abs(mean_error.item()), 0.01):.2f} sd of the reference"
        text += (
            f", and every sd within {max(abs(sd_ratio.item() - 1), 0.01):.0%}." if np.isfinite(sd_ratio.item()) else "."
        )
        if not fit.verdict.ok:
            return ComparisonFinding(name, "doubtful", f"{text}{kl_text} But its verdict is not ok. {reason}")
        return ComparisonFinding(name, "trusted" if results.truth.verdict.ok else "doubtful", text + kl_text)

    error_descriptions = []
    if normalised_errors["sd_ratio"].max() > 1:
        ratio_text = f"only {sd_ratio.item():.0%} of" if 0.01 <= sd_ratio.item() < 1 else f"{sd_ratio.item():.2g} times"
        error_descriptions.append(f"its sd for {sd_ratio.index[0]} is {ratio_text} the reference sd")
    if normalised_errors["mean_error"].max() > 1:
        direction = "high" if mean_error.item() > 0 else "low"
        error_descriptions.append(
            f"its mean for {mean_error.index[0]} is {abs(mean_error.item()):.2f} sd too {direction}"
        )
    inaccurate_count = int((normalised_errors.max(axis=1) > 1).sum())
    count_text = f" on {inaccurate_count:,} of {len(errors):,} parameters" if len(errors) > 1 else ""
    is_slight = fit.verdict.ok and max_error <= _MAX_SLIGHT_ERROR_RATIO
    text = (
        f"{prefix}is {'slightly ' if is_slight else ''}inaccurate{count_text}: "
        f"{'at worst, ' if inaccurate_count > 1 else ''}{' and '.join(error_descriptions)}.{kl_text}"
    )
    if fit.verdict.ok:
        text += " Its verdict was ok, so only this comparison detects the error."
    elif not (fit.approximation and fit.approximation.converged):
        text += f" {reason}"
    return ComparisonFinding(name, "rough" if is_slight else "wrong", text)


def _describe_kl_decomposition(row: pd.Series, fit: Fit, *, exceeds_tolerance: bool) -> str:
    """Describe how the KL divergence of VI divides between the optimiser and the Gaussian variational family."""
    optimiser_kl, family_kl = row["kl_optimiser"], row["kl_family"]
    if np.isnan(optimiser_kl):
        return ""
    family_name = (
        "independent Gaussians" if fit.approximation and fit.approximation.gaussian.is_diagonal else "a Gaussian"
    )
    family_text = f"the variational family is too restrictive, as {family_name} cannot represent the posterior"
    family_kl_text = "" if np.isnan(family_kl) else f" ({family_kl:.2f} nats)"
    if optimiser_kl > max(_KL_TOLERANCE, 0.1 * np.nan_to_num(family_kl)):
        suffix = f"; in addition, {family_text}{family_kl_text}" if family_kl > _KL_TOLERANCE else ""
        outcome = "stopped early" if fit.approximation and fit.approximation.converged else "did not converge"
        return f" The optimiser {outcome}, which cost {optimiser_kl:.2f} nats of KL{suffix}."
    if exceeds_tolerance:
        return (
            f" The optimiser did not stop early (optimisation gap of {optimiser_kl:.2f} nats of KL): "
            f"{family_text}{family_kl_text}."
        )
    family_clause = "" if np.isnan(family_kl) else f", and the variational family cost {family_kl:.2f}"
    return f" Stopping early cost {optimiser_kl:.2f} nats of KL{family_clause}."


def _explain_pareto_k(results: MethodComparisonResults, findings: dict[str, ComparisonFinding]) -> Iterator[str]:
    """Explain each Pareto k that the table omits, or that is low although the approximation is inaccurate."""
    if names := [findings[label].name for label, fit in results.fits.items() if has_uniform_weights(fit)]:
        yield (
            f"Pareto k is omitted for {join_names(names)}: the importance weights are nearly equal, so the shape of "
            "their tail is meaningless."
        )
    if names := [
        finding.name
        for label, finding in findings.items()
        if finding.standing == "wrong"
        and (results.table.loc[label, "pareto_k"] < _PARETO_K_WARNING_LEVEL or has_uniform_weights(results.fits[label]))
    ]:
        yield (
            f"The importance weights give no warning for {join_names(names)}, despite the errors: weights at an "
            "approximation's own draws cannot detect mass where it has no draws."
        )


def _describe_predictive_checks(results: MethodComparisonResults) -> Iterator[str]:
    for name, check in results.checks.items():
        if isinstance(check, str):
            yield f"No predictive check was computed for {name}: {check}"
        elif not check.ok:
            yield (
                f"The model fails its predictive check of {check.label}, which no inference method can correct. "
                f"{check.conclusion}"
            )
        else:
            yield f"The model passes its predictive check of {check.label}."


def join_names(names: Sequence[str]) -> str:
    if len(names) > _MAX_LISTED_NAMES + 2:
        names = [*names[:_MAX_LISTED_NAMES], f"{len(names) - _MAX_LISTED_NAMES} more"]
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]
