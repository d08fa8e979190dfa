"""A defense and its base ranker, as one plain ranker. Workers host it, and `load_defense` returns it."""

from collections.abc import Sequence, Sized
from copy import copy
from dataclasses import replace
from math import isfinite
from typing import Any

from rankbench.api import Defense, Differentiable, Gradient, Ranker
from rankbench.errors import RankbenchError
from rankbench.rankers.python_file import parse_scores
from rankbench.text.tokens import normalise


class DefendedRanker:
    def __init__(self, defense: type[Defense], ranker: Ranker, seed: int) -> None:
        self._defense = defense
        self._ranker = ranker
        self._seed = seed

    def score(self, query: str, texts: Sequence[str]) -> list[float]:
        if not texts:
            return []
        output = self._create_instance().score(self._ranker, normalise(query), [normalise(text) for text in texts])
        scores = parse_scores(output, len(texts))
        if not all(map(isfinite, scores)):
            raise RankbenchError("score() returned a score that is not finite. To reject a text, return BLOCKED.")
        return scores

    def gradient(self, query: str, text: str) -> Gradient:
        """Return the defense's gradient with the defended score, whichever model the gradient is of."""
        gradient = self._create_instance().gradient(self._ranker, normalise(query), normalise(text))
        return replace(gradient, score=self.score(query, [text])[0])

    def model(self) -> Differentiable:
        return self._create_instance().model(self._ranker)

    def _create_instance(self) -> Defense:
        defense = self._defense()
        defense.seed = self._seed
        return defense


class ForwardPassCounter:
    """Counts the (query, text) pairs that go through rankers."""

    def __init__(self) -> None:
        self.pair_count = 0

    def wrap_ranker(self, candidate: Any) -> Any:
        """Return a shallow copy of a ranker that counts its pairs. Any other object is returned unchanged."""
        if not (callable(getattr(candidate, "score", None)) and isinstance(getattr(candidate, "__dict__", None), dict)):
            return candidate

        def score(*args: Any, **kwargs: Any) -> Any:
            scores = candidate.score(*args, **kwargs)
            self.pair_count += len(scores) if isinstance(scores, Sized) else 1
            return scores

        wrapper = copy(candidate)
        vars(wrapper)["score"] = score
        return wrapper
