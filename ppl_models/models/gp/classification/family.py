"""The GP classification family: its PyMC graph, and its likelihood and predictions as functions of draws."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
from scipy.special import expit, log_expit, ndtri

from ppl_models.core.outcome_model import Scenario, accumulate_variances
from ppl_models.core.posterior import Draws, PosteriorState
from ppl_models.core.prediction import ClassPrediction
from ppl_models.data.design import Design
from ppl_models.data.labels import to_class_array
from ppl_models.kernels.covariance import CovarianceFunction
from ppl_models.limits import MAX_JOINT_DRAW_ROWS
from ppl_models.models.common.class_draws import allocate_class_draws
from ppl_models.models.common.class_statistics import ClassStatistics
from ppl_models.models.common.data_variables import add_data_variable
from ppl_models.models.gp.classification.fixed_kernel import WHITENED_LATENT_NAME, FixedKernelLatent
from ppl_models.models.gp.classification.inducing import InducingPointLatent
from ppl_models.models.gp.classification.joint_draws import draw_joint_log_odds, draw_log_odds_blocks
from ppl_models.models.gp.classification.learned_kernel import LearnedKernelLatent
from ppl_models.models.gp.outcomes import GPFamily
from ppl_models.models.gp.periods import check_period_coverage
from ppl_models.reference.logistic import expected_sigmoid
from ppl_models.utils.arrays import Array, Matrix, Vector
from ppl_models.utils.threads import limit_blas_threads

# The maximum draws × rows that a prediction caches, so that `marginal_draws()` need not factorise again.
_MAX_CACHED_ELEMENTS = 2**19
_RESIDUAL_BATCH_SIZE = 20  # draws of an average that share one factorisation of the new rows' covariance


@dataclass(eq=False, repr=False)
class GPClassification(GPFamily):
    design: Design
    latent: FixedKernelLatent | LearnedKernelLatent
    classes: tuple[Any, ...]

    name = "GP classifier"
    observed_name = "y"
    plot_module_name = "classification"
    check_remedy = "Try a rougher kernel, such as Matern32, or let its length scale be learned."

    def __post_init__(self) -> None:
        self.observed = self.design.y
        self.outcome_label = self.design.target_name
        self.dropped_rows = self.design.dropped_rows
        covariance = self.latent.covariance
        self.variables = (*covariance.variables, "f")
        self.auxiliary_variables = (*covariance.auxiliary_variables, WHITENED_LATENT_NAME)
        self.is_log_concave = isinstance(self.latent, FixedKernelLatent)
        self.is_standardised = not self.is_log_concave
        self.notes = self.design.notes
        if isinstance(self.latent, InducingPointLatent):
            inducing_count, row_count = self.latent.latent_dimension, len(self.observed)
            self.notes += (f"f is sampled at {inducing_count:,} of the {row_count:,} rows (inducing points).",)

    def get_diagnostic_failures(self, draws: Draws) -> list[str]:
        failures = self.latent.get_diagnostic_failures(draws) if isinstance(self.latent, InducingPointLatent) else []
        return failures + check_period_coverage(self.latent.covariance, self.latent.inputs)

    @property
    def covariance(self) -> CovarianceFunction:
        return self.latent.covariance

    def build_graph(self) -> None:
        y = add_data_variable("y_data", self.observed, ("obs",), np.int64)
        pm.Bernoulli(
            "y", logit_p=pm.Deterministic("f", self.latent.add_latent_function(), dims="obs"), observed=y, dims="obs"
        )

    def build_optimized_graph(self) -> None:
        pm.Potential("y", self.latent.add_optimized_graph())

    def get_initial_values(self) -> dict[str, tuple[Array | float, Array | float]]:
        return self.latent.get_initial_values()

    def propose_initial_points(self, rng: np.random.Generator) -> Iterable[Mapping[str, Array]]:
        return self.latent.iter_initial_points() if isinstance(self.latent, LearnedKernelLatent) else ()

    def replace_observed(self, observed: Mapping[str, np.ndarray]) -> GPClassification:
        """Return a copy with new labels. With a learned kernel this changes the coordinates `f_unit`, but not the prior
        of `f`.
        """
        y = np.array(observed["y"], dtype=self.observed.dtype)
        return replace(self, design=replace(self.design, y=y), latent=self.latent.replace_labels(y))

    def predict(self, state: PosteriorState, new_rows: Any) -> ClassPrediction:
        latent = self.latent
        inputs = latent.inputs if new_rows is None else self.encode_outcome_inputs(new_rows)
        draws = latent.thin_draws(state.draws)
        draw_count = len(draws["f"])
        # Given a draw, f at a new row is normal. Evenly spaced normal quantiles, one per draw and shared by all rows,
        # average over it with low Monte Carlo error, and make a row's prediction independent of the other new rows.
        noise = np.random.default_rng(state.seed).permutation(ndtri((np.arange(draw_count) + 0.5) / draw_count))[
            :, None
        ]

        def compute_proba(draw_slice: slice, mean: Matrix, sd: Matrix) -> Array:
            return expit((mean + sd * noise[draw_slice])[..., None] * [-1, 1])

        def compute_marginal_draws() -> Array:
            result = allocate_class_draws(draw_count, len(inputs), 2)

            def store_proba(draw_slice: slice, rows: slice, mean: Matrix, sd: Matrix) -> None:
                result[draw_slice, rows] = compute_proba(draw_slice, mean, sd)

            with limit_blas_threads():
                latent.visit_moments(draws, inputs, store_proba)
            return result

        def compute_joint_draws() -> Array:
            result = allocate_class_draws(draw_count, len(inputs), 2)
            with limit_blas_threads():
                f = draw_joint_log_odds(latent, draws, inputs, np.random.default_rng(state.derive_noise_seed(inputs)))
            return expit(np.multiply(f[..., None], [-1, 1], out=result), out=result)

        def accumulate_proba(draw_slice: slice, rows: slice, mean: Matrix, sd: Matrix) -> None:
            proba[rows] += compute_proba(draw_slice, mean, sd).sum(axis=0) / draw_count

        if state.gaussian and isinstance(latent, FixedKernelLatent):
            mean, sd = latent.compute_gaussian_moments(*state.gaussian, inputs)
            positive_proba = expected_sigmoid(mean, sd)
            proba = np.column_stack([1 - positive_proba, positive_proba]).clip(1e-16, 1)
        elif isinstance(latent, LearnedKernelLatent) and draw_count * len(inputs) <= _MAX_CACHED_ELEMENTS:
            cached_draws = compute_marginal_draws()
            return ClassPrediction(
                cached_draws.mean(axis=0),
                to_class_array(self.classes),
                compute_joint_draws,
                _marginal_draws_function=cached_draws.copy,
            )
        else:
            proba = np.zeros((len(inputs), 2))
            with limit_blas_threads():
                latent.visit_moments(draws, inputs, accumulate_proba)
        return ClassPrediction(
            proba, to_class_array(self.classes), compute_joint_draws, _marginal_draws_function=compute_marginal_draws
        )

    def average_outcomes(self, state: PosteriorState, scenarios: Sequence[Scenario], *, is_joint: bool = True) -> Array:
        blocks, rng = self.encode_scenarios(scenarios, is_joint=is_joint), np.random.default_rng(state.seed)
        draws, inputs = self.latent.thin_draws(state.draws), [block.inputs for block in blocks]
        if (row_count := max(map(len, inputs))) > MAX_JOINT_DRAW_ROWS:
            raise ValueError(
                f"This needs a GP classifier's joint posterior at {row_count:,} rows, and the limit is "
                f"{MAX_JOINT_DRAW_ROWS:,}. Compare two values with `estimate_contrast`, or pass `fixed_values`."
            )
        log_odds = draw_log_odds_blocks(self.latent, draws, inputs, rng, _RESIDUAL_BATCH_SIZE)
        averages = np.hstack([expit(f) @ block.weights.T for f, block in zip(log_odds, blocks, strict=True)])
        return np.stack([np.concatenate([block.weights.sum(axis=1) for block in blocks]) - averages, averages], axis=2)

    def compute_outcome_variances(self, state: PosteriorState) -> tuple[Vector, Vector]:
        probabilities = expit(state.draws["f"]).T[None]
        return accumulate_variances([(slice(None), probabilities, probabilities * (1 - probabilities))])

    def compute_log_likelihood(self, draws: Draws, rows: slice) -> Matrix:
        return log_expit((2 * self.observed[rows] - 1) * draws["f"][:, rows])

    def simulate_observed(self, draws: Draws, rng: np.random.Generator) -> Matrix:
        return 1 * (rng.logistic(size=draws["f"].shape) < draws["f"])  # type: ignore[return-value]

    def compute_test_statistics(self, data: Array) -> dict[str, Vector]:
        return self._class_statistics(data)

    @cached_property
    def _class_statistics(self) -> ClassStatistics:
        return ClassStatistics(self.get_training_inputs(), self.observed)
