"""NUTS, preconditioned by the Laplace approximation if that fits the posterior, or else by nutpie's adaptation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ppl_models.core.posterior import Draws
from ppl_models.inference.chain_setup import (
    prepare_chains,
)
from ppl_models.inference.density import LogDensity
from ppl_models.inference.diagnostics.chains import (
    MAX_DEPTH_LIMIT_FRACTION,
    diagnose_chains,
)
from ppl_models.inference.diagnostics.verdict import Verdict
from ppl_models.inference.gaussian import build_initial_gaussian
from ppl_models.inference.method import FitRequest, InferenceMethod, InferenceResult, MethodKind
from ppl_models.inference.mode_search import ModeSearchResult
from ppl_models.inference.model_density import build_and_search_density
from ppl_models.inference.nutpie_sampler import precompile_sampler, sample_chains
from ppl_models.inference.nuts_schedule import iter_nuts_runs
from ppl_models.inference.sampler_options import MAX_TREE_DEPTH, SamplerOptions
from ppl_models.inference.sampler_result import build_sampler_result
from ppl_models.utils.arrays import Vector

# The defaults of a run with options.
_DEFAULT_SETTINGS: dict[str, Any] = {"tune": 400, "target_accept": 0.8, "max_tree_depth": 10}
# nutpie rejects an initial point at which a partial derivative is exactly 0. In typical step sizes.
_INITIAL_POINT_JITTER = 1e-8


@dataclass(frozen=True, kw_only=True)
class NutsOptions(SamplerOptions):
    target_accept: float | None = None
    max_tree_depth: int | None = None

    def __post_init__(self) -> None:
        self._parse_integer("tune", 1)  # nutpie cannot run without a warm-up
        super().__post_init__()
        self._parse_positive_number("target_accept", 1)
        self._parse_integer("max_tree_depth", 1, MAX_TREE_DEPTH)


def run_nuts(request: FitRequest) -> InferenceResult:
    if given_settings := request.options.get_given_settings():
        return _run_nuts_once(request, _DEFAULT_SETTINGS | given_settings)
    return run_nuts_with_retries(request, *build_and_search_density(request))


def _run_nuts_once(request: FitRequest, settings: dict[str, Any]) -> InferenceResult:
    """Run NUTS with `settings` and a diagonal mass matrix: no whitening, pilot run, rerun or thinning."""
    setup = prepare_chains(request, settings["tune"])
    density = setup.density
    jitter = _INITIAL_POINT_JITTER * density.step_scale
    chains = sample_chains(
        density,
        build_initial_gaussian(density),
        [partial(_jitter_point, point, jitter) for point in setup.initial_points],
        request.rng,
        draws=request.draws,
        chains=request.chains,
        tune=settings["tune"],
        target_accept=settings["target_accept"],
        maxdepth=settings["max_tree_depth"],
    )

    def diagnose_draws(variables: Draws) -> Verdict:
        verdict = diagnose_chains(replace(chains, is_depth_limited=False), variables, density, setup.search_result)
        if verdict.ok:
            return verdict
        if verdict.measures.get("max_depth_share", 0) > MAX_DEPTH_LIMIT_FRACTION:
            option = "max_tree_depth"
        else:
            option = "target_accept" if verdict.measures.get("divergences") else "tune"
        remedy = (
            f"With options, NUTS makes a single run. Raise `{option}` from {settings[option]:g}, or omit every option "
            "to let it rerun with slower settings."
        )
        return replace(verdict, reasons=[*verdict.reasons, remedy])

    return build_sampler_result(request, NUTS.name, settings, density, chains.points, chains.statistics, diagnose_draws)


def _jitter_point(point: Vector, scale: Vector, rng: np.random.Generator) -> Vector:
    return point + scale * rng.uniform(-1, 1, len(point))


def run_nuts_with_retries(request: FitRequest, density: LogDensity, search_result: ModeSearchResult) -> InferenceResult:
    return select_result(iter_nuts_results(request, density, search_result))


def iter_nuts_results(
    request: FitRequest, density: LogDensity, search_result: ModeSearchResult
) -> Iterator[InferenceResult]:
    for chains in iter_nuts_runs(density, search_result, request.rng, draws=request.draws, chains=request.chains):
        diagnose_draws = partial(diagnose_chains, chains, density=density, search_result=search_result)
        yield build_sampler_result(
            request, NUTS.name, chains.settings, density, chains.points, chains.statistics, diagnose_draws
        )


def select_result(results: Iterator[InferenceResult]) -> InferenceResult:
    """Return the first run that passes its diagnostics or, if none does, the one with the fewest failures.

    Later runs have safer settings, so they win a tie unless they have under half the ESS.
    """
    best = next(results)
    while not best.verdict.ok and (result := next(results, None)):
        failure_change = len(result.verdict.reasons) - len(best.verdict.reasons)
        ess, best_ess = (entry.verdict.measures.get("ess_bulk", 0) for entry in (result, best))
        best = result if failure_change < 0 or (failure_change == 0 and ess >= best_ess / 2) else best
    return best


NUTS = InferenceMethod(
    name="nuts",
    label="NUTS",
    kind=MethodKind.SAMPLER,
    run_inference=run_nuts,
    precompile_functions=precompile_sampler,
    options_type=NutsOptions,
    is_compared_by_default=True,
    colour="#0072B2",
)
