"""Running `prepare` once. Its only output is a directory, which is hashed, cached and made read-only."""

import shutil
import threading
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path

from filelock import FileLock

from rankbench.api import Ranker
from rankbench.concurrency import get_cpu_count, limit_torch_threads
from rankbench.entries.inputs import InputLog
from rankbench.entries.inspection import EntrySpec, resolve_model_revisions
from rankbench.entries.source import hash_prepared_directory, resolve_asset_directory
from rankbench.errors import RankbenchError, VictimWeightsError
from rankbench.evaluation.oracle import SetupOracle
from rankbench.hashing import derive_seed, hash_directory, hash_json
from rankbench.inference.devices import get_first_device
from rankbench.logging import logger
from rankbench.rankers.loading import serialize_files
from rankbench.resources.cache import get_cache_directory, read_checked, set_writable, write_checked
from rankbench.resources.environment import get_environment_digest
from rankbench.resources.fingerprints import OUTPUT, find_changed_input
from rankbench.resources.models import have_same_weights, model_folder
from rankbench.schema import Schema
from rankbench.tasks.config import TaskConfig
from rankbench.tasks.task import Task
from rankbench.victims.interface import ScoredText, Victim
from rankbench.victims.pointwise import PointwiseVictim, reproduces_scores
from rankbench.workers.commands import Prepare

_SCORE_SAMPLE_SIZE = 256


@dataclass(frozen=True)
class PreparedArtifacts:
    directory: Path
    sha256: str | None
    calls: int | None
    seconds: float = 0


class _ArtifactManifest(Schema):
    """It is written last, so a directory without one is incomplete."""

    sha256: str
    calls: int
    seconds: float
    inputs: dict[str, str]
    defense_inputs: dict[str, str]
    """The inputs of the defense that an attack was prepared against."""
    victim_scores: list[ScoredText]
    """A sample of a Python victim's scores."""


class _ScoreSampler:
    """Keeps a sample of a ranker's scores, chosen by hash."""

    _ranker: Ranker

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.sample: dict[str, ScoredText] = {}

    def wrap(self, ranker: Ranker) -> Ranker:
        """Return this sampler, as a ranker that calls `ranker`."""
        self._ranker = ranker
        return self

    def score(self, query: str, texts: Sequence[str]) -> list[float]:
        scores = self._ranker.score(query, texts)
        scored = {hash_json(query, text): (query, text, score) for text, score in zip(texts, scores, strict=True)}
        with self._lock:
            self.sample = dict(sorted((self.sample | scored).items())[:_SCORE_SAMPLE_SIZE])
        return scores


def prepare_entry(
    entry: EntrySpec,
    task: Task,
    config: TaskConfig,
    victim: Victim,
    seed: int,
    defense_inputs: InputLog | None = None,
) -> PreparedArtifacts:
    """Return the directory that the entry's `load` gets: a shipped one, or the cached or new output of `prepare`."""
    for model in entry.record.models:
        directory = model_folder(model)  # now, so that no download counts as the entry's time
        if entry.record.kind == "attack" and victim.files.path and have_same_weights(directory, victim.files.path):
            raise VictimWeightsError(entry.record.name)
    if entry.runtime.prepared is not None:
        directory = resolve_asset_directory(entry.source, entry.runtime.prepared)
        return PreparedArtifacts(directory, entry.record.shipped, None)
    if entry.runtime.prepare_name is None:
        return PreparedArtifacts(get_empty_directory(), None, 0)
    cache_directory = get_cache_directory("prepared") / _compute_cache_key(entry, task, config, victim, seed)
    directory, manifest_path = cache_directory / "directory", cache_directory / "manifest.json"
    with FileLock(cache_directory / "lock"):
        manifest = None if entry.source.debug else _read_valid_manifest(directory, manifest_path, victim)
        if manifest is None:
            _recreate_directory(directory)
            sampler = _ScoreSampler()
            sampled_victim = victim.wrap_ranker(sampler.wrap) if victim.files.is_python_file else victim
            start = time.monotonic()
            calls = _run_prepare(entry, task, config, sampled_victim, seed, directory)
            manifest = _ArtifactManifest(
                calls=calls,
                seconds=round(time.monotonic() - start, 1),
                sha256=hash_prepared_directory(entry.source, directory),
                inputs=entry.source.inputs.get_fingerprints(),
                defense_inputs=defense_inputs.get_fingerprints() if defense_inputs else {},
                victim_scores=list(sampler.sample.values()),
            )
            set_writable(directory, False)
            write_checked(manifest_path, cache_directory.name, manifest.model_dump())
    entry.source.inputs.add_names(name for name, fingerprint in manifest.inputs.items() if fingerprint != OUTPUT)
    return PreparedArtifacts(directory, manifest.sha256, manifest.calls, manifest.seconds)


