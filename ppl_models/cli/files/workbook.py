"""Read one sheet of an Excel workbook as rows of text."""

import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import date
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import pyarrow.compute as pc

from ppl_models.cli.files.cells import TextRow
from ppl_models.cli.files.sheet import FileLayout, Sheet, build_sheet, validate_file_limits
from ppl_models.data.frames import format_list
from ppl_models.limits import MAX_WORKBOOK_BYTES, MAX_WORKBOOK_ROWS

_UNCALCULATED = "\uffff"  # marks a formula with no saved value; XML forbids this character
_STRICT_NAMESPACE = b"purl.oclc.org/ooxml"
_FORMULA_TAG_PATTERN = re.compile(rb"<(\w+:)?f[ >/]")
_RESAVE_HINT = "Open it in a spreadsheet program and save it again as an Excel Workbook (.xlsx) or CSV"


def read_workbook(path: Path, layout: FileLayout) -> Sheet:
    try:
        # openpyxl warns about styles and extensions, which hold no data.
        with warnings.catch_warnings(action="ignore"):
            return _read_sheet(path, layout)
    except (BadZipFile, LookupError, SyntaxError, TypeError, AttributeError) as error:
        if "openpyxl.styles" in str(error):
            raise ValueError(
                f"it has an invalid cell style, such as an empty <fill/> ({error}). {_RESAVE_HINT}"
            ) from None
        raise ValueError(f"it is not a valid Excel workbook, or it has a password ({error}). {_RESAVE_HINT}") from None


def _read_sheet(path: Path, layout: FileLayout) -> Sheet:
    with ZipFile(path) as archive:  # zipfile never decompresses more than a member's declared size
        if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
            raise ValueError(f"unzipped, it is past the limit of {MAX_WORKBOOK_BYTES:,} bytes. Save it as CSV")
        names = archive.namelist()
        workbook_xml = b"".join(archive.read(name) for name in names if name.endswith("workbook.xml"))
        if _STRICT_NAMESPACE in workbook_xml:
            raise ValueError(f"it is in the Strict Open XML format, which is not supported. {_RESAVE_HINT}")
        has_formulas = any(_FORMULA_TAG_PATTERN.search(archive.read(name)) for name in names if "worksheets/" in name)
    with ExitStack() as stack:
        workbook = stack.enter_context(_open_workbook(path, data_only=True))
        title = _select_sheet(workbook, layout.sheet)
        if has_formulas:  # openpyxl reads either a cell's value or its formula
            formulas = stack.enter_context(_open_workbook(path, data_only=False))[title]
            values = _mark_uncalculated(workbook[title], formulas, b'fullCalcOnLoad="1"' in workbook_xml)
        else:
            values = workbook[title].values
        sheet = build_sheet(_iter_text_rows(values), layout.header, f"sheet {title!r} of an Excel workbook")
    return _record_uncalculated(sheet) if has_formulas else sheet


def _open_workbook(path: Path, *, data_only: bool) -> closing[Any]:
    import openpyxl  # deferred: the import is slow, and only workbooks need it

    workbook = openpyxl.load_workbook(path, read_only=True, data_only=data_only, keep_links=False)
    for worksheet in workbook.worksheets:
        worksheet.reset_dimensions()  # the size that a sheet declares is often wrong
    return closing(workbook)


def _select_sheet(workbook: Any, requested_title: str | None) -> str:
    all_titles = [worksheet.title for worksheet in workbook.worksheets]
    if requested_title is None:
        ranks = {sheet.title: _rank_sheet(sheet) for sheet in workbook.worksheets if sheet.sheet_state == "visible"}
        if not (max_rank := max(ranks.values(), default=0)):
            raise ValueError("it is empty")
        titles = [title for title, rank in ranks.items() if rank == max_rank]
    else:
        titles = [requested_title] if requested_title in all_titles else []
    if len(titles) != 1:
        raise ValueError(f"its sheets are {format_list(all_titles, 12)}. Choose one with --sheet")
    return titles[0]


def _rank_sheet(worksheet: Any) -> int:
    """Return 2 for a sheet that starts with a table, 1 for a single column such as notes, and 0 for an empty sheet."""
    filled_counts = [sum(map(bool, row)) for row in islice(_iter_text_rows(worksheet.values), 1000)]
    return any(filled_counts) + (sum(count > 1 for count in filled_counts) > 1)


def _mark_uncalculated(values: Any, formulas: Any, needs_recalculation: bool) -> Iterator[list[Any]]:
    """Yield the rows of the worksheet `values`, with `_UNCALCULATED` for each formula that has no saved result."""

    def is_placeholder(cell: Any) -> bool:
        if cell.value is None:
            return cell.data_type != "str"  # "str" is a calculated empty string
        return needs_recalculation and cell.data_type == "n" and cell.value == 0  # XlsxWriter saves 0 for any formula

    for value_row, formula_row in zip(values.rows, formulas.rows, strict=True):
        yield [
            _UNCALCULATED if formula.data_type == "f" and is_placeholder(cell) else cell.value
            for cell, formula in zip(value_row, formula_row, strict=True)
        ]


def _record_uncalculated(sheet: Sheet) -> Sheet:
    """Empty the `_UNCALCULATED` cells, and record an error for their columns in case the model uses one."""
    cause = "a formula with no saved value, as when a program wrote the workbook"
    if _UNCALCULATED in sheet.names:
        raise ValueError(f"its header has {cause}. {_RESAVE_HINT}")
    columns, errors = [], {}
    for name, cells in zip(sheet.names, sheet.columns, strict=True):
        if (index := pc.index(cells, _UNCALCULATED).as_py()) >= 0:
            errors[name] = f"In column {name!r}, row {sheet.row_index[index]} holds {cause}. {_RESAVE_HINT}."
        columns.append(pc.replace_substring(cells, _UNCALCULATED, ""))
    return replace(sheet, columns=columns, column_errors=errors)


def _iter_text_rows(rows: Iterator[Any]) -> Iterator[TextRow]:
    cell_count = 0
    for index, row in enumerate(rows):
        validate_file_limits(cell_count=(cell_count := cell_count + len(row)))
        if index >= MAX_WORKBOOK_ROWS:
            raise ValueError(f"it is past Excel's limit of {MAX_WORKBOOK_ROWS:,} rows")
        yield ["" if value is None else _format_value(value) for value in row]


def _format_value(value: Any) -> str:
    """Format a cell's value as text that has only one interpretation."""
    if isinstance(value, date):
        return str(value).removesuffix(" 00:00:00")
    text = str(value)
    # Append a zero, because the point in 1.234 could be parsed as a thousands separator.
    return text + "0" if isinstance(value, float) and text[-4:-3] == "." else text
