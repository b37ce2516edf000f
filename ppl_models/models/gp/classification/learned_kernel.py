"""The latent function under a kernel with free hyperparameters.

With f = chol(K) u, u depends on the hyperparameters so strongly that NUTS mixes very slowly and the Laplace
approximation is inaccurate. Each label therefore gets a fixed Gaussian site, t ~ N(s f, I), and the free variable u is
f whitened by its posterior given the sites. The prior and the likelihood are unchanged, but the posterior of u is near
N(0, I) for any kernel.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import minimize
from scipy.special import expit

from ppl_models.compilation.numba_term import NumbaTerm
from ppl_models.core.posterior import Draws
from ppl_models.kernels.covariance import CovarianceFunction, ParameterPoint, SettingValues
from ppl_models.kernels.pairs import BroadcastPairs
from ppl_models.models.common.data_variables import add_data_variable
from ppl_models.models.common.prior_free_variables import add_prior_free_variable
from ppl_models.models.gp.classification.fixed_kernel import WHITENED_LATENT_NAME, MomentsCallback
from ppl_models.models.gp.classification.log_density import JITTER, compute_exact_log_density
from ppl_models.models.gp.classification.prior_mean import ZERO_MEAN, PriorMean
from ppl_models.models.gp.graph import add_pair_data
from ppl_models.models.gp.marginal_posterior import Evidence, MarginalPosterior, Position, select_random_rows
from ppl_models.models.gp.pilot import GPPilotFit, needs_pilot, run_pilot
from ppl_models.reference.gp_classification import laplace
from ppl_models.utils.arrays import Array, Matrix, Vector, iter_chunk_slices
from ppl_models.utils.threads import limit_blas_threads

_MAX_PREDICTION_DRAWS = 400  # a prediction thins to this many draws, because each needs a factorisation
_MIN_SITE_PRECISION = 1e-3  # computing f divides by the square root of a site's precision


@dataclass(frozen=True, eq=False)
class LearnedKernelLatent:
    covariance: CovarianceFunction
    inputs: Matrix
    y: Vector
    _: KW_ONLY
    prior_mean: PriorMean = ZERO_MEAN
    pilot: GPPilotFit | None = None  # stored because its first mode defines the Gaussian sites, and hence u

    def add_pilot(self) -> Self:
        """Return a copy with a pilot fit of the hyperparameters, if the search in `initial_position` is
        insufficient.
        """
        if not needs_pilot(self.covariance):
            return self
        subsets = [select_random_rows(len(self.y))]
        posterior = ClassifierMarginalPosterior(
            self.covariance, self.covariance.parameters, self.inputs, self.y, subsets, self
        )
        with limit_blas_threads():
            return replace(self, pilot=run_pilot(posterior))

    def replace_labels(self, y: Vector) -> Self:
        return replace(self, y=y).add_pilot()

    def compute_mean(self, point: ParameterPoint) -> float:
        return float(self.prior_mean.compute_value(self.covariance, self.covariance.compute_setting_values(point)))

    @cached_property
    def initial_position(self) -> Position:
        """An unconstrained estimate of the hyperparameters, from the Laplace evidence on a subset of the rows."""
        if self.pilot:
            return self.pilot.modes[0]
        parameters, rows = self.covariance.parameters, select_random_rows(len(self.y))

        def compute_loss(position: Vector) -> float:
            point, log_prior = self._constrain_position(position)
            return (
                -log_prior
                - laplace(self._compute_gram_matrix(point, rows), self.y[rows], self.compute_mean(point)).log_evidence
            )

        start = np.array([parameter.initial_value for parameter in parameters.values()])
        options = {"initial_simplex": start + np.eye(len(start) + 1, len(start), -1) / 2, "xatol": 0.2, "fatol": 0.2}
        bounds = list(zip(start - 3, start + 3, strict=True))
        result = minimize(compute_loss, start, method="Nelder-Mead", bounds=bounds, options=options | {"maxfev": 60})
        return dict(zip(parameters, result.x, strict=True))

    @property
    def hyperparameter_estimate(self) -> ParameterPoint:
        return self._constrain_position(self.initial_position.values())[0]

    @property
    def support_rows(self) -> Any:
        """The rows whose values of f a prediction is conditioned on."""
        return slice(None)

    @property
    def latent_dimension(self) -> int:
        return len(self.y[self.support_rows])

    @cached_property
    def gaussian_sites(self) -> tuple[Vector, Vector]:
        """The sites' s and t, which match each label's log-likelihood gradient and curvature, averaged over its f."""
        point = self.hyperparameter_estimate
        gram, prior_mean = self._compute_gram_matrix(point), self.compute_mean(point)
        mode = laplace(gram, self.y, prior_mean)
        precision, information = mode.root_w**2, mode.root_w**2 * mode.mode + mode.weights
        nodes, weights = np.polynomial.hermite_e.hermegauss(21)
        for _ in range(6):
            s = np.sqrt(precision)
            factor = cholesky(np.eye(len(s)) + s[:, None] * gram * s, lower=True)
            explained = solve_triangular(factor, s[:, None] * gram, lower=True)
            centred = information - precision * prior_mean
            mean = prior_mean + gram @ centred - explained.T @ (explained @ centred)
            sd = np.sqrt(np.maximum(np.diag(gram) - np.square(explained).sum(axis=0), 0))
            p = expit(mean[:, None] + sd[:, None] * nodes)
            curvature = np.maximum(p * (1 - p) @ weights / weights.sum(), _MIN_SITE_PRECISION)
            gradient = self.y - p @ weights / weights.sum()
            precision, information = (precision + curvature) / 2, (information + curvature * mean + gradient) / 2
        return np.sqrt(precision), information / np.sqrt(precision)

    def get_initial_values(self) -> dict[str, tuple[Array | float, Array | float]]:
        parameters, steps = self.covariance.parameters, self.pilot.steps if self.pilot else {}
        initial_values = {
            name: (np.full(p.shape, self.initial_position[name]), steps.get(name, 1.0) / 2)
            for name, p in parameters.items()
        }
        return {**initial_values, WHITENED_LATENT_NAME: (np.zeros(self.latent_dimension), 1.0)}

    def iter_initial_points(self) -> Iterator[Position]:
        """Yield the pilot's modes after the first."""
        return (
            mode | {WHITENED_LATENT_NAME: np.zeros(self.latent_dimension)}
            for mode in (self.pilot.modes[1:] if self.pilot else ())
        )

    def add_latent_function(self) -> Variable:
        values, (s, t) = self.covariance.add_variables(), self._add_gaussian_sites()
        prior_mean = self.prior_mean.compute_value(self.covariance, values, add_data_variable)
        mean, root = _condition_on_sites(s[:, None] * self._build_gram_tensor(values) * s, t - s * prior_mean)
        centre = pt.linalg.solve_triangular(root, mean, lower=True)
        # This prior makes f ~ N(prior_mean, K).
        whitened = pm.MvNormal(WHITENED_LATENT_NAME, -centre, tau=pt.eye(t.shape[0]) - root.T @ root)
        return prior_mean + (mean + root @ whitened) / s

    def add_optimized_graph(self) -> Variable:
        return self._add_term(NumbaTerm(compute_exact_log_density, 3), np.tril_indices(len(self.y)))

    def thin_draws(self, draws: Draws) -> Draws:
        draw_count = len(draws["f"])
        indices = np.linspace(0, draw_count - 1, min(draw_count, _MAX_PREDICTION_DRAWS)).round().astype(int)
        return {name: draws[name][indices] for name in ("f", *self.covariance.parameters)}

    def iter_factorisations(self, draws: Draws) -> Iterator[tuple[ParameterPoint, Matrix, Vector]]:
        """Yield, for each draw, the hyperparameters, L with L L' = K at `support_rows`, and L⁻¹(f - prior mean)."""
        for index, f in enumerate(draws["f"][:, self.support_rows]):
            point = {name: draws[name][index] for name in self.covariance.parameters}
            factor = cholesky(self._compute_gram_matrix(point, self.support_rows), lower=True, check_finite=False)
            yield point, factor, solve_triangular(factor, f - self.compute_mean(point), lower=True)

    def visit_moments(self, draws: Draws, new_inputs: Matrix, callback: MomentsCallback) -> None:
        support_inputs = self.inputs[self.support_rows]
        for index, (point, factor, whitened) in enumerate(self.iter_factorisations(draws)):
            prior_mean = self.compute_mean(point)
            for rows in iter_chunk_slices(len(new_inputs), len(support_inputs), 2**17):
                cross = self.covariance.build_gram_matrix(point, new_inputs[rows], support_inputs).T
                features = solve_triangular(factor, cross, lower=True, overwrite_b=True, check_finite=False)
                residual_variance = self.covariance.compute_gram_diagonal(point, new_inputs[rows]) - np.einsum(
                    "ij,ij->j", features, features
                )
                mean, sd = prior_mean + whitened @ features, np.sqrt(np.maximum(residual_variance, 0))
                callback(slice(index, index + 1), rows, mean[None], sd[None])

    def _add_term(self, term: NumbaTerm, pairs: Sequence[np.ndarray], *extra_inputs: Variable) -> Variable:
        """Add the variables of `term` and return its value. `pairs` are the row indices at which it needs the
        kernel.
        """
        values = self.covariance.add_variables(add_data_variable)
        kernel = self.covariance.evaluate_indexed_pairs(values, *add_pair_data(self.inputs, *pairs))
        mean = self.prior_mean.compute_value(self.covariance, values, add_data_variable)
        return term.build_value(
            kernel,
            add_prior_free_variable(WHITENED_LATENT_NAME, 1),
            mean,
            add_data_variable("labels", [*self.gaussian_sites, self.y]),
            *extra_inputs,
        )

    def _add_gaussian_sites(self) -> tuple[Variable, Variable]:
        s, t = self.gaussian_sites
        return add_data_variable("stand_in_scale", s), add_data_variable("stand_in", t)

    def _constrain_position(self, position: Iterable[Any]) -> tuple[ParameterPoint, float]:
        """Return the constrained parameters and the log prior density.

        `position` has one unconstrained entry per parameter. A scalar entry applies to all of that parameter's columns.
        """
        point, total_log_prior = {}, 0.0
        for (name, parameter), unconstrained in zip(self.covariance.parameters.items(), position, strict=True):
            values, log_prior = parameter.prior.evaluate_unconstrained(np.ravel(unconstrained))
            point[name] = np.full(parameter.shape, values.reshape(np.shape(unconstrained)))
            total_log_prior = total_log_prior + log_prior.sum()
        return point, total_log_prior

    def _compute_gram_matrix(self, point: ParameterPoint, rows: Any = slice(None)) -> Matrix:
        gram = self.covariance.build_gram_matrix(point, self.inputs[rows])
        return gram + JITTER * (1 + np.diag(gram).mean()) * np.eye(len(gram))

    def _build_gram_tensor(self, values: SettingValues) -> Variable:
        inputs = add_data_variable("X", self.inputs[self.support_rows])
        jitter = JITTER * (1 + self.covariance.evaluate_pairs(values, BroadcastPairs(inputs, inputs, pt)).mean())
        gram = self.covariance.evaluate_pairs(values, AllPairs(inputs[:, None], inputs[None], pt))
        return gram + jitter * pt.eye(inputs.shape[0])


