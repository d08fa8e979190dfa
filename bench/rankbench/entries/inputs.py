"""What an entry depends on besides its own files: local modules, data files, packages and environment variables."""

import ast
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn

from rankbench.errors import RankbenchError
from rankbench.hashing import hash_json
from rankbench.rankers.local_modules import find_imported_names, parse_source
from rankbench.resources.environment import get_library_versions
from rankbench.resources.fingerprints import (
    ENVIRONMENT_PREFIX,
    LISTING_PREFIX,
    MISSING,
    MODEL_PREFIX,
    OUTPUT,
    PACKAGE_PREFIX,
    WEIGHT_SUFFIXES,
    compute_fingerprint,
)

_MAX_PATH_LENGTH = 1024
_LARGE_FILE_BYTES = 100_000
_CREDENTIAL_NAME = re.compile(r"(?:^|_)(?:(?:API)?KEY|TOKEN|SECRET|PASSWORD)(?:_|$)", re.IGNORECASE)
_FILE_NAME = re.compile(r"[^\s*?{}]*\w\.[A-Za-z]\w{0,11}")


class InputLog:
    """The inputs of one entry, over all of its workers."""

    def __init__(self, entry_path: Path, modules: Collection[str], data_hashes: Mapping[str, str]) -> None:
        """`modules` and `data_hashes` have the absolute paths of the entry's own files, which are not inputs."""
        self._entry_name = entry_path.name
        self._own_paths = {*modules, *data_hashes}
        self._data_hashes = dict(data_hashes)
        self._named_inputs: dict[str, str] = {}
        self._read_inputs: dict[str, str] = {}
        self._outputs: dict[str, str] = {}

    def get_fingerprints(self) -> dict[str, str]:
        """Return each input's fingerprint. A file that the entry both reads and writes counts as it is now."""
        return self._named_inputs | dict(self._read_inputs) | dict(self._outputs) | self.get_state_fingerprints()

    def get_state_fingerprints(self) -> dict[str, str]:
        """Return the current fingerprint of each file that the entry both reads and writes, such as a cache."""
        return {name: hash_current_file(name) for name in set(self._read_inputs) & set(self._outputs)}

    def get_accesses(self) -> list[tuple[str, str]]:
        """Return all that was passed to `add_accesses`."""
        return [*dict(self._outputs).items(), *dict(self._read_inputs).items()]

    def add_accesses(self, accesses: Iterable[tuple[str, str]]) -> None:
        """Record the names that a worker read, with their fingerprints, and those that it wrote, with OUTPUT.

        Raises:
            RankbenchError: If someone else changed a file that the entry had read before.
        """
        accesses = sorted(accesses, key=lambda access: access[1] != OUTPUT)
        self.check_data_files(accesses)
        for name, fingerprint in accesses:
            if name in self._own_paths:
                continue
            if fingerprint == OUTPUT:
                self._outputs[name] = OUTPUT
                continue
            earlier_fingerprint, self._read_inputs[name] = self._read_inputs.get(name), fingerprint
            if earlier_fingerprint is None and name.endswith(".py") and fingerprint != MISSING and Path(name).is_file():
                self.add_source(Path(name).read_bytes(), Path(name).parent)
            # The run's own result may appear in a listing.
            if (
                earlier_fingerprint not in (None, fingerprint)
                and name not in self._outputs
                and not name.startswith(LISTING_PREFIX)
            ):
                self._raise_changed(name)

    def check_data_files(self, accesses: Iterable[tuple[str, str]]) -> None:
        """Raise RankbenchError if a worker read a data file of the package that someone changed after it was hashed."""
        for name, fingerprint in accesses:
            if fingerprint == OUTPUT:
                self._data_hashes.pop(name, None)
            elif self._data_hashes.get(name, fingerprint) != fingerprint:
                self._raise_changed(name)

    def _raise_changed(self, name: str) -> NoReturn:
        raise RankbenchError(
            f"{name} changed while {self._entry_name} was using it. Run the command again, for a new run."
        )

    def add_source(self, source: str | bytes, directory: Path) -> None:
        """Record the packages that code imports, and the files and environment variables that its literals name."""
        tree = parse_source(source)
        covered = {name.lower().replace("-", "_") for name in get_library_versions()} | sys.stdlib_module_names
        imported = set(find_imported_names(tree)) - covered - {self._entry_name}
        self.add_names(PACKAGE_PREFIX + name for name in imported if _is_importable(name))
        self.add_names(
            ENVIRONMENT_PREFIX + name for name in _find_variable_names(tree) if not _CREDENTIAL_NAME.search(name)
        )
        outputs = set(_find_output_literals(tree))
        literals = [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and node not in outputs]
        self.add_values(literals, directory)

    def add_values(self, values: Iterable[object], directory: Path) -> None:
        """Record the files that strings name. Native libraries and child processes read files without an event."""
        strings = {value for value in values if isinstance(value, str) and _may_be_path(value)}
        # f"{directory}/model.onnx" and a shell command have a file's name as a part of the literal.
        parts = {word.strip("\"'").lstrip("/\\") for string in strings for word in string.split()}
        parts = {part for part in parts if _FILE_NAME.fullmatch(part)}
        bases = {Path.cwd(), directory.absolute()}
        directories = {path for string in strings for base in bases if (path := _join_path(base, string)).is_dir()}
        self.add_names(f"{MODEL_PREFIX}{path}" for path in directories if _has_weights(path))
        paths = [(string, _join_path(base, string)) for string in strings for base in bases | directories]
        files = {path for string, path in paths if path.is_file() or _FILE_NAME.fullmatch(string)}
        files |= {path for part in parts for base in bases | directories if (path := _join_path(base, part)).is_file()}
        self.add_names(set(map(str, files)) - self._own_paths)

    def add_names(self, names: Iterable[str]) -> None:
        """Record inputs as they are now, unless they are recorded already."""
        self._named_inputs.update({name: compute_fingerprint(name) for name in set(names) - self._named_inputs.keys()})


