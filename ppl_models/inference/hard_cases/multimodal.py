"""Fit a posterior with several modes by SMC, and diagnose it by the agreement of independent populations."""

from dataclasses import replace

import numpy as np

from ppl_models.inference.density import LogDensity
from ppl_models.inference.diagnostics.chains import MIN_ESS, diagnose_variables
from ppl_models.inference.diagnostics.mode_coverage import format_funnel_reason
from ppl_models.inference.diagnostics.verdict import Verdict
from ppl_models.inference.hard_cases.smc import POPULATION_COUNT, SmcResult, sample_modes
from ppl_models.inference.method import FitRequest, InferenceResult
from ppl_models.inference.mode_search import ModeSearchResult, extend_mode_search
from ppl_models.inference.sampler_result import build_sampler_result
from ppl_models.utils.arrays import Matrix

METHOD_NAME = "smc"
_MIN_ACCEPTANCE_RATE = 0.3


def run_smc(request: FitRequest, density: LogDensity, search_result: ModeSearchResult) -> InferenceResult:
    search_result, is_complete = extend_mode_search(density, search_result, request.rng)
    result = sample_modes(density, search_result.modes, request.total_draw_count, request.rng)
    # Each population contributes equally, and a chain is a run of whole populations.
    per_population = -(-request.total_draw_count // POPULATION_COUNT)
    points = result.points[:, :per_population].reshape(-1, density.size)[: request.total_draw_count]
    chains = request.rng.permuted(np.arange(len(points)).reshape(request.chains, -1), axis=1)
    population_ess = _compute_population_ess(result)

    def diagnose_draws(variables: dict) -> Verdict:
        verdict, reasons = diagnose_variables(variables, request.chains), []
        if not is_complete:
            reasons.append(
                f"The posterior has at least {len(search_result.modes)} modes, and the search was still finding new "
                "ones. Break any symmetry with a constraint, such as an ordered transform, or tighten the priors."
            )
        if search_result.funnel_point is not None:
            reasons.append(format_funnel_reason("SMC may not have entered"))
        if result.power < 1 or result.acceptance_rate < _MIN_ACCEPTANCE_RATE or population_ess < MIN_ESS:
            reasons.append(
                f"The posterior has {len(search_result.modes)} modes, and SMC's independent populations disagree about "
                f"it or moved too little (ESS {population_ess:.0f}). Raise `draws`, or remove modes with a constraint."
            )
        measures = {
            "population_ess": population_ess,
            "acceptance": result.acceptance_rate,
            "has_all_modes": float(is_complete),
        }
        return Verdict(reasons + verdict.reasons, verdict.measures | measures)

    settings = {"modes": len(search_result.modes), "stages": result.stage_count}
    fitted = build_sampler_result(request, METHOD_NAME, settings, density, points[chains], {}, diagnose_draws)
    weights = ", ".join(f"{weight:.2f}" for weight in np.sort(result.mode_weights)[::-1][:8])
    note = (
        f"The posterior has {len(search_result.modes)} modes, which tempered SMC gave the weights {weights}"
        f"{', ...' if len(search_result.modes) > 8 else '.'} A mean can lie between them."
    )
    return replace(fitted, notes=(note,))


def _compute_population_ess(result: SmcResult) -> float:
    """Return the smallest ESS of any coordinate's mean or variance, from the variance between the populations."""
    deviations = result.points - result.points.mean(axis=(0, 1))

    def compute_ess(values: Matrix) -> float:
        between_variance = values.mean(axis=1).var(axis=0, ddof=1)
        return float((len(values) * values.var(axis=(0, 1)) / np.maximum(between_variance, 1e-300)).min())

    return min(compute_ess(deviations), compute_ess(np.abs(deviations)))
