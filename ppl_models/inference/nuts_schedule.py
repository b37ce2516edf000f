"""The settings of each run that NUTS makes without options, from the fastest to the most robust."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppl_models.inference.chain_setup import (
    build_preconditioner,
    estimate_laplace_misfit,
    is_misfit_moderate,
)
from ppl_models.inference.density import LogDensity
from ppl_models.inference.diagnostics.chains import (
    MIN_BFMI,
    compute_min_bfmi,
)
from ppl_models.inference.gaussian import AffineGaussian, build_initial_gaussian
from ppl_models.inference.mode import HIGH_DIMENSION_THRESHOLD
from ppl_models.inference.mode_search import ModeSearchResult
from ppl_models.inference.nutpie_sampler import NutsChains, sample_chains
from ppl_models.utils.arrays import Vector

_MAX_DIVERGENCE_RATE = 0.002  # the largest fraction of divergences that a smaller step size can remove
_MAX_THINNING = 12
_RERUN_THINNING = 3  # the factor by which a run that was too short is lengthened
_MAX_UNTHINNED_SIZE = 1000  # parameters; the largest R-hat grows with their number
# Gradient evaluations × data elements read by each. It corresponds to tens of seconds, and is machine-independent.
_MAX_SAMPLING_COST = 2e9
_GRADIENT_OVERHEAD_COST = 500  # the fixed cost of a gradient evaluation, in data elements


def iter_nuts_runs(
    density: LogDensity, search_result: ModeSearchResult, rng: np.random.Generator, *, draws: int, chains: int
) -> Iterator[NutsChains]:
    """Yield successively slower and more robust runs. The caller stops at the first that passes its diagnostics.

    A second run is always allowed, but no more once the total cost exceeds `_MAX_SAMPLING_COST`: a failed verdict is
    then more useful than a longer wait.
    """
    costs = []
    schedule = _Schedule(density, search_result, rng, draws, chains)
    runs = schedule.iter_multimodal_runs() if len(search_result.modes) > 1 else schedule.iter_unimodal_runs()
    for run in runs:
        yield run
        if not run.is_budget_exempt:
            costs.append(_estimate_sampling_cost(density, run))
        if len(costs) > 1 and sum(costs) > _MAX_SAMPLING_COST:
            return


@dataclass(frozen=True, eq=False)
class _Schedule:
    """Each run's `laplace` is the preconditioner from the Laplace approximation, or `None` for nutpie's adaptation."""

    density: LogDensity
    search_result: ModeSearchResult
    rng: np.random.Generator
    draws: int
    chains: int

    def iter_multimodal_runs(self) -> Iterator[NutsChains]:
        yield (first_run := self._run_chains(None, tune=1000))
        # Chains that occasionally move between modes need only a longer run to estimate the modes' weights.
        has_switched_modes = (
            self.search_result.count_visited_modes(self.density, first_run.points).max() > 1
            and first_run.statistics["diverging"].mean() < _MAX_DIVERGENCE_RATE
        )
        if has_switched_modes:
            thin = max(3 * first_run.thin, _compute_max_thinning(self.density, first_run))
            for thinning_interval in [*_list_thinning_intervals(2 * first_run.thin, thin), 3 * thin]:
                yield self._run_chains(None, tune=1000, target_accept=0.95, thin=thinning_interval)

    def iter_unimodal_runs(self) -> Iterator[NutsChains]:
        density = self.density
        misfit = estimate_laplace_misfit(density, self.search_result, self.rng)
        laplace = self._select_preconditioner(misfit)
        is_large = density.size > _MAX_UNTHINNED_SIZE
        if misfit < (0.5 if density.is_standardised else 0.25) and density.size <= 100:
            # On a whitened Gaussian, three leapfrog steps span the posterior, and longer trajectories retrace them.
            yield self._run_chains(laplace, tune=150, maxdepth=2, target_accept=0.7)
        elif density.is_standardised and (laplace or is_large):
            # The step size falls as the fourth root of the size and with the misfit, so seven steps are needed here.
            # Longer trajectories are antithetic: the squares mix slowly, and the largest folded R-hat then fails.
            run = self._run_chains(laplace, tune=150, maxdepth=3, target_accept=0.75, thin=1 + is_large)
            yield replace(run, is_budget_exempt=is_large)  # a large model's default run often needs its own rerun
        yield (default_run := self._run_chains(laplace, tune=150 if misfit < 1 else 400))
        iter_reruns = self._iter_reruns if self.search_result.funnel_point is None else self._iter_funnel_reruns
        yield from iter_reruns(laplace, default_run)

    def _select_preconditioner(self, misfit: float) -> AffineGaussian | None:
        """A hierarchical model's mode can be far from its typical set, and whitening there then makes NUTS slow."""
        if not is_misfit_moderate(misfit, self.density.size):
            return None
        laplace = build_preconditioner(self.search_result.dominant_mode.gaussian)
        is_useful = (
            misfit < 1 or self.density.is_standardised or has_short_trajectories(self.density, laplace, self.rng)
        )
        return laplace if is_useful else None

    def _iter_funnel_reruns(self, laplace: AffineGaussian | None, default_run: NutsChains) -> Iterator[NutsChains]:
        """A smaller step size could remove the divergences without exploring the funnel, so only the length grows."""
        run = default_run
        while not self.search_result.dominant_mode.is_local_maximum and run.thin < _MAX_THINNING:
            if _has_failures(run) or (run is not default_run and compute_min_bfmi(run.energy) < MIN_BFMI):
                break
            yield (run := self._run_chains(laplace, tune=600, thin=4 * run.thin))

    def _iter_reruns(self, laplace: AffineGaussian | None, default_run: NutsChains) -> Iterator[NutsChains]:
        density = self.density
        if not _has_failures(default_run):
            # The run had no sampler failures but was too short, which a smaller step size does not fix.
            yield self._run_chains(laplace, tune=600, target_accept=0.85, thin=_RERUN_THINNING * default_run.thin)
        for preconditioner in [laplace, None] if laplace else [None]:
            # With hundreds of parameters, one is likely to exceed the R-hat threshold unless the run is longer.
            thin, target_accept = 1 + (density.size > HIGH_DIMENSION_THRESHOLD), 0.95
            yield (run := self._run_chains(preconditioner, tune=1000, target_accept=target_accept, thin=thin))
            if _has_few_divergences(run):
                target_accept = 0.99
                yield (run := self._run_chains(preconditioner, tune=1000, target_accept=target_accept))
        thin = _compute_max_thinning(density, run)
        if not run.statistics["diverging"].any() and thin > density.min_thinning:
            # The run had no divergences but mixed slowly. A longer one reaches further into the tails, and may diverge.
            for thinning_interval in _list_thinning_intervals(_RERUN_THINNING * run.thin, thin):
                yield (run := self._run_chains(None, tune=1000, target_accept=target_accept, thin=thinning_interval))
            if target_accept < 0.99 and _has_few_divergences(run):
                yield self._run_chains(None, tune=1000, target_accept=0.99, thin=thin)

    def _run_chains(self, laplace: AffineGaussian | None, thin: int = 1, **settings: Any) -> NutsChains:
        density, modes = self.density, self.search_result.modes
        preconditioner = laplace or build_initial_gaussian(density)

        def draw_initial_point(rng: np.random.Generator) -> Vector:
            """Return an overdispersed point, so that R-hat can detect chains that have not mixed."""
            if laplace is None and len(modes) == 1:
                return preconditioner.transform_points(rng.uniform(-1.5, 1.5, density.size))
            return modes[rng.integers(len(modes))].gaussian.transform_points(2 * rng.standard_normal(density.size))

        settings |= {"draws": self.draws, "chains": self.chains, "thin": max(thin, density.min_thinning)}
        run = sample_chains(density, preconditioner, draw_initial_point, self.rng, **settings)
        return replace(run, settings=run.settings | {"whitened": True}) if laplace else run


