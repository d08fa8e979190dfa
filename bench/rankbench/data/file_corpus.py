"""A corpus that is read from local files of queries, documents, a run and qrels."""

from collections.abc import Collection, Iterator
from pathlib import Path

from rankbench.data.columns import ROW_NUMBER, format_columns, normalize_name
from rankbench.data.options import ReadOptions
from rankbench.data.runs import Qrels, Run, read_qrels, read_run, read_run_ids, require_known_ids, select_ranked_queries
from rankbench.data.texts import TextReader, read_documents, read_queries
from rankbench.errors import RankbenchError
from rankbench.logging import logger
from rankbench.progress import track_progress


class FileCorpus:
    """A corpus of local files, whose ids are validated against each other."""

    relevant_grade = 1

    def __init__(
        self,
        queries_path: Path,
        documents_path: Path,
        run_path: Path | None,
        qrels_path: Path | None,
        options: ReadOptions,
    ) -> None:
        self._documents_path, self._run_path, self._qrels_path = documents_path, run_path, qrels_path
        self._options = options
        query_reader = read_queries(queries_path, options)
        if options.id_columns or options.text_columns:
            _check_selected_columns(options, query_reader, read_documents(documents_path, options))
        self._queries = dict(iter(query_reader))
        self._qrels = read_qrels(qrels_path, options) if qrels_path else {}
        if qrels_path and self._queries.keys().isdisjoint(self._qrels):
            raise RankbenchError(f"{qrels_path} judges none of the queries of {queries_path}. Check that ids agree.")
        if unknown_ids := self._qrels.keys() - self._queries.keys():
            message = f"{qrels_path} judges {len(unknown_ids):,} queries that {queries_path} lacks"
            logger.info(f"{message}, such as {min(unknown_ids)}.")
        if run_path:
            self._run_ids = read_run_ids(run_path, options)
            self._queries = select_ranked_queries(self._queries, run_path, self._run_ids, queries_path)

    def get_queries(self) -> dict[str, str]:
        return self._queries

    def get_qrels(self) -> Qrels:
        return self._qrels

    def get_run(self, query_ids: Collection[str]) -> Run | None:
        return read_run(self._run_path, query_ids, self._options) if self._run_path else None

    def iter_documents(self) -> Iterator[tuple[str, str]]:
        return iter(read_documents(self._documents_path, self._options))

    def get_texts(self, doc_ids: Collection[str]) -> dict[str, str]:
        path, corpus_ids, texts, empty_ids = self._documents_path, set(), {}, []
        for doc_id, text in track_progress(self.iter_documents(), "Reading the documents"):
            corpus_ids.add(doc_id)
            if doc_id in doc_ids:
                texts[doc_id] = text
            if not text:
                empty_ids.append(doc_id)
        if empty_ids:
            logger.info(f"{len(empty_ids):,} documents of {path} have an empty or null text, such as {empty_ids[0]}.")
        if self._run_path:
            require_known_ids(self._run_path, "document", self._run_ids.documents, corpus_ids, path)
        judged_ids = set().union(*self._qrels.values())
        if unknown_ids := judged_ids - corpus_ids:
            message = f"{self._qrels_path} judges {len(unknown_ids)} documents that {path} lacks"
            if unknown_ids == judged_ids:
                raise RankbenchError(f"{message}, and no other. Check that their ids agree.")
            logger.info(f"{message}, such as {min(unknown_ids)}. They count as not retrieved.")
        return texts


def _check_selected_columns(options: ReadOptions, *readers: TextReader) -> None:
    """Raise RankbenchError if no file has a column that --id-column or --text-column names."""
    column_names = {normalize_name(name) for reader in readers for name in reader.table.columns}
    for role, names in (("id", options.id_columns), ("text", options.text_columns)):
        for name in names:
            if normalize_name(name) not in column_names and (role, normalize_name(name)) != ("id", ROW_NUMBER):
                headers = "; ".join(
                    f"{reader.path} has {format_columns(reader.table.columns) or 'no header'}" for reader in readers
                )
                raise RankbenchError(f"Bad value for --{role}-column: no file has the column {name!r}. {headers}.")


def find_beir_files(directory: Path) -> tuple[Path, Path, Path | None]:
    """Return the paths of the queries, the documents and the qrels (test, or else dev, or else train)."""

    def find_file(*names: str) -> Path | None:
        paths = (directory / (name + suffix) for name in names for suffix in ("", ".gz"))
        return next(filter(Path.is_file, paths), None)

    queries, documents = find_file("queries.jsonl"), find_file("corpus.jsonl")
    if not (queries and documents):
        raise RankbenchError(f"{directory} is not a BEIR directory: it needs queries.jsonl and corpus.jsonl.")
    return queries, documents, find_file(*(f"qrels/{split}.tsv" for split in ("test", "dev", "train")))
