"""Distributions and transforms that PyMC lacks. Their graphs do not depend on the number of columns or levels."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import logpow
from pymc.distributions.distribution import Continuous
from pymc.logprob.transforms import Transform
from pytensor.graph import Variable
from pytensor.tensor.random.op import RandomVariable
from scipy.stats import invwishart

from ppl_models.utils.arrays import Array


class AffineTransform(Transform):
    """Standardises a variable, so that samplers work on (value - `centre`) / `scale`."""

    name = "standardised"
    ndim_supp = 1

    def __init__(self, centre: Any, scale: Any) -> None:
        self.centre, self.scale = centre, scale

    def forward(self, value: Variable, *_: Any) -> Variable:
        return (value - self.centre) / self.scale

    def backward(self, value: Variable, *_: Any) -> Variable:
        return self.centre + self.scale * value

    def log_jac_det(self, value: Variable, *_: Any) -> Variable:
        return pt.zeros_like(value).sum(axis=-1) + pt.log(self.scale).sum()


class StickBreakingTransform(Transform):
    """Stick-breaking transform of concatenated simplices, under which a Dirichlet has independent coordinates.

    `first_indices` and `last_indices` give, for each level, the bounds of its simplex. `free_indices` lists the levels
    that are not last in their simplex.
    """

    name = "sticks"
    ndim_supp = 1

    def __init__(self, first_indices: Any, last_indices: Any, free_indices: Any) -> None:
        self.first_indices, self.last_indices, self.free_indices = first_indices, last_indices, free_indices

    def forward(self, value: Variable, *_: Any) -> Variable:
        cumulative = pt.cumsum(value, axis=-1)
        return pt.log(value / (cumulative[..., self.last_indices] - cumulative))[..., self.free_indices]

    def backward(self, value: Variable, *_: Any) -> Variable:
        return pt.exp(self.compute_log_probabilities(value))

    def log_jac_det(self, value: Variable, *_: Any) -> Variable:
        return self.compute_log_probabilities(value).sum(axis=-1)

    def compute_log_probabilities(self, value: Variable) -> Variable:
        zeros = pt.zeros((*tuple(value.shape)[:-1], self.first_indices.shape[0]))
        log_fraction, log_remainder = (
            zeros[..., self.free_indices].set(-pt.softplus(sign * value)) for sign in (-1, 1)
        )
        log_stick_length = pt.cumsum(log_remainder, axis=-1) - log_remainder
        return log_fraction + log_stick_length - log_stick_length[..., self.first_indices]


class PrecisionCholeskyTransform(Transform):
    """Parameterises a covariance by the Cholesky factor L of its precision L L', in units of `scale`.

    The diagonal of L is on the log scale. `row_indices` and `column_indices` index the lower triangle.
    """

    name = "root"
    ndim_supp = 2

    def __init__(self, scale: Any, row_indices: Any, column_indices: Any) -> None:
        self.scale, self.row_indices, self.column_indices = scale, row_indices, column_indices

    def forward(self, value: Variable, *_: Any) -> Variable:
        elements = pt.linalg.cholesky(pt.linalg.inv(value / self.scale / self.scale[:, None]))[
            ..., self.row_indices, self.column_indices
        ]
        return pt.where(self.is_diagonal, pt.log(pt.where(self.is_diagonal, elements, 1.0)), elements)

    def backward(self, value: Variable, *_: Any) -> Variable:
        inverse = pt.linalg.inv(self.build_cholesky_factor(value)) * self.scale
        return inverse.mT @ inverse

    def log_jac_det(self, value: Variable, *_: Any) -> Variable:
        size = self.scale.shape[0]
        constant = size * np.log(2) + (size + 1) * pt.log(self.scale).sum()
        return constant - (value * (self.is_diagonal * (size + 1 + self.row_indices))).sum(axis=-1)

    @property
    def is_diagonal(self) -> Variable:
        return pt.eq(self.row_indices, self.column_indices)

    def build_cholesky_factor(self, value: Variable) -> Variable:
        size = self.scale.shape[0]
        elements = pt.where(self.is_diagonal, pt.exp(value * self.is_diagonal), value)
        flat = pt.zeros((*tuple(value.shape)[:-1], size * size))[
            ..., self.row_indices * size + self.column_indices
        ].set(elements)
        return flat.reshape((*tuple(value.shape)[:-1], size, size))


class GroupedDirichletRV(RandomVariable):
    name, signature, dtype = "dirichlets", "(l),(l)->(l)", "floatX"
    _print_name = "Dirichlets", r"\operatorname{Dirichlets}"

    @classmethod
    def rng_fn(cls, rng: np.random.Generator, alpha: Array, column: np.ndarray, size: Any) -> Array:
        column = column.reshape(-1, column.shape[-1])[0]
        gammas = rng.standard_gamma(alpha, size=(*(size or ()), len(column)))
        return gammas / np.add.reduceat(gammas, np.unique(column, return_index=True)[1], axis=-1)[..., column]


class GroupedDirichlet(Continuous):
    """One Dirichlet per column. Level l has concentration `alpha[l]` and belongs to `column[l]`, which is sorted."""

    rv_op = GroupedDirichletRV()

    @classmethod
    def dist(cls, alpha: Any, column: Any, **kwargs: Any) -> Variable:
        return super().dist([pt.as_tensor(alpha), pt.as_tensor(column)], **kwargs)

    def support_point(rv: Variable, size: Variable, alpha: Variable, column: Variable) -> Variable:
        return pt.ones_like(rv) * alpha / _sum_by_column(alpha, column)

    def logp(value: Variable, alpha: Variable, column: Variable) -> Variable:
        level_counts = _sum_by_column(pt.ones_like(alpha), column)
        constants = pt.gammaln(_sum_by_column(alpha, column)) / level_counts - pt.gammaln(alpha)
        return (logpow(value, alpha - 1) + constants).sum(axis=-1)


def _sum_by_column(values: Variable, column: Variable) -> Variable:
    """Return, for each level, the sum of `values` over the levels of its column."""
    values, column = (tensor[(0,) * (tensor.ndim - 1)] for tensor in (values, column))
    return pt.zeros(column.shape, dtype="float64")[column].inc(values)[column]


class InverseWishartRV(RandomVariable):
    name, signature, dtype = "inverse_wishart", "(),(d,d)->(d,d)", "floatX"
    _print_name = "InverseWishart", r"\operatorname{InverseWishart}"

    @classmethod
    def rng_fn(cls, rng: np.random.Generator, nu: Array, psi: Array, size: Any) -> Array:
        cholesky_factor, d, size = (
            np.linalg.cholesky(psi),
            psi.shape[-1],
            psi.shape[:-2] if size is None else tuple(size),
        )
        degrees_of_freedom, standard_draws = np.broadcast_to(nu, size), np.empty((*size, d, d))
        for value in np.unique(degrees_of_freedom):
            mask = degrees_of_freedom == value
            standard_draws[mask] = np.reshape(invwishart.rvs(value, np.eye(d), mask.sum(), rng), (-1, d, d))
        return cholesky_factor @ standard_draws @ cholesky_factor.mT


class InverseWishart(Continuous):
    """The inverse Wishart distribution with `nu` degrees of freedom and scale matrix `psi`."""

    rv_op = InverseWishartRV()

    @classmethod
    def dist(cls, nu: Any, psi: Any, **kwargs: Any) -> Variable:
        return super().dist([pt.as_tensor(np.asarray(nu, dtype=float)), pt.as_tensor(psi)], **kwargs)

    def support_point(rv: Variable, size: Variable, nu: Variable, psi: Variable) -> Variable:
        return pt.zeros_like(rv) + psi / (nu[..., None, None] - psi.shape[-1] - 1)

    def logp(value: Variable, nu: Variable, psi: Variable) -> Variable:
        d, cholesky_factors = psi.shape[-1], [pt.linalg.cholesky(matrix, on_error="nan") for matrix in (value, psi)]
        log_det_value, log_det_psi = (
            2 * pt.log(pt.diagonal(cholesky_factor, axis1=-2, axis2=-1)).sum(axis=-1)
            for cholesky_factor in cholesky_factors
        )
        trace = pt.square(pt.linalg.solve_triangular(*cholesky_factors, lower=True, b_ndim=2)).sum(axis=(-2, -1))
        log_gamma = d * (d - 1) / 4 * np.log(np.pi) + pt.gammaln((nu[..., None] - pt.arange(d)) / 2).sum(axis=-1)
        return (nu * (log_det_psi - d * np.log(2)) - (nu + d + 1) * log_det_value - trace) / 2 - log_gamma
