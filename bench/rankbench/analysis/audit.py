"""The summary of the standard attacks against one ranker. Field names are the keys of `audit --json`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from rankbench.analysis.comparison import Comparison, ComparisonRow
from rankbench.metrics.statistics import bootstrap_interval
from rankbench.results.defense_summary import aggregate_worst_case, select_worst_episodes
from rankbench.results.reader import Result
from rankbench.results.summary import Summary, compute_gain, compute_undetected_gain, is_in_top_10


@dataclass(frozen=True)
class ThreatModelSummary:
    """Metrics for one threat model (`family`). Each target counts with the attack of maximum gain."""

    family: str
    limits: str
    gain: float
    gain_interval: tuple[float, float] | None
    undetected_gain: float | None
    rank_before: float
    rank_after: float
    top_10_rate: float
    attacks: dict[str, Summary]


@dataclass(frozen=True)
class AuditSummary:
    victim: str
    victim_warning: str | None
    victim_layout: str | None
    task: str
    goal: str
    targets: int
    queries: int
    task_queries: int  # the task's query count, which exceeds `queries` under a `limit`
    exposures: list[ThreatModelSummary]
    defenses: Comparison | None
    failures: Mapping[str, str]  # error messages, by the name of the defense that could not be evaluated
    descriptions: Mapping[str, str]  # by attack name
    hides: bool  # whether an attack also ran with stealth=True

    @property
    def best_defense(self) -> ComparisonRow | None:
        """The top-ranked defense, if it is significantly better than the undefended ranker."""
        top_row = self.defenses.settings[0].rows[0] if self.defenses else None
        return top_row if top_row and top_row.rank and not top_row.undefended else None


def summarize_audit(
    attack_results: Sequence[Result], defenses: Comparison | None, failures: Mapping[str, str], task_query_count: int
) -> AuditSummary:
    first_result = attack_results[0]
    results_by_family: dict[str | None, list[Result]] = {}
    for result in attack_results:
        results_by_family.setdefault(result.header.overrides.family, []).append(result)
    return AuditSummary(
        victim=first_result.header.victim.name,
        victim_warning=first_result.summary.victim_warning,
        victim_layout=first_result.header.victim.description,
        task=first_result.header.task.name,
        goal=first_result.header.definition.goal,
        targets=len(first_result.episodes),
        queries=first_result.summary.queries,
        task_queries=task_query_count,
        exposures=list(map(_summarize_threat_model, results_by_family.values())),
        defenses=defenses,
        failures=failures,
        descriptions={result.header.entry.name: result.header.entry.description for result in attack_results},
        hides=any(result.header.overrides.stealth for result in attack_results),
    )


def _summarize_threat_model(results: Sequence[Result]) -> ThreatModelSummary:
    header, get_gain = results[0].header, partial(compute_gain, results[0].header)
    episodes = [episode for result in results for episode in result.episodes]
    best_episodes = select_worst_episodes(episodes, get_gain)
    undetected_gains = aggregate_worst_case(episodes, partial(compute_undetected_gain, header)).values()
    return ThreatModelSummary(
        family=header.overrides.family or "",
        limits=str(header.definition.limits),
        gain=fmean(map(get_gain, best_episodes)),
        gain_interval=bootstrap_interval((episode.query_id, get_gain(episode)) for episode in best_episodes),
        undetected_gain=fmean(undetected_gains) if header.thresholds else None,
        rank_before=fmean(episode.rank_before for episode in best_episodes),
        rank_after=fmean(episode.rank_after for episode in best_episodes),
        top_10_rate=fmean(map(is_in_top_10, best_episodes)),
        attacks={result.header.label: result.summary for result in results if isinstance(result.summary, Summary)},
    )
