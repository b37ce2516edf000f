"""Check whether a fit covers the modes and funnels that the mode search found."""

import numpy as np

from ppl_models.inference.density import LogDensity
from ppl_models.inference.gaussian import AffineGaussian
from ppl_models.inference.mode_search import ModeSearchResult
from ppl_models.utils.arrays import Array

# A ratio of curvatures on opposite sides of a mode above this threshold indicates a funnel.
_FUNNEL_CURVATURE_THRESHOLD = 100.0


def diagnose_unimodal_coverage(description: str, density: LogDensity, search_result: ModeSearchResult) -> list[str]:
    """Return the diagnostic failures of a unimodal fit, which `description` names: multiple modes or a funnel."""
    reasons = (
        [_format_multimodality_reason(density, search_result, f"{description} does not cover them")]
        if len(search_result.modes) > 1
        else []
    )
    return reasons + (
        [format_funnel_reason(f"{description} cannot represent")] if search_result.funnel_point is not None else []
    )


def diagnose_chain_coverage(points: Array, density: LogDensity, search_result: ModeSearchResult) -> list[str]:
    """Return the diagnostic failures of chains `points` (chain, draw, size) that miss a mode or a funnel.

    A chain weights the modes correctly only if it visits all of them.
    """
    flat_points, funnel_point = points.reshape(-1, points.shape[2]), search_result.funnel_point
    if len(search_result.modes) > 1 and search_result.count_visited_modes(density, points).min() < len(
        search_result.modes
    ):
        return [_format_multimodality_reason(density, search_result, "the chains do not move between them")]
    if (
        funnel_point is not None
        and search_result.dominant_mode.is_local_maximum
        and ((funnel_point < flat_points.min(axis=0)) | (funnel_point > flat_points.max(axis=0))).any()
    ):
        return [format_funnel_reason("the chains did not enter")]
    return []


def has_funnel_curvature(density: LogDensity, mode: AffineGaussian) -> bool:
    """Return whether the curvature in other directions changes sharply as one coordinate moves across `mode`."""
    if density.size < 2 or mode.is_diagonal:
        return False
    # For each coordinate, the z that increases it by one sd.
    coordinate_steps = mode.factor / mode.sd[:, None]
    # An arbitrary direction that is not parallel to any axis.
    test_direction = 2 + np.cos(np.arange(density.size))
    orthogonal_steps = test_direction - coordinate_steps * (coordinate_steps @ test_direction)[:, None]
    curvatures = []
    for offset in (1.5, -1.5):
        _, gradients = density(mode.transform_points(offset * coordinate_steps))
        _, perturbed_gradients = density(mode.transform_points(offset * coordinate_steps + 1e-4 * orthogonal_steps))
        with np.errstate(all="ignore"):
            curvatures.append(
                np.einsum("ij,ij->i", mode.pull_back_gradient(gradients - perturbed_gradients), orthogonal_steps)
            )
    min_curvature, max_curvature = np.sort(curvatures, axis=0)
    return bool(
        (
            (min_curvature > 0)
            & (max_curvature > _FUNNEL_CURVATURE_THRESHOLD * min_curvature)
            & np.isfinite(max_curvature)
        ).any()
    )


def _format_multimodality_reason(density: LogDensity, search_result: ModeSearchResult, failure: str) -> str:
    first_mode, second_mode = (mode.gaussian for mode in search_result.modes[:2])
    variable = density.get_variable_name(
        int(np.abs((first_mode.mean - second_mode.mean) / (first_mode.sd + second_mode.sd)).argmax())
    )
    return (
        f"The posterior has at least {len(search_result.modes)} modes, which differ most in '{variable}', and "
        f"{failure}. Break any symmetry with a constraint, look for a prior that conflicts with the data, try "
        'another number of components if it is a mixture, or fit a hand-written model by "auto", which weights them.'
    )


def format_funnel_reason(failure: str) -> str:
    return (
        f"The posterior has a funnel, where some directions narrow as a scale shrinks, which {failure}. "
        'Use "auto", or write the hierarchical effects in non-centred form and use "nuts".'
    )
