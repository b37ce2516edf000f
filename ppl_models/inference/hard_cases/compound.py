"""Sample a model whose discrete variables cannot be enumerated, with PyMC's Metropolis and Gibbs steps beside NUTS."""

import warnings
from dataclasses import replace

import numpy as np
import pymc as pm
from pymc.initial_point import make_initial_point_fn

from ppl_models.compilation.disk_cache import install_numba_cache_guards
from ppl_models.inference.deterministics import add_deterministics
from ppl_models.inference.diagnostics.chains import diagnose_variables
from ppl_models.inference.method import FitRequest, InferenceResult
from ppl_models.inference.model_density import select_reported_draws
from ppl_models.utils.progress import report_progress

METHOD_NAME = "compound_mcmc"
_TUNE, _THINNING_INTERVALS, _MAX_START_ATTEMPTS = 1000, (1, 6), 50
_REMEDY = "Raise `draws`, or marginalise the discrete variables by hand"


def run_compound_sampler(request: FitRequest) -> InferenceResult:
    """Return the first run that passes its diagnostics, or the last."""
    install_numba_cache_guards()
    for thin in _THINNING_INTERVALS:
        result = _run_chains(request, thin)
        if result.verdict.ok or request.total_draw_count < 1000:
            break
    return result


def _run_chains(request: FitRequest, thin: int) -> InferenceResult:
    model, names = request.model, [rv.name for rv in request.model.free_RVs]
    iteration_count = _TUNE + thin * request.draws
    finished_counts = iter(range(request.chains * iteration_count))

    def record_progress(**_: object) -> None:
        report_progress("Sampling", next(finished_counts, 0) / (request.chains * iteration_count))

    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        tree = pm.sample(
            thin * request.draws,
            tune=_TUNE,
            chains=request.chains,
            cores=1,
            model=model,
            var_names=names,
            initvals=_draw_initial_values(model, request.chains, request.rng),
            random_seed=int(request.rng.integers(2**31)),
            compute_convergence_checks=False,
            quiet=True,
            callback=record_progress,
        )
    posterior, statistics = tree["posterior"], tree["sample_stats"]
    if (posterior.sizes["chain"], posterior.sizes["draw"]) != (request.chains, thin * request.draws):
        raise KeyboardInterrupt  # PyMC has caught it, and returned a partial trace
    free_draws = {name: np.concatenate(posterior[name].values[:, thin - 1 :: thin]) for name in names}
    step_count = float(statistics["n_steps"].mean()) if "n_steps" in statistics else 0.0
    request.monitor.evaluation_count += request.chains * iteration_count * (1 + step_count)
    draws = add_deterministics(model, free_draws)
    verdict = diagnose_variables(select_reported_draws(model, draws), request.chains, _REMEDY)
    if divergence_count := int(statistics["diverging"].sum()) if "diverging" in statistics else 0:
        reason = f"{divergence_count} transitions diverged. Tighten the priors on scales, or marginalise by hand."
        verdict = replace(
            verdict, reasons=[reason, *verdict.reasons], measures=verdict.measures | {"divergences": divergence_count}
        )
    attempt_index = request.monitor.record_attempt(METHOD_NAME, {"tune": _TUNE, "thin": thin}, verdict)
    return InferenceResult(METHOD_NAME, draws, verdict, attempt_index=attempt_index)


def _draw_initial_values(model: pm.Model, chain_count: int, rng: np.random.Generator) -> list[dict]:
    """Start the chains at prior draws of positive density, so that R-hat can detect a chain that does not move."""
    overrides = {rv: "prior" for rv in model.free_RVs if not isinstance(rv.owner.op, (pm.Flat, pm.HalfFlat))}
    try:
        functions = [
            make_initial_point_fn(model=model, overrides=overrides, return_transformed=is_transformed)
            for is_transformed in (True, False)
        ]
    except NotImplementedError:  # a custom distribution may not support random draws
        return [{}] * chain_count
    compute_log_density, seeds = model.compile_logp(mode="FAST_COMPILE"), rng.integers(2**31, size=_MAX_START_ATTEMPTS)
    valid_seeds = [seed for seed in seeds.tolist() if np.isfinite(compute_log_density(functions[0](seed)))]
    return ([functions[1](seed) for seed in valid_seeds[:chain_count]] + [{}] * chain_count)[:chain_count]
