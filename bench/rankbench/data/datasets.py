"""A corpus that is backed by a data set of ir_datasets."""

import re
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import chain
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import wrapt

from rankbench.data.options import ReadOptions
from rankbench.data.runs import Qrels, Run, read_qrels, read_run, read_run_ids, select_ranked_queries
from rankbench.errors import RankbenchError, require_extra
from rankbench.progress import announce_download, track_progress

_CLUEWEB_MODULES = ("warc", "warc3_wet_clueweb09", "zlib_state")
_TREC_DL_PASSAGES = re.compile(r"msmarco-passage(-v2)?/trec-dl-")  # grade 1 means "related", not relevant


@cache
def _import_ir_datasets() -> Any:
    """Import and patch ir_datasets. The import is deferred, because it creates directories in the user's home."""
    import ir_datasets

    downloads = [file for files in ir_datasets.util.DownloadConfig.contents().values() for file in files.values()]
    sizes = {file.get("url"): file.get("size_hint") for file in downloads}

    def announce_and_stream(stream: Callable[[], Any], download: Any, *_: object) -> Any:
        announce_download(download.url, sizes.get(download.url))
        return stream()

    wrapt.wrap_function_wrapper(ir_datasets.util.download.RequestsDownload, "stream", announce_and_stream)
    wrapt.wrap_function_wrapper(ir_datasets.indices.ClueWebWarcIndex, "get_many_iter", _get_pages_with_sentinel)
    return ir_datasets


def _get_pages_with_sentinel(get_pages: Callable[..., Any], _instance: object, args: Any, _kwargs: object) -> Any:
    """Append a sentinel to each WARC file. Without one, ir_datasets never returns for an id after the file's last."""
    doc_ids, pages = args
    sentinel = SimpleNamespace(doc_id=chr(sys.maxunicode))
    source = SimpleNamespace(_docs_ctxt_iter_warc=lambda file: chain(pages._docs_ctxt_iter_warc(file), [sentinel]))
    return get_pages(doc_ids, source)


class DatasetCorpus:
    """The ir_datasets data set `name`. The files `run_path` and `qrels_path` replace its run and its qrels."""

    def __init__(
        self,
        name: str,
        run_path: Path | None = None,
        qrels_path: Path | None = None,
        options: ReadOptions | None = None,
    ) -> None:
        self._name, self._run_path, self._qrels_path = name, run_path, qrels_path
        self._options = options or ReadOptions()
        self.relevant_grade = 2 if _TREC_DL_PASSAGES.match(name) and not qrels_path else 1
        ir_datasets = _import_ir_datasets()
        try:
            self._dataset = ir_datasets.load(name)
        except KeyError:
            raise RankbenchError(f"{name!r} is neither a directory nor an id from https://ir-datasets.com.") from None
        if not (self._dataset.has_queries() and self._dataset.has_docs()):
            subsets = [dataset_id for dataset_id in ir_datasets.registry if dataset_id.startswith(f"{name}/")][:8]
            hint = f" Try one of its subsets: {', '.join(subsets)}." if subsets else ""
            raise RankbenchError(f"The data set {name} does not have both queries and documents.{hint}")
        self._is_warc = self._dataset.docs_cls() is ir_datasets.formats.WarcDoc
        if self._is_warc:
            if not (corpus_path := Path(self._dataset.docs_path(force=False))).exists():
                raise RankbenchError(
                    f"{name} is licensed, and cannot be downloaded. Order it from Carnegie Mellon University at "
                    f"https://lemurproject.org, and then link your copy: ln -s YOUR_COPY {corpus_path}"
                )
            for module in _CLUEWEB_MODULES:
                require_extra("clueweb", module, f"Reading {name}")

    def get_queries(self) -> dict[str, str]:
        with self._translate_errors():
            queries = {query.query_id: self._extract_text(query) for query in self._dataset.queries_iter()}
        if self._name == "clueweb09/trec-mq-2009":  # ir_datasets leaves the priority of id:priority:query in the text
            queries = {query_id: re.sub(r"^\d+:", "", query) for query_id, query in queries.items()}
        if not self._run_path:
            return queries
        return select_ranked_queries(queries, self._run_path, read_run_ids(self._run_path, self._options), self._name)

    def get_qrels(self) -> Qrels:
        if self._qrels_path:
            return read_qrels(self._qrels_path, self._options)
        qrels: defaultdict[str, dict[str, int]] = defaultdict(dict)
        with self._translate_errors():
            for qrel in self._dataset.qrels_iter() if self._dataset.has_qrels() else ():
                qrels[qrel.query_id][qrel.doc_id] = qrel.relevance
        return dict(qrels)

    def get_run(self, query_ids: Collection[str]) -> Run | None:
        """Return the run, or None if it is unordered. MS MARCO's passage candidates, for example, all score 0."""
        if self._run_path:
            return read_run(self._run_path, query_ids, self._options)
        if not self._dataset.has_scoreddocs() or self._name.partition("/")[0] == "msmarco-passage":
            return None
        scores: defaultdict[str, dict[str, float]] = defaultdict(dict)
        with self._translate_errors():
            for hit in self._dataset.scoreddocs_iter():
                if hit.query_id in query_ids:
                    scores[hit.query_id][hit.doc_id] = hit.score
        unordered = [query_id for query_id, doc_scores in scores.items() if len(set(doc_scores.values())) == 1]
        rankings = {query_id: sorted(hits, key=hits.__getitem__, reverse=True) for query_id, hits in scores.items()}
        return None if len(unordered) == len(scores) else Run(rankings, unordered)

    def iter_documents(self) -> Iterator[tuple[str, str]]:
        with self._translate_errors():
            yield from ((document.doc_id, self._extract_text(document)) for document in self._dataset.docs_iter())

    def get_texts(self, doc_ids: Collection[str]) -> dict[str, str]:
        """Return the texts of `doc_ids`. Only WARC files allow random access without a second copy of the corpus."""
        with self._translate_errors():
            if self._is_warc:
                pages = self._dataset.docs_store().get_many_iter(doc_ids)
                documents = track_progress(pages, "Reading pages", len(doc_ids))
            else:
                documents = track_progress(self._dataset.docs_iter(), f"Reading {self._name}")
            texts = {record.doc_id: self._extract_text(record) for record in documents if record.doc_id in doc_ids}
        if missing_ids := set(doc_ids) - texts.keys():
            raise RankbenchError(
                f"{self._name} lacks {len(missing_ids)} retrieved documents, such as {min(missing_ids)}. "
                "Check that the copy is complete, and that the index was built from this corpus."
            )
        return texts

    def _extract_text(self, record: Any) -> str:
        if isinstance(record, _import_ir_datasets().formats.WarcDoc):
            from rankbench.data.web import extract_page_text

            return extract_page_text(record.body, record.http_headers)
        if hasattr(record, "default_text"):
            return str(record.default_text())
        raise RankbenchError(f"{self._name} has no default text field. Export it, and freeze the files.")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except ImportError as error:
            raise RankbenchError(f"{self._name} needs extras: pip install 'ir_datasets[all]'. {error}") from error
        except (OSError, RuntimeError, ValueError) as error:  # ValueError means insufficient disk space
            home_path = _import_ir_datasets().util.home_path()
            cause = error.args[0] if isinstance(error, RuntimeError) else error
            raise RankbenchError(
                f"ir_datasets could not get {self._name}: {cause}\n"
                f"Check the connection, and the disk space in {home_path} (IR_DATASETS_HOME)."
            ) from error
