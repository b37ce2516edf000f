"""Two classes. The formula models the probability of the second."""

import numpy as np
import pymc as pm
from pytensor.graph import Variable
from scipy import special

from ppl_models.compilation.elementwise import compute_softplus
from ppl_models.compilation.row_density import LinearInput, VectorInput
from ppl_models.models.regression.likelihood import (
    ClassLikelihood,
    Parameter,
)
from ppl_models.models.regression.links import LOGIT, PROBIT
from ppl_models.models.regression.pilot.likelihoods import BernoulliPilot
from ppl_models.models.regression.rows import Observations
from ppl_models.models.regression.softmax.partition import build_softmax_log_likelihood
from ppl_models.reference.logistic import expected_sigmoid
from ppl_models.utils.arrays import Array, Vector


class Bernoulli(ClassLikelihood):
    parameters = {"probability": Parameter(LOGIT)}
    other_links = (PROBIT,)
    max_class_count = 2
    is_log_concave = True

    @property
    def title(self) -> str:  # type: ignore[override]
        return "logistic regression" if self.link is LOGIT else "probit regression"

    def build_distribution(self, probability: Variable) -> Variable:
        return pm.Bernoulli.dist(probability)

    def compute_log_probabilities(self, probability: Array) -> Array:
        signed_values = np.array([-probability, probability])
        return -compute_softplus(-signed_values) if self.link is LOGIT else special.log_ndtr(signed_values)

    def build_log_density(self, y: Variable, probability: Variable) -> Variable:
        return self.link.build_log_probabilities((2 * y - 1) * probability)[0]

    def build_total_log_likelihood(  # type: ignore[override]
        self, observations: Observations, predictor: LinearInput | VectorInput
    ) -> Variable | None:
        if self.link is not LOGIT or isinstance(predictor, VectorInput):
            return None
        theta = predictor.coefficients[None]
        return build_softmax_log_likelihood(theta, predictor.columns, observations.y, 2, observations.weights)

    def create_pilot(self, observations: Observations) -> BernoulliPilot | None:
        if self.link is not LOGIT:
            return None
        return BernoulliPilot(observations.y, observations.get_offset(self.primary_name), observations.counts)

    def compute_probabilities(self, probability: Array) -> Array:
        if self.link is not LOGIT:
            return special.ndtr(np.array([-probability, probability]))
        first, second = result = np.empty((2, *probability.shape))
        np.exp(np.minimum(probability, 700, out=second), out=second)
        np.reciprocal(np.add(second, 1, out=first), out=first)
        second *= first  # avoids 1 - p, which would round a small probability to 0
        return result

    def compute_gaussian_probabilities(self, mean: Vector, sd: Vector) -> Array:
        smaller = expected_sigmoid(-abs(mean), sd) if self.link is LOGIT else special.ndtr(-abs(mean) / np.hypot(1, sd))
        return np.where(mean[:, None] * [-1, 1] > 0, 1 - smaller[:, None], smaller[:, None]).clip(min=1e-300)

    def describe_coefficients(self) -> str:
        scale = "log odds" if self.link is LOGIT else "probits"
        return f"The coefficients are {scale} of {self.classes[1]!r} against {self.classes[0]!r}"