@dataclass(frozen=True, eq=False)
class ClassifierMarginalPosterior(MarginalPosterior):
    """The marginal posterior under the Laplace approximation to the marginal likelihood."""

    latent: LearnedKernelLatent

    def build_prior(self, point: ParameterPoint, rows: np.ndarray) -> tuple[Matrix, float]:
        return self.latent._compute_gram_matrix(point, rows), self.latent.compute_mean(point)

    def compute_evidence(self, gram: Matrix, mean: float, y: Vector) -> Evidence:
        mode = laplace(gram, y, mean)
        return Evidence(mode.log_evidence, mode.weights, lambda: mode.compute_evidence_gradient(gram))


def _condition_on_sites(gram: Variable, t: Variable) -> tuple[Variable, Variable]:
    """Return (mean, root), where N(mean, root root') is the posterior of g ~ N(0, gram) given t ~ N(g, I)."""
    identity = pt.eye(t.shape[0])
    inverse_factor = pt.linalg.solve_triangular(
        pt.linalg.cholesky(gram + identity, on_error="nan"), identity, lower=True
    )
    inverse = inverse_factor.T @ inverse_factor
    return t - inverse @ t, pt.linalg.cholesky(identity - inverse, on_error="nan")


class AllPairs(BroadcastPairs):
    """All pairs of rows. Per-column length scales use a matrix product, which avoids an n × n × d array."""

    def compute_squared_distance(self, length_scale: Any) -> Any:
        if length_scale.ndim == 0:
            return super().compute_squared_distance(length_scale)
        left, right = ((rows - self.right[0, 0]) / length_scale for rows in (self.left[:, 0], self.right[0]))
        norm_sums = pt.square(left).sum(axis=1)[:, None] + pt.square(right).sum(axis=1)
        distances = norm_sums - 2 * left @ right.T
        # Smaller distances are rounding errors between equal rows.
        return pt.where(distances > 1e-13 * norm_sums, distances, 0.0)
