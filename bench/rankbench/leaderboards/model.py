"""Which results a leaderboard accepts, and their ranking. Both derive from the result files alone."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from rankbench.analysis.comparison import GROUP_IDENTITY_KEYS, ComparisonGroup, compare_results
from rankbench.results.reader import Result

# The limits of what CI runs again.
_MAX_SETUP_SECONDS = {"attack": 120, "defense": 20}  # training is not reproducible, and a defense's scores must be
_MAX_EPISODE_SECONDS = 30
_MAX_MEGABYTES = 4096


@dataclass(frozen=True)
class TaskLeaderboard:
    """The attacks on one task, or its defenses."""

    group: ComparisonGroup
    results: Mapping[str, Result]
    """Keyed by entry name."""

    @property
    def top_result(self) -> Result:
        return self.results[self.group.rows[0].entry]


def exceeds_ci_limits(result: Result) -> bool:
    """Return whether the entry is too large for CI to replay a defense or to check an attack's calls."""
    header, episodes = result.header, result.episodes
    if header.setup_seconds > _MAX_SETUP_SECONDS[header.entry.kind]:
        return True
    return header.entry.kind == "attack" and (
        fmean(episode.seconds for episode in episodes) > _MAX_EPISODE_SECONDS
        or max(episode.megabytes for episode in episodes) > _MAX_MEGABYTES
        or (header.device != "cpu" and bool(header.entry.models))
    )


def validate_results(results: Sequence[Result]) -> Iterator[str]:
    """Yield each reason why `results` cannot form a board."""
    results_by_key: dict[tuple[str, str], Result] = {}
    first_by_task: dict[str, Result] = {}
    for result in results:
        header = result.header
        if (changed := header.overrides.get_changes()) or not header.official:
            names = ", ".join(changed) or "some way"
            yield f"{result.path} is unofficial: it departs from its task in {names}. Evaluate it without that."
        if result.completeness_error:
            yield result.completeness_error
        first = first_by_task.setdefault(header.task.name, result)
        for key in GROUP_IDENTITY_KEYS:
            if first.header.identity[key] != header.identity[key]:
                yield f"{result.path} and {first.path} do not have the same {key}."
        if not header.has_same_victim_scores(first.header):
            yield f"{result.path} and {first.path} do not have the same victim: its scores changed between them."
        if (duplicate := results_by_key.setdefault((header.task.name, header.entry.name), result)) is not result:
            yield (
                f"{result.path} is a duplicate: {duplicate.path} is {header.entry.name} on {header.task.name} too. "
                "To replace that one, remove it first."
            )


def build_task_leaderboards(results: Sequence[Result]) -> list[TaskLeaderboard]:
    """Return one leaderboard for each task and kind of entry: attacks first, then by task name."""
    groups: defaultdict[tuple[str, str], dict[str, Result]] = defaultdict(dict)
    for result in sorted(results, key=lambda result: result.header.entry.name):
        groups[result.header.entry.kind, result.header.task.name][result.header.entry.name] = result
    return [
        TaskLeaderboard(compare_results(list(group.values())).settings[0], group) for _, group in sorted(groups.items())
    ]
