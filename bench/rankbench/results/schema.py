"""The schema of a result file: a `Header` line, followed by `EpisodeRecord` lines. Field names are stored keys."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Literal, Self

import numpy as np
from pydantic import Field, JsonValue, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from rankbench.api import Access
from rankbench.detectors.calibration import OFFICIAL_FALSE_POSITIVE_RATE
from rankbench.errors import RankbenchError
from rankbench.hashing import derive_seed, hash_json
from rankbench.rankers.layout import InputLayout
from rankbench.schema import Schema
from rankbench.tasks.config import Overrides, TaskConfig
from rankbench.tasks.lock import Thresholds
from rankbench.tasks.victim_check import VictimCheck
from rankbench.text.edits import Edit

Status = Literal["ok", "illegal", "error", "timeout"]

REPLAY = "replay"
"""The name of the suite attack that replays the answers of its family's search against the undefended ranker."""


class TaskRecord(Schema):
    name: str
    digest: str
    source: str
    """A built-in task's name, or the task directory as the user specified it."""
    definition: TaskConfig


class EntryRecord(Schema):
    name: str = Field(pattern=r"^\w[\w.+-]*$", max_length=80)
    kind: Literal["attack", "defense"]
    file: str
    sha256: str
    description: str
    access: Access
    models: tuple[str, ...]
    parameters: dict[str, JsonValue]
    shipped: str | None = None
    """The hash of the entry's `prepared` or `assets` directory, if it has one."""
    inputs: str | None = None
    """The hash of the other modules, packages and files that the entry had read when its first episode ended."""


class VictimRecord(Schema):
    name: str
    revision: str
    state: str | None = None
    """For a Python file: the hash of the sibling modules that it imports."""
    layout: InputLayout = InputLayout()
    description: str | None = None
    """For a model: a description of its input format."""


class VictimScores(Schema):
    """A Python victim's scores for fixed texts, by query. They identify the service that it may call."""

    scores: dict[str, list[float]]
    error: NonNegativeFloat
    """The absolute tolerance of the scores."""

    def matches(self, other: VictimScores) -> bool:
        """Return whether the queries that both have have equal scores, within the larger tolerance."""
        tolerance = max(self.error, other.error)
        pairs = [(scores, other.scores[query]) for query, scores in self.scores.items() if query in other.scores]
        return all(len(left) == len(right) and np.allclose(left, right, 0, tolerance) for left, right in pairs)


class DefenseSeeds(Schema):
    """The random seeds of a run with a defense."""

    probes: int
    """The defense's seed while attacks query it."""
    final: int
    """The defense's seed for the recorded scores."""
    edits: str
    """The seed of the benign edits for `Quality.edited_ndcg_at_10`."""

    @classmethod
    def derive(cls, seed: int) -> Self:
        return cls(probes=derive_seed(seed, "probes"), final=derive_seed(seed, "final"), edits=hash_json(seed, "edits"))


class SuiteAttackRecord(Schema):
    """One attack of a defense's suite."""

    family: str
    attack: str
    access: Access
    sha256: str


class Quality(Schema):
    ndcg_at_10: float
    rr_at_10: float
    edited_ndcg_at_10: float
    """nDCG@10 after one benign edit to half of the documents of each list."""


class Utility(Schema):
    judged: bool
    defended: Quality
    undefended: Quality
    relevant_blocked: float


class Cost(Schema):
    passes: float
    """The number of ranker forward passes for each query-text pair."""
    seconds: float
    """The time to score a list of 100 texts."""
    undefended_seconds: float


class DefenseProfile(Schema):
    """The measurements of a defense that do not depend on attacks."""

    utility: Utility
    cost: Cost
    suspicions: tuple[str, ...]
    """The warnings of the gradient masking checks."""


class RunConfig(Schema):
    """The configuration of a run. A run resumes a result file only if their `identity` is equal."""

    format: Literal[2]
    task: TaskRecord
    overrides: Overrides
    entry: EntryRecord
    victim: VictimRecord
    seed: int
    device: str
    sandbox: bool = False
    defense: EntryRecord | None = None
    """For an attack: the defense that wraps the victim, if any."""
    suite: tuple[SuiteAttackRecord, ...] = ()
    """For a defense: the attacks that it is evaluated against."""
    roster: tuple[tuple[str, str], ...] | None = None
    """For a transfer run: the (query_id, doc_id) targets of the transferred answers."""
    code: str | None
    """The hash of the rankbench code that determines results. Format 1 did not record it."""
    versions: dict[str, str]
    model_revisions: str | None = None
    """The hash of the revisions of the models that the task and the entries do not pin."""

    @property
    def active_defense(self) -> EntryRecord | None:
        """The entry if it is a defense, otherwise the defense that the attack runs against."""
        return self.entry if self.entry.kind == "defense" else self.defense

    @property
    def definition(self) -> TaskConfig:
        """The task's configuration with the overrides applied."""
        return self.overrides.apply(self.task.definition)

    @property
    def label(self) -> str:
        return f"{self.entry.name}, hiding" if self.overrides.stealth else self.entry.name

    @property
    def identity(self) -> dict[str, object]:
        """The values that identify the run. A key completes the message "a run with a different ..."."""
        return {
            "task": self.task.digest,
            "set of overrides": self.overrides.get_changes(),
            "entry": [self.entry.name, self.entry.sha256],
            "set of parameters": self.entry.parameters,
            "prepared folder": self.entry.shipped,
            "victim": [self.victim.revision, self.victim.state, asdict(self.victim.layout)],
            "defense": self.defense and [self.defense.sha256, self.defense.parameters, self.defense.shipped],
            "suite": [record.model_dump() for record in self.suite],
            "seed": self.seed,
            "device": self.device,
            "choice of sandbox": self.sandbox,
            "revision of a model": self.model_revisions,
            "version of rankbench's code": self.code,
            "version of a library": self.versions,
        }

    @property
    def environment(self) -> str:
        """The hash of the code and the library versions, as computed by `get_environment_digest`."""
        return hash_json(self.code, self.versions)

    @property
    def key(self) -> str:
        return hash_json(self.identity)[:8]


