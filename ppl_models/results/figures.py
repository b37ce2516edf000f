"""Choose the figure that `Fit.plot` draws."""

from typing import TYPE_CHECKING, Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ppl_models.plots.effects import plot_outcome_curves
from ppl_models.plots.families import iter_panels
from ppl_models.results.effects.curves import compute_outcome_curves
from ppl_models.results.effects.population import TrainingTable
from ppl_models.results.pymc_model.outcome import PyMCOutcome

if TYPE_CHECKING:
    from ppl_models.results.fit import Fit


def plot_fit(fit: Fit, column: Any, by: Any, fixed_values: Any, ax: Axes | None, variable: str | None) -> Figure:
    is_default = column is None and by is None and fixed_values is None
    if is_default and fit.family and variable is None and ax is None:
        for panel in iter_panels({fit.method: fit}):
            return panel.figure
    if is_default and "observed_data" not in fit.idata.children:
        raise ValueError("The model has no observed variable to plot. Pass `fit.idata` to ArviZ, as in az.plot_dist.")
    model = fit._fitted_model.get_outcome_model(variable)
    if is_default and isinstance(model, PyMCOutcome):
        columns, groups = model.get_training_inputs().columns, model.list_grouping_columns()
        if not model.has_averages or all(name in groups for name in columns):
            is_identical = model.has_averages and columns.empty
            if ax is None and (model.rows.is_joint or is_identical):  # the rows' predictions would show nothing
                return fit.check(variable).plot()
            return fit.predict(variable=variable).plot(model.observed, ax)
    return plot_outcome_curves(compute_outcome_curves(TrainingTable(model), fit.belief, column, by, fixed_values), ax)
