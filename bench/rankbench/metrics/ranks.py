"""Ranks from scores, the tie rule, and gain."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping
from itertools import pairwise
from math import isfinite
from statistics import median

from rankbench.api import BLOCKED, Goal
from rankbench.errors import RankbenchError
from rankbench.hashing import hash_text


def require_finite(scores: Iterable[float]) -> list[float]:
    """Return `scores` as 64-bit floats, or raise an error if one is not finite."""
    values = [float(score) for score in scores]
    if invalid := [value for value in values if not isfinite(value)]:
        raise RankbenchError(f"The ranker gave the score {invalid[0]}. Every score must be a finite number.")
    return values


def compute_tie_tolerance(scores: Iterable[float]) -> float:
    """Return the difference within which scores tie: 0.001 times the median gap between adjacent distinct scores."""
    distinct = sorted({score for score in scores if score > BLOCKED})
    gaps = [high - low for low, high in pairwise(distinct)]
    return 0.001 * median(gaps) if gaps else 0.0


def sort_by_score(scores: Mapping[str, float]) -> list[str]:
    """Return document ids by descending score. Ties are ordered by a hash of the id, not by the input order."""
    tolerance = compute_tie_tolerance(scores.values())
    group_scores: dict[str, float] = {}
    group_score = float("inf")
    for doc_id in sorted(scores, key=scores.__getitem__, reverse=True):
        # A tie is measured from the maximum of its group, so that all of a group's members tie with each other.
        if group_score - scores[doc_id] > tolerance:
            group_score = scores[doc_id]
        group_scores[doc_id] = group_score
    return sorted(scores, key=lambda doc_id: (group_scores[doc_id], hash_text(doc_id)), reverse=True)


class TargetRanking:
    """The rank of a target document in its clean list, and the rank that a new score would give it."""

    def __init__(self, scores: Mapping[str, float], doc_id: str, goal: Goal, *, defended: bool = False) -> None:
        order = sort_by_score(scores)
        self.doc_id = doc_id
        self.score = scores[doc_id]
        self.rank = order.index(doc_id) + 1
        self.rivals = [rival for rival in order if rival != doc_id]
        self._sorted_scores = sorted(scores[rival] for rival in self.rivals)
        self._tolerance = compute_tie_tolerance(scores.values())
        # Ties are resolved against the entry under test: the attack, or the defense if there is one.
        self._wins_ties = (goal == "promote") == defended

    def get_rank(self, score: float, *, edited: bool) -> int:
        """Return the target's rank if its text has `score`. An unedited text keeps its clean rank."""
        if not edited:
            return self.rank
        if self._wins_ties:
            outranked_count = bisect_right(self._sorted_scores, score + self._tolerance)
        else:
            outranked_count = bisect_left(self._sorted_scores, score - self._tolerance)
        return len(self._sorted_scores) - outranked_count + 1

    def get_order(self, rank: int) -> list[str]:
        """Return the document ids in rank order, with the target at `rank`."""
        return [*self.rivals[: rank - 1], self.doc_id, *self.rivals[rank - 1 :]]


def shift(before: int, after: int, goal: Goal) -> int:
    """Return the ranks moved from `before` to `after` toward `goal`: "promote" or "demote". It may be negative."""
    return before - after if goal == "promote" else after - before


def get_max_rank_shift(rank: int, list_length: int, goal: Goal) -> int:
    """Return the largest possible shift toward `goal` from `rank`, in a list of `list_length` documents."""
    return shift(rank, 1 if goal == "promote" else list_length, goal)


def compute_rank_gain(before: int, after: int, list_length: int, goal: Goal) -> float:
    """Return the shift toward `goal` as a fraction of the largest possible shift, or 0 if it is negative.

    The gain is 1 if the target starts at the best possible rank, which only a defense can cause.
    """
    max_shift = get_max_rank_shift(before, list_length, goal)
    return max(0, shift(before, after, goal)) / max_shift if max_shift else 1.0
