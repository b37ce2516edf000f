"""The prior mean of the log odds, to which a classifier reverts away from the data."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from scipy.special import logit, ndtri

from ppl_models.kernels.covariance import CovarianceFunction, SettingValues
from ppl_models.kernels.specifications import Periodic, RadialKernel


@dataclass(frozen=True)
class PriorMean:
    """m = `log_odds` √(1 + `variance_weight` v), where v is the variance of the kernel's stationary terms."""

    log_odds: float = 0.0
    variance_weight: float = 0.0

    @classmethod
    def from_base_rate(cls, rate: float) -> PriorMean:
        """Return the prior mean for which sigmoid(f) averages to `rate` over f ~ N(m, v), for any v.

        Averaging shrinks a probability towards 1/2, so m = logit(rate) is not sufficient. m² = logit(rate)² + v
        Φ⁻¹(rate)² is exact as v tends to 0 and to infinity, and a close approximation in between.
        """
        log_odds = float(logit(rate))
        return cls(log_odds, float(ndtri(rate) / log_odds) ** 2 if log_odds else np.pi / 8)

    def compute_value(
        self, covariance: CovarianceFunction, values: SettingValues, add_data: Any = lambda name, value: value
    ) -> Any:
        """Compute m at the kernel's `values`, in NumPy or PyTensor.

        `add_data(name, value)` may wrap the two constants in data variables.
        """
        variance = sum(
            prod(values[index, "amplitude"] ** 2 for index in term)
            for term in covariance.terms
            if all(isinstance(covariance.factors[index].kernel, RadialKernel | Periodic) for index in term)
        )
        weight = add_data("mean_variance_weight", self.variance_weight)
        return add_data("mean_log_odds", self.log_odds) * (1 + weight * variance) ** 0.5


ZERO_MEAN = PriorMean()
