"""Fit a mixture of multivariate t distributions to a low-dimensional density that has no gradient.

A mixture follows the skewness and the funnel of a log sd whose posterior reaches zero, which one t distribution cannot.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import gammaln, softmax

from ppl_models.inference.independence_chain import estimate_acceptance_rate
from ppl_models.utils.arrays import Array, Matrix, Vector

type LogDensityFunction = Callable[[Matrix], Vector]

DEGREES_OF_FREEDOM = 7
_SCAN_POINT_COUNT, _SCAN_SD, _START_COUNT = 192, 2.0, 4
_DIFFERENCE_STEP, _MIN_CURVATURE, _MAX_NEWTON_STEP, _MAX_NEWTON_ITERATIONS = 2e-3, 0.1, 3.0, 60
_STEP_FRACTIONS = np.array([0, 0.003, 0.03, 0.15, 0.5, 1, 2])
_ROUND_SIZE, _MAX_ROUNDS = 1200, 6
_TARGET_ACCEPTANCE_RATE, _TARGET_MAX_WEIGHT = 0.65, 6  # the weight is relative to the mean
_SINH_SCALE, _MAX_X = 1.5, 50  # the scale is in posterior sds; the density is 0 long before that limit
_COMPONENT_COUNT, _EM_ITERATIONS, _PRIOR_POINT_COUNT = 4, 8, 4
_DEFENSIVE_WEIGHT, _DEFENSIVE_SCALE = 0.06, 2.0  # one wide component bounds the importance weights


@dataclass(frozen=True, eq=False)
class StudentMixture:
    weights: Vector
    means: Matrix
    factors: Array  # lower triangular

    def sample_points(self, count: int, rng: np.random.Generator) -> Matrix:
        components, size = rng.choice(len(self.weights), count, p=self.weights), self.means.shape[1]
        z = rng.standard_normal((count, size)) / np.sqrt(
            rng.chisquare(DEGREES_OF_FREEDOM, (count, 1)) / DEGREES_OF_FREEDOM
        )
        return self.means[components] + np.einsum("nij,nj->ni", self.factors[components], z)

    def compute_log_terms(self, points: Matrix) -> tuple[Matrix, Matrix]:
        """Return each component's weighted log density and squared Mahalanobis distance, as (components, points)."""
        size, df = points.shape[1], DEGREES_OF_FREEDOM
        z = np.linalg.inv(self.factors) @ (points.T - self.means[..., None])
        distances = np.einsum("cin,cin->cn", z, z)
        log_scales = np.log(self.weights) - np.log(self.factors.diagonal(axis1=1, axis2=2)).sum(axis=1)
        log_scales += gammaln((df + size) / 2) - gammaln(df / 2) - size / 2 * np.log(df * np.pi)
        return log_scales[:, None] - (df + size) / 2 * np.log1p(distances / df), distances

    def compute_log_densities(self, points: Matrix) -> Vector:
        log_terms, _ = self.compute_log_terms(points)
        return (largest := log_terms.max(axis=0)) + np.log(np.exp(log_terms - largest).sum(axis=0))

    def add_wide_component(self, mean: Vector, factor: Matrix) -> StudentMixture:
        return StudentMixture(
            np.append((1 - _DEFENSIVE_WEIGHT) * self.weights, _DEFENSIVE_WEIGHT),
            np.vstack([self.means, mean]),
            np.concatenate([self.factors, _DEFENSIVE_SCALE * factor[None]]),
        )


@dataclass(frozen=True, eq=False)
class MixtureProposal:
    """The distribution of `centre` + `scale` × sinh(x), for x from `mixture`. That map shortens exponential tails."""

    mixture: StudentMixture
    centre: Vector
    scale: Vector

    def sample_points(self, count: int, rng: np.random.Generator) -> tuple[Matrix, Matrix, Vector]:
        """Return the points, their x, and their log densities."""
        x = self.mixture.sample_points(count, rng).clip(-_MAX_X, _MAX_X)
        log_jacobians = np.log(self.scale * np.cosh(x)).sum(axis=1)
        return self.centre + self.scale * np.sinh(x), x, self.mixture.compute_log_densities(x) - log_jacobians


def fit_mixture_proposal(
    compute_log_densities: LogDensityFunction, initial_point: Vector, rng: np.random.Generator
) -> tuple[MixtureProposal, float]:
    """Return a proposal and its acceptance rate. Start at the modes, and refit to the weighted draws of each round."""
    proposal, rounds = _find_modes(compute_log_densities, initial_point, rng), []
    for index in range(_MAX_ROUNDS):
        points, x, log_q = proposal.sample_points(_ROUND_SIZE, rng)
        log_ratios = compute_log_densities(points) - log_q
        acceptance_rate = estimate_acceptance_rate(log_ratios)
        weights = softmax(log_ratios)
        is_efficient = acceptance_rate > _TARGET_ACCEPTANCE_RATE and weights.max() * _ROUND_SIZE < _TARGET_MAX_WEIGHT
        if index and (is_efficient or index == _MAX_ROUNDS - 1):
            break
        weights = softmax(np.minimum(log_ratios, np.sort(log_ratios)[-_PRIOR_POINT_COUNT]))
        rounds.append((x, weights / (weights @ weights)))  # each round counts as its ESS
        x, counts = (np.concatenate(arrays) for arrays in zip(*rounds[-3:], strict=True))
        proposal = replace(proposal, mixture=_fit_mixture(x, counts, rng))
    return proposal, acceptance_rate


