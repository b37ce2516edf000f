"""The rows that an effect is averaged over: the training rows, with some columns set, divided into groups."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ppl_models.core.outcome_model import OutcomeModel, Scenario
from ppl_models.data.atom_sources import find_levels
from ppl_models.data.frames import build_unknown_column_error, format_list
from ppl_models.data.grouping import format_label
from ppl_models.utils.distinct_rows import find_distinct_rows

_MAX_NUMERIC_LEVELS = 20  # a numeric `by` column with more distinct values is divided at its quartiles
_BOOLEAN_TEXTS = {"true": 1.0, "false": 0.0}


@dataclass(frozen=True, eq=False)
class Population:
    """Distinct `rows`, and their `weights` (groups, rows) in each group's mean. `groups` has the `by` columns."""

    rows: pd.DataFrame
    weights: sparse.csr_array
    groups: pd.DataFrame

    def build_scenario(self, values: Mapping[str, Any]) -> Scenario:
        return Scenario(assign_values(self.rows, values), self.weights)


class TrainingTable:
    """A model's training inputs, and the interpretation of the user's column names and values."""

    def __init__(self, model: OutcomeModel) -> None:
        model.validate_has_averages()
        self.model, self.frame = model, model.get_training_inputs()
        self.date_columns = self.frame.attrs.get("dates", ())

    def validate_column(self, argument: str, name: Any) -> str:
        if not isinstance(name, str):
            names = format_list(list(self.frame.columns), 12)
            raise ValueError(f"`{argument}` is {name!r}. Pass the name of one of the model's columns: {names}.")
        if self.frame.columns.empty:
            raise ValueError(f"`{argument}` names {name!r}, but the model has no predictors.")
        if name not in self.frame.columns:
            error = build_unknown_column_error(name, self.frame.columns)
            raise type(error)(f"`{argument}` must name a column that the model uses, without any transform. {error}")
        return name

    def has_labels(self, name: str) -> bool:
        """Return whether the values of the column `name` are labels or booleans, with none in between."""
        column = self.frame[name]
        if column.dtype.kind != "f" or name in self.model.list_grouping_columns():
            return True
        if column.min() == 0 and column.max() == 1 and column.isin((0, 1)).all():
            return True
        # A model such as `y ~ C(cylinders)` rejects every value but its levels.
        values = np.unique(column.iloc[:100_000])
        probes = ((values[:-1] + values[1:]) / 2)[[0, -1]] if len(values) > 1 else ()
        return bool(len(probes)) and not any(self.accepts_value(name, probe) for probe in probes)

    def accepts_value(self, name: str, value: float) -> bool:
        try:
            self.model.encode_outcome_inputs(self.frame.iloc[:1].assign(**{name: value}))
        except ValueError:
            return False
        return True

    def list_levels(self, name: str) -> list[Any]:
        return find_levels(self.frame[name])

    def parse_values(self, argument: str, values: Any) -> dict[str, Any]:
        """Convert `values`, a dict from column names, to the types of the training rows."""
        if values is None:
            return {}
        if not isinstance(values, Mapping | pd.Series):
            raise ValueError(
                f'`{argument}` is {values!r}. Pass a dict from column names to values, such as {{"x": 1}}.'
            )
        return {self.validate_column(argument, k): self._parse_value(argument, k, v) for k, v in values.items()}

    def _parse_value(self, argument: str, name: str, value: Any) -> Any:
        if np.ndim(value) or pd.isna(value):
            raise ValueError(f"`{argument}` sets {name!r} to {value!r}. Pass a single value.")
        if self.frame[name].dtype.kind != "f":
            levels = {format_label(level): level for level in self.frame[name].drop_duplicates().tolist()}
            if format_label(value) not in levels and name in self.model.list_grouping_columns():
                raise ValueError(
                    f"`{argument}` sets {name!r} to {value!r}, which has no fitted effect. Use one of its levels or, "
                    "for a new group, `predict`."
                )
            return levels.get(format_label(value), value)
        if not isinstance(value, str):
            return value
        with suppress(ValueError):
            return pd.Timestamp(value) if name in self.date_columns else float(_BOOLEAN_TEXTS.get(value.lower(), value))
        kind = "a date" if name in self.date_columns else "a number"
        raise ValueError(f"`{argument}` sets {name!r} to {value!r}. Pass {kind}.")

    def format_value(self, name: str, value: Any) -> str:
        if name in self.date_columns and isinstance(value, int | float):
            value = pd.Timestamp(value, unit="D").round("s")
        return (
            f"{value:.6g}" if isinstance(value, float) and self.frame[name].dtype.kind == "f" else format_label(value)
        )

    def assign_groups(self, by: Any) -> tuple[np.ndarray, pd.DataFrame]:
        """Return each row's group, and a table of the groups' labels."""
        names = [] if by is None else list(by) if isinstance(by, list | tuple) else [by]
        codes, groups = np.zeros(len(self.frame), np.int64), pd.DataFrame(index=range(1))
        for name in dict.fromkeys(self.validate_column("by", name) for name in names):
            level_codes, levels = self._factorise_column(name)
            codes, cells = pd.factorize(codes * len(levels) + level_codes, sort=True)
            groups = groups.iloc[cells // len(levels)].reset_index(drop=True)
            groups[name] = levels[cells % len(levels)]
        return codes, groups

    def _factorise_column(self, name: str) -> tuple[np.ndarray, pd.Index]:
        column = self.frame[name]
        if column.dtype.kind == "f" and column.nunique() > _MAX_NUMERIC_LEVELS and not self.has_labels(name):
            codes = np.searchsorted(np.unique(column.quantile([0.25, 0.5, 0.75])), column)
            codes = pd.factorize(codes, sort=True)[0]
            bounds = column.groupby(codes).agg(["min", "max"]).map(lambda value: self.format_value(name, value))
            return codes, pd.Index([" to ".join(dict.fromkeys(pair)) for pair in bounds.to_numpy()])
        levels = pd.Index(self.list_levels(name), tupleize_cols=False)
        labels = [self.format_value(name, level) for level in levels] if name in self.date_columns else levels
        return levels.get_indexer(column), pd.Index(labels, tupleize_cols=False)

    def build_population(
        self,
        by: Any,
        fixed_values: Mapping[str, Any],
        set_columns: Collection[str],
        sample: np.ndarray | None = None,
    ) -> Population:
        """Merge the rows that are equal apart from `set_columns`. `sample` selects unweighted rows by position."""
        codes, groups = self.assign_groups(by)
        frame, weights = self.frame, self.model.frequency_weights
        if sample is not None:
            frame, codes, weights = frame.iloc[sample], codes[sample], None
        weights = np.ones(len(frame)) if weights is None else weights
        weights = weights / np.bincount(codes, weights)[codes]
        columns = (frame[name] for name in frame if name not in fixed_values and name not in set_columns)
        positions = np.arange(len(frame))
        if distinct_rows := find_distinct_rows(columns, len(frame)):
            frame, positions = frame.iloc[distinct_rows.indices], distinct_rows.codes
        matrix = sparse.csr_array((weights, (codes, positions)), (len(groups), len(frame)))
        return Population(assign_values(frame.reset_index(drop=True), fixed_values), matrix, groups)


def assign_values(rows: pd.DataFrame, values: Mapping[str, Any]) -> pd.DataFrame:
    rows = rows.copy(deep=False)
    for name, value in values.items():
        rows[name] = value if isinstance(value, np.ndarray) else pd.Series([value]).array.repeat(len(rows))
    return rows


def validate_not_fixed(names: Iterable[str], fixed_values: Collection[str]) -> None:
    if overlap := [name for name in names if name in fixed_values]:
        raise ValueError(f"{overlap[0]!r} is the column that varies, so leave it out of `fixed_values`.")
