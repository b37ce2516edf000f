"""Parse date columns. pandas infers the candidate formats, and a column must match exactly one of them."""

import warnings

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from ppl_models.cli.files.numbers import match_cells
from ppl_models.data.tables import format_first_cell

ISO_FORMAT = "ISO8601"
_MONTH_PATTERN = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAY_PATTERN = (
    rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|{_MONTH_PATTERN})[-/. ]\d\d(\d\d)?"
    rf"|{_MONTH_PATTERN} (\d\d?,? )?\d{{4}}"
)
_DATE_PATTERN = rf"({_DAY_PATTERN})([T ]\d\d?:\d\d.*)?"
_YEAR_MONTH_PATTERN = r"[12]\d{3}-(0[1-9]|1[0-2])"
_UTC_OFFSET_PATTERN = r":\d\d(?:\.\d+)? ?(?P<offset>Z|UTC|[-+]\d\d(?::?\d\d)?)$"
_DATE_FORMAT_HINT = "Specify the date format, as in --date-format %d/%m/%Y."


def is_date_column(cells: pa.Array) -> bool:
    cells = cells.drop_null()
    return bool(match_cells(cells, _DATE_PATTERN).mean() > 0.5 or match_cells(cells, _YEAR_MONTH_PATTERN).all())


def parse_dates(text: pd.Series, date_format: str) -> pd.Series:
    """Parse `text` with `date_format`. Cells that do not match become NaT, and zone-aware times become UTC."""
    dates = pd.to_datetime(text, format=date_format, errors="coerce", utc=True).dt.tz_localize(None)
    return dates.mask(text.isin(["now", "today"]))  # pandas parses these as the current time


def read_dates(text: pd.Series, user_format: str | None, training_format: str | None) -> tuple[pd.Series, str]:
    """Return the parsed dates and their format.

    `user_format` is the value of `--date-format`, and `training_format` is the format in the training file.
    """
    date_cells = text[match_cells(pa.array(text, pa.string()), f"{_DATE_PATTERN}|{_YEAR_MONTH_PATTERN}")]
    candidate_formats = (
        [ISO_FORMAT, user_format]
        if user_format
        else [ISO_FORMAT, *([training_format] if training_format else []), *_infer_date_formats(date_cells)]
    )
    dates_by_format = {date_format: parse_dates(text, date_format) for date_format in dict.fromkeys(candidate_formats)}
    max_parsed_count = max(dates.count() for dates in dates_by_format.values())
    (date_format, dates), *tied_candidates = [
        (date_format, dates) for date_format, dates in dates_by_format.items() if dates.count() == max_parsed_count
    ]
    if (is_unparsed := (dates.isna() & text.notna()).to_numpy()).any():
        description = f"holds dates ({date_format})" if max_parsed_count else "must hold dates in a known format"
        remedy = (
            "Correct or empty that cell."
            if max_parsed_count
            else f"{_DATE_FORMAT_HINT} For categories, write C(...) in a formula."
        )
        raise ValueError(f"Column {text.name!r} {description}, but {format_first_cell(text, is_unparsed)}. " + remedy)
    if user_format and date_format != user_format and dates_by_format[user_format].count() == max_parsed_count:
        return _restore_time_zone(dates_by_format[user_format], text), user_format
    for other_format, other_dates in tied_candidates if date_format not in (ISO_FORMAT, training_format) else ():
        if (is_different := ((dates != other_dates) & text.notna()).to_numpy()).any():
            raise ValueError(
                f"Column {text.name!r} could have the day or the month first: {format_first_cell(text, is_different)}. "
                f"Pass --date-format '{date_format}' or --date-format '{other_format}'."
            )
    if (
        training_format
        and date_format not in (ISO_FORMAT, training_format)
        and dates_by_format[training_format].count()
    ):
        raise ValueError(
            f"Column {text.name!r} has dates as {date_format}, but the fitted file had {training_format}. "
            f"{_DATE_FORMAT_HINT}"
        )
    return _restore_time_zone(dates, text), date_format


def _restore_time_zone(utc_times: pd.Series, text: pd.Series) -> pd.Series:
    """If every cell of `text` has a UTC offset, return zone-aware times: in that offset, or in UTC if they differ."""
    cells = pa.array(text, pa.large_string()).drop_null()
    offsets = pc.extract_regex(cells, _UTC_OFFSET_PATTERN)
    if not len(cells) or offsets.null_count:
        return utc_times
    distinct_offsets = offsets.field("offset").unique().to_pylist()
    zone = pd.Timestamp(f"2000-01-01 00:00 {distinct_offsets[0]}").tz if len(distinct_offsets) == 1 else "UTC"
    return utc_times.dt.tz_localize("UTC").dt.tz_convert(zone)


def _infer_date_formats(date_cells: pd.Series) -> list[str]:
    """Infer candidate formats from a sample of `date_cells`, excluding the unused year-day-month order."""
    with warnings.catch_warnings(action="ignore"):
        sample = date_cells.iloc[:: len(date_cells) // 8 + 1]
        candidate_formats = [
            guess_datetime_format(cell, dayfirst=is_day_first) for cell in sample for is_day_first in (True, False)
        ]
    return [
        date_format
        for date_format in candidate_formats
        if date_format and "%Y" in date_format and not (date_format.startswith("%Y") and date_format[3:5] == "%d")
    ]
