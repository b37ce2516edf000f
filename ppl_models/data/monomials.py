"""The algebra of features. Each is a monomial: a sorted tuple of atom indices, so (0, 0, 2) is a₀² a₂ and () is 1."""

from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from math import comb

import numpy as np
from scipy.sparse import csr_array

from ppl_models.utils.arrays import Matrix, Vector, iter_chunk_slices

type Monomial = tuple[int, ...]
type LinearCombination = dict[int, float]  # weights on the columns of [1, features]
type SparsePolynomial = dict[Monomial, float]


@dataclass(frozen=True, eq=False)
class Monomials:
    """The features of a design, and their span. Each entry of `partitions` lists atoms that sum to one."""

    terms: tuple[Monomial, ...]
    atom_count: int
    has_intercept: bool
    partitions: tuple[tuple[int, ...], ...]

    @cached_property
    def is_identity(self) -> bool:
        return self.terms == tuple(zip(range(self.atom_count)))

    def evaluate(self, atoms: Matrix) -> Matrix:
        """Compute the (m, features) values from the (m, atoms) values `atoms`."""
        if self.is_identity:
            return atoms
        features = np.empty((len(atoms), len(self.terms)))
        for rows in iter_chunk_slices(len(atoms), max(self.atom_count, len(self.terms))):
            for columns, factors in self._terms_by_degree:
                product = atoms[rows].take(factors[0], axis=1)
                for factor in factors[1:]:
                    product *= atoms[rows].take(factor, axis=1)
                features[rows, columns] = product
        return features

    def find_linear_combination(self, monomial: Monomial) -> LinearCombination | None:
        """Express `monomial` as a combination of the model's columns, or return `None` if it is outside their span."""
        if monomial in self._column_indices:
            return {self._column_indices[monomial]: 1.0}
        if not self.partitions:
            return None
        remainder, combination = _reduce_polynomial(self._to_canonical_form(monomial), self._echelon_form)
        return None if remainder else combination

    def find_shift_invariant_atoms(self) -> np.ndarray:
        """Return a mask of the atoms that can be shifted without changing the span.

        An atom qualifies if the span contains the derivative of every feature with respect to it.
        """
        if self.is_identity:
            return np.full(self.atom_count, self.find_linear_combination(()) is not None)
        is_invariant = np.ones(self.atom_count, dtype=bool)
        is_in_span = cache(lambda monomial: self.find_linear_combination(monomial) is not None)
        for term in self.terms:
            for index, atom in enumerate(term):
                is_invariant[atom] = is_invariant[atom] and is_in_span(term[:index] + term[index + 1 :])
        return is_invariant

    def build_expansion_matrix(self, centres: Vector, scales: Vector) -> csr_array:
        """Return T with [1, features((atoms - centres) / scales)] = [1, features(atoms)] @ T (binomial theorem)."""
        shifts, factors = (-centres / scales).tolist(), (1 / scales).tolist()
        rows, columns, values = [0], [0], [1.0]
        for column, term in enumerate(self.terms, start=1):
            expanded: SparsePolynomial = {(): 1.0}
            for atom, power in Counter(term).items():
                shift, factor = shifts[atom], factors[atom]
                expanded = {
                    lower_monomial + (atom,) * k: weight * comb(power, k) * factor**k * shift ** (power - k)
                    for lower_monomial, weight in expanded.items()
                    for k in (range(power + 1) if shift else [power])
                }
            for lower_monomial, weight in expanded.items():
                combination = self.find_linear_combination(lower_monomial)
                assert combination is not None, "only shift-invariant atoms are centred"
                for row, coefficient in combination.items():
                    rows.append(row)
                    columns.append(column)
                    values.append(weight * coefficient)
        return csr_array((values, (rows, columns)), shape=(len(self.terms) + 1,) * 2)

    @cached_property
    def _terms_by_degree(self) -> list[tuple[np.ndarray, np.ndarray]]:
        groups = defaultdict(list)
        for column, term in enumerate(self.terms):
            groups[len(term)].append(column)
        return [(np.array(columns), np.array([self.terms[j] for j in columns]).T) for columns in groups.values()]

    @cached_property
    def _column_indices(self) -> dict[Monomial, int]:
        return ({(): 0} if self.has_intercept else {}) | {term: j for j, term in enumerate(self.terms, start=1)}

    @cached_property
    def _echelon_form(self) -> dict[Monomial, tuple[SparsePolynomial, LinearCombination]]:
        """The columns after Gaussian elimination, keyed by leading monomial.

        The weights are small integers, so the elimination is exact.
        """
        echelon: dict[Monomial, tuple[SparsePolynomial, LinearCombination]] = {}
        columns = [(self._to_canonical_form(term), column) for term, column in self._column_indices.items()]
        # Take the shortest pivots first, to avoid fill-in.
        for polynomial, column in sorted(columns, key=lambda pair: len(pair[0])):
            remainder, combination = _reduce_polynomial(polynomial, echelon)
            if remainder:
                echelon[max(remainder)] = remainder, {column: 1.0} | {j: -weight for j, weight in combination.items()}
        return echelon

    def _to_canonical_form(self, monomial: Monomial) -> SparsePolynomial:
        """Replace each partition's first atom with 1 minus the others, so that equal functions have the same form."""
        polynomial: SparsePolynomial = {monomial: 1.0}
        for first_atom, *other_atoms in (partition for partition in self.partitions if partition[0] in monomial):
            replaced: SparsePolynomial = {}
            for term, weight in polynomial.items():
                remainder = tuple(atom for atom in term if atom != first_atom)
                _add_scaled_terms(
                    replaced,
                    {remainder: 1.0}
                    | {multiply_monomials(remainder, (other_atom,)): -1.0 for other_atom in other_atoms},
                    weight,
                )
            polynomial = replaced
        return polynomial


def multiply_monomials(left: Sequence[int], right: Sequence[int]) -> Monomial:
    return tuple(sorted((*left, *right)))


def _reduce_polynomial(
    polynomial: SparsePolynomial, echelon: dict[Monomial, tuple[SparsePolynomial, LinearCombination]]
) -> tuple[SparsePolynomial, LinearCombination]:
    """Split `polynomial` into a remainder and a combination of columns."""
    remainder = dict(polynomial)
    combination: LinearCombination = {}
    pending_terms = sorted(remainder)
    while pending_terms:
        if (leading_term := pending_terms.pop()) not in remainder:
            continue
        if leading_term not in echelon:
            break
        pivot, columns = echelon[leading_term]
        for term in pivot:
            if term not in remainder:
                insort(pending_terms, term)
        ratio = remainder[leading_term] / pivot[leading_term]
        _add_scaled_terms(remainder, pivot, -ratio)
        remainder.pop(leading_term, None)
        _add_scaled_terms(combination, columns, ratio)
    return remainder, combination


def _add_scaled_terms[Key](total: dict[Key, float], terms: dict[Key, float], weight: float) -> None:
    for key, value in terms.items():
        total[key] = total.get(key, 0.0) + weight * value
        if total[key] == 0:
            del total[key]
