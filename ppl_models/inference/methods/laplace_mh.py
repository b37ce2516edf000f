"""Independence Metropolis-Hastings, with proposals from a heavy-tailed version of the Laplace approximation.

The proposals do not depend on the state of the chain, so the log density is evaluated for all of them in a batch, and
the accept-reject steps are one pass over the results. The sampler is exact for any proposal distribution, whose fit to
the posterior affects only the acceptance rate.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from ppl_models.inference.density import LogDensity
from ppl_models.inference.diagnostics.chains import diagnose_mixing
from ppl_models.inference.diagnostics.mode_coverage import diagnose_unimodal_coverage
from ppl_models.inference.diagnostics.verdict import Verdict
from ppl_models.inference.gaussian import AffineGaussian, match_moments, sample_antithetic_normals
from ppl_models.inference.independence_chain import (
    WARMUP_DRAW_COUNT,
    compute_thinning_interval,
    diagnose_weights,
    estimate_acceptance_rate,
    run_metropolis_steps,
)
from ppl_models.inference.method import FitRequest, InferenceMethod, InferenceResult, MethodKind
from ppl_models.inference.mode_search import ModeSearchResult
from ppl_models.inference.model_density import (
    build_and_search_density,
)
from ppl_models.inference.sampler_result import build_sampler_result
from ppl_models.limits import MAX_HESSIAN_PARAMETERS
from ppl_models.utils.arrays import Array, Matrix, Vector, iter_chunk_slices
from ppl_models.utils.progress import report_progress

MIN_ACCEPTANCE_RATE = 0.5
_DEGREES_OF_FREEDOM = 3.0  # of the Student t
_PILOT_DRAW_COUNT = 200
_TARGET_REPEAT_PROBABILITY = 0.15  # the probability, after thinning, that two consecutive draws are equal
_MAX_BATCH_SIZE = 2**13


@dataclass(frozen=True, eq=False)
class LaplaceProposal:
    """A mixture of `gaussian` and a Student t with the same location and scale matrix.

    `acceptance_rate` is estimated from a pilot run.
    """

    gaussian: AffineGaussian
    acceptance_rate: float

    @property
    def thinning_interval(self) -> int:
        """The number of transitions per retained draw."""
        return compute_thinning_interval(self.acceptance_rate, _TARGET_REPEAT_PROBABILITY)


@dataclass(frozen=True, eq=False)
class MetropolisResult:
    """`points` is (chain, draw, size), and `log_ratios` holds log p - log q for every proposal."""

    points: Array
    statistics: dict[str, np.ndarray]
    log_ratios: Vector


def build_proposal(density: LogDensity, laplace: AffineGaussian, rng: np.random.Generator) -> LaplaceProposal:
    """Centre the proposal at the mode or nearer the mean, whichever has the higher acceptance rate in a pilot run.

    Skewness shifts the posterior mean away from the mode, and that shift is most of the error of the Laplace
    approximation. One Newton step with the gradient averaged over `laplace` removes it.
    """
    report_progress("Trying Laplace proposals")
    z = match_moments(sample_antithetic_normals(max(64, 3 * density.size), density.size, rng))
    values, gradients = density(laplace.transform_points(z))
    candidates = [laplace]
    if np.isfinite(values).all():
        candidates.append(
            AffineGaussian(laplace.transform_points(laplace.pull_back_gradient(gradients.mean(axis=0))), laplace.factor)
        )
    z, log_q = _sample_proposals(_PILOT_DRAW_COUNT, density.size, rng)
    with np.errstate(all="ignore"):
        proposals = [
            LaplaceProposal(q, estimate_acceptance_rate(density.compute_values(q.transform_points(z)) - log_q))
            for q in candidates
        ]
    return max(proposals, key=lambda proposal: proposal.acceptance_rate)


def sample_laplace_mh(
    density: LogDensity, proposal: LaplaceProposal, rng: np.random.Generator, *, draws: int, chains: int
) -> MetropolisResult:
    q, thin, chain_length = proposal.gaussian, proposal.thinning_interval, WARMUP_DRAW_COUNT + draws
    points, logp, acceptance_rates = (
        np.empty((chains, chain_length, density.size)),
        *np.empty((2, chains, chain_length)),
    )
    log_ratios, monitor = [], density.monitor
    start_seconds = monitor.elapsed_seconds
    history = np.empty((chains, chain_length * thin, density.size)) if monitor.records_history else None
    for chain in range(chains):
        # -inf ensures that the first proposal with a finite log density is accepted.
        point, value, log_ratio = q.mean, -np.inf, -np.inf
        for chunk in iter_chunk_slices(chain_length, thin, min(_MAX_BATCH_SIZE, 2**22 // density.size)):
            report_progress("Sampling", (chain + chunk.start / chain_length) / chains)
            z, log_q = _sample_proposals((chunk.stop - chunk.start) * thin, density.size, rng)
            proposed_points = q.transform_points(z)
            values = density.compute_values(proposed_points)
            log_ratios.append(values - log_q)
            states, log_ratio = run_metropolis_steps(log_ratios[-1], log_ratio, rng)
            if history is not None:
                transitions = slice(chunk.start * thin, chunk.stop * thin)
                history[chain, transitions] = np.where(states[:, None] < 0, point, proposed_points[states])
            retained_states = states[thin - 1 :: thin]
            points[chain, chunk] = np.where(retained_states[:, None] < 0, point, proposed_points[retained_states])
            logp[chain, chunk] = np.where(retained_states < 0, value, values[retained_states])
            acceptance_rates[chain, chunk] = (states == np.arange(len(states))).reshape(-1, thin).mean(axis=1)
            point, value = points[chain, chunk.stop - 1], logp[chain, chunk.stop - 1]
    if history is not None:
        monitor.record_chains(history, np.ones(history.shape[:2], int), WARMUP_DRAW_COUNT * thin, start_seconds)
    points = density.relabel_points(points[:, WARMUP_DRAW_COUNT:].reshape(-1, density.size)).reshape(chains, draws, -1)
    return MetropolisResult(
        points,
        {"logp": logp[:, WARMUP_DRAW_COUNT:], "acceptance_rate": acceptance_rates[:, WARMUP_DRAW_COUNT:]},
        np.concatenate(log_ratios),
    )


def _sample_proposals(draw_count: int, size: int, rng: np.random.Generator) -> tuple[Matrix, Vector]:
    """Return `draw_count` proposals in whitened coordinates, and their log densities."""
    # The mixture weight of the Student t, most of whose draws are rejected in high dimensions.
    t_weight = max(0.04, 0.5 / size)
    z, is_from_t = rng.standard_normal((draw_count, size)), rng.random(draw_count) < t_weight
    z[is_from_t] *= np.sqrt(_DEGREES_OF_FREEDOM / rng.chisquare(_DEGREES_OF_FREEDOM, (is_from_t.sum(), 1)))
    squared_norms, exponent = np.einsum("ij,ij->i", z, z), (_DEGREES_OF_FREEDOM + size) / 2
    normal_logp = -squared_norms / 2 - size / 2 * np.log(2 * np.pi)
    t_logp = gammaln(exponent) - gammaln(_DEGREES_OF_FREEDOM / 2) - size / 2 * np.log(_DEGREES_OF_FREEDOM * np.pi)
    t_logp = t_logp - exponent * np.log1p(squared_norms / _DEGREES_OF_FREEDOM)
    return z, np.logaddexp(np.log1p(-t_weight) + normal_logp, np.log(t_weight) + t_logp)


def diagnose_metropolis_result(
    result: MetropolisResult, variables: Mapping[str, Array], density: LogDensity, search_result: ModeSearchResult
) -> Verdict:
    """Check the acceptance rate and importance weights in addition to R-hat and ESS."""
    acceptance_rate = float(result.statistics["acceptance_rate"].mean())
    weight_failures, measures = diagnose_weights(result.log_ratios)
    reasons = diagnose_unimodal_coverage("a Laplace proposal", density, search_result)
    if not reasons and not search_result.dominant_mode.is_local_maximum:
        reasons.append('The posterior has no mode on which to centre the Laplace proposals. Use "nuts".')
    if acceptance_rate < MIN_ACCEPTANCE_RATE:
        reasons.append(
            f"Only {acceptance_rate:.0%} of the Laplace proposals were accepted, as the posterior is far from "
            'Gaussian. Use "nuts".'
        )
    else:
        reasons += weight_failures
    mixing_verdict = diagnose_mixing(result.points, variables, density, search_result)
    return Verdict(
        reasons or mixing_verdict.reasons, mixing_verdict.measures | {"acceptance": acceptance_rate} | measures
    )


def run_laplace_mh(request: FitRequest) -> InferenceResult:
    density, search_result = build_and_search_density(request)
    return run_with_proposal(
        request, density, search_result, build_proposal(density, search_result.dominant_mode.gaussian, request.rng)
    )


def run_with_proposal(
    request: FitRequest, density: LogDensity, search_result: ModeSearchResult, proposal: LaplaceProposal
) -> InferenceResult:
    result = sample_laplace_mh(density, proposal, request.rng, draws=request.draws, chains=request.chains)
    return build_sampler_result(
        request,
        LAPLACE_MH.name,
        {"thin": proposal.thinning_interval},
        density,
        result.points,
        result.statistics,
        lambda variables: diagnose_metropolis_result(result, variables, density, search_result),
    )


LAPLACE_MH = InferenceMethod(
    name="laplace_mh",
    label="Laplace-MH",
    kind=MethodKind.SAMPLER,
    run_inference=run_laplace_mh,
    max_parameter_count=MAX_HESSIAN_PARAMETERS,
    colour="#56B4E9",
    line_style=(0, (5, 1, 1, 1)),
)
