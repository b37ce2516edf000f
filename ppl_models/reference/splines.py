"""Spline bases whose weights are independent and identically distributed under the smoothing prior.

A penalty ∫ f''² is a normal prior on f. In the eigenbasis of that penalty, it is N(0, sd²) on each weight. Each basis
is scaled so that f has the variance sd², averaged over the inputs.
"""

from dataclasses import dataclass

import numpy as np
import scipy
from scipy.linalg import null_space

from ppl_models.utils.arrays import Matrix, Vector, iter_chunk_slices

_KNOTS_PER_FUNCTION = 4
_MIN_RELATIVE_EIGENVALUE = 1e-12


@dataclass(frozen=True, eq=False)
class ThinPlateBasis:
    """A thin-plate regression spline (Wood, 2003) of one or two inputs, without its unpenalised linear part.

    In one dimension it is a natural cubic spline, which is linear beyond the outer knots.
    """

    centre: Vector
    scale: Vector
    knots: Matrix
    weights: Matrix  # from [radial functions, 1, inputs] to the basis

    @property
    def size(self) -> int:
        return self.weights.shape[1]

    def __call__(self, inputs: Matrix) -> Matrix:
        values = np.empty((len(inputs), self.size))
        for rows in iter_chunk_slices(len(inputs), len(self.weights), 2**17):
            points = (inputs[rows] - self.centre) / self.scale
            values[rows] = np.hstack([_evaluate_radial(points, self.knots), _add_ones(points)]) @ self.weights
        return values


@dataclass(frozen=True, eq=False)
class PeriodicBasis:
    """A periodic cubic spline, as a Fourier series in which harmonic j has a variance proportional to j⁻⁴."""

    period: float
    size: int

    def __call__(self, inputs: Matrix) -> Matrix:
        harmonics = np.arange(1, self.size // 2 + 1)
        angles = 2 * np.pi * (inputs % self.period / self.period) * harmonics
        sds = harmonics**-2.0 / np.linalg.norm(harmonics**-2.0)
        return np.hstack([np.cos(angles) * sds, np.sin(angles) * sds])


def build_thin_plate_basis(inputs: Matrix, size: int) -> ThinPlateBasis:
    """Return a basis of up to `size` functions, which are orthogonal to the linear functions on `inputs`."""
    centre, scale = inputs.mean(axis=0), inputs.std(axis=0)
    points = (inputs - centre) / scale
    knots = _select_knots(np.unique(points, axis=0), _KNOTS_PER_FUNCTION * size)
    constrained = null_space(_add_ones(knots).T)  # radial weights must be orthogonal to the linear functions
    eigenvalues, eigenvectors = np.linalg.eigh(constrained.T @ _evaluate_radial(knots, knots) @ constrained)
    indices = np.flatnonzero(eigenvalues > _MIN_RELATIVE_EIGENVALUE * eigenvalues.max(initial=0))[::-1][:size]
    radial_weights = constrained @ eigenvectors[:, indices] / np.sqrt(eigenvalues[indices])
    values = _evaluate_radial(points, knots) @ radial_weights
    linear_weights = np.linalg.lstsq(_add_ones(points), values)[0]
    total_sd = np.linalg.norm(values - _add_ones(points) @ linear_weights) / np.sqrt(len(points))
    return ThinPlateBasis(centre, scale, knots, np.vstack([radial_weights, -linear_weights]) / (total_sd or 1))


def _select_knots(points: Matrix, count: int) -> Matrix:
    """Select up to `count` of the distinct, sorted `points`: half by rank, and then each farthest from the others."""
    if len(points) <= count:
        return points
    knots = list(points[np.linspace(0, len(points) - 1, count // 2).astype(int)])
    distances = scipy.spatial.distance.cdist(points, knots).min(axis=1)
    while len(knots) < count:
        knots.append(points[distances.argmax()])
        distances = np.minimum(distances, scipy.spatial.distance.cdist(points, knots[-1:])[:, 0])
    return np.array(knots)


def _evaluate_radial(points: Matrix, knots: Matrix) -> Matrix:
    """Return r³ in one dimension, and r² log r in two."""
    distances = scipy.spatial.distance.cdist(points, knots)
    return np.square(distances) * (distances if points.shape[1] == 1 else np.log(np.maximum(distances, 1e-150)))


def _add_ones(points: Matrix) -> Matrix:
    return np.column_stack([np.ones(len(points)), points])
