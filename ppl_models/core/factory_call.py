"""Record a factory call, so that it can be repeated on a subset of the rows or with a different option."""

import re
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, is_dataclass, replace
from functools import wraps
from inspect import signature, unwrap
from typing import Any

import numpy as np
import pandas as pd

from ppl_models.core.family import Family
from ppl_models.data.frames import get_row_index, to_dataframe
from ppl_models.data.labels import read_response_column
from ppl_models.utils.threads import hold_graph_lock

DATA_ARGUMENT_NAMES = ("X", "y", "successes", "trials")
_ALL_COLUMNS_PATTERN = re.compile(r"(?<!\w)\.(?!\w)")  # the dot of "y ~ ."


@dataclass(frozen=True, eq=False, repr=False)
class FactoryCall:
    """Private copies of a factory call's arguments. Each value in `data` has one entry per row."""

    factory: Callable[..., Any]
    data: dict[str, pd.DataFrame | pd.Series]
    options: dict[str, Any]  # a formula is stored as the option "X"

    @property
    def inputs(self) -> pd.DataFrame | pd.Series:
        """The input rows, in the form that `predict` accepts."""
        return next(iter(self.data.values()))

    def select_rows(self, rows: np.ndarray) -> FactoryCall:
        return replace(self, data={name: values.iloc[rows] for name, values in self.data.items()})

    def call_factory(self) -> Any:
        return unwrap(self.factory)(**self.data, **self.options)

    def predict_rows(self, fitted: Any, rows: pd.DataFrame | pd.Series) -> Any:
        """Predict `rows` of `inputs`, from a fit of the model that `call_factory` built."""
        return fitted.predict(rows)


def factory[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a factory function, so that its result stores the `FactoryCall` in the attribute `ppl_recipe`."""
    function_signature = signature(function)

    @wraps(function)
    @hold_graph_lock()
    def call_and_record(*args: P.args, **kwargs: P.kwargs) -> R:
        result = function(*args, **kwargs)
        arguments = dict(zip(function_signature.parameters, args, strict=False)) | kwargs
        data = _extract_data_arguments(
            arguments, result.ppl_attachment.family if hasattr(result, "ppl_attachment") else None
        )
        options = {name: _copy_option(value) for name, value in arguments.items() if name not in data}
        vars(result)["ppl_recipe"] = FactoryCall(call_and_record, data, options)
        return result

    return call_and_record


def _extract_data_arguments(arguments: Mapping[str, Any], family: Family | None) -> dict[str, pd.DataFrame | pd.Series]:
    """Return the `arguments` that have one entry per row, with a common index and with the inputs first."""
    if "successes" in arguments:
        counts = np.broadcast_arrays(*np.atleast_1d(arguments["trials"], arguments["successes"]))
        return {
            name: pd.Series(values, copy=True) for name, values in zip(("trials", "successes"), counts, strict=True)
        }
    X = arguments["X"]
    if isinstance(X, str):
        table = to_dataframe(arguments["y"], "the table")
        # An option may also name a column.
        string_arguments = [value for value in arguments.values() if isinstance(value, str)]
        is_referenced = [any(name in text for text in string_arguments) for name in table.columns]
        has_dot = any("~" in text and _ALL_COLUMNS_PATTERN.search(text) for text in string_arguments)
        return {"y": (table if has_dot else table.loc[:, is_referenced]).copy()}
    outcome = {"y": read_response_column(arguments["y"]).copy()} if "y" in arguments else {}
    if X is None or (frame := to_dataframe(X, "X")).shape == (0, 0):
        return outcome
    frame = _get_private_frame(frame, family)
    row_index = outcome["y"].index if outcome and get_row_index(X) is None else frame.index
    for values in (frame, *outcome.values()):
        values.index = row_index
    return {"X": frame} | outcome


def _get_private_frame(frame: pd.DataFrame, family: Family | None) -> pd.DataFrame:
    """Return a private copy of `frame`. If it is all float64, reuse the copy in `family`, to save memory."""
    training_inputs = family.get_training_inputs() if family and (frame.dtypes == np.float64).all() else None
    is_same_table = (
        training_inputs is not None
        and len(training_inputs) == len(frame)
        and training_inputs.columns.equals(frame.columns)
    )
    return training_inputs if is_same_table else frame.copy()


def _copy_option(value: Any) -> Any:
    """Return a deep copy of the option `value`. PyMC distributions are immutable and are not copied."""
    if isinstance(value, np.ndarray | pd.Series | pd.DataFrame):
        return value.copy()
    if isinstance(value, Mapping):
        return {key: _copy_option(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_copy_option, value))
    if is_dataclass(value):
        value = copy(value)
        vars(value).update(_copy_option(vars(value)))
    return value
