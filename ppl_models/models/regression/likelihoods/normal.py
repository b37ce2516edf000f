"""y ~ Normal(mean, noise_sd)."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import scipy
from pytensor.graph import Variable

from ppl_models.models.regression.likelihood import (
    NOISE_SD,
    LocationScaleLikelihood,
    Parameter,
)
from ppl_models.models.regression.links import IDENTITY
from ppl_models.models.regression.supports import REAL
from ppl_models.utils.arrays import Array


class Normal(LocationScaleLikelihood):
    title = "linear regression"
    parameters = {"mean": Parameter(IDENTITY), "noise_sd": NOISE_SD}
    support = REAL
    is_log_concave = has_normal_noise = True

    def build_distribution(self, mean: Variable, noise_sd: Variable) -> Variable:
        return pm.Normal.dist(mean, noise_sd)

    def create_scipy_distribution(self, mean: Array, noise_sd: Array) -> Any:
        return scipy.stats.norm(mean, noise_sd)

    def build_log_density(self, y: Variable, mean: Variable, noise_sd: Variable) -> Variable:
        return -0.5 * pt.square((y - mean) * pt.exp(-noise_sd)) - noise_sd - 0.5 * np.log(2 * np.pi)

    def compute_moments(self, mean: Array, noise_sd: Array) -> tuple[Array, Array]:
        return mean, np.square(noise_sd)

    def sample_values(self, rng: np.random.Generator, size: tuple[int, ...], mean: Array, noise_sd: Array) -> Array:
        return mean + noise_sd * rng.standard_normal(size)
