"""Write a table in the format given by the file extension. Text is never evaluated as a spreadsheet formula."""

from contextlib import suppress
from decimal import Decimal
from io import BytesIO
from math import isfinite
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ppl_models.cli.files import numbers
from ppl_models.limits import MAX_WORKBOOK_ROWS

_MAX_WORKBOOK_COLUMNS, _MAX_WORKBOOK_CELL_LENGTH, _MAX_WORKBOOK_DIGITS = 16_384, 32_767, 15  # Excel's limits
_XML_NONCHARACTERS = dict.fromkeys((0xFFFE, 0xFFFF), "\ufffd")
_FORMULA_PREFIX_PATTERN = r"^(?:\s*[-=+@＝＋－＠]|[\t\r])"
# Excludes leading zeros (007), codes such as 2310009E13, and more integer digits than a spreadsheet preserves.
_PLAIN_NUMBER_PATTERN = r"-?((0|[1-9]\d{0,14})(\.\d+)?|[1-9](\.\d+)?[eE][-+]\d\d?)"
# An empty cell would turn a NumPy integer column into floats.
_NULLABLE_TYPES = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype(), pa.bool_(): pd.BooleanDtype()}


def to_output_column(cells: pa.Array, *, infer_numbers: bool) -> pd.Series:
    """Convert `cells` to an output column.

    With `infer_numbers`, text is converted to numbers provided that distinct cells remain distinct.
    """
    if cells.type == pa.large_string():
        cells = pc.if_else(pc.equal(cells, ""), None, cells)
        if infer_numbers and numbers.match_cells(cells.drop_null(), _PLAIN_NUMBER_PATTERN).all():
            values = cells.cast(pa.int64() if numbers.match_cells(cells.drop_null(), r"-?\d+").all() else pa.float64())
            cells = values if len(values.unique()) == len(cells.unique()) else cells
    if pa.types.is_integer(cells.type) and cells.type != pa.uint64():
        cells = cells.cast(pa.int64())
    return cells.to_pandas(types_mapper=_NULLABLE_TYPES.get)


def write_table(table: pd.DataFrame, path: Path) -> None:
    name = path.name.lower()
    if name.endswith((".parquet", ".pq")):
        table.to_parquet(path, index=False)
    elif name.endswith(".xlsx"):
        _write_workbook(table, path)
    else:
        _write_text(table, path, "\t" if name.endswith((".tsv", ".tsv.gz")) else ",")


def _write_text(table: pd.DataFrame, path: Path, delimiter: str) -> None:
    header = _escape_formulas(pd.Series(table.columns))
    text_columns = {name: _escape_formulas(column) for name, column in table.items() if column.dtype.kind == "O"}
    is_ascii = all("".join(column.dropna().unique()).isascii() for column in (header, *text_columns.values()))
    escaped_table = pd.DataFrame({name: text_columns.get(name, column) for name, column in table.items()})
    escaped_table.to_csv(
        path,
        sep=delimiter,
        header=header.tolist(),
        index=False,
        encoding="utf-8" if is_ascii else "utf-8-sig",  # Excel reads UTF-8 only after a byte-order mark
        compression="gzip" if path.suffix.lower() == ".gz" else None,
    )


def _escape_formulas(column: pd.Series) -> pd.Series:
    """Prefix an apostrophe to text that a spreadsheet would evaluate. Negative numbers are unchanged."""
    text = column.astype(object).map(str, na_action="ignore").astype("string")
    cells = pa.array(text, pa.large_string())
    is_number = numbers.is_number(cells, ".") | numbers.is_number(cells, ",")
    return text.mask(text.str.contains(_FORMULA_PREFIX_PATTERN, na=False) & ~is_number, "'" + text)


def _write_workbook(table: pd.DataFrame, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    if len(table) >= MAX_WORKBOOK_ROWS or len(table.columns) > _MAX_WORKBOOK_COLUMNS:
        raise ValueError(
            f"{len(table):,} rows of {len(table.columns):,} columns are more than Excel holds. "
            "Write a .csv or .parquet file."
        )
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("Predictions")

    def create_cell(value: Any, column_name: str) -> Any:
        if _is_workbook_value(value):
            return value
        text = ILLEGAL_CHARACTERS_RE.sub("\ufffd", str(value)).translate(_XML_NONCHARACTERS)
        if len(text) > _MAX_WORKBOOK_CELL_LENGTH:  # openpyxl would truncate it
            raise ValueError(
                f"Column {column_name[:50]!r} has a cell of {len(text):,} characters, past Excel's limit of "
                f"{_MAX_WORKBOOK_CELL_LENGTH:,}. Write a .csv or .parquet file."
            )
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = "s"  # otherwise openpyxl stores text that starts with = as a formula
        return cell

    try:
        sheet.append([create_cell(name, name) for name in table.columns])
        for row in table.astype(object).where(table.notna(), None).itertuples(index=False):
            sheet.append(list(map(create_cell, row, table.columns, strict=True)))
        # Save to memory first: after a failed write, a ZipFile prints a traceback from its finaliser.
        workbook.save(content := BytesIO())
    except BaseException:
        _discard_worksheet(sheet)
        raise
    path.write_bytes(content.getvalue())


def _is_workbook_value(value: Any) -> bool:
    """Return whether Excel stores `value` without loss as a number, a boolean, a date or an empty cell."""
    match value:
        case int():
            return abs(value) < 10**_MAX_WORKBOOK_DIGITS
        case Decimal():
            return len("".join(map(str, value.as_tuple().digits)).rstrip("0")) <= _MAX_WORKBOOK_DIGITS
        case float():
            return isfinite(value)
        case pd.Timestamp():
            return value.tz is None and value.year >= 1900
    return value is None


def _discard_worksheet(sheet: Any) -> None:
    """Close and delete the temporary file of a write-only `sheet`. openpyxl has no public method for this."""
    for stream in (sheet._rows, sheet._writer):
        if stream is not None:
            with suppress(OSError, ValueError, StopIteration):
                stream.close()
    if sheet._writer is not None:
        with suppress(OSError):
            sheet._writer.cleanup()
