"""Running a sample of an official result again, to confirm that today's code in the sandbox gives its answers."""

from collections.abc import Iterator, Sequence

from rankbench.entries.inspection import EntrySpec
from rankbench.evaluation.environment import ExecutionEnvironment
from rankbench.hashing import hash_json
from rankbench.results.reader import Result
from rankbench.results.schema import EpisodeRecord
from rankbench.verification.mismatches import describe_episode, find_mismatches
from rankbench.verification.recorded_run import open_recorded_run, sample_queries
from rankbench.verification.result_replay import check_clean_scores

_COMPARED_FIELDS = {"status", "rank_before", "rank_after", "measures"}


def find_changed_answers(
    result: Result, entry: EntrySpec, environment: ExecutionEnvironment, seed: int, query_count: int
) -> list[str]:
    """Run `entry` again on up to two targets of each of `query_count` queries, and return how the outcome differs."""
    sample = sample_queries(result, environment.task, query_count, seed)
    defense = entry if entry.record.kind == "defense" else None
    with open_recorded_run(sample.header, environment, defense) as run:
        if problems := list(check_clean_scores(run)):
            return problems
        targets = sorted(sorted(run.context.targets, key=lambda target: hash_json(seed, target))[: 2 * query_count])
        stored_run = run.use_stored_scores()
        episodes = stored_run.rerun_suite(targets) if defense else stored_run.rerun_attack(entry, targets)
        has_same_arithmetic = run.context.clean_scores == sample.header.lists and not entry.record.models
    return list(_compare_episodes(sample, episodes, has_same_arithmetic))


def _compare_episodes(result: Result, episodes: Sequence[EpisodeRecord], has_same_arithmetic: bool) -> Iterator[str]:
    """On another processor, scores differ in their last digits, and some searches then take another path."""
    stored = {episode.key: episode for episode in result.episodes}
    searches = [
        episode for episode in episodes if episode.calls or result.header.entry.models or episode.attack == "replay"
    ]
    changed = []
    for episode in episodes:
        earlier, name = stored.get(episode.key), describe_episode(episode.key)
        if earlier is None:
            yield f"{name}: the result lacks this episode"
        elif episode.reason and not earlier.reason:
            yield f"{name}: run again in the sandbox, it fails: {episode.reason}"
        elif (episode.answer, episode.calls) != (earlier.answer, earlier.calls):
            changed.append(episode)
        else:
            problems = find_mismatches(
                earlier.model_dump(include=_COMPARED_FIELDS), episode.model_dump(include=_COMPARED_FIELDS)
            )
            yield from (f"{name}: {problem}" for problem in problems)
    is_tolerated = (
        not has_same_arithmetic
        and all(episode in searches for episode in changed)
        and 2 * len(changed) <= len(searches)
    )
    if changed and not is_tolerated:
        yield (
            f"run again in the sandbox, {len(changed)} of {len(episodes)} episodes have other answers or calls, "
            f"such as {describe_episode(changed[0].key)}"
        )
