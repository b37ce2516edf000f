"""Finite bases Φ with K ≈ Φ Φ', which make a GP's cost linear in the row count, in both NumPy and PyTensor."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import mul
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable
from scipy.linalg import cholesky, solve_triangular
from scipy.special import gammaln

from ppl_models.kernels.covariance import CovarianceFunction, SettingValues
from ppl_models.kernels.pairs import BroadcastPairs, MatrixProductPairs
from ppl_models.kernels.specifications import Matern
from ppl_models.utils.arrays import Matrix, Vector, iter_chunk_slices

type DataVariableFactory = Callable[..., Variable]
"""A function of a name and an array that returns a graph variable holding the array."""

INDUCING_JITTER = 1e-9  # added to the inducing points' Gram matrix, as a fraction of its mean diagonal


class GPBasis(ABC):
    name: str

    @property
    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def build_feature_function(
        self, covariance: CovarianceFunction, values: SettingValues
    ) -> Callable[[CovarianceFunction, Matrix], Matrix]:
        """Return a function that computes Φ (rows, size) for `covariance`, or for one additive component of it."""

    @abstractmethod
    def build_feature_tensor(
        self, covariance: CovarianceFunction, values: SettingValues, inputs: Variable, add_data: DataVariableFactory
    ) -> Variable:
        """Build Φ in PyTensor."""

    @abstractmethod
    def compute_residual_variance(self, covariance: CovarianceFunction, values: SettingValues) -> float:
        """Compute the prior variance that the basis does not represent, averaged over the training rows.

        The model treats this high-frequency variation as noise. If it were dropped, a length scale far too short for
        the data would barely lower the likelihood.
        """

    @abstractmethod
    def build_residual_variance(
        self, covariance: CovarianceFunction, values: SettingValues, add_data: DataVariableFactory
    ) -> Variable:
        """Build the PyTensor equivalent of `compute_residual_variance`."""

    def compute_feature_products(
        self, covariance: CovarianceFunction, values: SettingValues, inputs: Matrix, y: Vector
    ) -> tuple[Matrix, Vector]:
        """Compute Φ'Φ and Φ'y."""
        compute_features = self.build_feature_function(covariance, values)
        return _accumulate_products(lambda rows: compute_features(covariance, rows), self.size, inputs, y)

    def build_packed_products(
        self,
        covariance: CovarianceFunction,
        values: SettingValues,
        inputs: Matrix,
        y: Vector,
        add_data: DataVariableFactory,
    ) -> tuple[Variable, Variable]:
        """Build the lower triangle of Φ'Φ, packed by rows, and Φ'y in PyTensor."""
        features = self.build_feature_tensor(covariance, values, add_data("inputs", inputs), add_data)
        flat_indices = np.ravel_multi_index(np.tril_indices(self.size), (self.size, self.size))
        return (features.T @ features).ravel()[add_data("places", flat_indices, dtype=np.int64)], add_data(
            "target", y
        ) @ features


def _accumulate_products(
    compute_features: Callable[[Matrix], Matrix], size: int, inputs: Matrix, y: Vector
) -> tuple[Matrix, Vector]:
    products, projection = np.zeros((size, size)), np.zeros(size)
    for rows in iter_chunk_slices(len(y), size):
        features = compute_features(inputs[rows])
        products += features.T @ features
        projection += y[rows] @ features
    return products, projection


@dataclass(frozen=True, eq=False)
class InducingPointBasis(GPBasis):
    """The conditional mean of the function given its values at `points` Z: Φ = K_xz L⁻ᵀ, where L L' = K_zz."""

    points: Matrix
    sample_inputs: Matrix  # training rows on which the residual variance is measured

    name = "inducing"

    @property
    def size(self) -> int:
        return len(self.points)

    def build_feature_function(
        self, covariance: CovarianceFunction, values: SettingValues
    ) -> Callable[[CovarianceFunction, Matrix], Matrix]:
        gram = covariance.build_gram_from_settings(values, self.points)
        factor = cholesky(gram + INDUCING_JITTER * np.diag(gram).mean() * np.eye(self.size), lower=True)

        def compute_features(component: CovarianceFunction, rows: Matrix) -> Matrix:
            cross = component.build_gram_from_settings(values, rows, self.points).T
            return solve_triangular(factor, cross, lower=True, overwrite_b=True, check_finite=False).T

        return compute_features

    def build_feature_tensor(
        self, covariance: CovarianceFunction, values: SettingValues, inputs: Variable, add_data: DataVariableFactory
    ) -> Variable:
        points = add_data("inducing_points", self.points)
        gram = covariance.build_gram_tensor(values, points)
        factor = pt.linalg.cholesky(gram + INDUCING_JITTER * pt.diagonal(gram).mean() * pt.eye(points.shape[0]))
        return pt.linalg.solve_triangular(
            factor, covariance.evaluate_pairs(values, MatrixProductPairs(points, inputs)), lower=True
        ).T

    def compute_residual_variance(self, covariance: CovarianceFunction, values: SettingValues) -> float:
        explained_variance = np.square(
            self.build_feature_function(covariance, values)(covariance, self.sample_inputs)
        ).sum(axis=1)
        return float(
            (
                covariance.evaluate_pairs(values, BroadcastPairs(self.sample_inputs, self.sample_inputs, np))
                - explained_variance
            ).mean()
        )

    def build_residual_variance(
        self, covariance: CovarianceFunction, values: SettingValues, add_data: DataVariableFactory
    ) -> Variable:
        sample = add_data("sample", self.sample_inputs)
        explained_variance = pt.square(self.build_feature_tensor(covariance, values, sample, add_data)).sum(axis=1)
        return (covariance.evaluate_pairs(values, BroadcastPairs(sample, sample, pt)) - explained_variance).mean()


