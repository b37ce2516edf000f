"""Choose an approximation and its size, from a pilot estimate of the hyperparameters."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import stats
from scipy.linalg import lapack
from scipy.optimize import minimize

from ppl_models.kernels.covariance import CovarianceFunction, ParameterPoint
from ppl_models.kernels.specifications import RBF, BasicKernel, Matern
from ppl_models.limits import MAX_HSGP_COLUMNS
from ppl_models.models.gp.bases import INDUCING_JITTER, HilbertBasis, HilbertDomain, InducingPointBasis
from ppl_models.models.gp.marginal_posterior import SUBSET_SIZE, RegressionMarginalPosterior, select_random_rows
from ppl_models.models.gp.pilot import run_pilot
from ppl_models.models.gp.process import GaussianProcess
from ppl_models.utils.arrays import Array, Vector

DEFAULT_MAX_BASIS_SIZES = {"hsgp": 1024, "inducing": 512}
MAX_RESIDUAL_VARIANCE_RATIO = 0.1  # the basis's residual variance, as a fraction of the noise variance
MIN_BOUNDARY_DISTANCE = 1.5  # in length scales, from the data to the boundary of a Hilbert-space domain

_CANDIDATE_COUNT = 2500  # rows that inducing points are chosen from


def explain_hsgp_incompatibility(covariance: CovarianceFunction) -> str | None:
    """Return the reason why `covariance` has no Hilbert-space basis, or `None` if it has one."""
    if any(len(term) > 1 for term in covariance.terms):
        return "the kernel is a product"
    for factor in covariance.factors:
        if not isinstance(factor.kernel, RBF | Matern):
            return f"it supports RBF and Matérn kernels, not {type(factor.kernel).__name__}"
        if len(factor.column_names) > MAX_HSGP_COLUMNS:
            return f"it supports up to {MAX_HSGP_COLUMNS} columns in a kernel, not {len(factor.column_names)}"
    return None


def approximate_process(process: GaussianProcess, kind: str, size: int | None) -> GaussianProcess:
    """Return `process` with a basis of the given `kind`: "hsgp", "inducing" or "auto".

    If `size` is `None`, the basis grows until its residual variance is negligible.
    """
    position = _estimate_pilot_mode(process)
    if kind == "auto":
        has_few_columns = max(len(factor.column_names) for factor in process.covariance.factors) < MAX_HSGP_COLUMNS
        kind = "hsgp" if has_few_columns and explain_hsgp_incompatibility(process.covariance) is None else "inducing"
    if kind == "inducing":
        return replace(process, basis=_build_inducing_basis(process, _constrain_position(process, position)[0], size))
    # The full data can reveal shorter length scales than the pilot's subsets, and are cheap to refit with this basis.
    for _ in range(4):
        basis = _build_hilbert_basis(process, _constrain_position(process, position)[0], size)
        approximated = replace(process, basis=basis)
        position = _find_mode(process, approximated.compute_log_marginal, position)
        point = _constrain_position(process, position)[0]
        values = process.covariance.compute_setting_values(point)
        is_size_final = size or basis.size > 0.9 * DEFAULT_MAX_BASIS_SIZES["hsgp"]
        is_accurate = is_size_final or basis.compute_residual_variance(
            process.covariance, values
        ) < _compute_residual_tolerance(process, point)
        if is_accurate and basis.compute_boundary_distance(values) > 1.5 * MIN_BOUNDARY_DISTANCE:
            break
    return approximated


def _compute_residual_tolerance(process: GaussianProcess, point: ParameterPoint) -> float:
    """Return the residual variance allowed per row, such that the total is about one row's noise variance.

    The log marginal likelihood then changes by at most about 0.5.
    """
    return process.compute_noise_floor(point) * min(1e-3, 1 / len(process.y))


def _compute_safety_factor(process: GaussianProcess) -> float:
    """Return the factor by which a length scale may differ from its estimate.

    The factor is larger with few rows, where the estimate is less certain, and with one column, where a large margin is
    cheap.
    """
    if "length_scale" not in process.roles.values():
        return 1.0
    is_univariate = all(len(factor.column_names) == 1 for factor in process.covariance.factors)
    return (1.15 + 8 / np.sqrt(len(process.y) + 50)) ** (2 if is_univariate else 1)


def _constrain_position(process: GaussianProcess, position: Vector) -> tuple[dict[str, Array], float]:
    """Return the hyperparameters at the flat unconstrained `position`, and their log prior density."""
    evaluated = {
        name: process.parameters[name].prior.evaluate_unconstrained(np.ravel(u))
        for name, u in process.unflatten_values(position).items()
    }
    point = {name: values.reshape(process.parameters[name].shape) for name, (values, _) in evaluated.items()}
    return point, float(sum(log_density.sum() for _, log_density in evaluated.values()))


def _find_mode(process: GaussianProcess, log_likelihood: Callable[[ParameterPoint], float], start: Vector) -> Vector:
    def compute_loss(position: Vector) -> float:
        point, log_prior = _constrain_position(process, position)
        with np.errstate(all="ignore"):
            return float(np.nan_to_num(-log_prior - log_likelihood(point), nan=1e100, posinf=1e100))

    if not process.parameters:
        return np.empty(0)
    options = {"maxiter": 40, "eps": 1e-5, "ftol": 1e-6}
    return minimize(compute_loss, start, method="L-BFGS-B", options=options).x


def _estimate_pilot_mode(process: GaussianProcess) -> Vector:
    """Estimate the mode with exact GPs on two small row subsets: a random one for trends, a dense one for detail."""
    inputs, row_count = process.inputs, len(process.y)
    if not process.parameters:
        return np.empty(0)
    subsets = [select_random_rows(row_count)]
    if row_count > SUBSET_SIZE:
        offsets = (inputs - np.median(inputs, axis=0)) / np.where((spans := np.ptp(inputs, axis=0)) > 0, spans, 1)
        subsets.append(np.argsort(np.square(offsets).sum(axis=1), kind="stable")[:SUBSET_SIZE])
    mode = run_pilot(RegressionMarginalPosterior.from_process(process, subsets)).modes[0]
    return np.concatenate([np.ravel(mode[name]) for name in process.parameters])


def _build_hilbert_basis(process: GaussianProcess, point: ParameterPoint, size: int | None) -> HilbertBasis:
    covariance, safety_factor = process.covariance, _compute_safety_factor(process)
    values, term_count = covariance.compute_setting_values(point), len(covariance.factors)
    domains = []
    for index, factor in enumerate(covariance.factors):
        columns = factor.columns or list(range(process.inputs.shape[1]))
        inputs, length_scales = process.inputs[:, columns], values[index, "length_scale"] * np.ones(len(columns))
        # Predictions outside the domain equal the prior, so the kernel should be negligible at the boundary.
        margins = (
            length_scales
            * max(2.5 * safety_factor, 3.0 if len(columns) > 1 else 4.5)
            * (1.4 if isinstance(factor.kernel, Matern) else 1)
        )
        side_lengths = np.ptp(inputs, axis=0) + 2 * margins
        tail_mass = _compute_residual_tolerance(process, point) / term_count / values[index, "amplitude"] ** 2
        required_radius = safety_factor * np.sqrt(
            _build_frequency_distribution(factor.kernel, len(columns)).isf(np.clip(tail_mass, 1e-15, 1e-3))
        )
        max_count = max(1, (size or DEFAULT_MAX_BASIS_SIZES["hsgp"]) // term_count)
        harmonics = _select_lowest_harmonics(
            np.pi * length_scales / side_lengths, np.inf if size else required_radius, max_count
        )
        domains.append(HilbertDomain(index, columns, inputs.min(axis=0) - margins, side_lengths, margins, harmonics))
    return HilbertBasis.from_domains(tuple(domains), process.inputs, process.y)


def _build_frequency_distribution(kernel: BasicKernel, column_count: int) -> Any:
    """Return the distribution of |frequency × length scale|² under a radial kernel's spectral density."""
    return (
        stats.f(column_count, 2 * kernel.nu, scale=column_count)
        if isinstance(kernel, Matern)
        else stats.chi2(column_count)
    )


