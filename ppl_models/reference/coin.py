"""The coin model: a binomial likelihood with a conjugate Beta prior."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaln, gammaln


@dataclass(frozen=True)
class Beta:
    alpha: float
    beta: float

    @property
    def mean(self) -> float:
        return self.alpha / (self.alpha + self.beta)

    @property
    def sd(self) -> float:
        return float(np.sqrt(self.mean * (1 - self.mean) / (self.alpha + self.beta + 1)))

    @property
    def mode(self) -> float:
        """The MAP estimate, for alpha and beta of 1 or more. Under a uniform prior it is the MLE."""
        return (self.alpha - 1) / (self.alpha + self.beta - 2)


def maximum_likelihood(successes: int, trials: int) -> float:
    return successes / trials


def posterior(prior: Beta, successes: int, trials: int) -> Beta:
    return Beta(prior.alpha + successes, prior.beta + trials - successes)


def log_evidence(prior: Beta, successes: int, trials: int) -> float:
    """Return the log Beta-Binomial probability of `successes` in `trials`, in any order."""
    updated = posterior(prior, successes, trials)
    log_binomial_coefficient = gammaln(trials + 1) - gammaln(successes + 1) - gammaln(trials - successes + 1)
    return float(log_binomial_coefficient + betaln(updated.alpha, updated.beta) - betaln(prior.alpha, prior.beta))
