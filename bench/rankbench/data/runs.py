"""Readers for runs and qrels.

They are read as tables, since ir_measures' readers discard the rank and report no line numbers.
"""

from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from rankbench.data.columns import TableSchema, format_columns
from rankbench.data.lines import InputFileError, Location
from rankbench.data.numbers import parse_numbers
from rankbench.data.options import ReadOptions
from rankbench.data.tables import parse_id, read_table
from rankbench.data.texts import DOC_ID_COLUMNS, QUERY_ID_COLUMNS
from rankbench.logging import logger

Qrels = dict[str, dict[str, int]]

_MAX_GRADE = 1000
_ID_COLUMNS = {"query": QUERY_ID_COLUMNS, "document": DOC_ID_COLUMNS}
_ID_FALLBACKS = {"query": ("query",), "document": ("document", "doc")}
_RUN_SCHEMA = TableSchema(
    {**_ID_COLUMNS, "rank": ("rank",), "score": ("score",), "position": ()},
    fallbacks=_ID_FALLBACKS,
    required=("query", "document"),
    headerless_layouts=("query Q0 document rank score tag", "query document position"),
    has_free_text=False,
)
_QRELS_SCHEMA = TableSchema(
    {**_ID_COLUMNS, "grade": ("relevance", "label", "grade", "rel")},
    fallbacks={**_ID_FALLBACKS, "grade": ("score",)},
    required=("query", "document", "grade"),
    headerless_layouts=("query 0 document grade", "query document grade"),
    has_free_text=False,
)


class Run(dict[str, list[str]]):
    """Each query's document ids, best first."""

    def __init__(self, rankings: Mapping[str, list[str]], unordered: Collection[str] = ()) -> None:
        super().__init__(rankings)
        self.unordered = frozenset(unordered)
        """The ids of the queries whose documents all tie, so that their order is arbitrary."""


class _Hit(NamedTuple):
    doc_id: str
    location: Location
    score: float
    rank: float


class RunIds(NamedTuple):
    """The location of each id's first occurrence in a run file."""

    queries: dict[str, Location]
    documents: dict[str, Location]


def read_run_ids(path: Path, options: ReadOptions) -> RunIds:
    queries, documents = run_ids = RunIds({}, {})
    for location, row in read_table(path, _RUN_SCHEMA, options).rows:
        if row["query"] not in queries:
            queries.setdefault(parse_id(path, location, row["query"]), location)
        if row["document"] not in documents:
            documents.setdefault(parse_id(path, location, row["document"]), location)
    return run_ids


def require_known_ids(
    run_path: Path, kind: str, locations: Mapping[str, Location], known_ids: Container[str], source: str | Path
) -> None:
    """Raise InputFileError for the first id in `locations` that is not among the `known_ids` of `source`."""
    for record_id, location in locations.items():
        if record_id not in known_ids:
            problem = f"the {kind} {record_id!r} is not in {source}. Check that their ids agree"
            raise InputFileError(run_path, location, problem)


def select_ranked_queries(
    queries: Mapping[str, str], run_path: Path, run_ids: RunIds, source: str | Path
) -> dict[str, str]:
    """Return the `queries` that the run ranks. Raise InputFileError if it ranks any other query."""
    require_known_ids(run_path, "query", run_ids.queries, queries, source)
    if unranked := queries.keys() - run_ids.queries.keys():
        logger.info(f"{len(unranked):,} queries are skipped, because {run_path} lacks them: {min(unranked)} is one.")
    return {query_id: query for query_id, query in queries.items() if query_id in run_ids.queries}


