"""PyMC graphs of a GP regression: the public graphs, and optimised graphs with the same density."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

from ppl_models.kernels.covariance import SettingValues
from ppl_models.kernels.pairs import BroadcastPairs
from ppl_models.limits import MAX_GP_PAIR_DIFFERENCES
from ppl_models.models.common.data_variables import add_data_variable
from ppl_models.models.gp.bases import DataVariableFactory
from ppl_models.models.gp.gaussian_term import build_gaussian_term
from ppl_models.models.gp.process import GaussianProcess
from ppl_models.utils.arrays import Matrix

WHITENED_LATENT_NAME = "f_unit"  # the whitened coordinates of the latent function

_LOG_2PI = float(np.log(2 * np.pi))


def add_public_graph(process: GaussianProcess, observed: Any, latent: bool) -> None:
    """Add y ~ N(mean, K + s²I) to the current model or, if `latent`, f ~ N(mean, K) and y ~ N(f, s²I)."""
    values, noise_variance, extra_variance = _add_hyperparameters(process, _build_constant)
    pm.modelcontext(None).add_coord("input", range(process.inputs.shape[1]))
    y = add_data_variable("y_data", observed, ("obs",))
    inputs = add_data_variable("X", process.inputs, ("obs", "input"))
    mean, identity = np.array(process.mean), pt.eye(inputs.shape[0])
    if process.basis is None:
        gram = process.covariance.build_gram_tensor(values, inputs) + extra_variance * identity
        if not latent:
            pm.MvNormal(
                "y", pt.full(inputs.shape[:1], mean), cov=gram + noise_variance * identity, observed=y, dims="obs"
            )
            return
        features = pt.linalg.cholesky(gram)
    else:
        features = process.basis.build_feature_tensor(process.covariance, values, inputs, _build_constant)
        noise_variance = noise_variance + extra_variance
        if not latent:
            options = {
                "dist": _build_low_rank_normal,
                "logp": _build_low_rank_log_density,
                "signature": "(),(n,m),()->(n)",
            }
            pm.CustomDist(
                "y", mean, features, noise_variance, **options, class_name="LowRankNormal", observed=y, dims="obs"
            )
            return
    weights = _add_weights(features, y - mean, noise_variance, process.matrix_order)
    f = pm.Deterministic("f", mean + features @ weights, dims="obs")
    pm.Normal("y", f, pt.sqrt(noise_variance), observed=y, dims="obs")


def validate_gradient_size(process: GaussianProcess) -> None:
    if process.basis is None and process.inputs.size * len(process.y) // 2 > MAX_GP_PAIR_DIFFERENCES:
        raise ValueError(
            f"The gradient of an exact GP on {len(process.y):,} rows of {process.inputs.shape[1]:,} columns needs "
            'too much memory. Pass approximation="inducing" to gp_regression.'
        )


def add_optimized_graph(process: GaussianProcess, latent: bool) -> None:
    values, noise_variance, extra_variance = _add_hyperparameters(process, _get_or_add_data)
    covariance = process.covariance
    nugget = noise_variance + extra_variance
    row_count = add_data_variable("count", len(process.y))
    if process.basis is None:
        validate_gradient_size(process)
        pairs = add_pair_data(process.inputs, *np.tril_indices(len(process.y)))
        packed = covariance.evaluate_indexed_pairs(values, *pairs)
        term = build_gaussian_term(packed, nugget, add_data_variable("target", process.y), 1.0)
    else:  # by Woodbury's identity and the determinant lemma
        packed, projection = process.basis.build_packed_products(
            covariance, values, process.inputs, process.y, _get_or_add_data
        )
        term = build_gaussian_term(packed, nugget, projection, -1 / nugget)
        excess_row_count = add_data_variable("spare", len(process.y) - process.matrix_order)
        sum_of_squares = add_data_variable("total", process.y @ process.y)
        term -= (excess_row_count * pt.log(nugget) + sum_of_squares / nugget) / 2
    pm.Potential("y", term - row_count * _LOG_2PI / 2)
    if latent:
        _add_whitened_latent(process.matrix_order)


def add_fixed_public_graph(process: GaussianProcess, root: Matrix, observed: Any, include_f: bool) -> None:
    """Add the graph for fixed hyperparameters: f = mean + root f_unit. K is not inverted, so it may be singular."""
    f = np.array(process.mean) + add_data_variable("root", root) @ pm.Normal(WHITENED_LATENT_NAME, shape=root.shape[1])
    y = add_data_variable("y_data", observed, ("obs",))
    f = pm.Deterministic("f", f, dims="obs") if include_f else f
    pm.Normal("y", f, np.array(np.sqrt(process.compute_nugget({}))), observed=y, dims="obs")


def add_fixed_optimized_graph(process: GaussianProcess, root: Matrix) -> None:
    """Add the optimised graph for fixed hyperparameters.

    The columns of `root` are orthogonal, so the sum of squares splits into one term per column.
    """
    norms, nugget = np.linalg.norm(root, axis=0), process.compute_nugget({})
    projection = process.y @ root / norms
    residual_sum_of_squares = np.square(process.y - root @ (projection / norms)).sum()
    constant = add_data_variable(
        "constant", residual_sum_of_squares / nugget + len(process.y) * (_LOG_2PI + np.log(nugget))
    )
    residual = add_data_variable("along", projection) - add_data_variable("sizes", norms) * _add_whitened_latent(
        len(norms)
    )
    pm.Potential("y", -(pt.square(residual).sum() / add_data_variable("nugget", nugget) + constant) / 2)


def add_pair_data(rows: Matrix, left_index: np.ndarray, right_index: np.ndarray) -> tuple[Variable, Variable, Variable]:
    """Add the data arguments of `CovarianceFunction.evaluate_indexed_pairs` to the current model, and return them."""
    left = add_data_variable("left", left_index, dtype=np.uint32)
    right = add_data_variable("right", right_index, dtype=np.uint32)
    return add_data_variable("rows", np.ascontiguousarray(rows)), left, right


def _get_or_add_data(name: str, value: Any, **options: Any) -> Variable:
    """Return the current model's data variable `name`, adding it on first use."""
    model = pm.modelcontext(None)
    return model[name] if name in model.named_vars else add_data_variable(name, value, **options)


