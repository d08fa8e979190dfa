"""Loads a task's victim, or another ranker that replaces it."""

import os
import shlex
from pathlib import Path

from rankbench.api import BLOCKED
from rankbench.data.candidates import collect_texts, sort_by_hash
from rankbench.detectors.calibration import CALIBRATION_QUERY_COUNT
from rankbench.errors import RankbenchError
from rankbench.hashing import hash_json
from rankbench.logging import logger
from rankbench.rankers.equivalence import SCORE_TOLERANCE
from rankbench.rankers.layout import InputLayout
from rankbench.rankers.loading import BM25, RankerFiles, describe_layout, find_ranker, open_ranker
from rankbench.rankers.local_modules import hash_local_modules
from rankbench.rankers.noise import DenoisedRanker
from rankbench.rankers.python_file import PythonFileRanker
from rankbench.resources.models import is_same_model
from rankbench.tasks.task import UnlockedTask
from rankbench.text.sanitizing import make_printable
from rankbench.victims.consistency import measure_noise
from rankbench.victims.pointwise import PointwiseVictim

_NOISE_LIST_COUNT = 4


def load_victim(
    task: UnlockedTask,
    device: str,
    named: str | Path | None = None,
    *,
    recorded: str | None = None,
    layout: InputLayout | None = None,
    trusted: bool = False,
    timeout: float | None = None,
) -> PointwiseVictim:
    """Open a victim for `task`.

    Args:
        task: The task, whose own victim is the default.
        device: The device on which a model runs.
        named: The victim that the user named. Tasks and results are data, so only this may be a Python file.
        recorded: The victim that a result names.
        layout: How a model reads its input. By default, the task's layout for its own victim, and else the saved one.
        trusted: Whether code from the model's repository may run.
        timeout: The time limit in seconds for each call to a Python file.
    """
    reference = str(named or recorded or task.pin_revision(task.definition.victim))
    if reference == BM25:
        (layout or InputLayout()).check_fields("BM25")
        return open_victim(task, RankerFiles(BM25, hash_json(BM25, _get_bm25_collection(task))), device)
    base_directory = None if named or recorded else task.directory
    if layout is None:
        inherits_layout = base_directory or is_task_victim(task, reference)
        layout = task.definition.victim_layout if inherits_layout else InputLayout()
    files = find_ranker(reference, base_directory, trusted=trusted, layout=layout)
    if files.is_python_file and files.path and not named:
        path = shlex.quote(os.path.relpath(files.path))
        raise RankbenchError(f"The victim is a Python file, which would run. If you trust it, add: --victim {path}")
    return open_victim(task, files, device, timeout)


def open_victim(task: UnlockedTask, files: RankerFiles, device: str, timeout: float | None = None) -> PointwiseVictim:
    """Open a victim whose files are already located. A Python file is checked, and its noise is measured."""
    if files.path is None:
        from rankbench.rankers.bm25 import Bm25

        return PointwiseVictim(Bm25(_get_bm25_collection(task)), files, device)
    ranker = open_ranker(files, device)
    if not isinstance(ranker, PythonFileRanker):
        return PointwiseVictim(ranker, files, device)
    ranker.timeout = timeout
    lists = [task.lists[query_id] for query_id in sort_by_hash(task.lists)[:_NOISE_LIST_COUNT]]
    noise, scores = measure_noise(ranker, files.name, lists)
    unblocked_scores = [score for score in scores if score > BLOCKED] or [0]
    score_range = max(unblocked_scores) - min(unblocked_scores)
    tolerance = max(SCORE_TOLERANCE * min(1, score_range), 2 * noise.max_bound if noise else 0)
    digest = hash_json(hash_local_modules(files.path))[:16]
    return PointwiseVictim(DenoisedRanker(ranker, noise) if noise else ranker, files, device, digest, noise, tolerance)


def announce_layout(victim: PointwiseVictim) -> None:
    """Log how a model reads its input, so that its owner can see a missing prefix or a wrong template."""
    if description := describe_layout(victim.ranker):
        logger.info(make_printable(f"The victim {victim.files.name}: {description}"))


def is_task_victim(task: UnlockedTask, victim: RankerFiles | str) -> bool:
    """Return whether `victim` is the task's victim, regardless of its input layout.

    Fetched files are compared by revision or hash. A reference that is not yet fetched is compared by path or name.
    """
    task_reference = task.pin_revision(task.definition.victim)
    if isinstance(victim, RankerFiles):
        revisions = (task_reference.partition("@")[2], task.compute_file_hashes().get("victim"))
        return task_reference == victim.name == BM25 or victim.revision in revisions
    if (path := Path(victim).expanduser()).exists():
        return path.resolve() == (task.directory / task.definition.victim).resolve()
    return is_same_model(victim, task.definition.victim)


def _get_bm25_collection(task: UnlockedTask) -> list[str]:
    return sorted(collect_texts([*task.lists.values(), *task.pool[:CALIBRATION_QUERY_COUNT]]))
