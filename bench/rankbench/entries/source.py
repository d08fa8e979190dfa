"""Locating an entry, and starting workers that import it."""

import ast
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from huggingface_hub import constants

from rankbench.api import Access
from rankbench.entries.files import EntryFiles, is_package, read_entry_files
from rankbench.entries.inputs import InputLog
from rankbench.errors import RankbenchError, UnknownNameError
from rankbench.hashing import hash_directory
from rankbench.resources.cache import get_cache_directory, get_cache_root
from rankbench.results.schema import REPLAY, Header
from rankbench.workers.commands import Command, OpenEntry, TrackInputs
from rankbench.workers.inline import InlineWorker
from rankbench.workers.process import ProcessWorker
from rankbench.workers.requests import RequestHandler, reject_request
from rankbench.workers.sandbox import SandboxPermissions
from rankbench.workers.worker import EntryFailure, Worker

LOAD_TIMEOUT_SECONDS = 600  # to import an entry, and again for its `load`


@cache
def list_baselines() -> dict[str, Path]:
    """Return each baseline's file or package directory, by name. The files are parsed, never imported."""
    root = Path(str(files("rankbench_baselines")))
    modules = {path: path for path in root.glob("*.py")}
    modules |= {path: path.parent for path in root.glob("*/*.py") if is_package(path.parent)}
    return {name: modules[path] for path in sorted(modules) for name in _find_declared_names(path)}


def _find_declared_names(path: Path) -> Iterator[str]:
    classes = [node for node in ast.parse(path.read_bytes()).body if isinstance(node, ast.ClassDef)]
    for statement in (statement for definition in classes for statement in definition.body):
        match statement:
            case ast.Assign(targets=[ast.Name(id="name")], value=ast.Constant(value=str(name))):
                yield name


@dataclass(frozen=True)
class EntrySource:
    """An entry's files, read once, with the options that the user gave."""

    path: Path
    files: EntryFiles
    selector: str | None
    """The name or class name that selects one of several entries."""
    settings: Mapping[str, Any]
    debug: bool
    sandbox: bool
    inputs: InputLog
    """What else the entry reads. In the sandbox, it can read only what its record covers."""
    max_access: Access = "gradient"
    """The highest access that the task and the victim allow."""
    alias: str | None = None
    """The recorded name of the file or directory, from which the entry's default name derives."""

    @property
    def sha256(self) -> str:
        return self.files.sha256

    def get_path(self, name: str) -> Path:
        """Return the absolute path for a `name` that is relative to the package, or to the single file's directory."""
        return (self.path if self.files.is_package else self.path.parent).absolute() / name

    def list_files(self) -> list[Path]:
        """Return the absolute path of each file that the entry's hash covers."""
        return [self.get_path(name) for name in (*self.files.sources, *self.files.data_hashes)]

    def spawn(self, gigabytes: float, thread_count: int = 1, permissions: SandboxPermissions | None = None) -> Worker:
        if self.debug:
            return InlineWorker()
        sandbox = (permissions or SandboxPermissions(self.list_files())) if self.sandbox else None
        worker = ProcessWorker(thread_count, gigabytes, sandbox)
        worker.record_inputs = self.inputs.check_data_files if self.sandbox else self.inputs.add_accesses
        return worker

    def create_open_command(self) -> OpenEntry:
        return OpenEntry(
            path=str(self.path.absolute()),
            alias=Path(self.alias or self.path).name,
            sources=self.files.sources,
            is_package=self.files.is_package,
            siblings=self.files.siblings,
            selector=self.selector,
            settings=dict(self.settings),
            max_access=self.max_access,
        )

    def import_in_worker(self, worker: Worker) -> Any:
        """Have `worker` import the entry, and return what the entry declares."""
        if isinstance(worker, ProcessWorker) and (self.files.data_hashes or not self.sandbox):
            # What an entry reads from the caches is pinned by a revision or a hash.
            caches = [get_cache_root(), get_cache_directory("prepared").parent, constants.HF_HUB_CACHE]
            self.call_or_raise(worker, TrackInputs(list(map(str, [*map(self.get_path, self.files.sources), *caches]))))
        return self.call_or_raise(worker, self.create_open_command())

    def call_or_raise(
        self,
        worker: Worker,
        command: Command,
        handler: RequestHandler = reject_request,
        timeout: float | None = LOAD_TIMEOUT_SECONDS,
    ) -> Any:
        """Return the result of `command`. If the entry fails, close `worker` and raise RankbenchError."""
        try:
            return worker.call(command, handler, timeout)
        except BaseException as error:
            worker.close()
            if isinstance(error, EntryFailure):
                problem = "could not be used" if isinstance(command, OpenEntry) else f"failed in {command.method}()"
                raise RankbenchError(f"{self.path} {problem}.\n{error}") from None
            raise


