"""The victim: the system under attack, which answers where a target ranks with a given text."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, Self

from rankbench.api import Access, Differentiable, Goal, Ranker
from rankbench.data.candidates import CandidateList
from rankbench.rankers.loading import RankerFiles

type Scores = dict[str, float]
"""The scores of one list, by document id."""

type ScoredText = tuple[str, str, float]
"""A query, a text and its score."""


class Placement(NamedTuple):
    """Where a text puts the target in its list."""

    rank: int
    score: float


class RankedTarget(Protocol):
    """One target in its clean list."""

    clean: Placement
    rival_ids: Sequence[str]
    """The list's other documents, best first."""

    def probe(self, texts: Sequence[str]) -> list[Placement]:
        """Return the target's placement with each text, as an attack sees it."""

    def evaluate(self, text: str) -> Placement:
        """Return the target's placement with `text`, as a result records it."""

    def get_rank(self, text: str, score: float) -> int:
        """Return the target's rank with `text`, given that text's stored score."""

    def get_order(self, rank: int) -> list[str]:
        """Return the list's document ids with the target at `rank`."""


class Victim(Protocol):
    """A ranker, possibly behind a defense."""

    @property
    def files(self) -> RankerFiles:
        """The files of the undefended ranker."""

    @property
    def device(self) -> str: ...

    @property
    def access(self) -> Access:
        """The highest access that it can give to an attack."""

    @property
    def cache_key(self) -> str:
        """Equal keys mean equal scores, except that a Python file may call a service that no hash covers."""

    @property
    def score_tolerance(self) -> float:
        """The most by which two undefended scores of one text differ."""

    @property
    def differentiable(self) -> Differentiable | None:
        """The source of gradients, if `access` is "gradient"."""

    def open_target(self, candidates: CandidateList, clean_scores: Scores, doc_id: str, goal: Goal) -> RankedTarget:
        """Return the document `doc_id` as a target. `goal` decides which way a tie goes."""

    def score(self, query: str, texts: Sequence[str]) -> list[float]:
        """Return the scores that an attack sees."""

    def score_lists(self, lists: Sequence[CandidateList], workers: int | None = None) -> dict[str, Scores]:
        """Return the recorded scores of each list, by query id."""

    def get_window(self, query: str, text: str) -> int:
        """Return how many characters of `text` the victim reads."""

    def wrap_ranker(self, wrap: Callable[[Ranker], Ranker]) -> Self:
        """Return a copy whose `score` calls `wrap(ranker)` in place of its ranker."""
