"""Prior and posterior predictive checks."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
from pytensor.compile.mode import get_mode

from ppl_models.core.factory_model import get_unedited_family
from ppl_models.core.posterior import Draws
from ppl_models.core.protocols import MAX_REPLICATES, DataSimulator
from ppl_models.core.result_records import PredictiveCheckRecord
from ppl_models.inference.deterministics import add_deterministics
from ppl_models.results.check_statistics import summarise_replicates
from ppl_models.results.pymc_model.observed import select_observed_variable
from ppl_models.utils.arrays import Array, count_draws, iter_chunk_slices
from ppl_models.utils.progress import report_progress
from ppl_models.utils.threads import hold_graph_lock, limit_blas_threads, map_in_parallel

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MIN_REPLICATES = 250
_MAX_REPLICATE_ELEMENTS = 10**8
_PRIOR_REMEDY = (
    "A prior need not reproduce the data. Revise it only if its simulations are impossible, or exclude plausible data."
)


@dataclass(frozen=True, eq=False, repr=False)
class Check(PredictiveCheckRecord):
    """A predictive check: test statistics of the data, against those of replicates from the model."""

    def plot(self) -> Figure:
        """Plot the data and each test statistic against the replicates, and the coverage of the intervals."""
        from ppl_models.plots.checks import plot_predictive_check

        return plot_predictive_check(self)


@hold_graph_lock()
def check_prior(model: pm.Model, *, variable: str | None = None, seed: int | None = None) -> Check:
    """Compare the data with what the model simulates from its priors alone.

    Args:
        model: any PyMC model whose priors are proper.
        variable: the observed variable to check, in a model that has several.
        seed: the same seed gives the same replicates.
    """
    family = get_unedited_family(model)
    validate_proper_priors(model)
    rng = np.random.default_rng(seed)
    values = pm.draw(model.free_RVs, MAX_REPLICATES, random_seed=rng, mode=get_mode("FAST_COMPILE"))
    draws = add_deterministics(model, {rv.name: value for rv, value in zip(model.free_RVs, values, strict=True)})
    is_family_outcome = family and variable in (None, family.observed_name)
    simulator = family if family and is_family_outcome else select_observed_variable(model, variable, draws)
    return run_predictive_check(simulator, draws, "prior", rng)


def validate_proper_priors(model: pm.Model) -> None:
    if flat_names := [rv.name for rv in model.free_RVs if isinstance(rv.owner.op, (pm.Flat, pm.HalfFlat))]:
        raise ValueError(f"'{flat_names[0]}' has a flat prior, which cannot be drawn from. Give it a proper one.")


def run_predictive_check(simulator: DataSimulator, draws: Draws, kind: str, rng: np.random.Generator) -> Check:
    """Compare the observed data with replicates at `draws`, which come from the `kind` "prior" or "posterior"."""
    simulator = simulator.prepare_check(rng)
    map_batches = partial(map_replicate_batches, simulator, draws, kind, rng)
    observed_sample, replicates, statistics, bounds = summarise_replicates(simulator, map_batches, rng)
    statistics |= simulator.compute_discrepancies(draws, rng) if kind == "posterior" else {}
    check = Check(simulator.outcome_label, kind, observed_sample, replicates, statistics, simulator.classes, bounds)
    if (failures := check.table.query("not ok")).empty:
        return check
    return replace(
        check, remedies=tuple(simulator.suggest_remedies(failures) if kind == "posterior" else [_PRIOR_REMEDY])
    )


def map_replicate_batches[Result](
    simulator: DataSimulator, draws: Draws, kind: str, rng: np.random.Generator, function: Callable[[Array], Result]
) -> list[Result]:
    """Simulate the replicates in batches (draws, rows, ...), and return `function` of each batch."""
    observed = simulator.observed
    replicate_count = int(np.clip(_MAX_REPLICATE_ELEMENTS // observed.size, _MIN_REPLICATES, MAX_REPLICATES))
    draw_indices = np.linspace(0, count_draws(draws) - 1, replicate_count).round().astype(int)
    simulate = simulator.simulate_replicates if kind == "posterior" else simulator.simulate_observed
    first_chunk, *chunks = iter_chunk_slices(replicate_count, observed.size, simulator.simulation_batch_size)

    def process_batch(chunk: slice, batch_rng: np.random.Generator) -> Result:
        report_progress("Simulating replicates", chunk.start / replicate_count)
        batch_draws = {name: values[draw_indices[chunk]] for name, values in draws.items()}
        return function(simulate(batch_draws, batch_rng).reshape(-1, *observed.shape))

    with limit_blas_threads():
        first_result = process_batch(first_chunk, rng)  # fills the simulator's caches before the threads start
        map_batches: Any = map_in_parallel if simulator.is_thread_safe else map
        batches = list(zip(chunks, rng.spawn(len(chunks)), strict=True))
        return [first_result, *map_batches(lambda batch: process_batch(*batch), batches)]
