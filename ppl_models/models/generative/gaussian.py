"""Numeric feature blocks: independent Gaussians for naive Bayes, or one Gaussian with a full covariance.

Computations use z = (x - centre) / scale, where `scale` is the column's typical within-class sd.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import LogTransform
from pytensor.graph import Variable

from ppl_models.compilation.numba_term import NumbaTerm
from ppl_models.core.posterior import Draws
from ppl_models.data.labels import ClassCodes
from ppl_models.data.mixed_table import MixedColumn
from ppl_models.models.common.data_variables import add_data_variable
from ppl_models.models.common.prior_free_variables import add_coefficient_table, add_unconstrained_matrix
from ppl_models.models.generative.block import FeatureBlock, PriorCandidates, RowSelection, VariableMoments
from ppl_models.models.generative.conjugate_log_densities import (
    compute_normal_inverse_gamma_logp,
    compute_normal_inverse_wishart_logp,
)
from ppl_models.models.generative.distributions import AffineTransform, InverseWishart, PrecisionCholeskyTransform
from ppl_models.models.generative.pooling import ClassSummary, propose_summaries
from ppl_models.models.generative.scales import GaussianBlockPrior, build_default_block_prior, sample_grid_rows
from ppl_models.reference.conjugate import NormalInverseGamma, NormalInverseWishart
from ppl_models.reference.rounding import compute_variance_floors, estimate_resolution
from ppl_models.utils.arrays import Array, Matrix, Vector

_LOG_2PI = np.log(2 * np.pi)


@dataclass(eq=False, repr=False)
class GaussianBlock(FeatureBlock, ABC):
    prior_settings: GaussianBlockPrior

    kind = "gaussian"

    @classmethod
    def from_columns(
        cls, columns: list[MixedColumn], column_indices: list[int], values: Matrix, codes: ClassCodes, class_count: int
    ) -> Self:
        return cls(
            columns,
            column_indices,
            values,
            codes,
            class_count,
            build_default_block_prior(columns, values, codes, has_full_covariance=cls is FullGaussianBlock),
        )

    @property
    def centre(self) -> Vector:
        return self.prior_settings.centre

    @property
    def scale(self) -> Vector:
        return self.prior_settings.unit_sd

    @property
    def kappa(self) -> Array:
        return self.prior_settings.kappa

    @property
    def psi(self) -> Array:
        return self._class_summary.prior_scatter.reshape(self.prior_settings.prior_covariance.shape)

    @property
    def prior_sample_size(self) -> Matrix:
        """The weight in rows of the prior on each variance or covariance, as (classes, groups)."""
        return self._class_summary.prior_sample_size

    @property
    @abstractmethod
    def group_size(self) -> int:
        """The number of columns that have a joint covariance."""

    @cached_property
    @abstractmethod
    def scatter(self) -> Array: ...

    def replace_observed(self, observed: Mapping[str, np.ndarray], codes: ClassCodes) -> Self:
        """Return a copy with the `observed` data. The prior is unchanged, so it pools none of the new rows."""
        return replace(
            super().replace_observed(observed, codes), prior_settings=replace(self.prior_settings, pooling_weight=0.0)
        )

    def compute_loo_log_density(self, rows: RowSelection) -> Matrix:
        summary = self._class_summary
        return summary.compute_loo_log_density(
            self._standardise_by_group(rows), self.codes[rows], summary.psi, np.zeros(1)
        )[0].T

    def propose_priors(self, rows: np.ndarray) -> PriorCandidates:
        floors = compute_variance_floors(estimate_resolution(sample_grid_rows(self.values)) / self.scale)
        log_densities, penalties, build_summary = propose_summaries(
            self._class_summary, floors.reshape(-1, self.group_size), self._standardise_by_group(rows), self.codes[rows]
        )

        def build_block(index: int) -> FeatureBlock:
            summary, shape = build_summary(index), self.prior_settings.prior_covariance.shape
            prior_covariance = summary.prior_covariance.reshape(shape)
            residual_transform = summary.residual_transform.reshape(shape)
            settings = GaussianBlockPrior(
                self.centre,
                self.scale,
                prior_covariance,
                self.kappa,
                summary.prior_sample_size,
                summary.pooling_weight,
                residual_transform,
            )
            return replace(self, prior_settings=settings)

        return PriorCandidates(log_densities, penalties, build_block)

    @cached_property
    def _class_summary(self) -> ClassSummary:
        settings, group_size = self.prior_settings, self.group_size
        counts = self.observed_counts[:, ::group_size]
        # If `residual_transform` is None, `pooling_weight` is 0, so any array of the right shape can replace it.
        residual_transform = (
            settings.prior_covariance if settings.residual_transform is None else settings.residual_transform
        )
        matrices = (
            array.reshape(*counts.shape, group_size, group_size)
            for array in (self.scatter, settings.prior_covariance, residual_transform)
        )
        scatter, prior_covariance, residual_transform = matrices
        means, kappa = self.sample_means.reshape(*counts.shape, group_size), settings.kappa.reshape(counts.shape)
        prior_sample_size, pooling_weight = (
            np.broadcast_to(array, counts.shape) for array in (settings.prior_sample_size, settings.pooling_weight)
        )
        return ClassSummary(
            counts, means, scatter, prior_covariance, residual_transform, kappa, prior_sample_size, pooling_weight
        )

    def _standardise_by_group(self, rows: RowSelection) -> Array:
        """Return the standardised training `rows`, as (groups, columns per group, rows)."""
        z = np.ascontiguousarray(self.standardise_values(self.values[rows]).T)
        return z.reshape(-1, self.group_size, z.shape[1])

    @cached_property
    def sample_means(self) -> Matrix:
        return self.sum_by_class(np.nan_to_num(self.standardise_values(self.values), copy=False)) / np.maximum(
            self.observed_counts, 1
        )

    @property
    def log_scale_jacobian(self) -> float:
        """The log density of the observed values in z, minus their log density in the original units."""
        return float(self.observed_counts.sum(axis=0) @ np.log(self.scale))

    def standardise_values(self, values: Array) -> Array:
        return (values - self.centre) / self.scale

    def add_unconstrained_means(self) -> Variable:
        transform = AffineTransform(
            add_data_variable("gaussian_centre", self.centre), add_data_variable("gaussian_scale", self.scale)
        )
        return add_unconstrained_matrix(
            "means", transform, offset=np.log(self.scale) * np.ones(self.observed_counts.shape)
        )


class DiagonalGaussianBlock(GaussianBlock):
    group_size = 1

    @cached_property
    def scatter(self) -> Matrix:
        residuals = self.standardise_values(self.values) - self.sample_means[self.codes]
        return self.sum_by_class(np.square(np.nan_to_num(residuals, copy=False)))

    @cached_property
    def prior(self) -> NormalInverseGamma:
        return NormalInverseGamma(
            np.zeros(self.observed_counts.shape), self.kappa, self.prior_sample_size + 2, self.psi
        )

    @cached_property
    def posterior(self) -> NormalInverseGamma:
        return self.prior.update(self.observed_counts, self.sample_means, self.scatter)

    def build_graph(self, y: Variable) -> None:
        variances = pm.InverseGamma("variances", self.prior.nu / 2, self.psi / 2 * self.scale**2, dims=self.dims)
        transform = AffineTransform(self.centre, self.scale)
        means = pm.Normal("means", self.centre, pt.sqrt(variances / self.kappa), dims=self.dims, transform=transform)
        index, observed = self.add_observed_data(y, np.float64)
        pm.Normal("gaussian", means[index], pt.sqrt(variances)[index], **observed)

    def build_optimized_graph(self) -> None:
        log_variances = add_unconstrained_matrix("variances", LogTransform(), slope=np.ones(self.observed_counts.shape))
        posterior, squared_scale = self.posterior, self.scale**2
        offset = posterior.nu * np.log(self.scale) - (self.observed_counts * np.log(2 * np.pi * squared_scale)) / 2
        offset -= self.prior.log_normaliser / offset.size
        terms = add_coefficient_table(
            "gaussian_terms",
            offset,
            (posterior.nu + 3) / 2,
            posterior.psi * squared_scale,
            posterior.kappa * squared_scale,
            posterior.m,
        )
        pm.Potential(
            "gaussian",
            NumbaTerm(compute_normal_inverse_gamma_logp, 2).build_value(
                log_variances, self.add_unconstrained_means(), terms
            ),
        )

    def get_initial_values(self) -> dict[str, tuple[Array, Array | float]]:
        variance = (self.scatter + self.psi) / (self.observed_counts + self.prior_sample_size)
        return {
            "variances": (
                np.log(variance * self.scale**2),
                np.sqrt(2 / (self.observed_counts + self.prior_sample_size)),
            ),
            "means": (self.sample_means, np.sqrt(variance / (self.observed_counts + self.kappa))),
        }

    def compute_moments(self) -> VariableMoments:
        posterior, scale = self.posterior, self.scale
        return {
            "means": (self.dims, self.centre + scale * posterior.m, scale * posterior.mean_sd),
            "variances": (self.dims, scale**2 * posterior.variance, scale**2 * posterior.variance_sd),
        }

    def compute_log_evidence(self) -> float:
        return (
            self.posterior.log_normaliser
            - self.prior.log_normaliser
            - self.observed_counts.sum() / 2 * _LOG_2PI
            - self.log_scale_jacobian
        )

    def sample_posterior(self, draw_count: int, rng: np.random.Generator) -> Draws:
        means, variances = self.posterior.draw_samples(draw_count, rng)
        return {"variances": self.scale**2 * variances, "means": self.centre + self.scale * means}

    def compute_log_predictive(self, values: Matrix) -> Matrix:
        return np.nansum(self.posterior.log_predictive(self.standardise_values(values)[:, None]), axis=-1)

    def compute_sufficient_statistics(self, values: Matrix) -> Matrix:
        z = np.nan_to_num(self.standardise_values(values))
        return np.hstack([z**2, z, ~np.isnan(values)])

    def compute_natural_parameters(self, draws: Draws) -> Array:
        m, precision = self.standardise_values(draws["means"]), self.scale**2 / draws["variances"]
        return np.concatenate([-precision / 2, precision * m, (np.log(precision) - precision * m**2) / 2], axis=-1)


class FullGaussianBlock(GaussianBlock):
    """A Gaussian with a full covariance per class. `values` must have no missing values."""

    covariance_dims = ("class", "gaussian_feature", "other_feature")

    @property
    def coords(self) -> dict[str, list[str]]:
        return dict.fromkeys(self.covariance_dims[1:], super().coords[self.dims[1]])

    @property
    def group_size(self) -> int:
        return len(self.columns)

    @property
    def nu(self) -> Vector:
        return len(self.columns) + 1 + self.prior_sample_size[:, 0]

    @cached_property
    def tril_indices(self) -> tuple[np.ndarray, ...]:
        return np.tril_indices(len(self.columns))

    @cached_property
    def scatter(self) -> Array:
        residuals = (
            self.standardise_values(self.values[self.codes == k]) - mean for k, mean in enumerate(self.sample_means)
        )
        return np.array([residual.T @ residual for residual in residuals])

    @cached_property
    def priors(self) -> list[NormalInverseWishart]:
        origin = np.zeros(len(self.columns))
        return [
            NormalInverseWishart(origin, *parameters) for parameters in zip(self.kappa, self.nu, self.psi, strict=True)
        ]

    @cached_property
    def posteriors(self) -> list[NormalInverseWishart]:
        class_terms = zip(self.priors, self.observed_counts[:, 0], self.sample_means, self.scatter, strict=True)
        return [prior.update(*statistics) for prior, *statistics in class_terms]

    def replace_observed(self, observed: Mapping[str, np.ndarray], codes: ClassCodes) -> Self:
        values = np.empty(self.values.shape)
        for k in range(self.class_count):
            values[codes == k] = observed[f"gaussian_{k}"]
        return replace(
            self, values=values, codes=codes, prior_settings=replace(self.prior_settings, pooling_weight=0.0)
        )

    def build_graph(self, y: Variable) -> None:
        """Add one observed variable per class, because PyMC would otherwise factorise a covariance for each row."""
        transform = PrecisionCholeskyTransform(*map(pt.as_tensor, (self.scale, *self.tril_indices)))
        psi, dims = self.psi * np.outer(self.scale, self.scale), self.covariance_dims
        covariances = InverseWishart("covariances", self.nu, psi, dims=dims, default_transform=transform)
        mean_covariance = covariances / self.kappa[:, None, None]
        mean_transform = AffineTransform(self.centre, self.scale)
        means = pm.MvNormal("means", self.centre, mean_covariance, dims=self.dims, transform=mean_transform)
        for k in range(self.class_count):
            observed = add_data_variable(f"gaussian_data_{k}", self.values[self.codes == k])
            pm.MvNormal(f"gaussian_{k}", means[k], covariances[k], observed=observed, size=(pt.eq(y, k).sum(),))

    def build_optimized_graph(self) -> None:
        d, (rows, columns), log_scale = len(self.columns), self.tril_indices, np.log(self.scale).sum()
        triangle_indices = [
            add_data_variable(f"triangle_{axis}", index, dtype=np.int32) for axis, index in enumerate(self.tril_indices)
        ]
        offset = np.full((self.class_count, 1), (d * np.log(2) + (d + 1) * log_scale) / len(rows))
        transform = PrecisionCholeskyTransform(add_data_variable("root_scale", self.scale), *triangle_indices)
        slope = -(d + 1 + rows) * (rows == columns)
        cholesky_factors = add_unconstrained_matrix("covariances", transform, offset=offset, slope=slope)
        terms = [
            [-prior.log_normaliser - (d + 2 + n) * log_scale - n * d / 2 * _LOG_2PI, p.nu + d + 2, p.kappa, *p.m]
            for prior, p, n in zip(self.priors, self.posteriors, self.observed_counts[:, 0], strict=True)
        ]
        data_variables = (
            add_data_variable("gaussian_scatters", [p.psi for p in self.posteriors]),
            add_data_variable("gaussian_terms", terms),
        )
        pm.Potential(
            "gaussian",
            NumbaTerm(compute_normal_inverse_wishart_logp, 2).build_value(
                cholesky_factors, self.add_unconstrained_means(), *data_variables
            ),
        )

    def get_initial_values(self) -> dict[str, tuple[Array, Array | float]]:
        sample_size, (rows, columns) = self.observed_counts[:, :1] + self.prior_sample_size, self.tril_indices
        covariance = (self.scatter + self.psi) / sample_size[..., None]
        cholesky_factor = np.linalg.cholesky(np.linalg.inv(covariance))
        packed = cholesky_factor[:, rows, columns]
        element_scales = np.where(rows == columns, 1, np.linalg.norm(cholesky_factor, axis=2)[:, rows])
        packed[:, rows == columns] = np.log(packed[:, rows == columns])
        sds = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
        return {
            "covariances": (packed, element_scales * sample_size**-0.5),
            "means": (self.sample_means, sds * sample_size**-0.5),
        }

    def compute_moments(self) -> VariableMoments:
        means, mean_sds, covariances, covariance_sds = map(
            np.array, zip(*((p.m, p.mean_sd, p.covariance, p.covariance_sd) for p in self.posteriors), strict=True)
        )
        scale_products = np.outer(self.scale, self.scale)
        return {
            "means": (self.dims, self.centre + self.scale * means, self.scale * mean_sds),
            "covariances": (self.covariance_dims, scale_products * covariances, scale_products * covariance_sds),
        }

    def compute_log_evidence(self) -> float:
        log_normaliser_ratio = sum(p.log_normaliser for p in self.posteriors) - sum(
            p.log_normaliser for p in self.priors
        )
        return log_normaliser_ratio - self.values.size / 2 * _LOG_2PI - self.log_scale_jacobian

    def sample_posterior(self, draw_count: int, rng: np.random.Generator) -> Draws:
        d = len(self.columns)
        means, covariances = np.empty((draw_count, self.class_count, d)), np.empty((draw_count, self.class_count, d, d))
        for k, posterior in enumerate(self.posteriors):
            means[:, k], covariances[:, k] = posterior.draw_samples(draw_count, rng)
        covariances *= np.outer(self.scale, self.scale)
        return {"covariances": covariances, "means": self.centre + self.scale * means}

    def compute_log_predictive(self, values: Matrix) -> Matrix:
        z = self.standardise_values(values)
        return np.column_stack([posterior.log_predictive(z) for posterior in self.posteriors])

    def compute_sufficient_statistics(self, values: Matrix) -> Matrix:
        z, (rows, columns) = self.standardise_values(values), self.tril_indices
        return np.column_stack([z[:, rows] * z[:, columns], z, np.ones(len(z))])

    def compute_natural_parameters(self, draws: Draws) -> Array:
        (rows, columns), class_parameters = self.tril_indices, []
        for k in range(self.class_count):
            m = self.standardise_values(draws["means"][:, k])
            precision = np.linalg.inv(draws["covariances"][:, k] / np.outer(self.scale, self.scale))
            linear = (precision @ m[..., None])[..., 0]
            constant = (np.linalg.slogdet(precision)[1] - (linear * m).sum(axis=1)) / 2
            class_parameters.append(
                np.column_stack([precision[:, rows, columns] / np.where(rows == columns, -2, -1), linear, constant])
            )
        return np.stack(class_parameters, axis=1)
