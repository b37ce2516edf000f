"""Run the fast paths that a model offers to `auto`, and give their chains the standard diagnostics."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ppl_models.core.factory_model import build_optimized_model
from ppl_models.core.fast_paths import CollapsedDensity, FastPath, GibbsSampler, Reparameterisation
from ppl_models.core.posterior import Draws
from ppl_models.inference.density import ConvertedDensity
from ppl_models.inference.deterministics import add_deterministics
from ppl_models.inference.diagnostics.chains import diagnose_variables
from ppl_models.inference.diagnostics.verdict import Verdict
from ppl_models.inference.independence_chain import (
    WARMUP_DRAW_COUNT,
    compute_thinning_interval,
    diagnose_weights,
    run_metropolis_steps,
)
from ppl_models.inference.method import FitRequest, InferenceResult
from ppl_models.inference.methods.nuts import run_nuts_with_retries
from ppl_models.inference.mixture_proposal import fit_mixture_proposal
from ppl_models.inference.mode_search import search_modes
from ppl_models.inference.model_density import select_reported_draws
from ppl_models.utils.arrays import Matrix, Vector
from ppl_models.utils.progress import report_progress

_REPEAT_PROBABILITY = 0.04  # that two consecutive draws of the collapsed parameters are equal
_MIN_IMPORTANCE_ESS_FRACTION = 0.1
_THINNING_FACTORS = (1, 4)  # of the first run, and of a second if the first fails


def run_fast_paths(request: FitRequest, paths: Iterable[FastPath]) -> InferenceResult | None:
    """Return the first run that passes its diagnostics or else the last, or `None` if there are no `paths`."""
    result = None
    for path in paths:
        for run in _iter_runs(request, path):
            result = replace(run, notes=(path.note,))
            # No other path could pass if even independent draws would be too few.
            if result.verdict.ok or request.total_draw_count < 1000:
                return result
    return result


def _iter_runs(request: FitRequest, path: FastPath) -> Iterator[InferenceResult]:
    if isinstance(path, Reparameterisation):
        density = ConvertedDensity(build_optimized_model(path), path, path.convert_draws, request.monitor)
        yield run_nuts_with_retries(request, density, search_modes(density, request.rng))
        return
    for factor in _THINNING_FACTORS:
        yield (
            _run_gibbs(request, path, factor)
            if isinstance(path, GibbsSampler)
            else _run_collapsed(request, path, factor)
        )


def _run_gibbs(request: FitRequest, sampler: GibbsSampler, thin: int) -> InferenceResult:
    free_draws, evaluation_count = sampler.sample_chains(request.draws, request.chains, thin, request.rng)
    request.monitor.evaluation_count += evaluation_count
    return _build_result(request, "collapsed_gibbs", {"thin": thin}, free_draws, Verdict())


def _run_collapsed(request: FitRequest, density: CollapsedDensity, thinning_factor: int) -> InferenceResult:
    """Run independence Metropolis-Hastings on the collapsed parameters."""

    def compute_log_densities(points: Matrix) -> Vector:
        request.monitor.evaluation_count += len(points)
        return density.compute_log_densities(points)

    rng = request.rng
    report_progress("Fitting the proposal")
    proposal, acceptance_rate = fit_mixture_proposal(compute_log_densities, density.initial_point, rng)
    thin = thinning_factor * compute_thinning_interval(acceptance_rate, _REPEAT_PROBABILITY)
    chain_points, chain_ratios, acceptance_rates = [], [], []
    for chain in range(request.chains):
        report_progress("Sampling", chain / request.chains)
        points, _, log_q = proposal.sample_points((WARMUP_DRAW_COUNT + request.draws) * thin, rng)
        chain_ratios.append(compute_log_densities(points) - log_q)
        states, _ = run_metropolis_steps(chain_ratios[-1], -np.inf, rng)
        chain_points.append(points[states[thin - 1 :: thin][WARMUP_DRAW_COUNT:]])
        acceptance_rates.append(np.mean(states == np.arange(len(states))))
    reasons, measures = diagnose_weights(np.concatenate(chain_ratios), _MIN_IMPORTANCE_ESS_FRACTION)
    verdict = Verdict(reasons, measures | {"acceptance": float(np.mean(acceptance_rates))})
    free_draws = density.sample_variables(np.concatenate(chain_points), rng)
    return _build_result(request, "collapsed_mh", {"thin": thin}, free_draws, verdict)


def _build_result(
    request: FitRequest, method: str, settings: Mapping[str, Any], free_draws: Draws, sampler_verdict: Verdict
) -> InferenceResult:
    report_progress("Checking the chains")
    draws = add_deterministics(request.model, free_draws)
    mixing_verdict = diagnose_variables(select_reported_draws(request.model, draws), request.chains)
    verdict = Verdict(
        sampler_verdict.reasons + mixing_verdict.reasons, mixing_verdict.measures | sampler_verdict.measures
    )
    return InferenceResult(
        method, draws, verdict, attempt_index=request.monitor.record_attempt(method, settings, verdict)
    )
