"""Least squares and ridge regression: one set of coefficients, with no posterior."""

from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
from scipy.linalg import orth
from scipy.sparse import diags_array

from ppl_models.bases import Basis
from ppl_models.core.factory_call import factory
from ppl_models.data.design import build_design
from ppl_models.data.encoder import Encoder
from ppl_models.data.features import validate_design_size
from ppl_models.data.identifiability import (
    OccupiedCells,
    describe_rank_deficiency,
    find_empty_cell,
    find_occupied_cells,
    has_level_coding,
)
from ppl_models.data.tables import TypedTable
from ppl_models.reference import least_squares as reference
from ppl_models.reference.compression import compress_regression
from ppl_models.utils.arrays import Matrix, Vector, iter_chunk_slices

_ROW_SPACE_TOLERANCE = 1e-8  # relative distance from the row space that counts as rounding error


@dataclass(frozen=True, eq=False)
class _RowSpace:
    """The span of a rank-deficient design's rows, which is where all least-squares solutions agree."""

    basis: Matrix  # (coefficients, rank), orthonormal
    column_scales: Vector  # the divisor of each column
    occupied_cells: OccupiedCells

    def contains_rows(self, rows: Matrix) -> np.ndarray:
        scaled = rows / self.column_scales
        distances = np.linalg.norm(scaled - scaled @ self.basis @ self.basis.T, axis=1)
        return distances <= _ROW_SPACE_TOLERANCE * np.linalg.norm(scaled, axis=1)

    def build_error(self, row: TypedTable) -> ValueError:
        cell = find_empty_cell(self.occupied_cells, row)
        cause = (
            f"no training row is in its cell {cell}. Remove the interaction"
            if cell
            else f"the design has rank {self.basis.shape[1]:,} for {len(self.basis):,} coefficients, and the "
            "minimum-norm solution would depend on how the categories are coded. Remove the redundant terms"
        )
        return ValueError(
            f"Least squares cannot predict row {row.row_index.tolist()[0]}: {cause}, or use ppl.linear_regression."
        )


@dataclass(frozen=True, eq=False)
class PointEstimate:
    """`coefficients` are in the user's units and follow `names`: the intercept first, if there is one."""

    coefficients: Vector
    names: tuple[str, ...]
    _encoder: Encoder = field(repr=False)
    # Predictions use the solver's features, because raw powers of large inputs such as years cause catastrophic
    # cancellation.
    _feature_function: Callable[[Matrix], Matrix] = field(repr=False)
    _weights: Vector = field(repr=False)
    # Index labels of the rows that missing="drop" removed.
    dropped_rows: tuple[Any, ...] = field(default=(), repr=False)
    # Messages about how the input was interpreted, and about coefficients that it does not identify.
    notes: tuple[str, ...] = field(default=(), repr=False)
    _row_space: _RowSpace | None = field(default=None, repr=False)  # if set, `predict` rejects rows outside it

    def predict(self, X: Any) -> Vector:
        """Return the fitted value at each row of `X`."""
        inputs = self._encoder.encode_rows(X)
        fitted = np.empty(len(inputs))
        for rows in iter_chunk_slices(len(inputs), len(self._weights)):
            features = _add_intercept_column(self._feature_function(inputs[rows]), self._encoder)
            if self._row_space and not (is_estimable := self._row_space.contains_rows(features)).all():
                index = rows.start + int(is_estimable.argmin())
                raise self._row_space.build_error(self._encoder.read_rows(X).take_rows(slice(index, index + 1)))
            fitted[rows] = features @ self._weights
        return fitted

    def __getstate__(self) -> dict[str, Any]:
        """Exclude `ppl_recipe`, which holds the training rows for cross-validation, from the pickled state."""
        return {name: value for name, value in vars(self).items() if name != "ppl_recipe"}


