"""Choose the number of components of a mixture by leave-one-out predictive density."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ppl_models.data.points import validate_count
from ppl_models.models.mixture import gaussian_mixture
from ppl_models.results.fit import Fit
from ppl_models.results.fitting import fit_without_warning
from ppl_models.utils.display import TableReprMixin
from ppl_models.utils.errors import ParetoKWarning, VerdictWarning

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_Z_SCORE_THRESHOLD = 2.0  # a difference of more than this many standard errors is significant
_MIN_ELPD_DIFFERENCE = 4.0  # the standard error of a smaller elpd difference is unreliable


@dataclass(frozen=True, eq=False, repr=False)
class ComponentChoice(TableReprMixin):
    """`best` is the smallest component count that is not significantly worse than any other. `fits` has every fit.

    `table` has the leave-one-out `elpd`, its `difference` from the highest with that difference's standard error, the
    number of `unreliable_rows` (Pareto k too high), and whether the fit's verdict was `ok`.
    """

    best: int
    table: pd.DataFrame
    fits: dict[int, Fit]

    @property
    def fit(self) -> Fit:
        """The fit with the `best` number of components."""
        return self.fits[self.best]

    def plot(self) -> Figure:
        """Plot the leave-one-out score against the number of components."""
        from ppl_models.plots.clusters import plot_component_selection

        return plot_component_selection(self.table, self.best)


def choose_components(
    X: Any,
    components: int | Iterable[int] = 5,
    *,
    draws: int = 1000,
    chains: int = 4,
    seed: int | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> ComponentChoice:
    """Fit a Gaussian mixture with each number of components, by NUTS, and compare their leave-one-out scores.

    A mixture with redundant components often has a multimodal posterior. The table reports this, and a warning is
    issued only if that mixture is selected.

    Args:
        X: a numeric array or table, with one row per point.
        components: the component counts to try, or an integer n to try 1 to n.
        draws, chains, seed, progress: as for `fit`.
        settings: keyword arguments for `gaussian_mixture`, such as `covariance="diagonal"`.
    """
    if isinstance(components, Integral) or not isinstance(components, Iterable):
        components = range(1, validate_count("components", components) + 1)
    component_counts = sorted({validate_count("components", k) for k in components})
    if not component_counts:
        raise ValueError("`components` is empty. Pass the numbers to try, such as range(1, 6).")
    # Build every model first, so that invalid arguments raise before any fit.
    models = {k: gaussian_mixture(X, k, **settings) for k in reversed(component_counts)}
    fits = {
        k: fit_without_warning(models[k], "nuts", draws=draws, chains=chains, seed=seed, progress=progress)
        for k in component_counts
    }

    pointwise_elpd, unreliable_counts = [], []
    for fit in fits.values():
        with warnings.catch_warnings(action="ignore", category=ParetoKWarning):  # reported in `unreliable_rows`
            loo = fit.loo()
        pointwise_elpd.append(loo.elpd_i.to_numpy())
        unreliable_counts.append(int((loo.pareto_k > loo.good_k).sum()))
    elpd = np.sum(pointwise_elpd, axis=1)
    # Pairing the differences by row cancels most of their variance.
    row_differences = np.array(pointwise_elpd)[:, None] - np.array(pointwise_elpd)
    differences, standard_errors = (
        row_differences.sum(axis=2),
        row_differences.std(axis=2) * np.sqrt(row_differences.shape[2]),
    )
    is_worse = (-differences > np.maximum(_Z_SCORE_THRESHOLD * standard_errors, _MIN_ELPD_DIFFERENCE)).any(axis=1)
    best_count, max_index = component_counts[is_worse.argmin()], elpd.argmax()
    columns = {
        "elpd": elpd,
        "difference": differences[:, max_index],
        "difference_se": standard_errors[:, max_index],
        "unreliable_rows": unreliable_counts,
        "ok": [fit.verdict.ok for fit in fits.values()],
        "chosen": [k == best_count for k in component_counts],
    }
    if not fits[best_count].verdict.ok:
        warnings.warn(
            f"With {best_count} components: {' '.join(fits[best_count].verdict.reasons)}", VerdictWarning, stacklevel=2
        )
    return ComponentChoice(best_count, pd.DataFrame(columns, index=pd.Index(component_counts, name="components")), fits)
