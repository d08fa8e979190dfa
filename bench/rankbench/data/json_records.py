"""Reads records from JSON and JSON Lines with the standard decoder, since pandas turns the id 1e5 into 100000.0."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from rankbench.data.columns import INDEX_COLUMN, TableSchema, find_header, format_columns, normalize_name
from rankbench.data.lines import InputFileError, Location, get_format_suffix, read_numbered_lines, read_text

Record = tuple[Location, Any]

_RANKING_KEYS = ("candidates", "hits", "results", "ranking", "docs", "documents", "docids", "ctxs")
_WRAPPER_KEYS = (
    *("data", "items", "records", "rows", "results"),
    *("queries", "questions", "documents", "docs", "passages", "corpus", "answers"),
)
_MAX_RECORD_KEYS = 50
_WHITESPACE = re.compile(r"\s*")


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"the key {key[:40]!r} occurs twice in one object")
    return record


_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, object_pairs_hook=_build_object)


def is_json(path: Path, first_line: str) -> bool:
    """Return whether the file is JSON, and not a text that starts with a bracket, such as "[PDF] bread"."""
    has_json_start = re.match(r'\s*(?:\{\s*(?:["\'}]|$)|\[\s*(?:[\[{"\]]|$))', first_line)
    return bool(has_json_start) or get_format_suffix(path) in (".json", ".jsonl", ".ndjson")


def read_json(path: Path, schema: TableSchema, encoding: str | None) -> Iterator[Record]:
    """Yield the records of JSON Lines, which is streamed, or of a JSON array or object."""
    lines = read_numbered_lines(path, encoding)
    first_lines = list(islice(lines, 2))
    has_one_line = len(first_lines) == 1 and get_format_suffix(path) not in (".jsonl", ".ndjson")
    if not has_one_line and re.fullmatch(r'\s*(?:\{.*\}|\[.*\]|".*")\s*', first_lines[0][1]):
        for line_number, line in chain(first_lines, lines):
            value, end = _decode(path, line, 0, line_number)
            if end < len(line):
                problem = "there is extra text after the JSON value. Put one object on each line"
                raise InputFileError(path, line_number, problem)
            if len(first_lines) == 1 and isinstance(value, list):
                yield from _split_value(path, value, schema)
            else:
                yield line_number, value
        return
    text = read_text(path, encoding, "Save it as JSON Lines, with one object on each line")
    values, end = [], 0
    while end < len(text):  # jq writes a series of indented objects
        value, end = _decode(path, text, end, 1)
        values.append(value)
    yield from _split_value(path, values if values[1:] else values[0], schema)


def expand_rankings(records: Iterable[Record], schema: TableSchema) -> Iterator[Record]:
    """Yield one record for each query and document of a run or qrels whose records nest a query's documents."""
    for location, record in records:
        if not isinstance(record, dict):
            yield location, record
            continue
        nested_keys = [key for key, value in record.items() if isinstance(value, list | dict)]
        if key := next((key for key in nested_keys if normalize_name(key) in _RANKING_KEYS), None):
            parent = {name: value for name, value in record.items() if name != key}
            yield from _expand_ranking(location, parent, record[key])
        elif nested_keys and len(nested_keys) == len(record) and not schema.find_columns(nested_keys):
            for query_id, ranking in record.items():
                yield from _expand_ranking(location, {"qid": query_id}, ranking)
        else:
            yield location, record


def _expand_ranking(location: Location, parent: dict[str, Any], ranking: Any) -> Iterator[Record]:
    if "id" in parent and "qid" not in parent:
        parent = parent | {"qid": parent["id"]}
    if isinstance(ranking, dict):
        entries = [
            (value if isinstance(value, dict) else {"score": value}) | {"docid": key} for key, value in ranking.items()
        ]
    else:
        entries = [{"rank": str(rank)} | _parse_ranking_entry(item) for rank, item in enumerate(ranking, 1)]
    for entry in entries:
        yield location, parent | entry


def _parse_ranking_entry(item: Any) -> dict[str, Any]:
    match item:
        case dict():
            return {"docid" if key in ("id", "_id") and "docid" not in item else key: item[key] for key in item}
        case [doc_id, score]:
            return {"docid": doc_id, "score": score}
    return {"docid": item}


def _decode(path: Path, text: str, start: int, first_line_number: int) -> tuple[Any, int]:
    """Return the value at `start`, and the offset of the next one."""

    def skip_whitespace(offset: int) -> int:
        match = _WHITESPACE.match(text, offset)
        return match.end() if match else offset

    try:
        value, end = _DECODER.raw_decode(text, skip_whitespace(start))
    except json.JSONDecodeError as error:
        problem = f"this is not valid JSON ({error.msg}) at {text[error.pos :][:20]!r}. Correct or remove that"
        raise InputFileError(path, first_line_number + error.lineno - 1, problem) from None
    except (ValueError, RecursionError) as error:
        problem = str(error) if isinstance(error, ValueError) else "the JSON value is nested too deeply"
        raise InputFileError(path, first_line_number + text.count("\n", 0, start), problem) from None
    return value, skip_whitespace(end)