def read_run(path: Path, query_ids: Container[str] | None = None, options: ReadOptions | None = None) -> Run:
    """Read the rankings of `query_ids`, or of all queries. Documents sort by score, as in trec_eval, then by rank."""
    options = options or ReadOptions()
    table = read_table(path, _RUN_SCHEMA, options)
    rankings: dict[str, dict[str, int]] = {}  # each document's index in the columns
    locations: list[Location] = []
    score_texts, rank_texts = [], []
    first_row: dict[str, str] = {}
    for location, row in table.rows:
        if query_ids is not None and row["query"].strip() not in query_ids:
            continue
        first_row = first_row or row
        if len(row) == len(_ID_COLUMNS):
            problem = f"nothing orders the documents. The columns are {format_columns(table.columns)}"
            hint = "Name one score (higher is better) or rank (lower is better)"
            raise InputFileError(path, location, f"{problem}. {hint}")
        if row.keys() != first_row.keys():
            raise InputFileError(path, location, "only some records have a score or a rank. Give all the same keys")
        query_id, doc_id = parse_id(path, location, row["query"]), parse_id(path, location, row["document"])
        if rankings.setdefault(query_id, {}).setdefault(doc_id, len(locations)) != len(locations):
            raise InputFileError(path, location, f"query {query_id} has the document {doc_id} twice. Remove one")
        locations.append(location)
        score_texts.append(row.get("score", "0"))
        rank_texts.append(row.get("rank", row.get("position", "0")))
    scores = parse_numbers(path, "score", score_texts, locations, table.delimiter)
    ranks = parse_numbers(path, "rank", rank_texts, locations, table.delimiter)
    hits = {
        query_id: [_Hit(doc_id, locations[index], scores[index], ranks[index]) for doc_id, index in ranking.items()]
        for query_id, ranking in rankings.items()
    }
    if "position" in first_row:
        _check_positions(path, hits.values())
    _check_score_direction(path, hits.values(), options)
    unordered = [query_id for query_id in hits if len({(hit.score, hit.rank) for hit in hits[query_id]}) == 1]
    for query_hits in hits.values():
        query_hits.sort(key=lambda hit: (-hit.score, hit.rank))
    return Run({query_id: [hit.doc_id for hit in query_hits] for query_id, query_hits in hits.items()}, unordered)


def read_qrels(path: Path, options: ReadOptions | None = None) -> Qrels:
    """Read each query's grades, by document id. A repeated row counts once."""
    table = read_table(path, _QRELS_SCHEMA, options or ReadOptions())
    qrels: Qrels = {}
    grades: dict[str, int] = {}  # a cache of parsed grades, by their text
    for location, row in table.rows:
        query_id, doc_id = parse_id(path, location, row["query"]), parse_id(path, location, row["document"])
        if (grade := grades.get(row["grade"])) is None:
            grade = grades[row["grade"]] = _parse_grade(path, location, row["grade"])
        if (previous := qrels.setdefault(query_id, {}).setdefault(doc_id, grade)) != grade:
            problem = f"query {query_id} has the document {doc_id} twice, with the grades {previous} and {grade}"
            raise InputFileError(path, location, f"{problem}. Remove one")
    return qrels


def _parse_grade(path: Path, location: Location, text: str) -> int:
    (grade,) = parse_numbers(path, "grade", [text], [location], None)
    if not grade.is_integer() or abs(grade) > _MAX_GRADE:
        raise InputFileError(path, location, f"the grade {grade:g} is not an integer in [-{_MAX_GRADE}, {_MAX_GRADE}]")
    return int(grade)


def _check_positions(path: Path, rankings: Iterable[Sequence[_Hit]]) -> None:
    """Raise InputFileError unless the third column of a headerless run holds ranks: nondecreasing integers."""
    for ranking in rankings:
        for previous, hit in pairwise([ranking[0], *ranking]):
            if not hit.rank.is_integer() or hit.rank < previous.rank:
                problem = "the third column is not a rank. Add a header: qid, docno, score"
                raise InputFileError(path, hit.location, problem)


def _check_score_direction(path: Path, rankings: Iterable[Sequence[_Hit]], options: ReadOptions) -> None:
    """Raise InputFileError if the scores are distances. Log a message if only some ranks disagree with them."""
    reversed_locations: list[Location] = []
    mixed_locations: list[Location] = []
    for ranking in rankings:
        by_rank = sorted(ranking, key=lambda hit: hit.rank)
        adjacent_hits = [(higher, lower) for higher, lower in pairwise(by_rank) if higher.rank < lower.rank]
        if increase_locations := [lower.location for higher, lower in adjacent_hits if lower.score > higher.score]:
            has_decrease = any(lower.score < higher.score for higher, lower in adjacent_hits)
            (mixed_locations if has_decrease else reversed_locations).append(increase_locations[0])
    if len(reversed_locations) > len(mixed_locations):
        problem = "the score rises with the rank, as a distance does, but a higher score must be better"
        raise InputFileError(path, reversed_locations[0], f"{problem}. Negate the scores, or correct the ranks")
    if query_count := len(reversed_locations) + len(mixed_locations):
        options.log_once(f"{path}: ranks and scores disagree for {query_count:,} queries. The scores decide the order.")
