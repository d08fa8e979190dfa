"""Assigns roles, such as id and text, to a table's columns by header name or position. Ambiguity is an error."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from rankbench.data.lines import InputFileError, Location, get_format_suffix

SAMPLE_SIZE = 100
"""The number of leading rows that are inspected before a file is streamed."""

ROW_NUMBER = "rownumber"
"""The normalized --id-column value that numbers the rows of a file without an id column."""

INDEX_COLUMN = "__index_level_0__"
"""The name that pandas gives to an unnamed index in Parquet."""

Cells = tuple[Location, list[str]]
Row = tuple[Location, dict[str, str]]
"""A record's location, and its values by role."""

_MAX_TITLE_ROWS = 30
_MAX_NAME_WORDS = 4
_MAX_NAME_LENGTH = 30
_INDEX_NAMES = ("", "unnamed0", "indexlevel0")  # pandas' index in a CSV file, read and saved again, and in Parquet
_MISSING_VALUE_IDS = {"na", "nan", "null", "none"}
_HEADER_WORDS = re.compile(
    r"(?i)(?:\w+[ _-]){0,2}(?:id|key|code|no|number|name|title|text|description|summary|content|string|queries"
    r"|questions|documents|passages|slug|phrase|keywords?)"
)
_ID_NAME = re.compile(r"(?i:[\W_]id)$|[a-z]I[Dd]$")
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xlsm", ".xls", ".ods")
_GENERATED_NAME = re.compile(r"(?i)(?:col(?:umn)?|field|var|v|x|_c)?[ _]?\d")
_URL_NUMBER_OR_DATE = re.compile(r"https?://\S+|[-+]?[\d.,]+|\d+[-/]\d+[-/]\d+(?:[T ][\d:.+Z-]+)?")


@dataclass(frozen=True)
class ParsedTable:
    rows: Iterator[Row]
    columns: Sequence[str] = ()
    """The names in the header, or the keys of the first records."""
    delimiter: str | None = None


@dataclass(frozen=True)
class TableSchema:
    """The expected columns of one kind of file. Names are compared after `normalize_name`."""

    names: Mapping[str, Sequence[str]]
    """For each role, its header names. Two such columns with different values are ambiguous."""
    required: Sequence[str]
    headerless_layouts: Sequence[str]
    """The layouts that are accepted without a header. Each is a space-separated sequence of roles."""
    fallbacks: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each role, the header names to try in order if none of `names` is present."""
    selected: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each role, the header names from the command line. They are tried first, in order."""
    has_free_text: bool = True
    """Whether cells may contain prose. If False, spaces also delimit columns, and # starts a comment line."""

    def with_selected_columns(self, **columns: Sequence[str]) -> Self:
        return replace(self, selected={role: [*map(normalize_name, names)] for role, names in columns.items()})

    def find_columns(self, header: Sequence[str]) -> dict[str, list[int]]:
        """Return the indices of the candidate columns for each role that has any."""
        normalized_header = [normalize_name(name) for name in header]
        indices_by_role = {}
        for role, names in self.names.items():
            name_groups = [*zip(self.selected.get(role, ())), names, *zip(self.fallbacks.get(role, ()))]
            for name_group in name_groups:
                if indices := [index for index, name in enumerate(normalized_header) if name and name in name_group]:
                    indices_by_role[role] = indices
                    break
        return indices_by_role


def normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold()) or name.strip()


def format_columns(names: Iterable[str]) -> str:
    quoted_names = [repr(name.strip()[:40]) for name in names]
    return ", ".join(quoted_names[:30]) + (", ..." if quoted_names[30:] else "")


def find_header(rows: Iterable[Sequence[str]], schema: TableSchema) -> int | None:
    """Return the index of the first row that names at least two columns and all required ones, or None."""
    for index, cells in zip(range(_MAX_TITLE_ROWS), rows, strict=False):
        columns = schema.find_columns(cells)
        is_complete = columns.keys() >= set(schema.required) and len({indices[0] for indices in columns.values()}) > 1
        if is_complete and has_known_name(cells, schema):
            return index
    return None


