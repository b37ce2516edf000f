"""Sample each effect in units of its approximate posterior given the scales and the preceding coefficients.

That interpolates between the centred and the non-centred form for each level, by how much data it has. With default
priors, the terms reach the graph only as data, so adding one compiles nothing.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from math import prod
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

from ppl_models.compilation.numba_map import NumbaMap
from ppl_models.core.fast_paths import Reparameterisation
from ppl_models.core.posterior import Draws
from ppl_models.models.common.data_variables import add_data_variable
from ppl_models.models.regression.graphs import build_optimised_graph
from ppl_models.models.regression.initial_values import InitialValues
from ppl_models.models.regression.mixed import conditional_kernels as kernels
from ppl_models.models.regression.mixed.conditional_system import ConditionalSystem, build_conditional_system
from ppl_models.models.regression.mixed.pilot import PredictorPilot, fit_mixed_pilot
from ppl_models.models.regression.mixed.scales import ScaleSpace, compute_default_log_prior, list_scale_variables
from ppl_models.models.regression.specification import RegressionSpecification
from ppl_models.models.regression.terms.covariance import concatenate_layouts
from ppl_models.utils.arrays import Array, Matrix, Vector

_ROOT_ESTIMATE = 3.0
_CONTRIBUTION_OP = NumbaMap(kernels.compute_contribution, kernels.pull_back_contribution, 4, 2, 1)


@dataclass(frozen=True, eq=False)
class _ConditionalPredictor:
    """The terms of one parameter. Its free variables are z, the scales with default priors, and any other sds."""

    parameter: str
    pilot: PredictorPilot
    system: ConditionalSystem

    @cached_property
    def space(self) -> ScaleSpace:
        return ScaleSpace([v for v in list_scale_variables(self.pilot.terms) if isinstance(v.prior, np.ndarray)])

    @cached_property
    def _arrays(self) -> list[np.ndarray]:
        return self.system.list_arrays()

    @cached_property
    def _scale_map(self) -> Matrix:
        """For each scale, its unconstrained pilot estimate, and 1 if it is a group's sd or else 0."""
        pilot, estimates, flags = self.pilot, {}, {}
        for term in pilot.terms:
            estimates[term.sd_name] = np.log(pilot.sds[pilot.slices[term.name]][: len(term.sds)])
            flags[term.sd_name] = np.full(len(term.sds), float(not term.is_smooth))
            estimates[term.correlation_name] = flags[term.correlation_name] = np.zeros(len(term.concentrations))
        return np.array([self.space.flatten_values(estimates), self.space.flatten_values(flags)])

    def get_initial_values(self, public_values: InitialValues) -> InitialValues:
        pilot = self.pilot
        return {
            f"{self.parameter}_scales": (np.zeros(self.space.size), 0.4),
            f"{self.parameter}_z": (np.zeros(len(self.system.potentials)), 1.0),
        } | {term.sd_name: public_values[term.sd_name] for term in pilot.terms if term.sd_prior}

    def add_terms(self, coefficients: Variable, row_scales: Variable | None) -> Variable:
        """Add the variables and their priors, and return the contribution: (rows,), or (sets, rows)."""
        data = [self._add_data(f"system_{index}", array, array.dtype.type) for index, array in enumerate(self._arrays)]
        z = pm.Normal(f"{self.parameter}_z", shape=(data[2].shape[0],))
        row_scales = self._add_data("row_scales", np.zeros(0)) if row_scales is None else row_scales
        entries = self._add_factor_entries()
        contribution, log_ratio, _ = _CONTRIBUTION_OP(coefficients.ravel(), entries, z, row_scales, *data)
        pm.Potential(f"{self.parameter}_effects_prior", log_ratio.sum())
        return contribution.reshape((coefficients.shape[0], -1)) if coefficients.ndim > 1 else contribution

    def _add_data(self, name: str, value: Array, dtype: type = np.float64) -> Variable:
        return add_data_variable(f"{self.parameter}_{name}", value, dtype=dtype)

    def _add_factor_entries(self) -> Variable:
        terms, space = self.pilot.terms, self.space
        default_priors = [v.prior for v in space.variables if isinstance(v.prior, np.ndarray)]
        coefficients = self._add_data("scale_prior", np.hstack([np.empty((5, 0)), *default_priors]))
        x = pm.Flat(f"{self.parameter}_scales", shape=(coefficients.shape[1],))
        scales, log_jacobians = _compute_scales(pt, self._add_data("scale_map", self._scale_map), x)
        log_priors = compute_default_log_prior(pt, coefficients, scales) + log_jacobians
        pm.Potential(f"{self.parameter}_scales_prior", log_priors.sum())

        def select_scales(label: str, sizes: Mapping[str, int]) -> Variable:
            """Return the variables `sizes` in order, with 0 for those that are not in `scales`."""
            identity = np.eye(space.size)
            blocks = [
                identity[space.indices[k]] if k in space.indices else np.zeros((n, space.size))
                for k, n in sizes.items()
            ]
            return (self._add_data(f"{label}_selector", np.vstack(blocks)) * scales).sum(axis=1)

        fixed_log_sds = np.concatenate([np.log(term.sds) * (not term.is_sd_learned) for term in terms])
        log_sds = select_scales("sd", {term.sd_name: len(term.sds) for term in terms})
        log_sds += self._add_data("fixed_log_sds", fixed_log_sds)
        for term, end in zip(terms, np.cumsum([len(term.sds) for term in terms]).tolist(), strict=True):
            if term.sd_prior:
                log_sds = log_sds[end - len(term.sds) : end].inc(pt.log(term.add_user_sds(add_data_variable)))
        correlations = pt.tanh(select_scales("corr", {t.correlation_name: len(t.concentrations) for t in terms}) / 2)
        return concatenate_layouts([t.layout for t in terms]).compute_entries(pt, log_sds, correlations, self._add_data)

    def convert_draws(self, draws: Draws, beta: Matrix, row_scales: Iterable[Vector]) -> tuple[Draws, Matrix]:
        """Return the terms' variables, and the first set's standardised effects (draws, effects)."""
        terms, z, draw_count = self.pilot.terms, draws[f"{self.parameter}_z"], len(beta)
        variables, _ = self.space.constrain_points(
            _compute_scales(np, self._scale_map, draws[f"{self.parameter}_scales"])[0]
        )
        variables |= {term.sd_name: draws[term.sd_name] for term in terms if term.sd_prior}
        entries = np.hstack([t.compute_factors(variables, draw_count).reshape(draw_count, -1) for t in terms])
        rotated, arrays = np.empty(z.shape), tuple(self._arrays[:9])
        for index, point in enumerate(zip(*map(np.ascontiguousarray, (beta, entries, z)), row_scales, strict=False)):
            rotated[index] = kernels.transform_effects(*point, arrays)[0][beta.shape[1] :]
        effects, end = (self.system.rotation @ rotated.T).reshape(self.pilot.coefficients.shape[1], -1, draw_count), 0
        for term in terms:
            values = effects[:, end : (end := end + prod(term.shape[-2:]))].reshape(*term.shape, draw_count)
            variables[term.effects_name] = np.moveaxis(values if term.to_raw is None else term.to_raw @ values, -1, 0)
        return variables, effects[0].T