@dataclass(frozen=True, eq=False)
class HilbertDomain:
    """Sine eigenfunctions that vanish on the boundary of a box, for the radial kernel at `factor_index`."""

    factor_index: int
    columns: list[int]
    lower_bounds: Vector
    side_lengths: Vector
    margins: Vector  # distances between the data and the boundaries
    harmonics: np.ndarray  # (size, columns): the number of half periods between the boundaries

    @property
    def frequencies(self) -> Matrix:
        return np.pi * self.harmonics / self.side_lengths

    def evaluate_eigenfunctions(self, rows: Matrix) -> Matrix:
        """Evaluate the eigenfunctions at `rows`. They are 0 outside the domain, where predictions equal the prior."""
        angles = np.pi * np.clip((rows[:, self.columns] - self.lower_bounds) / self.side_lengths, 0, 1)
        column_factors = (
            (_compute_sine_harmonics(angle, harmonics.max()) * np.sqrt(2 / side))[harmonics].T
            for angle, harmonics, side in zip(angles.T, self.harmonics.T, self.side_lengths, strict=True)
        )
        return reduce(mul, column_factors)

    def compute_prior_sds(
        self, covariance: CovarianceFunction, values: SettingValues, frequencies: Any, xp: Any
    ) -> Any:
        """Compute each eigenfunction's prior sd: the square root of the kernel's spectral density at its frequency."""
        kernel, column_count = covariance.factors[self.factor_index].kernel, len(self.columns)
        length_scales = values[self.factor_index, "length_scale"] * xp.ones(column_count)
        squared_norms = xp.square(frequencies * length_scales).sum(axis=1)
        if isinstance(kernel, Matern):
            power = kernel.nu + column_count / 2
            constant = column_count / 2 * np.log(2 * np.pi / kernel.nu) + gammaln(power) - gammaln(kernel.nu)
            log_shape = constant - power * xp.log1p(squared_norms / (2 * kernel.nu))
        else:
            log_shape = column_count / 2 * np.log(2 * np.pi) - squared_norms / 2
        return values[self.factor_index, "amplitude"] * xp.exp((log_shape + xp.log(length_scales).sum()) / 2)


