"""Joint draws of the latent function at new rows, including their covariance conditional on each posterior draw."""

import numpy as np
from scipy.linalg import solve_triangular

from ppl_models.core.posterior import Draws
from ppl_models.limits import MAX_JOINT_DRAW_ROWS
from ppl_models.models.gp.classification.fixed_kernel import WHITENED_LATENT_NAME, FixedKernelLatent
from ppl_models.models.gp.classification.learned_kernel import LearnedKernelLatent
from ppl_models.models.gp.conditioning import draw_residual_functions
from ppl_models.utils.arrays import Matrix, check_allocation_size
from ppl_models.utils.progress import report_progress


def draw_joint_log_odds(
    latent: FixedKernelLatent | LearnedKernelLatent, draws: Draws, new_inputs: Matrix, rng: np.random.Generator
) -> Matrix:
    """Return the log odds at `new_inputs`, as (draws, rows)."""
    if len(new_inputs) > MAX_JOINT_DRAW_ROWS:
        raise ValueError(
            f"A GP classifier gives joint draws at up to {MAX_JOINT_DRAW_ROWS:,} rows, but {len(new_inputs):,} were "
            "passed. Use fewer rows, or `.marginal_draws()`."
        )
    check_allocation_size(
        len(new_inputs) ** 2, "The covariance of joint draws", "Use fewer rows, or `.marginal_draws()`.", copies=4
    )
    return draw_log_odds_blocks(latent, draws, [new_inputs], rng)[0]


def draw_log_odds_blocks(
    latent: FixedKernelLatent | LearnedKernelLatent,
    draws: Draws,
    blocks: list[Matrix],
    rng: np.random.Generator,
    batch_size: int = 1,
) -> list[Matrix]:
    """Return the log odds (draws, rows) at each of `blocks`. Given a draw, different blocks are independent.

    With a learned kernel, `batch_size` consecutive draws share the first one's covariance about their own means.
    """
    covariance, draw_count = latent.covariance, len(draws["f"])
    results = [np.empty((draw_count, len(inputs))) for inputs in blocks]
    if isinstance(latent, FixedKernelLatent):
        for inputs, result in zip(blocks, results, strict=True):
            features, _ = latent.compute_features(inputs)
            residuals = draw_residual_functions(covariance.build_gram_matrix({}, inputs), features, draw_count, rng)
            result[:] = latent.compute_mean({}) + draws[WHITENED_LATENT_NAME] @ features.T + residuals
        return results
    support_inputs = latent.inputs[latent.support_rows]
    for index, (point, factor, whitened) in enumerate(latent.iter_factorisations(draws)):
        report_progress("Drawing functions", index / draw_count)
        weights, prior_mean = solve_triangular(factor, whitened, lower=True, trans="T"), latent.compute_mean(point)
        for inputs, result in zip(blocks, results, strict=True):
            cross = covariance.build_gram_matrix(point, inputs, support_inputs)
            if index % batch_size == 0:
                batch, features = result[index : index + batch_size], solve_triangular(factor, cross.T, lower=True).T
                gram = covariance.build_gram_matrix(point, inputs)
                batch[:] = draw_residual_functions(gram, features, len(batch), rng)
            result[index] += prior_mean + cross @ weights
    return results