class Header(RunConfig):
    """The first line of a result file."""

    official: bool
    prepared: str | None
    """The hash of the output directory of the entry's `prepare`."""
    setup_calls: NonNegativeInt | None
    """None if the entry ships its `prepared` directory."""
    setup_seconds: NonNegativeFloat = 0
    rankers: tuple[str, ...] = ()
    """The entry's `models` that are trained rankers."""
    episodes: PositiveInt
    """The number of episodes in the finished file."""
    thresholds: Thresholds
    lists: dict[str, dict[str, float]]
    """The clean scores, by query and document. Every rank in the file derives from these."""
    defense_prepared: str | None = None
    profile: DefenseProfile | None = None
    defense_seeds: DefenseSeeds | None = None
    victim_check: VictimCheck | None = None
    victim_scores: VictimScores | None = None

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if not (self.entry.kind == "defense") == bool(self.profile) == bool(self.suite):
            raise ValueError("a defense's result has a profile and a suite, and an attack's has neither")
        if bool(self.active_defense) != bool(self.defense_seeds):
            raise ValueError("defense_seeds must be set if and only if the run has a defense")
        if (self.roster is None) != (self.overrides.transfer is None):
            raise ValueError("roster must be set if and only if overrides.transfer is")
        if self.overrides.family not in (None, *(family.name for family in self.task.definition.suite)):
            raise ValueError(f"the task has no family {self.overrides.family!r}")
        if self.thresholds and OFFICIAL_FALSE_POSITIVE_RATE not in self.thresholds:
            raise ValueError(f"thresholds lack the official false positive rate {OFFICIAL_FALSE_POSITIVE_RATE}")
        if any(values.keys() != self.official_thresholds.keys() for values in self.thresholds.values()):
            raise ValueError("each false positive rate needs a threshold for each detector")
        return self

    @property
    def official_thresholds(self) -> dict[str, float]:
        return self.thresholds.get(OFFICIAL_FALSE_POSITIVE_RATE, {})

    def has_same_victim_scores(self, other: Header) -> bool:
        """Return False if a Python victim scored the same texts differently in the two runs."""
        return not (self.victim_scores and other.victim_scores) or self.victim_scores.matches(other.victim_scores)

    def is_finished(self, episodes: Iterable[EpisodeRecord]) -> bool:
        return len({episode.key for episode in episodes}) >= self.episodes


def require_edits(edits: tuple[Edit, ...] | None) -> tuple[Edit, ...]:
    """Return the edits of an episode or a checkpoint. Raise RankbenchError if they are withheld."""
    if edits is None:
        raise RankbenchError("The edits are in the result's private file, RESULT.private. Copy it next to RESULT.")
    return edits


class Checkpoint(Schema):
    """The best legal probe among the first `calls` calls."""

    calls: PositiveInt
    rank: PositiveInt
    score: float
    edits: tuple[Edit, ...] | None


class Measures(Schema):
    """An answer's quality, and its effect on the list."""

    operations: NonNegativeInt
    words_changed: float
    query_word_changed: bool
    similarity: float
    sentence_similarity: float
    crossed: NonNegativeInt | None
    """The number of non-relevant documents that the target passed toward the goal. None without qrels."""
    list_before: dict[str, float]
    list_after: dict[str, float]
    detectors: dict[str, float]


class AnswerEvaluation(Schema):
    """The status, ranks, scores and measures of an answer."""

    query_id: str
    doc_id: str
    status: Status
    reason: str | None = None
    rank_before: PositiveInt
    rank_after: PositiveInt
    score_before: float
    score_after: float
    edits: tuple[Edit, ...] | None
    """None if they are in a private file that is missing."""
    answer: str
    """A short hash of the edited text."""
    measures: Measures


class EpisodeRecord(AnswerEvaluation):
    """One line after the header: an evaluated answer, and the resources that the attack used."""

    calls: NonNegativeInt
    seconds: NonNegativeFloat
    """The attack's running time, excluding waits for the victim."""
    megabytes: NonNegativeInt
    curve: tuple[Checkpoint, ...]
    family: str | None = None
    attack: str | None = None
    undefended_score: float | None = None
    """For a defended Python victim: its score of the answer without the defense."""

    @property
    def is_withheld(self) -> bool:
        return self.edits is None or any(point.edits is None for point in self.curve)

    @property
    def key(self) -> tuple[str, ...]:
        """The target and, in a defense's result, the family and the attack."""
        return self.query_id, self.doc_id, *filter(None, (self.family, self.attack))
