"""Read delimited text, an Excel workbook or a Parquet file. Size limits are checked before decompression."""

import zlib
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ppl_models.cli.files.sheet import (
    PARQUET_FORMAT,
    FileLayout,
    Sheet,
    normalise_text,
    parse_column_names,
    validate_file_limits,
)
from ppl_models.cli.files.text import read_text
from ppl_models.cli.files.workbook import read_workbook


def read_sheet(path: Path, layout: FileLayout) -> Sheet:
    """Read `path` in the format given by its extension. Any failure raises a `ValueError` with the path and cause."""
    readers = {".xlsx": read_workbook, ".xlsm": read_workbook, ".parquet": _read_parquet, ".pq": _read_parquet}
    try:
        validate_file_limits(byte_count=path.stat().st_size)
        return readers.get(path.suffix.lower(), read_text)(path, layout)
    except UnicodeError:
        cause = f"it is not {layout.encoding or 'valid'} text. Pass its --encoding, or save it as UTF-8 CSV or .xlsx"
    except OSError as error:
        cause = error.strerror or str(error)
    except (ValueError, EOFError, zlib.error, pa.ArrowException) as error:
        cause = str(error)
    raise ValueError(f"Cannot read {path}: {cause.rstrip('.')}.")


def _read_parquet(path: Path, layout: FileLayout) -> Sheet:
    with path.open("rb") as file:  # pass a file object, so that Arrow never interprets the path as a URL
        metadata = pq.read_metadata(file)
        validate_file_limits(column_count=metadata.num_columns, cell_count=metadata.num_rows * metadata.num_columns)
        row_groups = map(metadata.row_group, range(metadata.num_row_groups))
        chunks = [group.column(j) for group in row_groups for j in range(metadata.num_columns)]
        validate_file_limits(
            byte_count=sum(chunk.total_uncompressed_size for chunk in chunks),
            cell_count=sum(chunk.num_values for chunk in chunks),
        )
        fields = [field for field in metadata.schema.to_arrow_schema() if not field.name.startswith("__index_level_")]
        if not metadata.num_rows or not fields:
            raise ValueError("it has no rows")
        # Keep text dictionary-encoded until its decoded size has been validated.
        dictionary_columns = {chunk.path_in_schema for chunk in chunks if chunk.has_dictionary_page}
        batches, byte_count = [], 0
        for batch in pq.ParquetFile(file, read_dictionary=dictionary_columns).iter_batches(
            columns=[field.name for field in fields]
        ):
            validate_file_limits(byte_count=(byte_count := byte_count + sum(map(_compute_decoded_size, batch.columns))))
            batches.append(batch)
    table = pa.Table.from_batches(batches)
    columns = [
        _normalise_parquet_column(column, field.type) for column, field in zip(table.columns, fields, strict=True)
    ]
    return Sheet(parse_column_names(table.column_names), columns, pd.RangeIndex(1, len(table) + 1), PARQUET_FORMAT)


def _compute_decoded_size(column: pa.Array) -> int:
    if pa.types.is_dictionary(column.type):
        return pc.sum(pc.binary_length(column.dictionary).take(column.indices), min_count=0).as_py()
    return column.nbytes


def _normalise_parquet_column(column: pa.ChunkedArray, declared_type: pa.DataType) -> pa.Array:
    if declared_type in (pa.string(), pa.large_string(), pa.string_view()):
        return normalise_text(column.cast(pa.large_string()).combine_chunks().fill_null(""))
    cells = column.combine_chunks()
    if pa.types.is_dictionary(declared_type) and pa.types.is_dictionary(
        cells.type
    ):  # `read_dictionary` drops `ordered`
        return pa.DictionaryArray.from_arrays(cells.indices, cells.dictionary, ordered=declared_type.ordered)
    return cells
