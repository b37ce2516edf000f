"""The posterior of a GP's hyperparameters on subsets of the rows, in NumPy, for pilot estimates before a fit."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from ppl_models.kernels.covariance import CovarianceFunction, KernelFactor, KernelParameter, ParameterPoint
from ppl_models.kernels.specifications import RadialKernel
from ppl_models.models.gp.process import GaussianProcess
from ppl_models.reference import gp
from ppl_models.utils.arrays import Array, Matrix, Vector

SUBSET_SIZE = 300

_DIFFERENCE_STEP = 1e-6  # in units of each parameter's step
_OPTIMISER_OPTIONS = {"maxiter": 60, "ftol": 1e-7, "gtol": 1e-2}

type Position = dict[str, Array]
"""Each parameter's unconstrained value, by name."""


class Evidence(NamedTuple):
    """A log marginal likelihood. `compute_gradient()` returns its gradients in the Gram matrix and the prior mean."""

    log_evidence: float
    residuals: Vector  # K⁻¹ (posterior mean of f - prior mean), proportional to y minus its fitted value
    compute_gradient: Callable[[], tuple[Matrix, float]]


class HyperparameterMode(NamedTuple):
    position: Position
    log_density: float


def select_random_rows(row_count: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(row_count)[:SUBSET_SIZE]


@dataclass(frozen=True, eq=False)
class MarginalPosterior(ABC):
    """The prior of `parameters` times the marginal likelihood of each of `subsets`, which are row indices."""

    covariance: CovarianceFunction
    parameters: dict[str, KernelParameter]
    inputs: Matrix
    y: Vector
    subsets: list[np.ndarray]

    @abstractmethod
    def build_prior(self, point: ParameterPoint, rows: np.ndarray) -> tuple[Matrix, float]:
        """Return the covariance matrix and the mean of the Gaussian prior at `rows`."""

    @abstractmethod
    def compute_evidence(self, gram: Matrix, mean: float, y: Vector) -> Evidence: ...

    def constrain_position(self, position: Position) -> tuple[dict[str, Array], float]:
        """Return the parameters' constrained values at `position`, and its log prior density."""
        point, log_prior = {}, 0.0
        for name, parameter in self.parameters.items():
            values, log_density = parameter.prior.evaluate_unconstrained(np.ravel(position[name]))
            point[name], log_prior = values.reshape(parameter.shape), log_prior + float(log_density.sum())
        return point, log_prior

    def condition_on_rows(self, point: ParameterPoint, rows: np.ndarray) -> Evidence:
        return self.compute_evidence(*self.build_prior(point, rows), self.y[rows])

    def compute_log_density(self, position: Position) -> float:
        point, log_prior = self.constrain_position(position)
        return log_prior + self.compute_log_evidence(point)

    def compute_log_evidence(self, point: ParameterPoint) -> float:
        try:
            with np.errstate(all="ignore"):
                total = sum(self.condition_on_rows(point, rows).log_evidence for rows in self.subsets)
        except np.linalg.LinAlgError:
            return -np.inf
        return total if np.isfinite(total) else -np.inf

    def compute_gradient(self, position: Position, steps: Mapping[str, float]) -> tuple[float, Position]:
        """Compute the log density and its gradient. Only the Gram matrix and the priors use finite differences."""
        point, gradient, log_derivatives, log_density = {}, {}, {}, 0.0
        for name, parameter in self.parameters.items():
            step = _DIFFERENCE_STEP * steps[name]
            stencil = np.add.outer([-step, 0.0, step], position[name])
            values, log_prior = (
                array.reshape(stencil.shape) for array in parameter.prior.evaluate_unconstrained(stencil.ravel())
            )
            point[name], log_density = values[1], log_density + float(log_prior[1].sum())
            gradient[name] = (log_prior[2] - log_prior[0]) / (2 * step)
            log_derivatives[name] = np.log(values[2] / values[0]) / (2 * step)
        for rows in self.subsets:
            log_evidence, log_gradient = self._differentiate_evidence(point, rows, steps)
            log_density += log_evidence
            gradient = {name: value + log_derivatives[name] * log_gradient[name] for name, value in gradient.items()}
        return log_density, gradient

    def find_mode(self, start: Position, steps: Mapping[str, float]) -> HyperparameterMode:
        """Run L-BFGS from `start`, in coordinates that are scaled by `steps`."""
        split_indices = np.cumsum([np.size(start[name]) for name in self.parameters])[:-1]

        def to_position(offsets: Vector) -> Position:
            segments = zip(self.parameters.items(), np.split(offsets, split_indices), strict=True)
            return {name: start[name] + steps[name] * segment.reshape(p.shape) for (name, p), segment in segments}

        def compute_loss(offsets: Vector) -> tuple[float, Vector]:
            try:
                with np.errstate(all="ignore"):
                    value, gradient = self.compute_gradient(to_position(offsets), steps)
            except np.linalg.LinAlgError:
                return 1e100, np.zeros(len(offsets))
            scaled = np.concatenate([steps[name] * np.ravel(gradient[name]) for name in self.parameters])
            return (-value, -scaled) if np.isfinite(value + scaled.sum()) else (1e100, np.zeros(len(offsets)))

        origin = np.zeros(sum(np.size(start[name]) for name in self.parameters))
        result = minimize(compute_loss, origin, jac=True, method="L-BFGS-B", options=_OPTIMISER_OPTIONS)
        return HyperparameterMode(to_position(result.x), -float(result.fun))

    def _differentiate_evidence(
        self, point: ParameterPoint, rows: np.ndarray, steps: Mapping[str, float]
    ) -> tuple[float, Position]:
        """Compute the log evidence of `rows`, and its gradient with respect to the logarithm of each parameter."""
        gram, mean = self.build_prior(point, rows)
        evidence = self.compute_evidence(gram, mean, self.y[rows])
        gram_gradient, mean_gradient = evidence.compute_gradient()

        def compute_derivative_terms(name: str, direction: Array | float) -> tuple[Matrix, float]:
            step = _DIFFERENCE_STEP * steps[name]
            shifted_gram, shifted_mean = self.build_prior({**point, name: point[name] * np.exp(step * direction)}, rows)
            return gram_gradient * (shifted_gram - gram) / step, mean_gradient * (shifted_mean - mean) / step

        gradient = {}
        for name, parameter in self.parameters.items():
            if parameter.shape and isinstance((factor := self.covariance.get_factor(name)).kernel, RadialKernel):
                gradient[name] = _split_by_column(
                    compute_derivative_terms(name, 1.0)[0], factor, point, self.inputs[rows]
                )
            else:
                directions = np.eye(parameter.size) if parameter.shape else [1.0]
                terms = (compute_derivative_terms(name, direction) for direction in directions)
                gradient[name] = np.reshape(
                    [pair_terms.sum() + mean_term for pair_terms, mean_term in terms], parameter.shape
                )
        return evidence.log_evidence, gradient


def _split_by_column(pair_terms: Matrix, factor: KernelFactor, point: ParameterPoint, inputs: Matrix) -> Vector:
    """Split `pair_terms`, each row pair's derivative with respect to a common length scale, among the columns.

    A radial kernel depends on the length scales only through r² = Σ r_j², so column j has the fraction r_j² / r².
    """
    columns = inputs[:, factor.columns or slice(None)]
    scaled = (columns - columns.mean(axis=0)) / factor.settings["length_scale"].compute_value(point)
    squared_distances = cdist(scaled, scaled, "sqeuclidean")
    weights = np.divide(
        pair_terms, squared_distances, out=np.zeros_like(squared_distances), where=squared_distances > 1e-10
    )
    weights += weights.T
    return weights.sum(axis=1) @ np.square(scaled) - (scaled * (weights @ scaled)).sum(axis=0)


@dataclass(frozen=True, eq=False)
class RegressionMarginalPosterior(MarginalPosterior):
    """The marginal posterior under an exact GP. Any basis of `process` is ignored."""

    process: GaussianProcess

    @classmethod
    def from_process(
        cls, process: GaussianProcess, subsets: list[np.ndarray] | None = None
    ) -> RegressionMarginalPosterior:
        subsets = subsets or [select_random_rows(len(process.y))]
        return cls(process.covariance, process.parameters, process.inputs, process.y, subsets, process)

    def build_prior(self, point: ParameterPoint, rows: np.ndarray) -> tuple[Matrix, float]:
        gram = self.covariance.build_gram_matrix(point, self.inputs[rows])
        jitter = replace(self.process, y=self.y[rows]).jitter * np.diag(gram).mean()
        gram[np.diag_indices(len(rows))] += self.process.compute_noise_variance(point) + jitter
        return gram, 0.0

    def compute_evidence(self, gram: Matrix, mean: float, y: Vector) -> Evidence:
        conditioned = gp.condition(gram, y - mean)
        weights = conditioned.weights

        def compute_gradient() -> tuple[Matrix, float]:
            precision = cho_solve((conditioned.cholesky_factor, True), np.eye(len(y)), check_finite=False)
            return (np.outer(weights, weights) - precision) / 2, float(weights.sum())

        return Evidence(conditioned.log_marginal, weights, compute_gradient)
