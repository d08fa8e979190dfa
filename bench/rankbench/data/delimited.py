"""Reads rows from a text file whose columns are delimited by tabs, commas, semicolons or spaces.

pandas parses any table that may have quoted cells. IR's plain TSV and TREC's columns need only `str.split`, so reading
a built-in task does not import pandas.
"""

import csv
import io
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, chain, islice, pairwise
from pathlib import Path

from rankbench.data.columns import SAMPLE_SIZE, Cells, TableSchema, find_header, has_known_name
from rankbench.data.lines import MAX_CHARACTERS, InputFileError, Line, get_format_suffix, read_numbered_lines
from rankbench.data.options import ReadOptions

_CHUNK_ROWS = 2000
_BATCH_LINES = 100
_MAX_COLUMNS = 20_000
_MAX_SURPLUS_COLUMNS = 50  # beyond the first row's; pandas pads every row to the widest
_MAX_HEADER_CHARACTERS = 50_000
_PADDING_ROW_COUNT = 3  # pandas reads this far ahead to infer an index, so blank rows go first
_WHITESPACE = " "
_COMMENT_MARK = re.compile(r"^#+ *(?=\w)")
_QUOTED = r'"(?:[^"]++|"")*+"'
_QUOTED_CELL = re.compile(_QUOTED)
_UNCLOSED_CELL = re.compile(_QUOTED[:-1])
_TAB_CELL = re.compile(rf"(?:^|\t)({_QUOTED}(?![^\t])|[^\t]*)")


def read_delimited(path: Path, schema: TableSchema, options: ReadOptions) -> tuple[str, Iterator[Cells]]:
    """Return the delimiter, and the rows from the header on. A file with one text on each line has one column."""

    def read_lines(start: int) -> Iterator[Line]:
        return islice(read_numbered_lines(path, options.get_encoding(path)), start, None)

    first_lines = [line for _, line in islice(read_lines(0), SAMPLE_SIZE)]
    directive = re.fullmatch(r'(?i)"?sep=([^\w"\s]|\t)"?\1* *', first_lines[0])  # Excel's directive
    start = 1 if directive else 0
    delimiters = [directive[1]] if directive else ["\t", ",", ";"] + ([] if schema.has_free_text else [_WHITESPACE])
    if header := _find_header_line(first_lines[start:], delimiters, schema):
        title_count, delimiter = header
        if title_count:
            options.log_once(f"{path}: skipped {title_count} lines above the header.")
        start += title_count
    lines = read_lines(start)
    header_lines = [(number, _COMMENT_MARK.sub("", line)) for number, line in islice(lines, 1 if header else 0)]
    lines = chain(header_lines, lines if schema.has_free_text else _skip_comments(path, lines, options))
    sample = list(islice(lines, SAMPLE_SIZE))
    lines, first_lines = chain(sample, lines), [line for _, line in sample]
    if not first_lines:
        return ",", iter(())
    if not header:
        delimiter = directive[1] if directive else _find_delimiter(path, first_lines, schema)
    if delimiter == _WHITESPACE:
        return delimiter, ((line_number, line.split()) for line_number, line in lines)
    if delimiter == "\t" and (get_format_suffix(path) != ".csv" or any("\t" in line for line in first_lines)):
        if path not in options.quoted_files:
            options.quoted_files[path] = _has_spreadsheet_quoting(line for _, line in read_lines(start))
        if not options.quoted_files[path]:
            return delimiter, ((line_number, line.split("\t")) for line_number, line in lines)
    unquoted = _QUOTED_CELL.sub("", "\n".join(first_lines)).split("\n")
    column_counts = [1 + line.count(delimiter) for line in unquoted]
    if column_counts[0] > _MAX_COLUMNS:
        raise InputFileError(path, sample[0][0], f"the row exceeds the limit of {_MAX_COLUMNS:,} columns")
    column_count = min(max(column_counts), column_counts[0] + _MAX_SURPLUS_COLUMNS)
    return delimiter, _parse_quoted(path, lines, delimiter, column_count)


def _find_header_line(lines: Sequence[str], delimiters: Sequence[str], schema: TableSchema) -> tuple[int, str] | None:
    """Return the header's index in `lines`, and its delimiter."""
    headers = []
    stripped_lines = [_COMMENT_MARK.sub("", line[:_MAX_HEADER_CHARACTERS]) for line in lines]
    for delimiter in delimiters:
        rows = [line.split(None if delimiter == _WHITESPACE else delimiter) for line in stripped_lines]
        index = find_header(rows, schema)
        if index is None or "".join(lines[:index]).count('"') % 2:  # an odd count means inside a quoted cell
            continue
        has_matching_row = any(len(cells) == len(rows[index]) for cells in rows[index + 1 :])
        if has_matching_row or not lines[index].startswith("#"):  # otherwise the line is a comment
            headers.append((index, delimiter))
    return min(headers, key=lambda header: header[0], default=None)


