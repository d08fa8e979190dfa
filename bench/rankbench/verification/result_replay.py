"""Replaying a whole result against its victim."""

from collections.abc import Iterator
from dataclasses import replace

from rankbench.api import Access
from rankbench.concurrency import parallel_map
from rankbench.entries.inspection import EntrySpec
from rankbench.evaluation.defense.context import DefendedContext
from rankbench.evaluation.defense.independence import require_batch_independence, require_statelessness
from rankbench.evaluation.defense.masking import detect_gradient_masking
from rankbench.evaluation.defense.utility import measure_utility
from rankbench.evaluation.environment import ExecutionEnvironment
from rankbench.progress import track_progress
from rankbench.results.reader import Result
from rankbench.results.schema import EpisodeRecord, Header
from rankbench.results.victim_warning import get_victim_warning
from rankbench.tasks.victim_check import check_victim
from rankbench.verification.episode_replay import replay_episode
from rankbench.verification.mismatches import describe_episode, find_mismatches
from rankbench.verification.recorded_run import RecordedRun, open_recorded_run
from rankbench.verification.static_checks import check_episode_keys, check_ranks
from rankbench.verification.suite_check import check_suite


def replay_result(
    result: Result, environment: ExecutionEnvironment, defense: EntrySpec | None, full_header: Header | None
) -> list[str]:
    """Return the problems of the first stage that finds any. Each stage relies on those before it.

    Args:
        result: A result, or a sample of its queries.
        environment: Its task and victim.
        defense: Its defense, if it has one.
        full_header: The header with all lists, if the values that depend on all of them are to be checked.
    """
    header, revision = result.header, environment.victim.files.revision
    if revision != header.victim.revision:
        return [f"the victim is now at revision {revision}, not {header.victim.revision}"]
    with open_recorded_run(header, environment, defense) as run:
        if problems := list(check_episode_keys(result, run.context.targets)) or list(check_clean_scores(run)):
            return problems
        run = run.use_stored_scores()
        if problems := list(_replay_episodes(result, run)):
            return problems
        if isinstance(run.context, DefendedContext):
            require_batch_independence(run.context)
            require_statelessness(run.context, result.episodes)
        problems = list(_check_profile(full_header, run)) if full_header else []
        return [*problems, *check_suite(result, run)] if header.entry.kind == "defense" else problems


def check_clean_scores(run: RecordedRun) -> Iterator[str]:
    """Yield a problem for each list whose stored clean scores differ from those that were measured now."""
    stored_lists, measured_lists = run.header.lists, run.context.clean_scores
    for query_id in sorted(stored_lists.keys() | measured_lists.keys()):
        stored, measured = stored_lists.get(query_id, {}), measured_lists.get(query_id, {})
        if stored.keys() != measured.keys():
            yield f"query {query_id}: the documents are not the task's"
        elif mismatched := [
            doc_id for doc_id in measured if not run.tolerance.agrees(measured[doc_id], stored[doc_id])
        ]:
            yield f"{describe_episode((query_id, mismatched[0]))}: the clean score is not the victim's"


def _replay_episodes(result: Result, run: RecordedRun) -> Iterator[str]:
    header, config = result.header, run.context.config
    accesses: dict[object, Access] = {(record.family, record.attack): record.access for record in header.suite}
    contexts = {model.name: replace(run.context, config=config.with_threat_model(model)) for model in config.suite}

    def replay(episode: EpisodeRecord) -> list[str]:
        if episode.is_withheld:  # only in a defense's result, whose suite is rerun on a sample
            problems = list(check_ranks(header, episode))
        else:
            access = accesses.get((episode.family, episode.attack), header.entry.access)
            problems = replay_episode(contexts.get(episode.family or "", run.context), episode, access, run.tolerance)
        return [f"{describe_episode(episode.key)}: {problem}" for problem in problems]

    replayed = parallel_map(replay, result.episodes, run.context.workers)
    for problems in track_progress(replayed, "Replaying", len(result.episodes)):
        yield from problems


def _check_profile(header: Header, run: RecordedRun) -> Iterator[str]:
    """Check the victim's warning, and a defense's quality and warnings. Its cost depends on the machine."""
    context = run.context
    task, victim = context.task, context.environment.victim
    scores = victim.score_lists([task.lists[query_id] for query_id in header.lists], context.workers)
    warning = get_victim_warning(header.model_copy(update={"victim_check": check_victim(task, victim, scores)}))
    if warning and header.code and not get_victim_warning(header):
        yield f"the warning about the victim is missing. {warning}"
    if header.profile and isinstance(context, DefendedContext):
        context = replace(
            context, clean_scores=header.lists, undefended=replace(context.undefended, clean_scores=scores)
        )
        yield from find_mismatches(header.profile.utility.model_dump(), measure_utility(context).model_dump())
        recorded_kinds = {message.partition(":")[0] for message in header.profile.suspicions}
        for message in detect_gradient_masking(context):
            if message.partition(":")[0] not in recorded_kinds:
                yield f"a warning is missing: {message}"
