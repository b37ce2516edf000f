"""The `gaussian_mixture` factory."""

from typing import Any, get_args

import numpy as np
import pymc as pm

from ppl_models.core.factory_call import factory
from ppl_models.core.factory_model import build_family_model
from ppl_models.data.points import ClusteringData, read_points, validate_cluster_count
from ppl_models.data.scaling import ROUNDING_TOLERANCE
from ppl_models.limits import MAX_COMPONENTS, MAX_MIXTURE_COVARIANCE_ENTRIES
from ppl_models.models.mixture.family import GaussianMixture
from ppl_models.models.mixture.graph import MixtureGraph
from ppl_models.models.mixture.pilot import can_estimate_covariance, run_pilot
from ppl_models.models.mixture.priors import parse_concentration, parse_mean_prior, parse_scale_prior
from ppl_models.reference.mixture import CovarianceKind
from ppl_models.utils.arrays import Vector
from ppl_models.utils.threads import limit_blas_threads

# The fraction of a column's sd that the other columns leave unexplained. Single-precision rounding leaves less.
_COLLINEARITY_THRESHOLD = 1e-5


@factory
def gaussian_mixture(
    X: Any,
    components: int,
    *,
    covariance: CovarianceKind = "full",
    weight_prior: Any = None,
    mean_prior: Any = None,
    scale_prior: Any = None,
    resolution: Any = None,
    missing: str = "error",
) -> pm.Model:
    """Build a Gaussian mixture with the assignments marginalised out, and variables `weights`, `means`, `covariances`.

    `ppl.fit` gives every draw the same labelling of the components. `pm.sample` does not.

    Args:
        X: an array or a table of numbers, a row for each point.
        components: the number of components. `choose_components` compares several numbers.
        covariance: "full", "diagonal" or "spherical". Each component has its own.
        weight_prior: the concentration of a symmetric Dirichlet, or such a `pm.Dirichlet.dist` or `pm.Beta.dist`.
        mean_prior: a distribution for each coordinate of each mean, such as `pm.Normal.dist(0, 2)`.
        scale_prior: a distribution for each sd, which then appears as `scales`, with LKJ(2) correlations if the
            covariance is full. A number fixes every covariance at that sd, with no correlation.
        resolution: the step to which the values are rounded, for all columns or for each; 0 takes them as exact. By
            default it is estimated from tied values. No component's sd falls below about 0.4 steps.
        missing: "error", or "drop" to leave out incomplete rows.
    """
    if not isinstance(covariance, str) or covariance not in get_args(CovarianceKind.__value__):
        raise ValueError(f'`covariance` is {covariance!r}. Choose "full", "diagonal" or "spherical".')
    points = read_points(X, missing)
    component_count = validate_cluster_count("components", components, points.values)
    column_count = len(points.column_names)
    if component_count > MAX_COMPONENTS or component_count * column_count**2 > MAX_MIXTURE_COVARIANCE_ENTRIES:
        raise ValueError(
            f"A mixture takes up to {MAX_COMPONENTS} components, and components × columns² up to "
            f"{MAX_MIXTURE_COVARIANCE_ENTRIES:,}; this has {component_count:,} components of {column_count:,} "
            "columns. Reduce the columns, for example by PCA, or use ppl.kmeans."
        )
    _validate_column_variance(points)
    priors = (
        parse_concentration(weight_prior, component_count),
        parse_mean_prior(mean_prior, column_count),
        parse_scale_prior(scale_prior),
    )
    steps = _parse_resolution(resolution, column_count)
    if steps is None and isinstance(priors[2], float):
        steps = np.zeros(column_count)  # a fixed covariance cannot collapse
    with limit_blas_threads():
        if covariance == "full" and not isinstance(priors[2], float) and can_estimate_covariance(points.values):
            _validate_full_rank(points)
        pilot = run_pilot(points.values, component_count, covariance, steps)
    return build_family_model(GaussianMixture(points, MixtureGraph(points.column_names, pilot, *priors)))


def _parse_resolution(value: Any, column_count: int) -> Vector | None:
    if value is None:
        return None
    steps = np.asarray(value)
    is_numeric = steps.dtype.kind in "iuf" and steps.shape in ((), (column_count,))
    if not is_numeric or not (np.isfinite(steps) & (steps >= 0)).all():
        raise ValueError(
            f"`resolution` is {value!r}. Pass the step to which the values are rounded, or 0 for exact values: one "
            f"number, or a list with one for each of the {column_count} columns."
        )
    return np.full(column_count, steps, dtype=float)


def _validate_column_variance(points: ClusteringData) -> None:
    for name, column in zip(points.column_names, points.values.T, strict=True):
        if np.ptp(column) <= ROUNDING_TOLERANCE * np.abs(column).max():
            raise ValueError(f"Column {name!r} has the same value in every row, so it has no density. Leave it out.")
        if column.std() < 1e-140:
            raise ValueError(f"Column {name!r} varies by under 1e-140, so its variance underflows. Use other units.")


def _validate_full_rank(points: ClusteringData) -> None:
    """Raise if the columns are collinear.

    The likelihood then grows without bound as a covariance becomes singular, which outweighs any cluster structure.
    """
    offsets = points.values - points.values.mean(axis=0)
    unexplained = np.abs(np.linalg.qr(offsets / np.linalg.norm(offsets, axis=0), mode="r").diagonal())
    for name, fraction in zip(points.column_names, unexplained, strict=True):
        if fraction < _COLLINEARITY_THRESHOLD:
            raise ValueError(
                f"Column {name!r} is a linear function of the columns before it, such as a copy or a total, so the "
                'rows have no density under a full covariance. Leave it out, or use covariance="diagonal".'
            )
