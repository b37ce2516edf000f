"""Print paragraphs and tables at any console width without splitting a word or a number."""

from dataclasses import dataclass

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segments
from rich.table import Table
from rich.text import Text

_COLUMN_GAP = 2


@dataclass(frozen=True, eq=False)
class ListItem:
    text: Text


@dataclass(frozen=True, eq=False)
class TextTable:
    """A table whose first column labels the rows. The next `text_column_count` are text, and the rest are numeric."""

    headings: list[str]
    rows: list[list[Text]]
    text_column_count: int = 0


def print_block(console: Console, block: Text | ListItem | TextTable) -> None:
    if isinstance(block, TextTable):
        _print_table(console, block)
    elif isinstance(block, ListItem):
        _print_paragraph(console, block.text, "- ")
    else:
        _print_paragraph(console, block, "")


def _print_paragraph(console: Console, text: Text, prefix: str) -> None:
    width = max(console.width - len(prefix), _measure_longest_word(text.plain))
    for index, line in enumerate(text.wrap(console, width)):
        line.rstrip()
        console.print(Text.assemble(" " * len(prefix) if index else prefix, line), soft_wrap=True)


def _print_table(console: Console, table: TextTable) -> None:
    widths = _measure_columns(table, console.width)
    # A terminal would wrap a wide row at any character. A file or a pipe keeps each row on one line.
    groups = _group_columns(widths, console.width) if console.is_terminal else [list(range(len(widths)))]
    for group_index, indexes in enumerate(groups):
        rich_table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, _COLUMN_GAP - 1))
        for index in indexes:
            is_text = index <= table.text_column_count
            rich_table.add_column(table.headings[index], justify="left" if is_text else "right", width=widths[index])
        for row in table.rows:
            rich_table.add_row(*(row[index] for index in indexes))
        if group_index:
            console.print()
        options = console.options.update(width=_sum_widths([widths[index] for index in indexes]))
        console.print(Segments(console.render(rich_table, options)), crop=False)


def _measure_columns(table: TextTable, console_width: int) -> list[int]:
    """Return the width of each column's widest cell.

    If the table exceeds `console_width`, the widest text column is narrowed so that it wraps between words.
    """
    columns = [
        [*heading.split("\n"), *(row[index].plain for row in table.rows)]
        for index, heading in enumerate(table.headings)
    ]
    widths = [max(map(cell_len, column)) for column in columns]
    if table.text_column_count and (excess := _sum_widths(widths) - console_width) > 0:
        index = max(range(1, table.text_column_count + 1), key=widths.__getitem__)
        widths[index] = max(widths[index] - excess, *map(_measure_longest_word, columns[index]))
    return widths


def _group_columns(widths: list[int], console_width: int) -> list[list[int]]:
    """Partition the column indexes into groups that fit `console_width`. Each group repeats the first column."""
    groups = [[0]]
    for index in range(1, len(widths)):
        if len(groups[-1]) > 1 and _sum_widths([widths[other] for other in (*groups[-1], index)]) > console_width:
            groups.append([0])
        groups[-1].append(index)
    return groups


def _sum_widths(widths: list[int]) -> int:
    return sum(widths) + _COLUMN_GAP * (len(widths) - 1)


def _measure_longest_word(text: str) -> int:
    return max(map(cell_len, text.split()), default=1)