def _compute_scales(xp: Any, scale_map: Any, x: Any) -> tuple[Any, Any]:
    """Return the unconstrained scales and their log Jacobians, which are 0 unless they are groups' sds.

    A group's sd is proportional to softplus(x + 3)². Its square root is far nearer to normal than its logarithm, whose
    tail is long if the posterior reaches 0.
    """
    estimates, is_group_sd, softplus = scale_map[0], scale_map[1], xp.logaddexp(0.0, x + _ROOT_ESTIMATE)
    log_root = xp.log(softplus / _ROOT_ESTIMATE)
    scales = estimates + is_group_sd * 2 * log_root + (1 - is_group_sd) * x
    return scales, is_group_sd * (np.log(2 / _ROOT_ESTIMATE) + x + _ROOT_ESTIMATE - softplus - log_root)


class ConditionalReparameterisation(Reparameterisation):
    note = "The group effects and smooths were sampled in units of their conditional posterior."
    is_standardised = True

    def __init__(self, specification: RegressionSpecification) -> None:
        self.specification, rows = specification, specification.data.distinct_observations.rows
        pilots, main_name = fit_mixed_pilot(specification), specification.data.primary_name
        # A modelled noise sd changes the rows' information by large factors, which would otherwise make a funnel.
        self._noise_pilot = pilots["noise_sd"] if "noise_sd" in specification.coefficient_priors else None
        self._predictors = {
            name: _ConditionalPredictor(
                name,
                pilot,
                build_conditional_system(pilot, rows, has_row_scales=name == main_name and bool(self._noise_pilot)),
            )
            for name, pilot in pilots.items()
            if pilot.terms
        }

    def build_graph(self) -> None:
        build_optimised_graph(self.specification, self._add_terms)

    def _add_terms(self, name: str, coefficients: Variable, link_values: dict[str, Any]) -> Variable:
        row_scales = None
        if name == self.specification.data.primary_name and (noise := self._noise_pilot):
            estimate = add_data_variable("pilot_log_noise_sd", noise.compute_values(noise.coefficients)[0])
            row_scales = pt.exp(2 * (estimate - link_values["noise_sd"].values))
        return self._predictors[name].add_terms(coefficients, row_scales)

    def get_initial_values(self) -> InitialValues:
        public_values = self.specification.initial_values
        term_names = {name for term in self.specification.term_priors for name in term.get_initial_values()}
        values = {name: pair for name, pair in public_values.items() if name not in term_names}
        for predictor in self._predictors.values():
            values |= predictor.get_initial_values(public_values)
        return values

    def convert_draws(self, draws: Draws) -> Draws:
        variables, row_scales = dict(draws), dict[str, Iterable[Vector]]()
        for name, prior in reversed(self.specification.coefficient_priors.items()):
            beta = prior.stack_draws(draws)[..., prior.parameter_slice]
            coefficients = beta = beta.reshape(len(beta), prod(beta.shape[1:]))
            if predictor := self._predictors.get(name):
                term_variables, effects = predictor.convert_draws(
                    draws, beta, row_scales.get(name, repeat(np.zeros(0)))
                )
                variables |= term_variables
                coefficients = np.hstack([beta, effects]) if name == "noise_sd" else beta
            if name == "noise_sd" and (noise := self._noise_pilot):
                changes = noise.coefficients[:, 0] - coefficients
                row_scales[self.specification.data.primary_name] = (np.exp(2 * (noise.matrix @ c)) for c in changes)
        return variables
