"""Importance sampling from a Gaussian approximation, and the diagnostics of importance weights."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from ppl_models.inference.density import LogDensity
from ppl_models.inference.diagnostics.pareto_smoothing import compute_psis_weights
from ppl_models.inference.gaussian import AffineGaussian
from ppl_models.utils.arrays import Matrix, Vector


@dataclass(frozen=True, eq=False)
class ImportanceSample:
    """Draws from the approximation q, with their normalised importance weights for the posterior."""

    points: Matrix
    log_proposal: Vector  # log q
    log_ratios: Vector  # log p - log q
    log_ratio_sd: float
    pareto_k: float  # NaN when the ratios are constant
    ess_fraction: float

    @property
    def weights(self) -> Vector:
        return normalise_log_weights(self.log_ratios)


def run_importance_sampling(
    density: LogDensity, q: AffineGaussian, draw_count: int, rng: np.random.Generator
) -> ImportanceSample:
    z = rng.standard_normal((draw_count, density.size))
    with np.errstate(all="ignore"):
        points, log_ratios = q.transform_points(z), q.compute_log_ratios(density, z)
        log_proposal = -np.einsum("ij,ij->i", z, z) / 2 - q.log_normaliser
        log_ratio_sd = float(np.nan_to_num(log_ratios.std(), nan=np.inf))
    return ImportanceSample(points, log_proposal, log_ratios, log_ratio_sd, *compute_psis_weights(log_ratios)[1:])


def normalise_log_weights(log_weights: Vector) -> Vector:
    """Return weights that sum to 1. Entries that are not finite get 0 unless all are, when the weights are uniform."""
    is_finite = np.isfinite(log_weights)
    return softmax(np.where(is_finite, log_weights, -np.inf) if is_finite.any() else np.zeros(len(log_weights)))


def compute_ess_fraction(weights: Vector) -> float:
    return float(1 / (weights @ weights) / len(weights))
