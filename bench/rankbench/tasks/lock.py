"""A task's lock file: ids, hashes, clean rankings and detector thresholds. It contains no text of a data set."""

from collections.abc import Iterable
from typing import Literal

from rankbench.data.candidates import CandidateList
from rankbench.detectors.calibration import OFFICIAL_FALSE_POSITIVE_RATE
from rankbench.hashing import hash_json
from rankbench.schema import Schema
from rankbench.tasks.config import TaskConfig
from rankbench.tasks.implicit_settings import remove_implicit_settings

Thresholds = dict[float, dict[str, float]]
"""Detector thresholds by false-positive rate, then by detector name."""


class LockedList(Schema):
    sha256: str
    """The hash of the query, the documents and the grades."""
    order: tuple[str, ...]
    targets: tuple[str, ...]


class Lock(Schema):
    format: Literal[1]
    definition: str
    """The `hash_config` value of the configuration that was locked."""
    files: dict[str, str]
    """The hashes of the word files and local models, and the commit of each hub model that is named without one."""
    pool: str
    thresholds: Thresholds
    lists: dict[str, LockedList]

    @property
    def digest(self) -> str:
        """The task's identity. It excludes the order and the thresholds, which depend on floating-point results."""
        lists = {query_id: [locked.sha256, sorted(locked.targets)] for query_id, locked in self.lists.items()}
        return hash_json(self.definition, self.files, self.pool, lists)

    @property
    def targets(self) -> list[tuple[str, str]]:
        """The (query id, document id) pair of each target."""
        return [(query_id, doc_id) for query_id, locked in self.lists.items() for doc_id in locked.targets]

    @property
    def official_thresholds(self) -> dict[str, float]:
        return self.thresholds.get(OFFICIAL_FALSE_POSITIVE_RATE, {})

    def to_text(self) -> str:
        """Return the lock as JSON with one line for each list, which keeps diffs readable."""
        return self.model_dump_json().replace(']},"', ']},\n"').replace('"lists":{', '\n"lists":{\n') + "\n"


def hash_config(config: TaskConfig) -> str:
    """Return the hash of every setting but the description, whether the task states it or relies on a default."""
    return hash_json(remove_implicit_settings(config.model_dump(mode="json", exclude={"description"})))


def hash_pool(pool: Iterable[CandidateList]) -> str:
    return hash_json([candidates.digest for candidates in pool])
