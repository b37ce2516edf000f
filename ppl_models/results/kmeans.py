"""K-means and kernel k-means, with every iteration recorded for teaching."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ppl_models.data.frames import fill_masked, validate_index_alignment
from ppl_models.data.points import ClusteringData, read_points, validate_cluster_count, validate_count
from ppl_models.limits import MAX_KERNEL_KMEANS_ROWS, MAX_KMEANS_DISTANCES
from ppl_models.reference.kmeans import (
    ClusterLabels,
    DistanceSpace,
    Euclidean,
    Kernelised,
    KMeansRun,
    assign_clusters,
    build_averaging_matrix,
    compute_spectral_labels,
    compute_squared_distances,
    initialise_labels,
    lloyd,
    spread_out,
)
from ppl_models.utils.arrays import Matrix, Vector, check_allocation_size, iter_chunk_slices
from ppl_models.utils.display import TableReprMixin
from ppl_models.utils.errors import VerdictWarning
from ppl_models.utils.pickling import CloudpickleMixin
from ppl_models.utils.threads import limit_blas_threads

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_LENGTH_SCALE_MULTIPLIERS = (0.7, 0.5, 0.35)  # applied to the default value of an unspecified length scale
_AGREEMENT_THRESHOLD = 0.98
_SUBSAMPLE_HINT = "Cluster a sample, and `predict` the rest."


@dataclass(frozen=True, eq=False, repr=False)
class Clustering(TableReprMixin, CloudpickleMixin):
    """The best of several runs. `step_labels` (steps, rows) and `step_objectives` record each of its iterations."""

    points: ClusteringData
    step_labels: ClusterLabels
    step_objectives: Vector
    restart_objectives: Vector
    _distance_function: Callable[[Matrix], Matrix]

    @property
    def labels(self) -> ClusterLabels:
        """The cluster of each row, from 0 to k - 1."""
        return self.step_labels[-1].astype(int)

    @property
    def objective(self) -> float:
        """The sum of squared distances from the rows to their cluster means, in the kernel's feature space if any."""
        return float(self.step_objectives[-1])

    @property
    def dropped_rows(self) -> tuple[Any, ...]:
        """The index labels of the rows that `missing="drop"` removed."""
        return self.points.dropped_rows

    @property
    def notes(self) -> tuple[str, ...]:
        """Messages about how ambiguous columns were interpreted."""
        return self.points.notes

    @property
    def table(self) -> pd.DataFrame:
        """A row for each cluster: its size, and the mean of each column."""
        sizes = np.bincount(self.labels)
        table = pd.DataFrame(
            _compute_cluster_means(self.points.values, self.labels), columns=list(self.points.column_names)
        )
        table.insert(0, "size", sizes, allow_duplicates=True)
        return table.rename_axis("cluster")

    def predict(self, X_new: Any = None) -> ClusterLabels:
        """Return the nearest cluster to each row of `X_new` or, by default, to each training row."""
        values = self.points.encode_rows(X_new)
        labels = np.empty(len(values), dtype=int)
        for rows in iter_chunk_slices(len(values), self._get_elements_per_row()):
            labels[rows] = self._distance_function(values[rows]).argmin(axis=1)
        return labels

    def plot(self) -> Figure:
        """Plot the clusters at selected iterations, and the objective at every iteration."""
        from ppl_models.plots.clusters import plot_kmeans_steps

        compute_centres = (
            None if isinstance(self, KernelKMeans) else partial(_compute_cluster_means, self.points.values)
        )
        return plot_kmeans_steps(self.points.input_frame, self.step_labels, self.step_objectives, compute_centres)

    def _get_elements_per_row(self) -> int:
        return self.points.values.size


class KMeans(Clustering):
    """A k-means result, in which each row belongs to the nearest of `centres`.

    `step_labels` and `step_objectives` record the best run, and `restart_objectives` has each run's final objective.
    """

    @property
    def centres(self) -> Matrix:
        """The mean of each cluster, as (k, columns)."""
        return _compute_cluster_means(self.points.values, self.labels)

    def _get_elements_per_row(self) -> int:
        return int(self.step_labels[-1].max()) + 1


class KernelKMeans(Clustering):
    """A kernel k-means result. It is like `KMeans`, but the means are in feature space, so it has no `centres`."""


