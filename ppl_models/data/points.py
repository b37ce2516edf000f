"""Read the input of clustering: numeric rows with no response."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from ppl_models.data.design import build_design
from ppl_models.data.encoder import Encoder
from ppl_models.data.features import validate_design_size
from ppl_models.data.frames import to_dataframe
from ppl_models.data.tables import is_text, to_numbers
from ppl_models.utils.arrays import Matrix


@dataclass(frozen=True, eq=False, repr=False)
class ClusteringData:
    """The training rows. `values` is an (n, d) read-only copy, in the user's units."""

    values: Matrix
    row_index: pd.Index
    dropped_rows: tuple[Any, ...]
    encoder: Encoder
    notes: tuple[str, ...] = ()  # how columns of ambiguous intent were read

    @property
    def column_names(self) -> tuple[str, ...]:
        return self.encoder.columns

    @property
    def input_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.values, index=self.row_index, columns=list(self.column_names), copy=False)

    def encode_rows(self, new_rows: Any) -> Matrix:
        """Validate `new_rows` and match its columns by name. Return the training rows if `new_rows` is `None`."""
        return self.values if new_rows is None else self.encoder.encode_rows(new_rows)


def read_points(X: Any, missing: str) -> ClusteringData:
    """Validate a numeric array or table. Invalid input raises a `ValueError` that identifies it."""
    if X is None or isinstance(X, str):
        raise ValueError(f"X is {X!r}. Clustering takes no formula: pass an array or a table of the columns to use.")
    frame = to_dataframe(X, "X")
    if not frame.shape[1]:
        raise ValueError("X has no columns. Give at least one.")
    validate_design_size(*frame.shape)
    for j, name in enumerate(frame.columns):
        if is_text(column := frame.iloc[:, j]):
            try:
                to_numbers(column)
                cause = f"Column {name!r} holds categories or text."
            except ValueError as error:
                cause = str(error)
            raise ValueError(f"{cause} Clustering measures distances, so convert it to numbers or leave it out.")
    design = build_design(X, np.zeros(len(frame)), missing=missing)
    if (max_magnitudes := np.abs(design.inputs).max(axis=0)).max() > 1e150:
        name = design.encoder.columns[max_magnitudes.argmax()]
        raise ValueError(f"Column {name!r} holds numbers above 1e150, whose squares overflow. Use other units.")
    return ClusteringData(design.inputs, design.row_index, design.dropped_rows, design.encoder, design.notes)


def validate_count(name: str, value: Any, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < minimum:
        raise ValueError(f"`{name}` is {value!r}. Pass a whole number, {minimum} or more.")
    return int(value)


def validate_cluster_count(name: str, cluster_count: Any, values: Matrix) -> int:
    """Return `cluster_count` as an int, or raise if `values` has fewer distinct rows."""
    cluster_count = validate_count(name, cluster_count)
    # The first few rows nearly always suffice, which avoids sorting all of them.
    for sample in (values[: 10 * cluster_count], values):
        if (distinct_count := len(np.unique(sample, axis=0))) >= cluster_count:
            return cluster_count
    count_text = "is only 1 distinct point" if distinct_count == 1 else f"are only {distinct_count:,} distinct points"
    raise ValueError(
        f"`{name}` is {cluster_count:,}, but there {count_text} to cluster. "
        f"Lower `{name}` to {distinct_count:,} or fewer."
    )
