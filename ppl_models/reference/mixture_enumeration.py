"""The exact posterior of a mixture on a few points, as a sum over all Kⁿ assignments.

Given the assignments z, everything is conjugate: π is Dirichlet(α + counts), and each component has the posterior of
its own points. So p(z | x) is proportional to the Dirichlet-multinomial p(z) times each component's marginal
likelihood.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.special import gammaln, logsumexp

from ppl_models.limits import MAX_ENUMERATED_ASSIGNMENTS, MAX_ENUMERATED_POINTS
from ppl_models.reference.mixture import Conjugate
from ppl_models.utils.arrays import Matrix, Vector


def compute_component_log_evidence(prior: Conjugate, points: Matrix) -> float:
    """Compute log p(points), given that all of them come from one component."""
    return prior.given(points).log_normaliser - prior.log_normaliser - points.size / 2 * np.log(2 * np.pi)


@dataclass(frozen=True, eq=False)
class EnumeratedPosterior:
    """Every assignment and its probability. The methods' results are invariant to relabelling the components."""

    points: Matrix
    prior: Conjugate
    concentration: float
    subsets: np.ndarray  # (2ⁿ, n): a Boolean mask for every subset of the points
    subset_indices: np.ndarray  # (Kⁿ, K): for each assignment, the index of each component's subset
    probabilities: Vector
    log_evidence: float

    def compute_coclustering_matrix(self) -> Matrix:
        """Compute the probability that points i and j come from the same component."""
        return (self.subsets.T * self._compute_expected_subset_counts()) @ self.subsets

    def compute_mixture_mean(self) -> Vector:
        """Compute the posterior mean of Σ_k π_k μ_k."""
        return self._compute_subset_weights() @ np.array(
            [self.prior.given(self.points[subset]).mean for subset in self.subsets]
        )

    def compute_predictive_density(self, point: Vector) -> float:
        """Compute the posterior predictive density: a mixture of Student t's, each a ratio of marginal likelihoods."""
        log_densities = [
            compute_component_log_evidence(self.prior.given(self.points[subset]), point[None])
            for subset in self.subsets
        ]
        return float(self._compute_subset_weights() @ np.exp(log_densities))

    def _compute_expected_subset_counts(self) -> Vector:
        """Compute, for each subset, the expected number of components whose points are exactly that subset."""
        component_count = self.subset_indices.shape[1]
        return np.bincount(
            self.subset_indices.ravel(), np.repeat(self.probabilities, component_count), len(self.subsets)
        )

    def _compute_subset_weights(self) -> Vector:
        """Compute the probability that a new point is assigned to the component of each subset."""
        total_concentration = len(self.points) + self.subset_indices.shape[1] * self.concentration
        return (
            self._compute_expected_subset_counts()
            * (self.subsets.sum(axis=1) + self.concentration)
            / total_concentration
        )


def enumerate_assignments(points: Matrix, count: int, prior: Conjugate, concentration: float) -> EnumeratedPosterior:
    """Return the posterior of `count` components, each with `prior`, whose weights are Dirichlet(`concentration`)."""
    n = len(points)
    if n > MAX_ENUMERATED_POINTS or count**n > MAX_ENUMERATED_ASSIGNMENTS:
        raise ValueError(
            f"Enumeration stops at {MAX_ENUMERATED_POINTS} points and {MAX_ENUMERATED_ASSIGNMENTS:,} assignments, but "
            f"{n} points with count={count} have {count}^{n} assignments. Use fewer points or fewer components."
        )
    subsets = np.array(list(product([False, True], repeat=n)))
    subset_log_weights = gammaln(concentration + subsets.sum(axis=1)) - gammaln(concentration)
    subset_log_weights += [compute_component_log_evidence(prior, points[subset]) for subset in subsets]
    assignments = np.array(list(product(range(count), repeat=n)), dtype=np.int8)
    subset_indices = np.column_stack([(assignments == k) @ 2 ** np.arange(n)[::-1] for k in range(count)])
    log_joint = (
        subset_log_weights[subset_indices].sum(axis=1)
        + gammaln(count * concentration)
        - gammaln(count * concentration + n)
    )
    log_evidence = float(logsumexp(log_joint))
    return EnumeratedPosterior(
        points, prior, concentration, subsets, subset_indices, np.exp(log_joint - log_evidence), log_evidence
    )
