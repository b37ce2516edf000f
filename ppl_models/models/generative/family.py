"""The Bayes classifier family: p(class, row) = class weight × the class-conditional density of each feature block."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy.special import log_softmax, logsumexp, softmax

from ppl_models.core.family import Family
from ppl_models.core.posterior import ClosedForm, Draws, PosteriorState
from ppl_models.core.prediction import ClassPrediction
from ppl_models.data.mixed_table import MixedData
from ppl_models.models.common.class_draws import build_class_prediction
from ppl_models.models.common.class_statistics import ClassStatistics
from ppl_models.models.common.data_variables import add_data_variable
from ppl_models.models.generative.block import FeatureBlock
from ppl_models.models.generative.gaussian import FullGaussianBlock, GaussianBlock
from ppl_models.models.generative.weights import ClassWeights
from ppl_models.utils.arrays import (
    Array,
    Matrix,
    Vector,
    check_allocation_size,
    compute_softmax,
    count_draws,
    iter_chunk_slices,
    sample_class_codes,
    thin_draws,
)


@dataclass(eq=False, repr=False)
class BayesClassifierFamily(Family):
    """`temperature` divides each row's log density in the class probabilities, but not in the parameter posterior."""

    name: str
    data: MixedData
    weights: ClassWeights
    blocks: list[FeatureBlock]
    notes: tuple[str, ...] = ()
    temperature: float = 1.0

    variables = ("weights", "means", "variances", "covariances", "probabilities", "rates", "level_probabilities")
    observed_name = "y"
    plot_module_name = "classification"
    check_remedy = (
        "Model the classes directly, with ppl.logistic_regression and smooths s(x), or ppl.gp_classification."
    )

    def __post_init__(self) -> None:
        self.observed, self.classes = self.data.labels.codes, self.data.labels.classes
        self.outcome_label, self.dropped_rows = self.data.target_name, self.data.dropped_rows
        self.is_log_concave = not any(isinstance(block, GaussianBlock) for block in self.blocks)

    def get_training_inputs(self) -> pd.DataFrame:
        return self.data.input_frame

    @cached_property
    def coords(self) -> dict[str, Any]:
        return {"class": self.classes} | {dim: names for block in self.blocks for dim, names in block.coords.items()}

    def build_graph(self) -> None:
        pm.modelcontext(None).add_coords(self.coords)
        y = add_data_variable("y_data", self.observed, ("obs",), np.int32)
        pm.Categorical("y", self.weights.add_variable(self.weights.prior_values), observed=y, dims="obs")
        for block in self.blocks:
            block.build_graph(y)

    def build_optimized_graph(self) -> None:
        pm.modelcontext(None).add_coords(self.coords)
        for factor in self._independent_factors:
            factor.build_optimized_graph()

    def get_initial_values(self) -> dict[str, tuple[Array, Array | float]]:
        return {
            name: initial_value
            for factor in self._independent_factors
            for name, initial_value in factor.get_initial_values().items()
        }

    def replace_observed(self, observed: Mapping[str, np.ndarray]) -> BayesClassifierFamily:
        """Return a copy with the `observed` data, whose features must have been drawn for its labels.

        `get_training_inputs()` still returns the original table.
        """
        codes = np.array(observed["y"], dtype=self.observed.dtype)
        counts = np.bincount(codes, minlength=len(self.weights.prior_values)).astype(float)
        return replace(
            self,
            data=replace(self.data, labels=replace(self.data.labels, codes=codes)),
            weights=replace(self.weights, class_counts=counts),
            blocks=[block.replace_observed(observed, codes) for block in self.blocks],
        )

    def compute_closed_form(self) -> ClosedForm:
        moments = {
            name: entry for factor in self._independent_factors for name, entry in factor.compute_moments().items()
        }
        used_dims = {dim for dims, *_ in moments.values() for dim in dims}
        coords = {dim: pd.Index(self.coords[dim], tupleize_cols=False) for dim in self.coords if dim in used_dims}
        mean, sd = (xr.Dataset({name: (entry[0], entry[j]) for name, entry in moments.items()}, coords) for j in (1, 2))

        def sample_posterior(draw_count: int, rng: np.random.Generator) -> Draws:
            return {
                name: values
                for factor in self._independent_factors
                for name, values in factor.sample_posterior(draw_count, rng).items()
            }

        return ClosedForm(
            mean,
            sd,
            float(sum(factor.compute_log_evidence() for factor in self._independent_factors)),
            True,
            0.0,
            sample_posterior,
        )

    def predict(self, state: PosteriorState, new_rows: Any) -> ClassPrediction:
        """Apply Bayes' rule to the posterior predictive density of each class."""
        values = self._training_values if new_rows is None else self._encode_new_rows(new_rows)
        shape = len(values[0]), len(self.weights.prior_values)
        check_allocation_size(shape[0] * shape[1], "Rows × classes", "Predict fewer rows at a time.", copies=3)
        log_joint = np.empty(shape)
        if state.is_exact:
            for rows in self._iter_row_chunks(len(log_joint)):
                terms = (
                    block.compute_log_predictive(block_values[rows])
                    for block, block_values in zip(self.blocks, values, strict=True)
                )
                log_joint[rows] = self.weights.log_predictive + sum(terms) / self.temperature
        else:
            log_weights = logsumexp(self.weights.compute_log_weights(state.draws), axis=0)
            for rows, draw_log_joints in self._iter_log_joints(state.draws, values, is_tempered=False):
                # As in the exact case, temper the posterior predictive density, not the density of each draw.
                log_densities = logsumexp(draw_log_joints, axis=2) - log_weights
                log_joint[rows] = log_weights + log_densities / self.temperature

        def iter_draw_chunks(stride: int) -> Iterator[tuple[slice, Array]]:
            for rows, draw_log_joints in self._iter_log_joints(thin_draws(state.draws, stride), values):
                yield rows, compute_softmax(draw_log_joints, axis=1).transpose(2, 0, 1)

        proba, classes = softmax(log_joint, axis=1), self.data.labels.classes
        return build_class_prediction(proba, classes, count_draws(state.draws), iter_draw_chunks)

    def compute_log_likelihood(self, draws: Draws, rows: slice) -> Matrix:
        """Compute log p(label | features, draw), as for a logistic regression."""
        codes = self.observed[rows]
        result = np.empty((count_draws(draws), len(codes)))
        for chunk, log_joint in self._iter_log_joints(
            draws, [block_values[rows] for block_values in self._training_values]
        ):
            result[:, chunk] = log_softmax(log_joint, axis=1)[np.arange(len(log_joint)), codes[chunk]].T
        return result

    def compute_exact_loo(self) -> Vector:
        """Compute log p(label | its features, the other rows) in closed form."""
        result = np.empty(len(self.observed))
        for rows in self._iter_row_chunks(len(result)):
            codes = self.data.labels.codes[rows]
            true_class_index = np.arange(len(codes)), codes
            log_joint = np.tile(self.weights.log_predictive, (len(codes), 1))
            log_joint[true_class_index] = self.weights.loo_log_predictive[codes]
            log_joint += sum(block.compute_loo_log_density(rows) for block in self.blocks) / self.temperature
            result[rows] = log_softmax(log_joint, axis=1)[true_class_index]
        return result

    def simulate_observed(self, draws: Draws, rng: np.random.Generator) -> Matrix:
        """Simulate new labels for the training features."""
        return self._sample_labels(draws, rng, np.zeros(len(self.weights.prior_values)))

    def simulate_replicates(self, draws: Draws, rng: np.random.Generator) -> Matrix:
        """Simulate labels with the class frequencies of the training rows.

        Fixed class weights describe future rows, whereas the training rows were sampled with their own class
        frequencies.
        """
        weights = self.weights
        return self._sample_labels(draws, rng, weights.is_fixed * np.log(weights.class_counts / weights.prior_values))

    def compute_test_statistics(self, data: Array) -> dict[str, Vector]:
        return self._class_statistics(data)

    @cached_property
    def _class_statistics(self) -> ClassStatistics:
        return ClassStatistics(self.get_training_inputs(), self.observed)

    @property
    def _independent_factors(self) -> list[ClassWeights | FeatureBlock]:
        return [self.weights, *self.blocks]

    @property
    def _training_values(self) -> list[Matrix]:
        return [block.values for block in self.blocks]

    def _iter_row_chunks(self, row_count: int) -> Iterator[slice]:
        return iter_chunk_slices(
            row_count, sum(len(block.columns) for block in self.blocks) * len(self.weights.prior_values)
        )

    def _encode_new_rows(self, new_rows: Any) -> list[Matrix]:
        encoded = self.data.schema.encode_rows(new_rows)
        values = [encoded[:, block.column_indices] for block in self.blocks]
        for block, block_values in zip(self.blocks, values, strict=True):
            if isinstance(block, FullGaussianBlock) and np.isnan(block_values).any():
                row, column = np.argwhere(np.isnan(block_values))[0]
                raise ValueError(
                    f"Column {block.columns[column].name!r} has a missing value in the row at position {row}. "
                    "Fill it in, or use ppl.naive_bayes, which marginalises out missing values."
                )
        return values

    def _iter_log_joints(
        self, draws: Draws, values: list[Matrix], *, is_tempered: bool = True
    ) -> Iterator[tuple[slice, Array]]:
        """Yield log p(class, row | draw), up to a constant per row, as (rows, classes, draws), in chunks of rows."""
        draw_count, class_count = count_draws(draws), len(self.weights.prior_values)
        temperature = self.temperature if is_tempered else 1.0
        natural_parameters = [
            block.compute_natural_parameters(draws).T.reshape(-1, class_count * draw_count) / temperature
            for block in self.blocks
        ]
        log_weights = self.weights.compute_log_weights(draws).T
        for rows in iter_chunk_slices(
            len(values[0]), max(class_count * draw_count, *map(len, natural_parameters)), 2**18
        ):
            block_terms = zip(self.blocks, values, natural_parameters, strict=True)
            total = sum(
                block.compute_sufficient_statistics(block_values[rows]) @ eta
                for block, block_values, eta in block_terms
            )
            yield rows, np.reshape(total, (-1, class_count, draw_count)) + log_weights

    def _sample_labels(self, draws: Draws, rng: np.random.Generator, log_weight_offset: Vector) -> Matrix:
        result = np.empty((count_draws(draws), len(self.observed)), dtype=np.int64)
        for rows, log_joint in self._iter_log_joints(draws, self._training_values):
            probabilities = compute_softmax(log_joint + log_weight_offset[:, None], axis=1)
            result[:, rows] = sample_class_codes(probabilities.swapaxes(0, 1), rng).T
        return result  # type: ignore[return-value]
