"""The order in which `auto` tries the forms of a hand-written model, and the samplers for each."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pymc as pm

from ppl_models.core.factory_model import build_optimized_model
from ppl_models.core.posterior import Draws
from ppl_models.inference.density import ConvertedDensity, LogDensity
from ppl_models.inference.deterministics import add_deterministics
from ppl_models.inference.diagnostics.chains import compute_min_bfmi
from ppl_models.inference.diagnostics.verdict import Verdict
from ppl_models.inference.gaussian import build_initial_gaussian
from ppl_models.inference.hard_cases.compound import run_compound_sampler
from ppl_models.inference.hard_cases.enumeration import MarginalisedModel, marginalise_model
from ppl_models.inference.hard_cases.multimodal import run_smc
from ppl_models.inference.hard_cases.noncentring import build_noncentred_model, find_scale_parameters
from ppl_models.inference.initial_points import is_continuous
from ppl_models.inference.method import FitRequest, InferenceResult
from ppl_models.inference.methods.nuts import iter_nuts_results, select_result
from ppl_models.inference.mode_search import ModeSearchResult, search_modes
from ppl_models.inference.nuts_schedule import has_short_trajectories, run_pilot
from ppl_models.utils.arrays import count_draws

_PILOT_DRAW_COUNT = 150
_MIN_CENTRED_BFMI = 0.55  # above it, the data give each effect about half of its precision or more
_MAX_LOG_SCALE_SD = 0.2  # below it, the posterior has negligible mass near a scale of 0


def run_user_model(request: FitRequest) -> InferenceResult:
    """Return the first run that passes its diagnostics or, if none does, the one with the fewest failures."""
    return select_result(_iter_results(request))


def _iter_results(request: FitRequest) -> Iterator[InferenceResult]:
    model, marginalised, notes = request.model, None, ()
    if discrete_names := [rv.name for rv in model.free_RVs if not is_continuous(rv)]:
        subject = _format_names(discrete_names)
        if (marginalised := marginalise_model(model, request.rng)) is None:
            note = f"The states of {subject} could not be enumerated, so PyMC's Metropolis or Gibbs steps sampled them."
            yield replace(run_compound_sampler(request), notes=(note,))
            return
        notes = (f"The fit marginalised {subject} exactly, and then drew from the conditional distribution.",)  # type: ignore[assignment]
        if not marginalised.continuous_values:
            draws = add_deterministics(model, marginalised.convert_draws({}, request.total_draw_count))
            yield InferenceResult("enumeration", draws, Verdict(), notes=notes)
            return

    density = _build_density(request, model, marginalised)
    search_result = search_modes(density, request.rng)
    results = _iter_sampler_results(request, density, search_result, notes)
    # Centred effects suit data that determine them well, so the model as written goes first unless it has a funnel.
    if search_result.funnel_point is None and search_result.dominant_mode.is_local_maximum:
        yield next(results)
    noncentred_model, names = build_noncentred_model(model)
    # The joint density can rise all the way into a funnel that has no posterior mass.
    is_degenerate = not search_result.dominant_mode.is_local_maximum
    if names and is_degenerate and _has_precise_scales(density, find_scale_parameters(model, names), request.rng):
        yield next(results)
    if names and (not marginalised or (marginalised := marginalise_model(noncentred_model, request.rng))):
        note = f"The fit sampled {_format_names(names)} in non-centred form, which leaves the posterior unchanged."
        density = _build_density(request, noncentred_model, marginalised)
        search_result = search_modes(density, request.rng)
        if search_result.funnel_point is not None and not has_short_trajectories(
            density, build_initial_gaussian(density), request.rng
        ):
            yield from results  # non-centring has left a funnel and made the posterior ill-conditioned
        yield from _iter_sampler_results(request, density, search_result, (*notes, note))
    yield from results


def _has_precise_scales(density: LogDensity, scale_names: set[str], rng: np.random.Generator) -> bool:
    """Return whether a pilot run of the centred form mixes well, and confines each scale to a narrow range."""
    run = run_pilot(density, build_initial_gaussian(density), rng, _PILOT_DRAW_COUNT)
    is_scale = density.flatten_values({name: float(name in scale_names) for name in density.shapes}) > 0
    return bool(
        not run.statistics["diverging"].any()
        and compute_min_bfmi(run.energy) > _MIN_CENTRED_BFMI
        and (run.points[..., is_scale].std(axis=(0, 1)) < _MAX_LOG_SCALE_SD).all()
    )


def _iter_sampler_results(
    request: FitRequest, density: LogDensity, search_result: ModeSearchResult, notes: tuple[str, ...]
) -> Iterator[InferenceResult]:
    if len(search_result.modes) > 1:
        result = run_smc(request, density, search_result)
        yield replace(result, notes=(*notes, *result.notes))
        if not result.verdict.measures.get("has_all_modes", 1):
            return  # chains that visit the modes found first would wrongly pass
    for result in iter_nuts_results(request, density, search_result):
        yield replace(result, notes=notes)


def _build_density(request: FitRequest, model: pm.Model, marginalised: MarginalisedModel | None) -> LogDensity:
    """Return the density of `model`, which is the request's or has its free variables among its own variables."""
    if marginalised is not None:
        convert_draws = partial(_convert_marginalised_draws, marginalised)
        return ConvertedDensity(build_optimized_model(marginalised), marginalised, convert_draws, request.monitor)
    if model is request.model:
        return LogDensity(model, monitor=request.monitor)
    return ConvertedDensity(model, None, lambda draws: draws, request.monitor)


def _convert_marginalised_draws(marginalised: MarginalisedModel, draws: Draws) -> Draws:
    return add_deterministics(marginalised.model, marginalised.convert_draws(draws, count_draws(draws)))


def _format_names(names: list[str]) -> str:
    return ", ".join(f"'{name}'" for name in names)
