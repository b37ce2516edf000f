"""Multi-path Pathfinder (Zhang, Carpenter, Gelman and Vehtari, 2022).

Each path runs L-BFGS from a random point, fits a Gaussian at its iterates, and keeps the one with the highest ELBO.
Draws from these Gaussians are then resampled by their importance weights. Unlike in the paper, a weight divides by the
density of the mixture of all paths, so that a mode's share of the draws does not depend on how many paths found it.
The paths and their Gaussians are in the whitened coordinates of a preconditioner.
"""

from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from ppl_models.inference.approximation import GaussianApproximation, is_checkpoint_step
from ppl_models.inference.approximation_result import build_approximation_result
from ppl_models.inference.chain_setup import build_preconditioner, estimate_laplace_misfit, is_misfit_moderate
from ppl_models.inference.density import LogDensity
from ppl_models.inference.diagnostics.pareto_smoothing import compute_psis_weights
from ppl_models.inference.gaussian import AffineGaussian, build_initial_gaussian, sample_antithetic_normals
from ppl_models.inference.method import FitRequest, InferenceMethod, InferenceResult, MethodKind
from ppl_models.inference.methods.advi import initialise_approximation
from ppl_models.inference.model_density import build_and_search_density
from ppl_models.inference.optimiser import maximise_objective
from ppl_models.inference.variational.low_rank import InverseHessianEstimate, LowRankGaussian
from ppl_models.limits import MAX_FULL_RANK_PARAMETERS, MAX_PATH_COUNT
from ppl_models.utils.arguments import validate_integer
from ppl_models.utils.arrays import Matrix, Vector, iter_chunk_slices
from ppl_models.utils.progress import report_progress

_MAX_ITERATIONS = 1000
_GRADIENT_TOLERANCE = 1e-5
_MAX_LOG_DENSITY_GAP = 50.0  # below the mode, plus 1 for each parameter; a path that ends lower has found no mass
_ELBO_DRAW_COUNT = 10  # shared by all the candidates on a path, so that their ELBOs differ with less noise
_CANDIDATES_PER_E_FOLD = 8  # of the iteration count: every iterate at first, and then log-spaced ones
_JITTER_RADII = (2.0, 2.0, 1.0, 0.5, 0.1, 0.01)  # tried in turn until the log density is finite
_MIN_PROPOSAL_COUNT = 4000


@dataclass(frozen=True)
class PathfinderOptions:
    path_count: int = 4

    def __post_init__(self) -> None:
        validate_integer("path_count", self.path_count, 1)
        if self.path_count > MAX_PATH_COUNT:
            raise ValueError(f"`path_count` is {self.path_count:,}, past the limit of {MAX_PATH_COUNT:,}. Lower it.")


