"""A mixture of Gaussians, p(x) = Σ_k π_k N(x | μ_k, Σ_k), and EM for its maximum likelihood or its MAP.

`resolution` is the step to which each column is rounded. If given, the likelihood has the penalty in `rounding.py`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.special import gammaln, multigammaln

from ppl_models.reference.rounding import compute_rounding_penalty, compute_variance_floors, compute_variance_padding
from ppl_models.utils.arrays import Array, Matrix, Vector

type CovarianceKind = Literal["full", "diagonal", "spherical"]


@dataclass(frozen=True, eq=False)
class Components:
    weights: Vector  # π, (K,)
    means: Matrix  # μ, (K, d)
    covariances: Array  # Σ, (K, d, d)

    def select_components(self, order: np.ndarray) -> Components:
        return Components(self.weights[order], self.means[order], self.covariances[order])


@dataclass(frozen=True, eq=False)
class Conjugate:
    """One component's prior or posterior: Σ ~ inverse Wishart(ν, Ψ), and μ | Σ ~ N(m, Σ / κ).

    A diagonal Σ has variances ~ inverse gamma(ν / 2, Ψ_jj / 2), and a spherical Σ has one, shared by all columns.
    """

    kind: CovarianceKind
    mean: Vector  # m
    strength: float  # κ
    degrees: float  # ν
    scatter: Matrix  # Ψ

    @property
    def determinant_exponent(self) -> float:
        """The p for which the density of Σ is proportional to |Σ|^(-p/2) exp(-tr(Σ⁻¹ Ψ) / (2 columns_per_variance))."""
        return (self.degrees + (len(self.mean) + 1 if self.kind == "full" else 2)) / self.columns_per_variance

    @property
    def columns_per_variance(self) -> int:
        """The number of columns that share each variance."""
        return len(self.mean) if self.kind == "spherical" else 1

    def given(self, points: Matrix, shares: Vector | None = None) -> Conjugate:
        """Return the posterior given `points`, with the weights `shares` (1 for each point by default)."""
        total_weight, mean, scatter = compute_weighted_moments(
            points, np.ones(len(points)) if shares is None else shares
        )
        strength, offset = self.strength + total_weight, mean - self.mean
        scatter = scatter + self.strength * total_weight / strength * np.outer(offset, offset)
        return Conjugate(
            self.kind,
            self.mean + total_weight / strength * offset,
            strength,
            self.degrees + self.columns_per_variance * total_weight,
            self.scatter + self.columns_per_variance * restrict_covariance(scatter, self.kind),
        )

    @property
    def modal_covariance(self) -> Matrix:
        """Σ at the joint mode of μ and Σ."""
        return self.scatter / self.columns_per_variance / (self.determinant_exponent + 1)

    def compute_log_kernel(self, mean: Vector, covariance: Matrix) -> float:
        """Compute the log density of (μ, Σ), up to a constant."""
        scatter_about_mean = self.scatter / self.columns_per_variance + self.strength * np.outer(
            mean - self.mean, mean - self.mean
        )
        determinant_term = (self.determinant_exponent + 1) * np.linalg.slogdet(covariance)[1]
        return -(determinant_term + np.linalg.solve(covariance, scatter_about_mean).trace()) / 2

    @cached_property
    def log_normaliser(self) -> float:
        """The logarithm of the integral of exp(`compute_log_kernel`) over μ and Σ."""
        d, half_degrees = len(self.mean), self.degrees / 2
        if self.kind == "full":
            covariance_term = multigammaln(half_degrees, d) - half_degrees * np.linalg.slogdet(self.scatter / 2)[1]
        else:
            covariance_term = (
                gammaln(half_degrees) - half_degrees * np.log(self.scatter.diagonal() / 2)
            ).sum() / self.columns_per_variance
        return float(covariance_term + d / 2 * np.log(2 * np.pi / self.strength))


@dataclass(frozen=True, eq=False)
class ConjugateMixturePrior:
    """A component's prior that is an equally weighted mixture of conjugate `alternatives`."""

    alternatives: tuple[Conjugate, ...]

    def given(self, points: Matrix, shares: Vector) -> Conjugate:
        """Return the posterior under the alternative with the highest marginal likelihood."""
        pairs = [(prior.given(points, shares), prior) for prior in self.alternatives]
        return max(pairs, key=lambda pair: pair[0].log_normaliser - pair[1].log_normaliser)[0]

    def compute_log_kernel(self, mean: Vector, covariance: Matrix) -> float:
        return np.logaddexp.reduce(
            [prior.compute_log_kernel(mean, covariance) - prior.log_normaliser for prior in self.alternatives]
        )

    def compute_log_evidence(self, points: Matrix, weights: Vector) -> float:
        """Compute the log marginal likelihood of `points`, omitting the normal density's constant."""
        log_evidences = [
            prior.given(points, weights).log_normaliser - prior.log_normaliser for prior in self.alternatives
        ]
        return np.logaddexp.reduce(log_evidences) - np.log(len(log_evidences))


