"""An observed variable of any PyMC model as an `OutcomeModel`, whose columns are its `pm.Data`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from scipy import sparse

from ppl_models.core.outcome_model import OutcomeModel, Scenario, accumulate_variances
from ppl_models.core.posterior import Draws, PosteriorState
from ppl_models.core.prediction import ClassPrediction, Prediction
from ppl_models.results.pymc_model.new_data import (
    build_input_frame,
    list_index_names,
    read_new_data,
    validate_not_imputed,
)
from ppl_models.results.pymc_model.prediction import RowPredictor
from ppl_models.results.pymc_model.rows import ObservedRows
from ppl_models.utils.arrays import Array, Matrix, Vector
from ppl_models.utils.threads import hold_graph_lock

# The simulation error of the noise variance widens an interval of R² by up to 1 / (2 × replicates).
_NOISE_REPLICATE_COUNTS, _LARGE_ROW_COUNT = (12, 4), 5000
_PROBE_DRAW_COUNT = 4


class PyMCOutcome(OutcomeModel):
    def __init__(self, model: pm.Model, name: str, draws: Draws) -> None:
        self.rows, self.outcome_label = ObservedRows(model, name, draws), name
        self.observed = self.rows.observed.ravel()
        self._probe_draws = {rv.name: draws[rv.name][:_PROBE_DRAW_COUNT] for rv in model.free_RVs}

    @cached_property
    @hold_graph_lock()
    def classes(self) -> tuple[int, ...] | None:  # type: ignore[override]
        graph = self.rows.get_graph()
        if isinstance(op := (node := graph.variable.owner).op, pm.Categorical):
            (probabilities,) = graph.evaluate_outputs(op.dist_params(node), self.rows.bind_draws(self._probe_draws))
            return tuple(range(probabilities.shape[-1]))
        return (0, 1) if isinstance(op, pm.Bernoulli) else None

    @property
    def has_averages(self) -> bool:
        """Whether each row has one outcome, whose expectation depends only on that row's columns."""
        return self.rows.observed.ndim == 1 and self.rows.local_names == frozenset()

    def validate_has_averages(self) -> None:
        validate_not_imputed(self.rows)
        if not self.has_averages:
            raise ValueError(
                f"An effect needs one value of {self.outcome_label!r} in each row, which depends only on that row of "
                "each `pm.Data` and on shared parameters. If a predictor is a plain array, wrap it in `pm.Data`. For a "
                "time series, a GP or a latent variable in each row, define the effect as a `pm.Deterministic`."
            )

    @hold_graph_lock()
    def get_training_inputs(self) -> pd.DataFrame:
        return build_input_frame(self.rows, self.rows.data, self.rows.row_count)

    def list_grouping_columns(self) -> list[str]:
        return list_index_names(self.rows)

    @hold_graph_lock()
    def bind_rows(self, state: PosteriorState, new_data: Any = None) -> RowPredictor:
        rows, values = self.rows, self.rows.bind_draws(state.draws)
        if new_data is None or (isinstance(new_data, dict) and not new_data):
            return RowPredictor(rows, rows.get_graph(), values, state.derive_noise_seed(), is_fitted=True)
        row_count, data = read_new_data(rows, new_data)
        graph, values = rows.get_graph(rows.local_names or frozenset()), rows.replace_data(values, row_count, data)
        return RowPredictor(rows, graph, values, state.derive_noise_seed(*data.values()), is_fitted=False)

    def predict(self, state: PosteriorState, new_rows: Any) -> Prediction | ClassPrediction:
        predictor = self.bind_rows(state, new_rows)
        return replace(self._build_prediction(predictor), notes=tuple(self._iter_notes(predictor)))

    def predict_training_rows(self, state: PosteriorState, indices: np.ndarray) -> Prediction | ClassPrediction:
        predictor = self.bind_rows(state)
        if self.rows.local_names is None:
            return self._build_prediction(replace(predictor, selection=indices))
        values = self.rows.take_rows(predictor.values, indices, is_fitted=True)
        return self._build_prediction(replace(predictor, values=values))

    def _build_prediction(self, predictor: RowPredictor) -> Prediction | ClassPrediction:
        return predictor.predict_classes(self.classes) if self.classes else predictor.predict_numbers()

    def _iter_notes(self, predictor: RowPredictor) -> Iterator[str]:
        if self.rows.is_joint:
            yield "This is a new realisation of the rows' joint distribution, not conditioned on their outcomes."
        elif not predictor.is_fitted and self.rows.local_names is None:
            yield "These are the training rows with other inputs, as the model's rows depend on each other."
        elif not predictor.is_fitted and self.rows.local_names:
            yield f"Each new row has its own {', '.join(sorted(self.rows.local_names))}, drawn from the population."
        if not self.classes and not predictor.graph.has_exact_mean:
            yield "The distribution has no formula for its mean, so the mean is simulated and its interval is wider."

    def encode_outcome_inputs(self, rows: pd.DataFrame) -> Matrix:
        chunks = self._iter_expected_outcomes(self.bind_rows(PosteriorState(self._probe_draws, 0), rows))
        return np.concatenate(
            [means.reshape(len(means), -1, len(self.classes or [None]))[..., -1].T for _, means in chunks]
        )

    def is_differentiable(self) -> bool:
        return bool(self.classes) or self.rows.get_graph().has_exact_mean

    def _iter_expected_outcomes(self, predictor: RowPredictor) -> Iterator[tuple[slice, Array]]:
        """Yield (draws, rows, outputs)."""
        if self.classes:
            return predictor.iter_probabilities(len(self.classes))
        return ((rows, means[..., None]) for rows, means in predictor.iter_means())

    def average_outcomes(self, state: PosteriorState, scenarios: Sequence[Scenario], *, is_joint: bool = True) -> Array:
        predictor = self.bind_rows(state, pd.concat([scenario.rows for scenario in scenarios], ignore_index=True))
        weights, total = sparse.csc_array(sparse.block_diag([scenario.weights for scenario in scenarios])), np.zeros(())
        for rows, means in self._iter_expected_outcomes(predictor):
            total = total + np.stack([weights[:, rows] @ output for output in means.T])
        return total.T

    def compute_outcome_variances(self, state: PosteriorState) -> tuple[Vector, Vector]:
        predictor = self.bind_rows(state)
        replicate_count = _NOISE_REPLICATE_COUNTS[self.observed.size > _LARGE_ROW_COUNT]
        noise_chunks = predictor.iter_noise_variances(replicate_count)

        def iter_moments() -> Iterator[tuple[slice, Array, Array]]:
            for rows, means in self._iter_expected_outcomes(predictor):
                yield rows, means.T, (means * (1 - means) if self.classes else next(noise_chunks)[1]).T

        return accumulate_variances(iter_moments())