def has_known_name(cells: Sequence[str], schema: TableSchema) -> bool:
    """Return whether the first row `cells` names the id or a required column, and so is a header."""
    has_name = not schema.find_columns(cells).keys().isdisjoint(("id", *schema.required))
    return has_name and not cells[0].strip()[:1].isdigit()


def match_header(
    path: Path, location: Location, header: Sequence[str], sample: Sequence[Sequence[str]], schema: TableSchema
) -> dict[str, int]:
    """Return each role's column index. `sample` holds the first rows, each as long as `header`."""

    def get_values(index: int) -> list[str]:
        return [cells[index].strip() for cells in sample]

    def create_error(problem: str, role: str) -> Exception:
        hint = f"Choose one with --{role}-column" if role in schema.selected else "Rename the columns"
        return InputFileError(path, location, f"{problem}. The columns are {format_columns(header)}. {hint}")

    candidates = schema.find_columns(header)
    for role in schema.required:
        if role not in candidates:
            names = [*schema.names[role], *schema.fallbacks.get(role, ())]
            raise create_error(f"no column is named {' or '.join(names[:3])}", role)
    for role, role_indices in candidates.items():
        if any(get_values(index) != get_values(role_indices[0]) for index in role_indices[1:]):
            ambiguous_names = format_columns(header[index] for index in role_indices)
            raise create_error(f"each of {ambiguous_names} could be the {role}", role)
    indices = {role: role_indices[0] for role, role_indices in candidates.items()}
    if "title" in indices and indices["title"] == indices["text"]:
        del indices["title"]
    if "id" in schema.names and "id" not in indices and ROW_NUMBER not in schema.selected.get("id", ()):
        id_indices = [
            index
            for index, name in enumerate(header)
            if index not in indices.values() and _could_be_id(name, get_values(index))
        ]
        if len(id_indices) == 1 and normalize_name(header[id_indices[0]]) in _INDEX_NAMES:
            return indices | {"id": id_indices[0]}
        if id_indices:
            id_names = format_columns(header[index] for index in id_indices)
            problem = f"no column is named id, and {id_names} could be the id"
            raise create_error(f"{problem} (--id-column row-number numbers the rows instead)", "id")
    return indices


def match_headerless(path: Path, sample: Sequence[Cells], column_count: int, schema: TableSchema) -> dict[str, int]:
    """Return each role's column index in a file whose first row has no known name."""
    location, first_row = sample[0]
    rows = [[cell.strip() for cell in cells] for _, cells in sample if len(cells) >= column_count]
    roles = next((layout.split() for layout in schema.headerless_layouts if len(layout.split()) == column_count), None)
    if column_count == 1 and any("".join(cells[1:]).strip() for _, cells in sample):
        problem: str | None = "this line has one column and later lines have more, so it may be a title"
    elif roles is None:
        choices = "; or ".join(schema.headerless_layouts) or f"a header with {', '.join(schema.required)}"
        problem = f"there are {column_count} columns and no known header. Expected: {choices}"
    else:
        problem = _find_headerless_problem(path, roles, rows, schema) if "id" in schema.names else None
    if roles is None or problem:
        hint = f"Add a header line with the names {', '.join(schema.names[role][0] for role in schema.required)}"
        if "id" in schema.names:
            hint = "If that is a header, choose with --id-column and --text-column. If it is a title, remove it. "
            hint += f"If it is data, add a header line such as {'text' if column_count == 1 else 'id,text'!r}"
        raise InputFileError(path, location, f"{problem}. The first row is {format_columns(first_row)}. {hint}")
    return {role: index for index, role in enumerate(roles) if role in schema.names}


def _could_be_id(name: str, values: Sequence[str]) -> bool:
    if "." in name and not normalize_name(name).endswith("id"):  # nested metadata, such as a page number
        return False
    if name == INDEX_COLUMN or (_ID_NAME.search(name.strip()) and "." not in name):
        return any(values)  # duplicate or blank ids must raise later, not fall back to row numbers
    return bool(values) and len(set(values)) == len(values) and all(len(value.split()) == 1 for value in values)


