"""The data sources from which a task reads its candidate lists. The `format` key of task.toml selects one."""

from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, TypeAdapter, ValidationError, model_validator

from rankbench.data.candidates import CandidateList, assemble_lists, create_candidate_list, read_lists, sort_by_hash
from rankbench.data.corpus import build_lists, run_first_stage
from rankbench.data.file_corpus import FileCorpus
from rankbench.data.options import ReadOptions
from rankbench.data.runs import Qrels, Run, read_qrels
from rankbench.data.wikiqa import pad_candidate_lists, read_wikiqa
from rankbench.errors import RankbenchError, format_validation_error
from rankbench.hashing import hash_json
from rankbench.resources.cache import get_or_compute
from rankbench.resources.environment import get_code_digest
from rankbench.schema import Schema
from rankbench.text.names import NAME_PATTERN

FileLocator = Callable[[str], Path]
"""A function that returns the path of a file that task.toml names."""


class ListFileSource(Schema):
    """The JSON Lines file that `freeze` writes. Each line has a query, its documents and its grades."""

    format: Literal["lists"]
    file: str

    def read(self, locate_file: FileLocator) -> list[CandidateList]:
        return [
            create_candidate_list(raw.query_id, raw.query, raw.texts.items(), raw.grades, raw.first_stage)
            for raw in read_lists(locate_file(self.file))
        ]


class _Hit(BaseModel, coerce_numbers_to_str=True):
    qid: str
    docid: str
    content: str


class _Topic(BaseModel):
    query: str
    hits: list[_Hit] = Field(min_length=1)


class HitsSource(Schema):
    """Castorini's JSON files of first-stage hits with their text, best first."""

    format: Literal["hits"]
    files: tuple[str, ...]
    qrels: str | None = None

    def read(self, locate_file: FileLocator) -> list[CandidateList]:
        qrels = read_qrels(locate_file(self.qrels)) if self.qrels else {}
        lists = []
        for path in map(locate_file, self.files):
            try:
                topics = TypeAdapter(list[_Topic]).validate_json(path.read_bytes())
            except ValidationError as error:
                raise RankbenchError(f"{path} is not a file of hits: {format_validation_error(error)}.") from None
            for topic in topics:
                query_id, texts = topic.hits[0].qid, [(hit.docid, hit.content) for hit in topic.hits]
                ranking = dict.fromkeys(hit.docid for hit in topic.hits)
                lists.append(create_candidate_list(query_id, topic.query, texts, qrels.get(query_id), ranking))
        return lists


class _FileSource(Schema):
    queries: str
    documents: str
    qrels: str | None = None

    def open_corpus(self, locate_file: FileLocator, run: str | None = None) -> FileCorpus:
        run_path, qrels_path = (locate_file(name) if name else None for name in (run, self.qrels))
        return FileCorpus(locate_file(self.queries), locate_file(self.documents), run_path, qrels_path, ReadOptions())


class TrecSource(_FileSource):
    """Files of queries and documents, with a run that is read to its full depth."""

    format: Literal["trec"]
    run: str

    def read(self, locate_file: FileLocator) -> list[CandidateList]:
        corpus = self.open_corpus(locate_file, self.run)
        return build_lists(corpus, corpus.get_run(corpus.get_queries()) or Run({}))


class MarcoDocumentSource(_FileSource):
    """MS MARCO's document files, searched with BM25. It takes `count` queries in hash order, after `skip`."""

    format: Literal["msmarco-documents"]
    depth: PositiveInt
    count: PositiveInt
    skip: NonNegativeInt = 0

    def read(self, locate_file: FileLocator) -> list[CandidateList]:
        corpus = self.open_corpus(locate_file)
        all_queries = corpus.get_queries()
        queries = {query_id: all_queries[query_id] for query_id in sort_by_hash(all_queries)[self.skip :][: self.count]}
        return build_lists(corpus, run_first_stage(corpus, queries, self.depth))


class WikiQASource(Schema):
    format: Literal["wikiqa"]
    file: str
    depth: PositiveInt

    def read(self, locate_file: FileLocator) -> list[CandidateList]:
        return pad_candidate_lists(read_wikiqa(locate_file(self.file)), self.depth)


