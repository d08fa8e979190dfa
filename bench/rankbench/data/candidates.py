"""Candidate lists, which every data source produces, and their JSON Lines format."""

import json
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from rankbench.data.lines import InputFileError, read_numbered_lines
from rankbench.errors import format_validation_error
from rankbench.hashing import hash_json
from rankbench.resources.cache import write_atomically
from rankbench.text.tokens import normalise


@dataclass(frozen=True)
class CandidateList:
    """One query and the documents to rank for it. `texts` is sorted by document id."""

    query_id: str
    query: str
    texts: Mapping[str, str]
    grades: Mapping[str, int] = field(default_factory=dict)
    """The query's relevance grades by document id, including those of documents outside the list."""
    first_stage: tuple[str, ...] = ()
    """The document ids in first-stage order, best first. It is empty if that order is unknown."""

    @property
    def digest(self) -> str:
        return hash_json(self.query, self.texts, self.grades)


def create_candidate_list(
    query_id: str,
    query: str,
    texts: Iterable[tuple[str, str]],
    grades: Mapping[str, int] | None = None,
    first_stage: Iterable[str] = (),
) -> CandidateList:
    """Create a list from (document id, text) pairs, normalizing whitespace and sorting by id."""
    normalized_texts = {doc_id: normalise(text) for doc_id, text in sorted(texts)}
    return CandidateList(query_id, normalise(query), normalized_texts, grades or {}, tuple(first_stage))


def assemble_lists(
    queries: Mapping[str, str],
    documents: Mapping[str, str],
    run: Mapping[str, Sequence[str]],
    qrels: Mapping[str, Mapping[str, int]],
    unordered: Container[str] = (),
) -> list[CandidateList]:
    """Create a list for each query of `run`. The query ids in `unordered` get an empty `first_stage`."""
    shared_texts = {doc_id: normalise(documents[doc_id]) for doc_id in set().union(*run.values())}
    return [
        CandidateList(
            query_id,
            normalise(queries[query_id]),
            {doc_id: shared_texts[doc_id] for doc_id in sorted(doc_ids)},
            qrels.get(query_id, {}),
            () if query_id in unordered else tuple(doc_ids),
        )
        for query_id, doc_ids in run.items()
    ]


def collect_texts(lists: Iterable[CandidateList]) -> set[str]:
    """Return the distinct document texts of `lists`."""
    return {text for candidates in lists for text in candidates.texts.values()}


def remove_overlap(
    pool: Iterable[CandidateList], lists: Collection[CandidateList], *, allow_shared_texts: bool
) -> list[CandidateList]:
    """Return `pool` without grades, without the queries of `lists` and, unless allowed, without their texts."""
    excluded_queries = {candidates.query for candidates in lists}
    excluded_texts = set() if allow_shared_texts else collect_texts(lists)
    filtered_pool = []
    for candidates in pool:
        texts = {doc_id: text for doc_id, text in candidates.texts.items() if text not in excluded_texts}
        if texts and candidates.query not in excluded_queries:
            first_stage = tuple(doc_id for doc_id in candidates.first_stage if doc_id in texts)
            filtered_pool.append(CandidateList(candidates.query_id, candidates.query, texts, first_stage=first_stage))
    return filtered_pool


def sort_by_hash(ids: Iterable[str]) -> list[str]:
    """Return `ids` in a pseudorandom order that is the same on every machine."""
    return sorted(ids, key=hash_json)


def write_lists(path: Path, lists: Iterable[CandidateList]) -> None:
    with write_atomically(path) as temporary_path, temporary_path.open("w", encoding="utf-8") as file:
        for candidates in lists:
            file.write(json.dumps(vars(candidates), ensure_ascii=False, sort_keys=True) + "\n")


def read_lists(path: Path) -> list[CandidateList]:
    adapter, lists = TypeAdapter(CandidateList), []
    for line_number, line in read_numbered_lines(path):
        try:
            candidates = adapter.validate_json(line)
        except ValidationError as error:
            raise InputFileError(path, line_number, format_validation_error(error)) from None
        if candidates.first_stage and sorted(candidates.first_stage) != sorted(candidates.texts):
            problem = "first_stage must contain each id of texts once. Correct it, or remove the key"
            raise InputFileError(path, line_number, problem)
        lists.append(candidates)
    return lists
