"""A GP's log marginal likelihood at every amplitude and noise, from one eigendecomposition.

With K = U Λ U' at amplitude 1, a²K + s²I has the same eigenvectors, and the eigenvalues a²Λ + s².
"""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import make_interp_spline

from ppl_models.reference.gp import LOG_2PI, RELATIVE_VARIANCE_TOLERANCE, compute_covariance_root
from ppl_models.utils.arrays import Array, Matrix, Vector, iter_chunk_slices

_KNOT_SPACING = 0.1  # in log(s²/a²); at this spacing a quintic spline has an error of about 1e-10
_SPLINE_SETUP_COST = 60_000  # as a number of terms evaluated by `_compute_log_terms`


@dataclass(frozen=True, eq=False)
class GramSpectrum:
    eigenvalues: Vector  # the non-zero eigenvalues
    squared_projections: Vector  # (u'y)² for each of their eigenvectors u
    residual_sum_of_squares: float  # the sum of squares of y along the other eigenvectors
    row_count: int

    def compute_log_marginal(self, signal_variance: Array, noise_variance: Array) -> Array:
        """Compute log N(y; 0, a²K + s²I), for arrays of a² and s² that broadcast."""
        ratio = np.clip(signal_variance / noise_variance, 1e-30, 1e30)
        if (ratio.size - 1500) * len(self.eigenvalues) < _SPLINE_SETUP_COST + 30 * ratio.size:
            log_determinant, log_squares = self._compute_log_terms(ratio.ravel()).T.reshape(2, *ratio.shape)
        else:  # both terms are smooth functions of `ratio` alone, so a large grid can interpolate them
            log_ratio = np.log(np.nan_to_num(ratio, nan=1.0))
            knots = np.arange(log_ratio.min() - 3 * _KNOT_SPACING, log_ratio.max() + 4 * _KNOT_SPACING, _KNOT_SPACING)
            spline = make_interp_spline(knots, self._compute_log_terms(np.exp(knots)), k=5, check_finite=False)
            log_determinant, log_squares = np.moveaxis(spline(log_ratio), -1, 0)
        quadratic_form = np.exp(log_squares) / noise_variance
        return -0.5 * (self.row_count * (LOG_2PI + np.log(noise_variance)) + log_determinant + quadratic_form)

    def _compute_log_terms(self, ratio: Vector) -> Matrix:
        """Compute log det(I + ratio K) and log y'(I + ratio K)⁻¹y."""
        result = np.empty((len(ratio), 2))
        for rows in iter_chunk_slices(len(ratio), len(self.eigenvalues), 2**15):
            scaled = np.multiply.outer(self.eigenvalues, ratio[rows])
            scaled += 1
            result[rows, 0] = np.log(scaled).sum(axis=0)
            quadratic_form = self.squared_projections @ np.reciprocal(scaled, out=scaled) + self.residual_sum_of_squares
            result[rows, 1] = np.log(np.maximum(quadratic_form, 1e-300))
        return result


def compute_gram_spectrum(gram: Matrix, y: Vector) -> GramSpectrum:
    """Compute the eigenvalues of `gram`, and the squared projections of `y` on its eigenvectors.

    A smooth kernel's matrix has a low numerical rank, and then a smaller matrix has the same non-zero eigenvalues.
    """
    features = compute_covariance_root(gram)
    if features.shape[1] < 0.9 * len(y):
        return _decompose_cross_products(features.T @ features, features.T @ y, float(y @ y), len(y))
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    return GramSpectrum(np.maximum(eigenvalues, 0), np.square(y @ eigenvectors), 0.0, len(y))


def compute_feature_spectrum(
    products: Matrix, projection: Vector, sum_of_squares: float, row_count: int
) -> GramSpectrum:
    """Compute the spectrum of K = Φ Φ' from `products` (Φ'Φ), `projection` (Φ'y) and `sum_of_squares` (y'y)."""
    if len(products) > 100 and (factor := compute_covariance_root(products)).shape[1] < len(products) / 2:
        basis = np.linalg.qr(factor)[0]  # the features are linearly dependent at these rows, so use a basis
        products, projection = basis.T @ products @ basis, projection @ basis
    return _decompose_cross_products(products, projection, sum_of_squares, row_count)


def _decompose_cross_products(
    products: Matrix, projection: Vector, sum_of_squares: float, row_count: int
) -> GramSpectrum:
    eigenvalues, eigenvectors = np.linalg.eigh(products)
    is_nonzero = eigenvalues > RELATIVE_VARIANCE_TOLERANCE / 10 * eigenvalues.max(initial=0.0)
    squared_projections = np.square(projection @ eigenvectors[:, is_nonzero]) / eigenvalues[is_nonzero]
    return GramSpectrum(
        eigenvalues[is_nonzero], squared_projections, sum_of_squares - squared_projections.sum(), row_count
    )
