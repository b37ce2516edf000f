"""Conjugate priors for the class-conditional distributions of a Bayes classifier.

Each dataclass is a prior and, after `update`, a posterior. Its `log_normaliser` is the log of its normalising constant,
so the marginal likelihood is the posterior's constant divided by the prior's. An update with a count of -1 removes a
row. Parameters are arrays with one entry for each of many independent distributions.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import gammaln, multigammaln

from ppl_models.utils.arrays import Array, Matrix, Vector, iter_chunk_slices


@dataclass(frozen=True, eq=False)
class Dirichlet:
    """Probabilities of levels, along the last axis. Level l belongs to the simplex `column[l]`, in ascending order.

    With two levels it is a Beta. A new value has level l with probability `mean[l]`.
    """

    alpha: Array
    column: np.ndarray

    def update(self, counts: Array) -> Dirichlet:
        return Dirichlet(self.alpha + counts, self.column)

    @property
    def total_concentration(self) -> Array:
        return self._sum_by_simplex(self.alpha)[..., self.column]

    @property
    def mean(self) -> Array:
        return self.alpha / self.total_concentration

    @property
    def sd(self) -> Array:
        return np.sqrt(self.mean * (1 - self.mean) / (self.total_concentration + 1))

    @property
    def log_normaliser(self) -> float:
        return float(gammaln(self.alpha).sum() - gammaln(self._sum_by_simplex(self.alpha)).sum())

    def draw_samples(self, draw_count: int, rng: np.random.Generator) -> Array:
        gammas = rng.standard_gamma(self.alpha, (draw_count, *self.alpha.shape))
        for chunk in iter_chunk_slices(draw_count, self.alpha.size):
            gammas[chunk] /= self._sum_by_simplex(gammas[chunk])[..., self.column]
        return gammas

    def _sum_by_simplex(self, values: Array) -> Array:
        return np.add.reduceat(values, np.flatnonzero(np.diff(self.column, prepend=-1)), axis=-1)


@dataclass(frozen=True, eq=False)
class Gamma:
    """The distribution of a Poisson rate, with shape `a` and rate `b`."""

    a: Array
    b: Array

    def update(self, count: Array, total: Array) -> Gamma:
        return Gamma(self.a + total, self.b + count)

    @property
    def mean(self) -> Array:
        return self.a / self.b

    @property
    def sd(self) -> Array:
        return np.sqrt(self.a) / self.b

    @property
    def log_normaliser(self) -> float:
        return float(np.sum(gammaln(self.a) - self.a * np.log(self.b)))

    def log_predictive(self, x: Array) -> Array:
        """Return the log posterior predictive probability of `x`, which is negative binomial."""
        log_coefficient = gammaln(self.a + x) - gammaln(self.a) - gammaln(x + 1)
        return log_coefficient - self.a * np.log1p(1 / self.b) - x * np.log1p(self.b)

    def draw_samples(self, draw_count: int, rng: np.random.Generator) -> Array:
        return rng.standard_gamma(self.a, (draw_count, *self.a.shape)) / self.b


@dataclass(frozen=True, eq=False)
class NormalInverseGamma:
    """variance ~ InverseGamma(nu / 2, psi / 2), and mean | variance ~ N(m, variance / kappa)."""

    m: Array
    kappa: Array
    nu: Array
    psi: Array

    def update(self, count: Array, mean: Array, scatter: Array | float) -> NormalInverseGamma:
        """Return the posterior given `count` observations, whose sum of squares about their `mean` is `scatter`."""
        kappa, mean_difference = self.kappa + count, mean - self.m
        psi = self.psi + scatter + self.kappa * count / kappa * mean_difference**2
        return NormalInverseGamma(self.m + count / kappa * mean_difference, kappa, self.nu + count, psi)

    @property
    def variance(self) -> Array:
        """The expected variance."""
        return self.psi / (self.nu - 2)

    @property
    def variance_sd(self) -> Array:
        return self.variance * np.sqrt(2 / (self.nu - 4))

    @property
    def mean_sd(self) -> Array:
        return np.sqrt(self.variance / self.kappa)

    @property
    def log_normaliser(self) -> float:
        variance_term = gammaln(self.nu / 2) - self.nu / 2 * np.log(self.psi / 2)
        return float(np.sum(variance_term + np.log(2 * np.pi / self.kappa) / 2))

    def log_predictive(self, x: Array) -> Array:
        """Return the log density of Student's t, with nu degrees of freedom and scale² psi (kappa + 1) / (kappa nu)."""
        nu_scale_squared = self.psi * (self.kappa + 1) / self.kappa
        constant = gammaln((self.nu + 1) / 2) - gammaln(self.nu / 2) - np.log(np.pi * nu_scale_squared) / 2
        return constant - (self.nu + 1) / 2 * np.log1p((x - self.m) ** 2 / nu_scale_squared)

    def draw_samples(self, draw_count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return draws of the means and of the variances."""
        variance = self.psi / rng.chisquare(self.nu, (draw_count, *self.m.shape))
        return self.m + np.sqrt(variance / self.kappa) * rng.standard_normal(variance.shape), variance


@dataclass(frozen=True, eq=False)
class NormalInverseWishart:
    """One class: covariance ~ InverseWishart(nu, psi), and mean | covariance ~ N(m, covariance / kappa)."""

    m: Vector
    kappa: float
    nu: float
    psi: Matrix

    def update(self, count: float, mean: Vector, scatter: Matrix) -> NormalInverseWishart:
        kappa, mean_difference = self.kappa + count, mean - self.m
        psi = self.psi + scatter + self.kappa * count / kappa * np.outer(mean_difference, mean_difference)
        return NormalInverseWishart(self.m + count / kappa * mean_difference, kappa, self.nu + count, psi)

    @property
    def covariance(self) -> Matrix:
        """The expected covariance."""
        return self.psi / (self.nu - len(self.m) - 1)

    @property
    def covariance_sd(self) -> Matrix:
        excess_df, expected = self.nu - len(self.m), self.covariance
        products = np.outer(np.diag(expected), np.diag(expected))
        return np.sqrt(((excess_df + 1) * expected**2 + (excess_df - 1) * products) / (excess_df * (excess_df - 3)))

    @property
    def mean_sd(self) -> Vector:
        return np.sqrt(np.diag(self.covariance) / self.kappa)

    @property
    def log_normaliser(self) -> float:
        d = len(self.m)
        covariance_term = multigammaln(self.nu / 2, d) - self.nu / 2 * np.linalg.slogdet(self.psi / 2)[1]
        return float(covariance_term + d / 2 * np.log(2 * np.pi / self.kappa))

    def log_predictive(self, x: Matrix) -> Vector:
        """Return the log density of the multivariate t with nu - d + 1 degrees of freedom, at each row of `x`."""
        shrinkage = self.kappa / (self.kappa + 1)
        constant, squared_distance = self._compute_student_t_terms(self.nu + 1, shrinkage, x)
        return constant - (self.nu + 1) / 2 * np.log1p(shrinkage * squared_distance)

    def compute_loo_log_predictive(self, x: Matrix) -> Vector:
        """Compute the leave-one-out `log_predictive` of the training rows `x`, by a rank-one downdate of psi."""
        shrinkage = (self.kappa - 1) / self.kappa
        constant, squared_distance = self._compute_student_t_terms(self.nu, shrinkage, x)
        return constant + (self.nu - 1) / 2 * np.log1p(-squared_distance / shrinkage)

    def draw_samples(self, draw_count: int, rng: np.random.Generator) -> tuple[Matrix, Array]:
        """Return draws of the mean and of the covariance.

        By Bartlett's decomposition, A A' is a standard Wishart for the random triangular matrix A (`a`).
        """
        d, factor = len(self.m), np.linalg.cholesky(self.psi)
        means, covariances = np.empty((draw_count, d)), np.empty((draw_count, d, d))
        lower_indices = np.tril_indices(d, -1)
        for chunk in iter_chunk_slices(draw_count, d * d):
            a = np.zeros(covariances[chunk].shape)
            a[:, *lower_indices] = rng.standard_normal((len(a), len(lower_indices[0])))
            a[:, range(d), range(d)] = np.sqrt(rng.chisquare(self.nu - np.arange(d), (len(a), d)))
            root = np.linalg.solve(a, factor.T)
            covariances[chunk] = root.mT @ root
            means[chunk] = self.m + (rng.standard_normal((len(a), 1, d)) @ root)[:, 0] / np.sqrt(self.kappa)
        return means, covariances

    def _compute_student_t_terms(self, nu: float, shrinkage: float, x: Matrix) -> tuple[float, Vector]:
        """Compute the log normalising constant of the t density, and (x - m)' psi⁻¹ (x - m)."""
        d, factor = len(self.m), np.linalg.cholesky(self.psi)
        constant = gammaln(nu / 2) - gammaln((nu - d) / 2) + d / 2 * np.log(shrinkage / np.pi)
        whitened = solve_triangular(factor, (x - self.m).T, lower=True)
        return constant - np.log(np.diag(factor)).sum(), np.square(whitened).sum(axis=0)