@dataclass(frozen=True, eq=False)
class EMResult:
    """The final state of EM, and its objective after each step."""

    components: Components
    responsibilities: Matrix
    objectives: Vector


def compute_weighted_moments(points: Matrix, weights: Vector) -> tuple[float, Vector, Matrix]:
    """Compute the weighted count, mean and scatter matrix of `points`."""
    total_weight = float(weights.sum())
    mean = weights @ points / total_weight if total_weight else np.zeros(points.shape[1])
    return total_weight, mean, (weights * (points - mean).T) @ (points - mean)


def restrict_covariance(covariance: Matrix, kind: CovarianceKind) -> Matrix:
    """Return the maximum-likelihood covariance of `kind`, for data whose sample covariance is `covariance`."""
    if kind == "full":
        return covariance
    return np.eye(len(covariance)) * (covariance.diagonal() if kind == "diagonal" else covariance.diagonal().mean())


def pad_covariance(
    covariance: Matrix, kind: CovarianceKind, resolution: Vector | None, row_fraction: float = 1.0
) -> Matrix:
    """Convert the maximum-likelihood `covariance` to the one that maximises the likelihood of rounded values."""
    if resolution is None:
        return covariance
    floors = compute_variance_floors(resolution)
    if kind == "spherical":  # one variance, whose penalty is the mean of the columns' penalties
        floor = np.power(floors, 4).mean(keepdims=True) ** 0.25
        return covariance + np.eye(len(floors)) * compute_variance_padding(covariance[:1, :1], floor, row_fraction)
    return covariance + np.diag(compute_variance_padding(covariance, floors, row_fraction))


def compute_log_joint(points: Matrix, components: Components, resolution: Vector | None = None) -> Matrix:
    """Compute log π_k + log N(x_n | μ_k, Σ_k), with shape (n, K)."""
    whitening = np.linalg.inv(np.linalg.cholesky(components.covariances))
    with np.errstate(divide="ignore"):
        log_constants = np.log(components.weights) + np.log(
            whitening.diagonal(axis1=1, axis2=2) / np.sqrt(2 * np.pi)
        ).sum(axis=1)
    if resolution is not None:
        log_constants -= compute_rounding_penalty(np.square(whitening).sum(axis=1), compute_variance_floors(resolution))
    residuals = whitening @ (points.T - components.means[:, :, None])
    return (log_constants[:, None] - np.square(residuals).sum(axis=1) / 2).T


def expectation(points: Matrix, components: Components, resolution: Vector | None = None) -> tuple[Matrix, float]:
    """Run the E step: return each component's responsibility for each point, by Bayes' rule, and the log-likelihood."""
    log_joint = compute_log_joint(points, components, resolution)
    log_marginal = np.logaddexp.reduce(log_joint, axis=1)
    return np.exp(log_joint - log_marginal[:, None]), float(log_marginal.sum())


def maximisation(
    points: Matrix,
    responsibilities: Matrix,
    prior: Conjugate | ConjugateMixturePrior | CovarianceKind,
    resolution: Vector | None = None,
) -> Components:
    """Run the M step: return the MAP under `prior`, or the weighted MLE if `prior` is a kind of covariance."""
    if not isinstance(prior, str):
        posteriors = [prior.given(points, weights) for weights in responsibilities.T]
        estimates = [
            (
                posterior.mean,
                pad_covariance(
                    posterior.modal_covariance,
                    posterior.kind,
                    resolution,
                    total_weight / (posterior.determinant_exponent + 1),
                ),
            )
            for posterior, total_weight in zip(posteriors, responsibilities.sum(axis=0), strict=True)
        ]
    else:
        moments = [compute_weighted_moments(points, weights) for weights in responsibilities.T]
        estimates = [
            (mean, pad_covariance(restrict_covariance(scatter / total_weight, prior), prior, resolution))
            for total_weight, mean, scatter in moments
        ]
    means, covariances = zip(*estimates, strict=True)
    return Components(responsibilities.mean(axis=0), np.array(means), np.array(covariances))


def em(
    points: Matrix,
    start: Components,
    prior: Conjugate | ConjugateMixturePrior | CovarianceKind = "full",
    *,
    resolution: Vector | None = None,
    steps: int = 1000,
    tolerance: float = 1e-10,
) -> EMResult:
    """Alternate E and M steps until the objective, which never decreases, gains less than `tolerance` per point.

    The objective is the log-likelihood plus, under a prior, the log density of each (μ_k, Σ_k); π has a flat prior.
    Without a prior or a `resolution` it is unbounded, as a component can collapse onto a single point.
    """
    components, objectives = start, [-np.inf]
    for step in range(steps + 1):
        responsibilities, objective = expectation(points, components, resolution)
        if not isinstance(prior, str):
            objective += sum(map(prior.compute_log_kernel, components.means, components.covariances, strict=True))
        objectives.append(objective)
        if step == steps or abs(objective - objectives[-2]) < tolerance * len(points):
            break
        components = maximisation(points, responsibilities, prior, resolution)
    return EMResult(components, responsibilities, np.array(objectives[1:]))
