"""K-means: assign each point to the nearest cluster, recompute the means, and repeat until convergence.

The algorithm needs only squared distances from points to cluster means. `Euclidean` computes them from coordinates and
`Kernelised` from a Gram matrix, so one loop implements both k-means and kernel k-means.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.linalg import eigh
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from ppl_models.utils.arrays import Matrix, Vector

type ClusterLabels = np.ndarray

MAX_LLOYD_STEPS = 1000

_SPECTRAL_SAMPLE_SIZE = 800
_AFFINITY_EXPONENT = 16  # a power of the RBF kernel is an RBF kernel: this one has a quarter of the length scale


class DistanceSpace(Protocol):
    def __len__(self) -> int: ...

    def compute_point_distances(self, indices: ClusterLabels) -> Matrix:
        """Compute the squared distances (n, m) from every point to the points at `indices`."""

    def to_means(self, labels: ClusterLabels, k: int) -> Matrix:
        """Compute the squared distances (n, k) from every point to the mean of each cluster."""


def build_averaging_matrix(labels: ClusterLabels, k: int) -> csr_array:
    """Build the (k, n) matrix whose row c is 1 / N_c at the members of cluster c, and 0 elsewhere."""
    weights = 1 / np.bincount(labels, minlength=k)[labels]
    return csr_array((weights, (labels, np.arange(len(labels)))), shape=(k, len(labels)))


def compute_squared_distances(left: Matrix, right: Matrix) -> Matrix:
    return cdist(left, right, "sqeuclidean")


@dataclass(frozen=True, eq=False)
class Euclidean:
    points: Matrix

    def __len__(self) -> int:
        return len(self.points)

    def compute_point_distances(self, indices: ClusterLabels) -> Matrix:
        return compute_squared_distances(self.points, self.points[indices])

    def to_means(self, labels: ClusterLabels, k: int) -> Matrix:
        return compute_squared_distances(self.points, build_averaging_matrix(labels, k) @ self.points)


@dataclass(frozen=True, eq=False)
class Kernelised:
    gram: Matrix

    def __len__(self) -> int:
        return len(self.gram)

    def compute_point_distances(self, indices: ClusterLabels) -> Matrix:
        diagonal = self.gram.diagonal()
        return np.maximum(diagonal[:, None] - 2 * self.gram[indices].T + diagonal[indices], 0)

    def to_means(self, labels: ClusterLabels, k: int) -> Matrix:
        """Compute k(x, x) - (2 / N_c) Σ_m k(x, x_m) + (1 / N_c²) Σ_ml k(x_m, x_l) for each point x and cluster c."""
        averaging_matrix = build_averaging_matrix(labels, k)
        mean_similarities = (averaging_matrix @ self.gram).T
        return np.maximum(
            self.gram.diagonal()[:, None] - 2 * mean_similarities + (averaging_matrix @ mean_similarities).diagonal(), 0
        )


@dataclass(frozen=True, eq=False)
class KMeansRun:
    """One run: `labels` is (steps, n), and `objectives` has the within-cluster sum of squares at each step."""

    labels: ClusterLabels
    objectives: Vector
    converged: bool


def spread_out(space: DistanceSpace, k: int, rng: np.random.Generator) -> ClusterLabels:
    """Return the indices of up to `k` seed points, selected by greedy k-means++.

    Each step draws candidates in proportion to their squared distance from the nearest seed, and keeps the one that
    most reduces the sum of those distances.
    """
    seeds = [int(rng.integers(len(space)))]
    min_distances = space.compute_point_distances(np.array(seeds))[:, 0]
    while len(seeds) < k and min_distances.any():
        candidates = rng.choice(len(space), 2 + int(np.log(k)), p=min_distances / min_distances.sum())
        candidate_distances = np.minimum(min_distances[:, None], space.compute_point_distances(candidates))
        best = candidate_distances.sum(axis=0).argmin()
        seeds.append(int(candidates[best]))
        min_distances = candidate_distances[:, best]
    return np.array(seeds)


def initialise_labels(space: DistanceSpace, k: int, rng: np.random.Generator) -> ClusterLabels:
    return assign_clusters(space.compute_point_distances(spread_out(space, k, rng)), k)


def assign_clusters(distances: Matrix, k: int) -> ClusterLabels:
    """Return the nearest cluster of each point.

    An empty cluster is assigned the point farthest from its nearest cluster, among clusters with several points.
    """
    labels = distances.argmin(axis=1)
    min_distances, sizes = distances[np.arange(len(labels)), labels], np.bincount(labels, minlength=k)
    for empty_cluster in np.flatnonzero(sizes == 0):
        farthest = np.where(sizes[labels] > 1, min_distances, -np.inf).argmax()
        sizes[labels[farthest]] -= 1
        labels[farthest], sizes[empty_cluster] = empty_cluster, 1
    return labels


def lloyd(space: DistanceSpace, labels: ClusterLabels, k: int, max_steps: int = MAX_LLOYD_STEPS) -> KMeansRun:
    """Run Lloyd's algorithm from the initial `labels`.

    It terminates because neither the assignment nor the update increases the objective, and the number of assignments
    is finite.
    """
    history, objectives, rows = [], [], np.arange(len(labels))
    for _ in range(max_steps):
        distances = space.to_means(labels, k)
        history.append(labels.astype(np.min_scalar_type(-k)))
        objectives.append(distances[rows, labels].sum())
        labels = assign_clusters(distances, k)
        # only tied points could still change cluster
        if converged := bool(distances[rows, labels].sum() >= objectives[-1]):
            break
    return KMeansRun(np.array(history), np.array(objectives), converged)


def compute_spectral_labels(space: Kernelised, k: int, rng: np.random.Generator) -> ClusterLabels:
    """Compute initial labels that follow non-convex clusters, such as rings, which k-means++ seeding seldom finds.

    This is spectral clustering of a subsample, under the normalised kernel raised to `_AFFINITY_EXPONENT`. Every other
    point takes the label of the most similar sampled point.
    """
    sample = rng.permutation(len(space))[: max(_SPECTRAL_SAMPLE_SIZE, k)]
    norms = np.sqrt(np.maximum(space.gram.diagonal(), 1e-300))
    cosines = space.gram[sample] / norms / norms[sample, None]
    affinity = cosines[:, sample].clip(1e-9, 1) ** _AFFINITY_EXPONENT
    scale = affinity.sum(axis=1) ** -0.5
    eigenvectors = eigh(scale[:, None] * affinity * scale, subset_by_index=[len(sample) - k, len(sample) - 1])[1]
    embedded = Euclidean(eigenvectors / np.maximum(np.linalg.norm(eigenvectors, axis=1, keepdims=True), 1e-300))
    labels = lloyd(embedded, initialise_labels(embedded, k, rng), k).labels[-1][cosines.argmax(axis=0)]
    return assign_clusters((labels[:, None] != np.arange(k)).astype(float), k)
