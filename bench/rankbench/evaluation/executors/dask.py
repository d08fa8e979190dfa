"""Running episodes on a dask.distributed cluster. Each dask worker is a harness with entry workers of its own.

The machines share a file system. Only paths and scores are sent, and the files at those paths are checked by hash.
"""

import threading
import time
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import torch

from rankbench.entries.inspection import EntrySpec
from rankbench.entries.metadata import check_requirements
from rankbench.errors import RankbenchError, require_extra
from rankbench.evaluation.context import EvaluationContext, build_context
from rankbench.evaluation.defense.context import DefendedContext, apply_defense
from rankbench.evaluation.environment import ExecutionEnvironment, ExecutionOptions
from rankbench.evaluation.episode import EpisodeOutcome, open_episode_runner
from rankbench.evaluation.executors.interface import Executor
from rankbench.evaluation.executors.local import execute_locally
from rankbench.evaluation.preparation import PreparedArtifacts
from rankbench.evaluation.targets import Target
from rankbench.hashing import hash_directory
from rankbench.logging import logger
from rankbench.rankers.loading import RankerFiles
from rankbench.resources.environment import get_code_digest, get_library_versions
from rankbench.results.schema import DefenseSeeds
from rankbench.tasks.config import Overrides, TaskConfig
from rankbench.tasks.task import open_recorded_task
from rankbench.tasks.victim_loading import open_victim
from rankbench.victims.interface import Scores

_CONNECT_TIMEOUT_SECONDS = 10
_POLL_INTERVAL_SECONDS = 0.2


@dataclass(frozen=True)
class RemoteDefenseSpec:
    entry: EntrySpec
    artifacts: PreparedArtifacts
    seeds: DefenseSeeds
    clean_scores: Mapping[str, Scores]


@dataclass(frozen=True)
class RemoteJobSpec:
    """All that another machine needs to run one attack's episodes."""

    key: str
    """The name of the job's dask task."""
    versions: Mapping[str, str]
    task_directory: Path
    task_digest: str
    config: TaskConfig
    victim_files: RankerFiles
    device: str
    defense: RemoteDefenseSpec | None
    use_detectors: bool
    undefended_scores: Mapping[str, Scores]
    targets: Sequence[Target]
    attack: EntrySpec
    attack_directory: Path
    directory_hashes: Mapping[Path, str]
    """The hash of each prepared directory."""
    seed: int

    @property
    def entries(self) -> list[EntrySpec]:
        return [self.attack, *([self.defense.entry] if self.defense else [])]


class RemoteJob:
    """A job on one machine. It starts on first use, and is closed when the scheduler releases its dask task.

    That happens however the run ends, so no entry's worker outlives the harness.
    """

    def __init__(self, spec: RemoteJobSpec) -> None:
        self._spec = spec
        self._run_episode: Callable[[Target], EpisodeOutcome] | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type[RemoteJob], tuple[RemoteJobSpec]]:
        return RemoteJob, (self._spec,)

    def run_episode(self, target: Target) -> tuple[EpisodeOutcome, list[list[tuple[str, str]]]]:
        """Return the episode, and the file accesses of each of the job's entries."""
        torch.set_num_threads(1)
        with self._lock:
            if self._run_episode is None:
                exit_stack = ExitStack()
                _register_cleanup(self._spec.key, weakref.finalize(self, exit_stack.close))
                self._run_episode = _start_job(self._spec, exit_stack)
        outcome = self._run_episode(target)
        return outcome, [entry.source.inputs.get_accesses() for entry in self._spec.entries]


