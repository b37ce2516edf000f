"""Three or more unordered classes, whose probabilities are the softmax of one linear predictor each."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

from ppl_models.compilation.row_density import LinearInput, VectorInput
from ppl_models.models.common.data_variables import add_data_variable
from ppl_models.models.regression.likelihood import ClassLikelihood, Parameter
from ppl_models.models.regression.links import IDENTITY
from ppl_models.models.regression.pilot.likelihoods import SoftmaxPilot
from ppl_models.models.regression.rows import Observations
from ppl_models.models.regression.softmax.partition import build_softmax_log_likelihood
from ppl_models.reference.logistic import build_class_coding, log_softmax
from ppl_models.utils.arrays import Array, compute_softmax


class Categorical(ClassLikelihood):
    """The link values are the contrasts of the classes' logits, in the coding of `build_class_coding`."""

    title = "logistic regression"
    parameters = {"logits": Parameter(IDENTITY)}
    is_log_concave = has_class_coefficients = True

    @property
    def coding(self) -> Array:
        return build_class_coding(len(self.classes))

    def build_distribution(self, logits: Variable) -> Variable:
        return pm.Categorical.dist(logit_p=logits)

    def compute_log_probabilities(self, logits: Array) -> Array:
        return log_softmax(np.tensordot(self.coding, logits, 1))

    def compute_probabilities(self, logits: Array) -> Array:
        return compute_softmax(np.tensordot(self.coding, logits, 1), axis=0)

    def build_total_log_likelihood(self, observations: Observations, predictor: LinearInput | VectorInput) -> Variable:  # type: ignore[override]
        if isinstance(predictor, VectorInput):
            logits, counts = add_data_variable("class_coding", self.coding) @ predictor.values, observations.counts
            totals = add_data_variable("totals", counts * (observations.y == np.arange(len(self.classes))[:, None]))
            return (totals * logits).sum() - add_data_variable("row_weights", counts) @ pt.logsumexp(logits, axis=0)
        theta = add_data_variable("versus", self.coding[1:] - self.coding[0]) @ predictor.coefficients
        return build_softmax_log_likelihood(
            theta, predictor.columns, observations.y, len(self.classes), observations.weights
        )

    def create_pilot(self, observations: Observations) -> SoftmaxPilot:
        return SoftmaxPilot(observations.y, self.coding, observations.counts)
