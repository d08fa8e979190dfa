"""Running episodes on this machine."""

from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from itertools import islice
from pathlib import Path

from rankbench.concurrency import create_thread_pool, get_cpu_count, limit_torch_threads
from rankbench.entries.inspection import EntrySpec
from rankbench.evaluation.context import EvaluationContext
from rankbench.evaluation.defense.context import DefendedContext
from rankbench.evaluation.episode import EpisodeOutcome, open_episode_runner
from rankbench.evaluation.targets import Target
from rankbench.inference.devices import split_devices, uses_dynamic_batching

_WORKERS_PER_GPU = 32
_MODEL_WORKERS_PER_GPU = 4  # a worker that loads a model takes memory on the GPU


def execute_locally(
    context: EvaluationContext, attack: EntrySpec, directory: Path, targets: Sequence[Target], seed: int
) -> Generator[EpisodeOutcome]:
    """An `Executor` with one thread and one worker process for each running episode."""
    if attack.source.debug:
        with limit_torch_threads(), open_episode_runner(context, attack, directory, seed) as run_episode:
            yield from map(run_episode, targets)
        return
    worker_count, pending = context.workers or _get_default_worker_count(context, attack), iter(targets)
    with create_thread_pool(worker_count) as pool, open_episode_runner(context, attack, directory, seed) as run_episode:
        running = {pool.submit(run_episode, target) for target in islice(pending, 2 * worker_count)}
        while running:
            finished, running = wait(running, return_when=FIRST_COMPLETED)
            running |= {pool.submit(run_episode, target) for target in islice(pending, len(finished))}
            yield from (future.result() for future in finished)


def _get_default_worker_count(context: EvaluationContext, attack: EntrySpec) -> int:
    """On a GPU, workers mostly wait, so many are needed to fill its batches."""
    if not uses_dynamic_batching(context.victim.device):
        return get_cpu_count()
    loads_models = attack.record.models or isinstance(context, DefendedContext)
    per_device = _MODEL_WORKERS_PER_GPU if loads_models else _WORKERS_PER_GPU
    return min(4 * get_cpu_count(), per_device * len(split_devices(context.victim.device)))