@factory
def least_squares(
    X: Any, y: Any, *, basis: Basis | None = None, intercept: bool = True, missing: str = "error"
) -> PointEstimate:
    """Minimise the squared error of a linear model. If the solution is not unique, return the minimum-norm one.

    With a categorical predictor, the minimum-norm solution depends on the order of the levels, so `predict` rejects a
    row on which the solutions disagree.

    Args:
        X, y: predictors and outcome, or a formula and a table.
        basis: one of `ppl.bases`, applied to the numeric predictors.
        intercept: whether to fit an intercept.
        missing: "error", or "drop" to remove incomplete rows.
    """
    design = build_design(X, y, basis=basis, intercept=intercept, missing=missing)
    encoder = design.encoder
    validate_design_size(len(design.y), len(encoder.feature_names), copies=6)
    first_column = 0 if encoder.has_intercept else 1
    to_raw_matrix = encoder.to_raw_matrix[first_column:, first_column:]
    features = encoder.compute_standardised_features(design.inputs)
    # Scale each column by the size of its rounding error, so that columns that are collinear up to rounding, such as
    # kelvins and degrees Celsius, are detected.
    column_scales = np.append(1.0, abs(features).max(axis=0, initial=1.0) * encoder.rounding_amplification)[
        first_column:
    ]
    compressed = compress_regression(features, design.y, np.zeros(features.shape[1]))
    scaled_design = compressed.design_matrix[:, first_column:] / column_scales
    weights = (
        reference.solve_minimum_norm(
            scaled_design, compressed.y, to_raw_matrix @ diags_array(1 / column_scales), compressed.row_count
        )
        / column_scales
    )
    rank_notes, row_space = describe_rank_deficiency(design, "the choice of the minimum-norm solution"), None
    if rank_notes and has_level_coding(design):
        # The same tolerance as in `solve_minimum_norm`.
        tolerance = 4 * reference.EPSILON * np.sqrt(compressed.row_count * len(column_scales))
        row_space = _RowSpace(orth(scaled_design.T, tolerance), column_scales, find_occupied_cells(design))
    estimate_fields = (
        to_raw_matrix @ weights,
        _get_coefficient_names(encoder),
        encoder,
        encoder.compute_standardised_features,
        weights,
        design.dropped_rows,
    )
    return PointEstimate(*estimate_fields, (*design.notes, *rank_notes), row_space)


@factory
def ridge(
    X: Any,
    y: Any,
    penalty: float,
    *,
    basis: Basis | None = None,
    intercept: bool = True,
    penalize_intercept: bool = False,
    missing: str = "error",
) -> PointEstimate:
    """Minimise the squared error plus `penalty` times the sum of the squared coefficients, in the user's units.

    Args:
        X, y: predictors and outcome, or a formula and a table.
        penalty: λ, at least 0.
        basis: one of `ppl.bases`, applied to the numeric predictors.
        intercept: whether to fit an intercept.
        penalize_intercept: whether the penalty includes the intercept.
        missing: "error", or "drop" to remove incomplete rows.
    """
    if not isinstance(penalty, Real) or not 0 <= float(penalty) < np.inf:
        raise ValueError(f"penalty must be a finite number of at least 0, not {penalty!r}.")
    if penalty == 0:
        return least_squares(X, y, basis=basis, intercept=intercept, missing=missing)
    design = build_design(X, y, basis=basis, intercept=intercept, missing=missing)
    encoder = design.encoder
    validate_design_size(len(design.y), len(encoder.feature_names), copies=8)
    has_free_intercept = encoder.has_intercept and not penalize_intercept
    features = encoder.compute_raw_features(design.inputs)
    # An unpenalised intercept absorbs any shift of the features, so they can be centred.
    centre = features.mean(axis=0) if has_free_intercept else np.zeros(features.shape[1])
    compressed = compress_regression(features, design.y, centre)
    weights = reference.ridge(
        compressed.design_matrix[:, int(not encoder.has_intercept) :],
        compressed.y,
        float(penalty),
        [0] * has_free_intercept,
    )
    if has_free_intercept:
        weights[0] -= centre @ weights[1:]
    notes = (*design.notes, *describe_rank_deficiency(design, "the penalty"))
    return PointEstimate(
        weights.copy(),
        _get_coefficient_names(encoder),
        encoder,
        encoder.compute_raw_features,
        weights,
        design.dropped_rows,
        notes,
    )


def _add_intercept_column(features: Matrix, encoder: Encoder) -> Matrix:
    return np.column_stack([np.ones(len(features)), features]) if encoder.has_intercept else features


def _get_coefficient_names(encoder: Encoder) -> tuple[str, ...]:
    return ("intercept", *encoder.feature_names) if encoder.has_intercept else encoder.feature_names
