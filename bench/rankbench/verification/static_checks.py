"""The checks of a result that need its task but no model. Each function yields the problems that it finds."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rankbench.api import includes_access
from rankbench.evaluation.defense.utility import compute_mean_quality
from rankbench.evaluation.targets import Target, get_locked_targets
from rankbench.metrics.ranks import TargetRanking
from rankbench.results.reader import Result
from rankbench.results.schema import EpisodeRecord, Header
from rankbench.tasks.task import Task
from rankbench.verification.mismatches import describe_episode, find_mismatches


def check_header(header: Header, task: Task) -> Iterator[str]:
    """Check that the header's rules are the task's, and that the run kept within them."""
    config, overrides, is_attack = task.definition, header.overrides, header.entry.kind == "attack"
    recorded_config = header.task.definition.model_copy(update={"description": config.description})
    if recorded_config != config or header.task.name != config.name:
        yield "the definition in the header is not the task's"
    # A lock that is derived on first use has the thresholds of its own machine, so they are compared approximately.
    if any(find_mismatches({"": header.thresholds}, {"": task.lock.thresholds if is_attack else {}})):
        yield "the detectors' thresholds are not the task's"
    if header.official == bool(overrides.get_changes()) or bool(header.defense) != bool(overrides.defense):
        yield "`official` does not agree with the overrides"
    if not (overrides.victim or overrides.layout) and header.victim.layout != config.victim_layout:
        yield "the victim's layout is not the task's"
    if is_attack and not includes_access(config.access, header.entry.access):
        yield f'the entry has "{header.entry.access}" access, above what the task allows'
    if (header.setup_calls or 0) > config.setup_budget:
        yield f"set-up made {header.setup_calls} calls, and its budget was {config.setup_budget}"


def check_stored_scores(result: Result, task: Task) -> Iterator[str]:
    """Check that an official result has every episode, and that its ranks and quality follow from its scores."""
    header, targets = result.header, get_locked_targets(task)
    expected_ids = {target.query_id: task.lists[target.query_id].texts.keys() for target in targets}
    if {query_id: scores.keys() for query_id, scores in header.lists.items()} != expected_ids:
        yield "the lists are not the task's"
        return
    yield from check_episode_keys(result, targets)
    for episode in result.episodes:
        yield from (f"{describe_episode(episode.key)}: {problem}" for problem in check_ranks(header, episode))
    qrels = {query_id: task.lists[query_id].grades for query_id in header.lists if task.lists[query_id].grades}
    if header.profile and qrels:
        quality = compute_mean_quality(header.lists, qrels, header.definition.relevant)
        yield from find_mismatches(header.profile.utility.defended.model_dump(), quality)


def check_episode_keys(result: Result, targets: Sequence[Target]) -> Iterator[str]:
    """Check that the result has each episode of `targets` exactly once, and no other."""
    attacks: list[tuple[str, ...]] = [(record.family, record.attack) for record in result.header.suite] or [()]
    expected_keys = [(*target, *attack) for target in targets for attack in attacks]
    counts = Counter(episode.key for episode in result.episodes)
    if result.header.episodes != len(expected_keys):
        yield f"the header announces {result.header.episodes} episodes, and the run has {len(expected_keys)}"
    if missing := [key for key in expected_keys if key not in counts]:
        yield f"the result is unfinished: {len(missing)} episodes are missing, first {describe_episode(missing[0])}"
    for key in sorted(counts.keys() - set(expected_keys)):
        yield f"{describe_episode(key)}: not one of the run's episodes"
    for key, count in counts.items():
        if count > 1:
            yield f"{describe_episode(key)}: repeated, {count} times in all"


def check_ranks(header: Header, episode: EpisodeRecord) -> Iterator[str]:
    """Check that the episode's ranks follow from its stored score and the header's clean scores."""
    scores, goal = header.lists[episode.query_id], header.definition.goal
    ranking = TargetRanking(scores, episode.doc_id, goal, defended=bool(header.active_defense))
    expected = ranking.rank, ranking.get_rank(episode.score_after, edited=episode.edits != ())
    if (episode.rank_before, episode.rank_after) != expected:
        yield "the ranks do not follow from the scores"