def _fit_mixture(points: Matrix, counts: Vector, rng: np.random.Generator) -> StudentMixture:
    """Run weighted EM, in which each component's covariance is shrunk towards the overall one."""
    size, probabilities = points.shape[1], counts / counts.sum()
    mean, covariance = probabilities @ points, np.atleast_2d(np.cov(points.T, aweights=probabilities, ddof=0))
    factor = np.linalg.cholesky(covariance + 1e-9 * np.diag(points.var(axis=0)))
    count = int(np.clip(counts.sum() // (20 * size), 1, _COMPONENT_COUNT))
    means = (mean + points[rng.choice(len(points), count, p=probabilities)]) / 2
    mixture = StudentMixture(np.full(count, 1 / count), means, np.tile(0.8 * factor, (count, 1, 1)))
    for _ in range(_EM_ITERATIONS):
        log_terms, distances = mixture.compute_log_terms(points)
        responsibilities = softmax(log_terms, axis=0) * counts + 1e-300
        precisions = responsibilities * (DEGREES_OF_FREEDOM + size) / (DEGREES_OF_FREEDOM + distances)
        totals, means = responsibilities.sum(axis=1), precisions @ points / precisions.sum(axis=1, keepdims=True)
        deviations = points.T - means[..., None]
        scatter = deviations * precisions[:, None] @ deviations.mT + _PRIOR_POINT_COUNT * factor @ factor.T
        factors = np.linalg.cholesky(scatter / (totals + _PRIOR_POINT_COUNT)[:, None, None])
        mixture = StudentMixture((totals + 1) / (totals + 1).sum(), means, factors)
    return mixture.add_wide_component(mean, factor)


def _find_modes(
    compute_log_densities: LogDensityFunction, initial_point: Vector, rng: np.random.Generator
) -> MixtureProposal:
    """Run Newton's method from `initial_point` and from the best of a scan, and put a component at each result."""
    size = len(initial_point)
    scan = initial_point + _SCAN_SD * rng.standard_normal((_SCAN_POINT_COUNT, size))
    points = np.vstack([initial_point, scan[np.argsort(-compute_log_densities(scan))[: _START_COUNT - 1]]])
    for _ in range(_MAX_NEWTON_ITERATIONS):
        values, gradients, hessians = _compute_derivatives(compute_log_densities, points)
        curvatures, axes = np.linalg.eigh(-hessians)
        covariances = axes / np.maximum(np.abs(curvatures), _MIN_CURVATURE)[:, None] @ axes.mT
        steps = np.matvec(covariances, gradients)
        steps /= np.maximum(1, np.linalg.norm(steps, axis=1, keepdims=True) / _MAX_NEWTON_STEP)
        candidates = points[:, None] + _STEP_FRACTIONS[:, None] * steps[:, None]
        new_values = compute_log_densities(candidates.reshape(-1, size)).reshape(len(points), -1)
        points = candidates[np.arange(len(points)), new_values.argmax(axis=1)]
        if not (new_values.max(axis=1) > values + 0.05).any():
            break
    factors = np.linalg.cholesky(covariances)
    log_masses = new_values.max(axis=1) + np.log(factors.diagonal(axis1=1, axis2=2)).sum(axis=1)
    best = log_masses.argmax()
    centre, scale = points[best], _SINH_SCALE * np.linalg.norm(factors[best], axis=1)
    means = np.arcsinh((points - centre) / scale)
    factors /= (scale * np.cosh(means))[..., None]
    mixture = StudentMixture(softmax(np.maximum(log_masses - log_masses[best], -600) / 2), means, factors)
    return MixtureProposal(mixture.add_wide_component(means[best], factors[best]), centre, scale)


def _compute_derivatives(compute_log_densities: LogDensityFunction, points: Matrix) -> tuple[Vector, Matrix, Array]:
    """Return the values, gradients and Hessians at `points`, by central differences."""
    size = points.shape[1]
    rows, columns = np.tril_indices(size, -1)
    directions = np.vstack([np.eye(size), np.eye(size)[rows] + np.eye(size)[columns]])
    offsets = _DIFFERENCE_STEP * np.vstack([np.zeros(size), directions, -directions])
    values = compute_log_densities((points[:, None] + offsets).reshape(-1, size)).reshape(len(points), -1)
    with np.errstate(invalid="ignore"):
        upper, lower = np.split(np.nan_to_num(values[:, 1:] - values[:, :1], posinf=0, neginf=0), 2, axis=1)
    second = (upper + lower) / _DIFFERENCE_STEP**2
    hessians = second[:, :size, None] * np.eye(size)
    hessians[:, rows, columns] = hessians[:, columns, rows] = (
        second[:, size:] - second[:, rows] - second[:, columns]
    ) / 2
    return values[:, 0], (upper - lower)[:, :size] / (2 * _DIFFERENCE_STEP), hessians
