"""The commands that the harness sends to a worker."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, dataclass_transform

from rankbench.api import Access, Goal, PoolQuery
from rankbench.text.limits import Limits
from rankbench.workers.protocol import Message

_COMMAND_TYPES: dict[str, type[Command]] = {}


@dataclass_transform(frozen_default=True)
class Command:
    """Each subclass is a frozen dataclass, and `method` is its name on the wire."""

    method: ClassVar[str]

    def __init_subclass__(cls, method: str) -> None:
        cls.method = method
        _COMMAND_TYPES[method] = dataclass(frozen=True)(cls)


class TrackInputs(Command, method="track_inputs"):
    """Report the files that the entry opens from now on."""

    ignored_paths: Sequence[str]


class OpenEntry(Command, method="open"):
    """Import the entry, and return what it declares. The fields are those of `EntrySource` and `EntryFiles`."""

    path: str
    alias: str
    sources: Mapping[str, str]
    is_package: bool
    siblings: Sequence[str]
    selector: str | None
    settings: Mapping[str, Any]
    max_access: Access


class GetObjection(Command, method="objection"):
    """Return why the attack is not compatible with a task, or None."""

    goal: Goal
    limits: Limits


class Prepare(Command, method="prepare"):
    """Run the entry's `prepare`. Only a defense gets `ranker_files`."""

    pool: Sequence[PoolQuery]
    goal: Goal
    limits: Limits
    thresholds: Mapping[str, float]
    language_model: str | None
    ranker_files: Message | None
    seed: int
    budget: int
    device: str
    directory: str


class Load(Command, method="load"):
    """Run the entry's `load`. Only a defense gets `ranker_files`."""

    directory: str
    device: str
    seed: int
    ranker_files: Message | None


class RunAttack(Command, method="attack"):
    """Run one episode. Return the answer, or None if the budget ran out and the best probe is the answer."""

    query: str
    text: str
    rank: int
    rivals: Sequence[str]
    window: int
    goal: Goal
    limits: Limits
    thresholds: Mapping[str, float]
    stealth: bool
    budget: int
    seed: int


class ScoreTexts(Command, method="score"):
    """Return the defense's scores, and the number of pairs that it passed through a ranker."""

    query: str
    texts: Sequence[str]
    seed: int


class ComputeGradient(Command, method="gradient"):
    """Return the defense's score, token ids, spans and gradient vectors."""

    query: str
    text: str
    seed: int


class GetEmbeddings(Command, method="model"):
    """Return the tokens and input embeddings of the defense's model."""


def parse_command(message: Message) -> Command:
    """Return the command in `message`. Only its field names are checked, since the harness is trusted."""
    params = dict(message["params"])
    if limits := params.get("limits"):
        params["limits"] = Limits(**limits | {"kinds": tuple(limits["kinds"])})
    if "pool" in params:
        params["pool"] = [PoolQuery(**fields) for fields in params["pool"]]
    return _COMMAND_TYPES[message["method"]](**params)
