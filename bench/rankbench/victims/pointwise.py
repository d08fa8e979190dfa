"""A victim that is one ranker, whose score for a text does not depend on the other texts."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, Self, cast

from rankbench.api import Access, Differentiable, Goal, Ranker, Truncating
from rankbench.concurrency import parallel_map
from rankbench.data.candidates import CandidateList
from rankbench.hashing import hash_json
from rankbench.metrics.ranks import TargetRanking, require_finite
from rankbench.progress import track_progress
from rankbench.rankers.equivalence import SCORE_TOLERANCE
from rankbench.rankers.loading import RankerFiles
from rankbench.rankers.noise import DenoisedRanker, ScoreNoise
from rankbench.resources.cache import CacheKind, get_or_compute
from rankbench.victims.interface import RankedTarget, ScoredText, Scores, Victim
from rankbench.victims.scored_target import ScoredTarget


@dataclass(frozen=True)
class PointwiseVictim:
    """Implements `Victim` for an undefended ranker."""

    ranker: Ranker
    files: RankerFiles
    device: str
    state: str | None = None
    """For a Python file: the hash of the modules beside it that it imports."""
    noise: ScoreNoise | None = None
    score_tolerance: float = SCORE_TOLERANCE
    _memory_cache: dict[str, Any] = field(default_factory=dict)

    @property
    def access(self) -> Access:
        return "gradient" if self.differentiable else "score"

    @property
    def cache_key(self) -> str:
        return hash_json(self.files.revision, asdict(self.files.layout), self.state, self.device)

    @property
    def differentiable(self) -> Differentiable | None:
        return self.ranker if isinstance(self.ranker, Differentiable) else None

    def open_target(self, candidates: CandidateList, clean_scores: Scores, doc_id: str, goal: Goal) -> RankedTarget:
        score = partial(self.score, candidates.query)
        return ScoredTarget(TargetRanking(clean_scores, doc_id, goal), candidates.texts[doc_id], score, score)

    def score(self, query: str, texts: Sequence[str]) -> list[float]:
        return require_finite(self.ranker.score(query, texts)) if texts else []

    def score_lists(self, lists: Sequence[CandidateList], workers: int | None = None) -> dict[str, Scores]:
        def score_once(query: str, texts: Sequence[str]) -> list[float]:
            return self.get_or_compute("scores", hash_json(query, texts), partial(self.score, query, texts))

        return score_each_list(score_once, lists, workers)

    def get_window(self, query: str, text: str) -> int:
        return self.ranker.window(query, text) if isinstance(self.ranker, Truncating) else len(text)

    def wrap_ranker(self, wrap: Callable[[Ranker], Ranker]) -> Self:
        return replace(self, ranker=wrap(self.ranker))

    def set_clean_scores(self, query: str, scores: Scores) -> None:
        """Make a noisy ranker tie with `scores` wherever it is within its noise of them."""
        if isinstance(self.ranker, DenoisedRanker):
            self.ranker.set_known_scores(query, scores.values())

    def get_or_compute[T](self, kind: CacheKind, key: str, compute: Callable[[], T]) -> T:
        """Return a value that follows from this victim's scores and `key`, computed once.

        A Python file's values are cached only in memory, since they may depend on what no hash covers.
        """
        if not self.files.is_python_file:
            return get_or_compute(kind, hash_json(self.cache_key, key), compute)
        if (key := hash_json(kind, key)) not in self._memory_cache:
            self._memory_cache[key] = compute()
        return cast(T, self._memory_cache[key])


def score_each_list(
    score: Callable[[str, Sequence[str]], list[float]], lists: Sequence[CandidateList], workers: int | None
) -> dict[str, Scores]:
    """Return the scores of each list by query id, computed by `score(query, texts)` in `workers` threads."""

    def score_list(candidates: CandidateList) -> tuple[str, Scores]:
        scores = score(candidates.query, list(candidates.texts.values()))
        return candidates.query_id, dict(zip(candidates.texts, scores, strict=True))

    return dict(track_progress(parallel_map(score_list, lists, workers), "Scoring lists", len(lists)))


def reproduces_scores(victim: Victim, scored_texts: Iterable[ScoredText], tolerance: float) -> bool:
    """Return whether `victim` still gives each text its recorded score, within `tolerance`."""
    by_query: defaultdict[str, dict[str, float]] = defaultdict(dict)
    for query, text, score in scored_texts:
        by_query[query][text] = score
    return all(
        abs(score - recorded) <= tolerance
        for query, recorded_scores in by_query.items()
        for score, recorded in zip(victim.score(query, list(recorded_scores)), recorded_scores.values(), strict=True)
    )