@contextmanager
def open_executor(cluster_address: str | None) -> Iterator[Executor]:
    """Yield the executor of the dask scheduler at `cluster_address`, or the local one if that is None."""
    if cluster_address is None:
        yield execute_locally
        return
    require_extra("cluster", "distributed", "--cluster")
    from distributed import Client

    try:
        client = Client(cluster_address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise RankbenchError(f"No dask scheduler answers at {cluster_address}: {error}") from error
    with client:
        if not client.nthreads():
            logger.info(f"The cluster at {cluster_address} has no workers yet. Episodes will wait for them.")
        yield partial(_execute_on_cluster, client)


def _execute_on_cluster(
    client: Any, context: EvaluationContext, attack: EntrySpec, directory: Path, targets: Sequence[Target], seed: int
) -> Generator[EpisodeOutcome]:
    """The scheduler gives a lost worker's episodes to another."""
    from distributed import KilledWorker, as_completed

    spec = _create_job_spec(context, attack, directory, seed)
    job = client.submit(RemoteJob, spec, key=spec.key)
    try:
        futures = [client.submit(RemoteJob.run_episode, job, target, pure=False) for target in targets]
        for future in as_completed(futures, loop=client.loop):
            outcome, accesses = future.result()
            for entry, entry_accesses in zip(spec.entries, accesses, strict=True):
                entry.source.inputs.add_accesses(entry_accesses)
            yield outcome
    except (KilledWorker, CancelledError) as error:
        raise RankbenchError(
            f"The cluster lost an episode and cannot retry it: {error}\nRun again to resume."
        ) from error
    finally:
        client.cancel(job)  # which cancels its episodes too


def _create_job_spec(context: EvaluationContext, attack: EntrySpec, directory: Path, seed: int) -> RemoteJobSpec:
    defense, undefended, directories = None, context, [directory]
    if isinstance(context, DefendedContext):
        entry = _with_absolute_path(context.defense)
        defense = RemoteDefenseSpec(entry, context.artifacts, context.seeds, context.clean_scores)
        undefended, directories = context.undefended, [directory, context.artifacts.directory]
    return RemoteJobSpec(
        key=f"job-{uuid4().hex}",
        versions=_get_versions(),
        task_directory=context.task.directory.absolute(),
        task_digest=context.task.lock.digest,
        config=context.config,
        victim_files=context.victim.files,
        device=context.victim.device,
        defense=defense,
        use_detectors=bool(context.metric_models.detectors.names),
        undefended_scores=undefended.clean_scores,
        targets=context.targets,
        attack=_with_absolute_path(attack),
        attack_directory=directory,
        directory_hashes={path: hash_directory(path) for path in directories},
        seed=seed,
    )


def _start_job(spec: RemoteJobSpec, exit_stack: ExitStack) -> Callable[[Target], EpisodeOutcome]:
    if _get_versions() != spec.versions:
        raise RankbenchError(f"A machine of the cluster has {_get_versions()}, and this one {spec.versions}.")
    for path, sha256 in spec.directory_hashes.items():
        if not path.is_dir() or hash_directory(path) != sha256:
            raise RankbenchError(f"A machine of the cluster does not see {path}. Set RANKBENCH_CACHE to a shared one.")
    for entry in spec.entries:
        check_requirements(entry.source.path)
    task = open_recorded_task(str(spec.task_directory), spec.task_digest)
    victim = open_victim(task, spec.victim_files, spec.device, spec.config.seconds)
    environment = ExecutionEnvironment(task, victim, Overrides(), ExecutionOptions(workers=1))
    context = build_context(
        environment, roster=spec.targets, stored_scores=spec.undefended_scores, use_detectors=spec.use_detectors
    )
    context = replace(context, config=spec.config)
    if defense := spec.defense:
        context = exit_stack.enter_context(
            apply_defense(
                context,
                defense.entry,
                spec.seed,
                defense.seeds,
                stored_scores=defense.clean_scores,
                artifacts=defense.artifacts,
            )
        )
    return exit_stack.enter_context(open_episode_runner(context, spec.attack, spec.attack_directory, spec.seed))


def _register_cleanup(key: str, cleanup: Callable[[], object]) -> None:
    """Call `cleanup` once the dask task `key` is released. A traceback may keep the job from being collected."""
    from distributed import get_worker

    dask_tasks = get_worker().state.tasks

    def wait_for_release() -> None:
        while key in dask_tasks:
            time.sleep(_POLL_INTERVAL_SECONDS)
        cleanup()

    threading.Thread(target=wait_for_release, daemon=True).start()


def _get_versions() -> dict[str, str]:
    return get_library_versions() | {"code": get_code_digest()}


def _with_absolute_path(entry: EntrySpec) -> EntrySpec:
    return replace(entry, source=replace(entry.source, path=entry.source.path.absolute()))
