"""Record the dtypes of the training columns, and cast the columns of any `TypedTable` back to them.

A `TypedTable` stores booleans, integers, dates and durations as floats, and labels in their original dtype.
"""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from ppl_models.data.frames import format_list
from ppl_models.data.tables import TypedTable, format_first_cell, get_time_kind, is_text

type Dtype = str | pd.CategoricalDtype | pd.DatetimeTZDtype
type Dtypes = Mapping[str, Dtype]

MAX_EXACT_INTEGER = 2**53  # float64 represents every integer up to this magnitude
_TICKS_PER_DAY = {"us": 86_400 * 10**6, "ns": 86_400 * 10**9}
_MAX_DAYS = {"us": 1e8, "ns": 1e5}  # the range in days that an int64 can represent in each unit
_INFERRED_DTYPES = {"boolean": "bool", "integer": "int64", "string": "str"}


def read_dtypes(frame: pd.DataFrame, names: Iterable[str]) -> dict[str, Dtype]:
    return {name: _read_dtype(frame[name]) for name in names}


def read_time_dtypes(frame: pd.DataFrame, table: TypedTable) -> dict[str, str]:
    """Return the dtype names of the date and duration columns of `frame` that `table` stores as numbers."""
    names = [
        name
        for name, dtype in zip(frame.columns.tolist(), frame.dtypes.tolist(), strict=True)
        if dtype.kind not in "fiub"
        and name in table.numeric_indices
        and get_time_kind(frame[name])
        and frame[name].count()
    ]
    return {name: str(dtype) for name, dtype in read_dtypes(frame, names).items()}


def validate_time_dtypes(frame: pd.DataFrame, table: TypedTable, fitted_dtypes: Dtypes | None) -> None:
    """Raise if a time column of `frame` is not on the scale given by `fitted_dtypes`, which is `None` in old files."""
    if fitted_dtypes is None:
        return
    for name, dtype in read_time_dtypes(frame, table).items():
        kind, zone = _describe_time_dtype(dtype)
        fitted_kind, fitted_zone = _describe_time_dtype(str(fitted_dtypes.get(name)))
        if kind != fitted_kind:
            raise ValueError(
                f"Column {name!r} holds {kind}, but the model was fitted on {fitted_kind}. "
                "Convert it to the units of the training data."
            )
        if fitted_zone and not zone:
            raise ValueError(
                f"Column {name!r} has no time zone, but the model was fitted on times in {fitted_zone}. "
                "Set the time zone, as with .dt.tz_localize(...)."
            )
        if zone and not fitted_zone:
            raise ValueError(
                f"Column {name!r} has the time zone {zone}, but the model was fitted on times without one. "
                "Convert them to the local time of the training rows, as with .dt.tz_convert(...).dt.tz_localize(None)."
            )


def cast_column(column: pd.Series, dtype: Dtype) -> pd.Series:
    """Cast a complete column of a `TypedTable` to `dtype`. An integer column stays float if it holds fractions."""
    if isinstance(dtype, pd.CategoricalDtype):
        codes = dtype.categories.get_indexer(column)
        _validate_values(column, codes >= 0, f"the categories {format_list(dtype.categories.tolist(), 12)}")
        return pd.Series(pd.Categorical.from_codes(codes, dtype=dtype), column.index, name=column.name)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return _convert_days_to_times(column, "datetime64", "us").dt.tz_localize("UTC").dt.tz_convert(dtype.tz)
    match dtype.rstrip("]").split("["):
        case ["datetime64" | "timedelta64" as kind, unit]:
            return _convert_days_to_times(column, kind, unit)
        case ["period", frequency]:
            return _convert_days_to_times(column, "datetime64", "us").dt.to_period(frequency)
        case ["bool"]:
            _validate_values(column, np.isin(column.to_numpy(), (0, 1)), "booleans")
        case ["int64"]:
            return convert_to_integers(column)
        case ["str"] if not isinstance(column.dtype, pd.StringDtype):
            column = column.astype(object)
            if infer_dtype(column) != "string":
                _validate_values(column, np.array([isinstance(cell, str) for cell in column], dtype=bool), "text")
    return column if column.dtype == dtype else column.astype(dtype)


def convert_to_integers[Values: (pd.Series, np.ndarray)](values: Values) -> Values:
    """Return the floats `values` as int64 if all are integers that a float represents exactly, else unchanged."""
    floats = np.asarray(values)
    if not -MAX_EXACT_INTEGER < floats.min(initial=0) <= floats.max(initial=0) < MAX_EXACT_INTEGER:
        return values
    integers = values.astype(np.int64)
    return integers if np.array_equal(integers, floats) else values


def _read_dtype(column: pd.Series) -> Dtype:
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return dtype
    if isinstance(dtype, pd.PeriodDtype):
        return str(dtype)
    if (time_kind := get_time_kind(column)) == "m":
        return "timedelta64[ns]" if "[ns]" in str(dtype) else "timedelta64[us]"
    if time_kind == "M":
        return _read_date_dtype(column)
    if dtype.kind == "f":
        return f"float{8 * min(column.iloc[:0].to_numpy().dtype.itemsize, 8)}"
    return _INFERRED_DTYPES.get(infer_dtype(column, skipna=True)) or ("object" if is_text(column) else "float64")


def _read_date_dtype(column: pd.Series) -> Dtype:
    cells = column.dropna()
    zones = {
        str(zone): zone
        for zone in (getattr(cell, "tzinfo", None) for cell in (cells if cells.dtype == object else cells.iloc[:1]))
    }
    if len(zones) > 1 and "None" in zones:
        is_naive = np.array([getattr(cell, "tzinfo", None) is None for cell in cells])
        raise ValueError(
            f"Column {column.name!r} mixes times with and without a time zone: {format_first_cell(cells, is_naive)}. "
            "Give every time a zone, or none."
        )
    zone = "UTC" if len(zones) > 1 else next(iter(zones.values()), None)
    return "datetime64[us]" if zone is None else pd.DatetimeTZDtype("us", zone)


def _describe_time_dtype(name: str) -> tuple[str, str]:
    """Return the kind of values of the dtype `name`, and its time zone or an empty string."""
    if name.startswith(("datetime64", "period")):
        return "dates", name.removesuffix("]").partition(", ")[2]
    return "durations" if name.startswith("timedelta64") else "plain numbers", ""


def _convert_days_to_times(column: pd.Series, kind: str, unit: str) -> pd.Series:
    """Convert days to `kind[unit]`, rounded to the float's decimal resolution so that 09:00 stays in hour 9."""
    days, ticks_per_day = column.to_numpy(), _TICKS_PER_DAY[unit]
    _validate_values(
        column, np.abs(days) < _MAX_DAYS[unit], f"times, which are limited to ±{_MAX_DAYS[unit]:,.0f} days"
    )
    whole_days = np.trunc(days)
    resolution = 10 ** np.ceil(np.log10(np.maximum(np.spacing(np.abs(days)) * ticks_per_day, 1)))
    remainder = np.rint((days - whole_days) * ticks_per_day / resolution) * resolution
    ticks = whole_days.astype(np.int64) * ticks_per_day + remainder.astype(np.int64)
    return pd.Series(ticks.view(f"{kind}[{unit}]"), column.index, name=column.name)


def _validate_values(column: pd.Series, is_valid: np.ndarray, expected: str) -> None:
    if not is_valid.all():
        raise ValueError(
            f"Column {column.name!r} was fitted as {expected}, but {format_first_cell(column, ~is_valid)}. "
            "Give it values of the fitted type."
        )
