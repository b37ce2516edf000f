"""Express a design's weights through effects that do not depend on how its factors are coded.

An effect is the weight of a standardised numeric feature, or the deviation of one level (or cell) from the mean over
the levels, as in an analysis of variance. Effects are functions of the predictor alone, so independent priors on them
give one model for every reference level, level order and choice of contrasts.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable
from scipy import sparse
from scipy.linalg import null_space
from scipy.sparse.csgraph import connected_components

from ppl_models.data.atom_sources import CategoricalSource
from ppl_models.data.encoder import Encoder
from ppl_models.data.monomials import Monomial
from ppl_models.utils.arrays import Matrix, Vector

_SCREENED_ROW_COUNT = 16
_RANK_TOLERANCE = 1e-10

type TermKey = tuple[Monomial, tuple[str, ...]]  # the atoms that are not levels, and the names of the factors


def standardise_binary_inputs(encoder: Encoder, inputs: Matrix) -> Encoder:
    """Map each centred input with exactly two values to -1 and 1, which is how a two-level factor is treated."""
    first_rows = inputs[:_SCREENED_ROW_COUNT]
    is_extreme = (first_rows == first_rows.min(axis=0)) | (first_rows == first_rows.max(axis=0))
    is_numeric = np.array([source.has_units for source, _ in encoder.atoms], dtype=bool)
    centres, scales = encoder.centres.copy(), encoder.scales.copy()
    for index in np.flatnonzero(is_extreme.all(axis=0) & is_numeric & encoder.monomials.find_shift_invariant_atoms()):
        column = inputs[:, index]
        low, high = column.min(), column.max()
        # A scale above the range marks a constant column whose values differ only by rounding.
        if scales[index] < high - low and ((column == low) | (column == high)).all():
            centres[index], scales[index] = low / 2 + high / 2, high / 2 - low / 2
    return replace(encoder, centres=centres, scales=scales)


def has_factors(encoder: Encoder) -> bool:
    return any(isinstance(source, CategoricalSource) for source, _ in encoder.atoms)


def find_basis_features(encoder: Encoder) -> np.ndarray:
    """Return a mask of the powers and basis functions.

    Their weighted sum can cancel at the training rows and still be large between those rows.
    """
    is_basis = [not source.has_units and not isinstance(source, CategoricalSource) for source, _ in encoder.atoms]
    terms = encoder.monomials.terms
    return np.array([len(set(term)) < len(term) or any(is_basis[atom] for atom in term) for term in terms])


def build_effect_matrix(encoder: Encoder) -> sparse.csr_array:
    """Return B (features, effects), with standardised weights = B @ effects, up to a constant in the predictor.

    With unit-variance effects, the difference between any two levels of a factor has sd 2.
    """
    feature_count = len(encoder.feature_names)
    if not has_factors(encoder):
        return sparse.eye_array(feature_count, format="csr")
    to_effects = _build_effect_map(encoder)
    pattern = abs(to_effects)
    _, labels = connected_components(sparse.block_array([[None, pattern.T], [pattern, None]]), directed=False)
    labels = labels[:feature_count]
    is_isolated = (np.bincount(labels)[labels] == 1) & (np.diff(to_effects.indptr) == 1)
    order = [np.flatnonzero(is_isolated)]
    blocks = [sparse.diags_array(1 / to_effects.data[to_effects.indptr[order[0]]])]
    for label in np.unique(labels[~is_isolated]):
        order.append(np.flatnonzero(labels == label))
        columns = to_effects[:, order[-1]]
        block = columns[np.unique(columns.indices)].toarray()
        inverse = np.linalg.pinv(block, rtol=_RANK_TOLERANCE)
        if np.einsum("ij,ji->", inverse, block) < len(inverse) - 0.5:  # the trace is the rank
            inverse = np.hstack([inverse, null_space(block, _RANK_TOLERANCE)])
        blocks.append(sparse.coo_array(inverse))
    return sparse.csr_array(sparse.block_diag(blocks, format="csr")[np.argsort(np.concatenate(order))])


def add_effect_product(add_input: Callable[[str, Any], Any], effects: Variable, matrix: sparse.csr_array) -> Variable:
    """Return the graph of `effects @ matrix.T`. Only the rows of `matrix` with several entries are stored densely."""
    is_single = np.diff(matrix.indptr) == 1
    row_starts = matrix.indptr[:-1]
    gathered = effects[..., pt.cast(add_input("effect_index", matrix.indices[row_starts]), "int64")]
    weights = gathered * add_input("effect_scale", matrix.data[row_starts] * is_single)
    (rows,) = np.nonzero(~is_single)
    if not len(rows):
        return weights
    scatter_matrix = np.arange(len(is_single)) == rows[:, None]
    return weights + effects @ add_input("effect_block", matrix[rows].toarray().T) @ add_input(
        "effect_placement", scatter_matrix
    )


def _build_effect_map(encoder: Encoder) -> sparse.csc_array:
    """Return the matrix (effects, features) that maps standardised weights to effects."""
    offsets: dict[TermKey, int] = {}
    effect_count, rows, values, column_ends = 0, [np.zeros(0, dtype=int)], [np.zeros(0)], [0]
    for term in encoder.monomials.terms:
        column_ends.append(column_ends[-1])
        for key, effects in _iter_term_effects(encoder, term):
            if key not in offsets:
                offsets[key], effect_count = effect_count, effect_count + len(effects)
            (nonzero,) = np.nonzero(effects)
            rows.append(offsets[key] + nonzero)
            values.append(effects[nonzero])
            column_ends[-1] += len(nonzero)
    shape = effect_count, len(encoder.feature_names)
    return sparse.csc_array((np.concatenate(values), np.concatenate(rows), column_ends), shape=shape)


def _iter_term_effects(encoder: Encoder, term: Monomial) -> Iterator[tuple[TermKey, Vector]]:
    """Yield the effects of one feature, omitting the constant.

    Each factor of `term` is split into its mean and its deviations, and their product is expanded.
    """
    level_values: defaultdict[str, Vector] = defaultdict(lambda: np.ones(1))
    numeric_atoms = []
    for atom in term:
        source, column = encoder.atoms[atom]
        if isinstance(source, CategoricalSource):
            values = np.arange(len(source.levels)) == column if source.coding is None else source.coding[:, column]
            level_values[source.name] = level_values[source.name] * values
        else:
            numeric_atoms.append(atom)
    choices = [
        [((), values.mean(keepdims=True)), ((name,), _compute_deviations(values))]
        for name, values in sorted(level_values.items())
    ]
    for choice in product(*choices):
        names = tuple(name for factor_names, _ in choice for name in factor_names)
        if names or numeric_atoms:
            effects = reduce(np.multiply.outer, [component for _, component in choice], np.ones(1))
            yield (tuple(numeric_atoms), names), effects.ravel()


def _compute_deviations(values: Vector) -> Vector:
    """Return the scaled deviations from the mean. Two levels have opposite deviations, which count as one effect."""
    return np.diff(values) / 2 if len(values) == 2 else (values - values.mean()) / np.sqrt(2)
