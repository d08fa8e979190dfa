"""The base class of defenses."""

from random import Random

from rankbench.api.entry import Entry
from rankbench.api.ranker import Differentiable, Gradient, Ranker
from rankbench.errors import RankbenchError
from rankbench.hashing import hash_json

BLOCKED = -1e30
"""The score with which a defense rejects a text. The text ranks last."""


class Defense(Entry):
    """Scores texts so that attacks gain less. A score may depend only on the query, the text and `seed`."""

    seed: int
    """The random seed, which the harness sets."""

    def score(self, ranker: Ranker, query: str, texts: list[str]) -> list[float]:
        """Return the defended score of each of `texts` for `query`. `ranker` is the task's undefended ranker."""
        raise NotImplementedError

    def model(self, ranker: Ranker) -> Differentiable:
        """Return the model that computes the scores: `self.loaded` if it is differentiable, otherwise `ranker`."""
        for candidate in (self.loaded, ranker):
            if isinstance(candidate, Differentiable):
                return candidate
        raise RankbenchError("This ranker has no gradients.")

    def gradient(self, ranker: Ranker, query: str, text: str) -> Gradient:
        """Return the gradient that a white-box attack receives. The default is the gradient of `self.model(ranker)`."""
        return self.model(ranker).gradient(query, text)

    def rng(self, query: str, text: str) -> Random:
        """Return a random number generator that depends only on `query`, `text` and `self.seed`."""
        return Random(hash_json(self.seed, query, text))
