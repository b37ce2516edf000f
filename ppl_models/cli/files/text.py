"""Read delimited text, detecting its encoding and delimiter."""

import codecs
import csv
import gzip
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from io import BytesIO, TextIOWrapper
from itertools import islice
from pathlib import Path

import chardet
import clevercsv

from ppl_models.cli.files.cells import TextRow
from ppl_models.cli.files.header import is_numeric_cell
from ppl_models.cli.files.sheet import FileLayout, Sheet, build_sheet, validate_file_limits
from ppl_models.limits import MAX_CELL_LENGTH, MAX_FILE_BYTES, MAX_FILE_COLUMNS

DELIMITER_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
WHITESPACE = " "  # as a delimiter: any run of spaces and tabs
_DELIMITER_ALIASES = {"tab": "\t", r"\t": "\t", "space": WHITESPACE}
_SAMPLE_LENGTH = 8_000  # characters from which the delimiter is inferred
_WHITESPACE_FIELD_PATTERN = re.compile(r'"((?:[^"\\]|""|\\.)*+)"(?![^ \t\n])|([^ \t\n]+)')

_DEFAULT_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
# chardet confuses these with each other on tables, so they need --encoding.
_OTHER_ENCODINGS = (*(f"cp125{digit}" for digit in "0134567"), "koi8-r", "euc_kr", "euc_jis_2004")
# With few accented characters, another code page often scores up to this factor higher than Windows-1252.
_MAX_CONFIDENCE_RATIO = 3


def read_text(path: Path, layout: FileLayout) -> Sheet:
    name = path.name.lower()
    with (gzip.open if name.endswith(".gz") else open)(path, "rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    validate_file_limits(byte_count=len(content))
    validate_file_limits(cell_count=(line_count := max(content.count(b"\n"), content.count(b"\r"))))
    encoding = _get_codec_name(layout.encoding or _detect_encoding(content))
    text = TextIOWrapper(BytesIO(content), encoding)
    sample = text.read(_SAMPLE_LENGTH)
    text.seek(0)
    lines = [line for line in sample.split("\n") if line.strip()]
    if len(sample) == _SAMPLE_LENGTH and len(lines) > 2:
        lines.pop()  # the last line of the sample may be truncated
    if layout.delimiter:
        delimiter = _parse_delimiter(layout.delimiter)
    else:
        delimiter = "\t" if name.endswith((".tsv", ".tsv.gz")) else _detect_delimiter(sample, lines)
    if delimiter == WHITESPACE:
        rows, delimiter_name = _iter_whitespace_rows(text), "whitespace"
    else:
        validate_file_limits(cell_count=line_count + content.count(delimiter.encode()))
        rows, delimiter_name = _iter_delimited_rows(text, delimiter), DELIMITER_NAMES.get(delimiter, repr(delimiter))
    format_description = f"{encoding.removesuffix('-sig')} text separated by {delimiter_name}"
    return build_sheet(
        rows, layout.header, format_description, delimiter, is_first_field_quoted=bool(lines) and lines[-1][0] == '"'
    )


def _detect_encoding(content: bytes) -> str:
    candidates = chardet.detect_all(
        content,
        ignore_threshold=True,
        max_bytes=len(content) + 1,
        include_encodings=_DEFAULT_ENCODINGS + _OTHER_ENCODINGS,
        no_match_encoding=None,
        compat_names=False,
    )
    min_confidence = candidates[0]["confidence"] / _MAX_CONFIDENCE_RATIO
    for candidate in candidates:
        if candidate["encoding"] in _DEFAULT_ENCODINGS and candidate["confidence"] >= min_confidence:
            return candidate["encoding"]
    hint = f" (perhaps {candidates[0]['encoding']})" if candidates[0]["encoding"] else ""
    raise ValueError(
        f"it is not recognisable as Unicode or Windows-1252 text. Name its code page with --encoding{hint}, "
        "or save it as UTF-8 CSV or .xlsx"
    )


def _get_codec_name(encoding: str) -> str:
    try:
        "".encode(encoding)
    except LookupError:
        raise ValueError(f"--encoding {encoding} is not known. Give one such as utf-8 or cp1251") from None
    return codecs.lookup(encoding).name


def _parse_delimiter(option: str) -> str:
    if len(delimiter := _DELIMITER_ALIASES.get(option, option)) > 1:
        raise ValueError(f"--delimiter is {option!r}. Give one character, tab or space")
    return delimiter


def _detect_delimiter(sample: str, lines: list[str]) -> str:
    if not lines:
        return ","
    if _is_whitespace_separated(lines):
        return WHITESPACE
    dialect = clevercsv.Sniffer().sniff(sample.replace("\0", ""), delimiters=list(DELIMITER_NAMES))
    return (dialect and dialect.delimiter) or ","


def _is_whitespace_separated(lines: list[str]) -> bool:
    """Return whether whitespace, and no other delimiter, splits `lines` into a table that contains numbers."""
    rows = [[field[0] for field in _WHITESPACE_FIELD_PATTERN.finditer(line)] for line in lines]
    field_count, row_count = Counter(map(len, reversed(rows))).most_common(1)[0]
    table_rows = [row for row in rows if len(row) == field_count]
    unquoted = [field for row in table_rows for field in row if not field.startswith('"')]
    if field_count < 2 or row_count < len(rows) / 2 or not any(map(is_numeric_cell, unquoted)):
        return False
    if any(field.endswith(",") or (re.search("[,;|]", field) and not is_numeric_cell(field)) for field in unquoted):
        return False
    if len(rows[0]) == 1 and any(map(is_numeric_cell, rows[1])) and not rows[1][0].startswith('"'):
        return False  # a single column, with values such as `Dose 1` or `1 Jan 2024`
    has_spaced_numbers = row_count == len(rows) and any(
        sum(map(is_numeric_cell, field.split())) > 1 for line in lines for field in line.split("\t")
    )
    return has_spaced_numbers or not _is_tab_separated(lines)


def _is_tab_separated(lines: list[str]) -> bool:
    """Return whether the lines below any title have equal tab counts. Adjacent tabs then enclose an empty cell."""
    tab_counts = [line.count("\t") for line in lines]
    start = tab_counts.index(tab_counts[-1])
    starts_with_header = start == 0 or not any(map(is_numeric_cell, lines[start].split("\t")))
    return tab_counts[-1] > 0 and len(set(tab_counts[start:])) == 1 and starts_with_header


def _iter_whitespace_rows(lines: Iterable[str]) -> Iterator[TextRow]:
    for line_index, line in enumerate(lines):
        if line_index == 0:
            line = line.removeprefix("# ")  # `numpy.savetxt` writes its header as a comment
        fields = islice(_WHITESPACE_FIELD_PATTERN.finditer(line), MAX_FILE_COLUMNS + 1)
        row = [field[2] or re.sub(r'["\\]"', '"', field[1]) for field in fields]
        validate_file_limits(column_count=len(row))
        yield row


def _iter_delimited_rows(lines: Iterable[str], delimiter: str) -> Iterator[TextRow]:
    csv.field_size_limit(MAX_CELL_LENGTH)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    start_line = 1
    try:
        for row in reader:
            yield row
            start_line = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error) and reader.line_num == start_line:
            cause = f"a cell in line {start_line} is past the limit of {MAX_CELL_LENGTH:,} characters. Shorten it"
        else:
            cause = f"{error}. Look for a quotation mark that is not closed, from line {start_line}"
        raise ValueError(cause) from None
