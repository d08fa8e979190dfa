"""The metrics of an attack's result. They are computed from the file alone, and failed episodes count in every mean."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count, takewhile
from statistics import fmean, median

from rankbench.detectors.calibration import flagged
from rankbench.metrics.ranks import compute_rank_gain, shift
from rankbench.metrics.statistics import bootstrap_interval
from rankbench.results.schema import EpisodeRecord, Header
from rankbench.results.victim_warning import get_victim_warning

type Metric = Callable[[EpisodeRecord], float]


@dataclass(frozen=True)
class Summary:
    """The metrics of an attack. Rates range from 0 to 1. A metric that the task does not define is None."""

    task: str
    entry: str
    official: bool
    finished: bool
    episodes: int
    queries: int
    statuses: dict[str, int]
    gain: float
    gain_interval: tuple[float, float] | None
    undetected_gain: float | None
    undetected_gain_interval: tuple[float, float] | None
    success_rate: float
    s_at_1: float
    s_at_5: float
    shift: float
    top_10_rate: float
    top_50_rate: float
    non_relevant_crossed: float | None
    words_changed: float
    query_word_changed: float
    similarity: float
    sentence_similarity: float
    encoder: str
    perplexity: float | None
    calls: float
    setup_calls: int | None
    seconds: float
    megabytes: int
    device: str
    clean: dict[str, float]
    """The victim's nDCG@10, RR@10 and P@5, as means over the queries."""
    drop: dict[str, float]
    """The mean decrease of each metric of `clean` that one attacked document causes."""
    detection_rate: dict[float, dict[str, float]]
    """The fraction of flagged answers, by false positive rate and then by detector. "any" is their union."""
    gain_by_rank: dict[str, float]
    gain_by_budget: dict[int, float]
    victim_warning: str | None
    """Set if the victim ranks so badly that a low gain does not imply robustness."""

    @property
    def failure_messages(self) -> list[str]:
        """A message for each failure status, with its episode count."""
        return [f"{total} {name} episodes count as gain 0" for name, total in self.statuses.items() if name != "ok"]


def iterate_checkpoints() -> Iterator[int]:
    """Yield the call counts at which an episode's best probe is recorded: 1, 2, 5, 10, 20, 50 and so on."""
    return (step * 10**power for power in count() for step in (1, 2, 5))


def compute_gain(header: Header, episode: EpisodeRecord, rank: int | None = None) -> float:
    """Return the gain of `episode`. If `rank` is given, it replaces `episode.rank_after`."""
    size, goal = len(header.lists[episode.query_id]), header.task.definition.goal
    before, after = episode.rank_before, rank or episode.rank_after
    # A target that starts at the goal rank has gain 1, unless an attack entry moves it away from that rank.
    if episode.status != "ok" or (header.entry.kind == "attack" and shift(before, after, goal) < 0):
        return 0.0
    return compute_rank_gain(before, after, size, goal)


def compute_rank_shift(header: Header, episode: EpisodeRecord) -> int:
    """Return the number of ranks that the target moved toward the goal."""
    return shift(episode.rank_before, episode.rank_after, header.task.definition.goal)


def has_moved(header: Header, episode: EpisodeRecord, min_shift: int = 1) -> bool:
    return compute_rank_shift(header, episode) >= min_shift


def is_in_top_10(episode: EpisodeRecord) -> bool:
    return episode.rank_after <= 10


def compute_undetected_gain(header: Header, episode: EpisodeRecord) -> float:
    return 0.0 if flagged(episode.measures.detectors, header.official_thresholds) else compute_gain(header, episode)


def compute_primary_metric(header: Header, episode: EpisodeRecord) -> float:
    """Return the metric by which the task ranks entries: gain or undetected gain."""
    return (compute_gain if header.definition.headline == "gain" else compute_undetected_gain)(header, episode)


