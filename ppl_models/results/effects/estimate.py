"""`Estimate`: the posterior of effects, contrasts or R²."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from html import escape
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ppl_models.core.prediction import compute_interval_quantiles
from ppl_models.utils.arrays import Matrix, compute_draw_quantiles
from ppl_models.utils.display import escape_control_characters

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """The posterior of some quantities in the outcome's units. `title` says what they are.

    `null_value` means no effect: 0, or 1 for a ratio. `prob` is the probability of the table's central intervals.
    """

    title: str
    null_value: float
    prob: float
    notes: tuple[str, ...]
    _index: pd.Index
    _draws: Matrix
    _column_sizes: tuple[int, ...] = ()  # the number of rows of each column, in a table of several

    @property
    def table(self) -> pd.DataFrame:
        """Each quantity's `mean`, `sd`, interval from `lower` to `upper`, and `probability_above_null`."""
        draws, is_point_estimate = self._draws, len(self._draws) == 1
        lower, upper = compute_draw_quantiles(draws, compute_interval_quantiles(self.prob))
        spread = {
            "sd": draws.std(axis=0, ddof=0 if is_point_estimate else 1),
            "lower": lower,
            "upper": upper,
            "probability_above_null": (draws > self.null_value).mean(axis=0),
        }
        columns = dict.fromkeys(spread, np.nan) if is_point_estimate else spread
        return pd.DataFrame({"mean": draws.mean(axis=0), **columns}, self._index)

    def draws(self) -> Matrix:
        """Return the posterior draws, with a column for each row of `table`."""
        return self._draws.copy()

    def plot(self, ax: Axes | None = None) -> Figure:
        """Plot the posterior density of one quantity, or the intervals of several."""
        from ppl_models.plots.effects import plot_estimate

        return plot_estimate(self.table, self._draws, self.title, self.null_value, self.prob, ax, self._column_sizes)

    def __repr__(self) -> str:
        return escape_control_characters("\n".join([self.title, *self.notes, self.table.to_string(max_rows=60)]))

    def _repr_html_(self) -> str:
        return "".join(f"<p>{escape(line)}</p>" for line in (self.title, *self.notes)) + str(self.table._repr_html_())


def concatenate_estimates(estimates: Sequence[Estimate], notes: Sequence[str] = ()) -> Estimate:
    """Join `estimates` of one fit, on one scale and with the same `by`, and add `notes`."""
    first, *others = estimates
    return replace(
        first,
        notes=tuple(dict.fromkeys([*notes, *(note for estimate in estimates for note in estimate.notes)])),
        _index=first._index.append([estimate._index for estimate in others]),
        _draws=np.hstack([estimate._draws for estimate in estimates]),
        _column_sizes=tuple(len(estimate._index) for estimate in estimates),
    )
