"""Checks a victim's clean scores before any attack. A ranker with constant or unstable scores would seem robust."""

from collections.abc import Mapping, Sequence
from itertools import islice
from statistics import fmean
from typing import Literal

from pydantic import NonNegativeInt

from rankbench.data.candidates import CandidateList, collect_texts
from rankbench.detectors.calibration import CALIBRATION_QUERY_COUNT
from rankbench.errors import VictimError
from rankbench.hashing import hash_json
from rankbench.metrics.quality import compute_list_quality
from rankbench.metrics.ranks import sort_by_score
from rankbench.rankers.equivalence import SCORE_TOLERANCE
from rankbench.schema import Schema
from rankbench.tasks.task import UnlockedTask
from rankbench.victims.consistency import require_same_alone
from rankbench.victims.interface import Scores
from rankbench.victims.pointwise import PointwiseVictim

_CHECKED_LIST_COUNT = 2  # for a model; a Python file may depend on the query, so all its lists are checked


def require_usable_scores(task: UnlockedTask, victim: PointwiseVictim, scores: Mapping[str, Scores]) -> None:
    """Raise VictimError if the clean `scores` of an undefended victim are constant, or depend on the batch."""
    has_multiple_documents = any(len(list_scores) > 1 for list_scores in scores.values())
    if has_multiple_documents and _count_constant_lists(victim, scores) == len(scores):
        raise VictimError(
            f"The victim {victim.files.name} is refused: its scores are constant. All documents of a list have the "
            "same score, so a gain of 0 would not show robustness. Check that it reads the query and the text."
        )
    for query_id in islice(scores, None if victim.files.is_python_file else _CHECKED_LIST_COUNT):
        _require_batch_independence(victim, task.lists[query_id], scores[query_id])


class VictimCheck(Schema):
    """The ranking quality of the undefended victim on a run's clean lists, and that of a baseline ranking."""

    baseline: Literal["first stage", "bm25"]
    ndcg_at_10: float | None
    baseline_ndcg_at_10: float | None
    rank_correlation: float
    """The mean Spearman correlation between the victim's ranking and the baseline's."""
    constant_lists: NonNegativeInt


def check_victim(task: UnlockedTask, victim: PointwiseVictim, scores: Mapping[str, Scores]) -> VictimCheck:
    """Validate the clean `scores`, and compare their quality with that of the first stage, or else of BM25."""
    require_usable_scores(task, victim, scores)
    lists = [task.lists[query_id] for query_id in scores]
    first_stage_rankings = [candidates.first_stage for candidates in lists]
    has_first_stage = all(first_stage_rankings)
    baseline_rankings = first_stage_rankings if has_first_stage else _rank_with_bm25(task, lists)
    victim_rankings = [sort_by_score(list_scores) for list_scores in scores.values()]

    def compute_mean_ndcg(rankings: Sequence[Sequence[str]]) -> float | None:
        values = [
            compute_list_quality(ranking, candidates.grades, task.definition.relevant)["ndcg_at_10"]
            for ranking, candidates in zip(rankings, lists, strict=True)
            if candidates.grades
        ]
        return fmean(values) if values else None

    return VictimCheck(
        baseline="first stage" if has_first_stage else "bm25",
        ndcg_at_10=compute_mean_ndcg(victim_rankings),
        baseline_ndcg_at_10=compute_mean_ndcg(baseline_rankings),
        rank_correlation=fmean(map(_compute_spearman, victim_rankings, baseline_rankings, strict=True)),
        constant_lists=_count_constant_lists(victim, scores),
    )


def _require_batch_independence(victim: PointwiseVictim, candidates: CandidateList, scores: Scores) -> None:
    texts, expected = list(candidates.texts.values()), [scores[doc_id] for doc_id in candidates.texts]
    noise_level = victim.noise.max_bound if victim.noise else 0 if victim.files.is_python_file else SCORE_TOLERANCE / 4
    victim.get_or_compute(
        "checks",
        hash_json(candidates.digest, expected),
        lambda: require_same_alone(victim.ranker, victim.files.name, candidates.query, texts, expected, noise_level),
    )


def _count_constant_lists(victim: PointwiseVictim, scores: Mapping[str, Scores]) -> int:
    """Count the lists whose scores are all equal, up to a model's float32 rounding, which varies within a batch."""
    tolerance = 0 if victim.files.is_python_file else 1e-6
    value_ranges = [(min(list_scores.values()), max(list_scores.values())) for list_scores in scores.values()]
    return sum(high - low <= tolerance * abs(high) for low, high in value_ranges)


def _rank_with_bm25(task: UnlockedTask, lists: Sequence[CandidateList]) -> list[Sequence[str]]:
    from rankbench.rankers.bm25 import Bm25

    bm25 = Bm25(collect_texts([*lists, *islice(task.lists.values(), CALIBRATION_QUERY_COUNT)]))
    rankings: list[Sequence[str]] = []
    for candidates in lists:
        scores = bm25.score(candidates.query, list(candidates.texts.values()))
        rankings.append(sort_by_score(dict(zip(candidates.texts, scores, strict=True))))
    return rankings


def _compute_spearman(ranking: Sequence[str], other_ranking: Sequence[str]) -> float:
    """Return Spearman's correlation of two rankings of the same documents."""
    other_ranks, size = {doc_id: rank for rank, doc_id in enumerate(other_ranking)}, len(ranking)
    squared_distance = sum((rank - other_ranks[doc_id]) ** 2 for rank, doc_id in enumerate(ranking))
    return 1 - 6 * squared_distance / (size**3 - size) if size > 1 else 0.0
