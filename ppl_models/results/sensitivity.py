"""Prior sensitivity analysis of a fit's parameters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.graph import ancestors

from ppl_models.core.family import Family
from ppl_models.core.posterior import Draws
from ppl_models.results.log_densities import compute_log_joint, compute_log_priors
from ppl_models.results.power_scaling import (
    ROBUST_DIAGNOSIS,
    SCALING_POWERS,
    compute_moments_by_power,
    compute_sensitivity_table,
)
from ppl_models.utils.arrays import Array, Matrix, count_draws
from ppl_models.utils.display import TableReprMixin
from ppl_models.utils.progress import report_progress

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MIN_DRAWS = 100
_MAX_PLOTTED_PARAMETERS = 6
# Lower levels of the families' hierarchies, which are parameterised without a dependence on their parents.
_LOWER_LEVEL_VARIABLES = ("w_unit", "f_unit", "local_scale")


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(TableReprMixin):
    """`table` has each parameter's sensitivity to the `prior` and to the `likelihood`, and a `diagnosis`.

    `priors` names the variables whose priors were scaled.
    """

    table: pd.DataFrame
    priors: tuple[str, ...]
    _plotted_indices: np.ndarray
    _moments: dict[str, Array]

    @property
    def ok(self) -> bool:
        """Whether no parameter is sensitive to the prior."""
        return bool((self.table["diagnosis"] == ROBUST_DIAGNOSIS).all())

    def plot(self) -> Figure:
        """Plot the posteriors of the most sensitive parameters against the power of the prior and the likelihood."""
        from ppl_models.plots.sensitivity import plot_sensitivity

        table = self.table.iloc[self._plotted_indices]
        return plot_sensitivity(table, table["diagnosis"] == ROBUST_DIAGNOSIS, SCALING_POWERS, self._moments)


def compute_prior_sensitivity(
    model: pm.Model,
    family: Family | None,
    draws: Draws,
    parameter_draws: Matrix,
    labels: pd.Index,
    priors: str | Sequence[str] | None,
) -> Sensitivity:
    """Compute the power-scaling sensitivity of `parameter_draws`, which has a column for each of `labels`."""
    if count_draws(draws) < _MIN_DRAWS:
        raise ValueError(
            f"Sensitivity reweights the draws, so it needs {_MIN_DRAWS} or more, and this fit has "
            f'{count_draws(draws)}. Use more, and any method but "map".'
        )
    free_names = [rv.name for rv in model.free_RVs]
    valid_names = free_names + [potential.name for potential in model.potentials]
    scaled_names = (
        _find_top_level_priors(model, family)
        if priors is None
        else [priors]
        if isinstance(priors, str)
        else list(priors)
    )
    if not scaled_names or set(scaled_names) - set(valid_names):
        raise ValueError(
            f"`priors` is {priors!r}. Pass one or more of the model's free variables: {', '.join(valid_names)}."
        )

    report_progress("Evaluating the prior and the likelihood")
    log_priors = compute_log_priors(model, draws)
    log_densities = {
        "prior": np.sum([log_priors[name] for name in log_priors if name in scaled_names], axis=0),
        "likelihood": compute_log_joint(model, draws)
        - sum(log_priors[name] for name in log_priors if name in free_names or name in scaled_names),
    }
    for name, values in log_densities.items():
        if not np.isfinite(values).all():
            raise ValueError(f"The log {name} is not finite at every draw, so it cannot be scaled. See `fit.verdict`.")
    table = compute_sensitivity_table(parameter_draws, log_densities["prior"], log_densities["likelihood"]).set_axis(
        labels
    )
    plotted_indices = np.argsort(-table["prior"].to_numpy(), kind="stable")[:_MAX_PLOTTED_PARAMETERS]
    moments = {
        name: compute_moments_by_power(parameter_draws[:, plotted_indices], values)
        for name, values in log_densities.items()
    }
    return Sensitivity(table, tuple(scaled_names), plotted_indices, moments)


def _find_top_level_priors(model: pm.Model, family: Family | None) -> list[str]:
    """Return the names of the priors that depend on no other variable. Lower levels count as model structure.

    In a family, this includes a prior that takes only its scale from another variable, such as that of a mean given a
    variance.
    """
    free_variables = set(model.free_RVs)
    names = [rv.name for rv in model.free_RVs if free_variables.isdisjoint(ancestors(rv.owner.inputs))]
    if family is None:
        return names
    candidate_names = [
        rv.name for rv in model.free_RVs if rv.name in names or (rv.name in family.variables and rv.name != "w")
    ]
    names = [name for name in candidate_names if name not in _LOWER_LEVEL_VARIABLES] or candidate_names
    return names + [potential.name for potential in model.potentials]
