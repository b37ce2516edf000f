"""GP predictions, averaged over a small weighted set of hyperparameter values that represents their posterior."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from math import comb
from typing import NamedTuple

import numpy as np

from ppl_models.core.prediction import Prediction
from ppl_models.core.predictive_mixture import PredictiveMixture
from ppl_models.kernels.covariance import CovarianceFunction
from ppl_models.models.gp.conditioning import ConditionalPosterior, condition_process
from ppl_models.models.gp.process import MAX_PARALLEL_SIZE, GaussianProcess
from ppl_models.reference.caratheodory_reduction import reduce_weighted_points, resample_systematically
from ppl_models.utils.arrays import Matrix, Vector, check_allocation_size, iter_chunk_slices
from ppl_models.utils.seeds import derive_seed
from ppl_models.utils.threads import limit_blas_threads, map_in_parallel

_MAX_CACHED_ELEMENTS = 2**22  # total size of the factorisations cached for later chunks of rows and later calls


class DrawSeeds(NamedTuple):
    hyperparameters: int  # shared by all predictions of a fit, so that draw i always uses the same component
    noise: int  # for the function given the hyperparameters, and for the observation noise


@dataclass(frozen=True, eq=False, repr=False)
class GPPrediction(Prediction):
    _compute_parts: Callable[[], Mapping[str, Prediction]]

    @cached_property
    def parts(self) -> Mapping[str, Prediction]:
        """The noise-free posterior of each term of an additive kernel, by name.

        The terms' means and the GP's prior `mean` sum to this prediction's mean.
        """
        return {name: replace(part, _plot_function=self._plot_function) for name, part in self._compute_parts().items()}


@dataclass(frozen=True, eq=False)
class GPPosteriorMixture:
    """The function's posterior as a mixture, in which `get_component(i)` has weight `weights[i]`."""

    process: GaussianProcess
    weights: Vector
    get_component: Callable[[int], ConditionalPosterior]
    noise_variance: Vector

    @classmethod
    def from_hyperparameters(cls, process: GaussianProcess, values: Matrix, weights: Vector) -> GPPosteriorMixture:
        """Build the mixture from the rows of hyperparameters in `values`, which have the given `weights`.

        Larger data sets get fewer components: each costs more, and the hyperparameters' posterior is narrower.
        """
        row_count = len(process.y)
        max_count = 165 if row_count <= 100 else 84 if row_count <= 300 else 35 if row_count <= 1000 else 20
        max_count = max(max_count, min(comb(values.shape[1] + 2, 2), 120))
        with limit_blas_threads():
            log_values = np.maximum(values, 1e-300)
            selected_indices, weights = reduce_weighted_points(np.log(log_values, out=log_values), weights, max_count)
        points = [process.unflatten_values(values[i]) for i in selected_indices]
        memoise = lru_cache(
            None if len(points) * process.matrix_order**2 <= _MAX_CACHED_ELEMENTS or len(points) == 1 else 0
        )
        noise_variances = np.array([process.compute_noise_variance(point) for point in points])
        return cls(process, weights, memoise(lambda i: condition_process(process, points[i])), noise_variances)

    def compute_component_moments(self, covariance: CovarianceFunction, inputs: Matrix) -> tuple[Matrix, Matrix]:
        means, variances = np.empty((2, len(self.weights), len(inputs)))
        matrix_order = self.process.matrix_order

        def fill_moments(i: int) -> None:
            component = self.get_component(i)
            for rows in iter_chunk_slices(len(inputs), matrix_order, max(2**16, 256 * matrix_order)):
                means[i, rows], variances[i, rows] = component.compute_moments(covariance, inputs[rows])

        self.visit_components(fill_moments)
        return means, variances

    def visit_components(self, callback: Callable[[int], None]) -> None:
        """Call `callback` with each component's index, in parallel if each core can hold a factorisation."""
        if len(self.weights) > 1 and self.process.matrix_order <= MAX_PARALLEL_SIZE:
            with limit_blas_threads():
                map_in_parallel(callback, range(len(self.weights)))
        else:
            for i in range(len(self.weights)):
                callback(i)

    def assign_components(self, draw_count: int, seeds: DrawSeeds) -> np.ndarray:
        """Return the index of each draw's component."""
        rng = np.random.default_rng(seeds.hyperparameters)
        return rng.permutation(resample_systematically(self.weights, draw_count))

    def predict(self, inputs: Matrix, draw_count: int, seeds: DrawSeeds) -> GPPrediction:
        def compute_parts() -> dict[str, Prediction]:
            noise_free = replace(self, noise_variance=np.zeros_like(self.noise_variance))
            return {
                name: noise_free._predict_part(
                    covariance, 0.0, inputs, draw_count, seeds._replace(noise=derive_seed(seeds.noise, [index]))
                )
                for index, (name, covariance) in enumerate(self.process.covariance.named_terms.items())
            }

        prediction = self._predict_part(self.process.covariance, self.process.mean, inputs, draw_count, seeds)
        return GPPrediction(**vars(prediction), _compute_parts=compute_parts)

    def _predict_part(
        self, covariance: CovarianceFunction, prior_mean: float, inputs: Matrix, draw_count: int, seeds: DrawSeeds
    ) -> Prediction:
        @lru_cache(1)
        def compute_chunk_moments(start: int, stop: int) -> tuple[Matrix, Matrix]:
            means, variances = self.compute_component_moments(covariance, inputs[start:stop])
            return means + prior_mean, variances

        def draw_samples(latent: bool) -> Matrix:
            check_allocation_size(draw_count * len(inputs), "The draws", "Predict fewer rows at a time.", copies=3)
            rng, result = np.random.default_rng(seeds.noise), np.empty((draw_count, len(inputs)))
            labels = self.assign_components(draw_count, seeds)
            for i in np.unique(labels):
                result[labels == i] = prior_mean + self.get_component(int(i)).draw_functions(
                    covariance, inputs, (labels == i).sum(), rng
                )
            for rows in () if latent else iter_chunk_slices(draw_count, len(inputs)):
                result[rows] = rng.normal(result[rows], np.sqrt(self.noise_variance[labels[rows], None]))
            return result

        mean, variance = np.empty((2, len(inputs)))
        for rows in iter_chunk_slices(len(inputs), len(self.weights)):
            means, variances = compute_chunk_moments(rows.start, rows.stop)
            mean[rows] = means[0] + self.weights @ (means - means[0])
            variance[rows] = self.weights @ (variances + np.square(means - mean[rows]))
        mixture = PredictiveMixture(
            self.weights, lambda rows: compute_chunk_moments(rows.start, rows.stop), self.noise_variance, len(inputs)
        )
        sd = np.sqrt(variance + self.weights @ self.noise_variance)
        return Prediction(
            mean, sd, np.sqrt(variance), mixture.compute_quantiles, draw_samples, mixture.compute_log_density
        )
