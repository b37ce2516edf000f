"""The GP regression family: its graphs, closed form and predictions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import xarray as xr

from ppl_models.core.outcome_model import Scenario
from ppl_models.core.posterior import ClosedForm, Draws, PosteriorState
from ppl_models.core.prediction import Interval, compute_interval_quantiles
from ppl_models.core.predictive_mixture import PredictiveMixture
from ppl_models.data.design import Design
from ppl_models.kernels.covariance import CovarianceFunction
from ppl_models.limits import MAX_APPROXIMATION_SIZE, MAX_QUADRATURE_HYPERPARAMETERS
from ppl_models.models.gp import graph, pointwise
from ppl_models.models.gp.averages import compute_function_variances, draw_averages
from ppl_models.models.gp.bases import HilbertBasis
from ppl_models.models.gp.basis_selection import MAX_RESIDUAL_VARIANCE_RATIO, MIN_BOUNDARY_DISTANCE
from ppl_models.models.gp.conditioning import Eigenbasis, WeightSpacePosterior
from ppl_models.models.gp.graph import WHITENED_LATENT_NAME
from ppl_models.models.gp.initial_points import get_initial_point, iter_alternative_points
from ppl_models.models.gp.marginal_posterior import RegressionMarginalPosterior
from ppl_models.models.gp.outcomes import GPFamily
from ppl_models.models.gp.periods import check_period_coverage
from ppl_models.models.gp.pilot import GPPilotFit, needs_pilot, run_pilot
from ppl_models.models.gp.predictor import DrawSeeds, GPPosteriorMixture, GPPrediction
from ppl_models.models.gp.process import GaussianProcess
from ppl_models.models.gp.quadrature_posterior import GPQuadraturePosterior
from ppl_models.reference.gp import GaussianWeights, draw_functions
from ppl_models.utils.arrays import Array, Matrix, Vector, count_draws, thin_draws
from ppl_models.utils.threads import limit_blas_threads

_MIN_VALUE_FUNCTION_COST = 1e7  # in units of `GaussianProcess.evaluation_cost`: an exact GP on about 180 rows
_MAX_AVERAGED_DRAWS = 8000  # larger samples are thinned, to bound the memory of a prediction

# The latest mixture of each family. It is stored outside the family so that predicting does not mutate the model.
_MIXTURE_CACHE: WeakKeyDictionary[GPRegression, tuple[int, GPPosteriorMixture]] = WeakKeyDictionary()


@dataclass(eq=False, repr=False)
class GPRegression(GPFamily):
    design: Design
    process: GaussianProcess
    latent: bool  # whether the model includes the variable `f`
    notes: tuple[str, ...] = ()

    name = "GP regression"
    observed_name = "y"
    plot_module_name = "gp"
    check_remedy = (
        "Try another kernel or, for unequal noise or outliers, ppl.build_regression with a smooth s(x) and "
        'noise_sd="~ s(x)" or likelihood="student_t".'
    )

    def __post_init__(self) -> None:
        process, design = self.process, self.design
        self.observed, self.outcome_label, self.dropped_rows = design.y, design.target_name, design.dropped_rows
        self.is_log_concave = not process.parameters
        # Each batch conditions the process again, which on many rows costs more than its replicates.
        self.simulation_batch_size = max(self.simulation_batch_size, 16 * len(design.y))
        noise_names = tuple(dict.fromkeys([process.noise.name, "noise_sd"])) if process.noise.free_parameters else ()
        self.variables = (*process.covariance.variables, *noise_names, *["f"] * self.latent) or (WHITENED_LATENT_NAME,)
        self.auxiliary_variables = (*process.covariance.auxiliary_variables, WHITENED_LATENT_NAME)

    @property
    def approximation(self) -> str:
        """The approximation in use: "exact", "hsgp" or "inducing"."""
        return self.process.basis.name if self.process.basis else "exact"

    @property
    def approximation_size(self) -> int | None:
        """The number of basis functions or inducing points."""
        return self.process.basis.size if self.process.basis else None

    @property
    def jitter(self) -> float:
        """The variance added to the diagonal, as a fraction of the kernel's mean variance."""
        return self.process.jitter

    @property
    def mean(self) -> float:
        return self.process.mean

    @property
    def covariance(self) -> CovarianceFunction:
        return self.process.covariance

    def build_graph(self) -> None:
        if self.process.parameters:
            graph.add_public_graph(self.process, self.observed, self.latent)
        else:
            graph.add_fixed_public_graph(self.process, self._eigenbasis.gram_root, self.observed, self.latent)

    def build_optimized_graph(self) -> None:
        if self.process.parameters:
            graph.add_optimized_graph(self.process, self.latent)
        else:
            graph.add_fixed_optimized_graph(self.process, self._eigenbasis.gram_root)

    def get_initial_values(self) -> dict[str, tuple[Array | float, Array | float]]:
        start, steps = (
            (self._pilot.modes[0], self._pilot.steps)
            if self._pilot
            else (get_initial_point(self.process.parameters), {})
        )
        return {name: (value, steps.get(name, 1.0)) for name, value in (start | self._whitened_initial_values).items()}

    def propose_initial_points(self, rng: np.random.Generator) -> Iterator[Mapping[str, Array]]:
        process = self.process
        initial_points = (
            self._pilot.modes[1:]
            if self._pilot
            else iter_alternative_points(process.covariance, get_initial_point(process.parameters))
        )
        return (point | self._whitened_initial_values for point in initial_points)

    def get_value_function(self) -> Callable[[Matrix], Vector] | None:
        process = self.process
        is_costly = (
            len(process.coordinate_parameters) > MAX_QUADRATURE_HYPERPARAMETERS
            and process.evaluation_cost > _MIN_VALUE_FUNCTION_COST
        )
        return process.compute_log_posterior if is_costly and not self.latent else None

    def replace_observed(self, observed: Mapping[str, np.ndarray]) -> GPRegression:
        y, process = np.array(observed["y"], dtype=float), self.process
        process = replace(process, y=y - process.mean)
        if isinstance(process.basis, HilbertBasis):
            process = replace(
                process, basis=HilbertBasis.from_domains(process.basis.domains, process.inputs, process.y)
            )
        return replace(self, design=replace(self.design, y=y), process=process)

    def compute_closed_form(self) -> ClosedForm:
        return self._closed_form

    def get_diagnostic_failures(self, draws: Draws) -> list[str]:
        process, basis = self.process, self.process.basis
        point = process.unflatten_values(np.median(process.flatten_draws(draws), axis=0))
        values = process.covariance.compute_setting_values(point)
        kernel_variance = process.compute_kernel_variance(point)
        failures = check_period_coverage(process.covariance, process.inputs)
        if process.jitter * kernel_variance > max(0.01 * process.compute_noise_variance(point), 1e-4 * process.y.var()):
            failures.append(
                f"The kernel's variance, {kernel_variance:.2g}, is so far above the data's that the jitter is "
                "not negligible relative to the noise. Centre the inputs of a Linear or Polynomial kernel, or leave "
                "the amplitude and offset to the default."
            )
        if (
            basis
            and (
                residual_ratio := basis.compute_residual_variance(process.covariance, values)
                / process.compute_noise_floor(point)
            )
            > MAX_RESIDUAL_VARIANCE_RATIO
        ):
            failures.append(
                f"The {basis.name} basis of size {basis.size:,} is too coarse for this posterior: its residual "
                f"variance is {residual_ratio:.2g} times the noise variance. Raise `approximation_size` (to "
                f"{MAX_APPROXIMATION_SIZE:,} at most), or use a smoother kernel or the exact GP."
            )
        if isinstance(basis, HilbertBasis) and basis.compute_boundary_distance(values) < MIN_BOUNDARY_DISTANCE:
            failures.append(
                'The length scale is too long for the domain of the Hilbert-space basis. Use approximation="inducing".'
            )
        return failures

    def encode_inputs(self, new_rows: Any) -> Matrix:
        """Return the kernel's inputs at `new_rows`, or at the training rows if `new_rows` is `None`."""
        return self.process.inputs if new_rows is None else self.encode_outcome_inputs(new_rows)

    def predict(self, state: PosteriorState, new_rows: Any) -> GPPrediction:
        inputs = self.encode_inputs(new_rows)
        seeds = DrawSeeds(state.seed, state.derive_noise_seed(inputs))
        return self._build_posterior_mixture(state).predict(inputs, count_draws(state.draws), seeds)

    def average_outcomes(self, state: PosteriorState, scenarios: Sequence[Scenario], *, is_joint: bool = True) -> Array:
        blocks, seeds = self.encode_scenarios(scenarios, is_joint=is_joint), DrawSeeds(state.seed, state.seed)
        return draw_averages(self._build_posterior_mixture(state), blocks, count_draws(state.draws), seeds)[..., None]

    def compute_outcome_variances(self, state: PosteriorState) -> tuple[Vector, Vector]:
        seeds = DrawSeeds(state.seed, state.seed)
        return compute_function_variances(self._build_posterior_mixture(state), count_draws(state.draws), seeds)

    def draw_prior_functions(self, new_rows: Any, draw_count: int, rng: np.random.Generator) -> tuple[Matrix, Interval]:
        """Return (draw_count, rows) prior functions, each with its own hyperparameters, and the prior's 95% band.

        The hyperparameters are spaced over the interquartile range of their priors, because a small random sample often
        gives several nearly constant functions and one with a far larger scale. A hyperparameter with a flat prior is
        fixed at a value scaled to the data.
        """
        process, inputs, sample_size = self.process, self.encode_inputs(new_rows), max(draw_count, 500)
        values = (
            np.array([parameter.sample_prior(sample_size, rng) for parameter in process.coordinate_parameters])
            .reshape(-1, sample_size)
            .T
        )
        points = [process.unflatten_values(row) for row in values]
        central_values = np.sort(values, axis=0)[
            np.linspace(sample_size / 4, 3 * sample_size / 4, draw_count).astype(int)
        ]
        grams = (
            process.covariance.build_gram_matrix(process.unflatten_values(row), inputs)
            for row in rng.permuted(central_values, axis=0)
        )
        draws = np.vstack([draw_functions(gram, 1, rng) for gram in grams])
        variances = np.array([process.covariance.compute_gram_diagonal(point, inputs) for point in points])
        mixture = PredictiveMixture(
            np.full(sample_size, 1 / sample_size),
            lambda rows: (0 * variances[:, rows], variances[:, rows]),
            np.zeros(sample_size),
            len(inputs),
        )
        return process.mean + draws, Interval(
            *process.mean + mixture.compute_quantiles(compute_interval_quantiles(0.95), True)
        )

    def compute_log_likelihood(self, draws: Draws, rows: slice) -> Matrix:
        """Compute the log density of each row given the others, with f integrated out.

        Using p(y_i | f_i) instead would make the PSIS importance weights unreliable.
        """
        return self.bind_log_likelihood(draws)[0](rows)

    def bind_log_likelihood(self, draws: Draws) -> tuple[Callable[[slice], Matrix], int]:
        return pointwise.bind_loo_log_densities(self.process, self.process.flatten_draws(draws)), len(self.observed)

    def thin_log_likelihood(self, get_terms: Any, draws: Draws, stride: int) -> Callable[[slice], Matrix]:
        return partial(get_terms, stride=stride)  # binding again would fit a second interpolant

    def simulate_observed(self, draws: Draws, rng: np.random.Generator) -> Matrix:
        if not self.latent:
            return pointwise.simulate_marginal_outcomes(self.process, self.process.flatten_draws(draws), rng)
        return rng.normal(draws["f"], np.sqrt(np.reshape(self.process.compute_noise_variance(draws), (-1, 1))))

    def simulate_replicates(self, draws: Draws, rng: np.random.Generator) -> Matrix:
        return pointwise.draw_loo_replicates(self.process, self.process.flatten_draws(draws), rng)

    def compute_test_statistics(self, data: Array) -> dict[str, Vector]:
        return (
            {"noisiest / quietest region": self._noise_statistic.compute_noise_ratio(data)}
            if self._noise_statistic
            else {}
        )

    @cached_property
    def _noise_statistic(self) -> pointwise.HeteroscedasticityStatistic | None:
        return pointwise.HeteroscedasticityStatistic.from_inputs(self.process.inputs)

    @cached_property
    def _pilot(self) -> GPPilotFit | None:
        if not needs_pilot(self.process.covariance):
            return None
        # Above this limit only gradient-based methods apply, so check the gradient's size before running the pilot.
        if len(self.process.coordinate_parameters) > MAX_QUADRATURE_HYPERPARAMETERS:
            graph.validate_gradient_size(self.process)
        with limit_blas_threads():
            return run_pilot(RegressionMarginalPosterior.from_process(self.process))

    @cached_property
    def _eigenbasis(self) -> Eigenbasis:
        return Eigenbasis.from_process(self.process)

    @cached_property
    def _quadrature_posterior(self) -> GPQuadraturePosterior:
        return GPQuadraturePosterior(self.process, lambda: self._pilot)

    @property
    def _whitened_initial_values(self) -> dict[str, Array]:
        if not self.process.parameters:
            return {WHITENED_LATENT_NAME: np.zeros(self._eigenbasis.gram_root.shape[1])}
        return {WHITENED_LATENT_NAME: np.zeros(self.process.matrix_order)} if self.latent else {}

    def _compute_whitened_moments(self) -> tuple[Vector, Vector]:
        """Compute the posterior means and sds of `f_unit`.

        Its elements are independent of each other and of the hyperparameters.
        """
        process = self.process
        if process.parameters:
            return np.zeros(process.matrix_order), np.ones(process.matrix_order)
        root, nugget = self._eigenbasis.gram_root, process.compute_nugget({})
        total_variances = np.square(root).sum(axis=0) + nugget
        return process.y @ root / total_variances, np.sqrt(nugget / total_variances)

    def _draw_exact_posterior(self, draw_count: int, rng: np.random.Generator) -> Draws:
        draws = self._quadrature_posterior.draw_hyperparameters(draw_count, rng)
        if self._whitened_initial_values:
            mean, sd = self._compute_whitened_moments()
            draws[WHITENED_LATENT_NAME] = rng.normal(mean, sd, (draw_count, len(mean)))
        return draws

    @cached_property
    def _closed_form(self) -> ClosedForm:
        process, quadrature, rule = self.process, self._quadrature_posterior, self._quadrature_posterior.rule
        nodes = {
            name: values.reshape(len(values), -1)
            for name, values in process.unflatten_values(quadrature.node_values).items()
        }
        reported = {
            setting.name: (
                setting.compute_value(nodes),
                factor.dim if setting.base_value.ndim else None,
                factor.column_names,
            )
            for factor in process.covariance.factors
            for setting in factor.settings.values()
            if setting.free_parameters
        }
        if process.noise.free_parameters:
            reported[process.noise.name] = nodes[process.noise.name], None, ()
            reported["noise_sd"] = np.sqrt(process.compute_noise_variance(nodes)), None, ()
        means, sds, coords = {}, {}, dict[str, list[Any]]()
        for name, (values, dim, labels) in reported.items():
            sd = np.sqrt(rule.compute_expectation(np.square(values - rule.weights @ values)))
            means[name], sds[name] = ((dim, m) if dim else m[0] for m in (rule.compute_expectation(values), sd))
            coords |= {dim: list(labels)} if dim else {}
        if self.latent:
            f = GPPosteriorMixture.from_hyperparameters(process, quadrature.node_values, rule.weights).predict(
                process.inputs, 0, DrawSeeds(0, 0)
            )
            means["f"], sds["f"], coords["obs"] = ("obs", f.mean), ("obs", f.latent_sd), list(range(len(f.mean)))
        return ClosedForm(
            mean=xr.Dataset(means, coords),
            sd=xr.Dataset(sds, coords),
            log_normaliser=rule.log_integral,
            proper=all(parameter.prior.is_proper for parameter in process.parameters.values()),
            error=rule.error,
            draw=self._draw_exact_posterior,
            mean_field=None if process.parameters else self._compute_whitened_moments,
        )

    def _build_posterior_mixture(self, state: PosteriorState) -> GPPosteriorMixture:
        process = self.process
        if not process.parameters and not state.is_exact:
            component = WeightSpacePosterior(
                process, {}, self._eigenbasis.compute_features, _build_whitened_posterior(state)
            )
            return GPPosteriorMixture(
                process, np.ones(1), lambda _: component, np.reshape(process.compute_noise_variance({}), 1)
            )
        if state.is_exact:
            values, weights = self._quadrature_posterior.node_values, self._quadrature_posterior.rule.weights
        else:
            stride = -(-count_draws(state.draws) // _MAX_AVERAGED_DRAWS)
            values = process.flatten_draws(thin_draws(state.draws, stride))
            weights = np.full(len(values), 1 / len(values))
        key = 0 if state.is_exact else hash(values.tobytes())  # a family has only one exact posterior
        if self not in _MIXTURE_CACHE or _MIXTURE_CACHE[self][0] != key:
            _MIXTURE_CACHE[self] = key, GPPosteriorMixture.from_hyperparameters(process, values, weights)
        return _MIXTURE_CACHE[self][1]


def _build_whitened_posterior(state: PosteriorState) -> GaussianWeights:
    """Return the posterior of `f_unit`: `state.gaussian` if set, or else a Gaussian with the moments of the draws."""
    if state.gaussian:
        mean, factor = state.gaussian
        return GaussianWeights(mean, np.diag(factor) if factor.ndim == 1 else factor)
    draws = state.draws[WHITENED_LATENT_NAME]
    deviations = (draws - draws.mean(axis=0)) / np.sqrt(max(len(draws) - 1, 1))
    return GaussianWeights(draws.mean(axis=0), np.linalg.qr(deviations, mode="r").T)
