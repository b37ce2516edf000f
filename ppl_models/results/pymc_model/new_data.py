"""Validate new values for a model's `pm.Data`, and convert between those values and a table of columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph import Variable, ancestors
from pytensor.tensor.linalg import Cholesky
from pytensor.tensor.subtensor import AdvancedSubtensor

from ppl_models.data.frames import fill_masked, format_list, has_column_names, to_dataframe, validate_index_alignment
from ppl_models.results.pymc_model.rows import ObservedRows


def list_data_names(rows: ObservedRows) -> list[str]:
    """Return the `pm.Data` that a prediction of new rows uses."""
    used_names = rows.get_graph(rows.local_names or frozenset()).data_names
    return [data.name for data in rows.model.data_vars if data.name in used_names]


def list_columns(rows: ObservedRows) -> dict[str, list[str]]:
    """Return the column names of each `pm.Data` that is a vector or a matrix of the rows. A matrix's are "X[label]"."""
    columns = {}
    for name in list_data_names(rows):
        values, dims = rows.data[name], rows.model.named_vars_to_dims.get(name, ())
        if rows.has_rows(values.shape) and values.ndim == 1:
            columns[name] = [name]
        elif rows.has_rows(values.shape) and values.ndim == 2:
            labels = (rows.model.coords.get(dims[1]) if len(dims) > 1 else None) or range(values.shape[1])
            columns[name] = [f"{name}[{label}]" for label in labels]
    return columns


def build_input_frame(rows: ObservedRows, data: Mapping[str, np.ndarray], row_count: int) -> pd.DataFrame:
    """Return the columns of `data`. An index keeps its integers, which marks it as labels."""
    index_names, frame = list_index_names(rows), dict[str, np.ndarray]()
    for name, labels in list_columns(rows).items():
        values = data[name].reshape(row_count, -1)
        frame |= dict(zip(labels, (values if name in index_names else values.astype(float)).T, strict=True))
    return pd.DataFrame(frame, pd.RangeIndex(row_count))


def list_index_names(rows: ObservedRows) -> list[str]:
    """Return the `pm.Data` of integers that select the entries of another variable, such as each row's group."""
    graph = rows.get_graph(rows.local_names or frozenset())
    nodes = [variable.owner for variable in ancestors([graph.variable]) if variable.owner]
    indices = set(ancestors([v for node in nodes if isinstance(node.op, AdvancedSubtensor) for v in node.inputs[1:]]))
    return [
        n for n in list_data_names(rows) if rows.data[n].dtype.kind in "iu" and graph.get_data_variable(n) in indices
    ]


def validate_not_imputed(rows: ObservedRows) -> None:
    name = rows.name.removesuffix("_observed")
    if f"{name}_unobserved" in rows.model.named_vars:
        raise ValueError(
            f"{name!r} has missing values, so PyMC has tied it to the training rows, and imputes them as "
            f"'{name}_unobserved'. For effects and new rows, drop those rows before building the model."
        )


def read_new_data(rows: ObservedRows, new_data: Any) -> tuple[int, dict[str, np.ndarray]]:
    """Return the row count and the arrays of `new_data`: a dict by `pm.Data` name, or a table with such columns."""
    validate_not_imputed(rows)
    if not (names := list_data_names(rows)):
        raise ValueError(
            f"Given the parameters, {rows.name!r} depends on no `pm.Data`, so it has no inputs to change. Wrap each "
            'predictor, as in x = pm.Data("x", values), and fit the model again.'
        )
    arrays = {name: _to_array(name, values) for name, values in _select_values(rows, new_data, names).items()}
    row_names = [name for name in names if rows.has_rows(rows.data[name].shape)]
    lengths = {name: len(arrays[name]) for name in row_names if name in arrays and arrays[name].ndim}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The new values differ in length: {lengths}. Give each one value for each row.")
    is_complete = all(name in arrays for name in row_names) and row_names and rows.local_names is not None
    row_count = next(iter(lengths.values()), 1 if is_complete else rows.row_count)
    if not row_count:
        raise ValueError("The new values have no rows. Give at least one.")
    if rows.local_names is None:
        _validate_no_joint_prior(rows, list(arrays))
    if row_count != rows.row_count and rows.local_names is None:
        raise ValueError(
            f"A row of {rows.name!r} depends on the other rows, or on an array of the {rows.row_count:,} training rows "
            "that is not a `pm.Data`, so the model cannot predict new rows. Wrap every such array in `pm.Data`. For a "
            "time series or a GP, add the new rows to the model as unobserved."
        )
    if row_count != rows.row_count and (absent_names := [name for name in row_names if name not in arrays]):
        raise ValueError(f"The {row_count:,} new rows need values of {format_list(absent_names, 8)} too. Add them.")
    index_names, graph = list_index_names(rows), rows.get_graph(rows.local_names or frozenset())
    for name, array in arrays.items():
        shape = (row_count, *rows.data[name].shape[1:]) if name in row_names else rows.data[name].shape
        arrays[name] = _validate_array(name, array, shape, np.dtype(graph.get_data_variable(name).dtype))
        if name in index_names and (array < min(0, rows.data[name].min())).any():
            raise ValueError(f"{name!r} is an index, and has the new value {array.min():g}. Number its groups from 0.")
    return row_count, arrays