@dataclass(frozen=True, eq=False)
class HilbertBasis(GPBasis):
    """The Hilbert-space GP of `pm.gp.HSGP`, with one domain for each term of the kernel.

    Only the eigenfunctions' prior sds depend on the hyperparameters, so the training rows are read once, to compute
    `eigenfunction_products`.
    """

    domains: tuple[HilbertDomain, ...]
    eigenfunction_products: tuple[Matrix, Vector]
    mean_squares: Vector  # of each eigenfunction, over the training rows

    name = "hsgp"

    @classmethod
    def from_domains(cls, domains: tuple[HilbertDomain, ...], inputs: Matrix, y: Vector) -> HilbertBasis:
        size = sum(len(domain.harmonics) for domain in domains)
        products = _accumulate_products(
            lambda rows: np.hstack([domain.evaluate_eigenfunctions(rows) for domain in domains]), size, inputs, y
        )
        return cls(domains, products, np.diag(products[0]) / len(y))

    @property
    def size(self) -> int:
        return len(self.eigenfunction_products[1])

    def build_feature_function(
        self, covariance: CovarianceFunction, values: SettingValues
    ) -> Callable[[CovarianceFunction, Matrix], Matrix]:
        return lambda component, rows: (
            np.hstack([domain.evaluate_eigenfunctions(rows) for domain in self.domains])
            * self._compute_prior_sds(component, values)
        )

    def compute_feature_products(
        self, covariance: CovarianceFunction, values: SettingValues, inputs: Matrix, y: Vector
    ) -> tuple[Matrix, Vector]:
        sds, (products, projection) = self._compute_prior_sds(covariance, values), self.eigenfunction_products
        return sds[:, None] * products * sds, sds * projection

    def build_feature_tensor(
        self, covariance: CovarianceFunction, values: SettingValues, inputs: Variable, add_data: DataVariableFactory
    ) -> Variable:
        eigenfunctions = [
            pt.sin(
                (inputs[:, domain.columns] - domain.lower_bounds).clip(0, domain.side_lengths)[:, None, :]
                * domain.frequencies
            ).prod(axis=2)
            * np.sqrt(2 / domain.side_lengths).prod()
            for domain in self.domains
        ]
        return pt.concatenate(eigenfunctions, axis=1) * self._build_prior_sds(covariance, values, add_data)

    def build_packed_products(
        self,
        covariance: CovarianceFunction,
        values: SettingValues,
        inputs: Matrix,
        y: Vector,
        add_data: DataVariableFactory,
    ) -> tuple[Variable, Variable]:
        sds, (products, projection) = self._build_prior_sds(covariance, values, add_data), self.eigenfunction_products
        i, j = np.tril_indices(self.size)
        left, right = add_data("left", i, dtype=np.int64), add_data("right", j, dtype=np.int64)
        return sds[left] * sds[right] * add_data("products", products[i, j]), sds * add_data("projection", projection)

    def compute_residual_variance(self, covariance: CovarianceFunction, values: SettingValues) -> float:
        return float(
            self._subtract_explained_variance(values, self._compute_prior_sds(covariance, values), self.mean_squares)
        )

    def build_residual_variance(
        self, covariance: CovarianceFunction, values: SettingValues, add_data: DataVariableFactory
    ) -> Variable:
        return self._subtract_explained_variance(
            values, self._build_prior_sds(covariance, values, add_data), add_data("mean_squares", self.mean_squares)
        )

    def _subtract_explained_variance(self, values: SettingValues, sds: Any, mean_squares: Any) -> Any:
        return (
            sum(values[domain.factor_index, "amplitude"] ** 2 for domain in self.domains)
            - (sds**2 * mean_squares).sum()
        )

    def compute_boundary_distance(self, values: SettingValues) -> float:
        """Return the minimum distance from the data to a domain boundary, in length scales."""
        return min(
            float((domain.margins / values[domain.factor_index, "length_scale"]).min()) for domain in self.domains
        )

    def _compute_prior_sds(self, component: CovarianceFunction, values: SettingValues) -> Vector:
        sds = [
            domain.compute_prior_sds(component, values, domain.frequencies, np)
            * ((domain.factor_index,) in component.terms)
            for domain in self.domains
        ]
        return np.concatenate(sds)

    def _build_prior_sds(
        self, covariance: CovarianceFunction, values: SettingValues, add_data: DataVariableFactory
    ) -> Variable:
        frequencies = [add_data(f"frequencies_{domain.factor_index}", domain.frequencies) for domain in self.domains]
        return pt.concatenate(
            [
                domain.compute_prior_sds(covariance, values, f, pt)
                for domain, f in zip(self.domains, frequencies, strict=True)
            ]
        )


def _compute_sine_harmonics(angles: Vector, max_harmonic: int) -> Matrix:
    """Return sin(k × `angles`) in row k, by repeated rotation, which is several times faster than `np.sin`."""
    sines, rotation = np.zeros((max_harmonic + 1, len(angles))), np.exp(1j * angles)
    power = np.ones_like(rotation)
    for harmonic in range(1, max_harmonic + 1):
        power *= rotation
        sines[harmonic] = power.imag
    return sines
