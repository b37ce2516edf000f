"""What a regression needs to know about its outcome's distribution. Each module of `likelihoods/` defines one.

A method receives each parameter as a keyword argument. The values are in the parameter's own units, except where the
docstring says that they are link values.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

from ppl_models.compilation.row_density import LinearInput, VectorInput
from ppl_models.models.regression.links import IDENTITY, LOG, LOGIT, Link
from ppl_models.models.regression.supports import Support
from ppl_models.utils.arrays import Array, Vector

if TYPE_CHECKING:
    from ppl_models.models.regression.pilot.likelihoods import PilotLikelihood
    from ppl_models.models.regression.rows import Observations


@dataclass(frozen=True)
class Parameter:
    """A parameter of a distribution.

    The default prior of an auxiliary parameter is normal on the link scale. Its mean is the estimate from a model
    without predictors, plus `prior_shift` for the variation that the predictors will explain.

    Args:
        prior_sd: the sd of that prior and, if a formula models the parameter, of each standardised effect.
        build_default_prior: replaces that prior for an unmodelled parameter. It takes the outcome's scale.
        has_outcome_units: whether the parameter scales with the outcome, as a noise sd does.
        is_data: whether the user must supply the parameter's values, as for a number of trials.
    """

    link: Link
    prior_shift: float = 0.0
    prior_sd: float = 2.5
    build_default_prior: Callable[[float], Variable] | None = None
    has_outcome_units: bool = False
    is_data: bool = False


NOISE_SD = Parameter(LOG, -1, 2, lambda scale: pm.HalfNormal.dist(np.array(scale)), has_outcome_units=True)
TRIALS = Parameter(IDENTITY, is_data=True)
ZERO_PROBABILITY = Parameter(LOGIT)


def clip_log_concentration(link_value: Variable) -> Variable:
    """Limit the log of a parameter whose distribution converges as it grows, such as Student's degrees of freedom.

    Beyond 1e10, a difference of log gamma functions is mostly rounding error, which would create spurious modes.
    """
    return pt.minimum(link_value, np.log(1e10))


@dataclass(frozen=True)
class Likelihood(ABC):
    """The distribution of one row's outcome. The formula models the first of `parameters`.

    `link` is that parameter's link: its declared one, or one of `other_links`.
    """

    link: Link
    classes: tuple[Any, ...] | None = field(default=None, compare=False)

    title: ClassVar[str]  # of the model, such as "Poisson regression"
    parameters: ClassVar[Mapping[str, Parameter]]
    other_links: ClassVar[tuple[Link, ...]] = ()
    coefficient_meaning: ClassVar[str | None] = None  # completes "The coefficients are"
    is_log_concave: ClassVar[bool] = False  # in the linear predictor, given the other parameters

    @property
    def name(self) -> str:
        """The value of the `likelihood` argument, which is the name of the defining module."""
        return type(self).__module__.rpartition(".")[2]

    @property
    def primary_name(self) -> str:
        return next(iter(self.parameters))

    @property
    def is_scaled_to_outcome(self) -> bool:
        """Whether the linear predictor has the units of the linked outcome, whose spread then scales the priors."""
        return isinstance(self, LocationScaleLikelihood) or (
            isinstance(self, NumericLikelihood) and self.link is IDENTITY
        )

    def get_link(self, name: str) -> Link:
        if name == "zero_probability":
            return ZERO_PROBABILITY.link
        return self.link if name == self.primary_name else self.parameters[name].link

    @abstractmethod
    def build_distribution(self, *args: Any, **parameters: Any) -> Variable:
        """Return the PyMC distribution, from its `dist` method."""

    def build_log_density(self, y: Variable, *args: Any, **link_values: Variable) -> Variable:
        """Return the log density as an elementwise graph of link values.

        An override can be faster and more stable than PyMC's. Write it as a sum, whose terms are optimised separately.
        """
        return pm.logp(self.build_linked_distribution(link_values), y)

    def build_linked_distribution(self, link_values: Mapping[str, Variable]) -> Variable:
        return self.build_distribution(**{k: self.get_link(k).build_inverse(v) for k, v in link_values.items()})

    def build_total_log_likelihood(
        self, observations: Observations, predictor: LinearInput | VectorInput, **scalars: Variable
    ) -> Variable | None:
        """Return a specialised graph of the sum over the rows, or `None` to derive it from `build_log_density`."""
        return None

    def create_pilot(self, observations: Observations) -> PilotLikelihood | None:
        """Return a specialised likelihood for the pilot fit, or `None` to derive it from `build_log_density`."""
        return None

    def describe_coefficients(self) -> str | None:
        return self.coefficient_meaning and f"The coefficients are {self.coefficient_meaning}"


class NumericLikelihood(Likelihood):
    """A distribution of numbers. Censoring and zero inflation can wrap it."""

    support: ClassVar[Support]
    accepts_exposure: ClassVar[bool] = False
    has_elementwise_cdf: ClassVar[bool] = True  # which censoring requires

    @abstractmethod
    def create_scipy_distribution(self, *args: Any, **parameters: Any) -> Any:
        """Return the frozen SciPy distribution, from which predictions are computed."""

    def compute_moments(self, *args: Any, **parameters: Any) -> tuple[Array, Array]:
        """Return the mean and the variance. An override is several times faster than SciPy."""
        return self.create_scipy_distribution(**parameters).stats("mv")

    def sample_values(self, rng: np.random.Generator, size: tuple[int, ...], *args: Any, **parameters: Any) -> Array:
        return self.create_scipy_distribution(**parameters).rvs(size, random_state=rng)

    def build_log_survival(self, y: Variable, *args: Any, **link_values: Variable) -> Variable:
        """Return log P(outcome > y) as an elementwise graph of link values."""
        return pm.logccdf(self.build_linked_distribution(link_values), y)

    def estimate_centre(self, observations: Observations) -> float:
        """Return the link value of the rows' pooled mean, at which the intercept's default prior is centred."""
        if self.link is not LOG:
            return 0.0
        total = observations.counts @ observations.y + 0.5 * self.support.is_discrete  # finite if every count is 0
        offset = observations.get_offset(self.primary_name)
        return float(np.log(total / (observations.counts @ np.exp(offset - offset.max()))) - offset.max())

    def compute_gaussian_moments(self, mean: Vector, sd: Vector) -> tuple[Vector, Vector, Vector] | None:
        """For a normal linear predictor, return the mean and variance of the outcome's mean, and its mean variance.

        Return `None` if they have no closed form.
        """
        return None


class LocationScaleLikelihood(NumericLikelihood):
    """A likelihood under which `link.apply(y)` is the linear predictor plus noise with the scale `noise_sd`."""

    has_normal_noise: ClassVar[bool] = False  # which enables the closed forms

    def compute_log_jacobians(self, y: Vector) -> Vector:
        """Return the log derivative of the link at each outcome."""
        return -np.log(y) if self.link is LOG else np.zeros(len(y))


class ClassLikelihood(Likelihood):
    """A distribution over `classes`. The outcomes are their codes 0, 1, ..."""

    classes: tuple[Any, ...]
    is_ordered: ClassVar[bool] = False
    max_class_count: ClassVar[float] = np.inf
    has_class_coefficients: ClassVar[bool] = False  # whether each class has its own linear predictor

    @abstractmethod
    def compute_log_probabilities(self, *args: Any, **link_values: Any) -> Array:
        """Return log probabilities (classes, rows, points), from link values (..., rows, points)."""

    def compute_probabilities(self, *args: Any, **link_values: Any) -> Array:
        """Return the exponential of `compute_log_probabilities`. An override can skip the logarithm."""
        return np.exp(self.compute_log_probabilities(**link_values))

    def compute_mean_probabilities(self, weights: Vector, *args: Any, **link_values: Any) -> Array:
        """Return the probabilities (rows, classes), averaged over the points with `weights`."""
        return (self.compute_probabilities(**link_values) @ weights).T

    def compute_gaussian_probabilities(self, mean: Vector, sd: Vector) -> Array | None:
        """Return the mean probabilities (rows, classes) for a normal linear predictor, if they have a closed form."""
        return None