def _build_constant(name: str, value: Any) -> Variable:
    return pt.constant(np.asarray(value, dtype=np.float64))


def _add_hyperparameters(
    process: GaussianProcess, add_data: DataVariableFactory
) -> tuple[SettingValues, Variable, Variable]:
    """Add the hyperparameters. Return the kernel's setting values, the noise variance and the extra variance.

    The last is the PyTensor equivalent of `GaussianProcess.compute_extra_variance`.
    """
    values, noise = process.covariance.add_variables(add_data), process.noise
    variance = (
        noise.free_parameters[0][0].add_variable()
        if noise.free_parameters
        else add_data("noise_given", noise.base_value)
    )
    if noise.name == "noise_sd":
        variance = variance**2
    elif noise.free_parameters:
        pm.Deterministic("noise_sd", pt.sqrt(variance))
    probes = add_data("probes", process.probe_inputs)
    kernel_variance = process.covariance.evaluate_pairs(values, BroadcastPairs(probes, probes, pt)).mean()
    extra_variance = add_data("jitter", process.jitter) * kernel_variance
    if process.basis:
        extra_variance += pt.maximum(process.basis.build_residual_variance(process.covariance, values, add_data), 0)
    return values, variance, extra_variance


def _add_whitened_latent(size: int) -> Variable:
    # Passing the size as data avoids recompiling for each size.
    return pm.Normal(WHITENED_LATENT_NAME, add_data_variable("origin", np.zeros(size)))


def _add_weights(features: Variable, y: Variable, noise_variance: Variable, size: int) -> Variable:
    """Add weights w ~ N(0, I), parameterised by u = C'w - C⁻¹Φ'y/s², where C C' is their posterior precision.

    The prior of w is unchanged, but the posterior of u is N(0, I) for any hyperparameters. w itself depends on the
    hyperparameters so strongly that NUTS would mix very slowly if it sampled w directly.
    """
    factor, centre = _build_whitening(features, y, noise_variance)
    whitened = pm.MvNormal(WHITENED_LATENT_NAME, -centre, cov=factor.T @ factor, shape=size)
    return pt.linalg.solve_triangular(factor.T, whitened + centre, lower=False)


def _build_whitening(features: Variable, y: Variable, noise_variance: Variable) -> tuple[Variable, Variable]:
    factor = pt.linalg.cholesky(pt.eye(features.shape[1]) + features.T @ features / noise_variance)
    return factor, pt.linalg.solve_triangular(factor, y @ features / noise_variance, lower=True)


def _build_low_rank_normal(mean: Variable, features: Variable, noise_variance: Variable, size: Any) -> Variable:
    return pm.Normal.dist(mean + features @ pm.Normal.dist(shape=features.shape[-1:]), pt.sqrt(noise_variance))


def _build_low_rank_log_density(
    value: Variable, mean: Variable, features: Variable, noise_variance: Variable
) -> Variable:
    factor, centre = _build_whitening(features, value - mean, noise_variance)
    quadratic_form = pt.square(value - mean).sum() / noise_variance - pt.square(centre).sum()
    return (
        -(quadratic_form + value.shape[0] * (_LOG_2PI + pt.log(noise_variance))) / 2 - pt.log(pt.diagonal(factor)).sum()
    )
