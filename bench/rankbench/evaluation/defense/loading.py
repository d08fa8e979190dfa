"""`load_defense`: a defense as a plain ranker, in your own process."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from uuid import uuid4

from rankbench.api import Defense, Entry, Ranker
from rankbench.entries.inspection import inspect_entry
from rankbench.entries.metadata import check_requirements
from rankbench.entries.source import EntrySource, read_source, resolve_asset_directory
from rankbench.errors import NotADefenseError
from rankbench.evaluation.preparation import get_empty_directory, prepare_entry
from rankbench.inference.devices import resolve_device
from rankbench.rankers.loading import RankerFiles, get_ranker_files, load_ranker
from rankbench.tasks.locking import load_or_lock_task
from rankbench.victims.pointwise import PointwiseVictim
from rankbench.workers.child import discovery
from rankbench.workers.child.defended_ranker import DefendedRanker


def load_defense(
    entry: str | Path,
    ranker: Ranker | str | Path,
    *,
    settings: Mapping[str, Any] | None = None,
    task: str | Path = "dl19-defense",
    seed: int = 0,
    device: str | None = None,
) -> Ranker:
    """Wrap a ranker in a defense.

    Args:
        entry: The defense: a baseline's name, a Python file or a package's directory.
        ranker: The base ranker, or a name that `load_ranker` takes.
        settings: The defense's parameters.
        task: The task whose pool `prepare` learns from. `evaluate` with the same task, ranker and seed caches that.
        seed: The defense's seed. Keep it secret if the defense is random.
        device: The default is a GPU if there is one.

    Returns:
        The defended ranker, which has `score(query, texts)`.
    """
    device = resolve_device(device)
    base = load_ranker(str(ranker), device) if isinstance(ranker, str | Path) else ranker
    source = read_source(entry, settings or {})
    check_requirements(source.path)
    defense, _ = discovery.import_entry(source.create_open_command())
    if not issubclass(defense, Defense):
        raise NotADefenseError(defense.name)
    directory = _get_prepared_directory(defense, source, base, task, seed, device)
    discovery.set_shared_state(defense, defense.load(directory, device))
    return DefendedRanker(defense, base, seed)


def _get_prepared_directory(
    defense: type[Defense], source: EntrySource, ranker: Ranker, task: str | Path, seed: int, device: str
) -> Path:
    if defense.prepared is not None:
        return resolve_asset_directory(source, defense.prepared)
    if defense.prepare is Entry.prepare:
        return get_empty_directory()
    files = get_ranker_files(ranker) or RankerFiles(type(ranker).__name__, "")
    # A ranker that is code has no stable identity, so its prepared directory is never taken from the cache.
    victim = PointwiseVictim(
        ranker, files, device, state=uuid4().hex if files.is_python_file or not files.path else None
    )
    locked_task = load_or_lock_task(task, device)
    return prepare_entry(
        inspect_entry(source, locked_task.definition), locked_task, locked_task.definition, victim, seed
    ).directory