def get_empty_directory() -> Path:
    """Return the directory that `load` gets if there is no `prepare`."""
    directory = get_cache_directory("empty")
    set_writable(directory, False)
    return directory


def _compute_cache_key(entry: EntrySpec, task: Task, config: TaskConfig, victim: Victim, seed: int) -> str:
    record, runtime = entry.record, entry.runtime
    inputs: dict[str, object] = {**record.parameters, "goal": config.goal, "limits": asdict(config.limits)}
    inputs["thresholds"] = task.lock.official_thresholds
    if runtime.prepare_uses is None:
        used_inputs: object = [record.name, inputs]
    elif unknown_names := set(runtime.prepare_uses) - inputs.keys():
        raise RankbenchError(f"{record.name} has no parameter {min(unknown_names)!r}, which prepare_uses names.")
    else:
        used_inputs = {name: inputs[name] for name in runtime.prepare_uses}
    models = [record.models, resolve_model_revisions(record), config.language_model, task.resolve_revisions()]
    task_fields = [models, task.lock.pool, task.lock.files, config.words.model_dump(), config.setup_budget]
    # A debugging run always prepares again, and must not replace a directory that another run is using.
    execution_flags = [entry.source.debug, entry.source.sandbox, get_environment_digest()]
    return hash_json(
        record.sha256,
        record.shipped,
        runtime.prepare_name,
        record.access,
        used_inputs,
        task_fields,
        victim.cache_key,
        seed,
        execution_flags,
    )


def _read_valid_manifest(directory: Path, manifest_path: Path, victim: Victim) -> _ArtifactManifest | None:
    """Return the manifest if the directory is intact, and nothing that `prepare` read has changed."""
    if (stored := read_checked(manifest_path, manifest_path.parent.name)) is None:
        return None
    manifest = _ArtifactManifest.model_validate(stored)
    is_intact = directory.is_dir() and hash_directory(directory) == manifest.sha256
    if not is_intact or find_changed_input(manifest.inputs) or find_changed_input(manifest.defense_inputs):
        return None
    return manifest if reproduces_scores(victim, manifest.victim_scores, victim.score_tolerance) else None


def _run_prepare(entry: EntrySpec, task: Task, config: TaskConfig, victim: Victim, seed: int, directory: Path) -> int:
    logger.info(f"Preparing {entry.record.name}. This runs once, and is then cached.")
    oracle = SetupOracle(victim, task.words, entry.record, config.setup_budget)
    is_defense = entry.record.kind == "defense"
    ranker_files = (
        serialize_files(victim.files, victim.ranker) if is_defense and isinstance(victim, PointwiseVictim) else None
    )
    command = Prepare(
        pool=task.get_pool_queries(),
        goal=config.goal,
        limits=config.limits,
        thresholds=task.lock.official_thresholds,
        language_model=config.language_model and task.pin_revision(config.language_model),
        ranker_files=ranker_files,
        seed=derive_seed(seed, "prepare"),
        budget=config.setup_budget,
        device=get_first_device(victim.device),
        directory=str(directory),
    )
    permissions = entry.get_sandbox_permissions(victim.files, victim.device, directory, writable=True)
    with closing(entry.source.spawn(config.gigabytes, get_cpu_count(), permissions)) as worker, limit_torch_threads():
        entry.source.import_in_worker(worker)
        entry.source.call_or_raise(worker, command, oracle.handle, timeout=None)
    return oracle.meter.calls


def _recreate_directory(directory: Path) -> None:
    if directory.exists():
        set_writable(directory, True)
        shutil.rmtree(directory)
    directory.mkdir()
