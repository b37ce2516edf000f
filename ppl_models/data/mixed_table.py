"""Read the input of a Bayes classifier: a table with a kind for each column, in which missing values are kept."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ppl_models.data.atom_sources import find_levels
from ppl_models.data.design import get_shared_row_index, select_complete_rows, validate_no_target_leakage
from ppl_models.data.dtypes import Dtype, read_time_dtypes, validate_time_dtypes
from ppl_models.data.features import validate_design_size
from ppl_models.data.frames import (
    build_unknown_column_error,
    format_list,
    has_column_names,
    read_new_rows,
    select_columns,
    to_dataframe,
)
from ppl_models.data.labels import ClassLabels, get_class_notes, read_labels, read_response_column
from ppl_models.data.scaling import ROUNDING_TOLERANCE
from ppl_models.data.tables import (
    TypedTable,
    find_incomplete_rows,
    format_first_cell,
    is_text,
    mark_date_columns,
    to_numbers,
    to_prediction_table,
    to_typed_table,
    validate_not_identifier,
    validate_numeric_identifiers,
    validate_text_labels,
)
from ppl_models.utils.arrays import Matrix, Vector

if TYPE_CHECKING:
    from ppl_models.data.expressions import FormulaExpression

COLUMN_KINDS = ("gaussian", "binary", "count", "categorical")
_MIN_TWO_VALUED_COUNT = 10  # fewer numbers than this can have two distinct values by chance


@dataclass(frozen=True, eq=False)
class MixedColumn:
    """One feature. `kind` is one of `COLUMN_KINDS`, or "constant" if the feature has no information on the class."""

    name: str
    kind: str = "constant"
    levels: tuple[Any, ...] = ()
    expression: FormulaExpression | None = None
    threshold: float | None = None  # for a column inferred to be binary: numbers above it are 1, and those below 0
    allows_unseen: bool = False  # whether a level outside `levels` is treated as missing instead of raising

    def compute_series(self, table: TypedTable) -> pd.Series:
        """Return the unencoded values. An expression is missing wherever one of its columns is missing."""
        if self.expression is None:
            return table.get_column(self.name)
        source_table = table.select_columns(self.expression.columns)
        is_complete = ~find_incomplete_rows(source_table, None)
        values = (
            self.expression.compute_labels(source_table.take_rows(is_complete))
            if is_complete.any()
            else pd.Series([], dtype=float)
        )
        reindexed = values.set_axis(np.flatnonzero(is_complete)).reindex(range(len(is_complete)))
        return reindexed.set_axis(table.row_index).rename(self.name)

    def compute_values(self, table: TypedTable) -> Vector:
        """Return the numbers or the level codes, with NaN for a missing value."""
        if self.levels:
            return self._encode_levels(self.compute_series(table))
        if self.expression is None:
            values = table.numbers[:, table.numeric_indices[self.name]]
        else:
            values = to_numbers(self.compute_series(table))
        if self.threshold is not None:
            return np.where(np.isnan(values) | (values == self.threshold), np.nan, values > self.threshold)
        if self.kind == "binary":
            self._validate_values(table, (values != 0) & (values != 1) & ~np.isnan(values), "0 or 1")
        elif self.kind == "count":
            self._validate_values(
                table, (values < 0) | (values >= 2**31) | (values > np.floor(values)), "whole numbers from 0"
            )
        else:
            self._validate_values(table, np.abs(values) > 1e100, "numbers of a size below 1e100")
        return values

    def _encode_levels(self, column: pd.Series) -> Vector:
        code_by_level = {level: code for code, level in enumerate(self.levels)}
        inverse_indices, unique_levels = pd.factorize(column)
        codes = np.array([*(code_by_level.get(level, -1) for level in unique_levels.tolist()), np.nan])[inverse_indices]
        if self.allows_unseen or self.kind == "constant":
            return np.where(codes < 0, np.nan, codes)
        if (codes < 0).any():
            raise ValueError(
                f"Column {self.name!r} has a level that the model was not fitted on: "
                f"{format_first_cell(column, codes < 0)}. The levels are: {format_list(self.levels, 12)}. "
                "Declare it in a categorical dtype before fitting."
            )
        return codes

    def _validate_values(self, table: TypedTable, is_invalid: np.ndarray, expected: str) -> None:
        if is_invalid.any():
            raise ValueError(
                f"Column {self.name!r} is {self.kind}, so it must hold {expected}, but "
                f"{format_first_cell(self.compute_series(table), is_invalid)}. "
                "Correct the value, or give the column its kind in `kinds`."
            )


@dataclass(frozen=True, eq=False)
class MixedSchema:
    """Converts rows to a matrix with one column per feature."""

    columns: tuple[MixedColumn, ...]
    source_columns: tuple[str, ...]  # the table's columns that the features need
    label_columns: frozenset[str]
    has_column_names: bool
    date_columns: frozenset[str]
    time_dtypes: dict[str, str] | None = None  # dtypes of the date and duration columns; `None` in old files

    def encode_rows(self, data: Any) -> Matrix:
        frame = select_columns(read_new_rows(data, self.source_columns, self.has_column_names), self.source_columns)
        validate_design_size(*frame.shape)
        table = to_prediction_table(frame, self.label_columns, self.date_columns)
        validate_time_dtypes(frame, table, self.time_dtypes)
        find_incomplete_rows(table, None)  # raises for infinite values
        return self.compute_values(table)

    def compute_values(self, table: TypedTable) -> Matrix:
        table = replace(table, numbers=np.asfortranarray(table.numbers))
        values = np.empty((len(table.row_index), len(self.columns)), order="F")
        for index, column in enumerate(self.columns):
            values[:, index] = column.compute_values(table)
        return values

    def get_column_indices(self, kind: str) -> list[int]:
        return [index for index, column in enumerate(self.columns) if column.kind == kind]


@dataclass(frozen=True, eq=False, repr=False)
class MixedData:
    """The training rows."""

    schema: MixedSchema
    table: TypedTable
    labels: ClassLabels
    target_name: str
    dropped_rows: tuple[Any, ...]
    notes: tuple[str, ...] = ()  # how columns of ambiguous intent were read
    response_dtypes: dict[str, Dtype] | None = None  # dtypes of the columns that a computed response uses

    @property
    def input_frame(self) -> pd.DataFrame:
        columns = {name: self.table.get_column(name).array for name in self.schema.source_columns}
        return mark_date_columns(pd.DataFrame(columns, self.table.row_index), self.schema.date_columns)


def read_mixed_data(X: Any, y: Any, *, kinds: Any = None, missing: str = "marginalise") -> MixedData:
    """Validate `(X, y)` or `(formula, frame)`. Missing predictors are kept unless `missing` is "error" or "drop"."""
    if isinstance(X, str):
        frame, columns, response, formula = _parse_formula_columns(X, y)
    else:
        frame, response, formula = to_dataframe(X, "X"), read_response_column(y).to_frame(), None
        row_index = get_shared_row_index(X, y, frame, response)
        frame, response = (
            select_columns(frame, frame.columns.tolist()).set_axis(row_index),
            response.set_axis(row_index),
        )
        validate_no_target_leakage(frame, y)
        columns = [MixedColumn(name) for name in frame.columns.tolist()]
    validate_design_size(len(frame), frame.shape[1], copies=6)
    declared_kinds = _read_kinds(kinds, [column.name for column in columns])
    is_plain_response = formula is None or formula.response.is_column
    table = to_typed_table(frame)
    responses = to_typed_table(response, label_columns=response.columns if is_plain_response else None)
    if missing == "marginalise":
        find_incomplete_rows(table, None)
        find_incomplete_rows(responses, "A row needs its class: fill them in, or leave those rows out.")
        dropped_rows: tuple[Any, ...] = ()
    else:
        (table, responses), dropped_rows = select_complete_rows([table, responses], missing)
    if formula is None:
        target_name = str(response.columns[0])
        outcome, response_dtypes = responses.get_column(target_name), None
    else:
        from ppl_models.data import formulas

        formulas.validate_numeric_operators(formula, table)
        target_name, outcome = formula.response.text, formulas.compute_response_labels(formula.response, responses)
        response_dtypes = formulas.get_response_dtypes(formula)
    labels = read_labels(outcome)
    table = replace(table, numbers=np.asfortranarray(table.numbers))
    implied_columns = frame.columns.tolist() if formula is None else formula.implied_columns
    notes = validate_numeric_identifiers(table, [name for name in implied_columns if name not in declared_kinds])
    notes += get_class_notes(outcome, labels.classes)
    typed_columns = tuple(_infer_column_kind(column, table, declared_kinds.get(column.name)) for column in columns)
    has_user_names = isinstance(X, str) or has_column_names(X) or bool(getattr(X, "name", None))
    source_columns, time_dtypes = tuple(frame.columns.tolist()), read_time_dtypes(frame, table)
    schema = MixedSchema(
        typed_columns, source_columns, frozenset(table.labels), has_user_names, table.date_columns, time_dtypes
    )
    return MixedData(schema, table, labels, target_name, dropped_rows, tuple(notes), response_dtypes)


def _parse_formula_columns(text: str, data: Any) -> tuple[pd.DataFrame, list[MixedColumn], pd.DataFrame, Any]:
    from ppl_models.data import formulas

    formula, used_frame = formulas.read_formula(text, data, True)
    frame, columns = select_columns(used_frame, formula.columns), []
    for term in formula.terms:
        if len(term) > 1:
            raise ValueError(
                f"A Bayes classifier has no interactions, such as {':'.join(factor.text for factor in term)!r}. "
                "Join the columns with +: ppl.bayes_classifier learns how numeric ones vary together."
            )
        (factor,) = term
        if factor.code == "_0":
            columns.append(MixedColumn(factor.columns[0]))
            continue
        factor_table = to_typed_table(frame[list(factor.columns)])
        factor_table = factor_table.take_rows(~find_incomplete_rows(factor_table, None))
        if not len(factor_table.row_index):
            raise ValueError(f"{factor.text!r} has no row in which its columns are filled in. Leave it out.")
        value = factor.evaluate(factor_table)
        if (factor_frame := factor.to_frame(value, factor_table)).shape[1] != 1:
            raise ValueError(f"{factor.text!r} gives several columns, and a feature must be one. Leave it out.")
        formulas.validate_rowwise_factor(factor, factor_frame, factor_table)
        if isinstance(value, formulas.CategoricalFactor):
            levels = find_levels(factor_frame.iloc[:, 0]) if value.levels is None else dict.fromkeys(value.levels)
            columns.append(MixedColumn(factor.text, "categorical", tuple(levels), factor))
        else:
            columns.append(MixedColumn(factor.text, expression=factor))
    return frame, columns, select_columns(used_frame, formula.response.columns), formula


def _read_kinds(kinds: Any, names: Sequence[str]) -> dict[str, str]:
    if isinstance(kinds, str):
        kinds = dict.fromkeys(names, kinds)
    elif isinstance(kinds, list | tuple) and len(kinds) == len(names):
        kinds = dict(zip(names, kinds, strict=True))
    if not isinstance(kinds, Mapping | None):
        raise ValueError(f'`kinds` is {kinds!r}. Pass one kind for all, one for each column, or {{"name": "count"}}.')
    declared_kinds, known_names = {}, set(names)
    for key, kind in (kinds or {}).items():
        is_index = isinstance(key, Integral) and str(key) not in known_names and 0 <= int(key) < len(names)
        if (name := names[int(key)] if is_index else str(key)) not in known_names:
            raise build_unknown_column_error(name, names)
        if not isinstance(kind, str) or kind not in COLUMN_KINDS:
            raise ValueError(f"`kinds` makes {name!r} {kind!r}. Choose one of: {', '.join(COLUMN_KINDS)}.")
        declared_kinds[name] = kind
    return declared_kinds


def _infer_column_kind(column: MixedColumn, table: TypedTable, declared_kind: str | None) -> MixedColumn:
    """Return `column` with its kind and levels set. `declared_kind` is the user's choice, if any."""
    if column.expression is None and column.name in table.numeric_indices and declared_kind != "categorical":
        return _infer_numeric_kind(column, table.numbers[:, table.numeric_indices[column.name]], declared_kind)
    series = column.compute_series(table)
    if not (column.levels or declared_kind == "categorical" or is_text(series)):
        return _infer_numeric_kind(column, to_numbers(series), declared_kind)
    if declared_kind is None and not column.levels:
        validate_text_labels(series)
        validate_not_identifier(series)
    declared_levels = series.cat.categories.tolist() if isinstance(series.dtype, pd.CategoricalDtype) else None
    levels = tuple(declared_levels or column.levels or find_levels(series.dropna()))
    if declared_kind in ("gaussian", "count") or (declared_kind == "binary" and len(levels) > 2):
        raise ValueError(
            f"Column {column.name!r} holds the labels {format_list(levels, 4)}, so it cannot be {declared_kind}. "
            'Convert it to numbers, or make it "categorical".'
        )
    return replace(column, kind="categorical" if len(levels) > 1 else "constant", levels=levels)


def _infer_numeric_kind(column: MixedColumn, values: Vector, declared_kind: str | None) -> MixedColumn:
    """Return the numeric `column` with its kind set.

    An inferred kind accepts any number in new rows, since different training rows might have given another kind.
    """
    observed = values[~np.isnan(values)]
    if len(observed) and declared_kind in ("binary", "count"):
        return replace(column, kind=declared_kind)
    if not len(observed) or np.ptp(observed) <= ROUNDING_TOLERANCE * np.abs(observed).max():
        return replace(column, kind="constant")
    low, high = observed.min(), observed.max()
    is_two_valued = ((observed == low) | (observed == high)).all()
    if declared_kind is None and is_two_valued and ((low, high) == (0, 1) or len(observed) >= _MIN_TWO_VALUED_COUNT):
        return replace(column, kind="binary", threshold=float(low / 2 + high / 2))
    return replace(column, kind=declared_kind or "gaussian")
