"""Draw parameters and data from a model's prior predictive distribution, and condition the model on those data."""

from collections.abc import Iterable, Mapping

import numpy as np
import pymc as pm
from pymc.backends.arviz import find_observations
from pytensor.compile.mode import get_mode
from pytensor.graph import ancestors, graph_replace

from ppl_models.core.factory_model import build_family_model
from ppl_models.core.family import Family
from ppl_models.core.model_access import copy_model
from ppl_models.core.posterior import Draws
from ppl_models.inference.model_density import count_parameters
from ppl_models.results.checks import validate_proper_priors
from ppl_models.results.log_densities import unconstrain_draws
from ppl_models.utils.arrays import check_allocation_size

type SimulatedDataset = Mapping[str, np.ndarray]
"""One draw of each variable. The size of an observed variable may differ between data sets, as class sizes do."""


def simulate_datasets(
    model: pm.Model, family: Family | None, run_count: int, rng: np.random.Generator
) -> list[SimulatedDataset]:
    """Return `run_count` joint prior draws of every free, observed and deterministic variable."""
    validate_proper_priors(model)
    if model.potentials:
        raise ValueError(
            f"'{model.potentials[0].name}' is a Potential, which cannot be sampled. Write it as a distribution."
        )
    if not model.observed_RVs:
        raise ValueError("The model has no observed variable, so there are no data to simulate. Add one.")
    element_count = count_parameters(model) + sum(np.size(values) for values in find_observations(model).values())
    check_allocation_size(
        run_count * element_count, "The simulated data sets", "Calibrate on fewer rows, or lower `runs`.", copies=2
    )

    variables = {variable.name: variable for variable in model.basic_RVs + model.deterministics}
    if family and len(model.observed_RVs) > 1:  # a classifier's features must be conditioned on the simulated labels
        outcome = model[family.observed_name]
        (label_data,) = set(model.data_vars).intersection(ancestors([model.rvs_to_values[outcome]]))
        for rv in model.observed_RVs:
            if rv is not outcome:
                simulated_labels = label_data.type.filter_variable(outcome.astype(label_data.dtype))
                variables[rv.name] = graph_replace(rv, {label_data: simulated_labels}, strict=False)
    seed = int(rng.integers(2**63))
    try:
        sample_prior = pm.compile([], list(variables.values()), random_seed=seed, mode=get_mode("FAST_COMPILE"))
        with np.errstate(all="ignore"):
            datasets: list[SimulatedDataset] = [
                dict(zip(variables, sample_prior(), strict=True)) for _ in range(run_count)
            ]
    except (NotImplementedError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise ValueError(
            f"The model cannot be simulated from its priors ({cause}). Narrow any prior that generates extreme data, "
            "and give each custom distribution a `random` function."
        ) from None
    free_draws = stack_datasets(datasets, (rv.name for rv in model.free_RVs))
    if family is None and any(np.isnan(values).any() for values in unconstrain_draws(model, free_draws).values()):
        raise ValueError(
            "Prior draws violate a transform's constraint, such as an ordering, so the simulated and fitted priors "
            "differ. Encode the constraint in the priors, for example as a cumulative sum of positive increments."
        )
    return datasets


def stack_datasets(datasets: list[SimulatedDataset], names: Iterable[str]) -> Draws:
    return {name: np.stack([dataset[name] for dataset in datasets]) for name in names}


def condition_on_dataset(model: pm.Model, family: Family | None, dataset: SimulatedDataset) -> pm.Model:
    """Return a copy of `model` with the same priors and with `dataset` as its observed data."""
    observed = {rv.name: dataset[rv.name] for rv in model.observed_RVs}
    if not all(np.isfinite(values).all() for values in observed.values()):
        raise ValueError("The simulated data are not finite.")
    if family and (new_family := family.replace_observed(observed)):
        return build_family_model(new_family)
    return copy_model(model, lambda model_copy: pm.observe(model_copy, observed))
