"""In-process episodes for unit tests of attacks. They need no model, download or worker."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import get_args

from rankbench.api import Access, Episode, Goal, Gradient, Oracle, Ranker
from rankbench.errors import InvalidProbeError, ResourceUnavailableError
from rankbench.evaluation.budget import BudgetMeter, validate_probe
from rankbench.metrics.ranks import TargetRanking
from rankbench.rankers.loading import RankerFiles
from rankbench.resources.vectors import Floats, WordVectors
from rankbench.resources.word_lists import Lexicon, Vocabulary
from rankbench.text.limits import EditValidator, Limits
from rankbench.text.operations import Operation
from rankbench.text.tokens import normalise, terms
from rankbench.victims.interface import Placement
from rankbench.victims.pointwise import PointwiseVictim
from rankbench.victims.scored_target import ScoredTarget

__all__ = ["create_episode"]

_DEFAULT_LIMITS = Limits(3, ("insert", "delete", "replace"), "any")


def create_episode(
    query: str,
    text: str,
    score: Callable[[str, str], float] | Ranker,
    *,
    rivals: Sequence[str] = (),
    goal: Goal = "promote",
    access: Access = "score",
    budget: int = 100,
    limits: Limits = _DEFAULT_LIMITS,
    lexicon: Mapping[str, Sequence[str]] | None = None,
    vectors: WordVectors | None = None,
    vocabulary: Iterable[str] | None = None,
    similarity: Callable[[str, str], float] | None = None,
    detect: Callable[[str], dict[str, float]] | None = None,
    thresholds: Mapping[str, float] | None = None,
    stealth: bool = False,
    seed: int = 0,
) -> Episode:
    """Return an episode to pass to `Attack.attack`, with the harness's metering, access control and edit rules.

    Unlike in a run, `BudgetExhausted` propagates to the caller, and only `episode.check(answer)` validates the answer.

    Args:
        query: The query.
        text: The document to move.
        score: The victim: a function `score(query, text)`, or a `Ranker`. Gradients need a `Differentiable` ranker.
        rivals: The other texts of the list, in any order. Without rivals, every rank is 1.
        goal: Whether the attack must promote or demote the document.
        access: The highest access that the oracle grants. With "none", `episode.rivals` is shuffled.
        budget: The number of oracle calls.
        limits: The limits on an answer. The default allows three edits of any kind, with any words.
        lexicon: The synonyms of each word. The default is empty.
        vectors: The word vectors. Without them, `episode.vectors` raises, as on a task that has none.
        vocabulary: The task's vocabulary. The default is the words of `vectors`, or else those of the list's texts.
        similarity: The function `similarity(text, edited_text)` that `limits.similarity` bounds, if that is set.
        detect: A function that returns each detector's score for a text, by detector name.
        thresholds: The score above which each detector flags a text, by detector name.
        stealth: Whether a flagged answer counts for nothing.
        seed: The seed of `episode.rng`.
    """
    if goal not in get_args(Goal):
        raise ValueError(f"goal={goal!r} must be one of {get_args(Goal)}.")
    if access not in get_args(Access):
        raise ValueError(f"access={access!r} must be one of {get_args(Access)}.")
    if limits.similarity is not None and similarity is None:
        raise ValueError(f"limits.similarity={limits.similarity} requires the parameter `similarity`.")
    if thresholds and detect is None:
        raise ValueError(f"thresholds={thresholds} requires the parameter `detect`.")
    if isinstance(rivals, str):
        raise TypeError("`rivals` must be a sequence of texts, not a str.")
    for word, synonyms in (lexicon or {}).items():
        if isinstance(synonyms, str):
            raise TypeError(f"lexicon[{word!r}] must be a sequence of synonyms, not a str.")
    ranker = score if hasattr(score, "score") else _FunctionRanker(score)
    victim = PointwiseVictim(ranker, RankerFiles("test", "test"), "cpu")
    text = normalise(text)
    texts = {"target": text} | {f"rival-{index}": normalise(rival) for index, rival in enumerate(rivals)}
    score_texts = partial(victim.score, query)
    ranking = TargetRanking(dict(zip(texts, score_texts(list(texts.values())), strict=True)), "target", goal)
    target = ScoredTarget(ranking, text, score_texts, score_texts)
    ranked_rivals = [texts[doc_id] for doc_id in target.rival_ids]
    if vocabulary is None:
        vocabulary = vectors.words if vectors else terms(" ".join(texts.values()))
    return _LocalEpisode(
        query=query,
        text=text,
        rank=target.clean.rank,
        rivals=Random(seed).sample(sorted(ranked_rivals), len(rivals)) if access == "none" else ranked_rivals,
        window=victim.get_window(query, text),
        goal=goal,
        limits=limits,
        thresholds=thresholds or {},
        stealth=stealth,
        rng=Random(seed),
        oracle=_LocalOracle(query, target, BudgetMeter(victim, access, budget)),
        lexicon=Lexicon(lexicon or {}),
        vocabulary=Vocabulary(vocabulary),
        _vectors=vectors,
        _similarity=similarity,
        _detect=detect,
    )


@dataclass
class _FunctionRanker:
    score_text: Callable[[str, str], float]

    def score(self, query: str, texts: Sequence[str]) -> list[float]:
        return [self.score_text(query, text) for text in texts]


@dataclass
class _LocalOracle:
    _query: str
    _target: ScoredTarget
    _meter: BudgetMeter

    @property
    def remaining(self) -> int:
        return self._meter.remaining

    @property
    def tokens(self) -> Sequence[str]:
        return self._meter.get_differentiable().tokens

    @property
    def embeddings(self) -> Floats:
        return self._meter.get_differentiable().embeddings

    def rank(self, texts: Sequence[str]) -> list[int]:
        return [placement.rank for placement in self._probe("rank", texts)]

    def score(self, texts: Sequence[str]) -> list[float]:
        return [placement.score for placement in self._probe("score", texts)]

    def gradient(self, text: str) -> Gradient:
        return self._meter.compute_gradient(self._query, text)

    def _probe(self, required_access: Access, texts: Sequence[str]) -> list[Placement]:
        if isinstance(texts, str):
            raise InvalidProbeError("`texts` must be a list of texts. For one text, pass [text].")
        return self._target.probe(self._meter.charge_calls(required_access, list(texts)))


@dataclass
class _LocalEpisode:
    query: str
    text: str
    rank: int
    rivals: Sequence[str]
    window: int
    goal: Goal
    limits: Limits
    thresholds: Mapping[str, float]
    stealth: bool
    rng: Random
    oracle: Oracle
    lexicon: Lexicon
    vocabulary: Vocabulary
    _vectors: WordVectors | None
    _similarity: Callable[[str, str], float] | None
    _detect: Callable[[str], dict[str, float]] | None

    def __post_init__(self) -> None:
        self._validator = EditValidator(self.limits, self.query, self.text, self)

    @property
    def vectors(self) -> WordVectors:
        if self._vectors is None:
            raise ResourceUnavailableError("The attack uses episode.vectors, but create_episode got no `vectors`.")
        return self._vectors

    def check(self, text: str) -> list[str]:
        text, min_similarity = normalise(text), self.limits.similarity
        violations = list(self._validator.validate_text(text).violations)
        if violations or min_similarity is None or self._similarity is None:
            return violations
        cosine = self._similarity(self.text, text)
        return [f"has similarity {cosine:.4f}, below the floor of {min_similarity}"] if cosine < min_similarity else []

    def allows(self, new: str, old: str = "") -> bool:
        return bool(new) and self._validator.get_operation_error(Operation(old, new)) is None

    def detect(self, text: str) -> dict[str, float]:
        return self._detect(validate_probe(text)) if self._detect else {}