def kmeans(
    X: Any, k: int, *, start: Any = None, restarts: int = 10, seed: int | None = None, missing: str = "error"
) -> KMeans:
    """Split rows into `k` clusters that minimise the sum of squared Euclidean distances to their means.

    Args:
        X: an array or a table of numbers. The columns are not rescaled, so give them comparable units.
        k: the number of clusters.
        start: k initial centres, or an initial cluster (0 to k - 1) for each row. If given, there is only one run.
        restarts: the number of runs, each with its own k-means++ initialisation. The best run is returned.
        seed: the same seed gives the same clusters.
        missing: "error", or "drop" to remove incomplete rows.
    """
    points, k, restarts, rng = _validate_arguments(X, k, restarts, seed, missing)
    space = Euclidean(points.values - points.values.mean(axis=0))
    initial_labellings: Iterable[ClusterLabels]
    if start is None:
        initial_labellings = (initialise_labels(space, k, rng) for _ in range(restarts))
    else:
        initial_labellings = [
            _parse_initial_labels(start, points, k, partial(compute_squared_distances, points.values))
        ]
    run, objectives = _find_best_run(space, initial_labellings, k)
    compute_distances = partial(compute_squared_distances, right=_compute_cluster_means(points.values, run.labels[-1]))
    return KMeans(points, run.labels, run.objectives, objectives, compute_distances)


def kernel_kmeans(
    X: Any,
    k: int,
    *,
    kernel: Any = None,
    start: Any = None,
    restarts: int = 10,
    seed: int | None = None,
    missing: str = "error",
) -> KernelKMeans:
    """Run exact k-means in a kernel's feature space, for up to 10,000 rows. The other arguments are as in `kmeans`.

    Args:
        kernel: any of `ppl.kernels`, by default `RBF()`. An unspecified length scale is chosen from the data.
            With `Linear()`, and the same seed or start, the result is that of `kmeans`.
    """
    # Imported here because they load PyMC, which is slow and which `kmeans` does not need.
    from ppl_models.kernels import Linear
    from ppl_models.kernels.defaults import resolve_kernel

    points, k, restarts, rng = _validate_arguments(X, k, restarts, seed, missing)
    if len(points.values) > MAX_KERNEL_KMEANS_ROWS:
        raise ValueError(
            f"Kernel k-means stores the full kernel matrix, with no approximation, so it accepts up to "
            f"{MAX_KERNEL_KMEANS_ROWS:,} rows; there are {len(points.values):,}. {_SUBSAMPLE_HINT}"
        )
    check_allocation_size(len(points.values) ** 2, "The kernel matrix", _SUBSAMPLE_HINT, copies=2)
    origin: Any = 0.0
    # A linear kernel's distances are Euclidean, so centring the inputs only reduces rounding error.
    if is_linear := isinstance(kernel, Linear):
        kernel = replace(kernel, amplitude=1.0) if kernel.amplitude is None else kernel
        origin = points.values.mean(axis=0)
    values = points.values - origin
    covariance = resolve_kernel(kernel, values, points.column_names)
    length_scale_names = [name for name in covariance.parameters if "length_scale" in name]

    def fit_at_length_scale(
        multiplier: float, spectral_labels: ClusterLabels | None
    ) -> tuple[KernelKMeans, ClusterLabels | None]:
        point = {
            name: value * (multiplier if name in length_scale_names else 1)
            for name, value in covariance.typical_values.items()
        }

        def compute_gram(new_rows: Matrix) -> Matrix:
            return covariance.build_gram_matrix(point, new_rows - origin, values)

        # Squared distances minus k(x, x), which is the same for every centre.
        def compute_centre_distances(centres: Matrix) -> Matrix:
            return covariance.compute_gram_diagonal(point, centres - origin) - 2 * compute_gram(centres).T

        space = _build_kernel_space(compute_gram, points.values)
        if start is not None:
            initial_labellings = [_parse_initial_labels(start, points, k, compute_centre_distances)]
            return _fit_kernel_kmeans(points, space, compute_gram, initial_labellings, k), None
        initial_labellings = [initialise_labels(space, k, rng) for _ in range(restarts)]
        if not is_linear and k > 1:
            initial_labellings.append(
                spectral_labels := compute_spectral_labels(space, k, rng)
                if spectral_labels is None
                else spectral_labels
            )
        return _fit_kernel_kmeans(points, space, compute_gram, initial_labellings, k), spectral_labels

    with limit_blas_threads():
        default_result, spectral_labels = fit_at_length_scale(1.0, None)
        if spectral_labels is None or not length_scale_names:
            return default_result
        # Return the largest length scale whose best clustering agrees with the spectral clustering (the connected
        # groups of near neighbours), or the default length scale if none does.
        results = chain(
            [default_result],
            (fit_at_length_scale(multiplier, spectral_labels)[0] for multiplier in _LENGTH_SCALE_MULTIPLIERS),
        )
        return next(
            (
                result
                for result in results
                if _compute_label_agreement(result.labels, spectral_labels) > _AGREEMENT_THRESHOLD
            ),
            default_result,
        )


