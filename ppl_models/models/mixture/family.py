"""The Gaussian mixture family: its graphs, diagnostics and predictions."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import lgamma
from typing import Any

import numpy as np
import pandas as pd

from ppl_models.core.factory_model import build_optimized_model
from ppl_models.core.family import Family
from ppl_models.core.posterior import Draws, PosteriorState
from ppl_models.data.frames import format_list
from ppl_models.data.points import ClusteringData
from ppl_models.models.mixture.coordinates import MixtureCoordinates
from ppl_models.models.mixture.graph import MixtureGraph
from ppl_models.models.mixture.predictor import MixturePrediction, MixturePredictor
from ppl_models.models.mixture.ties import find_decisive_tied_columns
from ppl_models.reference.mixture import compute_weighted_moments, restrict_covariance
from ppl_models.utils.arrays import Array, Matrix, Vector

_INITIAL_POINTS_PER_COMPONENT, _MAX_INITIAL_POINTS = 15, 30
_MAX_STATISTIC_COLUMNS = 4
_DIAGNOSTIC_DRAW_COUNT = 200
_MIN_OCCUPIED_ROWS = 10  # weight × row count that an empty component is unlikely to reach
_EMPTY_FRACTION_THRESHOLD = 0.2
_MIN_RESOLVED_SD = 0.55  # in rounding steps; below it, the rounding penalty raises a variance by over 8%
_MIN_NEAR_GAUSSIAN_ROWS = 2000
_MAX_SD_RATIO = 2.0  # relative to the sd of a component's own rows


@dataclass(eq=False, repr=False)
class GaussianMixture(Family):
    points: ClusteringData
    graph: MixtureGraph

    name = "Gaussian mixture"
    variables = ("weights", "means", "scales", "covariances")
    auxiliary_variables = ("correlation_factors",)
    observed_name = "x"
    simulation_batch_size = 2**20  # the test statistics make several copies of a batch
    is_supervised = False
    plot_module_name = "mixture"
    check_remedy = "Use more components, which ppl.choose_components can select, or a full covariance."

    def __post_init__(self) -> None:
        self.observed, self.dropped_rows = self.points.values, self.points.dropped_rows
        self.notes = (*self.points.notes, *self._build_rounding_notes())
        self.outcome_label = (
            self.points.column_names[0] if len(self.points.column_names) == 1 else "the first principal component"
        )
        self.suits_independence_sampler = len(self.observed) >= _MIN_NEAR_GAUSSIAN_ROWS
        self.log_labelling_count = lgamma(self.graph.component_count + 1)

    def _build_rounding_notes(self) -> list[str]:
        """Name each column in which the rounding penalty, and not the data, determines a component's variance."""
        pilot = self.graph.pilot
        if pilot.resolution is None:
            return []
        min_sds = np.sqrt(pilot.best_components.covariances.diagonal(axis1=1, axis2=2).min(axis=0))
        return [
            f"Column {name!r} is rounded to steps of {step * scale:.3g}, and a component is narrower than the data can "
            f"resolve. Its sd is about {sd * scale:.2g} because of the rounding, and the unrounded sd may be smaller."
            for name, sd, step, scale in zip(
                self.points.column_names, min_sds, pilot.resolution, pilot.scale, strict=True
            )
            if sd < _MIN_RESOLVED_SD * step
        ]

    def get_training_inputs(self) -> pd.DataFrame:
        return self.points.input_frame

    def build_graph(self) -> None:
        self.graph.add_public_graph(self.observed)

    def build_optimized_graph(self) -> None:
        self.graph.add_optimized_graph(self.observed)

    def get_initial_values(self) -> dict[str, tuple[Array | float, Array | float]]:
        return self._coordinates.get_initial_values(len(self.observed))

    def propose_initial_points(self, rng: np.random.Generator) -> Iterator[dict[str, Array]]:
        pilot = self.graph.pilot
        for run_index in range(
            min(_INITIAL_POINTS_PER_COMPONENT * (self.graph.component_count - 1), _MAX_INITIAL_POINTS)
        ):
            yield self._coordinates.unconstrain_components(pilot.to_user_units(pilot.restart_em(run_index, rng)))

    def relabel_points(self, points: Matrix) -> Matrix:
        return self._coordinates.relabel_points(points)

    def replace_observed(self, observed: Mapping[str, np.ndarray]) -> GaussianMixture:
        values = np.array(observed["x"], dtype=float)
        graph = replace(self.graph, pilot=self.graph.pilot.refit_components(values))
        return GaussianMixture(replace(self.points, values=values), graph)

    def get_diagnostic_failures(self, draws: Draws) -> list[str]:
        """Report components whose summary reflects the prior instead of the data, which could mislead a reader."""
        thinned_draws = {
            name: values[:: max(1, len(values) // _DIAGNOSTIC_DRAW_COUNT)] for name, values in draws.items()
        }
        return (
            self._diagnose_empty_components(thinned_draws)
            + self._diagnose_inflated_variances(thinned_draws)
            + self._diagnose_label_switching(thinned_draws)
            + self._diagnose_tied_values(thinned_draws)
        )

    def _diagnose_tied_values(self, draws: Draws) -> list[str]:
        pilot, names = self.graph.pilot, self.points.column_names
        labels = self._build_predictor(draws).predict(pilot.centre + pilot.scale * pilot.points, names, 0).labels
        tied_columns = find_decisive_tied_columns(pilot.points, labels, self.graph.component_count, pilot.prior.kind)
        if not tied_columns:
            return []
        return [
            f"Tied values in {format_list([names[j] for j in tied_columns], 8)} determine the clusters: a component "
            "collapses onto one value, and the other columns alone give different clusters. Leave out codes and "
            "columns with few distinct values, or fit each of their groups separately."
        ]

    def _diagnose_label_switching(self, draws: Draws) -> list[str]:
        """Report an occupied component whose mean varies across draws by more than `_MAX_SD_RATIO` times its own sd.

        Many rows determine a mean to well within their sd, unless the draws assign different rows to the component.
        """
        is_occupied = (draws["weights"] * len(self.observed) > _MIN_OCCUPIED_ROWS).all(axis=0)
        within_variances = np.median(draws["covariances"].diagonal(axis1=2, axis2=3), axis=0)
        is_switching = is_occupied & (draws["means"].var(axis=0) > _MAX_SD_RATIO**2 * within_variances).any(axis=1)
        if not is_switching.any():
            return []
        return [
            f"Component {is_switching.argmax()} represents different clusters in different draws, so its summary and "
            "memberships mix them. Predictive densities remain valid. Try another number of components, or fewer "
            "columns."
        ]

    def _diagnose_inflated_variances(self, draws: Draws) -> list[str]:
        """Report a component that the default prior inflates: it adapts only to narrow clusters that the
        pilot found.
        """
        if self.graph.scale_prior is not None:
            return []
        pilot, variance_draws = self.graph.pilot, draws["covariances"].diagonal(axis1=2, axis2=3)
        rows = pilot.centre + pilot.scale * pilot.points
        for k, responsibilities in enumerate(
            self._build_predictor(draws).predict(rows, self.points.column_names, 0).proba.T
        ):
            size, _, scatter = compute_weighted_moments(rows, responsibilities)
            if size < _MIN_OCCUPIED_ROWS:
                continue
            sample_variances = restrict_covariance(scatter / size, pilot.prior.kind).diagonal()
            fitted_variances = np.median(variance_draws[:, k], axis=0)
            # A variance at or below the rounding variance comes from tied values, and is inflated deliberately.
            is_inflated = (sample_variances > pilot.rounding_variance) & (
                fitted_variances > _MAX_SD_RATIO**2 * sample_variances
            )
            if is_inflated[j := is_inflated.argmax()]:
                return [
                    f"Component {k} is much narrower than the others: its rows have an sd of "
                    f"{sample_variances[j] ** 0.5:.2g} in {self.points.column_names[j]!r}, which the default prior "
                    f"widens to {fitted_variances[j] ** 0.5:.2g}. Pass a `scale_prior` that allows both, such as a "
                    "wide pm.LogNormal.dist."
                ]
        return []

    def _diagnose_empty_components(self, draws: Draws) -> list[str]:
        if (draws["weights"] * len(self.observed) > _MIN_OCCUPIED_ROWS).all():
            return []
        empty_fractions = (self._build_predictor(draws).compute_component_sizes(self.observed) < 0.5).mean(axis=1)
        if empty_fractions.max() < _EMPTY_FRACTION_THRESHOLD:
            return []
        return [
            f"Component {empty_fractions.argmax()} holds no rows in {empty_fractions.max():.0%} of the draws, where "
            "its mean and covariance come from the prior alone: the data do not need "
            f"{self.graph.component_count} components. Use fewer, or compare several numbers with "
            "ppl.choose_components."
        ]

    def predict(self, state: PosteriorState, new_rows: Any) -> MixturePrediction:
        rows = self.points.encode_rows(new_rows)
        return self._build_predictor(state.draws).predict(rows, self.points.column_names, state.derive_noise_seed(rows))

    def compute_log_likelihood(self, draws: Draws, rows: slice) -> Matrix:
        return self._build_predictor(draws).compute_log_likelihood(self.observed[rows])

    def simulate_observed(self, draws: Draws, rng: np.random.Generator) -> Array:
        return self._build_predictor(draws).simulate_data_sets(len(self.observed), rng)

    def reduce_rows_to_scalars(self, data: Array) -> Matrix:
        return data[..., 0] if data.shape[-1] == 1 else self._standardise_data(data) @ self.principal_axes[0]

    def compute_test_statistics(self, data: Array) -> dict[str, Vector]:
        """Compute kurtoses and correlations.

        A mixture fits means and variances almost by construction, whereas too few components cause misfit in the tails.
        """
        names = self.points.column_names[:_MAX_STATISTIC_COLUMNS]
        offsets = np.ascontiguousarray(self._standardise_data(data)[..., : len(names)].transpose(2, 0, 1))
        offsets -= offsets.mean(axis=2, keepdims=True)
        offsets /= np.maximum(np.sqrt(np.square(offsets).mean(axis=2, keepdims=True)), 1e-100)
        kurtoses = np.square(np.square(offsets)).mean(axis=2)
        statistics = {f"kurtosis of {name}": kurtosis for name, kurtosis in zip(names, kurtoses, strict=True)}
        for i, j in zip(*np.triu_indices(len(names), 1), strict=True):
            statistics[f"correlation of {names[i]} and {names[j]}"] = (offsets[i] * offsets[j]).mean(axis=1)
        return statistics

    @cached_property
    def principal_axes(self) -> Matrix:
        """The principal axes of the standardised columns, as rows, in order of decreasing variance."""
        standardised = self._standardise_data(self.observed)
        axes = np.linalg.eigh(standardised.T @ standardised)[1].T[::-1]
        return axes * np.where(axes[:, :1] < 0, -1, 1)

    def _build_predictor(self, draws: Draws) -> MixturePredictor:
        return MixturePredictor(
            draws["weights"], draws["means"], draws["covariances"], self.graph.pilot.variance_floors
        )

    def _standardise_data(self, data: Array) -> Array:
        return (data - self.graph.pilot.centre) / self.graph.pilot.scale

    @cached_property
    def _coordinates(self) -> MixtureCoordinates:
        return MixtureCoordinates(self.graph, build_optimized_model(self))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_coordinates"}
