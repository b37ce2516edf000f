"""View user input as a pandas DataFrame with string column names, without copying or converting its values."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from difflib import get_close_matches
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from ppl_models.utils.errors import MisspeltColumnError


def to_dataframe(data: Any, argument_name: str, default_name: str = "x") -> pd.DataFrame:
    """Convert `data` to a DataFrame. `argument_name` names it in error messages.

    An unnamed column is called `default_name` if `data` is 1-D, else `default_name` followed by its index.
    """
    data = fill_masked(data)
    if _get_package_name(data) == "polars":
        data = _from_polars(data)
    if _get_package_name(data) == "pyarrow":
        data = data.to_pandas()
    if isinstance(data, pd.Index | pd.api.extensions.ExtensionArray):
        data = pd.Series(data)
    if isinstance(data, pd.Series):
        data = data.to_frame(default_name if data.name in (None, "") else data.name)
    if isinstance(data, Mapping):
        data = _from_columns(data, argument_name)
    if _is_records(data):
        data = pd.DataFrame(data if isinstance(data, np.ndarray) else list(data))
    if isinstance(data, pd.DataFrame):
        return data.set_axis([str(name) for name in data.columns.tolist()], axis=1)
    array = _to_array(data, argument_name)
    names = [default_name] if array.ndim < 2 else [f"{default_name}{j}" for j in range(array.shape[1])]
    return pd.DataFrame(array.reshape(-1, 1) if array.ndim < 2 else array, columns=names, copy=False)


def fill_masked(data: Any) -> Any:
    """Replace each masked element of `data` with a missing value, since converting a masked array discards the mask.

    A list may hold masked rows or elements. A structured array becomes a dict of columns. Other input is returned
    unchanged.
    """
    if isinstance(data, list | tuple) and any(issubclass(cls, np.ma.MaskedArray) for cls in set(map(type, data))):
        return [fill_masked(item) for item in data]
    if not isinstance(data, np.ma.MaskedArray):
        return data
    if data.dtype.names is not None:
        return {name: fill_masked(np.ma.asarray(data[name])) for name in data.dtype.names}
    if not np.ma.is_masked(data):
        return data.data[()]
    if data.dtype.kind in "Mm":
        return np.where(data.mask, np.array("NaT", data.dtype), data.data)[()]
    return np.where(data.mask, np.nan, data.data if data.dtype.kind in "fiuc" else data.data.astype(object))[()]


def has_column_names(data: Any) -> bool:
    """Return whether `data` is a table with named columns."""
    return hasattr(data, "columns") or isinstance(data, Mapping) or _is_records(data)


def get_row_index(data: Any) -> pd.Index | None:
    """Return the pandas index of the rows of `data`, or `None` if it has none."""
    candidates = data.values() if isinstance(data, Mapping) else [data]
    return next((candidate.index for candidate in candidates if isinstance(candidate, pd.Series | pd.DataFrame)), None)


def validate_index_alignment(arguments: Mapping[str, Any]) -> None:
    """Raise if pandas objects have different indexes, since pairing by label and by position would then disagree.

    `arguments` maps each user-facing argument name to its value. The caller must compare the lengths.
    """
    named_indexes = [(name, index) for name, value in arguments.items() if (index := get_row_index(value)) is not None]
    for (left_name, index), (right_name, right_index) in pairwise(named_indexes):
        if len(index) != len(right_index) or index.equals(right_index):
            continue
        for position, (left_label, right_label) in enumerate(zip(index.tolist(), right_index.tolist(), strict=True)):
            if pd.isna(left_label) != pd.isna(right_label) or (pd.notna(left_label) and left_label != right_label):
                raise ValueError(
                    f"{left_name} and {right_name} have different indexes: at position {position}, "
                    f"{left_name} has row {left_label!r} and {right_name} has {right_label!r}. "
                    "Align them with .loc, or pass .to_numpy() to pair them by position."
                )


def read_new_rows(data: Any, columns: tuple[str, ...], has_user_names: bool) -> pd.DataFrame:
    """Return the prediction rows `data` under the model's column names, `columns`.

    `has_user_names` is true if the user supplied those names.
    """
    if isinstance(data, pd.Series) and _is_one_row(data, columns):
        data = pd.DataFrame([data.to_dict()], index=[0 if data.name is None else data.name])
    elif isinstance(name := getattr(data, "name", None), str) and name in columns:
        return to_dataframe(data, "X")
    frame = to_dataframe(data, "X")
    if has_column_names(data) and (
        has_user_names or frame.shape[1] != len(columns) or frame.columns.isin(columns).any()
    ):
        return frame
    if len(columns) > 1 and frame.columns.size == 1 and _to_array(data, "X").ndim == 1:
        frame = to_dataframe([frame.iloc[:, 0].tolist()], "X")
    if frame.shape[1] != len(columns):
        raise ValueError(
            f"X has {frame.shape[1]} values in a row, but the model has {len(columns)}: {format_list(columns, 8)}. "
            "Give one row for each prediction."
        )
    return frame.set_axis(columns, axis=1)


def select_columns(frame: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Return the columns `names` of `frame`. Each must occur exactly once."""
    frame_columns = frame.columns.tolist()
    name_counts = Counter(frame_columns)
    for name in names:
        if name not in name_counts:
            raise build_unknown_column_error(name, frame_columns)
        if name_counts[name] > 1:
            raise ValueError(f"There are {name_counts[name]} columns called {name!r}. Give each a unique name.")
    return frame if frame_columns == list(names) else frame[list(names)]


