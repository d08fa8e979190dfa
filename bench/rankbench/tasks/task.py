"""Opens a task's directory: its configuration, its lock, and its data, which is validated against the lock."""

import os
import tomllib
from codecs import BOM_UTF8
from functools import lru_cache
from importlib.resources import files
from pathlib import Path

from pydantic import ValidationError

from rankbench.api import PoolQuery
from rankbench.data.candidates import CandidateList, remove_overlap
from rankbench.data.lines import read_numbered_lines
from rankbench.errors import RankbenchError, UnknownNameError, format_validation_error
from rankbench.hashing import hash_json
from rankbench.rankers.loading import BM25, BUILT_IN_TERM_MODELS
from rankbench.resources.cache import get_cache_directory, get_cache_root
from rankbench.resources.downloads import fetch_download, load_download_registry
from rankbench.resources.lazy import locked_cached_property
from rankbench.resources.models import Model, fetch_model, hash_model, is_commit
from rankbench.tasks.config import TaskConfig, WordFiles
from rankbench.tasks.lock import Lock, hash_config, hash_pool
from rankbench.tasks.words import TaskWords, is_model

CONFIG_FILE = "task.toml"
LOCK_FILE = "lock.json"

_REVISION_KEY_PREFIX = "revision of "
_BUILT_IN_MODELS = (BM25, *BUILT_IN_TERM_MODELS, "universal-sentence-encoder-4")


def list_builtin_tasks() -> dict[str, Path]:
    root = Path(str(files("rankbench_tasks")))
    return {path.parent.name: path.parent for path in sorted(root.glob(f"*/{CONFIG_FILE}"))}


def find_task_directory(task: str | Path) -> Path:
    """Return the directory of a built-in task's name or of a path. A name takes precedence over a directory."""
    builtin_tasks = list_builtin_tasks()
    if isinstance(task, str) and task in builtin_tasks:
        return builtin_tasks[task]
    directory = Path(task).parent if Path(task).name == CONFIG_FILE else Path(task)
    if (directory / CONFIG_FILE).is_file():
        return directory
    if str(task) in builtin_tasks:
        return builtin_tasks[str(task)]
    error = UnknownNameError("task", str(task), builtin_tasks)
    raise RankbenchError(f"{error} Or give a directory with a {CONFIG_FILE}.")


class UnlockedTask:
    """A task's configuration and data, without validation against a lock."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        path = directory / CONFIG_FILE
        try:
            self.definition = TaskConfig.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
        except ValidationError as error:
            raise RankbenchError(f"{path}: {format_validation_error(error)}.") from error
        except ValueError as error:
            raise RankbenchError(f"{path} is not TOML in UTF-8: {error}.") from error
        self.words = TaskWords(self.definition.words, self.locate_file)

    @property
    def is_builtin(self) -> bool:
        builtin_directory = list_builtin_tasks().get(self.definition.name)
        return bool(builtin_directory and builtin_directory.samefile(self.directory))

    @property
    def lock_path(self) -> Path:
        """The lock file's path. It is in the cache for a built-in task whose corpus cannot be distributed."""
        shipped_path = self.directory / LOCK_FILE
        if shipped_path.exists() or not self.is_builtin:
            return shipped_path
        name = f"{self.definition.name}-{hash_config(self.definition)[:16]}.json"
        cached_path = get_cache_root() / "locks" / name
        return cached_path if cached_path.exists() else get_cache_directory("locks") / name

    @property
    def has_downloaded_texts(self) -> bool:
        """Whether the lists come from a published data set, whose license applies to them."""
        source = self.definition.lists.model_dump(mode="json")
        values = [item for value in source.values() for item in (value if isinstance(value, list) else [value])]
        is_download = any(isinstance(value, str) and value in load_download_registry() for value in values)
        return is_download or source["format"] == "ir_datasets"

    def locate_file(self, name: str) -> Path:
        """Return the path of `name`, which is a pinned download or a file in the task's directory."""
        if name in load_download_registry():
            return fetch_download(load_download_registry()[name])
        if not (self.directory / name).is_file():
            raise RankbenchError(f"{self.directory / CONFIG_FILE} names {name}, which is not in its directory.")
        return self.directory / name

    def get_model(self, reference: str) -> Model:
        """Return the model `reference` from the task's directory, or else from the hub at its pinned revision."""
        local_path = self.directory / reference
        return fetch_model(str(local_path) if local_path.is_dir() else self.pin_revision(reference))

    def pin_revision(self, reference: str) -> str:
        """Return `reference`, with the commit that the lock has for it, if any."""
        return reference

    def resolve_revisions(self) -> dict[str, str]:
        """Return the commit of each hub model that task.toml names without one, by its key in `Lock.files`."""
        definition = self.definition
        word_models = filter(is_model, definition.words.model_dump(exclude_none=True).values())
        references = filter(None, (definition.victim, definition.encoder, definition.language_model, *word_models))
        return {
            _REVISION_KEY_PREFIX + reference: self.get_model(reference).revision
            for reference in references
            if not is_commit(reference.partition("@")[2])
            and reference not in _BUILT_IN_MODELS
            and not any(path.exists() for path in (self.directory / reference, Path(reference).expanduser()))
        }

    @locked_cached_property
    def lists(self) -> dict[str, CandidateList]:
        """The candidate lists by query id, in sorted order."""
        return self._read_lists()

    @locked_cached_property
    def pool(self) -> list[CandidateList]:
        """The setup pool, without the queries of `lists` or, unless `pool_overlaps` is set, their documents."""
        return self._read_pool()

    def get_pool_queries(self) -> list[PoolQuery]:
        return [PoolQuery(candidates.query, list(candidates.texts.values())) for candidates in self.pool]

    def compute_file_hashes(self) -> dict[str, str]:
        """Return the hashes of the word files and local models. A hub model is pinned by its revision instead."""
        hashes = {}
        for name in self.definition.words.model_dump(exclude_none=True).values():
            if name in load_download_registry():
                hashes[name] = load_download_registry()[name].pin
            elif not is_model(name):
                hashes[name] = hash_json([line for _, line in read_numbered_lines(self.locate_file(name))])
        for role, name in self.definition.model_dump(include={"victim", "encoder", "language_model"}).items():
            if name and (path := self.directory / name).exists():
                hashes[role] = hash_model(path)
        return hashes

    def _read_lists(self) -> dict[str, CandidateList]:
        lists: dict[str, CandidateList] = {}
        for candidates in sorted(
            self.definition.lists.read(self.locate_file), key=lambda candidates: candidates.query_id
        ):
            if (query_id := candidates.query_id) in lists:
                raise RankbenchError(f"The task in {self.directory} has two lists for the query {query_id!r}.")
            lists[query_id] = candidates
        return lists

    def _read_pool(self) -> list[CandidateList]:
        pool = self.definition.pool.read(self.locate_file) if self.definition.pool else []
        return remove_overlap(pool, self.lists.values(), allow_shared_texts=self.definition.pool_overlaps)


