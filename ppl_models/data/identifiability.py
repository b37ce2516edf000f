"""Find the combinations of a linear model's coefficients that the training rows do not identify, and the cause."""

from collections.abc import Iterator
from functools import cache
from itertools import islice, product

import numpy as np
from scipy.linalg import lapack

from ppl_models.data.atom_sources import CategoricalSource
from ppl_models.data.design import Design
from ppl_models.data.encoder import Encoder
from ppl_models.data.frames import format_list
from ppl_models.data.tables import TypedTable
from ppl_models.utils.arrays import Matrix, iter_chunk_slices

type LevelCombination = tuple[int, ...]
type OccupiedCells = dict[tuple[CategoricalSource, ...], set[LevelCombination]]

_MIN_SAMPLE_ROWS = 500
_CANDIDATE_TOLERANCE = 1e-10  # eigenvalues of the sample's Gram matrix below this are checked on all rows
_NULL_TOLERANCE = 1e-14  # mean square of a unit combination of standardised features that counts as zero
_LOADING_TOLERANCE = 1e-5
_MAX_LISTED_CELLS = 3


def describe_rank_deficiency(design: Design, regulariser: str) -> list[str]:
    """Return a note on the coefficients that only `regulariser` (e.g. "the prior") determines, or [] at full rank."""
    encoder, row_count = design.encoder, len(design.y)
    coefficient_count = len(encoder.feature_names) + encoder.has_intercept
    if coefficient_count > row_count:
        note = (
            f"There are {coefficient_count:,} coefficients and {row_count:,} rows, so only {regulariser} informs at "
            f"least {_format_combination_count(coefficient_count - row_count)} of them."
        )
    elif encoder.feature_names and (null_space := _find_null_space(encoder, design.inputs)).size:
        names = _get_undetermined_names(encoder, null_space)
        combination_text = (
            "" if len(names) == null_space.shape[1] else f"{_format_combination_count(null_space.shape[1])} of "
        )
        note = (
            f"The design has rank {coefficient_count - null_space.shape[1]:,} for {coefficient_count:,} coefficients, "
            f"so only {regulariser} informs {combination_text}{format_list(names, 8)}."
        )
    else:
        return []
    if cells := list(islice(_iter_empty_cells(find_occupied_cells(design)), _MAX_LISTED_CELLS + 1)):
        suffix = ", among others" if len(cells) > _MAX_LISTED_CELLS else ""
        note += f" No training row is in the cell {' or '.join(cells[:_MAX_LISTED_CELLS])}{suffix}."
    return [note]


def has_level_coding(design: Design) -> bool:
    """Return whether the features depend on the reference level of a factor or of interacting 0/1 columns."""
    if any(len(factor.levels) > 1 for factor in design.encoder.factors):
        return True
    products = [atoms for term in design.encoder.monomials.terms if len(atoms := list(set(term))) > 1]
    is_binary = cache(lambda atom: np.isin(design.inputs[:, atom], (0, 1)).all())
    return any(all(map(is_binary, atoms)) for atoms in products)


def find_occupied_cells(design: Design) -> OccupiedCells:
    """Map each set of interacting categorical factors to the combinations of level codes in the training rows."""
    encoder = design.encoder
    factors_by_name = {factor.name: factor for factor in encoder.factors}  # a factor's contrasts are a second source
    factors_by_atom = {
        index: factors_by_name[source.name]
        for index, (source, _) in enumerate(encoder.atoms)
        if isinstance(source, CategoricalSource)
    }
    products = ({factors_by_atom[atom] for atom in term if atom in factors_by_atom} for term in encoder.monomials.terms)
    interactions = dict.fromkeys(
        tuple(sorted(factors, key=encoder.factors.index)) for factors in products if len(factors) > 1
    )
    if not interactions:
        return {}
    table = encoder.read_rows(design.input_frame)
    return {factors: set(_get_cells(factors, table)) for factors in interactions}


def find_empty_cell(occupied_cells: OccupiedCells, row: TypedTable) -> str | None:
    """Return the name of a cell that contains the single `row` but no training row, or `None`."""
    for factors, occupied in occupied_cells.items():
        if (cell := next(_get_cells(factors, row))) not in occupied:
            return _format_cell(factors, cell)
    return None


def _find_null_space(encoder: Encoder, inputs: Matrix) -> Matrix:
    """Return (1 + D, k) vectors v with [1, standardised features] @ v = 0. With no intercept, their first entry is 0.

    The null space of all rows is a subspace of that of a sample, so a full-rank sample avoids a pass over all rows.
    """
    first_column = 0 if encoder.has_intercept else 1

    def build_rows(rows: slice | np.ndarray) -> Matrix:
        return np.insert(encoder.compute_standardised_features(inputs[rows]), 0, 1.0, axis=1)[:, first_column:]

    sample_size = max(_MIN_SAMPLE_ROWS, 4 * len(encoder.feature_names))
    # Sample at random, since a fixed stride can alias with the order of the levels.
    is_sampled = len(inputs) > sample_size
    sample = build_rows(np.random.default_rng(0).integers(len(inputs), size=sample_size) if is_sampled else slice(None))
    scales = np.maximum(np.sqrt(np.square(sample).mean(axis=0)), 1)
    sample /= scales * np.sqrt(len(sample))
    gram = sample.T @ sample
    _, cholesky_failure = lapack.dpotrf(gram - _CANDIDATE_TOLERANCE * np.eye(len(gram)))
    if not cholesky_failure:
        return np.empty((1 + len(encoder.feature_names), 0))
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    candidates = eigenvectors[:, eigenvalues < _CANDIDATE_TOLERANCE] / scales[:, None]
    projections = (build_rows(rows) @ candidates for rows in iter_chunk_slices(len(inputs), len(gram)))
    mean_squares, directions = np.linalg.eigh(sum(chunk.T @ chunk for chunk in projections) / len(inputs))
    null_space = candidates @ directions[:, mean_squares < _NULL_TOLERANCE * mean_squares.max(initial=1)]
    null_space[np.linalg.norm(null_space, axis=1) * scales < _LOADING_TOLERANCE] = 0
    return np.pad(null_space, ((first_column, 0), (0, 0)))


def _get_undetermined_names(encoder: Encoder, null_space: Matrix) -> list[str]:
    """Return the names of the raw coefficients that change along `null_space` by more than cancellation error."""
    changes, magnitudes = np.abs(encoder.to_raw_matrix @ null_space), abs(encoder.to_raw_matrix) @ np.abs(null_space)
    is_undetermined = changes.max(axis=1) > _LOADING_TOLERANCE * magnitudes.max(axis=1)
    return [name for name, flag in zip(("intercept", *encoder.feature_names), is_undetermined, strict=True) if flag]


def _get_cells(factors: tuple[CategoricalSource, ...], table: TypedTable) -> Iterator[LevelCombination]:
    return zip(*(factor.get_codes(table).tolist() for factor in factors), strict=True)


def _iter_empty_cells(occupied_cells: OccupiedCells) -> Iterator[str]:
    for factors, occupied in occupied_cells.items():
        cells = product(*(range(len(factor.levels)) for factor in factors))
        yield from (_format_cell(factors, cell) for cell in cells if cell not in occupied)


def _format_cell(factors: tuple[CategoricalSource, ...], cell: LevelCombination) -> str:
    assignments = (f"{factor.name}={factor.levels[code]!r}" for factor, code in zip(factors, cell, strict=True))
    return f"({', '.join(assignments)})"


def _format_combination_count(combination_count: int) -> str:
    return "1 linear combination" if combination_count == 1 else f"{combination_count:,} linear combinations"
