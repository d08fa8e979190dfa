"""Reads a table (delimited text, JSON, a spreadsheet or Parquet) as rows that map column roles to values."""

import math
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import Any
from uuid import UUID

from rankbench.data.binary_tables import PARQUET_SUFFIXES, SPREADSHEET_SUFFIXES, read_parquet, read_spreadsheet
from rankbench.data.columns import (
    SAMPLE_SIZE,
    Cells,
    ParsedTable,
    Row,
    TableSchema,
    find_header,
    format_columns,
    has_known_name,
    match_header,
    match_headerless,
)
from rankbench.data.delimited import read_delimited
from rankbench.data.json_records import Record, expand_rankings, is_json, read_json
from rankbench.data.lines import InputFileError, Location, read_numbered_lines, require_file
from rankbench.data.options import ReadOptions
from rankbench.errors import RankbenchError

_SURROGATE = re.compile("[\ud800-\udfff]")


def read_table(path: Path, schema: TableSchema, options: ReadOptions) -> ParsedTable:
    """Open a table. Its columns are validated immediately, and its rows as they are streamed."""
    require_file(path)
    if path.suffix.lower() in SPREADSHEET_SUFFIXES:
        return _read_cells(path, read_spreadsheet(path, schema, options), None, schema, options)
    if path.suffix.lower() in PARQUET_SUFFIXES:
        return _read_records(path, read_parquet(path), schema)
    if is_json(path, read_first_line(path, options)):
        return _read_records(path, read_json(path, schema, options.get_encoding(path)), schema)
    delimiter, rows = read_delimited(path, schema, options)
    return _read_cells(path, rows, delimiter, schema, options)


def read_first_line(path: Path, options: ReadOptions) -> str:
    """Return the first line that is not blank, or "" for a binary format."""
    if path.suffix.lower() in SPREADSHEET_SUFFIXES + PARQUET_SUFFIXES:
        return ""
    for _, line in read_numbered_lines(path, options.get_encoding(path)):
        return line
    raise RankbenchError(f"{path} is empty.")


def parse_id(path: Path, location: Location, text: str) -> str:
    record_id = text.strip()
    if not record_id or not record_id.isprintable():
        raise InputFileError(path, location, f"{record_id[:40]!r} is not usable as an id, which must be visible text")
    return record_id


def _read_cells(
    path: Path, rows: Iterator[Cells], delimiter: str | None, schema: TableSchema, options: ReadOptions
) -> ParsedTable:
    rows = (row for row in rows if row[1][0].strip() or any(map(str.strip, row[1])))
    sample = list(islice(rows, SAMPLE_SIZE))
    if not sample:
        raise RankbenchError(f"{path} has no rows.")
    location, first_row = sample[0]
    header = None
    if has_known_name(first_row, schema):
        header, sample = first_row[: _count_cells(first_row)], sample[1:]
        column_count = len(header)
        padded = [cells + [""] * column_count for _, cells in sample]
        indices = match_header(path, location, header, padded, schema)
    else:
        column_count = _count_columns([cells for _, cells in sample], delimiter, schema)
        indices = match_headerless(path, sample, column_count, schema)
    allows_tabs = delimiter == "\t" and column_count == 2 and indices.get("text") == 1

    def convert_rows() -> Iterator[Row]:
        tab_locations = []
        for location, cells in chain(sample, rows):
            if len(cells) != column_count:
                if allows_tabs and _count_cells(cells) > column_count:
                    cells = [cells[0], "\t".join(cells[1:])]
                    tab_locations.append(location)
                elif len(cells) < column_count or _count_cells(cells) > column_count:
                    raise _create_width_error(path, location, cells, column_count)
            if cells != header:  # concatenated files repeat the header
                yield location, {role: cells[index] for role, index in indices.items()}
        if tab_locations:
            options.log_once(f"{path}: {len(tab_locations):,} texts contain a tab, first on line {tab_locations[0]}.")

    return ParsedTable(convert_rows(), header or (), delimiter)


def _count_cells(cells: Sequence[str]) -> int:
    """Count the cells up to the last one that is not blank."""
    return next((index + 1 for index in reversed(range(len(cells))) if cells[index].strip()), 0)