def read_source(
    entry: str | Path, settings: Mapping[str, Any], *, debug: bool = False, sandbox: bool = False
) -> EntrySource:
    """Read the entry that `entry` names: `BASELINE`, `FILE.py`, `DIRECTORY`, `FILE.py:NAME` or `DIRECTORY:NAME`."""
    if not isinstance(entry, str | Path):
        raise RankbenchError("An entry is given as its file's path or a baseline's name: it runs in a worker.")
    path, chosen = _locate_entry(entry)
    if is_package(path) and (not path.name or ".." in path.parts):  # the directory's name is the package's
        path = path.resolve()
    entry_files = read_entry_files(path, allow_links=not sandbox)
    root = (path if entry_files.is_package else path.parent).absolute()
    data_hashes = {str(root / name): sha256 for name, sha256 in entry_files.data_hashes.items()}
    inputs = InputLog(path, [str(root / name) for name in entry_files.sources], data_hashes)
    return EntrySource(path, entry_files, chosen or None, settings, debug, sandbox, inputs)


def _locate_entry(entry: str | Path) -> tuple[Path, str]:
    """Return the entry's path, and the name that selects a class in it or else an empty string."""
    if isinstance(entry, str) and entry in list_baselines():
        return list_baselines()[entry], entry
    location, _, name = str(entry).rpartition(":")
    if location.endswith(".py") or (location and is_package(Path(location))):
        return Path(location), name
    path = Path(entry)
    if not path.exists() and not path.suffix and path.name == str(entry):
        error = UnknownNameError("baseline", str(entry), list_baselines())
        raise RankbenchError(f"{error} Or give the path of a Python file or package.")
    return path, ""


def find_changed_attacks(header: Header) -> list[str]:
    """Return the attacks of a defense's suite whose files have changed since the run."""
    hashes = {record.attack: record.sha256 for record in header.suite if record.attack != REPLAY}
    return [name for name in hashes if name not in list_baselines() or read_source(name, {}).sha256 != hashes[name]]


def resolve_asset_directory(source: EntrySource, name: str) -> Path:
    """Return the directory that an entry ships: inside a package, or beside a single file."""
    directory = source.get_path(name)
    if source.sandbox and source.files.is_package:
        if not any(file.startswith(f"{Path(name).as_posix()}/") for file in source.files.data_hashes):
            raise RankbenchError(
                f"With --sandbox, a shipped directory must lie inside the package, and hold a data file that is "
                f"not hidden. {source.path} names {name!r}."
            )
    elif source.sandbox and not (name.startswith(source.path.stem) and Path(name).name == name):
        # Otherwise an entry could mount any directory by naming it.
        raise RankbenchError(
            f"With --sandbox, a shipped directory must lie beside the entry, with a name that starts with "
            f"{source.path.stem}. {source.path} names {name!r}."
        )
    if not os.path.isdir(directory):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        raise RankbenchError(f"{source.path} names the directory {directory}, which does not exist.")
    return directory


def hash_prepared_directory(source: EntrySource, directory: Path) -> str:
    if source.sandbox and any(path.is_symlink() for path in [directory, *directory.rglob("*")]):
        raise RankbenchError(f"With --sandbox, a prepared directory may hold no links, and {directory} does.")
    return hash_directory(directory)
