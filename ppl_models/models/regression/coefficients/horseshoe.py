"""The regularised horseshoe (Piironen and Vehtari, 2017) as a graph, parameterised for efficient sampling by NUTS.

    weight_j ~ N(0, sd_j²),   1/sd_j² = 1/(global_sd · local_scale_j)² + 1/slab_sd²,   local_scale_j ~ HalfCauchy(1)

The centred parameterisation has a funnel for each weight that is near zero. The non-centred one, weight/sd, has a thin
curved ridge for each weight that the data determine well. Here the free variable `w_unit` is the weight divided by its
approximate *posterior* sd given the scales, (1/sd² + information)^-½. This tends to the better parameterisation in each
case, so the posterior sd of `w_unit` is always near 1. Its origin is at a pilot estimate, so that a large weight stays
constant when the noise sd changes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

from ppl_models.core.priors import Horseshoe, ScalarPrior, validate_scale
from ppl_models.utils.arrays import Array, Vector

_DEFAULT_NONZERO_COUNT = 5.0


@dataclass(frozen=True, eq=False)
class HorseshoeShrinkage:
    """A horseshoe on standardised weights or, with `is_on_effects`, on effects that are invariant to factor coding.

    `information` and `pilot_estimate` affect only the parameterisation, not the model.
    """

    global_sd: float | ScalarPrior | None  # `None` means HalfCauchy(`global_sd_ratio` × noise sd)
    slab_sd: float | ScalarPrior
    global_sd_ratio: float
    information: Vector  # (noise sd / standard error)² of each weight, conditional on the others
    pilot_estimate: Vector
    is_on_effects: bool = False

    @classmethod
    def from_prior(
        cls, prior: Horseshoe, row_count: int, feature_count: int, weak_sd: float, effect_count: int | None
    ) -> HorseshoeShrinkage:
        """Fill in the defaults of `prior`.

        `effect_count` is `None` for a design without factors, whose effects are its standardised weights.
        """
        nonzero_count = min(_DEFAULT_NONZERO_COUNT, feature_count / 2) if prior.nonzero is None else prior.nonzero
        if nonzero_count >= feature_count:
            raise ValueError(
                f"`nonzero` is {nonzero_count:g}, but there are only {feature_count:,} features. Pass a smaller number."
            )
        return cls(
            None if prior.global_sd is None else validate_scale("global_sd", prior.global_sd),
            weak_sd if prior.slab_sd is None else validate_scale("slab_sd", prior.slab_sd),
            float(nonzero_count / (feature_count - nonzero_count) / np.sqrt(row_count)),
            np.zeros(effect_count or feature_count),
            np.zeros(effect_count or feature_count),
            is_on_effects=effect_count is not None,
        )

    def add_weights(
        self, add_input: Callable[[str, Any], Any], noise_sd: Any, shape: dict[str, tuple[Any, ...]]
    ) -> Variable:
        """Add the priors and return the weights, whose dims or shape are in `shape`.

        All the weights of one feature share its local scale.
        """

        def add_scale(name: str, value: float | ScalarPrior) -> Variable:
            return value.add_variable(name) if isinstance(value, ScalarPrior) else add_input(f"{name}_value", value)

        if self.global_sd is None:
            global_sd = pm.HalfCauchy("global_sd", add_input("global_share", self.global_sd_ratio) * noise_sd)
        else:
            global_sd = add_scale("global_sd", self.global_sd)
        slab_sd = add_scale("slab_sd", self.slab_sd)
        local_scale = pm.HalfCauchy("local_scale", 1, **{key: axes[-1:] for key, axes in shape.items()})
        prior_precision = 1 / pt.square(global_sd * local_scale) + 1 / pt.square(slab_sd)
        precision = prior_precision + add_input("information", self.information) / noise_sd**2
        origin = add_input("origin", -self.pilot_estimate * np.sqrt(self.information)) / noise_sd
        w_unit = pm.Normal("w_unit", origin, pt.sqrt(precision / prior_precision), **shape)
        return (w_unit - origin) / pt.sqrt(precision)

    def get_initial_values(self, noise_sd: float) -> dict[str, tuple[Array | float, Array | float]]:
        global_sd = self.global_sd if isinstance(self.global_sd, float) else self.global_sd_ratio * noise_sd
        log_local_scale = np.log(np.maximum(np.abs(self.pilot_estimate) / global_sd, 1))
        initial_values: dict[str, tuple[Array | float, Array | float]] = {
            "local_scale": (log_local_scale, 1.0),
            "w_unit": (0 * log_local_scale, 1.0),
        }
        if self.global_sd is None:
            initial_values["global_sd"] = np.log(global_sd), 1.0
        elif isinstance(self.global_sd, ScalarPrior):
            initial_values["global_sd"] = self.global_sd.find_unconstrained_point(global_sd), 1.0
        if isinstance(self.slab_sd, ScalarPrior):
            initial_values["slab_sd"] = (
                self.slab_sd.find_unconstrained_point(max(noise_sd, np.abs(self.pilot_estimate).max())),
                1.0,
            )
        return initial_values
