"""Build the features of a design from the columns of a table or from a basis, and enforce the size limits."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations_with_replacement
from math import comb

from ppl_models.bases import Basis, Polynomial, Spline
from ppl_models.data.atom_sources import (
    Atom,
    BasisSource,
    CategoricalSource,
    Feature,
    NumericSource,
    build_indicator_source,
    compute_atom_values,
    find_levels,
    group_atoms_by_source,
    list_atom_features,
)
from ppl_models.data.monomials import Monomials
from ppl_models.data.tables import TypedTable, validate_not_identifier, validate_text_labels
from ppl_models.limits import MAX_ARRAY_SIZE, MAX_POLYNOMIAL_TERMS, MAX_TERM_FEATURES
from ppl_models.utils.arrays import check_allocation_size


def validate_design_size(row_count: int, feature_count: int, cause: str | None = None, copies: float = 2) -> None:
    """Raise if a design would be too large, before it is built.

    `cause` names the basis or term that expands the columns. `copies` copies of the design must fit in memory; the
    default counts the table and the features computed from it.
    """
    if cause and feature_count > MAX_TERM_FEATURES:
        raise ValueError(
            f"{cause} would make {feature_count:,} features, past the limit of {MAX_TERM_FEATURES:,}. "
            "Make it smaller, or give it fewer columns."
        )
    description = cause or "The design"
    remedy = "Use fewer rows, columns, levels or basis functions."
    if row_count * feature_count > MAX_ARRAY_SIZE:
        raise ValueError(
            f"{description} would have {row_count:,} rows and {feature_count:,} features, past the limit of "
            f"{MAX_ARRAY_SIZE:,} cells. {remedy}"
        )
    check_allocation_size(
        row_count * feature_count,
        f"{description}, of {row_count:,} rows and {feature_count:,} features,",
        remedy,
        copies,
    )


def validate_factorisation_size(row_count: int, feature_count: int) -> None:
    """Raise if factorising the design would use too much memory.

    It takes up to ten arrays of min(`row_count`, `feature_count`) × `feature_count`, plus 1 kB per feature name.
    """
    validate_design_size(row_count, feature_count, copies=2 + (10 * min(row_count, feature_count) + 128) / row_count)


def build_column_features(
    table: TypedTable, columns: Sequence[str], intercept: bool
) -> tuple[list[Feature], list[CategoricalSource]]:
    """Return the numeric and treatment-coded features of `columns`, and the categorical factors.

    If `intercept` is false, the first factor keeps every level.
    """
    numeric_source = NumericSource(tuple(table.numeric_indices))
    features: list[Feature] = []
    factors: list[CategoricalSource] = []
    for name in columns:
        if name in table.numeric_indices:
            features.append(((numeric_source, table.numeric_indices[name]),))
            continue
        column = table.get_column(name)
        validate_text_labels(column)
        validate_not_identifier(column)
        factors.append(build_indicator_source(name, find_levels(column)))
        features += list_atom_features(factors[-1], skip=0 if intercept or len(factors) > 1 else None)
    return features, factors


def apply_basis(features: list[Feature], basis: Basis, table: TypedTable, intercept: bool) -> list[Feature]:
    """Replace the features that are a single numeric atom with the functions of `basis`."""
    plain_mask = [len(feature) == 1 and feature[0][0].has_units for feature in features]
    if not any(plain_mask):
        raise ValueError(f"{basis} has no numeric column to work on. Add one, or leave the basis out.")
    arguments = tuple(feature[0] for feature, is_plain in zip(features, plain_mask, strict=True) if is_plain)
    other_features = [feature for feature, is_plain in zip(features, plain_mask, strict=True) if not is_plain]
    validate_design_size(
        len(table.row_index), basis.count_features(len(arguments)), f"{basis} on {len(arguments):,} columns"
    )
    basis_features: list[Feature] = []
    if isinstance(basis, Polynomial):
        if basis.degree * comb(2 * len(arguments) + basis.degree, basis.degree) > MAX_POLYNOMIAL_TERMS:
            raise ValueError(
                f"{basis} on {len(arguments):,} columns is too long to write in raw powers: degree × terms passes the "
                f"limit of {MAX_POLYNOMIAL_TERMS:,}. Lower the degree, or use a Spline."
            )
        for degree in range(1, basis.degree + 1):
            basis_features += combinations_with_replacement(arguments, degree)
    else:
        has_constant = index_features(other_features, intercept)[1].find_linear_combination(()) is not None
        names = [source.names[j] for source, j in arguments]
        for functions in basis.build_functions(compute_atom_values(arguments, table), names):
            source = BasisSource(arguments, functions, functions.names, sums_to_one=isinstance(basis, Spline))
            basis_features += list_atom_features(source, skip=0 if source.sums_to_one and has_constant else None)
            has_constant = True
    start = plain_mask.index(True)
    return other_features[:start] + basis_features + other_features[start:]


def index_features(features: Sequence[Feature], intercept: bool) -> tuple[tuple[Atom, ...], Monomials, tuple[str, ...]]:
    """Return the atoms in order of first use, the distinct features as monomials, and the feature names."""
    atom_indices: dict[Atom, int] = {}
    distinct_features: dict[tuple[int, ...], Feature] = {}
    for feature in features:
        distinct_features.setdefault(
            tuple(sorted([atom_indices.setdefault(atom, len(atom_indices)) for atom in feature])), feature
        )
    atoms = tuple(atom_indices)
    partitions = tuple(
        tuple(members)
        for source, (_, members) in group_atoms_by_source(atoms).items()
        if source.sums_to_one and len(members) == len(source.names)
    )
    names = _deduplicate_names([_format_feature_name(feature) for feature in distinct_features.values()])
    return atoms, Monomials(tuple(distinct_features), len(atoms), intercept, partitions), names


def _format_feature_name(feature: Feature) -> str:
    if len(feature) == 1:
        return feature[0][0].names[feature[0][1]]
    return ":".join(
        source.names[j] + (f"^{power}" if power > 1 else "") for (source, j), power in Counter(feature).items()
    )


def _deduplicate_names(names: list[str]) -> tuple[str, ...]:
    """Append a prime to the later of two equal names, since a column may already be called "x^2"."""
    unique_names: dict[str, None] = {}
    for name in names:
        while name in unique_names:
            name += "'"
        unique_names[name] = None
    return tuple(unique_names)
