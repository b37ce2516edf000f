"""Build the input columns of a kernel.

A linear model drops one reference level of each categorical column. With that encoding, a kernel would treat the
reference level as closer to the other levels than they are to each other, and predictions would depend on the levels'
names. The indicator column of the reference level is therefore restored.
"""

from collections.abc import Iterator

import numpy as np

from ppl_models.data.atom_sources import CategoricalSource, group_atoms_by_source
from ppl_models.data.encoder import Encoder
from ppl_models.utils.arrays import Matrix


def get_kernel_input_names(encoder: Encoder) -> tuple[str, ...]:
    reference_levels = list(_iter_reference_levels(encoder))
    names = np.array(encoder.feature_names, dtype=object)
    return tuple(
        np.insert(
            names,
            [min(feature_indices) for _, feature_indices in reference_levels],
            [name for name, _ in reference_levels],
        )
    )


def build_kernel_inputs(encoder: Encoder, atoms: Matrix) -> Matrix:
    """Return the kernel's inputs in the user's units, as (rows, columns) in the order of `get_kernel_input_names`."""
    features, groups = encoder.compute_raw_features(atoms), [indices for _, indices in _iter_reference_levels(encoder)]
    if not groups:
        return features
    restored = np.column_stack([1 - features[:, indices].sum(axis=1) for indices in groups])
    return np.insert(features, [min(indices) for indices in groups], restored, axis=1)


def _iter_reference_levels(encoder: Encoder) -> Iterator[tuple[str, list[int]]]:
    """Yield the name of each level that has no feature, with the feature indices of its column's other levels.

    Columns with two levels are skipped, because their encoding is already symmetric.
    """
    feature_indices = {term[0]: index for index, term in enumerate(encoder.monomials.terms) if len(term) == 1}
    for source, (levels, atoms) in group_atoms_by_source(encoder.atoms).items():
        if isinstance(source, CategoricalSource) and source.sums_to_one and len(source.names) > 2:
            encoded_levels = {
                level: feature_indices[atom]
                for level, atom in zip(levels, atoms, strict=True)
                if atom in feature_indices
            }
            missing_levels = [name for level, name in enumerate(source.names) if level not in encoded_levels]
            if len(missing_levels) == 1:
                yield missing_levels[0], list(encoded_levels.values())
