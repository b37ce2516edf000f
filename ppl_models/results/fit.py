"""`Fit`, which every inference method returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from html import escape
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from ppl_models.core.family import Family
from ppl_models.core.flattening import build_parameter_labels, compute_distinct_mask, flatten_variables
from ppl_models.core.labelling import to_dataset
from ppl_models.core.posterior import GROUP_MODES, PosteriorState
from ppl_models.core.prediction import attach_row_index, compute_interval_quantiles
from ppl_models.data.frames import get_row_index
from ppl_models.inference.approximation import GaussianApproximation
from ppl_models.inference.diagnostics.verdict import Verdict
from ppl_models.inference.dispatch import is_closed_form, is_point_estimate
from ppl_models.inference.method import InferenceResult
from ppl_models.results.attempts import build_attempts_table
from ppl_models.results.checks import Check, check_prior, run_predictive_check
from ppl_models.results.effects.estimate import Estimate
from ppl_models.results.effects.estimator import EffectEstimator, compute_r2
from ppl_models.results.effects.population import TrainingTable
from ppl_models.results.fitted_model import FittedModel
from ppl_models.results.group_checks import GroupCheck, run_group_check
from ppl_models.results.prediction_plot import bind_prediction_plot
from ppl_models.results.sensitivity import Sensitivity, compute_prior_sensitivity
from ppl_models.results.storage import StoredFit, validate_output_path, write_fit
from ppl_models.results.summary import summarise_posterior
from ppl_models.utils.arguments import validate_seed
from ppl_models.utils.arrays import check_allocation_size, count_draws
from ppl_models.utils.display import escape_control_characters
from ppl_models.utils.pickling import CloudpickleMixin
from ppl_models.utils.progress import show_progress
from ppl_models.utils.threads import hold_graph_lock, limit_blas_threads

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class FitMetadata:
    """A description of the fitted model. It is saved with the fit, so it is available without the model."""

    title: str
    variables: tuple[str, ...]
    notes: tuple[str, ...]
    dropped_rows: tuple[Any, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Fit(CloudpickleMixin):
    """A posterior from any inference method, with a diagnostic verdict. `idata` is its ArviZ `DataTree`.

    `model` is `None` in a fit that was saved without its model and loaded again.
    """

    idata: xr.DataTree
    model: pm.Model | None
    family: Family | None
    seconds: float
    _fitted_model: FittedModel
    _metadata: FitMetadata
    _result: InferenceResult
    _seed: int

    @property
    def title(self) -> str:
        """The kind of model, such as "linear regression"."""
        return self._metadata.title

    @property
    def intact_family(self) -> Family | None:
        """`family`, unless the model had been edited when it was fitted."""
        return self._fitted_model.unedited_family

    @property
    def method(self) -> str:
        """The method that ran, which is never "auto". In a comparison it can also be "custom" or "exact_draws"."""
        return self._result.method

    @property
    def is_closed_form(self) -> bool:
        """Whether the fit is a factory's closed-form posterior."""
        return is_closed_form(self.method)

    @property
    def is_point_estimate(self) -> bool:
        """Whether the fit is a single point, with no uncertainty."""
        return is_point_estimate(self.method)

    @property
    def verdict(self) -> Verdict:
        """Whether the fit is a reliable approximation of the posterior and, if not, the reasons."""
        return self._result.verdict

    @property
    def attempts(self) -> pd.DataFrame:
        """A row for each run: its `method`, `settings`, `divergences`, `evaluations` and `seconds`, whether it was
        `ok`, and whether it was the one `returned`. It is empty if a loaded file has no record of runs."""
        return build_attempts_table(self._result)

    @property
    def evaluation_count(self) -> int | None:
        """The log density evaluations in all runs, including warm-up, the mode search and the diagnostics."""
        return sum(attempt.evaluation_count for attempt in self._result.attempts) if self._result.attempts else None

    @property
    def log_evidence(self) -> float:
        """log p(data). NaN for methods that give none, and under an improper prior, where it is undefined."""
        return self._result.log_evidence

    @property
    def log_evidence_kind(self) -> str | None:
        """Whether `log_evidence` is "exact", "laplace" or "elbo" (a lower bound); `None` if there is none."""
        return self._result.log_evidence_kind

    @property
    def approximation(self) -> GaussianApproximation | None:
        """For ADVI and Laplace: `.gaussian` on the unconstrained scale and, for ADVI, the ELBO's `.trace`."""
        return self._result.approximation

    @property
    def dropped_rows(self) -> tuple[Any, ...]:
        """The index labels of the rows that `missing="drop"` removed."""
        return self._metadata.dropped_rows

    @property
    def notes(self) -> tuple[str, ...]:
        """Messages about how the factory processed the input, which affect how to interpret the results."""
        return self._metadata.notes

    @property
    def variables(self) -> list[str]:
        """The variables that summaries show: a factory's in the user's units, and any that the user added."""
        return list(self._metadata.variables)

    def summary(self, variables: str | list[str] | None = None, *, prob: float = 0.95) -> pd.DataFrame:
        """Return a row for each parameter, with its central interval.

        An exact fit's means and sds have no Monte Carlo error. Only the lower triangle of a symmetric matrix is listed.
        """
        names, posterior = self._validate_variable_names(variables), self.idata["posterior"].to_dataset()
        table = summarise_posterior(
            posterior,
            names,
            compute_interval_quantiles(prob),
            is_markov_chain=bool(self._result.statistics) or "r_hat" in self.verdict.measures,
            is_point_estimate=self.is_point_estimate,
        )
        if closed_form := self._result.closed_form:
            is_exact = np.concatenate([np.full(posterior[name][0, 0].size, name in closed_form.mean) for name in names])
            if exact_names := [name for name in names if name in closed_form.mean]:
                table.loc[is_exact, "mean"] = flatten_variables(closed_form.mean, exact_names)
                table.loc[is_exact, "sd"] = flatten_variables(closed_form.sd, exact_names)
        return table[compute_distinct_mask(posterior, names)]

    def _validate_variable_names(self, variables: str | list[str] | None) -> list[str]:
        names = [variables] if isinstance(variables, str) else list(variables or self.variables)
        if unknown_names := [name for name in names if name not in self._result.draws]:
            raise ValueError(f"The fit has no variable {unknown_names[0]!r}. It has: {', '.join(self._result.draws)}.")
        return names

    @hold_graph_lock()
    def predict(
        self, X_new: Any = None, *, groups: str = "fitted", seed: int | None = None, variable: str | None = None
    ) -> Any:
        """Return the posterior predictive distribution at `X_new` or, by default, at the training rows.

        Calls on different rows draw independent noise. The same values with the same index are treated as the same
        observations and get the same noise; pass another `seed` for an independent replicate of them.

        `groups` selects the [group effects](groups.md#prediction). "fitted" uses a known level's, and draws new ones
        for an unseen level. "new" treats every level as unseen, and "none" sets the effects to zero.

        For [your own model](own-models.md), `X_new` is a dict of new values by `pm.Data` name, and `variable` selects
        one of several observed variables.
        """
        if not isinstance(groups, str) or groups not in GROUP_MODES:
            raise ValueError(f'`groups` is {groups!r}. Pass "fitted", "new" or "none".')
        predictor = self._fitted_model.get_predictor(variable, on_training_rows=X_new is None)
        validate_seed(seed)
        if groups != "fitted" and not isinstance(predictor, Family):
            raise ValueError("`groups` is for a formula's group terms. Leave it out for a hand-written model.")
        rows = predictor.get_training_inputs() if X_new is None else X_new
        index, noise_key = get_row_index(rows), [] if seed is None else [np.array(int(seed), float)]
        if index is not None and not index.equals(pd.RangeIndex(len(index))):
            noise_key.append(pd.DataFrame({"label": index.to_flat_index()}))
        prediction: Any = predictor.predict(replace(self.belief, noise_key=tuple(noise_key), groups=groups), X_new)
        return replace(attach_row_index(prediction, rows), _plot_function=bind_prediction_plot(predictor, X_new))

    @hold_graph_lock()
    def estimate_effect(
        self,
        column: str,
        *,
        by: str | list[str] | None = None,
        fixed_values: Mapping[str, Any] | None = None,
        scale: str = "difference",
        prob: float = 0.95,
        variable: str | None = None,
    ) -> Estimate:
        """Estimate [the change in the expected outcome](effects.md) along `column`, averaged over the training rows.

        That is a slope for a number, and each level against the first for labels, booleans and 0/1 columns.

        Args:
            by: one or more columns. The effect is averaged within each of their groups of rows.
            fixed_values: values that replace those of every row, by column.
            scale: "difference", "ratio" or "odds_ratio".
            prob: the probability of the table's intervals.
            variable: the observed variable, in a model that has several.
        """
        with show_progress(None), limit_blas_threads():
            return self._create_estimator(by, scale, prob, variable).estimate_effect(column, fixed_values)

    @hold_graph_lock()
    def estimate_contrast(
        self,
        values: Mapping[str, Any],
        baseline_values: Mapping[str, Any],
        *,
        by: str | list[str] | None = None,
        scale: str = "difference",
        prob: float = 0.95,
        variable: str | None = None,
    ) -> Estimate:
        """Compare the mean expected outcome with every row set to `values`, and with every row set to the baseline.

        A column that a dict omits keeps each row's value. The other arguments are those of `estimate_effect`.
        """
        with show_progress(None), limit_blas_threads():
            return self._create_estimator(by, scale, prob, variable).estimate_contrast(values, baseline_values)

    @hold_graph_lock()
    def compute_r2(self, *, prob: float = 0.95, variable: str | None = None) -> Estimate:
        """Return the Bayesian R²: the variance of the expected outcome across the rows, over that plus the noise's."""
        with show_progress(None), limit_blas_threads():
            model = self._fitted_model.get_outcome_model(variable)
            return compute_r2(model, self.belief, prob, self._list_verdict_notes())

    def _create_estimator(
        self, by: Any = None, scale: str = "difference", prob: float = 0.95, variable: str | None = None
    ) -> EffectEstimator:
        table = TrainingTable(self._fitted_model.get_outcome_model(variable))
        return EffectEstimator(table, self.belief, by, scale, prob, self._list_verdict_notes())

    def _list_verdict_notes(self) -> tuple[str, ...]:
        return () if self.verdict.ok else ("The fit failed its diagnostics, so this is unreliable. See `fit.verdict`.",)

    @property
    def belief(self) -> PosteriorState:
        """The `PosteriorState` that `family.predict` takes."""
        q = self.approximation.gaussian if self.approximation and self.intact_family else None
        return PosteriorState(self._result.draws, self._seed, self.is_closed_form, (q.mean, q.factor) if q else None)

    @hold_graph_lock()
    def check(self, variable: str | None = None, *, prior: bool = False) -> Check:
        """Compare the data with replicates from the posterior or, with `prior=True`, from the prior."""
        with show_progress(None):
            if prior:
                return check_prior(self._fitted_model.get_model(), variable=variable, seed=self._seed)
            rng = np.random.default_rng(self._seed)
            return run_predictive_check(
                self._fitted_model.resolve_observed_variable(variable), self._result.draws, "posterior", rng
            )

    @hold_graph_lock()
    def check_groups(self, by: Any, variable: str | None = None) -> GroupCheck:
        """Compare each group's mean and sd with their posterior replicates.

        Args:
            by: the name of one of the model's columns, or a label for each row. It need not be a term of the model.
            variable: the observed variable to check, in a model that has several.
        """
        with show_progress(None):
            simulator = self._fitted_model.resolve_observed_variable(variable)
            return run_group_check(simulator, self._result.draws, by, np.random.default_rng(self._seed))

    @hold_graph_lock()
    def loo(self, variable: str | None = None) -> Any:
        """Return ArviZ's leave-one-out result, with one term per observation. ADVI and Laplace draws are reweighted."""
        if count_draws(self._result.draws) == 1:
            raise ValueError('Leave-one-out needs many draws, and this fit has one. Use any method but "map".')
        with show_progress(None), limit_blas_threads():
            return self._fitted_model.compute_loo(self.idata, self._result, variable, np.random.default_rng(self._seed))

    @hold_graph_lock()
    def sensitivity(
        self, variables: str | list[str] | None = None, *, priors: str | Sequence[str] | None = None
    ) -> Sensitivity:
        """Measure how each parameter's posterior changes when the prior or the likelihood is raised to a power.

        Args:
            variables: the variables to report; by default, those in `summary`.
            priors: the free variables or Potentials to scale; by default, all but a hierarchy's lower levels.
        """
        if self.approximation and not self.verdict.ok:
            raise ValueError(
                f'Sensitivity reweights draws from the posterior, and the "{self.method}" fit failed its diagnostics '
                '(see `fit.verdict`). Fit by "auto" or "nuts".'
            )
        names, posterior = self._validate_variable_names(variables), self.idata["posterior"].to_dataset()
        is_distinct = compute_distinct_mask(posterior, names)
        parameter_draws = flatten_variables(posterior, names).reshape(-1, len(is_distinct))[:, is_distinct]
        index = pd.Index(build_parameter_labels(posterior, names), name="parameter")[is_distinct]
        with show_progress(None), limit_blas_threads():
            model = self._fitted_model.get_model()
            return compute_prior_sensitivity(
                model, self.intact_family, self._result.draws, parameter_draws, index, priors
            )

    @hold_graph_lock()
    def plot(
        self,
        column: str | None = None,
        *,
        by: str | list[str] | None = None,
        fixed_values: Mapping[str, Any] | None = None,
        ax: Axes | None = None,
        variable: str | None = None,
    ) -> Figure:
        """Plot the expected outcome along `column` over the data, averaged as in `estimate_effect`.

        Without arguments, plot the fit in the way specific to its model: predictive bands, decision boundaries or
        clusters. `ax` is a matplotlib axes to draw on.
        """
        from ppl_models.results.figures import plot_fit

        self._fitted_model.validate_has_model()
        with show_progress(None), limit_blas_threads():
            return plot_fit(self, column, by, fixed_values, ax, variable)

    @hold_graph_lock()
    def to_html(self, path: str | PathLike[str]) -> Path:
        """Write a self-contained report: the verdict and the checks, the model, its effects, and the diagnostics."""
        from ppl_models.results.report import write_fit_report

        return write_fit_report(self, path)

    def plot_groups(self, factor: str | None = None) -> Figure:
        """Draw a caterpillar plot of each level's effects. Name the `factor` if the model has several."""
        from ppl_models.results.group_figures import plot_group_effects

        self._fitted_model.validate_has_model()
        return plot_group_effects(self.family, self._result.draws, factor)

    @hold_graph_lock()
    def plot_shrinkage(self, factor: str | None = None) -> Figure:
        """Plot each level's effects beside their estimates from that level's rows alone."""
        from ppl_models.results.group_figures import plot_group_shrinkage

        self._fitted_model.validate_has_model()
        return plot_group_shrinkage(self.family, self._result.draws, factor)

    @hold_graph_lock()
    def add_groups(self, *groups: str) -> xr.DataTree:
        """Add "log_likelihood" or "posterior_predictive", each draws × rows, to `idata`, and return it."""
        model, draws = self._fitted_model.get_model(), self._result.draws
        rng = np.random.default_rng(self._seed)
        group_builders = {
            "log_likelihood": lambda variable: variable.compute_log_likelihood_array(draws),
            "posterior_predictive": lambda variable: variable.simulate_observed(draws, rng),
        }
        if not groups or set(groups) - set(group_builders):
            raise ValueError(f"Pass one or more `groups` to add, from: {', '.join(group_builders)}.")
        if self.family is not None and self.family.frequency_weights is not None:
            raise ValueError(
                "ArviZ would count each row once, and these rows have frequency weights. Use `fit.loo()` and "
                "`fit.check()`, or fit the repeated rows."
            )
        names = self._fitted_model.get_observed_names()
        observed = {name: self.idata["observed_data"][name] for name in names}
        element_count = count_draws(draws) * sum(values.size for values in observed.values())
        check_allocation_size(
            element_count, "Draws × rows", "`check` and `loo` need no such array.", copies=len(groups)
        )
        for group in groups:
            values = {
                name: group_builders[group](self._fitted_model.resolve_observed_variable(name)) for name in observed
            }
            self.idata[group] = to_dataset(model, values, self.idata["posterior"].sizes["chain"])
        return self.idata

    @hold_graph_lock()
    def save(self, path: str | PathLike[str], *, draws_only: bool = False) -> None:
        """Write one NetCDF file, for `ppl.load` or ArviZ. An existing file is replaced atomically.

        A hand-written or edited model is saved without its code: pass it to `ppl.load` as `model`. `draws_only=True`
        leaves out any model.
        """
        metadata = self.title, tuple(self.variables), self.notes, self.dropped_rows
        family = None if draws_only else self.intact_family
        stored = StoredFit(self.idata, family, self._result, self._seed, self.seconds, *metadata)
        if family is None:
            validate_output_path(path)
            with show_progress(None), limit_blas_threads():
                signature = self._fitted_model.compute_signature(self._result.draws)
                loo_fields = self._fitted_model.collect_loo_fields(self.idata, self._result, self._seed)
            stored = replace(stored, signature=signature, loo_fields=loo_fields)
        write_fit(path, stored)

    def _format_heading(self) -> str:
        return (
            f"Fit of {'an' if self.title[0] in 'aeiou' else 'a'} {self.title} by {self.method}, in {self.seconds:.2g} s"
        )

    def __repr__(self) -> str:
        lines = [self._format_heading(), *self.notes, f"Verdict: {self.verdict}", *self._list_scope_notes()]
        return escape_control_characters("\n".join(lines))

    def _list_scope_notes(self) -> list[str]:
        is_checkable = self.verdict.ok and self.model is not None and "observed_data" in self.idata.children
        return ["The verdict covers the computation. `fit.check()` tests the model."] if is_checkable else []

    def _repr_html_(self) -> str:
        lines = "".join(f"<p>{escape(line)}</p>" for line in (self._format_heading(), *self.notes))
        scope = "".join(f"<p>{escape(line)}</p>" for line in self._list_scope_notes())
        return lines + self.verdict._repr_html_() + scope + str(self.summary()._repr_html_())
