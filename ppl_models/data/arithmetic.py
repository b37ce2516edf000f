"""Arithmetic on typed columns in a formula. It follows pandas, with three differences.

Booleans count as 0 and 1, so a sum is not an OR. Integers and lower-precision floats are computed as float64, so they
do not overflow. Dates and durations are converted to days when combined with a number or passed to a numeric function.
"""

import operator
import re
from collections.abc import Callable
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from ppl_models.data.dtypes import convert_to_integers
from ppl_models.data.tables import to_numbers

_COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
_ARITHMETIC_METHOD_PATTERN = re.compile(r"r?(add|sub|mul|div|truediv|floordiv|mod|pow)|subtract|multiply|divide")
_TYPED_FUNCTION_PATTERN = re.compile(
    r"C|I|hashed|list|np\.(logical_\w+|bitwise_\w+|invert|\w+_shift|gcd|lcm|ldexp|isnat|isin|select|take|choose)"
)


def apply_operator(function: Callable[..., Any], *operands: Any) -> Any:
    """Apply a unary or binary `function` of the `operator` module."""
    kinds = "".join(map(_get_dtype_kind, operands))
    if function in _COMPARISONS:
        mixes_times_and_numbers = set(kinds) & set("MmP") and set(kinds) & set("bif")
        return function(*(map(to_float, operands) if mixes_times_and_numbers else operands))
    if all(isinstance(operand, int | float) for operand in operands):
        return function(*operands)
    if function in (operator.invert, operator.xor) and set(kinds) != {"b"}:
        symbol = "~" if function is operator.invert else "^"
        raise ValueError(f"{symbol} takes booleans, such as (a == 1)")
    if function in (operator.and_, operator.or_, operator.xor, operator.invert):
        return function(*map(_to_boolean, operands))
    if (function is operator.add and kinds in ("Mm", "mM", "mm")) or (
        function is operator.sub and kinds in ("MM", "Mm", "mm")
    ):
        return function(*operands)
    result = function(*map(to_float, operands))
    is_integer_operation = set(kinds) <= set("bi") and function is not operator.truediv
    return convert_to_integers(result) if is_integer_operation and np.ndim(result) else result


def convert_arguments(
    function_name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Convert `args` and `kwargs` to floats, unless the function `function_name` is defined on other dtypes."""
    if _TYPED_FUNCTION_PATTERN.fullmatch(function_name):
        return args, kwargs
    return tuple(map(to_float, args)), {key: to_float(value) for key, value in kwargs.items()}


def call_method(owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Call the method `name` of `owner`. Times are converted to days unless an argument is text or a time."""
    if _ARITHMETIC_METHOD_PATTERN.fullmatch(name):
        owner, (args, kwargs) = to_float(owner), convert_arguments(name, args, kwargs)
    elif _get_dtype_kind(owner) in "MmP" and not _has_text_or_time([*args, *kwargs.values()]):
        owner = to_float(owner)
    return getattr(owner, name)(*args, **kwargs)


def to_float(value: Any) -> Any:
    """Convert numeric arrays to float64 and times to days, also inside a list. Return other values unchanged."""
    if isinstance(value, list):
        return [to_float(item) for item in value]
    kind = _get_dtype_kind(value)
    if kind in "MmP" and isinstance(value, pd.Series):
        return pd.Series(to_numbers(value), value.index, name=value.name)
    if kind in "MmP":
        return to_numbers(pd.Series(np.ravel(value))).reshape(np.shape(value))[()]
    if kind in "bif" and np.ndim(value) and value.dtype != np.float64:
        return value.astype(np.float64)
    return value


def _to_boolean(value: Any) -> Any:
    """Convert a 0/1 column to booleans. Other numbers raise: the likely cause is precedence, as in `x > 0 & a`."""
    if _get_dtype_kind(value) == "b":
        return value
    if not (np.ndim(value) and np.isin(value, (0, 1)).all()):
        raise ValueError("& and | take booleans. Put each comparison in brackets, as in (a > 0) & (b > 0)")
    return value == 1


def _get_dtype_kind(value: Any) -> str:
    """Return NumPy's kind character, with "i" for unsigned integers too, "P" for periods and "O" for other types."""
    dtype = getattr(value, "dtype", None)
    if isinstance(dtype, pd.PeriodDtype):
        return "P"
    if dtype is None and isinstance(value, Number):
        return "b" if isinstance(value, bool) else "i" if isinstance(value, int) else "f"
    kind = getattr(dtype, "kind", "O")
    return "i" if kind == "u" else kind if kind in "bifMm" else "O"


def _has_text_or_time(value: Any) -> bool:
    if isinstance(value, list | tuple | set | dict):
        return any(map(_has_text_or_time, value))
    return value is str or isinstance(value, str) or _get_dtype_kind(value) in "MmP"