def _list_thinning_intervals(short_interval: int, long_interval: int) -> list[int]:
    """The shorter run often suffices, so it comes first if it costs at most a third of the longer."""
    return [short_interval, long_interval] if 3 * short_interval <= long_interval else [long_interval]


def _has_failures(chains: NutsChains) -> bool:
    return bool(chains.statistics["diverging"].any() or chains.statistics["maxdepth_reached"].any())


def _has_few_divergences(chains: NutsChains) -> bool:
    return bool(0 < chains.statistics["diverging"].mean() < _MAX_DIVERGENCE_RATE * chains.thin)


def _compute_max_thinning(density: LogDensity, chains: NutsChains) -> int:
    return min(_MAX_THINNING, int(chains.thin * _MAX_SAMPLING_COST / _estimate_sampling_cost(density, chains)))


def _estimate_sampling_cost(density: LogDensity, chains: NutsChains) -> float:
    # A standardised density reads each sparse matrix as four arrays: values and indices, by rows and by columns.
    element_count = density.data_element_count / (4 if density.is_standardised else 1)
    return (_GRADIENT_OVERHEAD_COST + element_count) * chains.thin * float(chains.statistics["n_steps"].sum() + 1)


def has_short_trajectories(density: LogDensity, preconditioner: AffineGaussian, rng: np.random.Generator) -> bool:
    """Return whether a pilot run rarely reaches its tree depth limit."""
    return bool(run_pilot(density, preconditioner, rng, draws=20).statistics["maxdepth_reached"].mean() < 0.25)


def run_pilot(density: LogDensity, preconditioner: AffineGaussian, rng: np.random.Generator, draws: int) -> NutsChains:
    """Run two short chains, to choose how to sample. No fit reports their draws."""
    return sample_chains(
        density,
        preconditioner,
        lambda chain_rng: preconditioner.transform_points(chain_rng.standard_normal(density.size)),
        rng,
        draws=draws,
        chains=2,
        tune=80,
        maxdepth=6,
        is_pilot=True,
    )