def _select_lowest_harmonics(steps: Vector, radius: float, max_count: int) -> np.ndarray:
    """Return up to `max_count` harmonics h with |h × steps| within `radius`, lowest first."""
    harmonics = np.empty((1, 0), dtype=int)
    for axis in range(len(steps)):  # a harmonic can be among the lowest only if its leading entries are
        orders = np.arange(1, max_count + 1)
        squared_norms = np.square(harmonics * steps[:axis]).sum(axis=1)[:, None] + np.square(orders * steps[axis])
        lowest = np.argsort(squared_norms.ravel(), kind="stable")[:max_count]
        harmonics = np.column_stack([harmonics[lowest // len(orders)], orders[lowest % len(orders)]])
    return harmonics[: max(1, (np.linalg.norm(harmonics * steps, axis=1) <= radius).sum())]


def _build_inducing_basis(process: GaussianProcess, point: ParameterPoint, size: int | None) -> InducingPointBasis:
    """Select inducing points greedily, as the pivots of a Cholesky factorisation.

    Each point is the row with the largest conditional variance given the previous points.
    """
    shuffled = process.inputs[np.random.default_rng(0).permutation(len(process.y))]
    candidates = shuffled[: max(_CANDIDATE_COUNT, 3 * (size or 0) // 2)]
    safety_factor = _compute_safety_factor(process)
    shortened_point = {
        name: value / safety_factor ** (process.roles.get(name) == "length_scale") for name, value in point.items()
    }
    gram = process.covariance.build_gram_matrix(shortened_point, candidates)
    factor, pivots, rank, _ = lapack.dpstrf(gram.T, tol=INDUCING_JITTER * np.diag(gram).mean(), lower=True)
    rank = min(rank, size or DEFAULT_MAX_BASIS_SIZES["inducing"])
    residual_variances = np.diag(gram).mean() - np.cumsum(np.square(np.tril(factor[:, :rank])).mean(axis=0))
    point_count = (
        rank if size else min(rank, 1 + int((residual_variances > _compute_residual_tolerance(process, point)).sum()))
    )
    return InducingPointBasis(candidates[pivots[: max(point_count, 1)] - 1], shuffled[-1000:].copy())
