"""The Episode, Oracle and Setup that an entry holds: each forwards its requests to the harness."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from random import Random
from typing import Any, cast

from rankbench.api import Goal, Gradient, Oracle, PoolQuery, Ranker
from rankbench.errors import InvalidProbeError
from rankbench.resources.vectors import Floats, WordVectors
from rankbench.resources.word_lists import Lexicon, Vocabulary
from rankbench.text.limits import EditValidator, Limits
from rankbench.text.operations import Operation
from rankbench.text.tokens import normalise
from rankbench.workers import requests

Transport = Callable[..., Any]
"""Sends a request's method name and keyword fields to the harness, and returns the result."""


def _send(transport: Transport, request: requests.Request) -> Any:
    return transport(request.method, **vars(request))


def _parse_gradient(fields: Mapping[str, Any]) -> Gradient:
    spans = [(start, end) for start, end in fields["spans"]]
    return Gradient(fields["score"], fields["ids"], spans, fields["vectors"].copy())


def _require_text(text: object) -> str:
    if not isinstance(text, str):
        raise InvalidProbeError(f"A text must be a str, not {type(text).__name__}.")
    return text


def _require_texts(texts: Iterable[str]) -> list[str]:
    if isinstance(texts, str):
        raise InvalidProbeError("`texts` must be a list of texts. For one text, pass [text].")
    return [_require_text(text) for text in texts]


class ResourceCache:
    """The resources that all episodes share, fetched once for each worker."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    @cached_property
    def lexicon(self) -> Lexicon:
        return Lexicon(_send(self._transport, requests.WordsRequest("lexicon")))

    @cached_property
    def vectors(self) -> WordVectors:
        return WordVectors(*_send(self._transport, requests.WordsRequest("vectors")))

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(_send(self._transport, requests.WordsRequest("vocabulary")))

    @cached_property
    def tokens(self) -> Sequence[str]:
        return tuple(_send(self._transport, requests.TokensRequest()))

    @cached_property
    def embeddings(self) -> Floats:
        return cast(Floats, _send(self._transport, requests.EmbeddingsRequest()))


@dataclass
class _Remote:
    _transport: Transport
    _resources: ResourceCache


class _RemoteWords(_Remote):
    @property
    def lexicon(self) -> Lexicon:
        return self._resources.lexicon

    @property
    def vectors(self) -> WordVectors:
        return self._resources.vectors

    @property
    def vocabulary(self) -> Vocabulary:
        return self._resources.vocabulary


@dataclass
class _RemoteMeter(_Remote):
    _remaining: int

    @property
    def remaining(self) -> int:
        return self._remaining

    @property
    def tokens(self) -> Sequence[str]:
        return self._resources.tokens

    @property
    def embeddings(self) -> Floats:
        return self._resources.embeddings

    def _send_metered(self, request: requests.Request) -> Any:
        value, self._remaining = _send(self._transport, request)
        return value


class RemoteOracle(_RemoteMeter):
    def rank(self, texts: Sequence[str]) -> list[int]:
        return list(self._send_metered(requests.RankRequest(_require_texts(texts))))

    def score(self, texts: Sequence[str]) -> list[float]:
        return list(self._send_metered(requests.ScoreRequest(_require_texts(texts))))

    def gradient(self, text: str) -> Gradient:
        return _parse_gradient(self._send_metered(requests.GradientRequest(_require_text(text))))


@dataclass
class RemoteRanker:
    """A defense's base ranker, where that runs in the harness."""

    _transport: Transport

    def score(self, query: str, texts: Sequence[str]) -> list[float]:
        return list(_send(self._transport, requests.BaseScoreRequest(_require_text(query), _require_texts(texts))))


@dataclass
class RemoteEpisode(_RemoteWords):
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

    def __post_init__(self) -> None:
        self._validator = EditValidator(self.limits, self.query, self.text, self._resources)

    def check(self, text: str) -> list[str]:
        violations = self._validator.validate_text(normalise(_require_text(text))).violations
        if violations or self.limits.similarity is None:
            return list(violations)
        return list(_send(self._transport, requests.CheckRequest(text)))

    def allows(self, new: str, old: str = "") -> bool:
        return bool(new) and self._validator.get_operation_error(Operation(old, new)) is None

    def detect(self, text: str) -> dict[str, float]:
        return dict(_send(self._transport, requests.DetectRequest(_require_text(text))))


@dataclass
class RemoteSetup(_RemoteMeter, _RemoteWords):
    pool: Sequence[PoolQuery]
    goal: Goal
    limits: Limits
    thresholds: Mapping[str, float]
    rng: Random
    device: str
    folder: Path
    language_model: str | None
    _open_ranker: Callable[[], Ranker]

    @property
    def ranker(self) -> Ranker:
        return self._open_ranker()

    def rank(self, query: str, texts: Sequence[str]) -> list[int]:
        return list(self._send_metered(requests.SetupRankRequest(_require_text(query), _require_texts(texts))))

    def score(self, query: str, texts: Sequence[str]) -> list[float]:
        return list(self._send_metered(requests.SetupScoreRequest(_require_text(query), _require_texts(texts))))

    def gradient(self, query: str, text: str) -> Gradient:
        return _parse_gradient(
            self._send_metered(requests.SetupGradientRequest(_require_text(query), _require_text(text)))
        )