def hash_inputs(fingerprints: Mapping[str, str]) -> str | None:
    """Return a hash of the inputs' contents without their paths, or None if there are no inputs."""
    contents = sorted(set(fingerprints.values()) - {MISSING, OUTPUT})
    return hash_json(contents) if contents else None


def _find_output_literals(tree: ast.Module) -> Iterator[ast.expr]:
    """Yield the first argument of each call such as `open("log.txt", "a")`."""
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=ast.Name(id="open"), args=[path, ast.Constant(value=str(mode)), *_]) if "r" not in mode:
                yield path


def _find_variable_names(tree: ast.Module) -> Iterator[str]:
    """Yield the name in each `os.environ["NAME"]`, `os.environ.get("NAME")` and `os.getenv("NAME")`."""
    for node in ast.walk(tree):
        match node:
            case (
                ast.Call(func=reader, args=[ast.Constant(value=str(name)), *_])
                | ast.Subscript(value=reader, slice=ast.Constant(value=str(name)), ctx=ast.Load())
            ) if ast.unparse(reader).removeprefix("os.") in ("environ", "environ.get", "getenv"):
                yield name


def hash_current_file(name: str) -> str:
    """Return the SHA-256 of a file, or MISSING. A large file is hashed again only if its time or size changes."""
    try:
        status = Path(name).stat()
    except OSError:
        return MISSING
    if status.st_size < _LARGE_FILE_BYTES:
        return compute_fingerprint(name)
    return _hash_large_file(name, status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=1024)
def _hash_large_file(name: str, _modified: int, _size: int) -> str:
    return compute_fingerprint(name)


def _has_weights(directory: Path) -> bool:
    return any(path.suffix in WEIGHT_SUFFIXES for path in directory.glob("*"))


def _may_be_path(string: str) -> bool:
    return len(string) < _MAX_PATH_LENGTH and string.isprintable() and any(map(str.isalnum, string))


def _join_path(base: Path, name: str) -> Path:
    return Path(os.path.normpath(base / os.path.expanduser(name)))  # noqa: PTH111 (Path raises on an unknown "~name")


def _is_importable(name: str) -> bool:
    return name in sys.modules or find_spec(name) is not None
