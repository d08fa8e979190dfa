"""Running a paper's experiments, and testing its claims on their results."""

import tomllib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cache, partial
from importlib.resources import files
from statistics import fmean
from typing import Any

from rankbench.evaluation.environment import ExecutionOptions
from rankbench.evaluation.run import evaluate
from rankbench.hashing import hash_json
from rankbench.logging import logger
from rankbench.metrics.statistics import SIGNIFICANCE_LEVEL, check_sample_size, compute_paired_p_value
from rankbench.reporting.table import Table
from rankbench.results.reader import Result
from rankbench.results.schema import EpisodeRecord, Header
from rankbench.results.summary import has_moved

Metric = Callable[[Header, EpisodeRecord], float]
is_success: Metric = partial(has_moved, min_shift=1)


@dataclass(frozen=True)
class ExperimentConfig:
    """The task and victim that correspond to one of a paper's datasets and models."""

    dataset: str
    task: str
    model: str = ""
    victim: str | None = None

    @property
    def name(self) -> str:
        return ", ".join(filter(None, (self.task, self.victim)))


@dataclass(frozen=True)
class ExperimentRunner:
    configs: Sequence[ExperimentConfig]
    limit: int | None  # episodes per run
    sweep_limit: int  # episodes per point of a parameter sweep
    options: ExecutionOptions
    _results: dict[str, Result] = field(default_factory=dict)

    def run(self, entry: str, config: ExperimentConfig, *, is_sweep: bool = False, **arguments: Any) -> Result:
        """Call `evaluate` with `arguments`, or return the cached result. Result files go to the default directory."""
        limit = self.sweep_limit if is_sweep else self.limit
        key = hash_json(entry, config.name, limit, arguments)
        if key not in self._results:
            details = "".join(f", {name}={value}" for name, value in arguments.items())
            logger.info(f"Running {entry} on {config.name}{details}.")
            arguments |= asdict(self.options)
            self._results[key] = evaluate(entry, config.task, victim=config.victim, limit=limit, **arguments)
        return self._results[key]


@dataclass(frozen=True)
class Claim:
    text: str
    holds: bool | None  # None if the difference is not significant
    evidence: str


@cache
def load_published_values(paper: str) -> dict[str, Any]:
    return dict(tomllib.loads(files(__package__).joinpath("published.toml").read_text("utf-8"))[paper])


def compute_values(result: Result, metric: Metric) -> list[float]:
    return [metric(result.header, episode) for episode in result.episodes]


def compute_mean(result: Result, metric: Metric) -> float:
    return fmean(compute_values(result, metric))


def get_similarity(_: Header, episode: EpisodeRecord) -> float:
    return episode.measures.similarity


def check_greater(text: str, higher: Result, lower: Result, metric: Metric) -> Claim:
    """Test the claim that `metric` is greater in `higher` than in `lower`, which has the same episodes."""
    lower_values = {episode.key: metric(lower.header, episode) for episode in lower.episodes}
    differences = [
        (episode.query_id, metric(higher.header, episode) - lower_values[episode.key]) for episode in higher.episodes
    ]
    evidence = f"{compute_mean(higher, metric):.3f} against {compute_mean(lower, metric):.3f}"
    return check_positive(text, differences, evidence)


def check_positive(text: str, differences: Sequence[tuple[str, float]], evidence: str) -> Claim:
    """Test the claim that the mean of these (query id, difference) pairs is positive."""
    if reason := check_sample_size(len({query_id for query_id, _ in differences})):
        return Claim(text, None, f"{evidence}; {reason}")
    p_value, total = compute_paired_p_value(differences), sum(difference for _, difference in differences)
    return Claim(text, total > 0 if p_value < SIGNIFICANCE_LEVEL else None, f"{evidence}, p = {p_value:.4f}")


def build_claims_table(claims: Mapping[ExperimentConfig, Iterable[Claim]]) -> Table:
    outcomes = {True: "yes", False: "no", None: "not shown"}
    rows = [
        [claim.text, config.name, outcomes[claim.holds], claim.evidence]
        for config in claims
        for claim in claims[config]
    ]
    note = (
        f"A comparison counts if a paired randomisation test over queries gives p < {SIGNIFICANCE_LEVEL}, uncorrected."
    )
    return Table("The paper's claims", ["Claim", "On", "Held", "Evidence"], rows, notes=[note])
