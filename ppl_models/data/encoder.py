"""The preprocessing state that is fixed at fit time, and the conversion of new rows to features."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ppl_models.data.atom_sources import Atom, CategoricalSource, compute_atom_values
from ppl_models.data.dtypes import validate_time_dtypes
from ppl_models.data.features import validate_design_size
from ppl_models.data.frames import read_new_rows, select_columns, to_dataframe
from ppl_models.data.monomials import Monomials
from ppl_models.data.tables import TypedTable, find_incomplete_rows, to_prediction_table
from ppl_models.utils.arrays import Matrix, Vector, iter_chunk_slices


@dataclass(frozen=True, eq=False, repr=False)
class Encoder:
    """Converts rows to A atoms, and atoms to D raw or standardised features."""

    columns: tuple[str, ...]
    feature_names: tuple[str, ...]
    has_column_names: bool  # whether the user supplied the column names
    label_columns: frozenset[str]  # the columns that hold labels, not numbers
    factors: tuple[CategoricalSource, ...]
    atoms: tuple[Atom, ...]
    monomials: Monomials
    centres: Vector
    scales: Vector
    date_columns: frozenset[str]  # the columns passed as dates, which are stored as days since 1970
    time_dtypes: dict[str, str] | None = None  # dtypes of the date and duration columns; `None` in old files

    def __repr__(self) -> str:
        return (
            f"Encoder({len(self.columns)} columns, {len(self.feature_names)} features, intercept={self.has_intercept})"
        )

    @property
    def has_intercept(self) -> bool:
        return self.monomials.has_intercept

    @property
    def levels(self) -> dict[str, tuple[Any, ...]]:
        """The levels of each categorical column."""
        return {factor.name: factor.levels for factor in self.factors if factor.name in self.columns}

    def encode_rows(self, X: Any) -> Matrix:
        """Return the (m, A) atoms of the m new rows in `X`, as a copy."""
        if not self.columns:
            return np.empty((len(to_dataframe(X, "X")), 0))
        return compute_atom_values(self.atoms, self.read_rows(X))

    def read_rows(self, X: Any) -> TypedTable:
        """Read the model's columns from `X`, and validate them against the types of the training rows."""
        frame = select_columns(read_new_rows(X, self.columns, self.has_column_names), self.columns)
        validate_design_size(len(frame), len(self.atoms))
        table = to_prediction_table(frame, self.label_columns, self.date_columns)
        validate_time_dtypes(frame, table, self.time_dtypes)
        find_incomplete_rows(table, remedy="Fill them in, or leave those rows out.")
        for factor in self.factors:
            # A single-level factor may have no atom, in which case nothing else would reject an unseen level.
            if len(factor.levels) == 1:
                factor.compute_values(table)
        return table

    def compute_raw_features(self, inputs: Matrix) -> Matrix:
        """Return the (m, D) features in the user's units: `inputs` itself if the features are exactly the atoms."""
        return self.monomials.evaluate(inputs)

    def compute_standardised_features(self, inputs: Matrix) -> Matrix:
        """Return the (m, D) features computed from centred and scaled atoms."""
        features = np.empty((len(inputs), len(self.feature_names)))
        for rows in iter_chunk_slices(len(inputs), max(len(self.atoms), len(self.feature_names))):
            atoms = inputs[rows] - self.centres
            atoms /= self.scales
            features[rows] = self.monomials.evaluate(atoms)
        return features

    @cached_property
    def to_raw_matrix(self) -> csr_array:
        """The (D + 1, D + 1) matrix T with [1, standardised] = [1, raw] @ T.

        The raw coefficients are therefore T @ the standardised coefficients.
        """
        return self.monomials.build_expansion_matrix(self.centres, self.scales)

    @property
    def constant_weights(self) -> Vector | None:
        """The (D + 1,) vector c with [1, raw] @ c = 1 that uses only the model's columns, or `None` if none exists."""
        combination = self.monomials.find_linear_combination(())
        if combination is None:
            return None
        weights = np.zeros(len(self.feature_names) + 1)
        weights[list(combination)] = list(combination.values())
        return weights

    @property
    def rounding_amplification(self) -> Vector:
        """The (D,) factors by which centring amplifies the data's rounding error in each standardised feature."""
        offsets = (abs(self.centres) / self.scales).tolist()
        return np.array([1 + max(offsets[atom] for atom in term) for term in self.monomials.terms])
