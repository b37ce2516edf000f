"""What effects, curves and R² need from a model: weighted averages of its expected outcome over sets of rows."""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd
from scipy import sparse

from ppl_models.core.posterior import PosteriorState
from ppl_models.core.protocols import PredictiveModel
from ppl_models.utils.arrays import Array, Matrix, Vector


@dataclass(frozen=True, eq=False)
class Scenario:
    """Rows to predict. Each row of `weights` (averages, rows) defines one weighted sum of their expected outcomes."""

    rows: pd.DataFrame
    weights: sparse.csr_array
    run_count: int = 1  # `rows` is this many altered copies of the same units


@runtime_checkable
class OutcomeModel(PredictiveModel, Protocol):
    """A model with an expected outcome at any rows. It has one output for a number, and one for each class."""

    observed: np.ndarray
    outcome_label: str
    classes: tuple[Any, ...] | None = None
    frequency_weights: Vector | None = None
    censoring: np.ndarray | None = None
    slope_step: float = 1e-5  # of a central difference, in sds of the column
    max_plotted_rows: int = 1000  # a curve averages over a sample of this many training rows

    @abstractmethod
    def get_training_inputs(self) -> pd.DataFrame: ...

    @abstractmethod
    def list_grouping_columns(self) -> Collection[str]: ...

    @abstractmethod
    def encode_outcome_inputs(self, rows: pd.DataFrame) -> Matrix:
        """Return (rows, features), of which each row's expected outcome is a function. Raise for an invalid row."""

    def validate_has_averages(self) -> None:
        """Raise unless each row has one outcome, whose expectation depends only on that row's columns."""
        return

    def is_differentiable(self) -> bool:
        """Return whether the expected outcome is a differentiable function of `encode_outcome_inputs`."""
        return True

    def get_outcome_totals(self, rows: pd.DataFrame) -> Vector | None:
        """Return the number that divides each row's expected outcome into a probability, if it has one."""
        return np.ones(len(rows)) if self.classes else None

    def get_outcome_sizes(self, rows: pd.DataFrame) -> Vector:
        """Return each row's trials or exposure, to which its expected outcome is proportional."""
        return np.ones(len(rows))

    def list_auxiliary_columns(self) -> Collection[str]:
        """Return the columns that are not predictors, such as an exposure."""
        return ()

    @abstractmethod
    def average_outcomes(self, state: PosteriorState, scenarios: Sequence[Scenario], *, is_joint: bool = True) -> Array:
        """Return (draws, averages, outputs), with the averages of `scenarios` in order.

        Unless `is_joint`, a draw need not use the same function in different scenarios.
        """

    @abstractmethod
    def compute_outcome_variances(self, state: PosteriorState) -> tuple[Vector, Vector]:
        """Return each draw's variance of the expected outcome across the training rows, and its mean noise variance."""


def accumulate_variances(
    chunks: Iterable[tuple[slice, Array, Array]], weights: Vector | None = None
) -> tuple[Vector, Vector]:
    """Compute `compute_outcome_variances` from chunks of (rows, means, variances), summed over the outputs.

    The means are (outputs, rows, draws), and the variances broadcast to that shape.
    """
    count, origin = 0.0, None
    sums = squares = noise = np.zeros(())
    for rows, means, variances in chunks:
        row_weights = np.ones(means.shape[1]) if weights is None else weights[rows]
        origin = means[:, :1] if origin is None else origin  # prevents cancellation in the sums of squares
        deviations, count = means - origin, count + row_weights.sum()
        sums, squares = sums + row_weights @ deviations, squares + row_weights @ np.square(deviations)
        noise = noise + row_weights @ np.broadcast_to(variances, means.shape)
    return (squares - np.square(sums) / count).sum(axis=0) / max(count - 1, 1), noise.sum(axis=0) / count
