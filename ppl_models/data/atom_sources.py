"""Atoms, the columns whose products form the features of a design, and the sources that compute them.

An `AtomSource` maps validated rows to a few named columns. An `Atom` is a source and the index of one of its columns.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd

from ppl_models.data.frames import format_list
from ppl_models.data.tables import TypedTable, format_first_cell
from ppl_models.utils.arrays import Matrix, iter_chunk_slices


class AtomSource(Protocol):
    @property
    def names(self) -> tuple[str, ...]: ...

    @property
    def has_units(self) -> bool:
        """Whether the source's atoms are measurements, which are centred and scaled."""

    @property
    def sums_to_one(self) -> bool: ...

    def compute_values(self, table: TypedTable) -> Matrix: ...


type Atom = tuple[AtomSource, int]
type Feature = tuple[Atom, ...]  # a product of atoms; a repeated atom is a power


@dataclass(frozen=True, eq=False)
class NumericSource:
    """The numeric columns of the table, untransformed."""

    names: tuple[str, ...]
    has_units = True
    sums_to_one = False

    def compute_values(self, table: TypedTable) -> Matrix:
        return table.numbers


@dataclass(frozen=True, eq=False)
class CategoricalSource:
    """One indicator per level of a column or an expression or, if `coding` is set, the level's row of `coding`."""

    name: str
    levels: tuple[Any, ...]
    names: tuple[str, ...]
    label_function: Callable[[TypedTable], pd.Series] | None = None
    coding: Matrix | None = None
    has_units = False

    @property
    def sums_to_one(self) -> bool:
        return self.coding is None

    def compute_values(self, table: TypedTable) -> Matrix:
        codes = self.get_codes(table)
        return (
            (codes[:, None] == np.arange(len(self.levels))).astype(float) if self.coding is None else self.coding[codes]
        )

    def get_codes(self, table: TypedTable) -> np.ndarray:
        """Return each row's index in `levels`."""
        column = table.get_column(self.name) if self.label_function is None else self.label_function(table)
        code_by_level = {level: j for j, level in enumerate(self.levels)}
        codes, unique_values = pd.factorize(column, use_na_sentinel=False)
        codes = np.array([code_by_level.get(value, -1) for value in unique_values.tolist()], dtype=int)[codes]
        if (codes < 0).any():
            raise ValueError(
                f"Column {self.name!r} has a level that the model was not fitted on: "
                f"{format_first_cell(column, codes < 0)}. The levels are: {format_list(self.levels, 12)}."
            )
        return codes


@dataclass(frozen=True, eq=False)
class BasisSource:
    """Basis functions of other atoms."""

    arguments: tuple[Atom, ...]
    functions: Callable[[Matrix], Matrix]
    names: tuple[str, ...]
    sums_to_one: bool
    has_units = False

    def compute_values(self, table: TypedTable) -> Matrix:
        return self.functions(compute_atom_values(self.arguments, table))


def build_indicator_source(
    name: str, levels: Sequence[Any], label_function: Callable[[TypedTable], pd.Series] | None = None
) -> CategoricalSource:
    return CategoricalSource(name, tuple(levels), tuple(f"{name}[{level}]" for level in levels), label_function)


def find_levels(column: pd.Series) -> list[Any]:
    """Return the distinct values of `column`: in their declared order if it is categorical, else sorted."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.remove_unused_categories().cat.categories.tolist()
    if column.dtype.kind == "f" and column.abs().max() >= 2**53:
        raise ValueError(
            f"Column {column.name!r} holds numbers too long to tell apart as floats. Give it a categorical dtype."
        )
    levels = [
        int(value) if isinstance(value, float) and value.is_integer() else value for value in column.unique().tolist()
    ]
    try:
        return sorted(levels)
    except TypeError:
        return sorted(levels, key=str)


def list_atom_features(source: AtomSource, skip: int | None = None) -> list[Feature]:
    """Return one feature for each atom of `source`, except the atom at index `skip`."""
    return [((source, j),) for j in range(len(source.names)) if j != skip]


def group_atoms_by_source(atoms: Sequence[Atom]) -> dict[AtomSource, tuple[list[int], list[int]]]:
    """Map each source to the indices of its columns that occur in `atoms`, and their indices in `atoms`."""
    groups: dict[AtomSource, tuple[list[int], list[int]]] = {}
    for atom_index, (source, column) in enumerate(atoms):
        columns, atom_indices = groups.setdefault(source, ([], []))
        columns.append(column)
        atom_indices.append(atom_index)
    return groups


def compute_atom_values(atoms: Sequence[Atom], table: TypedTable) -> Matrix:
    """Return the (rows, atoms) values: `table.numbers` itself if `atoms` are exactly its columns."""
    groups = group_atoms_by_source(atoms)
    for source, (columns, _) in groups.items():
        if len(groups) == 1 and isinstance(source, NumericSource) and columns == list(range(len(source.names))):
            return table.numbers
    values = np.empty((len(table.row_index), len(atoms)))
    for rows in iter_chunk_slices(len(values), sum(len(source.names) for source in groups)):
        chunk = table.take_rows(rows)
        for source, (columns, atom_indices) in groups.items():
            values[rows, atom_indices] = source.compute_values(chunk)[:, columns]
    return values
