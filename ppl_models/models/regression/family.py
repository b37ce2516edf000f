"""A regression as a `Family`: each protocol's methods, delegated to the module that implements them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ppl_models.core.family import Family
from ppl_models.core.fast_paths import FastPath
from ppl_models.core.outcome_model import OutcomeModel, Scenario
from ppl_models.core.posterior import ClosedForm, Draws, PosteriorState
from ppl_models.core.prediction import CENSORING_LABELS, ClassPrediction, Prediction
from ppl_models.data.design import Design
from ppl_models.models.regression.check_statistics import build_test_statistics
from ppl_models.models.regression.coefficients.exchanged_modes import diagnose_exchanged_modes
from ppl_models.models.regression.coefficients.parameterisation import AUXILIARY_VARIABLES, COEFFICIENT_VARIABLES
from ppl_models.models.regression.data import RegressionData
from ppl_models.models.regression.graphs import build_optimised_graph, build_public_graph
from ppl_models.models.regression.initial_values import InitialValues
from ppl_models.models.regression.likelihood import ClassLikelihood, NumericLikelihood
from ppl_models.models.regression.links import IDENTITY
from ppl_models.models.regression.mixed.paths import MixedModelPaths
from ppl_models.models.regression.parameter_map import ParameterMap
from ppl_models.models.regression.prediction.averaging import PosteriorAverager
from ppl_models.models.regression.prediction.classes import predict_classes, sample_classes
from ppl_models.models.regression.prediction.expected import ExpectedOutcomes
from ppl_models.models.regression.prediction.numeric import NumericPredictor
from ppl_models.models.regression.prediction.posterior_points import PosteriorPoints
from ppl_models.models.regression.priors.description import describe_priors
from ppl_models.models.regression.priors.generalised import reparameterise_horseshoe
from ppl_models.models.regression.quadrature import QuadraturePosterior, integrate_coefficients
from ppl_models.models.regression.remedies import suggest_remedies
from ppl_models.models.regression.rows import Observations, RegressionRows
from ppl_models.models.regression.specification import RegressionSpecification
from ppl_models.models.regression.terms.loo import integrate_row_effects
from ppl_models.utils.arrays import Array, Matrix, Vector, check_allocation_size
from ppl_models.utils.weights import list_unit_rows, sample_unit_rows

_MAX_CHECKED_UNITS = 10**6  # a check of weighted rows uses a random sample of this many observations
# With this many features for each row, a horseshoe's global sd mixes several times more slowly.
_WIDE_DESIGN_RATIO, _WIDE_HORSESHOE_THINNING = 3, 4


@dataclass(eq=False, repr=False)
class Regression(Family, OutcomeModel):
    specification: RegressionSpecification
    notes: tuple[str, ...] = ()

    observed_name = "y"
    has_independent_rows = True

    def __post_init__(self) -> None:
        specification, design = self.specification, self.design
        self.observed, self.outcome_label, self.classes = design.y, design.target_name, design.classes
        self.dropped_rows, self.frequency_weights = design.dropped_rows, specification.data.observations.weights
        if self.frequency_weights is not None:
            self.dropped_rows_cause = "missing values or a weight of 0"
        if (codes := specification.data.observations.censoring) is not None:
            self.censoring = CENSORING_LABELS[codes]
        self.name = specification.likelihood.title
        if specification.row_likelihood.has_zero_probability:
            self.name = f"{'zero-inflated' if specification.row_likelihood.is_discrete else 'hurdle'} {self.name}"
        self.name = f"censored {self.name}" if specification.data.censoring else self.name
        self.plot_module_name = "logistic" if self.classes else "numeric"
        self.is_log_concave = specification.is_log_concave
        coefficients = specification.coefficients
        has_hierarchy = coefficients.shrinkage or coefficients.scale_prior
        self.suits_independence_sampler = not (
            has_hierarchy or specification.conjugate_model or specification.term_priors
        )
        if coefficients.shrinkage and coefficients.feature_count > _WIDE_DESIGN_RATIO * len(design.y):
            self.min_thinning = _WIDE_HORSESHOE_THINNING

        others = specification.row_likelihood.parameter_names[1:]
        other_variables = [name + suffix for name in others for suffix in ("", "_intercept", "_w")]
        self.variables = (*COEFFICIENT_VARIABLES[:2], *other_variables, *COEFFICIENT_VARIABLES[2:])
        terms = specification.term_priors
        term_variables = [name for term in terms for name in term.scale_variables]
        term_variables += [name for term in terms for name in term.effect_variables]
        self.variables = tuple(dict.fromkeys([*self.variables, *term_variables]))
        self.latent_variables = tuple(term.effects_name for term in terms if term.is_smooth)
        priors = specification.coefficient_priors.values()
        self.auxiliary_variables = (
            *(prior.prefix + name for prior in priors for name in AUXILIARY_VARIABLES),
            *(name for prior in priors for name in prior.named_variables),
            *(name for term in terms for name in term.auxiliary_variables),
            *("intercept_contrasts", "w_contrasts", "cutpoints_centred"),
        )

    @property
    def design(self) -> Design:
        return self.specification.data.design

    def get_training_inputs(self) -> pd.DataFrame:
        return self.specification.data.build_input_frame()

    def list_grouping_columns(self) -> set[str]:
        return self.specification.data.grouping_columns

    def get_training_data(self) -> list[Any]:
        observations = self.specification.data.observations
        return super().get_training_data() + [
            a for a in (observations.weights, observations.censoring) if a is not None
        ]

    def read_test_rows(self, rows: Any) -> tuple[np.ndarray | None, np.ndarray | None]:
        weights, codes = self.specification.data.read_observation_columns(rows)
        return weights, None if codes is None else CENSORING_LABELS[codes]

    def describe_priors(self) -> list[str]:
        return describe_priors(self.specification)

    def build_graph(self) -> None:
        build_public_graph(self.specification)

    def build_optimized_graph(self) -> None:
        build_optimised_graph(self.specification)

    def get_initial_values(self) -> InitialValues:
        return self.specification.initial_values

    def propose_initial_points(self, rng: np.random.Generator) -> Iterator[dict[str, Array | float]]:
        """After a robust start, yield one with wide noise, which leads to the mode with no outliers if that exists."""
        if (wide_values := self.specification.wide_initial_values) is not self.specification.initial_values:
            yield {name: value for name, (value, _) in wide_values.items()}

    def get_diagnostic_failures(self, draws: Draws) -> list[str]:
        coefficients, observations = self.specification.coefficients, self.specification.data.distinct_observations
        if coefficients.shrinkage is None:
            return []
        features = coefficients.compute_features(observations.rows.matrices[self.specification.data.primary_name])
        return diagnose_exchanged_modes(
            coefficients,
            features,
            draws,
            lambda d, rows: self._bind_rows(observations, d)(rows) * observations.counts[rows],
        )

    @cached_property
    def quadrature(self) -> QuadraturePosterior:
        return integrate_coefficients(self.name, self.specification)

    @cached_property
    def _mixed_paths(self) -> MixedModelPaths | None:
        return MixedModelPaths(self.specification) if self.specification.term_priors else None

    def prefers_closed_form(self) -> bool:
        return self._mixed_paths is None or self._mixed_paths.prefers_closed_form

    def iter_fast_paths(self) -> Iterable[FastPath]:
        return self._mixed_paths.iter_fast_paths() if self._mixed_paths else ()

    def compute_closed_form(self) -> ClosedForm:
        if self._mixed_paths:
            return self._mixed_paths.closed_form
        conjugate_model = self.specification.conjugate_model
        return conjugate_model.compute_closed_form() if conjugate_model else self.quadrature.closed_form

    def bind_parameter_map(self, draws: Draws, seed: int = 0) -> ParameterMap:
        return self.specification.parameter_map.bind_terms(self.specification.term_priors, draws, seed)

    def predict(self, state: PosteriorState, new_rows: Any) -> Prediction | ClassPrediction:
        rows = self.specification.data.read_new_rows(new_rows, state.groups)
        notes = tuple(dict.fromkeys(term.note for term in rows.terms.values() if term.note))
        return replace(self._predict_rows(state, rows), notes=notes)

    def _predict_rows(self, state: PosteriorState, rows: RegressionRows) -> Prediction | ClassPrediction:
        specification, likelihood = self.specification, self.specification.likelihood
        conjugate_model = specification.conjugate_model
        averager = PosteriorAverager(
            self.bind_parameter_map(state.draws, state.seed), rows, specification.predictor_scale
        )
        points = PosteriorPoints(
            specification.parameter_map.stack_draws(state.draws),
            self.quadrature.weighted_nodes if state.is_exact and not (conjugate_model or rows.terms) else None,
            state.gaussian if self.is_log_concave else None,
        )
        if isinstance(likelihood, ClassLikelihood):
            return predict_classes(likelihood, averager, points)
        assert isinstance(likelihood, NumericLikelihood)
        state = replace(state, noise_key=(*state.noise_key, *rows.list_vectors()))
        if conjugate_model and likelihood.link is IDENTITY:
            name = likelihood.primary_name
            prediction = conjugate_model.predict(
                state, rows.matrices[name], rows.offsets.get(name), is_gaussian=self.is_log_concave
            )
            compute_log_density = NumericPredictor(likelihood, averager, points, 0).compute_log_density
            return replace(prediction, _censored_log_density_function=compute_log_density)
        return NumericPredictor(
            likelihood, averager, points, state.derive_noise_seed(*rows.matrices.values())
        ).build_prediction()

    def encode_outcome_inputs(self, rows: pd.DataFrame) -> Matrix:
        encoded = self.specification.data.read_new_rows(rows)
        term_columns = [array for term in encoded.terms.values() for array in (term.codes, term.matrix)]
        known_values = [values for values in encoded.known_values.values() if not isinstance(values, float)]
        return np.column_stack([*encoded.matrices.values(), *encoded.offsets.values(), *known_values, *term_columns])

    def get_outcome_totals(self, rows: pd.DataFrame) -> Vector | None:
        likelihood = self.specification.likelihood
        is_proportion = not isinstance(likelihood, NumericLikelihood) or likelihood.support.upper == 1
        return self.get_outcome_sizes(rows) if is_proportion or "trials" in likelihood.parameters else None

    def get_outcome_sizes(self, rows: pd.DataFrame) -> Vector:
        data = self.specification.data
        sizes = data.exposure or data.known_values.get("trials", 1.0)
        if isinstance(sizes, float):
            return np.full(len(rows), sizes)
        return sizes.compute_values(sizes.read_new_rows(rows)).to_numpy()

    def list_auxiliary_columns(self) -> set[str]:
        return set(self.specification.data.input_columns) - self.specification.data.predictor_columns

    def average_outcomes(self, state: PosteriorState, scenarios: Sequence[Scenario], *, is_joint: bool = True) -> Array:
        return ExpectedOutcomes(self.specification, state.draws, state.seed).average_scenarios(scenarios)

    def compute_outcome_variances(self, state: PosteriorState) -> tuple[Vector, Vector]:
        return ExpectedOutcomes(self.specification, state.draws, state.seed).compute_variances()

    def compute_log_likelihood(self, draws: Draws, rows: slice) -> Matrix:
        return self._bind_rows(self.specification.data.observations, draws)(rows)

    def bind_log_likelihood(self, draws: Draws) -> tuple[Callable[[slice], Matrix], int]:
        observations = self.specification.data.distinct_observations
        return self._bind_rows(observations, draws), len(observations.y)

    def _bind_rows(self, observations: Observations, draws: Draws) -> Callable[[slice], Matrix]:
        parameter_map = self.bind_parameter_map(draws)
        points = parameter_map.split_points(parameter_map.stack_draws(draws))
        return lambda rows: parameter_map.compute_log_densities(observations.take_rows(rows), points).T

    def get_unit_indices(self) -> np.ndarray | None:
        distinct_rows = self.specification.data.distinct_rows
        if self.frequency_weights is None:
            return distinct_rows.codes if distinct_rows else None
        rows = list_unit_rows(self.frequency_weights)
        return rows if distinct_rows is None else distinct_rows.codes[rows]

    def compute_exact_loo(self) -> Vector | None:
        conjugate_model = self.specification.conjugate_model
        return conjugate_model.compute_exact_loo() if conjugate_model else None

    def integrate_local_effects(self, draws: Draws, rows: np.ndarray) -> Iterable[Vector]:
        observations = self.specification.data.distinct_observations
        return integrate_row_effects(self.bind_parameter_map(draws), observations, draws, rows)

    def simulate_observed(self, draws: Draws, rng: np.random.Generator) -> np.ndarray:
        specification, likelihood = self.specification, self.specification.likelihood
        averager = PosteriorAverager(self.bind_parameter_map(draws), specification.data.observations.rows)
        theta = specification.parameter_map.stack_draws(draws)
        if isinstance(likelihood, ClassLikelihood):
            return sample_classes(likelihood, averager, theta, rng)
        assert isinstance(likelihood, NumericLikelihood)
        values = NumericPredictor(
            likelihood, averager, PosteriorPoints(theta), int(rng.integers(2**63))
        ).sample_predictive()
        if censoring := specification.data.censoring:
            values = values.clip(censoring.lower, censoring.upper)
        return values.astype(self.observed.dtype, copy=False)

    def prepare_check(self, rng: np.random.Generator) -> Regression:
        data = self.specification.data
        if self.frequency_weights is not None:
            rows = sample_unit_rows(len(self.observed), self.frequency_weights, _MAX_CHECKED_UNITS, rng)
            data = self._take_units(np.sort(rows))
        if data.censoring:
            data = replace(data, censoring=data.censoring.impute_bounds(data.design.y, rng))
        return self._replace_data(data)

    def get_censoring_bounds(self) -> Vector | None:
        censoring = self.specification.data.censoring
        return censoring.upper if censoring and np.isfinite(censoring.upper).any() else None

    def compute_test_statistics(self, data: Array) -> dict[str, Vector]:
        return {name: values for compute in self._test_statistics for name, values in compute(data).items()}

    def suggest_remedies(self, failures: pd.DataFrame) -> list[str]:
        return suggest_remedies(self.specification, failures)

    @cached_property
    def _test_statistics(self) -> list[Callable[[Array], dict[str, Vector]]]:
        return build_test_statistics(self.specification)

    def repeat_rows(self) -> Regression:
        return (
            self
            if self.frequency_weights is None
            else self._replace_data(self._take_units(list_unit_rows(self.frequency_weights)))
        )

    def _take_units(self, rows: np.ndarray) -> RegressionData:
        data = self.specification.data
        atom_count = sum(design.inputs.shape[1] for design in data.designs.values())
        check_allocation_size(len(rows) * atom_count, "The repeated rows", "Use fewer observations.", copies=3)
        return data.take_units(rows)

    def _replace_data(self, data: RegressionData) -> Regression:
        specification = self.specification
        return self if data is specification.data else Regression(replace(specification, data=data), self.notes)

    def replace_observed(self, observed: Mapping[str, np.ndarray]) -> Regression:
        specification, likelihood, y = self.specification, self.specification.likelihood, np.array(observed["y"])
        if isinstance(likelihood, NumericLikelihood):
            allows_zero = specification.row_likelihood.has_zero_probability
            y = np.where((y == 0) & allows_zero, y, likelihood.support.clip_values(y))
            y = likelihood.support.validate_values(pd.Series(y, name="y"), allows_zero=allows_zero)
        specification = replace(specification, data=specification.data.replace_outcomes(y.astype(self.observed.dtype)))
        if (coefficients := specification.coefficients).shrinkage:  # its parameterisation depends on the outcomes
            if problem := specification.linear_problem:
                coefficients = problem.reparameterise_horseshoe(coefficients)
            else:
                coefficients = reparameterise_horseshoe(
                    coefficients,
                    specification.row_likelihood,
                    specification.data,
                    specification.null_model,
                    specification.horseshoe_noise_sd,
                )
            specification = replace(
                specification, priors=specification.priors | {likelihood.primary_name: coefficients}
            )
        return Regression(specification, self.notes)
