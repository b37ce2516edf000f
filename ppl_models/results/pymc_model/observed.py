"""Simulate an observed variable of any model, compute its log-likelihood, and choose its test statistics."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pymc.distributions.distribution import PartialObservedRV

from ppl_models.core.labelling import to_dataset
from ppl_models.core.model_access import strip_initial_values
from ppl_models.core.posterior import Draws, PosteriorState
from ppl_models.core.protocols import ObservedVariable
from ppl_models.core.result_records import CURVATURE, SERIAL_CORRELATION, SPREAD
from ppl_models.models.common.class_statistics import ClassStatistics
from ppl_models.models.common.residual_patterns import ResidualPatterns
from ppl_models.results.pymc_model.outcome import PyMCOutcome
from ppl_models.results.pymc_model.prediction import RowPredictor
from ppl_models.utils.arrays import Array, Matrix, Vector, count_draws, iter_chunk_slices

_MIN_RESIDUAL_ROWS, _MAX_RESIDUAL_ROWS, _RESIDUAL_DRAW_COUNT = 12, 5000, 1000


class PyMCObservedVariable(ObservedVariable):
    """`draws` are any draws of the model's free variables, which serve to analyse its graph."""

    def __init__(self, model: pm.Model, name: str, draws: Draws) -> None:
        self.model, self.outcome = model, PyMCOutcome(model, name, draws)
        self.observed_name = self.outcome_label = name
        self.observed = self.outcome.observed.astype(float)

    @property
    def classes(self) -> tuple[int, ...] | None:  # type: ignore[override]
        return self.outcome.classes

    @cached_property
    def _is_count(self) -> bool:
        return not self.classes and not self.model[self.observed_name].dtype.startswith("float")

    @cached_property
    def _inputs(self) -> pd.DataFrame:
        """The columns, if each row has one outcome. An index of groups is left out, as its order means nothing."""
        if self.outcome.rows.observed.ndim != 1:
            return pd.DataFrame(index=range(len(self.observed)))
        return self.outcome.get_training_inputs().drop(columns=self.outcome.list_grouping_columns(), errors="ignore")

    def simulate_observed(self, draws: Draws, rng: np.random.Generator) -> Array:
        rows = self.outcome.rows
        graph, seed = rows.get_graph(rows.observed_parents), int(rng.integers(2**63))
        replicates = RowPredictor(rows, graph, rows.bind_draws(draws), seed, is_fitted=True).collect_draws(False)
        return replicates.reshape(-1, *rows.observed.shape).astype(self.model[self.observed_name].dtype, copy=False)

    def compute_test_statistics(self, data: Array) -> dict[str, Vector]:
        if self.classes:
            return self._class_statistics(data)
        return {"share of zeros": (data == 0).mean(axis=1)} if self._is_count and self.observed.size > 1 else {}

    @cached_property
    def _class_statistics(self) -> ClassStatistics:
        return ClassStatistics(self._inputs, self.observed.astype(int))

    def compute_discrepancies(self, draws: Draws, rng: np.random.Generator) -> dict[str, Vector]:
        graph = self.outcome.rows.get_graph()
        is_multivariate = getattr(graph.variable.owner.op, "ndim_supp", 1) > 0
        if self.classes or is_multivariate or len(self.observed) < _MIN_RESIDUAL_ROWS or not graph.has_exact_mean:
            return {}
        indices = np.linspace(0, count_draws(draws) - 1, _RESIDUAL_DRAW_COUNT).round().astype(int)
        predictor = self.outcome.bind_rows(PosteriorState({k: v[indices] for k, v in draws.items()}, 0))
        predictor, rows = replace(predictor, seed=int(rng.integers(2**63))), slice(_MAX_RESIDUAL_ROWS)
        if len(self.observed) > _MAX_RESIDUAL_ROWS:
            if self.outcome.rows.local_names is None or self.outcome.rows.observed.ndim > 1:
                return {}
            rows = np.sort(rng.choice(len(self.observed), _MAX_RESIDUAL_ROWS, replace=False))  # type: ignore[assignment]
            predictor = replace(predictor, values=self.outcome.rows.take_rows(predictor.values, rows, is_fitted=True))
        means = predictor.collect_draws(True)
        observed, replicated = self.observed[rows] - means, predictor.collect_draws(False) - means
        # The mean absolute deviation, unlike the sd, is stable under heavy-tailed noise.
        scales = np.abs(replicated).mean(axis=0)
        scales = np.where(scales > 0, scales, np.inf)
        observed, replicated = observed / scales, replicated / scales
        patterns = ResidualPatterns(
            self._inputs.iloc[rows], self.observed[rows], observed.mean(axis=0), has_spread=not self._is_count
        )

        def compute_statistics(residuals: Matrix) -> dict[str, Vector]:
            variance = np.maximum(np.square(residuals).mean(axis=1), 1e-150)
            if self._is_count:
                return {"dispersion": 2 / np.pi * variance} | patterns(residuals)
            kurtosis = np.square(np.square(residuals)).mean(axis=1) / variance**2
            return {"residual kurtosis": kurtosis} | patterns(residuals)

        observed_statistics = compute_statistics(observed)
        return {
            name: np.append(np.median(observed_statistics[name]), values)
            for name, values in compute_statistics(replicated).items()
        }

    def suggest_remedies(self, failures: pd.DataFrame) -> list[str]:
        names, remedies = list(failures.index), []
        has_shape_failure = "mean" not in names and any(
            not name.startswith((CURVATURE, SPREAD, SERIAL_CORRELATION)) for name in names
        )
        if "mean" in names:
            remedies.append("Add an intercept, or widen the priors.")
        if any("curvature" in name or "interaction" in name for name in names):
            remedies.append("Give the mean a more flexible form, such as a smooth s(...) in ppl.build_regression.")
        if any(name.startswith(SPREAD) for name in names):
            remedies.append("Let the noise sd depend on the predictors.")
        if SERIAL_CORRELATION in names:
            remedies.append("If adjacent rows share a subject or a time, add a group effect or a trend.")
        if self._is_count and has_shape_failure:
            remedies.append(
                "Use pm.NegativeBinomial or pm.BetaBinomial for overdispersion, or a zero-inflated distribution."
            )
        elif not self.classes and has_shape_failure:
            remedies.append("Use another distribution: pm.StudentT for outliers, or pm.LogNormal or pm.Gamma for skew.")
        return remedies or ["Add predictors, interactions or group effects."]

    def compute_log_likelihood(self, draws: Draws, rows: slice) -> Matrix:
        return self.bind_log_likelihood(draws)[0](rows)

    def bind_log_likelihood(self, draws: Draws) -> tuple[Callable[[slice], Matrix], int]:
        rows = self.outcome.rows
        graph, values = rows.get_graph(), rows.bind_draws(draws)
        if rows.observed.ndim == 1 and rows.local_names is not None:
            return (
                lambda chunk: graph.compute_log_densities(
                    rows.take_rows(values, chunk, is_fitted=True), rows.observed[chunk]
                )
            ), rows.row_count
        terms = self.compute_log_likelihood_array(draws).reshape(count_draws(draws), -1)
        return lambda chunk: terms[:, chunk], terms.shape[1]

    def compute_log_likelihood_array(self, draws: Draws) -> Array:
        rows = self.outcome.rows
        if rows.is_joint or isinstance(self.model[self.observed_name].owner.op, PartialObservedRV):
            return self._compute_joint_log_likelihood(draws)
        size = rows.observed.size ** (1 + bool(getattr(rows.get_graph().variable.owner.op, "ndim_supp", 0)))
        batches = (
            {k: v[batch] for k, v in draws.items()} for batch in iter_chunk_slices(count_draws(draws), size, 2**22)
        )
        return np.concatenate(
            [rows.get_graph().compute_log_densities(rows.bind_draws(b), rows.observed) for b in batches]
        )

    def _compute_joint_log_likelihood(self, draws: Draws) -> Array:
        """Use PyMC, one draw at a time, for one large multivariate term or for one with imputed entries."""
        free_draws = {rv.name: draws[rv.name] for rv in self.model.free_RVs}
        tree = xr.DataTree.from_dict({"posterior": to_dataset(self.model, free_draws, chain_count=1)})
        tree = pm.compute_log_likelihood(
            tree, var_names=[self.observed_name], model=strip_initial_values(self.model), progressbar=False
        )
        return tree["log_likelihood"][self.observed_name].values[0]


def select_observed_variable(model: pm.Model, name: str | None, draws: Draws) -> PyMCObservedVariable:
    return PyMCObservedVariable(model, select_observed_name([rv.name for rv in model.observed_RVs], name), draws)


def select_observed_name(names: list[str], variable: str | None) -> str:
    """Return `variable` after checking that it is in `names` or, if it is `None`, the only element of `names`."""
    if not names:
        raise ValueError("The model has no observed variable, so there are no data to predict, check or leave out.")
    if variable is None and len(names) == 1:
        return names[0]
    if variable not in names:
        raise ValueError(f"Pass `variable` as one of the model's observed variables: {', '.join(names)}.")
    return str(variable)
