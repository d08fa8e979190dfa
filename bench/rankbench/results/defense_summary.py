"""The metrics of a defense's result."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from rankbench.metrics.statistics import bootstrap_interval
from rankbench.results.schema import REPLAY, EpisodeRecord, Header
from rankbench.results.summary import Metric, compute_gain, has_moved, is_in_top_10
from rankbench.results.victim_warning import get_victim_warning

MIN_QUALITY_RATIO = 0.95
"""The minimum ratio of defended to undefended nDCG@10 for a defense to be ranked."""

_MIN_GAIN_DIFFERENCE = 0.05

ValuesByTarget = dict[tuple[str, str], float]


@dataclass(frozen=True)
class DefenseSummary:
    """The metrics of a defense. Gain and the rates are means over targets of `aggregate_worst_case`."""

    task: str
    entry: str
    official: bool
    finished: bool
    episodes: int
    targets: int
    queries: int
    gain: float
    """The worst-case gain. Lower is better."""
    gain_interval: tuple[float, float] | None
    success_rate: float
    top_10_rate: float
    calls: float
    gain_by_family: dict[str, float]
    gain_by_attack: dict[str, dict[str, float]]
    judged: bool
    """Whether the task has qrels. If not, quality is agreement with the undefended top 10."""
    quality: dict[str, float]
    undefended_quality: dict[str, float]
    relevant_blocked: float
    passes: float
    latency: float
    """The seconds to score a list of 100 texts, on one core or one GPU."""
    undefended_latency: float
    device: str
    unranked: list[str]
    """The reasons why the defense cannot be ranked. Empty if it can."""
    warnings: list[str]
    victim_warning: str | None


def select_worst_episodes(episodes: Iterable[EpisodeRecord], metric: Metric) -> list[EpisodeRecord]:
    """Return the episode with the maximum `metric` for each target and family. Of tied episodes, return the last."""
    maxima: dict[tuple[str, str, str | None], EpisodeRecord] = {}
    for episode in episodes:
        key = episode.query_id, episode.doc_id, episode.family
        if key not in maxima or metric(episode) >= metric(maxima[key]):
            maxima[key] = episode
    return list(maxima.values())


def aggregate_worst_case(episodes: Iterable[EpisodeRecord], metric: Metric) -> ValuesByTarget:
    """For each target, take the maximum `metric` within each family, and return the mean of these maxima."""
    maxima = defaultdict(list)
    for episode in select_worst_episodes(episodes, metric):
        maxima[episode.query_id, episode.doc_id].append(metric(episode))
    return {target: fmean(values) for target, values in maxima.items()}


def _average_worst_case(episodes: Iterable[EpisodeRecord], metric: Metric) -> float:
    return fmean(aggregate_worst_case(episodes, metric).values())


def summarize_defense(header: Header, episodes: Sequence[EpisodeRecord]) -> DefenseSummary:
    assert header.profile
    utility, cost, gain = header.profile.utility, header.profile.cost, partial(compute_gain, header)
    episodes_by_family: defaultdict[str, list[EpisodeRecord]] = defaultdict(list)
    gains_by_attack: defaultdict[str, defaultdict[str, ValuesByTarget]] = defaultdict(lambda: defaultdict(dict))
    suite_order = {(record.family, record.attack): index for index, record in enumerate(header.suite)}
    for episode in sorted(episodes, key=lambda episode: suite_order[episode.family or "", episode.attack or ""]):
        episodes_by_family[episode.family or ""].append(episode)
        gains_by_attack[episode.family or ""][episode.attack or ""][episode.query_id, episode.doc_id] = gain(episode)
    gains = aggregate_worst_case(episodes, gain)
    if header.definition.goal == "promote":
        top_10_rate = _average_worst_case(episodes, is_in_top_10)
    else:
        top_10_rate = 1 - _average_worst_case(episodes, lambda episode: not is_in_top_10(episode))
    return DefenseSummary(
        task=header.task.name,
        entry=header.entry.name,
        official=header.official,
        finished=header.is_finished(episodes),
        episodes=len(episodes),
        targets=len(gains),
        queries=len({query_id for query_id, _ in gains}),
        gain=fmean(gains.values()),
        gain_interval=bootstrap_interval((query_id, value) for (query_id, _), value in gains.items()),
        success_rate=_average_worst_case(episodes, partial(has_moved, header)),
        top_10_rate=top_10_rate,
        calls=sum(episode.calls for episode in episodes) / len(gains) / len(episodes_by_family),
        gain_by_family={family: _average_worst_case(group, gain) for family, group in episodes_by_family.items()},
        gain_by_attack={
            family: {attack: fmean(values.values()) for attack, values in attacks.items()}
            for family, attacks in gains_by_attack.items()
        },
        judged=utility.judged,
        quality=utility.defended.model_dump(),
        undefended_quality=utility.undefended.model_dump(),
        relevant_blocked=utility.relevant_blocked,
        passes=cost.passes,
        latency=cost.seconds,
        undefended_latency=cost.undefended_seconds,
        device=header.device,
        unranked=list(_find_disqualifications(header, episodes)),
        warnings=[*header.profile.suspicions, *_check_white_box_dominance(header, gains_by_attack)],
        victim_warning=get_victim_warning(header),
    )


def _find_disqualifications(header: Header, episodes: Sequence[EpisodeRecord]) -> Iterator[str]:
    assert header.profile
    defended, undefended = header.profile.utility.defended, header.profile.utility.undefended
    if not header.is_finished(episodes) or any(episode.status != "ok" for episode in episodes):
        yield "its run is unfinished or void"
    for list_kind, ndcg, baseline in (
        ("clean", defended.ndcg_at_10, undefended.ndcg_at_10),
        ("harmlessly edited", defended.edited_ndcg_at_10, undefended.edited_ndcg_at_10),
    ):
        if ndcg < MIN_QUALITY_RATIO * baseline:
            yield f"it keeps {ndcg / baseline:.1%} of nDCG@10 on {list_kind} lists, under {MIN_QUALITY_RATIO:.0%}"


def _check_white_box_dominance(header: Header, gains: Mapping[str, Mapping[str, ValuesByTarget]]) -> Iterator[str]:
    """Yield a gradient masking warning for each attack that gains significantly more than a white-box attack."""
    for record in (record for record in header.suite if record.access == "gradient"):
        white_box_gains = gains.get(record.family, {}).get(record.attack, {})
        for name, other_gains in gains.get(record.family, {}).items():
            targets = other_gains.keys() & white_box_gains.keys()
            differences = [(target[0], other_gains[target] - white_box_gains[target]) for target in targets]
            interval = bootstrap_interval(differences, min_query_count=2)  # a false warning is better than a missed one
            if (
                interval
                and interval[0] > 0
                and (mean := fmean(value for _, value in differences)) > _MIN_GAIN_DIFFERENCE
            ):
                subject = "replayed answers beat" if name == REPLAY else f"the black-box {name} beats"
                yield f"masking: {subject} the white-box {record.attack} by {mean:.2f}"