def _count_columns(sample: Sequence[Sequence[str]], delimiter: str | None, schema: TableSchema) -> int:
    """Count the columns of a table without a header, whose first row may have blank cells, or a tab in its text."""
    counts = [_count_cells(cells) for cells in sample]
    if delimiter == "\t" and "id" in schema.names and counts[0] > 2 and 2 * counts.count(2) >= len(counts):
        return 2 if any(len(cells) == 2 for cells in sample) else counts[0]
    return max(counts[0], min(len(sample[0]), max(counts)), min(len(sample[0]), 2))


def _create_width_error(path: Path, location: Location, cells: Sequence[str], column_count: int) -> RankbenchError:
    hint = "Put quotes around a text that contains the delimiter"
    if len(cells) < column_count:
        hint = "Complete or remove the row, or put quotes around a text that spans lines"
    problem = f"expected {column_count} columns, and found {len(cells)} ({format_columns(cells)})"
    return InputFileError(path, location, f"{problem}. {hint}")


def _read_records(path: Path, records: Iterator[Record], schema: TableSchema) -> ParsedTable:
    """Open a table of records. Their keys may differ, so each distinct set of keys is matched like a header."""
    records = _apply_header_row(path, records, schema)
    if not schema.has_free_text:
        records = expand_rankings(records, schema)
    flattened = ((location, _flatten_record(path, location, record, schema)) for location, record in records)
    sample = list(islice(flattened, SAMPLE_SIZE))
    if not sample:
        raise RankbenchError(f"{path} has no records.")

    def match_keys(location: Location, record: dict[str, Any]) -> dict[str, str]:
        header = list(record)
        similar_rows = [row for _, row in sample if row.keys() == record.keys()] or [record]
        values = [["" if row[key] is None else str(row[key]) for key in header] for row in similar_rows]
        return {role: header[index] for role, index in match_header(path, location, header, values, schema).items()}

    def convert_records() -> Iterator[Row]:
        keys_by_header: dict[tuple[str, ...], dict[str, str]] = {}
        for location, record in chain(sample, flattened):
            if (keys := keys_by_header.get(tuple(record))) is None:
                keys = keys_by_header[tuple(record)] = match_keys(location, record)
            row = {}
            for role, key in keys.items():
                value = record[key]
                if type(value) is str and value.isascii():
                    row[role] = value
                elif value is not None or role != "id":
                    row[role] = _convert_value(path, location, key, value)
            yield location, row

    match_keys(*sample[0])
    return ParsedTable(convert_records(), list(dict.fromkeys(key for _, record in sample for key in record)))


def _apply_header_row(path: Path, records: Iterator[Record], schema: TableSchema) -> Iterator[Record]:
    """If the first record is an array of known column names, yield the other arrays as objects with these keys."""
    first_records = list(islice(records, 1))
    header = list(map(str, first_records[0][1])) if first_records and isinstance(first_records[0][1], list) else []
    if find_header([header], schema) is None:
        yield from chain(first_records, records)
        return
    for location, record in records:
        if not isinstance(record, list) or len(record) != len(header):
            raise InputFileError(path, location, f"expected an array with the values of {format_columns(header)}")
        yield location, dict(zip(header, record, strict=True))


def _flatten_record(path: Path, location: Location, record: Any, schema: TableSchema) -> dict[str, Any]:
    """Return the record as an object in which a nested object's keys are named like "metadata.id"."""
    if not isinstance(record, dict):
        values = record if isinstance(record, list) else [record]
        for roles in map(str.split, schema.headerless_layouts):
            if len(roles) == len(values):
                return {(schema.names.get(role) or [role])[0]: value for role, value in zip(roles, values, strict=True)}
        raise InputFileError(path, location, f"expected an object with the keys {', '.join(schema.required)}")
    if dict not in map(type, record.values()):
        return record
    flattened: dict[str, Any] = {}
    for key, value in record.items():
        flattened |= {f"{key}.{name}": value[name] for name in value} if isinstance(value, dict) else {key: value}
    return flattened


def _convert_value(path: Path, location: Location, key: str, value: Any) -> str:
    """Return a value of JSON or Parquet as text. Null and NaN are empty."""
    match value:
        case None:
            return ""
        case str() if _SURROGATE.search(value):
            raise InputFileError(path, location, f"{key!r} has half of a surrogate pair, which is not text. Remove it")
        case float() if math.isnan(value):
            return ""
        case float() if value.is_integer():  # pandas stores integers as floats in a column that has a missing value
            return str(int(value))
        case str() | int() | float() | Decimal() | UUID() if not isinstance(value, bool):
            return str(value)
    raise InputFileError(path, location, f"{key!r} has the type {type(value).__name__}, and must be text or a number")
