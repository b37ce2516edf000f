"""Reduce a large sample to a few points, to evaluate smooth but expensive functions of it."""

from collections.abc import Callable
from functools import partial
from itertools import combinations_with_replacement
from math import comb

import numpy as np
import scipy
from scipy.linalg import qr

from ppl_models.utils.arrays import Array, Matrix, Vector, iter_chunk_slices
from ppl_models.utils.threads import map_in_parallel

_MAX_DEGREE = 10
_MAX_CANDIDATES = 4000
_MAX_CHUNK_ELEMENTS = 2**19
_MAX_REFINED_FRACTION = 0.01  # of the columns, whose degree may exceed that of the rest


def reduce_weighted_points(points: Matrix, weights: Vector, max_points: int) -> tuple[np.ndarray, Vector]:
    """Return the indices of at most `max_points` of `points` (k, d), and new weights for them.

    The new weights preserve the means of low-degree polynomials. Such weights exist by Carathéodory's theorem, and
    non-negative least squares finds them.
    """
    if len(points) <= max_points:
        return np.arange(len(points)), weights
    candidates = np.unique(resample_systematically(np.cbrt(weights), _MAX_CANDIDATES))
    for degree in range(_compute_max_degree(points.shape[1], max_points), 1, -1):
        transform, chunks = (
            _fit_whitening(points, weights),
            iter_chunk_slices(len(points), max_points, _MAX_CHUNK_ELEMENTS),
        )
        means = sum(weights[rows] @ _evaluate_monomials(transform(points[rows]), degree) for rows in chunks)
        terms = _evaluate_monomials(transform(points[candidates]), degree)
        # An orthonormal basis weights all terms equally, and keeps the problem well conditioned.
        _, singular_values, right_vectors = np.linalg.svd(terms, full_matrices=False)
        basis = (
            right_vectors[singular_values > 1e-9 * singular_values[0]].T
            / singular_values[singular_values > 1e-9 * singular_values[0]]
        )
        rows, target = terms @ basis, means @ basis
        norms = np.linalg.norm(rows, axis=1)
        solution, residual_norm = scipy.optimize.nnls(rows.T / norms, target, maxiter=100 * max_points)
        if residual_norm < 1e-8 * np.linalg.norm(target):
            return candidates[solution > 0], (solution / norms)[solution > 0] / (solution / norms).sum()
    indices, counts = np.unique(resample_systematically(weights, max_points), return_counts=True)
    return indices, counts / max_points


def resample_systematically(weights: Vector, sample_size: int) -> np.ndarray:
    """Return `sample_size` indices. Each occurs in proportion to its weight, to within one occurrence."""
    return np.searchsorted(np.cumsum(weights) / weights.sum(), (np.arange(sample_size) + 0.5) / sample_size)


def fit_interpolant(
    function: Callable[[int, np.ndarray], Matrix], points: Matrix, column_count: int, tolerance: float
) -> Callable[[slice, np.ndarray], Array] | None:
    """Approximate `function(i, columns)`, which returns those columns of a matrix that is smooth in `points[i]`.

    The result maps a slice of `points` (k, d) and some columns to the stacked matrices. It is a polynomial, fitted to
    some points and validated on held-out ones, with a higher degree for the few columns that need one. Return `None`
    if no degree has a root mean square error under `tolerance` in every entry.
    """
    cache: dict[int, Matrix] = {}
    columns, pieces = np.arange(column_count), []

    def evaluate_cached(indices: np.ndarray) -> Array:
        new_indices = sorted(set(indices.tolist()) - set(cache))
        cache.update(zip(new_indices, map_in_parallel(lambda i: function(i, columns), new_indices), strict=True))
        return np.array([cache[i] for i in indices.tolist()])

    point_count, rng = len(points), np.random.default_rng(0)
    for degree in range(2, _MAX_DEGREE):
        if 4 * comb(points.shape[1] + degree, degree) > point_count:
            break
        terms = _evaluate_monomials(_fit_whitening(points, np.full(point_count, 1 / point_count))(points), degree)
        nodes = np.union1d(_select_interpolation_nodes(terms), np.array(list(cache), dtype=int))
        coefficients = np.tensordot(np.linalg.pinv(terms[nodes]), evaluate_cached(nodes), 1)  # `lstsq` is slower
        held_out = rng.choice(np.setdiff1d(np.arange(point_count), nodes), 8)
        errors = np.tensordot(terms[held_out], coefficients, 1) - evaluate_cached(held_out)
        is_inaccurate = ~(np.square(errors, out=errors).mean(axis=0).max(axis=0) < tolerance**2)
        if is_inaccurate.mean() <= _MAX_REFINED_FRACTION:
            pieces.append((columns, terms, coefficients))
            if not is_inaccurate.any():
                return partial(_evaluate_pieces, pieces)
            columns, cache = columns[is_inaccurate], {i: values[:, is_inaccurate] for i, values in cache.items()}
    return None


def _evaluate_pieces(pieces: list[tuple[np.ndarray, Matrix, Array]], points: slice, columns: np.ndarray) -> Array:
    """The first piece has every column, and each later one replaces some."""
    (_, terms, coefficients), *refinements = pieces
    values = np.tensordot(terms[points], coefficients[..., columns], 1)
    for refined_columns, terms, coefficients in refinements:
        is_refined = np.isin(columns, refined_columns)
        indices = np.searchsorted(refined_columns, columns[is_refined])
        values[..., is_refined] = np.tensordot(terms[points], coefficients[..., indices], 1)
    return values


def _select_interpolation_nodes(terms: Matrix) -> np.ndarray:
    """Select one row of `terms` for each column, so that the interpolating polynomial extrapolates little."""
    return qr(np.linalg.qr(terms)[0].T, mode="r", pivoting=True)[1][: terms.shape[1]]


def _compute_max_degree(dimension: int, max_points: int) -> int:
    return max(degree for degree in range(_MAX_DEGREE + 1) if comb(dimension + degree, degree) <= max_points)


def _fit_whitening(points: Matrix, weights: Vector) -> Callable[[Matrix], Matrix]:
    """Return a map to decorrelated, bounded coordinates, so that outliers do not dominate a polynomial."""
    mean, covariance = weights @ points, np.zeros((points.shape[1],) * 2)
    for rows in iter_chunk_slices(len(points), points.shape[1], _MAX_CHUNK_ELEMENTS):
        centred = points[rows] - mean
        covariance += (weights[rows, None] * centred).T @ centred
    variances, axes = np.linalg.eigh(covariance)
    return lambda chunk: np.arctan((chunk - mean) @ axes / np.sqrt(np.maximum(variances, 1e-20)) / 3)


def _evaluate_monomials(points: Matrix, degree: int) -> Matrix:
    z = points.T.copy()
    terms: dict[tuple[int, ...], Vector] = {(): np.ones(len(points))}
    for power in range(1, degree + 1):
        for factors in combinations_with_replacement(range(len(z)), power):
            terms[factors] = terms[factors[:-1]] * z[factors[-1]]
    return np.array(list(terms.values())).T