def run_pathfinder(request: FitRequest) -> InferenceResult:
    density, search_result = build_and_search_density(request)
    rng, path_count = request.rng, int(request.options.path_count)
    z = sample_antithetic_normals(_ELBO_DRAW_COUNT, density.size, rng)
    _, laplace = initialise_approximation(density, search_result, z, full_rank=False)
    if laplace is None:
        preconditioner = build_initial_gaussian(density)
    elif is_misfit_moderate(estimate_laplace_misfit(density, search_result, rng), density.size):
        preconditioner = build_preconditioner(laplace)
    else:  # the correlations at the mode do not hold in the typical set
        preconditioner = AffineGaussian(laplace.mean, laplace.conditional_sd)
    min_log_density = search_result.dominant_mode.log_density - _MAX_LOG_DENSITY_GAP - density.size
    gaussians = []
    for path_index in range(path_count):
        report_progress("Running the L-BFGS paths", path_index / path_count)
        run_from = partial(run_path, density, preconditioner, rng, records_history=path_index == 0)
        gaussian, end_log_density = run_from(density.initial_point, density.step_scale)
        if laplace and end_log_density < min_log_density:  # L-BFGS can stall very many sds from the mode
            gaussian, _ = run_from(laplace.mean, laplace.conditional_sd)
        gaussians.append(gaussian)

    report_progress("Resampling")
    draws_per_path = -(-max(request.total_draw_count, _MIN_PROPOSAL_COUNT) // path_count)
    proposals, log_ratios, elbos = _sample_proposals(density, preconditioner, gaussians, draws_per_path, rng)
    weights, pareto_k, _ = compute_psis_weights(log_ratios)
    best_gaussian = gaussians[int(elbos.argmax())]
    result = build_approximation_result(
        PATHFINDER,
        request,
        density,
        search_result,
        GaussianApproximation(_unwhiten_gaussian(best_gaussian, preconditioner), float(elbos.max()), converged=True),
        description="Pathfinder",
        evidence_kind="elbo",
        points=proposals[resample_indices(weights, request.total_draw_count, rng)],
    )
    measures = {"resampling_pareto_k": pareto_k, "resampling_ess": float(1 / (weights @ weights))}
    # No Gaussian describes the resampled draws, so predictions and LOO must use the draws themselves.
    verdict = replace(result.verdict, measures=result.verdict.measures | measures)
    return replace(result, approximation=None, verdict=verdict)


def run_path(
    density: LogDensity,
    preconditioner: AffineGaussian,
    rng: np.random.Generator,
    centre: Vector,
    jitter_scale: Vector,
    *,
    records_history: bool,
) -> tuple[LowRankGaussian, float]:
    """Run L-BFGS from a random point within two `jitter_scale` of `centre`.

    Return the whitened Gaussian on the path with the highest ELBO, and the log density at the end of the path.
    """
    initial_point, gradient = _sample_initial_point(density, centre, jitter_scale, rng)
    z = sample_antithetic_normals(_ELBO_DRAW_COUNT, density.size, rng)
    inverse_hessian = InverseHessianEstimate(np.ones(density.size))
    whitened_start = preconditioner.whiten_points(initial_point)
    iterate = last_evaluation = whitened_start, preconditioner.pull_back_gradient(gradient)
    best_gaussian = LowRankGaussian(whitened_start, np.ones(density.size), np.zeros((density.size, 0)), np.zeros(0))
    best_score, iteration_count = (0, -np.inf), 0

    def evaluate_objective(offset: Vector) -> tuple[float, Vector]:
        nonlocal last_evaluation
        (value,), (gradient,) = density(preconditioner.transform_points(whitened_start + offset)[None])
        last_evaluation = whitened_start + offset, preconditioner.pull_back_gradient(gradient)
        return value, last_evaluation[1]

    def score_iterate() -> None:
        nonlocal best_gaussian, best_score
        if (gaussian := inverse_hessian.build_gaussian(*iterate)) is None:
            return
        values = density.compute_values(preconditioner.transform_points(gaussian.transform_points(z)))
        is_finite = np.isfinite(values)  # if the support is bounded, prefer the Gaussian with most draws inside it
        score = int(is_finite.sum()), values[is_finite].sum() / max(1, is_finite.sum()) + gaussian.log_normaliser
        if score > best_score:
            best_gaussian, best_score = gaussian, score
            if records_history and density.monitor.records_history:
                checkpoint = _unwhiten_gaussian(gaussian, preconditioner)
                density.monitor.record_gaussian(checkpoint.mean, checkpoint.factor)

    def add_iterate(*_: object) -> None:
        nonlocal iterate, iteration_count
        # A line search ends at the point that it evaluated last.
        inverse_hessian.add_step(last_evaluation[0] - iterate[0], iterate[1] - last_evaluation[1])
        iterate, iteration_count = last_evaluation, iteration_count + 1
        if is_checkpoint_step(iteration_count, _CANDIDATES_PER_E_FOLD):
            score_iterate()

    with np.errstate(all="ignore"):
        maximise_objective(
            evaluate_objective,
            np.zeros(density.size),
            max_iterations=_MAX_ITERATIONS,
            tolerance=_GRADIENT_TOLERANCE,
            on_iteration=add_iterate,
        )
        if iteration_count == 0 or not is_checkpoint_step(iteration_count, _CANDIDATES_PER_E_FOLD):
            score_iterate()
    return best_gaussian, float(density(preconditioner.transform_points(iterate[0])[None])[0][0])


def _sample_initial_point(
    density: LogDensity, centre: Vector, jitter_scale: Vector, rng: np.random.Generator
) -> tuple[Vector, Vector]:
    """Return a random point near `centre` where the log density is finite, and its gradient."""
    for radius in (*_JITTER_RADII, 0.0):
        point = centre + radius * jitter_scale * rng.uniform(-1, 1, density.size)
        (value,), (gradient,) = density(point[None])
        if np.isfinite(value):
            break
    return point, gradient


def _sample_proposals(
    density: LogDensity,
    preconditioner: AffineGaussian,
    gaussians: list[LowRankGaussian],
    draws_per_path: int,
    rng: np.random.Generator,
) -> tuple[Matrix, Vector, Vector]:
    """Return draws from the equal mixture of `gaussians`, their unnormalised log weights, and each Gaussian's ELBO."""
    point_chunks, ratio_chunks, elbos = [], [], np.zeros(len(gaussians))
    with np.errstate(all="ignore"):
        for path_index, gaussian in enumerate(gaussians):
            for rows in iter_chunk_slices(draws_per_path, density.size):
                z = sample_antithetic_normals(rows.stop - rows.start, density.size, rng)
                whitened_points = gaussian.transform_points(z)
                points = preconditioner.transform_points(whitened_points)
                values = density.compute_values(points)
                elbos[path_index] += (values.sum() + 0.5 * np.vdot(z, z)) / draws_per_path
                log_mixture = reduce(
                    np.logaddexp, (component.compute_log_density(whitened_points) for component in gaussians)
                )
                point_chunks.append(points)
                ratio_chunks.append(np.where(np.isfinite(values - log_mixture), values - log_mixture, -np.inf))
            elbos[path_index] += gaussian.log_normaliser
    return np.concatenate(point_chunks), np.concatenate(ratio_chunks), elbos + preconditioner.log_determinant


def resample_indices(weights: Vector, draw_count: int, rng: np.random.Generator) -> np.ndarray:
    """Resample systematically and shuffle: each index appears `draw_count` times its weight, rounded up or down."""
    cumulative_weights = np.cumsum(weights)
    positions = (np.arange(draw_count) + rng.random()) / draw_count * cumulative_weights[-1]
    return rng.permutation(np.searchsorted(cumulative_weights[:-1], positions, side="right"))


def _unwhiten_gaussian(gaussian: LowRankGaussian, preconditioner: AffineGaussian) -> AffineGaussian:
    is_diagonal = preconditioner.is_diagonal and len(gaussian.mean) > MAX_FULL_RANK_PARAMETERS
    whitened = gaussian.to_affine_gaussian(is_diagonal=is_diagonal)
    return AffineGaussian(
        preconditioner.transform_points(whitened.mean), preconditioner.apply_scale_factor(whitened.factor.T).T
    )


PATHFINDER = InferenceMethod(
    name="pathfinder",
    label="Pathfinder",
    kind=MethodKind.APPROXIMATION,
    run_inference=run_pathfinder,
    options_type=PathfinderOptions,
    miscalibration_remedy='Importance resampling does not correct the Gaussians of this posterior. Use "nuts".',
    colour="#44AA99",
    line_style=(0, (3, 1, 1, 1, 1, 1)),
)