def _split_value(path: Path, value: Any, schema: TableSchema) -> Iterator[Record]:
    """Yield the records of a file that is one JSON value."""
    if isinstance(value, list):
        yield from ((f"record {record_number}", item) for record_number, item in enumerate(value, 1))
        return
    if not isinstance(value, dict):
        raise InputFileError(path, 1, "expected a JSON array or object")
    container_keys = [key for key, item in value.items() if isinstance(item, list | dict)]
    wrapper_keys = [
        key for key in container_keys if normalize_name(key) in _WRAPPER_KEYS and not _is_record(value[key], schema)
    ]
    has_known_keys = _has_column_keys(list(value), schema)
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):  # pandas' orient="split"
        records = _zip_records(path, map(str, value["columns"]), value["data"])
        yield from _split_value(path, _add_index(records, value.get("index")), schema)
    elif value.keys() == {"name", "index", "data"} and isinstance(value["data"], list):  # the same for a Series
        yield from _split_value(path, _add_index([{"text": text} for text in value["data"]], value["index"]), schema)
    elif len(wrapper_keys) == 1 and not has_known_keys:
        _check_single_table(path, value, wrapper_keys[0])
        yield from _split_value(path, value[wrapper_keys[0]], schema)
    elif has_known_keys and len(container_keys) == len(value) and len(set(map(type, value.values()))) == 1:
        yield from _split_value(path, _transpose_columns(path, value), schema)
    elif has_known_keys and (len(container_keys) < len(value) or _has_ranking_key(value)):
        yield 1, value
    else:
        for key, item in value.items():
            if "id" not in schema.names:
                yield f"key {key[:40]!r}", {key: item}
            else:
                yield f"key {key[:40]!r}", {"id": key} | (item if isinstance(item, dict) else {"text": item})


def _is_record(value: Any, schema: TableSchema) -> bool:
    """Return whether `value` is one query or document, whose id may be a word such as "data"."""
    if not isinstance(value, dict) or "id" not in schema.names or not _has_column_keys(list(value), schema):
        return False
    values = list(value.values())
    return any(isinstance(values[index], str) for index in schema.find_columns(list(value)).get("text", ()))


def _check_single_table(path: Path, value: dict[str, Any], key: str) -> None:
    """Raise InputFileError if a key of `value` other than `key` could also hold the records, or one column."""
    table = value[key]
    keys = [name for name, item in value.items() if type(item) is type(table) and len(item) >= len(table)]
    if keys[1:]:
        problem = f"each of the keys {format_columns(keys)} could hold the records"
        raise InputFileError(path, 1, f"{problem}. Save the records alone, as an array of objects")


def _add_index(records: list[dict[str, Any]], index: Any) -> list[dict[str, Any]]:
    """Add pandas' `index` to `records` as an unnamed column, unless it is absent or the default 0, 1, 2 and so on."""
    if not isinstance(index, list) or len(index) != len(records):
        return records
    if all(str(label) == str(position) for position, label in enumerate(index)):
        return records
    return [{INDEX_COLUMN: label} | record for label, record in zip(index, records, strict=True)]


def _has_column_keys(keys: list[str], schema: TableSchema) -> bool:
    """Return whether an object's `keys` are column names, and not ids that include a word such as "body"."""
    if len(keys) > _MAX_RECORD_KEYS:
        return False
    matched_count = len(schema.find_columns(keys))
    is_header = find_header([keys], schema) is not None or 2 * matched_count >= len(keys) or _has_ranking_key(keys)
    return matched_count > 0 and is_header


def _has_ranking_key(keys: Iterable[str]) -> bool:
    return any(normalize_name(key) in _RANKING_KEYS for key in keys)


def _transpose_columns(path: Path, columns: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the records of an object of columns, each an array or, as pandas writes it, an object by index."""
    indexed = {name: dict(enumerate(cells)) if isinstance(cells, list) else cells for name, cells in columns.items()}
    first_column = next(iter(indexed.values()))
    for name, cells in indexed.items():
        if cells.keys() != first_column.keys():
            raise InputFileError(path, f"key {name[:40]!r}", "this column has different rows from the first column")
    records = [{name: cells[index] for name, cells in indexed.items()} for index in first_column]
    return _add_index(records, list(first_column))


def _zip_records(path: Path, columns: Iterable[str], rows: list[Any]) -> list[dict[str, Any]]:
    names = list(columns)
    for record_number, row in enumerate(rows, 1):
        if not isinstance(row, list) or len(row) != len(names):
            raise InputFileError(path, f"record {record_number}", f"expected an array of {len(names)} values")
    return [dict(zip(names, row, strict=True)) for row in rows]
