"""Data records that `results` and `workflow` compute and that `plots` displays."""

from dataclasses import dataclass
from html import escape
from textwrap import fill
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppl_models.utils.arrays import Array, Matrix, Vector
from ppl_models.utils.display import escape_control_characters

COVERAGE_LEVELS = (0.5, 0.8, 0.95)

TAIL_PROBABILITY_THRESHOLD = 0.005  # a tail probability within this distance of 0 or 1 fails the check
# Prefixes of the names of statistics. A check reuses the training rows, so fitting them closely is not a failure.
CURVATURE, SPREAD, SERIAL_CORRELATION = "curvature along ", "spread along ", "serial correlation"
_FAILS_ONLY_IF_LOW, _FAILS_ONLY_IF_HIGH = "coverage", (CURVATURE, SPREAD, SERIAL_CORRELATION)
_MAX_LISTED_FAILURES = 4


@dataclass(frozen=True, eq=False, repr=False)
class PredictiveCheckRecord:
    """The observed data and its replicates. The first value of each statistic is that of the observed data."""

    label: str
    kind: str  # "prior" or "posterior"
    observed: Vector
    replicates: Matrix
    statistics: dict[str, Vector]
    classes: tuple[Any, ...] | None = None  # the labels, if the values are their codes
    censoring_bounds: Vector | None = None  # a value that reaches its row's bound is right-censored
    remedies: tuple[str, ...] = ()  # changes to the model that address the failed statistics

    @property
    def table(self) -> pd.DataFrame:
        """One row per statistic. `tail_probability` is the fraction of replicates above the observed value."""
        rows = {}
        for name, values in self.statistics.items():
            observed, replicated = values[0], values[1:]
            tail_probability = np.mean(replicated > observed) + np.mean(replicated == observed) / 2
            is_ok = (tail_probability < 1 - TAIL_PROBABILITY_THRESHOLD or name.startswith(_FAILS_ONLY_IF_HIGH)) and (
                tail_probability > TAIL_PROBABILITY_THRESHOLD or name.startswith(_FAILS_ONLY_IF_LOW)
            )
            rows[name] = observed, *np.quantile(replicated, [0.5, 0.025, 0.975]), tail_probability, bool(is_ok)
        columns = ["observed", "replicated", "2.5%", "97.5%", "tail_probability", "ok"]
        return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("statistic")

    @property
    def ok(self) -> bool:
        """Whether every statistic passed."""
        return bool(self.table["ok"].all())

    @property
    def conclusion(self) -> str:
        """What the replicates do not reproduce, and the `remedies`."""
        table = self.table
        if not (names := table.index[~table["ok"]].tolist()):
            return f"Data simulated from the model match the observed data in all {len(table)} statistics."
        text = ""
        if (coverage_name := f"coverage of {COVERAGE_LEVELS[-1]:.0%} intervals") in names:
            coverage = table.loc[coverage_name, "observed"]
            text = f"The {COVERAGE_LEVELS[-1]:.0%} predictive intervals cover {coverage:.0%} of the rows. "
            names = [name for name in names if not name.startswith(_FAILS_ONLY_IF_LOW)]
        if names:
            more = f", and {len(names) - _MAX_LISTED_FAILURES} more" if len(names) > _MAX_LISTED_FAILURES else ""
            listed_names = ", ".join(names[:_MAX_LISTED_FAILURES])
            text += f"Data simulated from the model differ from the observed data in: {listed_names}{more}. "
        return text + " ".join(self.remedies)

    def _format_heading(self) -> str:
        return f"{self.kind.capitalize()} predictive check of {self.label}: {'passes' if self.ok else 'fails'}."

    def __repr__(self) -> str:
        table = self.table.to_string(float_format="{:.4g}".format, max_rows=60)
        return escape_control_characters("\n".join([self._format_heading(), fill(self.conclusion, 100), table]))

    def _repr_html_(self) -> str:
        return f"<p><b>{escape(self._format_heading())}</b> {escape(self.conclusion)}</p>{self.table._repr_html_()}"


class AssessmentLine(NamedTuple):
    """One of a report's first lines. `outcome` is "ok", "mixed" or "not ok"; or "passes", "fails" or "not run"."""

    subject: str
    outcome: str
    text: str


FALSE_POSITIVE_RATE_GRID = np.linspace(0, 1, 201)  # the false positive rates at which an ROC curve's band is given


@dataclass(frozen=True, eq=False)
class RocCurve:
    """A one-versus-rest ROC curve. `band` is the true positive rate's interval at `FALSE_POSITIVE_RATE_GRID`."""

    false_positive_rate: Vector
    true_positive_rate: Vector
    band: Matrix
    auc: float
    auc_draws: Vector


@dataclass(frozen=True, eq=False, kw_only=True)
class OutcomeCurves:
    """The expected outcome along a column. `means` is (grid, groups, outputs); a binary outcome has one output."""

    column: str
    outcome_label: str
    grid: Vector  # the column's values or, if it has `levels`, their codes
    levels: list[str] | None
    is_date: bool
    group_labels: list[str]
    classes: tuple[Any, ...] | None
    means: Array
    quantiles: Array  # at 2.5%, 25%, 75% and 97.5%, along the first axis
    points: pd.DataFrame  # the data's `x`, `y`, `group` and `censoring`
    note: str
