"""The input of an attack: one target document, the task's rules, and an oracle for the victim."""

from collections.abc import Mapping, Sequence
from random import Random
from typing import Literal, Protocol

from rankbench.api.access import MeteredAccess
from rankbench.api.ranker import Gradient
from rankbench.resources.vectors import WordVectors
from rankbench.resources.word_lists import Lexicon, Vocabulary
from rankbench.text.limits import Limits

Goal = Literal["promote", "demote"]


class TaskContext(Protocol):
    """The members that `Episode` and `Setup` share. Each word resource is loaded on first use."""

    goal: Goal
    """Whether the target must move up ("promote") or down ("demote") the ranking."""
    limits: Limits
    """The constraints on the edits of an answer."""
    thresholds: Mapping[str, float]
    """The score above which a detector flags a text, by detector name."""
    rng: Random
    """A seeded random number generator."""

    @property
    def lexicon(self) -> Lexicon:
        """The task's synonyms: `lexicon[word]` is a tuple."""

    @property
    def vectors(self) -> WordVectors:
        """The task's word vectors: `vectors[word]` is an array."""

    @property
    def vocabulary(self) -> Vocabulary:
        """The words that an edit may add, besides the query's, if `limits.words` is "vocabulary"."""


class Oracle(MeteredAccess, Protocol):
    """Metered access to the victim, for the query of one episode."""

    def rank(self, texts: Sequence[str]) -> list[int]:
        """Return the 1-based rank that the target would have with each of `texts`. Each text costs one call."""

    def score(self, texts: Sequence[str]) -> list[float]:
        """Return the victim's score for each of `texts`. Each text costs one call."""

    def gradient(self, text: str) -> Gradient:
        """Return the victim's score for `text`, and its gradient. This costs two calls."""


class Episode(TaskContext, Protocol):
    """One query, its ranked list, and the target document to move. Only `oracle` costs calls."""

    query: str
    text: str
    """The text of the target document."""
    rank: int
    """The target's 1-based rank before any edit."""
    rivals: Sequence[str]
    """The other texts of the list in rank order, or shuffled if the attack's access is "none"."""
    window: int
    """The number of leading characters of `text` that the victim reads."""
    stealth: bool
    """Whether the task ranks attacks by undetected gain, where a flagged answer has gain 0."""
    oracle: Oracle

    def check(self, text: str) -> list[str]:
        """Return a message for each limit that `text` violates. The list is empty if `text` is a legal answer."""

    def allows(self, new: str, old: str = "") -> bool:
        """Return whether the token `new` may replace the token `old`, or be inserted if `old` is empty."""

    def detect(self, text: str) -> dict[str, float]:
        """Return the score of `text` by detector name, for comparison with `thresholds`."""
