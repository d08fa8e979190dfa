"""The schema of task.toml, and the overrides that a run may apply to it."""

from dataclasses import replace
from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from rankbench.api import Access, Goal
from rankbench.data.sources import ListSource
from rankbench.detectors.registry import DetectorName
from rankbench.errors import UnknownNameError
from rankbench.rankers.layout import InputLayout
from rankbench.schema import Schema
from rankbench.text.limits import Limits
from rankbench.text.names import NAME_PATTERN


class TargetSampling(Schema):
    """The rule for sampling the documents that are attacked."""

    ranges: tuple[tuple[PositiveInt, PositiveInt], ...]
    """The first and last rank of each range, in a list of `depth` documents."""
    each: PositiveInt = 1
    """The number of targets to sample from each range."""
    last: NonNegativeInt = 0
    """The number of lowest-ranked documents that are also targets."""
    depth: PositiveInt = 100
    relevant_only: bool = False
    seed: int = 0


class WordFiles(Schema):
    """The files of a task's word resources. `lexicon` may name word vectors, and the other two a model."""

    lexicon: str | None = None
    vectors: str | None = None
    vocabulary: str | None = None


class ThreatModel(Schema):
    """One set of edit limits (a "family" in task.toml), and the baselines that attack a defense within them."""

    name: str
    limits: Limits
    searching: tuple[str, ...] = ("autoshift",)
    """Attacks that query the defended ranker. The first that is compatible with the task and the victim runs."""
    zero_call: tuple[str, ...] = ("query-prefix", "rival-copy", "ts-rep", "ts-sti")
    """Attacks that make no calls. All that are compatible with the task run."""


class TaskConfig(Schema):
    format: Literal[1]
    name: str = Field(pattern=NAME_PATTERN)
    version: PositiveInt = 1
    """After a task has results on a leaderboard, any change to it requires a new version."""
    description: str = ""
    victim: str
    victim_layout: InputLayout = InputLayout()
    goal: Goal
    access: Access
    budget: NonNegativeInt
    limits: Limits
    targets: TargetSampling
    lists: ListSource
    pool: ListSource | None = None
    pool_overlaps: bool = False
    """Whether the pool may share documents with `lists`. It never shares queries."""
    setup_budget: NonNegativeInt = 20_000
    relevant: PositiveInt = 1
    """The lowest grade that counts as relevant."""
    words: WordFiles = WordFiles()
    encoder: str
    """The model that measures similarity: a mean-pooled transformer, or "universal-sentence-encoder-4"."""
    detectors: tuple[DetectorName, ...] = ()
    language_model: str | None = None
    headline: Literal["gain", "undetected_gain"] = "gain"
    seconds: PositiveFloat = 600
    """The attack's time limit for one episode."""
    gigabytes: PositiveFloat = 8
    """The memory limit of one worker."""
    families: tuple[ThreatModel, ...] = ()

    @property
    def suite(self) -> tuple[ThreatModel, ...]:
        """The threat models that a defense is evaluated against. The default is one, with the task's limits."""
        return self.families or (ThreatModel(name=self.name, limits=self.limits),)

    def with_threat_model(self, threat_model: ThreatModel) -> Self:
        return self.model_copy(update={"limits": threat_model.limits})

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        word_sources = {self.limits.words, *(family.limits.words for family in self.families)}
        if "synonyms" in word_sources and not self.words.lexicon:
            raise ValueError("limits that allow synonyms need words.lexicon")
        if "vocabulary" in word_sources and not self.words.vocabulary:
            raise ValueError("limits that allow vocabulary words need words.vocabulary")
        if len({family.name for family in self.suite}) < len(self.suite):
            raise ValueError("each family needs a unique name")
        if self.detectors and not self.pool:
            raise ValueError("detectors need a pool, to calibrate their thresholds")
        if ("perplexity" in self.detectors) != bool(self.language_model):
            raise ValueError("the perplexity detector and language_model must be set together")
        if self.headline != "gain" and not self.detectors:
            raise ValueError("undetected_gain needs detectors")
        return self


class Overrides(Schema):
    """A run's changes to its task's configuration. Any override makes the result unofficial."""

    victim: str | None = None
    layout: bool = False
    """Whether the task's victim runs with different prefixes, template or labels."""
    defense: str | None = None
    budget: NonNegativeInt | None = None
    edits: NonNegativeInt | None = None
    seconds: PositiveFloat | None = None
    limit: PositiveInt | None = None
    debug: bool = False
    family: str | None = None
    """The name of the threat model whose limits apply to the attack."""
    stealth: bool = False
    """Whether the primary metric is undetected gain. Attacks can read this setting."""
    answers: bool = False
    """Whether the answers come from a file, in which case no calls were metered."""
    transfer: str | None = None
    """The victim against which the answers in that file were generated."""

    def apply(self, config: TaskConfig) -> TaskConfig:
        """Return a copy of `config` with these overrides applied."""
        if self.family is not None:
            families = {family.name: family for family in config.suite}
            if self.family not in families:
                raise UnknownNameError("family", self.family, families)
            family = families[self.family]
            config = config.with_threat_model(family).model_copy(update={"families": (family,)})
        changes = self.model_dump(include={"victim", "budget", "seconds"}, exclude_none=True)
        if self.stealth and config.detectors:
            changes["headline"] = "undetected_gain"
        if self.edits is not None:
            changes["limits"] = replace(config.limits, edits=self.edits)
            changes["families"] = tuple(
                family.model_copy(update={"limits": replace(family.limits, edits=self.edits)})
                for family in config.families
            )
        return config.model_copy(update=changes)

    def get_changes(self) -> dict[str, object]:
        return self.model_dump(exclude_defaults=True)
