"""Conversions between mixture components and the flat unconstrained points that inference methods use."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import graph_replace
from scipy.optimize import linear_sum_assignment

from ppl_models.compilation.graphs import build_batched_function
from ppl_models.models.mixture.graph import MixtureGraph
from ppl_models.models.mixture.transforms import CorrelationCholeskyTransform, to_log_weights, to_simplex_logits
from ppl_models.reference.mixture import Components
from ppl_models.utils.arrays import Array, Matrix, iter_chunk_slices


class MixtureCoordinates:
    """The free variables of `model`, the optimised model of `graph`. All but the weights have one row per component."""

    def __init__(self, graph: MixtureGraph, model: pm.Model) -> None:
        self.graph, self.model = graph, model
        self.reference_components = graph.pilot.to_user_units(graph.pilot.best_components)
        self.initial_point = self.unconstrain_components(self.reference_components)

    def unconstrain_components(self, components: Components) -> dict[str, Array]:
        """Return the unconstrained value of each free variable, for `components` in the user's units."""
        graph, sds = self.graph, np.sqrt(components.covariances.diagonal(axis1=1, axis2=2))
        point = {"weights": to_simplex_logits(np.log(components.weights + 1 / len(graph.pilot.points)))}
        for name in (rv.name for rv in self.model.free_RVs[1:]):
            if name == "covariances":
                point[name] = graph.covariance_transform.forward(components.covariances, xp=np)
            elif name == "means" and graph.mean_prior is None:
                point[name] = graph.mean_transform.forward(components.means)
            elif name == "means":
                point[name] = self._apply_forward_transform(name, components.means)
            elif name == "scales":
                point[name] = self._apply_forward_transform(name, sds if self.model[name].ndim == 2 else sds[:, 0])
            else:
                point[name] = CorrelationCholeskyTransform(len(graph.column_names)).forward(
                    np.linalg.cholesky(components.covariances)
                )
        return point

    def get_initial_values(self, row_count: int) -> dict[str, tuple[Array | float, Array | float]]:
        """Return the values of the best pilot run, with step sizes of about one posterior sd."""
        standard_errors = 1 / np.sqrt(1 + row_count * self.reference_components.weights)
        steps = {
            name: standard_errors[: len(start)].reshape(-1, *[1] * (start.ndim - 1))
            for name, start in self.initial_point.items()
        }
        if self.model.rvs_to_transforms[self.model["means"]] is None:
            steps["means"] = steps["means"] * self.graph.pilot.cluster_sds
        return {name: (start, steps[name]) for name, start in self.initial_point.items()}

    def relabel_points(self, points: Matrix) -> Matrix:
        """Permute each point's components to match those of the best pilot run, which leaves the density unchanged."""
        result = np.empty_like(points)
        split_indices = np.cumsum([start.size for start in self.initial_point.values()])[:-1]
        for rows in iter_chunk_slices(len(points), self.reference_components.covariances.size):
            segments = zip(np.split(points[rows], split_indices, axis=1), self.initial_point.values(), strict=True)
            logits, *others = (segment.reshape(len(segment), *start.shape) for segment, start in segments)
            order = (
                np.arange(len(logits))[:, None],
                match_components(self.reference_components, *self._component_function(logits, *others)),
            )
            permuted = [to_simplex_logits(to_log_weights(logits)[order]), *(values[order] for values in others)]
            result[rows] = np.concatenate([array.reshape(len(array), -1) for array in permuted], axis=1)
            is_unchanged = (order[1] == np.arange(self.graph.component_count)).all(axis=1)
            result[rows][is_unchanged] = points[rows][is_unchanged]  # keep these points bit for bit
        return result

    @cached_property
    def _component_function(self) -> Callable[..., list[Array]]:
        outputs = self.model.replace_rvs_by_values([self.model[name] for name in ("weights", "means", "covariances")])
        inputs = [value.type() for value in self.model.value_vars]
        return build_batched_function(
            inputs, graph_replace(outputs, dict(zip(self.model.value_vars, inputs, strict=True)))
        )

    def _apply_forward_transform(self, name: str, value: Array) -> Array:
        """Apply the transform of the user's prior for `name`. A `value` outside the support maps to unconstrained 0."""
        variable = self.model[name]
        if (transform := self.model.rvs_to_transforms[variable]) is None:
            return value
        placeholder = pt.tensor(dtype="float64", shape=value.shape)
        (result,) = build_batched_function([placeholder], [transform.forward(placeholder, *variable.owner.inputs)])(
            value[None]
        )
        return np.nan_to_num(result[0], nan=0.0, posinf=0.0, neginf=0.0)


def match_components(pivot: Components, weights: Matrix, means: Array, covariances: Array) -> np.ndarray:
    """Return, for each draw, the index of the component that matches each component of `pivot`, as (draws, K).

    The best matching maximises the expected log-likelihood, under `pivot`, of labelled data from the draw. It therefore
    accounts for location, shape and weight together, and is independent of units. The cost of matching k to j is -π_k
    E_k[log π_j N(x | μ_j, Σ_j)].
    """
    sds = np.sqrt(pivot.covariances.diagonal(axis1=1, axis2=2))
    sd_products = sds[:, :, None] * sds[:, None, :]
    precisions = np.linalg.inv(pivot.covariances / sd_products) / sd_products
    cost_offsets = np.linalg.slogdet(pivot.covariances)[1] - 2 * np.log(np.maximum(pivot.weights, 1e-12))
    costs = np.empty((len(weights), len(cost_offsets), len(cost_offsets)))
    with np.errstate(all="ignore"):
        for j, (mean, precision) in enumerate(zip(pivot.means, precisions, strict=True)):
            distances = ((means - mean) @ precision * (means - mean)).sum(axis=2)
            costs[:, j] = weights * (
                distances + (covariances * precision).sum(axis=(2, 3)) + cost_offsets[j] - cost_offsets.min()
            )
    return np.array([linear_sum_assignment(cost)[1] for cost in np.nan_to_num(costs, nan=1e100).clip(max=1e100)])