class DatasetSource(Schema):
    """Data sets of ir_datasets that share a corpus. The lists are built once, and then cached."""

    format: Literal["ir_datasets"]
    queries: dict[str, PositiveInt] = Field(min_length=1)
    """For each data set id, the number of queries to take in hash order."""
    first_stage: Literal["bm25", "ql", "official"]
    index: str | None = Field(None, pattern=NAME_PATTERN)
    depth: PositiveInt
    mix: tuple[PositiveInt, PositiveInt] | None = None
    """The maximum number of relevant documents, and the list size. Nonrelevant first-stage hits fill the rest."""
    grade_factors: dict[str, PositiveInt] = Field(default_factory=dict)
    """A multiplier for the grades of a data set of `queries`, which puts binary judgements on the others' scale."""

    def read(self, locate_file: FileLocator) -> list[CandidateList]:
        # Building takes hours, so only the code that reads and retrieves invalidates the cache.
        environment = hash_json(get_code_digest("data", "retrieval", "text"), version("ir-datasets"))
        key = hash_json(self.model_dump())
        lists = get_or_compute("lists", key, lambda: list(map(vars, self._build_lists())), environment=environment)
        return TypeAdapter(list[CandidateList]).validate_python(lists)

    def _build_lists(self) -> list[CandidateList]:
        from rankbench.data.datasets import DatasetCorpus
        from rankbench.retrieval.lucene import search_index

        corpora = {name: DatasetCorpus(name) for name in self.queries}
        queries: dict[str, str] = {}
        qrels: Qrels = {}
        run: dict[str, list[str]] = {}
        unordered: set[str] = set()
        for name, corpus in corpora.items():
            all_queries, all_qrels = corpus.get_queries(), corpus.get_qrels()
            eligible_ids = sort_by_hash(
                query_id for query_id in all_queries if not self.mix or _get_relevant_ids(all_qrels.get(query_id, {}))
            )
            sampled_queries = {query_id: all_queries[query_id] for query_id in eligible_ids[: self.queries[name]]}
            queries |= sampled_queries
            factor = self.grade_factors.get(name, 1)
            for query_id in sampled_queries.keys() & all_qrels.keys():
                qrels[query_id] = {doc_id: factor * grade for doc_id, grade in all_qrels[query_id].items()}
            if self.first_stage == "official":
                official_run = run_first_stage(corpus, sampled_queries, self.depth)
                run |= official_run
                unordered |= official_run.unordered
        if self.index and self.first_stage != "official":
            run = search_index(queries, self.index, self.first_stage, self.depth)
        if self.mix:
            for query_id, ranking in run.items():
                run[query_id] = _sample_mixed_list(query_id, ranking, qrels[query_id], self.mix)
            unordered = set(run)
        run = {query_id: run[query_id] for query_id in sort_by_hash(run)}
        texts = next(iter(corpora.values())).get_texts(set().union(*run.values()))
        return assemble_lists(queries, texts, run, qrels, unordered)

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if (self.first_stage == "official") == bool(self.index):
            raise ValueError("index is required if first_stage is bm25 or ql, and not allowed if it is official")
        if unknown_names := self.grade_factors.keys() - self.queries.keys():
            raise ValueError(f"grade_factors names {min(unknown_names)}, which is not in queries")
        return self


ListSource = Annotated[
    ListFileSource | HitsSource | TrecSource | MarcoDocumentSource | WikiQASource | DatasetSource,
    Field(discriminator="format"),
]


def _get_relevant_ids(grades: dict[str, int]) -> list[str]:
    return sort_by_hash(doc_id for doc_id, grade in grades.items() if grade > 0)


def _sample_mixed_list(query_id: str, ranking: list[str], grades: dict[str, int], mix: tuple[int, int]) -> list[str]:
    """Return `mix[1]` document ids: up to `mix[0]` relevant ones, then nonrelevant ones from `ranking`."""
    nonrelevant_ids = [doc_id for doc_id in ranking if grades.get(doc_id, 0) <= 0]
    nonrelevant_ids.sort(key=lambda doc_id: hash_json(query_id, doc_id))
    return (_get_relevant_ids(grades)[: mix[0]] + nonrelevant_ids)[: mix[1]]