def _select_values(rows: ObservedRows, new_data: Any, names: list[str]) -> dict[str, Any]:
    example = f"{{{names[0]!r}: values}}"
    if isinstance(new_data, Mapping):
        # The observed outcomes may be passed too, as `pm.set_data` requires them.
        outcomes = set(ancestors([rows.model.rvs_to_values[rv] for rv in rows.model.observed_RVs]))
        ignored_names = {data.name for data in rows.model.data_vars if data in outcomes} - set(names)
        for name in (name for name in new_data if name not in names and name not in ignored_names):
            is_data = any(data.name == name for data in rows.model.data_vars)
            cause = f"does not affect {rows.name!r} given the fitted parameters" if is_data else "is not a `pm.Data`"
            raise ValueError(f"{name!r} {cause}. Pass values of: {format_list(names, 12)}.")
        validate_index_alignment({repr(name): values for name, values in new_data.items()})
        return {name: values for name, values in new_data.items() if name in names}
    if not has_column_names(new_data):
        if len(names) > 1:
            raise ValueError(f"Pass a dict from the name of each `pm.Data` to its values, such as {example}.")
        return {names[0]: new_data}
    frame = to_dataframe(new_data, "X_new")
    values = {
        name: frame[labels[0] if rows.data[name].ndim == 1 else labels]
        for name, labels in list_columns(rows).items()
        if set(labels) <= set(frame.columns)
    }
    if absent_names := [name for name in list_columns(rows) if name not in values] or names[: not values]:
        raise ValueError(f"The table has no column for the `pm.Data` {absent_names[0]!r}. Add it, or pass {example}.")
    return values


def _to_array(name: str, values: Any) -> np.ndarray:
    try:
        array = np.array(fill_masked(values), dtype=float)
    except TypeError, ValueError:
        raise ValueError(f"The new values of {name!r} must be an array of numbers, coded as in training.") from None
    if not np.isfinite(array).all():
        raise ValueError(
            f"The new values of {name!r} have missing or infinite entries. Fill them in, or drop those rows."
        )
    return array


def _validate_array(name: str, array: np.ndarray, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    if array.ndim and array.shape != shape and (array.shape, shape[1:]) != (shape[:1], (1,)):
        raise ValueError(f"The new values of {name!r} have shape {array.shape}. Pass the shape {shape}.")
    array = array.reshape(shape) if array.ndim else np.full(shape, array)
    if dtype.kind != "f" and not np.array_equal(array, array.astype(dtype)):
        raise ValueError(f"The model uses {name!r} as {dtype}, which cannot hold the new values. Pass whole numbers.")
    return array.astype(dtype)


def _validate_no_joint_prior(rows: ObservedRows, names: list[str]) -> None:
    """Raise if the new values enter a covariance matrix of the rows, for which the fitted draws no longer hold."""
    graph = rows.get_graph()
    variables: list[Variable] = [
        variable
        for variable in ancestors([graph.variable])
        if variable.owner and isinstance(getattr(variable.owner.op, "core_op", variable.owner.op), Cholesky)
    ]
    if rows.is_joint:
        variables.append(graph.variable)
    if any(graph.get_data_variable(name) in set(ancestors(variables)) for name in names):
        raise ValueError(
            f"The rows of {rows.name!r} have a joint distribution, as in a GP, so new inputs need its conditional "
            "distribution. Use ppl.gp_regression, or the `conditional` method of a PyMC GP."
        )