def _find_headerless_problem(
    path: Path, roles: Sequence[str], rows: Sequence[Sequence[str]], schema: TableSchema
) -> str | None:
    """Return the reason why `rows` of queries or documents may not have the layout `roles`, or None."""
    columns = {role: [cells[index] for cells in rows] for index, role in enumerate(roles)}
    texts = columns["text"]
    if "id" not in columns:
        return _find_single_column_problem(path, texts, schema)
    ids = columns["id"]
    if " " in ids[0] or _is_majority(" " in record_id for record_id in ids[1:]):
        return "the first column has spaces, so it may not be the id"
    has_title = not re.search(r"[^\W\d]", texts[0]) and len(ids) > 2 and _resembles_header(ids[1:], texts[1:])
    if has_title or _resembles_header(ids, texts) or "id" in schema.find_columns(ids[1:4]):
        return "this may be a title, or a header with unknown names"
    if _is_majority(" " in url for url in columns.get("url", ())):
        return "the second of four columns is not a URL, as it is in MS MARCO's layout"
    if texts[1:] and all(map(_URL_NUMBER_OR_DATE.fullmatch, texts[1:] if texts[2:] else texts)):
        return "the last column holds numbers or URLs, or dates, so it may not be the text"
    return None


def _find_single_column_problem(path: Path, texts: Sequence[str], schema: TableSchema) -> str | None:
    """Return the reason why `texts` may not be a single column of data, or None."""
    has_late_header = any(schema.find_columns(re.split("[,;]", text)) for text in texts[1:4])
    suffix = get_format_suffix(path)
    starts_with_name = suffix != ".txt" and len(texts) > 2 and _has_one_word_header(texts)
    starts_with_name |= suffix in _TABLE_SUFFIXES and len(texts[0]) <= _MAX_NAME_LENGTH and len(texts[0].split()) <= 2
    if has_late_header or starts_with_name or _HEADER_WORDS.fullmatch(texts[0]):
        return "this may be a title, or a header with an unknown name"
    if find_header([texts[0].split("|")], schema) is not None:
        return "the columns are separated by |, which needs the line sep=| above the header"
    if texts[1:] and all(re.match(r"\||\S*\d\S*[\s|:,;]", text) for text in texts[1:]):
        return "the lines may start with ids, but the first line has no tab, comma or semicolon after an id"
    if texts[1:] and all(re.search(r'[,;]"?\w*\d"?$', text) for text in texts[1:]):
        return "the lines may end in a column of ids or numbers"
    return None


def _has_one_word_header(texts: Sequence[str]) -> bool:
    return len(texts[0].split()) < 2 and all(len(text.split()) > 1 for text in texts[1:])


def _resembles_header(ids: Sequence[str], texts: Sequence[str]) -> bool:
    """Return whether the first id and the first text look like column names, compared with the later ones."""
    if _GENERATED_NAME.fullmatch(ids[0]) and _GENERATED_NAME.fullmatch(texts[0]):
        return True
    if normalize_name(ids[0]) in _MISSING_VALUE_IDS or not ids[1:]:
        return False
    if ids[2:] and ids[0][:2].isalpha() and all(map(str.isdecimal, ids[1:])):
        return True
    if re.search(r"\d", ids[0]) or len(texts[0].split()) > _MAX_NAME_WORDS:
        return False
    return (
        _is_majority(bool(re.search(r"\d", record_id)) for record_id in ids[1:])
        or any(
            _HEADER_WORDS.fullmatch(first_value) and not _HEADER_WORDS.fullmatch(second_value)
            for first_value, second_value in (ids[:2], texts[:2])
        )
        or _has_one_word_header(texts)
        or (texts[0].isascii() and texts[0].isalpha() and len(ids[0]) > 1)
    )


def _is_majority(flags: Iterable[bool]) -> bool:
    values = list(flags)
    return 2 * sum(values) > len(values)
