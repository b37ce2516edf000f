"""The posterior predictive distribution of an observed variable, at its training rows or at new ones."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp

from ppl_models.core.prediction import ClassPrediction, Prediction
from ppl_models.models.common.class_draws import build_class_prediction
from ppl_models.results.pymc_model.row_graph import RowGraph, RowValues
from ppl_models.results.pymc_model.rows import ObservedRows
from ppl_models.utils.arrays import (
    Array,
    Matrix,
    Vector,
    check_allocation_size,
    compute_draw_quantiles,
    count_draws,
    thin_draws,
)
from ppl_models.utils.seeds import derive_seed


@dataclass(frozen=True, eq=False)
class RowPredictor:
    """Predicts `values`. A variable with several entries in a row has a row of results for each entry.

    If `is_fitted`, they are the training rows. `selection` then restricts the results to those rows.
    """

    rows: ObservedRows
    graph: RowGraph
    values: RowValues
    seed: int
    is_fitted: bool
    selection: np.ndarray | None = None

    @property
    def _row_size(self) -> int:
        return self.rows.observed.size // self.rows.row_count

    @property
    def _size(self) -> int:
        return self._row_size * (self.values.row_count if self.selection is None else len(self.selection))

    def iter_chunks(self, compute: Callable[[RowValues, int, slice], Array]) -> Iterator[tuple[slice, Array]]:
        """Yield slices of the results, with the (draws, results, ...) that `compute` returns for them."""
        for rows, values in self.rows.iter_row_chunks(self.values, is_fitted=self.is_fitted):
            check_allocation_size(
                count_draws(values.draws) * values.row_count * self._row_size,
                "Draws × rows",
                "Lower `draws`.",
                copies=4,
            )
            results = slice(rows.start * self._row_size, rows.stop * self._row_size)
            try:
                draws = compute(values, derive_seed(self.seed, [rows.start]), results)
            except IndexError as error:
                raise ValueError(
                    f"An index in the new values is out of range: {str(error).splitlines()[0]}. Use the groups that "
                    "the model was fitted on."
                ) from None
            except NotImplementedError:
                raise ValueError(
                    f"{self.rows.name!r} cannot be simulated. Give its pm.CustomDist a `dist` or `random` function."
                ) from None
            if self.selection is None:
                yield results, draws.reshape(len(draws), -1, *draws.shape[1 + self.rows.observed.ndim :])
            else:
                yield slice(None), draws[:, self.selection]

    def iter_means(self) -> Iterator[tuple[slice, Matrix]]:
        return self.iter_chunks(lambda values, seed, _: self.graph.compute_means(values, seed))

    def iter_outcomes(self) -> Iterator[tuple[slice, Matrix]]:
        return self.iter_chunks(lambda values, seed, _: self.graph.sample_outcomes(values, seed)[:, 0])

    def iter_noise_variances(self, count: int) -> Iterator[tuple[slice, Matrix]]:
        """Estimate each row's variance at each draw, from `count` replicates."""

        def compute_variances(values: RowValues, seed: int, _: slice) -> Array:
            return self.graph.sample_outcomes(values, seed, count).var(axis=1, ddof=1)

        return self.iter_chunks(compute_variances)

    def iter_probabilities(self, class_count: int) -> Iterator[tuple[slice, Array]]:
        return self.iter_chunks(
            lambda values, seed, _: self.graph.compute_class_probabilities(values, class_count, seed)
        )

    def predict_classes(self, classes: tuple[int, ...]) -> ClassPrediction:
        proba = np.concatenate([draws.mean(axis=0) for _, draws in self.iter_probabilities(len(classes))])
        draw_count = count_draws(self.values.draws)

        def iter_draw_chunks(stride: int) -> Iterator[tuple[slice, Array]]:
            values = replace(self.values, draws=thin_draws(self.values.draws, stride))
            return replace(self, values=values).iter_probabilities(len(classes))

        return build_class_prediction(proba, classes, draw_count, iter_draw_chunks)

    def predict_numbers(self) -> Prediction:
        mean, latent_sd = np.hstack([[draws.mean(axis=0), draws.std(axis=0)] for _, draws in self.iter_means()])
        sd = np.concatenate(
            [np.sqrt(np.square(draws - mean[rows]).mean(axis=0)) for rows, draws in self.iter_outcomes()]
        )
        return Prediction(mean, sd, latent_sd, self._compute_quantiles, self.collect_draws, self._compute_log_density)

    def _compute_quantiles(self, probabilities: Vector, latent: bool) -> Matrix:
        chunks = self.iter_means() if latent else self.iter_outcomes()
        quantiles = np.hstack([compute_draw_quantiles(draws, probabilities) for _, draws in chunks])
        return quantiles if latent or self.graph.variable.dtype.startswith("float") else quantiles.round()

    def collect_draws(self, latent: bool) -> Matrix:
        draw_count = count_draws(self.values.draws)
        check_allocation_size(draw_count * self._size, "The draws", "Predict fewer rows at a time.")
        result = np.empty((draw_count, self._size))
        for rows, draws in self.iter_means() if latent else self.iter_outcomes():
            result[:, rows] = draws
        return result

    def _compute_log_density(self, y: Vector) -> Vector:
        variable = self.graph.variable
        if getattr(variable.owner.op, "ndim_supp", 0):
            raise ValueError(f"{self.rows.name!r} is multivariate, so one entry has no density. Use `fit.loo()`.")
        if not variable.dtype.startswith("float") and (y != y.round()).any():
            raise ValueError(f"{self.rows.name!r} is discrete, so `y` must hold whole numbers.")
        if self.selection is not None:
            selected_y, y = y, self.rows.observed.astype(float)
            y[self.selection] = selected_y
        chunks = self.iter_chunks(lambda values, seed, rows: self.graph.compute_log_densities(values, y[rows], seed))
        return np.concatenate([logsumexp(terms, axis=0) - np.log(len(terms)) for _, terms in chunks])
