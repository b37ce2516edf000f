"""Transforms to a mixture's unconstrained coordinates, which are unit-free and symmetric in the components."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.graph import Variable

from ppl_models.reference.mixture import CovarianceKind
from ppl_models.utils.arrays import Array, Vector


class StandardisingTransform(Transform):
    """Transform means (K, d) to offsets from `centre`, in multiples of `unit`."""

    name = "standardised"

    def __init__(self, centre: Vector, unit: Vector, *, multivariate: bool) -> None:
        self.centre, self.unit, self.ndim_supp = centre, unit, int(multivariate)

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        return (value - self.centre) / self.unit

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        return self.centre + self.unit * value

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        terms = pt.zeros_like(value) + np.log(self.unit)
        return terms.sum(axis=-1) if self.ndim_supp else terms


class ModifiedCholeskyTransform(Transform):
    """Transform covariances (K, d, d) to each column's regression on the earlier ones: Σ⁻¹ = (I - B)' exp(-2s) (I - B).

    A component's coordinates are s and then the rows of B below its diagonal. A diagonal covariance has only s, and a
    spherical one a single s. Given the assignments, the posterior of B is Gaussian and that of s nearly so.
    """

    name = "regressions"
    ndim_supp = 2

    def __init__(self, kind: CovarianceKind, unit: Vector, unit_variable: Variable | None = None) -> None:
        """`unit_variable`, if given, is a data variable of the model that holds `unit`."""
        self.unit, self.column_count = unit if unit_variable is None else unit_variable, len(unit)
        self.is_correlated = kind == "full" and self.column_count > 1
        self.sd_count = 1 if kind == "spherical" else self.column_count
        self.lower_indices = np.tril_indices(self.column_count if self.is_correlated else 0, -1)
        # The Jacobian of Σ's free entries is triangular, and its logarithm linear in s.
        entry_counts = np.arange(self.sd_count, 0, -1) if self.is_correlated else np.ones(self.sd_count)
        self.log_jacobian_coefficients = np.concatenate([2.0 * entry_counts, np.zeros(len(self.lower_indices[0]))])
        self.log_jacobian_constant = (
            np.log(2 * unit[: self.sd_count] ** 2).sum() + np.log(unit[np.array(self.lower_indices)]).sum()
        )

    def forward(self, value: Any, *inputs: Variable, xp: Any = pt) -> Any:
        scaled = value / np.outer(self.unit, self.unit)
        if not self.is_correlated:
            return xp.log(xp.diagonal(scaled, axis1=-2, axis2=-1)[..., : self.sd_count]) / 2
        root = xp.linalg.cholesky(scaled)
        sds = xp.diagonal(root, axis1=-2, axis2=-1)
        coefficients = -xp.linalg.inv(root / sds[..., None, :])[..., *self.lower_indices]
        return xp.concatenate([xp.log(sds), coefficients], axis=-1)

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        sds = pt.exp(value[..., None, : self.sd_count])
        if self.sd_count == 1:
            sds = pt.specify_broadcastable(sds, -1)
        if not self.is_correlated:
            return np.eye(self.column_count) * pt.square(self.unit * sds)
        root = (
            self.unit[:, None]
            * pt.linalg.inv(_build_unit_lower_triangular(-value[..., self.column_count :], self.column_count))
            * sds
        )
        return root @ root.mT

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        return (value * self.log_jacobian_coefficients).sum(axis=-1) + self.log_jacobian_constant


class CorrelationCholeskyTransform(Transform):
    """Transform Cholesky factors of correlation matrices to C, where a factor is I + C with rows scaled to length 1.

    The elements of C are ordered as those of B in `ModifiedCholeskyTransform`.
    """

    name = "unit_rows"
    ndim_supp = 2

    def __init__(self, column_count: int) -> None:
        self.column_count = column_count

    def forward(self, value: Any, *inputs: Variable) -> Any:
        rows, columns = np.tril_indices(self.column_count, -1)
        return value[..., rows, columns] / value[..., rows, rows]

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        rows = _build_unit_lower_triangular(value, self.column_count)
        return rows / pt.sqrt(pt.square(rows).sum(axis=-1, keepdims=True))

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        return (
            -(
                (np.arange(self.column_count) + 2)
                * pt.log(pt.square(_build_unit_lower_triangular(value, self.column_count)).sum(axis=-1))
            ).sum(-1)
            / 2
        )


def _build_unit_lower_triangular(lower_entries: Variable, column_count: int) -> Variable:
    return np.eye(column_count) + pt.zeros((*lower_entries.shape[:-1], column_count, column_count))[
        ..., *np.tril_indices(column_count, -1)
    ].set(lower_entries)


def to_simplex_logits(log_weights: Array) -> Array:
    """Convert `log_weights`, which need not be normalised, to PyMC's unconstrained simplex coordinates."""
    return (log_weights - log_weights.mean(axis=-1, keepdims=True))[..., :-1]


def to_log_weights(logits: Array) -> Array:
    """Convert simplex `logits` to log weights, up to an additive constant."""
    return np.concatenate([logits, -logits.sum(axis=-1, keepdims=True)], axis=-1)
