"""Prepare a single run of a sampler: its log density, its initial preconditioner and each chain's initial point."""

from dataclasses import dataclass

import numpy as np

from ppl_models.inference.density import LogDensity
from ppl_models.inference.gaussian import AffineGaussian, build_initial_gaussian
from ppl_models.inference.given_initial_values import GivenInitialValues
from ppl_models.inference.method import FitRequest
from ppl_models.inference.mode_search import ModeSearchResult
from ppl_models.inference.model_density import build_and_search_density, count_parameters
from ppl_models.utils.arrays import Matrix, Vector, check_allocation_size

_MISFIT_DRAW_COUNT = 64
# Initial points are overdispersed, in sds, so that R-hat can detect chains that have not mixed. The later values apply
# if the log density is not finite at a draw.
_DISPERSIONS = (*[2.0] * 10, *[0.5] * 10, 0.01, 0.0)
_STATISTIC_COUNT = 8  # stored for each iteration


@dataclass(frozen=True, eq=False)
class ChainSetup:
    density: LogDensity
    search_result: ModeSearchResult
    preconditioner: AffineGaussian  # an estimate of the posterior's location and scale
    initial_points: Matrix  # (chain, size)


def prepare_chains(request: FitRequest, tune: int) -> ChainSetup:
    """Validate the request's `SamplerOptions` against its model, and only then compile it and search for its modes."""
    option = request.options.initial_values
    given_values = None if option is None else GivenInitialValues(request.model, option, request.chains)
    check_allocation_size(
        request.chains * (tune + request.draws) * (count_parameters(request.model) + _STATISTIC_COUNT),
        f"{request.chains:,} chains of {tune + request.draws:,} iterations",
        "Lower `tune` or `draws`.",
        copies=3,
    )
    density, search_result = build_and_search_density(request)
    gaussians = _select_initial_gaussians(density, search_result, request.rng)
    initial_points = [
        _draw_initial_point(density, gaussians[chain % len(gaussians)], given_values, chain, rng)
        for chain, rng in enumerate(request.rng.spawn(request.chains))
    ]
    return ChainSetup(density, search_result, gaussians[0], np.array(initial_points))


def _select_initial_gaussians(
    density: LogDensity, search_result: ModeSearchResult, rng: np.random.Generator
) -> list[AffineGaussian]:
    """Return a Gaussian for each mode or, if the modes do not indicate the posterior's scale, at the initial point."""
    misfit = estimate_laplace_misfit(density, search_result, rng)
    if not search_result.dominant_mode.is_local_maximum or search_result.funnel_point is not None:
        return [build_initial_gaussian(density)]
    gaussians = [mode.gaussian for mode in search_result.modes]
    if is_misfit_moderate(misfit, density.size):
        return [build_preconditioner(gaussians[0]), *gaussians[1:]]
    # The correlations at the mode do not hold in the typical set.
    return [AffineGaussian(gaussian.mean, gaussian.conditional_sd) for gaussian in gaussians]


def _draw_initial_point(
    density: LogDensity,
    gaussian: AffineGaussian,
    given_values: GivenInitialValues | None,
    chain: int,
    rng: np.random.Generator,
) -> Vector:
    draws = (gaussian.transform_points(scale * rng.standard_normal(density.size)) for scale in _DISPERSIONS)
    for candidate in (*draws, density.initial_point):
        point = given_values.apply_values(candidate, chain) if given_values else candidate
        if point is not None and np.isfinite(density(point[None])[0][0]):
            return point
    raise ValueError(
        f"The log density or its gradient is not finite at the `initial_values` of chain {chain}. Pass values at which "
        "the prior and the likelihood are positive, or omit them."
    )


def build_preconditioner(laplace: AffineGaussian) -> AffineGaussian:
    """Return a dense preconditioner, or a diagonal one if d² operations per gradient would outweigh the steps saved."""
    left_vectors, singular_values, _ = np.linalg.svd(laplace.factor / laplace.sd[:, None])
    if singular_values[0] / singular_values[-1] < len(singular_values) / 50:
        return AffineGaussian(laplace.mean, laplace.sd)
    # The symmetric square root keeps each z[i] close to x[i], so a diagonal adaptation remains effective.
    return AffineGaussian(laplace.mean, laplace.sd[:, None] * (left_vectors * singular_values) @ left_vectors.T)


def estimate_laplace_misfit(density: LogDensity, search_result: ModeSearchResult, rng: np.random.Generator) -> float:
    """Return a robust sd of log p - log q under the Laplace approximation q. It is 0 for a Gaussian posterior."""
    if not search_result.dominant_mode.is_local_maximum or search_result.funnel_point is not None:
        return np.inf
    log_ratios = search_result.dominant_mode.gaussian.compute_log_ratios(
        density, rng.standard_normal((_MISFIT_DRAW_COUNT, density.size))
    )
    low, high = np.quantile(log_ratios, [0.1, 0.9], method="nearest")
    return float(high - low) / 2.56 if np.isfinite(low) else np.inf


def is_misfit_moderate(misfit: float, parameter_count: int) -> bool:
    """Return whether a Laplace approximation with this `misfit` can be a useful preconditioner."""
    return bool(misfit < np.clip(parameter_count / 4, 3, 10))
