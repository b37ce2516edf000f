"""Evaluate a model's log priors and total log-likelihood at draws of its free variables."""

import numpy as np
import pymc as pm
from pymc.logprob import conditional_logp
from pytensor.graph import Variable, graph_replace

from ppl_models.compilation.graphs import (
    build_batched_function,
    find_hyperparameters,
    replace_with_plain_inputs,
    to_plain_tensor,
)
from ppl_models.core.posterior import Draws
from ppl_models.inference.model_density import build_log_density
from ppl_models.utils.arrays import Vector, count_draws, iter_chunk_slices


def compute_log_joint(model: pm.Model, draws: Draws) -> Vector:
    """Compute log p(draw, data) on the constrained scale. A family's optimised graph avoids a draws × rows array."""
    density = build_log_density(model, jacobian=False)
    unconstrained = unconstrain_draws(model, draws)
    return density.compute_values(
        np.hstack([unconstrained[name].reshape(count_draws(draws), -1) for name in density.shapes])
    )


def compute_log_priors(model: pm.Model, draws: Draws) -> dict[str, Vector]:
    """Compute the log density of each free variable given its parents, and the value of each Potential."""
    values = {rv: rv.type() for rv in model.free_RVs}
    terms = conditional_logp(values, warn_rvs=False)
    potentials = graph_replace(model.potentials, values, strict=False) if model.potentials else []
    totals = [to_plain_tensor(term).sum() for term in [*(terms[value] for value in values.values()), *potentials]]
    results = _evaluate_at_draws(model, list(values.values()), totals, draws)
    return {variable.name: result for variable, result in zip(model.free_RVs + model.potentials, results, strict=True)}


def unconstrain_draws(model: pm.Model, draws: Draws) -> Draws:
    """Transform each free variable's draws to the unconstrained scale that the inference methods use."""
    outputs = [
        rv if (transform := model.rvs_to_transforms[rv]) is None else transform.forward(rv, *rv.owner.inputs)
        for rv in model.free_RVs
    ]
    arrays = _evaluate_at_draws(model, model.free_RVs, outputs, draws)
    return {rv.name: array for rv, array in zip(model.free_RVs, arrays, strict=True)}


def _evaluate_at_draws(
    model: pm.Model, inputs: list[Variable], outputs: list[Variable], draws: Draws
) -> list[np.ndarray]:
    """Evaluate `outputs` in chunks of draws, sized for a covariance matrix of the largest variable per draw."""
    observed = {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
    inputs, outputs = replace_with_plain_inputs(inputs, graph_replace(outputs, observed, strict=False))
    function = build_batched_function(inputs, outputs, find_hyperparameters(model.free_RVs))
    arrays = [draws[rv.name] for rv in model.free_RVs]
    elements_per_draw = max(
        draws[rv.name][0].size ** (1 + bool(getattr(rv.owner.op, "ndim_supp", 0))) for rv in model.free_RVs
    )
    chunk_results = [
        function(*(array[chunk] for array in arrays))
        for chunk in iter_chunk_slices(count_draws(draws), elements_per_draw, 2**22)
    ]
    return [np.concatenate(chunks) for chunks in zip(*chunk_results, strict=True)]