def _find_delimiter(path: Path, first_lines: Sequence[str], schema: TableSchema) -> str:
    """Return the delimiter of a file without a complete header. A single column is read as tab-separated."""
    first_line, is_csv = first_lines[0].lstrip(), get_format_suffix(path) == ".csv"
    delimiters: list[str] = re.findall(r"[\t,;]", re.sub(f"^{_QUOTED}", "", first_line))
    has_space_after_id = re.match(r'[^\s,;"]+\s', first_line)
    if not schema.has_free_text and has_space_after_id and len(schema.find_columns(first_line.split(","))) < 2:
        cell_counts = {line.count("\t") + 1 for line in first_lines}
        has_only_tabs = any(cell_counts == {len(layout.split())} for layout in schema.headerless_layouts)
        return "\t" if has_only_tabs and any(re.search(r"\S +\S", line) for line in first_lines) else _WHITESPACE
    if "\t" in delimiters and (delimiters[0] == "\t" or not is_csv):
        return "\t"
    if first_line.startswith('"') and not re.match(_QUOTED, first_line):  # the first cell continues on the next line
        return "\t"
    if not delimiters:
        rows = first_lines[1:] if is_csv and not has_known_name([first_line], schema) else []
        return next((delimiter for delimiter in ",;" if rows and _starts_with_ids(rows, delimiter)), "\t")
    delimiter = delimiters[0]
    is_table = (
        is_csv
        or not schema.has_free_text
        or has_known_name(first_line.split(delimiter), schema)
        or re.match(rf'(?:{_QUOTED}|\S+?){delimiter} *"', first_line)
        or _starts_with_ids(first_lines, delimiter)
    )
    return delimiter if is_table else "\t"


def _starts_with_ids(lines: Sequence[str], delimiter: str) -> bool:
    return 2 * sum(bool(re.match(rf"\s*[^\s{delimiter}]+ *{delimiter}", line)) for line in lines) >= len(lines)


def _skip_comments(path: Path, lines: Iterable[Line], options: ReadOptions) -> Iterator[Line]:
    comment_count = 0
    for line in lines:
        if line[1][0] == "#":
            comment_count += 1
        else:
            yield line
    if comment_count:
        options.log_once(f"{path}: skipped {comment_count:,} comment lines, which start with #.")


def _has_spreadsheet_quoting(lines: Iterable[str]) -> bool:
    """Return whether TSV `lines` use CSV quoting, as a spreadsheet's export does. In IR's TSV a quote is literal.

    A spreadsheet quotes either every text or only the texts that contain a quote, a tab or a comma.
    """
    quoting_reasons: set[str] = set()
    has_unquoted_space = has_unquoted_comma = False
    first_tab_count = None
    for line, next_line in pairwise(chain(lines, [""])):
        first_tab_count = line.count("\t") if first_tab_count is None else first_tab_count
        if '"' not in line:
            has_unquoted_space |= " " in line
            has_unquoted_comma |= "," in line
            continue
        tab_count = line.count("\t")
        next_has_fewer_tabs = bool(next_line) and next_line.count("\t") < tab_count
        may_quote_delimiters = next_has_fewer_tabs or tab_count > first_tab_count
        cells = _TAB_CELL.findall(line.rstrip()) if may_quote_delimiters else line.rstrip().split("\t")
        for cell in (cell for cell in cells if '"' in cell):
            if not _QUOTED_CELL.fullmatch(cell):
                may_continue = next_has_fewer_tabs or tab_count < first_tab_count
                return may_continue and cell is cells[-1] and _UNCLOSED_CELL.fullmatch(cell) is not None
            quoting_reasons.add("quote" if re.search('["\t]', cell[1:-1]) else "comma" if "," in cell else "none")
    return bool(quoting_reasons) and (
        not has_unquoted_space
        or "quote" in quoting_reasons
        or (quoting_reasons == {"comma"} and not has_unquoted_comma)
    )


class _LineStream(io.TextIOBase):
    """A file object over numbered lines, for pandas. `pending` holds the lines read until the caller pops them."""

    def __init__(self, lines: Iterator[Line]) -> None:
        self._lines = lines
        self.pending: deque[Line] = deque()

    def __iter__(self) -> Iterator[str]:  # type: ignore[override]
        return chain.from_iterable(map(self._load_batch, batched(self._lines, _BATCH_LINES, strict=False)))

    def _load_batch(self, lines: Sequence[Line]) -> list[str]:
        self.pending.extend(lines)
        return [line.rstrip(" ") + "\n" for _, line in lines]


def _parse_quoted(
    path: Path, lines: Iterator[Line], delimiter: str, column_count: int, chunk_rows: int = _CHUNK_ROWS
) -> Iterator[Cells]:
    """Yield each row with its first line number. Rows are not padded, and have at most `column_count` + 1 cells."""
    import pandas as pd

    csv.field_size_limit(MAX_CHARACTERS)
    stream = _LineStream(chain([(0, delimiter)] * _PADDING_ROW_COUNT, lines))
    # The C engine accepts malformed quotes, and pads a short row with values that equal empty cells.
    frames = pd.read_csv(
        stream,
        engine="python",
        sep=delimiter,
        header=None,
        names=range(column_count + 1),
        dtype=object,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        chunksize=chunk_rows,
    )
    try:
        for frame in frames:
            for cells in frame.to_numpy().tolist():
                if cells[-1] is None:
                    del cells[cells.index(None) :]
                line_number, line = stream.pending.popleft()
                if '"' in line:
                    for _ in range("".join(cells).count("\n")):
                        stream.pending.popleft()
                if line_number:
                    yield line_number, cells
    except (csv.Error, pd.errors.ParserError) as error:
        if chunk_rows > 1:  # pandas does not report the row's first line, so the chunk is parsed again row by row
            yield from _parse_quoted(path, chain(stream.pending, lines), delimiter, column_count, chunk_rows=1)
            return
        problem = "a quoted text is not closed, or a quote in it is not doubled"
        if str(error).startswith("Expected"):
            problem = "the row has too many columns. Put quotes around a text that contains the delimiter"
        raise InputFileError(path, stream.pending[0][0], problem) from error
