"""A target whose rank follows from its new score among the stored scores of its rivals."""

from collections.abc import Callable, Sequence

from rankbench.hashing import hash_text
from rankbench.metrics.ranks import TargetRanking
from rankbench.victims.interface import Placement

type ScoreFunction = Callable[[Sequence[str]], list[float]]


class ScoredTarget:
    """The `RankedTarget` of a victim that scores each text by itself."""

    def __init__(
        self, ranking: TargetRanking, original_text: str, score_probes: ScoreFunction, score_answers: ScoreFunction
    ) -> None:
        self.clean = Placement(ranking.rank, ranking.score)
        self.rival_ids: Sequence[str] = ranking.rivals
        self._ranking = ranking
        self._original_text = original_text
        self._score_probes = score_probes
        self._score_answers = score_answers
        # The last digits of a score depend on its batch, so a cache shared between episodes would couple them.
        self._probe_scores = {hash_text(original_text): ranking.score}

    def probe(self, texts: Sequence[str]) -> list[Placement]:
        keys = [hash_text(text) for text in texts]
        unscored = {key: text for key, text in zip(keys, texts, strict=True) if key not in self._probe_scores}
        self._probe_scores.update(zip(unscored, self._score_probes(list(unscored.values())), strict=True))
        return [self._locate(text, self._probe_scores[key]) for key, text in zip(keys, texts, strict=True)]

    def evaluate(self, text: str) -> Placement:
        return self.clean if text == self._original_text else self._locate(text, self._score_answers([text])[0])

    def get_rank(self, text: str, score: float) -> int:
        return self._ranking.get_rank(score, edited=text != self._original_text)

    def get_order(self, rank: int) -> list[str]:
        return self._ranking.get_order(rank)

    def _locate(self, text: str, score: float) -> Placement:
        return Placement(self.get_rank(text, score), score)