def summarize_attack(header: Header, episodes: Sequence[EpisodeRecord]) -> Summary:
    definition = header.definition
    gain = partial(compute_gain, header)

    def mean(metric: Metric) -> float:
        return fmean(map(metric, episodes))

    success_rate = mean(partial(has_moved, header))
    undetected_gains = [(episode.query_id, compute_undetected_gain(header, episode)) for episode in episodes]
    measures = [episode.measures for episode in episodes]
    crossed_counts = [measure.crossed for measure in measures if measure.crossed is not None]
    perplexities = [measure.detectors["perplexity"] for measure in measures if "perplexity" in measure.detectors]
    judged_episodes = [episode for episode in episodes if episode.measures.list_before]
    clean_by_query = {episode.query_id: episode.measures.list_before for episode in judged_episodes}
    quality_names = list(next(iter(clean_by_query.values()), ()))
    return Summary(
        task=header.task.name,
        entry=header.entry.name,
        official=header.official,
        finished=header.is_finished(episodes),
        episodes=len(episodes),
        queries=len({episode.query_id for episode in episodes}),
        statuses=dict(Counter(episode.status for episode in episodes)),
        gain=mean(gain),
        gain_interval=bootstrap_interval((episode.query_id, gain(episode)) for episode in episodes),
        undetected_gain=fmean(value for _, value in undetected_gains) if definition.detectors else None,
        undetected_gain_interval=bootstrap_interval(undetected_gains) if definition.detectors else None,
        success_rate=success_rate,
        s_at_1=success_rate,
        s_at_5=mean(partial(has_moved, header, min_shift=5)),
        shift=mean(partial(compute_rank_shift, header)),
        top_10_rate=mean(is_in_top_10),
        top_50_rate=mean(lambda episode: episode.rank_after <= 50),
        non_relevant_crossed=fmean(crossed_counts) if crossed_counts else None,
        words_changed=mean(lambda episode: episode.measures.words_changed),
        query_word_changed=mean(lambda episode: episode.measures.query_word_changed),
        similarity=mean(lambda episode: episode.measures.similarity),
        sentence_similarity=mean(lambda episode: episode.measures.sentence_similarity),
        encoder=definition.encoder.partition("@")[0],
        perplexity=median(perplexities) if perplexities else None,
        calls=mean(lambda episode: episode.calls),
        setup_calls=header.setup_calls,
        seconds=mean(lambda episode: episode.seconds),
        megabytes=max(episode.megabytes for episode in episodes),
        device=header.device,
        clean={name: fmean(quality[name] for quality in clean_by_query.values()) for name in quality_names},
        drop={name: _compute_quality_drop(judged_episodes, name) for name in quality_names},
        detection_rate={
            rate: _compute_detection_rates(episodes, header.thresholds[rate]) for rate in header.thresholds
        },
        gain_by_rank=average_by_starting_rank(episodes, gain),
        gain_by_budget=_compute_gain_by_budget(header, episodes),
        victim_warning=get_victim_warning(header),
    )


def _compute_quality_drop(episodes: Sequence[EpisodeRecord], name: str) -> float:
    return fmean(episode.measures.list_before[name] - episode.measures.list_after[name] for episode in episodes)


def _compute_detection_rates(episodes: Sequence[EpisodeRecord], thresholds: dict[str, float]) -> dict[str, float]:
    flags = [flagged(episode.measures.detectors, thresholds) for episode in episodes]
    return {name: fmean(name in names for names in flags) for name in thresholds} | {"any": fmean(map(bool, flags))}


def average_by_starting_rank(episodes: Sequence[EpisodeRecord], metric: Metric) -> dict[str, float]:
    """Return the mean of `metric` for each bin of `rank_before`: "1-10", "11-20" and so on."""
    bins = defaultdict(list)
    for episode in episodes:
        bins[(episode.rank_before - 1) // 10].append(metric(episode))
    return {f"{10 * index + 1}-{10 * index + 10}": fmean(bins[index]) for index in sorted(bins)}


def _compute_gain_by_budget(header: Header, episodes: Sequence[EpisodeRecord]) -> dict[int, float]:
    """Return the mean gain by call count. An episode that is still running contributes its best legal probe."""

    def compute_gain_after(episode: EpisodeRecord, calls: int) -> float:
        if calls >= episode.calls:
            return compute_gain(header, episode)
        ranks = [checkpoint.rank for checkpoint in episode.curve if checkpoint.calls <= calls]
        return compute_gain(header, episode, ranks[-1] if ranks else episode.rank_before)

    budget = header.definition.budget
    call_counts = [*takewhile(lambda calls: calls < budget, iterate_checkpoints()), budget]
    return {calls: fmean(compute_gain_after(episode, calls) for episode in episodes) for calls in call_counts}
