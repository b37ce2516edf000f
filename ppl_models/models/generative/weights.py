"""Class weights: learned under a Dirichlet prior, or fixed by the user."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

from ppl_models.compilation.numba_term import NumbaTerm
from ppl_models.core.posterior import Draws
from ppl_models.core.priors import is_distribution
from ppl_models.data.frames import format_list
from ppl_models.models.common.data_variables import add_data_variable
from ppl_models.models.common.prior_free_variables import add_simplex_variable, compute_simplex_term
from ppl_models.models.generative.block import VariableMoments
from ppl_models.reference.conjugate import Dirichlet
from ppl_models.utils.arrays import Array, Matrix, Vector

_WEIGHT_SUM_TOLERANCE = 0.011  # accepts weights rounded to two decimal places, such as three of 0.33


@dataclass(frozen=True, eq=False)
class ClassWeights:
    """`prior_values` holds the weights if `is_fixed`, and otherwise the concentration of the Dirichlet prior."""

    prior_values: Vector
    is_fixed: bool
    class_counts: Vector

    @cached_property
    def prior(self) -> Dirichlet:
        return Dirichlet(self.prior_values, np.zeros(len(self.prior_values), dtype=int))

    @cached_property
    def posterior(self) -> Dirichlet:
        return self.prior.update(self.class_counts)

    def add_variable(self, prior_values: Any) -> Variable:
        return pt.as_tensor(prior_values) if self.is_fixed else pm.Dirichlet("weights", prior_values, dims="class")

    def build_optimized_graph(self) -> None:
        if self.is_fixed:
            pm.Potential("y", add_data_variable("class_constant", self.compute_log_evidence()))
            return
        logits = add_simplex_variable("weights", len(self.prior_values))
        exponents = add_data_variable("class_powers", [*(self.posterior.alpha - 1), -self.prior.log_normaliser])
        pm.Potential("y", NumbaTerm(compute_simplex_term, 1).build_value(logits, exponents))

    def get_initial_values(self) -> dict[str, tuple[Array, Array | float]]:
        log_counts = np.log(self.class_counts + self.prior_values)
        return (
            {} if self.is_fixed else {"weights": ((log_counts - log_counts.mean())[:-1], np.exp(-log_counts.min() / 2))}
        )

    def compute_moments(self) -> VariableMoments:
        return {} if self.is_fixed else {"weights": (("class",), self.posterior.mean, self.posterior.sd)}

    def compute_log_evidence(self) -> float:
        if self.is_fixed:
            return float(self.class_counts @ np.log(self.prior_values))
        return self.posterior.log_normaliser - self.prior.log_normaliser

    def sample_posterior(self, draw_count: int, rng: np.random.Generator) -> Draws:
        return {} if self.is_fixed else {"weights": self.posterior.draw_samples(draw_count, rng)}

    @property
    def log_predictive(self) -> Vector:
        return np.log(self.prior_values if self.is_fixed else self.posterior.mean)

    @property
    def loo_log_predictive(self) -> Vector:
        """Each class's `log_predictive` with one of its rows removed, relative to the unchanged other classes."""
        return self.log_predictive + (0 if self.is_fixed else np.log1p(-1 / self.posterior.alpha))

    def compute_log_weights(self, draws: Draws) -> Matrix:
        return np.log(self.prior_values[None] if self.is_fixed else np.maximum(draws["weights"], 1e-300))


def parse_class_prior(class_prior: Any, classes: Sequence[Any], codes: np.ndarray) -> ClassWeights:
    counts, ones = np.bincount(codes).astype(float), np.ones(len(classes))
    if class_prior is None:
        return ClassWeights(ones, False, counts)
    if isinstance(class_prior, str) and class_prior == "uniform":
        return ClassWeights(ones / len(ones), True, counts)
    if is_distribution(class_prior):
        node = class_prior.owner
        if node is None or not isinstance(node.op, pm.Dirichlet):
            raise ValueError("A distribution for `class_prior` must be a Dirichlet, such as pm.Dirichlet.dist([1, 9]).")
        return ClassWeights(
            _validate_positive_weights(node.op.dist_params(node)[0].eval(mode="FAST_COMPILE"), classes), False, counts
        )
    if isinstance(class_prior, Mapping | pd.Series):
        weights_by_label = dict(class_prior.items())
        if set(weights_by_label) != set(classes):
            raise ValueError(
                f"`class_prior` names {format_list(list(weights_by_label), 12)}, but the classes are "
                f"{format_list(classes, 12)}. Give a weight for each class."
            )
        class_prior = [weights_by_label[label] for label in classes]
    weights = _validate_positive_weights(class_prior, classes)
    if abs(weights.sum() - 1) > _WEIGHT_SUM_TOLERANCE:
        raise ValueError(f"`class_prior` sums to {weights.sum():.6g}. Pass probabilities that sum to 1.")
    return ClassWeights(weights / weights.sum(), True, counts)


def _validate_positive_weights(values: Any, classes: Sequence[Any]) -> Vector:
    array = np.asarray(values)
    if array.shape != (len(classes),) or array.dtype.kind not in "iuf" or not ((array > 0) & (array < np.inf)).all():
        raise ValueError(
            f"`class_prior` is {values!r}. Pass a positive number for each of the classes {format_list(classes, 12)}, "
            'in that order or as a dict; or "uniform".'
        )
    return array.astype(float)
