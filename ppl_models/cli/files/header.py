"""Locate the header among a file's first rows, and distinguish it from a data row."""

import re
from collections import Counter
from itertools import zip_longest

from ppl_models.cli.files.cells import MISSING_VALUE_TOKENS, PADDING_CHARACTERS, TextRow, is_blank_row

_NUMBER_PATTERN = re.compile(r"[-+−]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
_YEAR_PATTERN = re.compile(r"(19|20)\d\d")


def is_numeric_cell(cell: str) -> bool:
    return _NUMBER_PATTERN.fullmatch(cell.strip(PADDING_CHARACTERS)) is not None


def find_header(first_rows: list[TextRow], ragged: bool) -> int:
    """Return the index of the first row that spans the table. A title or an export note fills only a cell or two."""
    filled_masks = {
        i: [bool(cell.strip(PADDING_CHARACTERS)) for cell in row]
        for i, row in enumerate(first_rows)
        if not is_blank_row(row)
    }
    field_count = Counter(len(row) for row in filled_masks.values()).most_common(1)[0][0]
    median_filled_count = sorted(map(sum, filled_masks.values()))[len(filled_masks) // 2]
    # Row names have no heading, so an empty first cell counts as filled where most rows fill theirs.
    first_cell_count = sum(row[0] for row in filled_masks.values()) > len(filled_masks) / 2
    spanning_indices = (
        i
        for i, row in filled_masks.items()
        if (ragged or len(row) >= field_count) and 2 * (sum(row[1:]) + first_cell_count) > median_filled_count
    )
    first_index = next(iter(filled_masks))
    index = next(spanning_indices, first_index)
    if not _is_data_row(first_rows[index], first_rows[index + 1 :]):
        return index
    # A header with too few fields either omits the row names, or is reported later by the field count check.
    previous_index = max((i for i in filled_masks if i < index), default=None)
    if previous_index is not None and not _is_data_row(first_rows[previous_index], first_rows[index:]):
        is_short_header = index == previous_index + 1 or sum(filled_masks[previous_index]) > 1
        if is_short_header and not all(map(is_numeric_cell, first_rows[previous_index])):
            return previous_index
    raise ValueError(
        f"row {index + 1} holds data where the column names should be. If the file has no header, pass --header 0, "
        f"which names the columns V1, V2, ... If these are the names, pass --header {index + 1}"
    )


def _is_data_row(row: TextRow, body: list[TextRow]) -> bool:
    """Return whether `row` resembles the `body` rows: numbers above numbers, or labels that recur in their column."""
    cells = [cell.strip(PADDING_CHARACTERS) for cell in row]
    columns = zip_longest(*(other for other in body if other != row), fillvalue="")
    numbers, label_recurs, numeric_columns = [], [], []
    for cell, column in zip_longest(cells, columns, fillvalue=""):
        if not cell or cell in MISSING_VALUE_TOKENS:
            continue
        values = [
            value
            for other in column
            if (value := other.strip(PADDING_CHARACTERS)) and value not in MISSING_VALUE_TOKENS
        ]
        if is_numeric_cell(cell):
            numbers.append(cell)
            numeric_columns.append(values)
        elif sum(map(is_numeric_cell, values)) > len(values) / 2:
            return False
        else:
            label_recurs.append(cell in values)
    if not numbers:
        return len(label_recurs) > 1 and sum(label_recurs) > len(label_recurs) / 2
    if not label_recurs:
        return not _is_sequence(numbers, 0)  # pandas names an array's columns 0, 1, 2, ...
    return any(label_recurs) or not _are_numeric_names(numbers, numeric_columns)


def _are_numeric_names(numbers: list[str], columns: list[list[str]]) -> bool:
    """Return whether `numbers` are years or column indices, unlike the values of the `columns` below them."""
    if all(map(_YEAR_PATTERN.fullmatch, numbers)):
        return not all(_YEAR_PATTERN.fullmatch(value) for values in columns for value in values)
    all_recur = all(number in values for number, values in zip(numbers, columns, strict=True))
    return len(numbers) > 1 and (_is_sequence(numbers, 0) or _is_sequence(numbers, 1)) and not all_recur


def _is_sequence(cells: list[str], start: int) -> bool:
    return cells == [str(number) for number in range(start, start + len(cells))]


def omits_row_names(header: TextRow, body: list[TextRow], delimiter: str, is_first_field_quoted: bool) -> bool:
    """Return whether each `body` row starts with a row name that has no `header` field, as in R's `write.table`."""
    rows = [row for row in body if not is_blank_row(row)]
    if not rows or any(len(row) != len(header) + 1 for row in rows) or all(is_blank_row(row[-1:]) for row in rows):
        return False
    names = [row[0] for row in rows]
    if not are_row_names(names):
        return False
    # Without quotation marks, a decimal comma or a forgotten column name also leaves the header one field short.
    is_numbering = _is_sequence(names, 1)
    is_unambiguous = delimiter != "," and len(header) > 1 and (is_numbering or not any(map(is_numeric_cell, names)))
    return is_first_field_quoted or is_unambiguous


def are_row_names(cells: TextRow) -> bool:
    """Return whether `cells` are distinct, and are text or integers."""
    has_fraction = any(is_numeric_cell(cell) and not cell.strip(PADDING_CHARACTERS).isdecimal() for cell in cells)
    return all(cells) and len(set(cells)) == len(cells) and not has_fraction
