"""Locks a task: samples its targets, calibrates its detector thresholds, and writes lock.json."""

from pathlib import Path

from rankbench.concurrency import parallel_map
from rankbench.detectors.calibration import CALIBRATION_QUERY_COUNT, FALSE_POSITIVE_RATES, threshold
from rankbench.errors import RankbenchError
from rankbench.hashing import hash_file, hash_json
from rankbench.inference.devices import resolve_device
from rankbench.logging import logger
from rankbench.metrics.ranks import sort_by_score
from rankbench.progress import track_progress
from rankbench.resources.cache import get_or_compute, read_checked, write_atomically, write_checked
from rankbench.tasks.lock import Lock, LockedList, Thresholds, hash_config, hash_pool
from rankbench.tasks.metric_models import load_detectors, load_metric_models
from rankbench.tasks.sampling import sample_targets
from rankbench.tasks.task import Task, UnlockedTask, find_task_directory, open_task
from rankbench.tasks.victim_check import require_usable_scores
from rankbench.tasks.victim_loading import is_task_victim, load_victim
from rankbench.victims.pointwise import PointwiseVictim

_CHECKSUM_SUFFIX = ".checksum"


def lock_task(
    folder: str | Path, *, victim: str | Path | None = None, device: str | None = None, trust_remote_code: bool = False
) -> Task:
    """Lock a task, by writing lock.json next to its task.toml.

    Args:
        folder: The task's directory.
        victim: The task's victim. A victim that is a Python file runs only if it is named here.
        device: The device on which the models run.
        trust_remote_code: Whether code from the victim's repository may run.

    Returns:
        The locked task.
    """
    task = UnlockedTask(find_task_directory(folder))
    config = task.definition
    loaded_victim = load_victim(task, resolve_device(device), victim, trusted=trust_remote_code, timeout=config.seconds)
    if victim and not is_task_victim(task, loaded_victim.files):
        raise RankbenchError(f"{victim} is not this task's victim, which is {config.victim}.")
    return write_lock(task, loaded_victim)


def load_or_lock_task(reference: str | Path, device: str | None = None) -> Task:
    """Open a task by name or directory. A built-in task that ships without a lock is locked on first use."""
    task = UnlockedTask(find_task_directory(reference))
    if not task.is_builtin or _has_intact_lock(task):
        return open_task(task.directory)
    logger.info(f"This is the first use of {task.definition.name}: building and scoring its lists. This is resumable.")
    device = resolve_device(device)
    load_metric_models(task, device, detectors=False)  # reports a missing extra before hours of scoring
    return write_lock(task, load_victim(task, device))


def _has_intact_lock(task: UnlockedTask) -> bool:
    """Return whether the lock file exists and, if it was written to the cache with a checksum, still matches it."""
    path = task.lock_path
    return path.exists() and read_checked(path.with_suffix(_CHECKSUM_SUFFIX), path.name) in (None, hash_file(path))


def write_lock(task: UnlockedTask, victim: PointwiseVictim) -> Task:
    """Score the clean lists with `victim`, write the lock of `task`, and return the locked task."""
    lists, clean_scores = {}, victim.score_lists(list(task.lists.values()))
    require_usable_scores(task, victim, clean_scores)
    for query_id, scores in clean_scores.items():
        candidates, order = task.lists[query_id], sort_by_score(scores)
        targets = sample_targets(task.definition, candidates, order)
        lists[query_id] = LockedList(sha256=candidates.digest, order=tuple(order), targets=tuple(targets))
    if not any(locked.targets for locked in lists.values()):
        raise RankbenchError(
            f"No document of {task.definition.name} matches its [targets]. "
            "Its lists may be too short for a rank change, or have no relevant document for relevant_only."
        )
    lock = Lock(
        format=1,
        definition=hash_config(task.definition),
        files=task.compute_file_hashes() | task.resolve_revisions(),
        pool=hash_pool(task.pool),
        thresholds=_calibrate_thresholds(task, victim) if task.definition.detectors else {},
        lists=lists,
    )
    with write_atomically(task.lock_path) as temporary_path:
        temporary_path.write_text(lock.to_text(), encoding="utf-8")
    if task.lock_path.parent != task.directory:
        write_checked(task.lock_path.with_suffix(_CHECKSUM_SUFFIX), task.lock_path.name, hash_file(task.lock_path))
    return Task(task.directory)


def _calibrate_thresholds(task: UnlockedTask, victim: PointwiseVictim) -> Thresholds:
    """Compute the detectors' thresholds from the clean top 10 of each list in the setup pool."""
    pool, config = task.pool[:CALIBRATION_QUERY_COUNT], task.definition
    if not pool:
        raise RankbenchError("The set-up pool is empty after removing the queries and documents of the episodes.")
    scores = victim.score_lists(pool)
    pairs = [
        (candidates.query, candidates.texts[doc_id])
        for candidates in pool
        for doc_id in sort_by_score(scores[candidates.query_id])[:10]
    ]

    def run_detectors() -> list[dict[str, float]]:
        detectors = load_detectors(task, victim.device)
        results = parallel_map(lambda pair: detectors.compute_scores(pair[0], pair[1], pair[1], ()), pairs)
        return list(track_progress(results, "Setting thresholds", len(pairs)))

    model_revision = config.language_model and task.get_model(config.language_model).revision
    cache_key = hash_json(hash_pool(pool), pairs, config.detectors, model_revision, victim.device)
    detector_scores = get_or_compute("detectors", cache_key, run_detectors)
    return {
        rate: {name: threshold((values[name] for values in detector_scores), rate) for name in config.detectors}
        for rate in FALSE_POSITIVE_RATES
    }