class Task(UnlockedTask):
    """A locked task. Its data is read lazily, and raises RankbenchError if it differs from the lock."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        path = self.lock_path
        if not path.exists():
            raise self._create_lock_error(f"has no {LOCK_FILE}")
        try:
            self.lock = Lock.model_validate_json(path.read_bytes().removeprefix(BOM_UTF8))
        except ValidationError as error:
            raise self._create_lock_error(f"has a corrupt {LOCK_FILE} ({format_validation_error(error)})") from error
        if self.lock.definition != hash_config(self.definition):
            raise self._create_lock_error(f"has a {CONFIG_FILE} that differs from its lock")
        words = {role: self.pin_revision(name) for role, name in self.definition.words if name}
        self.words = TaskWords(WordFiles(**words), self.locate_file)

    def pin_revision(self, reference: str) -> str:
        commit = self.lock.files.get(_REVISION_KEY_PREFIX + reference)
        return f"{reference.partition('@')[0]}@{commit}" if commit else reference

    @property
    def source(self) -> str:
        """The reference to the task in a result: a built-in task's name, or a relative path."""
        return self.definition.name if self.is_builtin else "./" + Path(os.path.relpath(self.directory)).as_posix()

    def _read_lists(self) -> dict[str, CandidateList]:
        lists = super()._read_lists()
        actual = {query_id: candidates.digest for query_id, candidates in lists.items()} | self.compute_file_hashes()
        expected = {query_id: locked.sha256 for query_id, locked in self.lock.lists.items()}
        expected |= {key: value for key, value in self.lock.files.items() if not key.startswith(_REVISION_KEY_PREFIX)}
        if mismatches := actual.items() ^ expected.items():
            raise self._create_lock_error(f"has data that differs from its lock, first at {min(mismatches)[0]!r}")
        for query_id, locked in self.lock.lists.items():
            has_same_documents = query_id in lists and sorted(locked.order) == list(lists[query_id].texts)
            if not has_same_documents or not set(locked.targets) <= set(locked.order):
                raise self._create_lock_error(f"has a lock that does not fit the list of query {query_id!r}")
        return lists

    def _read_pool(self) -> list[CandidateList]:
        pool = super()._read_pool()
        if hash_pool(pool) != self.lock.pool:
            raise self._create_lock_error("has a set-up pool that differs from its lock")
        return pool

    def _create_lock_error(self, problem: str) -> RankbenchError:
        return RankbenchError(
            f"The task in {self.directory} {problem}. If that is intended, freeze it again with "
            f"`rankbench tasks --lock {self.directory}`; earlier results will then no longer compare with new ones."
        )


def open_task(reference: str | Path) -> Task:
    """Open a locked task by a built-in task's name or by its directory."""
    task = Task(find_task_directory(reference))
    return _load_cached_task(task.directory, task.lock.digest) if task.is_builtin else task


@lru_cache(maxsize=1)
def _load_cached_task(directory: Path, _digest: str) -> Task:
    """Return a shared instance of a built-in task, so that consecutive runs read its pinned data only once."""
    return Task(directory)


def open_recorded_task(source: str, digest: str, directory: str | Path | None = None) -> Task:
    """Open a result's task from `directory`, or else `source`. Raise RankbenchError if its `digest` differs."""
    try:
        task = open_task(directory or source)
    except RankbenchError as error:
        raise RankbenchError(f"{error}\nName the result's task with --task.") from error
    if task.lock.digest != digest:
        raise RankbenchError(f"The task in {task.directory} is not the one that was run: its digest differs.")
    return task
