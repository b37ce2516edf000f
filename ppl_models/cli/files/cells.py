"""Definitions of empty cells and missing values."""

from collections.abc import Sequence

PADDING_CHARACTERS = " \t\r\n\0\xa0\u2009\u200b\u202f\u3000\ufeff"
# Excludes "None", which is a common category level, and "-", which means zero in accounting.
MISSING_VALUE_TOKENS = tuple(r"NA N/A n/a na N.A. n.a. NaN nan NAN -nan NaT NULL null #N/A <NA> ? . \N".split())  # noqa: SIM905

type TextRow = Sequence[str]


def is_blank_row(row: TextRow) -> bool:
    return not "".join(row).strip(PADDING_CHARACTERS)
