"""The specification of a GP regression: training data, kernel, noise, and the basis of any approximation."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ppl_models.kernels.covariance import CovarianceFunction, KernelParameter, KernelSetting, ParameterPoint
from ppl_models.models.gp.bases import GPBasis
from ppl_models.reference import gp, gp_spectrum
from ppl_models.utils.arrays import Array, Matrix, Vector, count_draws
from ppl_models.utils.threads import limit_blas_threads, map_in_parallel

MAX_PARALLEL_SIZE = 2000  # largest matrix order at which each core may hold its own matrix

_PROBE_COUNT = 32  # rows on which the kernel's mean variance is measured


@dataclass(frozen=True, eq=False)
class GaussianProcess:
    inputs: Matrix
    y: Vector  # the outcome minus `mean`
    mean: float
    covariance: CovarianceFunction
    noise: KernelSetting  # named "noise_sd" or "noise_variance"
    basis: GPBasis | None = None

    @cached_property
    def parameters(self) -> dict[str, KernelParameter]:
        return self.covariance.parameters | {parameter.name: parameter for parameter, _ in self.noise.free_parameters}

    @property
    def roles(self) -> dict[str, str]:
        return self.covariance.parameter_roles

    @property
    def jitter(self) -> float:
        """The variance added to the diagonal, as a fraction of the kernel's mean variance.

        Rounding errors grow with the row count. A density that is differentiated needs a larger margin above them than
        a single factorisation does.
        """
        return max(len(self.y), 100) * 1e-12 if self.parameters else max(len(self.y), 10) * 1e-14

    @property
    def probe_inputs(self) -> Matrix:
        return self.inputs[:: -(-len(self.y) // _PROBE_COUNT)]

    @property
    def matrix_order(self) -> int:
        """The order of the matrix that is factorised for each value of the hyperparameters."""
        return self.basis.size if self.basis else len(self.y)

    @property
    def evaluation_cost(self) -> float:
        """The approximate operation count of one pass over the rows for one value of the hyperparameters."""
        return float(len(self.y)) * self.matrix_order * (self.matrix_order + 100) + 1e6

    def compute_noise_variance(self, point: ParameterPoint) -> Any:
        return self.noise.compute_value(point) ** (2 if self.noise.name == "noise_sd" else 1)

    def compute_kernel_variance(self, point: ParameterPoint) -> float:
        return float(self.covariance.compute_gram_diagonal(point, self.probe_inputs).mean())

    def compute_extra_variance(self, point: ParameterPoint) -> float:
        """Return the variance that the kernel adds to the noise: the jitter plus the basis's residual variance."""
        residual_variance = (
            self.basis.compute_residual_variance(self.covariance, self.covariance.compute_setting_values(point))
            if self.basis
            else 0.0
        )
        return self.jitter * self.compute_kernel_variance(point) + max(residual_variance, 0.0)

    def compute_nugget(self, point: ParameterPoint) -> float:
        return float(self.compute_noise_variance(point)) + self.compute_extra_variance(point)

    def compute_noise_floor(self, point: ParameterPoint) -> float:
        """Return the noise variance or, if larger, the smallest variance distinguishable from numerical error.

        That error comes from the jitter and from rounding in a basis.
        """
        return max(
            float(self.compute_noise_variance(point)), max(self.jitter, 1e-7) * self.compute_kernel_variance(point)
        )

    def compute_feature_products(self, basis: GPBasis, point: ParameterPoint) -> tuple[Matrix, Vector]:
        return basis.compute_feature_products(
            self.covariance, self.covariance.compute_setting_values(point), self.inputs, self.y
        )

    def compute_log_marginal(self, point: ParameterPoint) -> float:
        try:
            if self.basis is None:
                return gp.condition(
                    self.covariance.build_gram_matrix(point, self.inputs), self.y, self.compute_nugget(point)
                ).log_marginal
            summaries = (*self.compute_feature_products(self.basis, point), float(self.y @ self.y), len(self.y))
            return gp.compute_weight_space_evidence(*summaries, self.compute_nugget(point))
        except np.linalg.LinAlgError:  # raised only if the hyperparameters overflow
            return -np.inf

    def compute_log_posterior(self, positions: Matrix) -> Vector:
        """Compute the log joint density at each row of `positions`, which holds flat unconstrained values.

        Unlike the gradient, this needs no matrix inverse.
        """
        columns = [
            parameter.prior.evaluate_unconstrained(unconstrained)
            for parameter, unconstrained in zip(self.coordinate_parameters, positions.T, strict=True)
        ]
        values, log_priors = np.stack(columns, axis=2)

        def compute_log_marginal(row: Vector) -> float:
            with np.errstate(all="ignore"):
                return (
                    self.compute_log_marginal(self.unflatten_values(row))
                    if ((row > 1e-140) & (row < 1e140)).all()
                    else -np.inf
                )

        with limit_blas_threads():
            map_function = map_in_parallel if self.matrix_order <= MAX_PARALLEL_SIZE else map
            log_posterior = log_priors.sum(axis=1) + list(map_function(compute_log_marginal, list(values)))
        return np.where(np.isfinite(log_posterior), log_posterior, -np.inf)

    def compute_spectrum(self, point: ParameterPoint) -> gp_spectrum.GramSpectrum:
        if self.basis is None:
            return gp_spectrum.compute_gram_spectrum(self.covariance.build_gram_matrix(point, self.inputs), self.y)
        return gp_spectrum.compute_feature_spectrum(
            *self.compute_feature_products(self.basis, point), float(self.y @ self.y), len(self.y)
        )

    @cached_property
    def coordinate_parameters(self) -> list[KernelParameter]:
        """The parameter that each coordinate of a flat vector belongs to."""
        return [parameter for parameter in self.parameters.values() for _ in range(int(np.prod(parameter.shape)))]

    def unflatten_values(self, flat: Array) -> dict[str, Array]:
        """Split the last axis of `flat` into one array per parameter."""
        parameter_names = np.array([parameter.name for parameter in self.coordinate_parameters])
        batch_shape = flat.shape[:-1]
        return {
            name: flat[..., parameter_names == name].reshape(batch_shape + p.shape)
            for name, p in self.parameters.items()
        }

    def flatten_draws(self, draws: Mapping[str, Array]) -> Matrix:
        draw_count = count_draws(draws)
        return np.hstack(
            [np.empty((draw_count, 0)), *(draws[name].reshape(draw_count, -1) for name in self.parameters)]
        )
