"""Parsers for a mixture's user-supplied priors, and the default covariance prior as a PyMC distribution."""

from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import rv_size_is_none
from pymc.logprob.transforms import Transform
from pytensor.graph import Constant, Variable, ancestors
from pytensor.tensor.random.op import RandomVariable

from ppl_models.core.priors import ScalarPrior, is_distribution, validate_scalar_prior, validate_scale
from ppl_models.reference.mixture import Conjugate


def parse_concentration(value: Any, component_count: int) -> float:
    """Return the α of a symmetric Dirichlet, from a number, one number per component, a Dirichlet or a Beta."""
    if value is None:
        return 1.0
    usage = "Pass a Dirichlet concentration such as 1.0, or pm.Dirichlet.dist([5, 5]) with an entry for each component."
    concentrations = value
    if is_distribution(value) and isinstance(getattr(value.owner, "op", None), (pm.Dirichlet, pm.Beta)):
        concentrations = np.concatenate(
            [np.ravel(parameter) for parameter in _evaluate_parameters("weight_prior", value)]
        )
    elif isinstance(value, Real) and not isinstance(value, bool):
        concentrations = np.full(component_count, float(value))
    if not isinstance(concentrations, list | tuple | np.ndarray) or np.asarray(concentrations).dtype.kind not in "fiu":
        raise ValueError(f"`weight_prior` is {value!r}. {usage}")
    alphas = np.asarray(concentrations, dtype=float)
    if alphas.shape != (component_count,):
        raise ValueError(f"`weight_prior` has {alphas.size} entries, for {component_count} components. {usage}")
    if not (np.isfinite(alphas) & (alphas > 0)).all():
        raise ValueError(f"`weight_prior` must be finite and positive, not {alphas.tolist()}. {usage}")
    if np.ptp(alphas):
        raise ValueError(
            f"`weight_prior` is {alphas.tolist()}, but components are exchangeable before the fit, so the prior must "
            "be symmetric. Give them all the same concentration."
        )
    return float(alphas[0])


def parse_mean_prior(value: Any, column_count: int) -> ScalarPrior | None:
    """Return the prior of each coordinate of each mean. Its parameters may have one entry per column."""
    if value is None:
        return None
    if is_distribution(value) and value.ndim == 1 and isinstance(getattr(value.owner, "op", None), RandomVariable):
        parameters = np.broadcast_arrays(*_evaluate_parameters("mean_prior", value))
        if value.owner.op.ndim_supp or not parameters or parameters[0].shape != (column_count,):
            raise ValueError(
                f"`mean_prior` must describe one number, as pm.Normal.dist(0, 10) does, or have parameters with an "
                f"entry for each of the {column_count} columns."
            )
        for column in zip(*parameters, strict=True):
            _, column_prior = value.owner.op(*column, rng=pt.random.shared_rng(seed=0), return_next_rng=True)
            validate_scalar_prior("mean_prior", column_prior)
        return ScalarPrior(value)
    return _validate_proper_prior("mean_prior", validate_scalar_prior("mean_prior", value))


def parse_scale_prior(value: Any) -> float | ScalarPrior | None:
    if value is None:
        return None
    scale = validate_scale("scale_prior", value)
    return _validate_proper_prior("scale_prior", scale) if isinstance(scale, ScalarPrior) else scale


def _validate_proper_prior(name: str, prior: ScalarPrior) -> ScalarPrior:
    if not prior.is_proper:
        raise ValueError(
            f"`{name}` is flat, which makes a mixture's posterior improper: an empty component's posterior equals "
            "its prior. Pass a proper distribution, or leave it out."
        )
    return prior


def _evaluate_parameters(name: str, distribution: Variable) -> list[np.ndarray]:
    parameters = distribution.owner.op.dist_params(distribution.owner)
    if not all(isinstance(root, Constant) for root in ancestors(parameters) if root.owner is None):
        raise ValueError(f"The parameters of `{name}` must be numbers, not other variables.")
    return [parameter.eval(mode="FAST_COMPILE") for parameter in parameters]


def compute_log_constant(prior: Conjugate) -> float:
    """Compute the log normalising constant of the density of Σ that `Conjugate.determinant_exponent` describes."""
    return len(prior.mean) / 2 * np.log(2 * np.pi / prior.strength) - prior.log_normaliser


def add_covariances(
    priors: list[Conjugate], component_count: int, transform: Transform, dims: tuple[str, ...]
) -> Variable:
    """Add covariances whose prior is an equally weighted mixture of the inverse Wisharts in `priors`.

    For an uncorrelated covariance kind, each of `priors` is a diagonal matrix of inverse gamma variances instead.
    """
    return pm.CustomDist(
        "covariances",
        priors[0].scatter,
        dist=partial(_build_covariance_distribution, priors),
        logp=lambda value, scatter: (
            pt.logsumexp(build_prior_log_densities(priors, value), axis=-1) - np.log(len(priors))
        ),
        support_point=lambda rv, size, scatter: pt.broadcast_to(scatter, rv.shape),
        signature="(d,d)->(d,d)",
        class_name="InverseWishart" if priors[0].kind == "full" else "InverseGamma",
        size=component_count,
        default_transform=transform,
        dims=dims,
    )


def _build_covariance_distribution(priors: list[Conjugate], scatter: Variable, size: Variable) -> Variable:
    prior, d, size = priors[0], len(priors[0].mean), () if rv_size_is_none(size) else size
    if len(priors) > 1:
        prior_index = pm.DiscreteUniform.dist(0, len(priors) - 1, size=size)
        scatter = pt.as_tensor(np.array([alternative.scatter for alternative in priors]))[prior_index]
    if prior.kind != "full":
        return scatter / pm.ChiSquared.dist(prior.degrees, size=(*size, 1, d // prior.columns_per_variance))
    # A Wishart matrix is the scatter matrix of ν normal vectors.
    normals = pm.Normal.dist(size=(*size, d, round(prior.degrees)))
    root = pt.linalg.cholesky(scatter)
    return root @ pt.linalg.inv(normals @ normals.mT) @ root.mT


def build_prior_log_densities(priors: list[Conjugate], covariances: Variable) -> Variable:
    """Build the log density of `covariances` under each of `priors`, along a new last axis."""
    root, roots = pt.linalg.cholesky(covariances), np.linalg.cholesky([prior.scatter for prior in priors])
    whitened = pt.linalg.solve_triangular(root[..., None, :, :], roots, lower=True, b_ndim=2)
    log_sds = pt.log(pt.diagonal(root, axis1=-2, axis2=-1)).sum(axis=-1, keepdims=True)
    traces = pt.square(whitened).sum(axis=(-2, -1)) / priors[0].columns_per_variance
    return np.array(list(map(compute_log_constant, priors))) - priors[0].determinant_exponent * log_sds - traces / 2
