"""Readers for spreadsheets and Parquet files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rankbench.data.columns import INDEX_COLUMN, Cells, TableSchema, find_header, format_columns
from rankbench.data.lines import Location
from rankbench.data.options import ReadOptions
from rankbench.errors import RankbenchError

SPREADSHEET_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
PARQUET_SUFFIXES = (".parquet", ".pq")

_BATCH_ROWS = 2000


def read_spreadsheet(path: Path, schema: TableSchema, options: ReadOptions) -> Iterator[Cells]:
    """Return the rows of the only nonempty sheet, or else of the only sheet with a header, starting at the header."""
    import pandas as pd
    from python_calamine import CalamineError

    try:
        frames = pd.read_excel(path, sheet_name=None, header=None, dtype=str, na_filter=False, engine="calamine")
    except (CalamineError, ValueError) as error:
        raise RankbenchError(f"{path} is not a readable spreadsheet: {error}. Save it again, or as CSV.") from error
    sheets: dict[str, list[list[str]]] = {
        str(name): frame.loc[:, frame.ne("").any().cummax()].to_numpy().tolist()  # drops leading empty columns
        for name, frame in frames.items()
        if not frame.empty
    }
    if not sheets:
        return iter(())
    sheet_names = [name for name, rows in sheets.items() if len(sheets) == 1 or find_header(rows, schema) is not None]
    if len(sheet_names) != 1:
        raise RankbenchError(
            f"{path} has the sheets {format_columns(sheets)}, and {len(sheet_names)} of them have a known header. "
            "Save the sheet to read as a separate file."
        )
    if len(sheets) > 1:
        options.log_once(f"{path}: read only the sheet {sheet_names[0]!r}, as no other has a known header.")
    rows = sheets[sheet_names[0]]
    if header_index := find_header(rows, schema) or 0:
        options.log_once(f"{path}: skipped {header_index} rows above the header.")
    return ((f"row {row_number}", cells) for row_number, cells in enumerate(rows[header_index:], header_index + 1))


def read_parquet(path: Path) -> Iterator[tuple[Location, Any]]:
    """Yield the records of a Parquet file. It is read in batches, since `pandas.read_parquet` loads it whole."""
    import pyarrow as pa  # type: ignore[import-untyped]
    from pyarrow import parquet

    def is_embedding(column_type: Any) -> bool:
        return hasattr(column_type, "value_type") and pa.types.is_floating(column_type.value_type)

    try:
        with parquet.ParquetFile(path, pre_buffer=False, buffer_size=2**20) as file:
            columns = [column.name for column in file.schema_arrow if not is_embedding(column.type)]
            batches = file.iter_batches(_BATCH_ROWS, columns=columns)
            indexes = _get_range_indexes(file.schema_arrow.pandas_metadata or {}, file.metadata.num_rows)
            for row_number, record in enumerate((record for batch in batches for record in batch.to_pylist()), 1):
                yield f"row {row_number}", {name: values[row_number - 1] for name, values in indexes.items()} | record
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise RankbenchError(f"{path} is not a readable Parquet file: {error}. Save it again.") from error


def _get_range_indexes(metadata: dict[str, Any], row_count: int) -> dict[str, range]:
    """Return each non-default pandas RangeIndex by name. pandas stores these in `metadata`, not as columns."""
    indexes = {}
    for index in metadata.get("index_columns", ()):
        if isinstance(index, dict) and index.get("kind") == "range":
            values = range(index["start"], index["stop"], index["step"])
            if len(values) == row_count and (index["name"] or values != range(row_count)):
                indexes[str(index["name"] or INDEX_COLUMN)] = values
    return indexes
