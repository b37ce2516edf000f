"""Leave-one-out cross-validation of a fit."""

import warnings
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from ppl_models.core.protocols import PointwiseLikelihood
from ppl_models.inference.deterministics import add_deterministics
from ppl_models.inference.method import InferenceResult
from ppl_models.inference.model_density import build_log_density
from ppl_models.results.psis_loo import build_loo_result, compute_psis_loo
from ppl_models.results.pymc_model.observed import select_observed_name
from ppl_models.utils.arrays import count_draws, thin_draws
from ppl_models.utils.errors import ParetoKWarning
from ppl_models.utils.progress import report_progress

# Limits on the draws that screen the rows or, with exact LOO, estimate the effective number of parameters.
_MIN_THINNED_DRAWS = 250
_MAX_UNTHINNED_TERMS = 10**7  # draws × rows


def compute_loo(
    model: pm.Model, likelihood: PointwiseLikelihood, result: InferenceResult, rng: np.random.Generator
) -> Any:
    """Compute leave-one-out under the model's exact posterior, for a `result` from any inference method."""
    draws, log_ratios, unit_indices = result.draws, None, likelihood.get_unit_indices()
    exact_terms = likelihood.compute_exact_loo()
    if exact_terms is not None:
        thinning_step = max(1, count_draws(draws) // max(_MIN_THINNED_DRAWS, _MAX_UNTHINNED_TERMS // len(exact_terms)))
        draws = thin_draws(draws, thinning_step)
    elif result.approximation:
        report_progress("Correcting the approximation")
        density, q = build_log_density(model), result.approximation.gaussian
        # Sample again: the fit's draws are moment-matched, so they are not independent draws from q.
        z = rng.standard_normal((count_draws(draws), density.size))
        draws = add_deterministics(model, density.constrain_points(q.transform_points(z)))
        log_ratios = q.compute_log_ratios(density, z)
    get_terms, row_count = likelihood.bind_log_likelihood(draws)
    efficiency = _get_relative_efficiency(result)
    get_stable_terms = partial(likelihood.integrate_local_effects, draws)
    draw_count, screening = count_draws(draws), None
    stride = min(draw_count // _MIN_THINNED_DRAWS, draw_count * row_count // _MAX_UNTHINNED_TERMS)
    if stride > 1 and log_ratios is None and exact_terms is None:
        screening = likelihood.thin_log_likelihood(get_terms, draws, stride), len(range(0, draw_count, stride))
    loo = compute_psis_loo(
        get_terms, row_count, draw_count, efficiency, exact_terms, log_ratios, unit_indices, get_stable_terms, screening
    )
    return _flag_failed_resampling(loo, result) if exact_terms is None else loo


def pack_loo(loo: Any) -> dict[str, Any]:
    """Return the fields of a LOO result that `unpack_loo` needs, as plain values that a file can hold."""
    arrays = {"loo_terms": loo.elpd_i.values, "pareto_k": loo.pareto_k.values}
    return arrays | {
        "effective_parameter_count": loo.p,
        "draw_count": int(loo.n_samples),
        "has_warning": bool(loo.warning),
        "is_approximate": bool(loo.approx_posterior),
    }


def unpack_loo(fields: dict[str, Any]) -> Any:
    loo = build_loo_result(**fields)
    if loo.warning:
        message = f"Pareto k exceeds {loo.good_k:.2f} for some observations; their LOO estimates are unreliable."
        warnings.warn(message, ParetoKWarning, stacklevel=5)  # the caller of `Fit.loo`
    return loo


def compute_loo_from_idata(idata: xr.DataTree, result: InferenceResult, variable: str | None) -> Any:
    """Compute leave-one-out without the model, from the "log_likelihood" group of `idata`."""
    if result.approximation or "log_likelihood" not in idata.children:
        raise ValueError(
            "This fit was saved without its model, and the file has no leave-one-out terms. Pass the model, as in "
            "ppl.load(path, model=model)."
        )
    group, draw_count = idata["log_likelihood"].to_dataset(), count_draws(result.draws)
    terms = group[select_observed_name(list(map(str, group.data_vars)), variable)].values.reshape(draw_count, -1)
    loo = compute_psis_loo(lambda rows: terms[:, rows], terms.shape[1], draw_count, _get_relative_efficiency(result))
    return _flag_failed_resampling(loo, result)


def _flag_failed_resampling(loo: Any, result: InferenceResult) -> Any:
    """Raise each Pareto k to that of a failed fit's resampling weights, which the resampled draws no longer show."""
    resampling_k = result.verdict.measures.get("resampling_pareto_k", np.nan)
    if not result.verdict.ok and resampling_k > loo.good_k:
        loo.pareto_k, loo.warning = np.maximum(loo.pareto_k, resampling_k), True
        warnings.warn(
            f"The draws were resampled by weights whose Pareto k is {resampling_k:.2f}, so every LOO estimate is "
            'unreliable. Fit by "auto" or "nuts".',
            ParetoKWarning,
            stacklevel=6,  # the caller of `Fit.loo`, skipping the `hold_graph_lock` decorator
        )
    return loo


def _get_relative_efficiency(result: InferenceResult) -> float:
    """Return the chains' bulk ESS, or the resampling ESS, divided by the number of draws, capped at 1."""
    draw_count, measures = count_draws(result.draws), result.verdict.measures
    ess = measures.get("ess_bulk", measures.get("resampling_ess", draw_count))
    return min(1.0, float(np.nan_to_num(ess / draw_count, nan=1.0)))