def _validate_arguments(
    X: Any, k: Any, restarts: Any, seed: Any, missing: str
) -> tuple[ClusteringData, int, int, np.random.Generator]:
    points = read_points(X, missing)
    distance_count = len(points.values) * min(validate_count("k", k), len(points.values))
    if distance_count > MAX_KMEANS_DISTANCES:
        raise ValueError(f"Rows × k exceeds the limit of {MAX_KMEANS_DISTANCES:,}. {_SUBSAMPLE_HINT}")
    check_allocation_size(distance_count, "The distances from each row to each centre", _SUBSAMPLE_HINT, copies=3)
    rng = np.random.default_rng(None if seed is None else validate_count("seed", seed, minimum=0))
    return points, validate_cluster_count("k", k, points.values), validate_count("restarts", restarts), rng


def _parse_initial_labels(
    start: Any, points: ClusteringData, k: int, compute_distances: Callable[[Matrix], Matrix]
) -> ClusterLabels:
    start_array, (row_count, column_count) = np.asarray(fill_masked(start)), points.values.shape
    if start_array.shape == (row_count,) and start_array.dtype.kind in "iub" and np.isin(start_array, range(k)).all():
        validate_index_alignment({"X": points.input_frame, "start": start})
        return assign_clusters((start_array[:, None] != np.arange(k)).astype(float), k)
    if start_array.ndim and len(start_array) == k and (start_array.ndim == 2 or column_count == 1):
        return assign_clusters(compute_distances(points.encode_rows(start)), k)
    raise ValueError(
        f"`start` has shape {start_array.shape}. Pass {k} centres, as ({k}, {column_count}), or an integer from 0 to "
        f"{k - 1} for each of the {row_count:,} rows."
    )


def _find_best_run(
    space: DistanceSpace, initial_labellings: Iterable[ClusterLabels], k: int
) -> tuple[KMeansRun, Vector]:
    """Return the first run to reach the lowest objective, up to rounding error, and every run's final objective."""
    best_run, objectives = None, []
    for labels in initial_labellings:
        run = lloyd(space, labels, k)
        objectives.append(run.objectives[-1])
        if best_run is None or objectives[-1] < best_run.objectives[-1] * (1 - 1e-10):
            best_run = run
    assert best_run is not None
    if not best_run.converged:
        warnings.warn(f"K-means did not converge in {len(best_run.labels):,} steps.", VerdictWarning, 3)
    return best_run, np.array(objectives)


def _build_kernel_space(compute_gram: Callable[[Matrix], Matrix], values: Matrix) -> Kernelised:
    matrix = np.empty((len(values), len(values)))
    for rows in iter_chunk_slices(len(values), values.size):
        with np.errstate(over="ignore", invalid="ignore"):
            matrix[rows] = compute_gram(values[rows])
        if not np.isfinite(matrix[rows]).all():
            raise ValueError("The kernel overflows on these rows. Use smaller units, or a lower degree.")
    return Kernelised(matrix)


def _fit_kernel_kmeans(
    points: ClusteringData,
    space: Kernelised,
    compute_gram: Callable[[Matrix], Matrix],
    initial_labellings: list[ClusterLabels],
    k: int,
) -> KernelKMeans:
    if (distinct_count := len(spread_out(space, k, np.random.default_rng(0)))) < k:
        raise ValueError(
            f"`k` is {k}, but there are only {distinct_count} distinct points in the kernel's feature space. Lower `k`."
        )
    run, objectives = _find_best_run(space, initial_labellings, k)
    averaging_matrix = build_averaging_matrix(run.labels[-1], k)
    squared_mean_norms = (averaging_matrix @ (averaging_matrix @ space.gram).T).diagonal()
    return KernelKMeans(
        points,
        run.labels,
        run.objectives,
        objectives,
        lambda new_rows: squared_mean_norms - 2 * (averaging_matrix @ compute_gram(new_rows).T).T,
    )


def _compute_cluster_means(values: Matrix, labels: ClusterLabels) -> Matrix:
    return build_averaging_matrix(labels, int(labels.max()) + 1) @ values


def _compute_label_agreement(labels: ClusterLabels, other_labels: ClusterLabels) -> float:
    """Compute the fraction of rows on which two clusterings agree, ignoring how the clusters are numbered."""
    contingency_table = pd.crosstab(labels, other_labels).to_numpy()
    return float(min(contingency_table.max(axis=0).sum(), contingency_table.max(axis=1).sum()) / len(labels))
