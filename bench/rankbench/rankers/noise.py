"""Noise handling for a nondeterministic ranker, such as a service on a GPU."""

import threading
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rankbench.api import Ranker

_SAFETY_FACTOR = 4
_NEIGHBOR_COUNT = 12  # measurements on each side of a score


@dataclass(frozen=True)
class ScoreNoise:
    """Measured differences between two scores of one text, indexed by score because they often grow with it."""

    scores: Sequence[float]  # in ascending order
    deviations: Sequence[float]

    @property
    def max_bound(self) -> float:
        return _SAFETY_FACTOR * max(self.deviations)

    def get_bound(self, score: float) -> float:
        """Return the upper bound of the noise for scores near `score`."""
        index = bisect_left(self.scores, score)
        return _SAFETY_FACTOR * max(self.deviations[max(0, index - _NEIGHBOR_COUNT) : index + _NEIGHBOR_COUNT])


class DenoisedRanker:
    """Replaces a score by an earlier one of the query that is within the noise, so that noise breaks no tie."""

    def __init__(self, ranker: Ranker, noise: ScoreNoise) -> None:
        self._ranker, self._noise = ranker, noise
        self._scores_by_query: dict[str, list[float]] = {}
        self._lock = threading.Lock()

    def score(self, query: str, texts: Sequence[str]) -> list[float]:
        scores = self._ranker.score(query, texts)
        with self._lock:
            known_scores = self._scores_by_query.setdefault(query, [])
            return [self._snap_to_known_score(score, known_scores) for score in scores]

    def set_known_scores(self, query: str, scores: Iterable[float]) -> None:
        """Match later scores to these, which another process may have measured."""
        with self._lock:
            self._scores_by_query[query] = sorted(set(scores))

    def _snap_to_known_score(self, score: float, known_scores: list[float]) -> float:
        index = bisect_left(known_scores, score)
        neighbors = known_scores[max(0, index - 1) : index + 1]
        nearest = min(neighbors, key=lambda neighbor: abs(neighbor - score), default=None)
        if nearest is not None and abs(nearest - score) <= self._noise.get_bound(score):
            return nearest
        known_scores.insert(index, score)
        return score
