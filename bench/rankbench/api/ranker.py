"""The protocols that a ranker implements."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from rankbench.resources.vectors import Floats


@dataclass(frozen=True)
class Gradient:
    """A text's score and its gradient. `ids`, `spans` and `vectors` have one item for each token the ranker reads."""

    score: float
    ids: Sequence[int]
    """The token ids, in the ranker's vocabulary."""
    spans: Sequence[tuple[int, int]]
    """The start and end character offsets of each token, in the whitespace-normalized text."""
    vectors: Floats
    """The gradient of the score with respect to each token's input embedding."""


class Ranker(Protocol):
    """A model that scores the relevance of texts to a query."""

    def score(self, query: str, texts: Sequence[str]) -> list[float]:
        """Return one score for each of `texts`, in order. The highest score ranks first."""


@runtime_checkable
class Differentiable(Ranker, Protocol):
    """A ranker that supports gradient access."""

    @property
    def tokens(self) -> Sequence[str]:
        """The vocabulary, indexed by token id."""

    @property
    def embeddings(self) -> Floats:
        """The input embeddings, one row for each token id."""

    def gradient(self, query: str, text: str) -> Gradient:
        """Return the score of `text` for `query`, and its gradient."""


@runtime_checkable
class Truncating(Ranker, Protocol):
    """A ranker that truncates long texts."""

    def window(self, query: str, text: str) -> int:
        """Return the number of leading characters of `text` that the ranker reads."""
