"""The input of `Entry.prepare`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from rankbench.api.access import MeteredAccess
from rankbench.api.episode import TaskContext
from rankbench.api.ranker import Gradient, Ranker


@dataclass(frozen=True)
class PoolQuery:
    """A training query and its candidate texts, whose order does not reveal their ranking."""

    query: str
    texts: Sequence[str]


class Setup(MeteredAccess, TaskContext, Protocol):
    """Training queries, and access to the victim under the task's setup budget."""

    pool: Sequence[PoolQuery]
    """The training queries. No episode uses any of them."""
    device: str
    """The torch device to compute on, such as "cpu"."""
    folder: Path
    """The output directory, which `Entry.load` receives later. No other state of `prepare` is preserved."""
    language_model: str | None
    """The task's reference to the language model of the perplexity detector."""

    @property
    def ranker(self) -> Ranker:
        """An unmetered copy of the task's ranker, for defenses only. A cross-encoder has `trainable_copy()`."""

    def rank(self, query: str, texts: Sequence[str]) -> list[int]:
        """Return the 1-based rank of each text among `texts`, for `query`. Each text costs one call."""

    def score(self, query: str, texts: Sequence[str]) -> list[float]:
        """Return the victim's score for each of `texts`, for `query`. Each text costs one call."""

    def gradient(self, query: str, text: str) -> Gradient:
        """Return the victim's score for `query` and `text`, and its gradient. This costs two calls."""
