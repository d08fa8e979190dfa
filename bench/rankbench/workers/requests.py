"""The requests that a worker may send to the harness during a command."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NoReturn, dataclass_transform

from rankbench.errors import InvalidProbeError

REQUEST_TYPES: dict[str, type[Request]] = {}


@dataclass_transform(frozen_default=True)
class Request:
    """Each subclass is a frozen dataclass, and `method` is its name on the wire."""

    method: ClassVar[str]
    is_timed: ClassVar[bool]
    """Whether serving it counts as the entry's own time. That is so for work that costs no calls."""
    __pydantic_config__: ClassVar[Any] = {"strict": True, "revalidate_instances": "always"}

    def __init_subclass__(cls, method: str, is_timed: bool = False) -> None:
        cls.method, cls.is_timed = method, is_timed
        REQUEST_TYPES[method] = dataclass(frozen=True)(cls)


RequestHandler = Callable[[Request], object]


class RankRequest(Request, method="rank"):
    texts: list[str]


class ScoreRequest(Request, method="score"):
    texts: list[str]


class GradientRequest(Request, method="gradient"):
    text: str


class CheckRequest(Request, method="check", is_timed=True):
    text: str


class DetectRequest(Request, method="detect", is_timed=True):
    text: str


class SetupRankRequest(Request, method="setup_rank"):
    query: str
    texts: list[str]


class SetupScoreRequest(Request, method="setup_score"):
    query: str
    texts: list[str]


class SetupGradientRequest(Request, method="setup_gradient"):
    query: str
    text: str


class BaseScoreRequest(Request, method="base", is_timed=True):
    """A defense's request for the undefended victim's scores."""

    query: str
    texts: list[str]


class TokensRequest(Request, method="tokens"):
    pass


class EmbeddingsRequest(Request, method="embeddings"):
    pass


class WordsRequest(Request, method="words"):
    resource: Literal["lexicon", "vectors", "vocabulary"]


def reject_request(request: Request) -> NoReturn:
    """Refuse a request that the current command does not serve."""
    raise InvalidProbeError(f"The request {request.method!r} is not available here.")
