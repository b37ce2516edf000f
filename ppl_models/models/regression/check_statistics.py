"""Test statistics that detect the typical misspecifications of each kind of regression.

Each takes data sets along its first axis, and treats the data and their replicates in the same way.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import sparse
from scipy.linalg import orth

from ppl_models.models.common.class_statistics import ClassStatistics
from ppl_models.models.common.group_moments import GroupMoments
from ppl_models.models.common.residual_patterns import ResidualPatterns
from ppl_models.models.regression.censoring import Censoring
from ppl_models.models.regression.likelihood import LocationScaleLikelihood, NumericLikelihood
from ppl_models.models.regression.mixed.gram import build_term_matrix, get_diagonal_blocks, to_block_diagonal
from ppl_models.models.regression.pilot.ridge import fit_ridge_pilot
from ppl_models.models.regression.pilot.row_pilot import RowPilot
from ppl_models.models.regression.prediction.outcome import OutcomeDistribution
from ppl_models.models.regression.specification import RegressionSpecification
from ppl_models.reference.compression import CompressedRegression, compress_regression
from ppl_models.reference.survival import evaluate_kaplan_meier
from ppl_models.utils.arrays import Array, Matrix, Vector

_MIN_RESIDUAL_DOF = 8
_RIDGE_SD = 10.0
_DIFFERENCE_STEP = 1e-4
_SURVIVAL_QUANTILES = (0.25, 0.5, 0.75, 1)


def build_test_statistics(specification: RegressionSpecification) -> list[Callable[[Array], dict[str, Vector]]]:
    """Return the statistics for `specification`, whose rows must be unweighted."""
    likelihood, data, coefficients = specification.likelihood, specification.data, specification.coefficients
    observations, has_zero_probability = data.observations, specification.row_likelihood.has_zero_probability
    is_numeric = isinstance(likelihood, NumericLikelihood)
    group_statistics: list[Callable[[Array], dict[str, Vector]]] = [
        partial(
            GroupMoments(observations.rows.terms[term.name].codes).compute_statistics, design.name, has_sds=is_numeric
        )
        for term in specification.term_priors
        if not term.is_smooth and coefficients.set_count == 1
        for _, design in [data.named_terms[term.name]]
    ]
    if not isinstance(likelihood, NumericLikelihood):
        return [ClassStatistics(data.build_input_frame(), observations.y), *group_statistics]
    statistics: list[Callable[[Array], dict[str, Vector]]] = []
    has_residual_dof = len(observations.y) >= coefficients.feature_count + _MIN_RESIDUAL_DOF
    if data.censoring:
        statistics.append(partial(compute_censoring_statistics, data.censoring, observations.y))
    elif has_residual_dof and isinstance(likelihood, LocationScaleLikelihood) and not has_zero_probability:
        residual_statistics = _build_residual_statistics(specification)
        offset = observations.get_offset(likelihood.primary_name)
        statistics.append(
            _add_residual_patterns(
                specification,
                lambda values: residual_statistics.compute_residuals(likelihood.link.apply(values) - offset),
                residual_statistics.summarise_residuals,
            )
        )
    elif has_residual_dof and observations.y.any() and isinstance(pilot := specification.null_model.pilot, RowPilot):
        design_matrix = specification.parameter_map.expand_rows(observations.rows).matrices[likelihood.primary_name]
        dispersion = DispersionStatistic(likelihood, replace(pilot, observations=observations), design_matrix)
        statistics.append(
            _add_residual_patterns(specification, dispersion.compute_residuals, dispersion.summarise_residuals)
        )
    if likelihood.support.is_discrete or has_zero_probability:
        statistics.append(lambda values: {"share of zeros": (values == 0).mean(axis=1)})
    return statistics + group_statistics


def _add_residual_patterns(
    specification: RegressionSpecification,
    compute_residuals: Callable[[Array], Matrix],
    summarise_residuals: Callable[[Matrix], dict[str, Vector]],
) -> Callable[[Array], dict[str, Vector]]:
    data, y = specification.data, specification.data.observations.y
    inputs = data.build_input_frame()
    patterns = ResidualPatterns(
        inputs[[name for name in inputs if name in data.predictor_columns - data.grouping_columns]],
        y,
        compute_residuals(y[None])[0],
        has_spread=not specification.row_likelihood.is_discrete,
        # Its remedy is a group term. Repeated rows are adjacent, whatever their order was.
        has_serial_correlation=not data.grouping_columns and data.design.row_index.is_unique,
    )
    return lambda values: summarise_residuals(residuals := compute_residuals(values)) | patterns(residuals)


def _build_residual_statistics(specification: RegressionSpecification) -> ResidualStatistics:
    """Fit the features and the plain smooths by least squares, and then each level of the factor with the most."""
    coefficients, data, problem = specification.coefficients, specification.data, specification.linear_problem
    features, centre = coefficients.compute_features(data.design.inputs), coefficients.centre
    terms = [(t.shape[0], data.observations.rows.terms[t.name], t) for t in specification.list_terms(data.primary_name)]
    if bases := [rows.matrix for level_count, rows, _ in terms if level_count == 1]:
        features, problem = np.hstack([features, *bases]), None
        centre = np.append(centre, np.zeros(features.shape[1] - len(centre)))
    compressed = problem.compressed_data if problem else compress_regression(features, data.observations.y, centre)
    level_basis = None
    for level_count, rows, term in (entry for entry in terms[-1:] if entry[0] > 1):
        matrix = sparse.csr_array(build_term_matrix(term, rows))
        eigenvalues, eigenvectors = np.linalg.eigh(
            get_diagonal_blocks(matrix.T @ matrix, matrix.shape[1] // level_count)
        )
        inverse_roots = np.where(eigenvalues > 1e-10 * eigenvalues[:, -1:], eigenvalues, np.inf) ** -0.5
        level_basis = matrix @ to_block_diagonal(eigenvectors * inverse_roots[:, None])
    if (
        features.shape[1] + (0 if level_basis is None else level_basis.power(2).sum())
        > len(features) - _MIN_RESIDUAL_DOF
    ):
        level_basis = None
    return ResidualStatistics(features, centre, coefficients.intercept is not None, compressed, level_basis)


@dataclass(frozen=True, eq=False)
class ResidualStatistics:
    """Statistics of least-squares residuals. They reveal a wrong noise distribution, which the signal would mask."""

    features: Matrix
    centre: Vector
    has_intercept: bool
    compressed_data: CompressedRegression
    level_basis: sparse.csr_array | None = None  # orthonormal columns that span each level's effects

    def compute_residuals(self, responses: Array) -> Matrix:
        sums, factor = responses.sum(axis=1, keepdims=True), self._gram_inverse_factor
        theta = np.column_stack([sums, responses @ self.features - sums * self.centre]) @ factor @ factor.T
        fitted = theta[:, :1] - theta[:, 1:] @ self.centre[:, None] + theta[:, 1:] @ self.features.T
        if self.level_basis is not None:
            fitted += (responses - fitted) @ self.level_basis @ self.level_basis.T
        return responses - fitted

    def summarise_residuals(self, residuals: Matrix) -> dict[str, Vector]:
        squares = np.square(residuals)
        variance = np.maximum(squares.mean(axis=1), 1e-150)
        return {"residual sd": np.sqrt(variance), "residual kurtosis": np.square(squares).mean(axis=1) / variance**2}

    @cached_property
    def _gram_inverse_factor(self) -> Matrix:
        """B with B B' = (Φ'Φ)⁺, from the compressed rows."""
        columns = self.compressed_data.design_matrix
        columns[:, 0] *= self.has_intercept
        norms = np.linalg.norm(columns, axis=0)
        inverse_norms = np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0)
        return inverse_norms[:, None] * np.linalg.pinv(columns * inverse_norms, rtol=1e-7)


@dataclass(frozen=True, eq=False)
class DispersionStatistic:
    """Pearson's χ² per degree of freedom, about the pilot fit after one Newton step towards each data set's own fit.

    Without that step only the observed outcomes would be fitted, so they would appear underdispersed.
    """

    likelihood: NumericLikelihood
    pilot: RowPilot
    design_matrix: Matrix

    def compute_residuals(self, data: Array) -> Matrix:
        means, sds, basis = self._fitted_moments
        residuals = (data - means) / sds
        return residuals - residuals @ basis @ basis.T

    def summarise_residuals(self, residuals: Matrix) -> dict[str, Vector]:
        row_count, column_count = self._fitted_moments[2].shape
        return {"dispersion": np.vecdot(residuals, residuals) / (row_count - column_count)}

    @cached_property
    def _fitted_moments(self) -> tuple[Vector, Vector, Matrix]:
        """The means and sds, and an orthonormal basis of the standardised residuals that the coefficients can fit."""
        predictor, pilot = fit_ridge_pilot(self.pilot, self.design_matrix, _RIDGE_SD)
        distribution = OutcomeDistribution(
            self.likelihood, pilot.get_link_values(predictor + np.array([0, _DIFFERENCE_STEP]))
        )
        means, variances = (np.broadcast_to(values, distribution.shape) for values in distribution.compute_moments())
        sds = np.sqrt(np.maximum(variances[:, 0], 1e-100))
        columns = self.design_matrix * (np.diff(means)[:, 0] / sds)[:, None]
        return means[:, 0], sds, orth(columns / np.maximum(np.linalg.norm(columns, axis=0), 1e-300))


def compute_censoring_statistics(censoring: Censoring, observed: Vector, data: Array) -> dict[str, Vector]:
    """Return the share of censored rows and, under right-censoring, the survival at quantiles of `observed`."""
    is_right_censored = data >= censoring.upper
    statistics = {"share censored": (is_right_censored | (data <= censoring.lower)).mean(axis=1)}
    if np.isfinite(censoring.upper).any():
        grid = np.unique(np.quantile(observed, _SURVIVAL_QUANTILES, method="inverted_cdf"))
        curves = [
            evaluate_kaplan_meier(times, ~mask, grid) for times, mask in zip(data, is_right_censored, strict=True)
        ]
        statistics |= {f"survival at {time:g}": values for time, values in zip(grid, np.array(curves).T, strict=True)}
    return statistics
