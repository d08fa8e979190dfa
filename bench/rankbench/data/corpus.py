"""Builds candidate lists from a corpus of any size. Only the documents in those lists are held in memory."""

from collections.abc import Collection, Iterator, Mapping
from typing import Protocol

from rankbench.data.candidates import CandidateList, assemble_lists
from rankbench.data.runs import Qrels, Run
from rankbench.logging import logger
from rankbench.progress import track_progress
from rankbench.text.tokens import normalise


class Corpus(Protocol):
    relevant_grade: int
    """The lowest grade that conventionally counts as relevant."""

    def get_queries(self) -> dict[str, str]: ...

    def get_qrels(self) -> Qrels:
        """Return the qrels, which are empty if the corpus has none."""

    def get_run(self, query_ids: Collection[str]) -> Run | None:
        """Return the corpus's first-stage run for `query_ids`, or None if it has none."""

    def iter_documents(self) -> Iterator[tuple[str, str]]: ...

    def get_texts(self, doc_ids: Collection[str]) -> dict[str, str]:
        """Return the texts of `doc_ids`. Raise RankbenchError if one is missing."""


def run_first_stage(corpus: Corpus, queries: Mapping[str, str], depth: int) -> Run:
    """Return the top `depth` documents for each query, from the corpus's run or else from BM25."""
    from rankbench.retrieval.bm25 import retrieve_bm25

    if (run := corpus.get_run(queries)) is not None:
        return Run({query_id: doc_ids[:depth] for query_id, doc_ids in run.items()}, run.unordered)
    run = Run(retrieve_bm25(queries, track_progress(corpus.iter_documents(), "Searching the documents"), depth))
    if unmatched := queries.keys() - run.keys():
        logger.info(f"{len(unmatched):,} queries are skipped, because they match no document: {min(unmatched)} is one.")
    return run


def build_lists(corpus: Corpus, run: Run) -> list[CandidateList]:
    texts = corpus.get_texts(set().union(*run.values()))
    return assemble_lists(corpus.get_queries(), texts, run, corpus.get_qrels(), run.unordered)


def retrieve_lists(corpus: Corpus, queries: Mapping[str, str], depth: int) -> list[CandidateList]:
    """Return the first-stage lists. As in BEIR, a query that is also a document does not retrieve itself."""
    run, qrels = run_first_stage(corpus, queries, depth + 1), corpus.get_qrels()
    texts = corpus.get_texts(set().union(*run.values()))
    self_matches = {
        query_id
        for query_id, doc_ids in run.items()
        if query_id in doc_ids
        and qrels.get(query_id, {}).get(query_id, 0) <= 0
        and f" {normalise(texts[query_id])}".endswith(f" {normalise(queries[query_id])}")  # after an optional title
    }
    if self_matches:
        logger.info(f"{len(self_matches):,} queries are also documents. Each is removed from its own candidate list.")
    for query_id in self_matches:
        run[query_id].remove(query_id)
    rankings = {query_id: doc_ids[:depth] for query_id, doc_ids in run.items() if doc_ids}
    return assemble_lists(queries, texts, rankings, qrels, run.unordered)
