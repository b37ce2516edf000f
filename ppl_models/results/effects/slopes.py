"""The average slope along a numeric column, as a central difference of the expected outcome."""

import numpy as np
import pandas as pd
from scipy import sparse

from ppl_models.core.outcome_model import OutcomeModel, Scenario
from ppl_models.results.effects.population import Population, assign_values
from ppl_models.utils.arrays import Matrix, Vector, iter_chunk_slices

_SINGLE_PRECISION_STEP = 4e-3  # in sds; it resolves a column that the model rounds to float32
_MIN_STEP_FRACTION = 1e-3  # a positive column's steps shrink towards 0, where its logarithm is steep
_CONVERGENCE_TOLERANCE = 0.01


def build_slope_scenario(model: OutcomeModel, population: Population, column: str, values: Vector) -> Scenario | None:
    """Return a scenario whose averages are each group's slope and then its mean, or `None` if there is no slope.

    A model has none if it has a jump or a vertical tangent at one of the rows, or is flat at all of them. `values` are
    the training values of `column`.
    """
    x, sd = population.rows[column].to_numpy(float), values.std() or abs(values[0]) or 1.0
    scales = np.clip(x, _MIN_STEP_FRACTION * sd, sd) if values.min() > 0 else np.full(len(x), sd)
    for step in (model.slope_step, _SINGLE_PRECISION_STEP) if model.is_differentiable() else ():
        # A spline or a square root can reject values past the training range. The difference is one-sided there.
        for bounds in ((-np.inf, np.inf), (values.min(), values.max())):
            upper, lower, near_upper, near_lower = (
                np.clip(x + fraction * step * scales, *bounds) for fraction in (1, -1, 0.25, -0.25)
            )
            try:
                has_slope = _has_converged(model, population.rows, column, (upper, lower), (near_upper, near_lower))
            except ValueError:
                continue
            if has_slope:
                rows = pd.concat(
                    [assign_values(population.rows, {column: v}) for v in (upper, lower)], ignore_index=True
                )
                slopes, halves = population.weights.multiply(1 / (upper - lower)), population.weights / 2
                return Scenario(rows, sparse.block_array([[slopes, -slopes], [halves, halves]], format="csr"), 2)
            break
    return None


def _has_converged(
    model: OutcomeModel, rows: pd.DataFrame, column: str, wide: tuple[Vector, Vector], narrow: tuple[Vector, Vector]
) -> bool:
    """Return whether the features' difference quotients agree over the `wide` and `narrow` (upper, lower) values."""
    if not (narrow[0] > narrow[1]).all():
        return False

    def compute_quotients(chunk: slice, upper: Vector, lower: Vector) -> Matrix:
        high, low = (
            model.encode_outcome_inputs(assign_values(rows.iloc[chunk], {column: v[chunk]})) for v in (upper, lower)
        )
        return (high - low) / (upper - lower)[chunk, None]

    magnitudes = errors = np.zeros(())
    for chunk in iter_chunk_slices(len(rows), 32 + rows.shape[1], 2**21):
        quotients = compute_quotients(chunk, *wide)
        magnitudes = magnitudes + np.abs(quotients).sum(axis=0)
        errors = errors + np.abs(compute_quotients(chunk, *narrow) - quotients).sum(axis=0)
    # A feature with a zero slope at every row, such as x² at 0, has only rounding and truncation errors.
    return bool(magnitudes.any() and (errors <= _CONVERGENCE_TOLERANCE * magnitudes + 1e-9 * magnitudes.max()).all())