def build_unknown_column_error(name: str, columns: Iterable[str]) -> ValueError:
    lowercase_names = {column.lower(): column for column in columns}
    matches = get_close_matches(name.lower(), lowercase_names, n=1) or [
        key for key in lowercase_names if key.startswith(name.lower())
    ]
    hint = f"Did you mean {lowercase_names[matches[0]]!r}? " if matches else ""
    error_type = MisspeltColumnError if matches else ValueError
    return error_type(
        f"There is no column {name!r}. {hint}The columns are: {format_list(list(lowercase_names.values()), 12)}."
    )


def format_list(values: Sequence[Any], max_items: int) -> str:
    suffix = f" and {len(values) - max_items:,} more" if len(values) > max_items else ""
    return ", ".join(map(repr, values[:max_items])) + suffix


def _is_one_row(series: pd.Series, columns: tuple[str, ...]) -> bool:
    """Return whether `series` is a row indexed by column names, such as `frame.iloc[0]`, and not a column of values."""
    if series.index.inferred_type != "string":
        return False
    return len(columns) > 1 or (columns[0] in series.index and series.name != columns[0])


def _is_records(data: Any) -> bool:
    if isinstance(data, np.ndarray):
        return data.dtype.names is not None
    if not isinstance(data, list | tuple) or not data:
        return False
    return isinstance(data[0], Mapping) or (isinstance(data[0], pd.Series) and data[0].index.inferred_type == "string")


def _get_package_name(data: Any) -> str:
    return type(data).__module__.partition(".")[0]


def _from_polars(data: Any) -> Any:
    if hasattr(data, "collect"):
        raise ValueError("A lazy Polars frame holds no rows yet. Call .collect() on it.")
    if hasattr(data, "columns"):
        return pd.DataFrame({column.name: _from_polars(column) for column in data.get_columns()}, copy=False)
    kind, values = type(data.dtype).__name__, data.to_numpy()
    if kind in ("Enum", "Categorical"):
        values = pd.Categorical(values, data.dtype.categories.to_list() if kind == "Enum" else None, kind == "Enum")
    elif kind == "Datetime" and data.dtype.time_zone:
        values = pd.array(values).tz_localize("UTC").tz_convert(data.dtype.time_zone)
    return pd.Series(values if values.ndim == 1 else list(values), name=data.name, copy=False)


def _from_columns(columns: Mapping[Any, Any], argument_name: str) -> pd.DataFrame:
    values = {
        name: _from_polars(column) if _get_package_name(column) == "polars" else fill_masked(column)
        for name, column in columns.items()
    }
    for name, column in values.items():
        if isinstance(column, Set | Iterator):
            raise ValueError(f"{argument_name}[{name!r}] must be an array or a list, not a {type(column).__name__}.")
    lengths = {name: len(column) for name, column in values.items() if pd.api.types.is_list_like(column)}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The columns of {argument_name} differ in length: {lengths}.")
    validate_index_alignment({f"{argument_name}[{name!r}]": column for name, column in values.items()})
    return pd.DataFrame(values, index=[0] if values and not lengths else None)


def _to_array(data: Any, argument_name: str) -> np.ndarray:
    if issparse(data):
        raise ValueError(f"{argument_name} is a sparse matrix. Pass {argument_name}.toarray().")
    try:
        array = np.asarray(data)
    except ValueError:
        raise ValueError(
            f"The rows of {argument_name} differ in length. Give every row the same number of values."
        ) from None
    if array.dtype.kind in "US":
        array = np.asarray(data, dtype=object)  # otherwise the numbers in [[1.5, "a"]] would become strings
    if array.ndim > 2:
        raise ValueError(f"{argument_name} has shape {array.shape}. It must be rows by columns, or one column.")
    if array.ndim == 0 and not pd.api.types.is_scalar(array.item()):
        raise ValueError(f"{argument_name} must be an array, a list or a table, not a {type(data).__name__}.")
    return array
