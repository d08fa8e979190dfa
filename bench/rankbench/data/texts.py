"""Readers for files of queries and documents."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rankbench.data.columns import ParsedTable, Row, TableSchema
from rankbench.data.lines import InputFileError, read_text
from rankbench.data.options import ReadOptions
from rankbench.data.tables import parse_id, read_first_line, read_table
from rankbench.data.trec import is_markup, read_sgml_documents, read_topics
from rankbench.errors import RankbenchError

QUERY_ID_COLUMNS = ("qid", "queryid", "topicid", "topic", "queryqid")
DOC_ID_COLUMNS = ("docno", "docid", "pid", "corpusid", "documentid", "passageid", "did")

_DOCUMENT_SCHEMA = TableSchema(
    {
        "id": ("id", *DOC_ID_COLUMNS),
        "title": ("title",),
        "abstract": ("abstract",),
        "text": ("text", "contents", "body", "passage", "content", "pagecontent"),
    },
    fallbacks={"text": ("document", "abstract")},
    required=("text",),
    headerless_layouts=("text", "id text", "id url title text"),  # the last is MS MARCO's layout
)
_QUERY_SCHEMA = TableSchema(
    {"id": ("id", *QUERY_ID_COLUMNS), "text": ("text", "query", "question", "querytext")},
    fallbacks={"text": ("title", "pagecontent")},
    required=("text",),
    headerless_layouts=("text", "id text"),
)
_TEXT_SUFFIXES = (".txt", ".md")


@dataclass(frozen=True)
class TextReader:
    """An open file of queries or documents. Iterating over it streams each id and text, once."""

    path: Path
    table: ParsedTable
    options: ReadOptions

    def __iter__(self) -> Iterator[tuple[str, str]]:
        seen_ids: set[str] = set()
        has_ids = None
        for row_number, (location, row) in enumerate(self.table.rows, 1):
            if has_ids is None:
                has_ids = "id" in row
                if not has_ids:
                    self.options.log_once(f"{self.path} has no ids, so its records are numbered from 1.")
            if has_ids != ("id" in row):
                raise InputFileError(self.path, location, "only some records have an id. Give each one an id, or none")
            record_id = parse_id(self.path, location, row["id"]) if has_ids else str(row_number)
            if record_id in seen_ids:
                raise InputFileError(self.path, location, f"the id {record_id!r} occurs twice. Remove or rename one")
            seen_ids.add(record_id)
            text = row["text"]
            if "abstract" in row and row["abstract"] != text:
                text = f"{row['abstract']} {text}"
            yield record_id, (f"{row['title']} {text}" if "title" in row else text).strip()


def read_queries(path: Path, options: ReadOptions | None = None) -> TextReader:
    return _read_texts(path, _QUERY_SCHEMA, read_topics, options or ReadOptions())


def read_documents(path: Path, options: ReadOptions | None = None) -> TextReader:
    """Open a file or directory of documents. A title and an abstract are prepended to the text."""
    return _read_texts(path, _DOCUMENT_SCHEMA, read_sgml_documents, options or ReadOptions())


def _read_texts(
    path: Path, schema: TableSchema, read_markup: Callable[[Path, str | None], Iterator[Row]], options: ReadOptions
) -> TextReader:
    if path.is_dir():
        table = ParsedTable(_read_directory(path, _list_text_files(path, options), options))
    elif is_markup(read_first_line(path, options)):
        table = ParsedTable(read_markup(path, options.get_encoding(path)))
    else:
        schema = schema.with_selected_columns(id=options.id_columns, text=options.text_columns)
        table = read_table(path, schema, options)
    return TextReader(path, table, options)


def _list_text_files(directory: Path, options: ReadOptions) -> list[Path]:
    """Return the paths of the text files relative to `directory`. Hidden files and directories are ignored."""
    paths = (path.relative_to(directory) for path in directory.rglob("*") if not path.is_dir())
    visible_paths = sorted(path for path in paths if not any(part.startswith(".") for part in path.parts))
    text_files = [path for path in visible_paths if path.suffix.lower() in _TEXT_SUFFIXES]
    if not text_files:
        raise RankbenchError(f"{directory} has no .txt or .md files. Give a file, or --dataset for a BEIR directory.")
    if skipped_paths := set(visible_paths) - set(text_files):
        example = min(skipped_paths).as_posix()
        options.log_once(f"{directory}: skipped {len(skipped_paths):,} files, such as {example!r}: not .txt or .md.")
    return text_files


def _read_directory(directory: Path, relative_paths: Sequence[Path], options: ReadOptions) -> Iterator[Row]:
    """Yield a row for each file. Its id is the relative path, with the extension only if two ids would collide."""
    needs_suffix = len({relative_path.with_suffix("") for relative_path in relative_paths}) < len(relative_paths)
    for relative_path in relative_paths:
        path = directory / relative_path
        encoding = options.get_encoding(path, options.get_encoding(directory))
        record_id = (relative_path if needs_suffix else relative_path.with_suffix("")).as_posix()
        yield (
            f"file {relative_path.as_posix()!r}",
            {"id": record_id, "text": read_text(path, encoding, "Split it into shorter files")},
        )
