"""Run nutpie's NUTS on a compiled log density, in preconditioned coordinates."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import batched
from typing import Any

import numpy as np
import pyarrow

from ppl_models.compilation.nutpie_model import build_nutpie_model, compile_draw_recorder
from ppl_models.inference.density import LogDensity
from ppl_models.inference.gaussian import AffineGaussian
from ppl_models.utils.arrays import Array, Vector
from ppl_models.utils.progress import report_progress
from ppl_models.utils.threads import count_available_cores, release_graph_lock

_OPTION_NAMES = {"maxdepth": "max_tree_depth"}  # where nutpie's differ
_POLL_SECONDS = 0.2
_STATISTIC_NAMES = (
    "diverging",
    "depth",
    "maxdepth_reached",
    "n_steps",
    "energy",
    "logp",
    "step_size",
    "mean_tree_accept",
)

type InitialPointSampler = Callable[[np.random.Generator], Vector]


@dataclass(frozen=True, eq=False)
class NutsChains:
    """`points` is (chain, draw, size) on the unconstrained scale, and each statistic is (chain, draw)."""

    points: Array
    statistics: dict[str, np.ndarray]
    energy: Array  # (chain, transition), before thinning
    settings: dict[str, Any]  # those that differ from the defaults, by the names of the options of "nuts"
    is_depth_limited: bool = False  # whether the tree depth was limited deliberately
    is_budget_exempt: bool = False  # whether the budget for reruns excludes this run's cost
    thin: int = 1


def sample_chains(
    density: LogDensity,
    preconditioner: AffineGaussian,
    draw_initial_point: InitialPointSampler | Sequence[InitialPointSampler],
    rng: np.random.Generator,
    *,
    draws: int,
    chains: int,
    tune: int,
    thin: int = 1,
    is_pilot: bool = False,
    **settings: Any,
) -> NutsChains:
    """Sample z, where x = `preconditioner.transform_points(z)`. `settings` are passed to nutpie.

    `draw_initial_point` returns an initial x, and may be a sequence with one function for each chain. Each retained
    draw follows `thin` transitions, and is marked as divergent if any of them diverged. A pilot run is counted in the
    evaluations but not recorded in the history.
    """
    size, transition_count = density.size, draws * thin

    def build_model(draw_point: InitialPointSampler) -> Any:
        return build_nutpie_model(
            density.compiled_density,
            preconditioner,
            lambda seed: preconditioner.whiten_points(draw_point(np.random.default_rng(seed))),
        )

    # nutpie does not tell its initialisation function which chain it is for, so distinct ones need distinct samplers.
    models = list(map(build_model, [draw_initial_point] if callable(draw_initial_point) else draw_initial_point))
    start_seconds = density.monitor.elapsed_seconds
    positions, statistics = _run_samplers(models, rng, chains // len(models), tune, transition_count, settings)
    step_counts = np.stack([_read_arrow_column(chain, "n_steps") for chain in statistics]).astype(np.int64)
    density.monitor.evaluation_count += int(step_counts.sum())
    chain_positions = [_read_arrow_column(chain, "z").reshape(-1, size) for chain in positions]

    def convert_to_points(z: Array) -> Array:
        return density.relabel_points(preconditioner.transform_points(z.reshape(-1, size))).reshape(z.shape)

    if density.monitor.records_history and not is_pilot:
        density.monitor.record_chains(convert_to_points(np.stack(chain_positions)), step_counts, tune, start_seconds)
    points = convert_to_points(np.stack([values[-transition_count:][thin - 1 :: thin] for values in chain_positions]))
    all_statistics = {
        name: np.stack([_read_arrow_column(chain, name)[-transition_count:] for chain in statistics])
        for name in _STATISTIC_NAMES
    }
    thinned_statistics = {name: values[:, thin - 1 :: thin] for name, values in all_statistics.items()}
    thinned_statistics["diverging"] = all_statistics["diverging"].reshape(chains, draws, thin).any(axis=2)
    reported_settings = {"tune": tune} | {_OPTION_NAMES.get(name, name): value for name, value in settings.items()}
    if thin > 1:
        reported_settings["thin"] = thin
    return NutsChains(
        points,
        thinned_statistics,
        all_statistics["energy"],
        reported_settings,
        is_depth_limited="maxdepth" in settings,
        thin=thin,
    )


@release_graph_lock()
def _run_samplers(
    models: list[Any], rng: np.random.Generator, chain_count: int, tune: int, draws: int, settings: dict[str, Any]
) -> tuple[list[Any], list[Any]]:
    """Run `chain_count` chains of each of `models`, and return every chain's Arrow batches: (positions, statistics)."""
    finished_counts, total_count = [0] * len(models), len(models) * chain_count * (tune + draws)
    positions, statistics = [], []

    def record_progress(index: int, progress: list[Any]) -> None:
        finished_counts[index] = sum(chain.finished_draws for chain in progress)

    for indices in batched(range(len(models)), count_available_cores(), strict=False):
        running_samplers = []
        try:
            for index in indices:
                sampler = models[index](
                    seed=int(rng.integers(2**63)),
                    cores=min(chain_count, count_available_cores()),
                    callback=partial(record_progress, index),
                    num_draws=draws,
                    num_tune=tune,
                    num_chains=chain_count,
                    **settings,
                )
                running_samplers.append(sampler)
            while running_samplers:
                report_progress("Sampling", sum(finished_counts) / total_count)
                with suppress(TimeoutError):
                    running_samplers[0].wait(_POLL_SECONDS)
                    chain_positions, chain_statistics = running_samplers.pop(0).take_results().get_arrow_trace()
                    positions += chain_positions
                    statistics += chain_statistics
        finally:
            for sampler in running_samplers:
                if not sampler.is_empty(ignore_error=True):
                    sampler.abort()
    return positions, statistics


def precompile_sampler(density: LogDensity) -> tuple[Any, Any]:
    """Compile the two functions that nutpie calls, or load them from the cache."""
    return density.compiled_density, compile_draw_recorder()


def _read_arrow_column(batch: Any, name: str) -> np.ndarray:
    column = pyarrow.array(batch.column(name))
    return (column.flatten() if hasattr(column, "flatten") else column).to_numpy(zero_copy_only=False)
