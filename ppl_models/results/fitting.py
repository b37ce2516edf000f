"""Create a `Fit`, by running an inference method or by loading a file."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from time import perf_counter
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.backends.arviz import find_observations

from ppl_models.core.factory_model import build_family_model, get_family, get_unedited_family
from ppl_models.core.family import Family
from ppl_models.core.labelling import label_arrays, to_dataset
from ppl_models.core.minibatches import build_full_data_model
from ppl_models.core.model_access import copy_model, get_model_data
from ppl_models.core.posterior import Draws
from ppl_models.core.reported_variables import list_reported_variables
from ppl_models.inference.dispatch import get_method, is_point_estimate, run_method
from ppl_models.inference.method import FitRequest, InferenceResult
from ppl_models.inference.monitor import FitMonitor
from ppl_models.inference.validation import validate_model
from ppl_models.results.attempts import build_rerun_notes
from ppl_models.results.fit import Fit, FitMetadata
from ppl_models.results.fitted_model import DrawsOnlyModel, FactoryModel, FittedModel, PyMCModel
from ppl_models.results.pymc_model.signature import compute_signature, validate_signature, validate_variables
from ppl_models.results.storage import StoredFit, read_fit
from ppl_models.utils.arguments import validate_sampling_settings
from ppl_models.utils.errors import VerdictWarning
from ppl_models.utils.progress import show_progress
from ppl_models.utils.seeds import derive_seed
from ppl_models.utils.threads import hold_graph_lock, limit_blas_threads

_FALLBACK_NOTE = (
    "The fit used PyMC's own compilation, which is slower: the ppl_models compilation failed, or disagreed with "
    "NumPy's evaluation."
)


def fit(
    model: pm.Model,
    method: str = "auto",
    *,
    draws: int = 1000,
    chains: int = 4,
    seed: int | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Fit:
    """Fit a PyMC model and diagnose the result. A fit that fails its diagnostics also emits a `VerdictWarning`.

    Args:
        model: a factory's model, or any PyMC model. Only "auto" accepts discrete free variables.
        method: "auto", "exact", "nuts", "hmc", "metropolis", "laplace_mh", "advi", "fullrank_advi",
            "stochastic_vi", "pathfinder", "laplace" or "map".
        draws, chains: every method but "map" returns `chains * draws` draws.
        seed: the same seed gives the same fit.
        progress: whether to show a progress bar for long fits. By default, only in a terminal or a notebook.
        options: the method's own options, which [the page on fitting](fitting.md) lists.
    """
    fitted = fit_without_warning(
        model, method, draws=draws, chains=chains, seed=seed, progress=progress, options=options
    )
    if not fitted.verdict.ok:
        warnings.warn(" ".join(fitted.verdict.reasons), VerdictWarning, stacklevel=2)
    return fitted


@hold_graph_lock()
def fit_without_warning(
    model: pm.Model,
    method: str,
    *,
    draws: int,
    chains: int,
    seed: int | None,
    progress: bool | None,
    options: Mapping[str, Any] | None = None,
    monitor: FitMonitor | None = None,
) -> Fit:
    """Run `fit` without emitting `VerdictWarning`, for callers that report the verdict themselves."""
    start_time = perf_counter()
    unedited_family = get_unedited_family(model)
    validate_sampling_settings(draws, chains, seed)
    parsed_options = get_method(method).parse_options(options or {})
    user_model, model = model, model if unedited_family else build_full_data_model(model)
    rng = np.random.default_rng(
        derive_seed(seed, unedited_family.get_training_data() if unedited_family else get_model_data(model))
    )
    with show_progress(progress), limit_blas_threads():
        if unedited_family is None:
            validate_model(model)
        result = run_method(
            method, FitRequest(model, int(draws), int(chains), rng, parsed_options, monitor or FitMonitor())
        )
        if unedited_family and (failures := unedited_family.get_diagnostic_failures(result.draws)):
            result = replace(result, verdict=replace(result.verdict, reasons=result.verdict.reasons + failures))

    fitted = build_fit(model, result, 1 if is_point_estimate(result.method) else chains, int(rng.integers(2**63)))
    return replace(fitted, model=user_model, seconds=perf_counter() - start_time)


@hold_graph_lock()
def build_fit(model: pm.Model, result: InferenceResult, chain_count: int, seed: int) -> Fit:
    """Label `result` as a fit of `model`. The caller sets `seconds`. `seed` is for predictions and checks."""
    family, _ = get_family(model)
    groups = {"posterior": to_dataset(model, result.draws, chain_count)}
    if result.statistics:
        groups["sample_stats"] = label_arrays(model, result.statistics, ("chain", "draw"))
    if observed := get_observed_values(model):
        groups["observed_data"] = label_arrays(model, {name: np.array(values) for name, values in observed.items()})
    metadata = _build_metadata(family, result)
    fitted_model: FittedModel
    if missing_names := [rv.name for rv in model.free_RVs if rv.name not in result.draws]:
        message = f"This fit has no draws of the free variable '{missing_names[0]}', so it cannot evaluate the model."
        family, fitted_model = None, DrawsOnlyModel(message)
    else:
        fitted_model = _wrap_model(model, result.draws)
    return Fit(xr.DataTree.from_dict(groups), model, family, 0.0, fitted_model, metadata, result, seed)


def _wrap_model(model: pm.Model, draws: Draws) -> FittedModel:
    family, edit = get_family(model)
    return FactoryModel(family, draws) if family and not edit else PyMCModel(copy_model(model), draws, family)


def get_observed_values(model: pm.Model) -> dict[str, np.ndarray]:
    family = get_unedited_family(model)
    if family and len(model.observed_RVs) == 1:
        return {family.observed_name: family.observed}
    return find_observations(model)


@hold_graph_lock()
def load(path: str | PathLike[str], *, model: pm.Model | None = None) -> Fit:
    """Read a fit that `Fit.save` wrote. No code in the file is run.

    Args:
        model: the model that was fitted, built again. A hand-written model needs it for `predict`, `plot` and `check`.
            A model with other variables, priors or data is refused.
    """
    family = None if model is None else get_family(model)[0]
    stored = read_fit(path)
    notes, draws = stored.notes, stored.result.draws
    fitted_model: FittedModel
    if model is not None:
        full_data_model = build_full_data_model(model)
        try:
            notes += _validate_saved_model(full_data_model, stored)
        except ValueError as error:
            raise ValueError(f"`model` is not the model of {path}: {error}") from None
        fitted_model = _wrap_model(full_data_model, draws)
    elif family := stored.family:
        model, fitted_model = build_family_model(family), FactoryModel(family, draws)
    else:
        fitted_model = DrawsOnlyModel(signature=stored.signature, loo_fields=stored.loo_fields)
    metadata = FitMetadata(stored.title, stored.variables, notes, stored.dropped_rows)
    return Fit(stored.idata, model, family, stored.seconds, fitted_model, metadata, stored.result, stored.seed)


def _validate_saved_model(model: pm.Model, stored: StoredFit) -> tuple[str, ...]:
    """Raise unless `model` is the one that was fitted. Return a note if the file cannot show that."""
    draws, signature = stored.result.draws, stored.signature
    validate_variables(model, stored.idata, get_observed_values(model))
    if stored.family:
        signature = compute_signature(build_family_model(stored.family), draws)
    if signature is None:
        return ("The file has no record of the model's priors and predictors, so only its variables were compared.",)
    validate_signature(model, draws, signature)
    return ()


def _build_metadata(family: Family | None, result: InferenceResult) -> FitMetadata:
    fallback_notes = (_FALLBACK_NOTE,) if result.verdict.measures.get("pymc_fallback") else ()
    run_notes = (*result.notes, *build_rerun_notes(result), *fallback_notes)
    variables = list_reported_variables(family, result.draws)
    if family is None:
        return FitMetadata("PyMC model", variables, run_notes, ())
    dropped_count = len(family.dropped_rows)
    dropped_notes = (
        [f"Left out {dropped_count:,} {'row' if dropped_count == 1 else 'rows'} with {family.dropped_rows_cause}."]
        if dropped_count
        else []
    )
    notes = (*dropped_notes, *family.notes, *run_notes)
    return FitMetadata(family.name, variables, notes, family.dropped_rows)
