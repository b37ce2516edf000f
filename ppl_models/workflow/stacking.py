"""Stacking: the mixture of models that maximises the leave-one-out log score (Yao et al., 2018)."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from ppl_models.utils.arrays import Matrix, Vector

_MIN_WEIGHT = 1e-12  # keeps the logarithm finite


def compute_stacking_weights(pointwise_elpd: Matrix) -> Vector:
    """Compute stacking weights from the leave-one-out log densities `pointwise_elpd` (rows, models).

    The weights equal ArviZ's, but the densities are normalised within each row, because the raw densities underflow at
    an outlier.
    """
    densities, model_count = softmax(pointwise_elpd, axis=1), pointwise_elpd.shape[1]

    def compute_loss_and_gradient(weights: Vector) -> tuple[float, Vector]:
        # The Lagrange multiplier of the sum-to-one constraint is 1, so the optimum sums to 1 without a constraint.
        mixture_density = densities @ weights
        return weights.sum() - np.log(mixture_density).mean(), 1 - (1 / mixture_density) @ densities / len(
            mixture_density
        )

    bounds, options = [(_MIN_WEIGHT, None)] * model_count, {"ftol": 1e-15, "gtol": 1e-10}
    weights = minimize(
        compute_loss_and_gradient,
        np.full(model_count, 1 / model_count),
        jac=True,
        bounds=bounds,
        method="L-BFGS-B",
        options=options,
    ).x
    weights[weights <= _MIN_WEIGHT] = 0
    return weights / weights.sum()
