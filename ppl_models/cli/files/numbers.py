"""Parse numbers that have a decimal point or comma and an optional thousands separator."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

DECIMAL_MARK_NAMES = {".": "point", ",": "comma"}
_THOUSANDS_SEPARATORS = {".": r"[, '’\x{a0}\x{2009}\x{202f}]", ",": r"[. '’\x{a0}\x{2009}\x{202f}]"}
# 1,234 is valid with either decimal mark, but the two values differ.
AMBIGUOUS_NUMBER_PATTERN = r"[-+−]?[1-9]\d{0,2}[.,]\d{3}"


def match_cells(cells: pa.Array, pattern: str) -> np.ndarray:
    """Return a mask of the cells that fully match `pattern`. Null cells are `False`."""
    return pc.match_substring_regex(cells, f"^(?:{pattern})$").fill_null(False).to_numpy(zero_copy_only=False)


def is_number(cells: pa.Array, mark: str) -> np.ndarray:
    integer_pattern, mark_pattern = rf"(\d+|[1-9]\d{{0,2}}({_THOUSANDS_SEPARATORS[mark]}\d{{3}})+)", re.escape(mark)
    return match_cells(
        cells, rf"[-+−]?(({integer_pattern}({mark_pattern}\d*)?|{mark_pattern}\d+)([eE][-+]?\d+)?|(?i:inf|infinity))"
    )


def detect_decimal_marks(columns: Iterable[pa.Array]) -> set[str]:
    """Return the decimal marks of the cells that parse with only one mark, in the mostly numeric `columns`."""
    marks = set()
    for cells in columns:
        matches_point, matches_comma = is_number(cells, "."), is_number(cells, ",")
        if (matches_point | matches_comma).mean() > 0.5:
            marks |= {
                mark
                for mark, is_exclusive in ((".", matches_point & ~matches_comma), (",", matches_comma & ~matches_point))
                if is_exclusive.any()
            }
    return marks


def normalise_numbers(cells: pa.Array, mark: str) -> pa.Array:
    """Rewrite numbers that have the decimal mark `mark` in Python's syntax."""
    cells = pc.replace_substring_regex(cells, rf"^\+|{_THOUSANDS_SEPARATORS[mark]}", "")
    return pc.replace_substring(pc.replace_substring(cells, mark, "."), "−", "-")


def try_fast_cast(cells: pa.Array) -> pa.Array | None:
    """Cast a typical numeric column in a single pass, or return `None`.

    This applies if all cells are digits only, or if one of the first 20 has an unambiguous decimal point.
    """
    first_cells = cells[:20].drop_null().to_pylist()
    has_decimal_point = any("." in cell and not re.fullmatch(AMBIGUOUS_NUMBER_PATTERN, cell) for cell in first_cells)
    if not has_decimal_point and not pc.all(pc.ascii_is_decimal(cells)).as_py():
        return None
    try:
        return cells.cast(pa.float64() if has_decimal_point else pa.int64())
    except pa.ArrowInvalid:
        return None


def cast_numbers(cells: pa.Array) -> pa.Array:
    """Cast normalised numbers to int64 if all are integers, and otherwise to correctly rounded float64."""
    is_integer = (
        not cells.null_count and match_cells(cells[:20], r"-?\d+").all() and match_cells(cells, r"-?\d{1,18}").all()
    )
    return cells.cast(pa.int64() if is_integer else pa.float64())
