"""Diagnostics for Markov chains."""

from collections.abc import Mapping
from dataclasses import astuple

import numpy as np

from ppl_models.inference.density import LogDensity
from ppl_models.inference.diagnostics.convergence import (
    MIN_DRAWS_PER_CHAIN,
    ConvergenceStatistics,
    compute_convergence_statistics,
)
from ppl_models.inference.diagnostics.error_estimate import compute_kurtosis, estimate_monte_carlo_errors
from ppl_models.inference.diagnostics.mode_coverage import diagnose_chain_coverage
from ppl_models.inference.diagnostics.verdict import Verdict
from ppl_models.inference.mode_search import ModeSearchResult
from ppl_models.inference.nutpie_sampler import NutsChains
from ppl_models.utils.arrays import Array, count_draws

MAX_R_HAT = 1.01
MIN_ESS = 400
MIN_BFMI = 0.3
MAX_DEPTH_LIMIT_FRACTION = 0.05  # of draws that may reach the depth limit
_MAX_COPIED_ELEMENTS = 2**22  # smaller variables are diagnosed as one array, which saves calls


def diagnose_mixing(
    points: Array,
    variables: Mapping[str, Array],
    density: LogDensity,
    search_result: ModeSearchResult,
    remedy: str | None = "Raise `draws`",
) -> Verdict:
    """Run the diagnostics that apply to any sampler.

    `points` is (chain, draw, size), and each of `variables` is (chains × draws, ...). `remedy` is for slow mixing.
    """
    verdict = diagnose_variables(variables, len(points), remedy)
    coverage_failures = diagnose_chain_coverage(points, density, search_result) if verdict.measures else []
    return Verdict(coverage_failures + verdict.reasons, verdict.measures)


def diagnose_variables(
    variables: Mapping[str, Array], chain_count: int, remedy: str | None = "Raise `draws`"
) -> Verdict:
    """Check the R-hat and ESS of `variables`, each (chains × draws, ...), and estimate their Monte Carlo errors."""
    if (draw_count := count_draws(variables) // chain_count) < MIN_DRAWS_PER_CHAIN:
        return Verdict([f"{draw_count} draws per chain are too few to diagnose. Raise `draws`."])
    columns = [values.reshape(chain_count, draw_count, -1) for values in variables.values()]
    column_names = np.repeat(list(variables), [column.shape[2] for column in columns])
    if sum(column.size for column in columns) < _MAX_COPIED_ELEMENTS:
        columns = [np.concatenate(columns, axis=2)]
    statistics = ConvergenceStatistics(*np.hstack([astuple(compute_convergence_statistics(c)) for c in columns]))
    verdict = diagnose_convergence(statistics, column_names, remedy)
    errors = estimate_monte_carlo_errors(
        np.concatenate([compute_kurtosis(column.reshape(chain_count * draw_count, -1)) for column in columns]),
        statistics.ess_bulk,
        np.minimum(statistics.ess_bulk, statistics.ess_tail),
    )
    return Verdict(verdict.reasons, verdict.measures | errors)


def diagnose_convergence(statistics: ConvergenceStatistics, column_names: np.ndarray, remedy: str | None) -> Verdict:
    """Apply the limits on R-hat and ESS. `remedy` says how to get more draws, or is `None` if the caller adds one."""
    r_hat = np.nan_to_num(statistics.r_hat, nan=1.0, posinf=np.inf)
    ess = np.minimum(statistics.ess_bulk, statistics.ess_tail)
    reasons, suffix = [], f" {remedy}." if remedy else ""
    if r_hat.max() > MAX_R_HAT:
        action = " Look for several modes or an unidentified parameter." if remedy and r_hat.max() > 1.1 else suffix
        reasons.append(f"The chains disagree about '{column_names[r_hat.argmax()]}' (R-hat {r_hat.max():.3f}).{action}")
    if not ess.min() >= MIN_ESS:
        name = column_names[ess.argmin()]
        reasons.append(f"'{name}' has only {ess.min():.0f} effective draws, of the {MIN_ESS} needed.{suffix}")
    measures = {"r_hat": r_hat.max(), "ess_bulk": statistics.ess_bulk.min(), "ess_tail": statistics.ess_tail.min()}
    return Verdict(reasons, {name: float(value) for name, value in measures.items()})


def compute_min_bfmi(energy: Array) -> float:
    """Return the lowest Bayesian fraction of missing information among the chains of `energy` (chain, transition)."""
    with np.errstate(all="ignore"):
        return float(np.min(np.mean(np.diff(energy) ** 2, axis=1) / np.var(energy, axis=1, ddof=1)))


def diagnose_chains(
    chains: NutsChains, variables: Mapping[str, Array], density: LogDensity, search_result: ModeSearchResult
) -> Verdict:
    """Run `diagnose_mixing` and the NUTS diagnostics: divergences, BFMI and tree depth."""
    mixing_verdict, statistics = diagnose_mixing(chains.points, variables, density, search_result), chains.statistics
    if not mixing_verdict.measures:
        return mixing_verdict
    bfmi = compute_min_bfmi(chains.energy)
    divergence_count = int(statistics["diverging"].sum())
    max_depth_fraction = float(statistics["maxdepth_reached"].mean())

    reasons = []
    if divergence_count:
        reasons.append(
            f"{divergence_count} of {statistics['diverging'].size} transitions diverged: the posterior has a "
            "region, often a funnel, that NUTS cannot enter. Tighten the priors on scales, write hierarchical effects "
            "in non-centred form or, in a mixture, use fewer components."
        )
    reasons += mixing_verdict.reasons
    if not bfmi >= MIN_BFMI:
        reasons.append(f"The sampler moves slowly through the tails (BFMI {bfmi:.2f}). Reparameterise the scales.")
    if max_depth_fraction > MAX_DEPTH_LIMIT_FRACTION and not chains.is_depth_limited:
        reasons.append(
            f"{max_depth_fraction:.0%} of trajectories hit the tree depth limit. Centre and scale the predictors."
        )
    return Verdict(
        reasons,
        mixing_verdict.measures
        | {"bfmi": bfmi, "divergences": divergence_count, "max_depth_share": max_depth_fraction},
    )
