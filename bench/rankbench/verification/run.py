"""`verify`: replay a result. No submitted attack's code runs, and a defense's only if the user names its file."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rankbench.entries.inspection import EntrySpec, load_recorded_entry
from rankbench.entries.source import list_baselines, read_source
from rankbench.errors import RankbenchError
from rankbench.evaluation.environment import ExecutionEnvironment, ExecutionOptions
from rankbench.inference.devices import resolve_device
from rankbench.logging import logger
from rankbench.rankers.loading import BM25, BUILT_IN_TERM_MODELS
from rankbench.resources.cache import bypass_cache
from rankbench.resources.models import is_commit
from rankbench.results.private_values import get_private_path
from rankbench.results.reader import Result, read_result
from rankbench.results.schema import EntryRecord
from rankbench.tasks.config import TaskConfig
from rankbench.tasks.locking import load_or_lock_task
from rankbench.tasks.task import list_builtin_tasks
from rankbench.tasks.victim_loading import is_task_victim, load_victim
from rankbench.verification.recorded_run import sample_queries
from rankbench.verification.result_replay import replay_result
from rankbench.verification.static_checks import check_header, check_stored_scores
from rankbench.workers.sandbox import require_sandbox


@dataclass(frozen=True)
class Verification:
    result: Result
    problems: list[str]

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok


@bypass_cache()
def verify(
    result: str | Path | Result,
    *,
    defense: str | Path | Sequence[str | Path] = (),
    victim: str | Path | None = None,
    task: str | Path | None = None,
    sample: int | None = None,
    seed: int = 0,
    profile: bool = False,
    workers: int | None = None,
    device: str | None = None,
    sandbox: bool = False,
    trust_remote_code: bool = False,
) -> Verification:
    """Check every stored score against the victim, and derive every rank and measure again. No cache is trusted.

    Calls are checked against the budget. Only running the entry again can show that they were counted correctly.

    Args:
        result: The result, or its file.
        defense: The baseline name, file or package of the result's defense. Only a defense named here is run.
        victim: The victim, which must be given if it is a Python file.
        task: The task's directory, if it has moved.
        sample: The number of queries to replay, of an official result. The default is all.
        seed: Chooses that sample.
        profile: Whether a sample also checks a defense's quality under edits and its warnings, which take all lists.
        workers: The number of threads. The default is one on each core.
        device: The default is a GPU if there is one.
        sandbox: Whether the defense is confined with bubblewrap.
        trust_remote_code: Whether code from the victim's repository may run.

    Returns:
        The result with its problems. It is true if there are none.
    """
    stored = read_result(result.path if isinstance(result, Result) else result)
    header = stored.header
    _require_answers(stored)
    if sandbox:
        require_sandbox()
    if header.task.source in list_builtin_tasks() and not task:
        load_or_lock_task(header.task.source, device)
    locked_task = stored.open_task(task)
    if problems := list(check_header(header, locked_task)):
        return Verification(stored, problems)
    replayed = stored
    if sample is not None:
        if not header.official or sample < 1:
            raise RankbenchError("A sample takes an official result, and at least one query.")
        if problems := list(check_stored_scores(stored, locked_task)):
            return Verification(stored, problems)
        replayed = sample_queries(stored, locked_task, sample, seed)
    defense_paths = [defense] if isinstance(defense, str | Path) else defense
    defense_spec = (
        _load_named_defense(header.active_defense, defense_paths, header.definition, sandbox)
        if header.active_defense
        else None
    )
    recorded_victim = header.overrides.victim
    if recorded_victim and not os.path.exists(recorded_victim) and is_commit(header.victim.revision):  # noqa: PTH110
        recorded_victim = f"{header.victim.name}@{header.victim.revision}"  # the hub's main branch may have moved on
    elif recorded_victim not in (None, BM25, *BUILT_IN_TERM_MODELS) and not (
        victim or stored.is_complete or os.path.exists(recorded_victim or "")  # noqa: PTH110, since Path("") is "."
    ):
        raise RankbenchError(f"The result does not say where its victim {recorded_victim} is. Name it with --victim.")
    ranker = load_victim(
        locked_task,
        resolve_device(device),
        victim,
        recorded=recorded_victim,
        layout=header.victim.layout,
        trusted=trust_remote_code,
        timeout=header.definition.seconds,
    )
    if victim and not recorded_victim and not is_task_victim(locked_task, ranker.files):
        return Verification(stored, [f"{victim} is not the task's victim"])
    profiled = header if profile or sample is None else None
    environment = ExecutionEnvironment(
        locked_task, ranker, header.overrides, ExecutionOptions(workers, sandbox=sandbox)
    )
    return Verification(stored, replay_result(replayed, environment, defense_spec, profiled))


def _require_answers(result: Result) -> None:
    """Only a defense's result on a built-in task verifies without the answers that quote the task's documents."""
    header, withheld = result.header, sum(episode.is_withheld for episode in result.episodes)
    if withheld and header.suite and header.task.source in list_builtin_tasks():
        logger.info(f"{withheld} answers of {result.path} are not replayed: they quote the data set, so it omits them.")
    elif withheld:
        raise RankbenchError(
            f"The edits of {withheld} episodes are in the private file {get_private_path(result.path)}, which is "
            "missing or damaged. Copy it together with the result."
        )


def _load_named_defense(
    record: EntryRecord, defense_paths: Sequence[str | Path], config: TaskConfig, sandbox: bool
) -> EntrySpec:
    for source in (read_source(path, {}, sandbox=sandbox) for path in defense_paths):
        if source.sha256 == record.sha256:
            return load_recorded_entry(source, record, config)
    if record.name in list_baselines() and record.name in map(str, defense_paths):
        logger.info(f"The baseline {record.name} has changed since. Its scores are replayed with today's version.")
        return load_recorded_entry(read_source(record.name, {}, sandbox=sandbox), record, config)
    problem = (
        "No file given with --defense has that hash"
        if defense_paths
        else "Name the file with --defense, if you trust it"
    )
    raise RankbenchError(f"Replaying this runs the defense in {record.file}, with SHA-256 {record.sha256}. {problem}.")
