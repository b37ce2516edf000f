"""Translate a regression's failed test statistics into changes of its formula or its arguments."""

import re

import pandas as pd

from ppl_models.core.result_records import CURVATURE, SERIAL_CORRELATION, SPREAD
from ppl_models.models.common.class_statistics import CLASS_CURVATURE
from ppl_models.models.regression.likelihood import NumericLikelihood
from ppl_models.models.regression.specification import RegressionSpecification
from ppl_models.models.regression.terms.designs import SmoothDesign

_GROUP_STATISTIC_PATTERN = re.compile(r"sd of (.*) (means|sds)", re.DOTALL)
_OVERDISPERSED_NAMES = {"poisson": "negative_binomial", "binomial": "beta_binomial"}
_POSITIVE_NAMES = ("lognormal", "gamma", "weibull")


def suggest_remedies(specification: RegressionSpecification, failures: pd.DataFrame) -> list[str]:
    """`failures` are the failed rows of a check's table. The first remedy is the most likely to remove the others."""
    likelihood, remedies, shape_names = specification.likelihood, list[str](), []
    spread_name = next((name for name in ("noise_sd", "shape", "precision") if name in likelihood.parameters), None)
    for name in failures.index:
        if name.startswith((CURVATURE, CLASS_CURVATURE)):
            column = name.removeprefix(CURVATURE).removeprefix(CLASS_CURVATURE)
            remedies.insert(0, _suggest_smooth(specification, column))
        elif name.startswith(SPREAD):
            remedies.append(_suggest_modelled_spread(specification, str(spread_name), name.removeprefix(SPREAD)))
        elif name == SERIAL_CORRELATION:
            remedies.append("If adjacent rows share a subject or a site, add a group term such as (1 | subject).")
        elif name in ("strongest curvature", "agreement of neighbours"):
            remedies.append("Replace a numeric term x with a smooth, s(x).")
        elif name == "strongest interaction":
            remedies.append("Add an interaction such as a:b, or a smooth of two columns, s(a, b).")
        elif match := _GROUP_STATISTIC_PATTERN.fullmatch(name):
            remedies.append(f"Let slopes vary by group, as in (1 + x | {match[1]}).")
            if match[2] == "sds" and spread_name:
                remedies.append(f'Let the noise vary by group, with {spread_name}="~ (1 | {match[1]})".')
        else:
            shape_names.append(name)
    if shape_names:
        likelihood_remedies = _suggest_likelihoods(specification, failures.loc[shape_names])
        # A wrong distribution of counts inflates the other statistics, and otherwise a wrong mean does.
        is_first = specification.row_likelihood.is_discrete
        remedies = [*likelihood_remedies, *remedies] if is_first else [*remedies, *likelihood_remedies]
    return list(dict.fromkeys(remedies))


def _suggest_smooth(specification: RegressionSpecification, column: str) -> str:
    smooths = [design for _, design in specification.data.named_terms.values() if isinstance(design, SmoothDesign)]
    if any(column in source.expression.columns for smooth in smooths for source in smooth.inputs):
        return f"Give the smooth of {column!r} a larger basis, as in s({_quote_column(column)}, k=40)."
    return f"Add a smooth, s({_quote_column(column)}), to the formula."


def _suggest_modelled_spread(specification: RegressionSpecification, parameter: str, column: str) -> str:
    values = specification.data.build_input_frame()[column]
    term = (
        f"s({_quote_column(column)})" if values.dtype.kind == "f" and values.nunique() > 10 else _quote_column(column)
    )
    return f'Model the noise, with {parameter}="~ {term}".'


def _suggest_likelihoods(specification: RegressionSpecification, failures: pd.DataFrame) -> list[str]:
    likelihood, y = specification.likelihood, specification.data.design.y
    if not isinstance(likelihood, NumericLikelihood):
        if likelihood.name == "ordinal":
            return ['Drop the assumption of proportional odds, with likelihood="categorical".']
        return ["Add an intercept or a group term such as (1 | subject), or widen the priors."]
    is_high = failures["observed"] > failures["replicated"]
    if not likelihood.support.is_discrete:
        if likelihood.name in _POSITIVE_NAMES:
            return [_format_likelihoods([name for name in _POSITIVE_NAMES if name != likelihood.name], "its tails")]
        if likelihood.name == "beta":
            return ['Model the noise, as in precision="~ x", or add a group term such as (1 | subject).']
        remedies = []
        if y.min() >= 0 and (y == y.round()).all() and is_high.get("skewness", False):
            remedies.append(_format_likelihoods(["negative_binomial"], "counts"))
        elif y.min() > 0 and is_high.get("skewness", False):
            remedies.append(_format_likelihoods(["lognormal", "gamma"], "a skewed, positive outcome"))
        if likelihood.name == "normal" and (is_high.get("residual kurtosis", False) or not remedies):
            remedies.append(_format_likelihoods(["student_t"], "outliers"))
        return remedies or ['Model the noise, as in noise_sd="~ s(x)", or add a group term such as (1 | subject).']
    remedies = []
    if "dispersion" in is_high and not is_high["dispersion"]:
        remedies.append(
            'The counts vary less than the model allows. If they have a maximum, use likelihood="binomial".'
        )
    elif overdispersed_name := _OVERDISPERSED_NAMES.get(likelihood.name):
        remedies.append(_format_likelihoods([overdispersed_name], "overdispersion"))
    if is_high.get("share of zeros", False) and not specification.row_likelihood.has_zero_probability:
        remedies.append('For the extra zeros, add zero_probability="~ 1".')
    if remedies:
        return remedies
    parameter = "shape" if "shape" in likelihood.parameters else "precision"
    remedies.append(f'Let the dispersion depend on a predictor, as in {parameter}="~ x".')
    if not specification.row_likelihood.has_zero_probability and (y == 0).any():
        remedies.append('Model the zeros separately, as in zero_probability="~ x".')
    return remedies


def _format_likelihoods(names: list[str], purpose: str) -> str:
    options = " or ".join(f'likelihood="{name}"' for name in names)
    return f"For {purpose}, use {options}."


def _quote_column(name: str) -> str:
    return name if name.isidentifier() else f"`{name}`"
