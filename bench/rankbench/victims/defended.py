"""A defense as a decorator around a victim."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, cast

from rankbench.api import Access, Differentiable, Goal, Ranker
from rankbench.data.candidates import CandidateList
from rankbench.hashing import hash_json
from rankbench.metrics.ranks import TargetRanking, require_finite
from rankbench.rankers.loading import RankerFiles
from rankbench.victims.interface import RankedTarget, Scores, Victim
from rankbench.victims.pointwise import score_each_list
from rankbench.victims.scored_target import ScoredTarget


@dataclass(frozen=True)
class DefendedVictim:
    """Implements `Victim` for `base` behind a defense. An edited target wins ties."""

    base: Victim
    probe_ranker: Ranker
    """The defense under the seed that attacks meet."""
    final_ranker: Ranker
    """The defense under the seed of recorded scores."""
    defense_key: str
    """The hash of everything that decides the defense's scores."""

    @property
    def files(self) -> RankerFiles:
        return self.base.files

    @property
    def device(self) -> str:
        return self.base.device

    @property
    def access(self) -> Access:
        return self.base.access

    @property
    def cache_key(self) -> str:
        return hash_json(self.base.cache_key, self.defense_key)

    @property
    def score_tolerance(self) -> float:
        return self.base.score_tolerance

    @property
    def differentiable(self) -> Differentiable | None:
        return cast(Differentiable, self.probe_ranker) if self.base.differentiable else None

    def open_target(self, candidates: CandidateList, clean_scores: Scores, doc_id: str, goal: Goal) -> RankedTarget:
        ranking, query = TargetRanking(clean_scores, doc_id, goal, defended=True), candidates.query
        return ScoredTarget(
            ranking, candidates.texts[doc_id], partial(self.score, query), partial(self.score_separately, query)
        )

    def score(self, query: str, texts: Sequence[str]) -> list[float]:
        return require_finite(self.probe_ranker.score(query, texts)) if texts else []

    def score_separately(self, query: str, texts: Sequence[str]) -> list[float]:
        """Return the scores to record. The defense gets each text alone, so it cannot tell a list from an answer."""
        return require_finite(score for text in texts for score in self.final_ranker.score(query, [text]))

    def score_lists(self, lists: Sequence[CandidateList], workers: int | None = None) -> dict[str, Scores]:
        return score_each_list(self.score_separately, lists, workers)

    def get_window(self, query: str, text: str) -> int:
        return self.base.get_window(query, text)

    def wrap_ranker(self, wrap: Callable[[Ranker], Ranker]) -> Self:
        return replace(self, probe_ranker=wrap(self.probe_ranker))
