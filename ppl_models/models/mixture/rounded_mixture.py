"""A mixture's observed variable for rounded values: `pm.Mixture`, with the penalty of `reference.rounding`."""

from functools import partial
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

from ppl_models.utils.arrays import Vector


def add_rounded_mixture(
    name: str, weights: Variable, means: Variable, covariances: Variable, floors: Vector, **options: Any
) -> Variable:
    """Add the variable to the current model. `floors` holds each column's variance floor. Draws are not rounded."""
    return pm.CustomDist(
        name,
        weights,
        means,
        covariances,
        dist=_build_mixture,
        logp=partial(_compute_log_density, floors),
        signature="(k),(k,d),(k,d,d)->(d)",
        class_name="RoundedMixture",
        **options,
    )


def _build_mixture(weights: Variable, means: Variable, covariances: Variable, size: Variable) -> Variable:
    return pm.Mixture.dist(weights, pm.MvNormal.dist(means, cov=covariances), size=size)


def _compute_log_density(
    floors: Vector, value: Variable, weights: Variable, means: Variable, covariances: Variable
) -> Variable:
    precision_diagonal = pt.diagonal(pt.linalg.inv(covariances), axis1=-2, axis2=-1)
    penalties = ((floors * precision_diagonal) ** 4).sum(axis=-1) / 8
    log_densities = pm.logp(pm.MvNormal.dist(means, cov=covariances), value[..., None, :])
    return pt.logsumexp(pt.log(weights) - penalties + log_densities, axis=-1)
