"""Diagnostics for random-walk Metropolis and Hamiltonian Monte Carlo, with remedies that name their options."""

from collections.abc import Mapping
from math import ceil, floor, log10

import numpy as np

from ppl_models.inference.chain_setup import ChainSetup
from ppl_models.inference.diagnostics.chains import MAX_R_HAT, MIN_BFMI, MIN_ESS, compute_min_bfmi, diagnose_mixing
from ppl_models.inference.diagnostics.mode_coverage import diagnose_chain_coverage
from ppl_models.inference.diagnostics.verdict import Verdict
from ppl_models.inference.metropolis_sampler import MetropolisChains
from ppl_models.utils.arrays import Array

# Acceptance rates outside these ranges explain slow mixing. They do not fail chains that have mixed.
_RANDOM_WALK_ACCEPTANCE_RANGE = (0.1, 0.6)
_HMC_ACCEPTANCE_RANGE = (0.5, 0.98)
_MIN_DIAGNOSED_DRAW_COUNT = 1000  # per chain
_RECOMMENDED_ESS = 4 * MIN_ESS  # at `MIN_ESS`, R-hat exceeds its threshold about half the time


def diagnose_random_walk(
    chains: MetropolisChains, variables: Mapping[str, Array], setup: ChainSetup, proposal_sd: float | None
) -> Verdict:
    """Check mixing, mode coverage and the acceptance rate. `proposal_sd` is `None` if it was adapted."""
    # A random walk's autocorrelation time is at least three times the parameter count, so this stride barely lowers
    # the ESS. Ranking every draw would take several times as long as the sampling.
    stride = max(1, min(setup.density.size // 2, chains.points.shape[1] // _MIN_DIAGNOSED_DRAW_COUNT))
    verdict, mixes_slowly = _diagnose_movement(chains, variables, setup, stride)
    if not mixes_slowly:
        return verdict
    acceptance_rate, (low, high) = verdict.measures["acceptance"], _RANDOM_WALK_ACCEPTANCE_RANGE
    if low <= acceptance_rate <= high:
        alternative = 'use "nuts"' if proposal_sd is None else "omit `proposal_sd` to adapt the proposal's covariance"
        remedy = f"{_recommend_draws(chains, verdict)}, or {alternative}."
    elif proposal_sd is None:
        remedy = "The warm-up did not find a suitable scale. Raise `tune`, or set `proposal_sd`."
    else:
        cause, action = ("long", "Lower") if acceptance_rate < low else ("short", "Raise")
        remedy = f"The steps are too {cause}. {action} `proposal_sd` from {proposal_sd:g}, or omit it to adapt it."
    return Verdict([_format_acceptance_reason(acceptance_rate, remedy), *verdict.reasons], verdict.measures)


def diagnose_hmc(
    chains: MetropolisChains,
    variables: Mapping[str, Array],
    setup: ChainSetup,
    step_size: float | None,
    leapfrog_step_count: int,
) -> Verdict:
    """Check divergences and BFMI, in addition to a random walk's checks. `step_size` is `None` if it was adapted."""
    verdict, mixes_slowly = _diagnose_movement(chains, variables, setup)
    is_divergent, reasons = chains.statistics["diverging"], []
    measures = verdict.measures | {"divergences": int(is_divergent.sum())}
    if is_divergent.any():
        remedy = "Set a small `step_size`" if step_size is None else f"Lower `step_size` from {step_size:g}"
        reasons.append(
            f"{is_divergent.sum()} of {is_divergent.size} transitions diverged: the leapfrog integrator is unstable "
            f"where the posterior is narrow. {remedy}, or write hierarchical effects in non-centred form."
        )
    if mixes_slowly:
        acceptance_rate, (low, high) = measures["acceptance"], _HMC_ACCEPTANCE_RANGE
        if acceptance_rate < low and step_size is None:
            remedy = "The warm-up did not find a suitable step size. Raise `tune`, or set `step_size`."
        elif acceptance_rate < low:
            remedy = f"The energy errors are too large. Lower `step_size` from {step_size:g}, or omit it to adapt it."
        else:
            options = f"`leapfrog_step_count` ({leapfrog_step_count})"
            if step_size is not None and acceptance_rate > high:
                options += f" or `step_size` ({step_size:g})"
            remedy = (
                "The trajectories end near their initial points, because they are too short or make a full orbit. "
                f"Change {options}, or raise `draws`."
            )
        reasons.append(_format_acceptance_reason(acceptance_rate, remedy))
    reasons += verdict.reasons
    if "r_hat" in measures:
        measures["bfmi"] = bfmi = compute_min_bfmi(chains.statistics["energy"])
        if not bfmi >= MIN_BFMI:
            reasons.append(
                f"The sampler moves slowly between energy levels (BFMI {bfmi:.2f}). Reparameterise the scales, or "
                "raise `leapfrog_step_count`."
            )
    return Verdict(reasons, measures)


def _diagnose_movement(
    chains: MetropolisChains, variables: Mapping[str, Array], setup: ChainSetup, stride: int = 1
) -> tuple[Verdict, bool]:
    """Return the verdict of `diagnose_mixing` with the acceptance rate, and whether the chains mix too slowly."""
    strided_variables = {
        name: np.concatenate([chain[::stride] for chain in np.split(values, len(chains.points))])
        for name, values in variables.items()
    }
    verdict = diagnose_mixing(chains.points[:, ::stride], strided_variables, setup.density, setup.search_result, None)
    is_accepted, measures = chains.statistics["accepted"], verdict.measures
    # R-hat and ESS do not detect chains that all stay at one point.
    reasons = verdict.reasons or (
        [] if is_accepted.any(axis=1).all() else ["A chain accepted no proposal, so its draws are all equal."]
    )
    # A failure to move between modes has its own remedy.
    is_trapped = len(setup.search_result.modes) > 1 and bool(
        diagnose_chain_coverage(chains.points[:, ::stride], setup.density, setup.search_result)
    )
    mixes_slowly = (
        bool(measures)
        and not is_trapped
        and not (
            is_accepted.any(axis=1).all()
            and measures["r_hat"] <= MAX_R_HAT
            and min(measures["ess_bulk"], measures["ess_tail"]) >= MIN_ESS
        )
    )
    return Verdict(reasons, measures | {"acceptance": float(is_accepted.mean())}), mixes_slowly


def _recommend_draws(chains: MetropolisChains, verdict: Verdict) -> str:
    """Extrapolate the draw count from the ESS, rounded up to one significant figure."""
    ess = np.fmax(1, min(verdict.measures["ess_bulk"], verdict.measures["ess_tail"]))
    draw_count = chains.points.shape[1] * max(2, _RECOMMENDED_ESS / ess)
    unit = 10 ** floor(log10(draw_count))
    return f"Raise `draws` to {ceil(draw_count / unit) * unit:,} or more"


def _format_acceptance_reason(acceptance_rate: float, remedy: str) -> str:
    return f"The chains mix too slowly, with {acceptance_rate:.1%} of proposals accepted. {remedy}"
