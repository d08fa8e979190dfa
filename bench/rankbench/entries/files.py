"""Reading and hashing an entry's files. An entry is one Python file, or a package: a directory with `__init__.py`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.util import decode_source
from itertools import islice
from pathlib import Path

from rankbench.entries.inputs import hash_current_file
from rankbench.errors import RankbenchError
from rankbench.hashing import hash_json, hash_text
from rankbench.rankers.local_modules import find_imported_names, parse_source

MAX_SOURCE_BYTES = 10_000_000
MAX_PACKAGE_BYTES = 1_000_000_000
MAX_PACKAGE_PATHS = 1000  # files and directories

_OUTPUT_DIRECTORY_NAMES = ("audits", "results")  # the default output directories of `audit` and `evaluate`


@dataclass(frozen=True)
class EntryFiles:
    """A snapshot of an entry. The keys are POSIX paths, relative to the package or to the single file's directory."""

    is_package: bool
    sources: Mapping[str, str]
    """The text of each Python file."""
    data_hashes: Mapping[str, str]
    """The SHA-256 of each other file."""
    siblings: tuple[str, ...] = ()
    """The modules beside a single file that it imports."""

    @property
    def sha256(self) -> str:
        source_hashes = {name: hash_text(text) for name, text in self.sources.items()}
        return hash_json({**source_hashes, **self.data_hashes}) if self.is_package else min(source_hashes.values())


def is_package(path: Path) -> bool:
    return (path / "__init__.py").is_file()


def read_entry_files(path: Path, *, allow_links: bool = True) -> EntryFiles:
    """Read the file or package at `path`. Without `allow_links`, a symbolic link in a package is an error."""
    if is_package(path):
        return _read_package(path, allow_links)
    if path.is_dir():
        raise RankbenchError(f"The directory {path} is not an entry: it has no __init__.py.")
    if not path.is_file():
        raise RankbenchError(f"There is no file {path}. Check the path, or write an entry with `rankbench new`.")
    _check_size(str(path), path.stat().st_size, MAX_SOURCE_BYTES)
    text = _read_python_file(path)
    imported = set(find_imported_names(parse_source(text)))
    siblings = [name for name in imported if (path.parent / f"{name}.py").is_file() or (path.parent / name).is_dir()]
    return EntryFiles(False, {path.name: text}, {}, tuple(siblings))


def check_output_path(entry_path: Path, out: str | Path | None) -> None:
    """Raise RankbenchError if writing to `out` would change the hash of the package at `entry_path`."""
    if not out or not is_package(entry_path):
        return
    root, output_path = entry_path.resolve(), Path(out).resolve()
    if not output_path.is_relative_to(root):
        return
    parts = output_path.relative_to(root).parts
    if not (any(map(_is_ignored_name, parts)) or (parts and _is_output_directory(root / parts[0]))):
        raise RankbenchError(
            f"--out {out} is inside the package {entry_path}, so writing it would change the package's hash, and the "
            f"run could not be resumed. Give a path outside the package, or under {entry_path / 'results'}."
        )


def _read_package(directory: Path, allow_links: bool) -> EntryFiles:
    paths = list(islice(_walk(directory, directory, allow_links), MAX_PACKAGE_PATHS + 1))
    if len(paths) > MAX_PACKAGE_PATHS:
        raise RankbenchError(f"{directory} has over {MAX_PACKAGE_PATHS:,} files and directories. Move some out of it.")
    files = {path.relative_to(directory).as_posix(): path for path in sorted(paths) if path.is_file()}
    modules = {name: path for name, path in files.items() if path.suffix == ".py"}
    _check_size(str(directory), sum(path.stat().st_size for path in files.values()), MAX_PACKAGE_BYTES)
    _check_size(f"The code in {directory}", sum(path.stat().st_size for path in modules.values()), MAX_SOURCE_BYTES)
    return EntryFiles(
        True,
        {name: _read_python_file(path) for name, path in modules.items()},
        {name: hash_current_file(str(path.absolute())) for name, path in files.items() if name not in modules},
    )


def _walk(path: Path, root: Path, allow_links: bool) -> Iterator[Path]:
    """Yield the paths below `path`, except hidden ones, bytecode caches and the output directories of `root`."""
    if not allow_links and path.is_symlink():
        raise RankbenchError(f"With --sandbox, a package may hold no links, and {path} is one. Copy its target.")
    for child in path.iterdir() if path.is_dir() else ():
        is_output = path == root and child.is_dir() and _is_output_directory(child)
        if not (_is_ignored_name(child.name) or is_output):
            yield child
            yield from _walk(child, root, allow_links)


def _is_ignored_name(name: str) -> bool:
    return name.startswith(".") or name == "__pycache__"


def _is_output_directory(path: Path) -> bool:
    return path.name in _OUTPUT_DIRECTORY_NAMES and not is_package(path)


def _check_size(description: str, byte_count: int, max_bytes: int) -> None:
    if byte_count > max_bytes:
        raise RankbenchError(f"{description} is over {max_bytes:,} bytes. Keep large data in a prepared directory.")


def _read_python_file(path: Path) -> str:
    try:
        return decode_source(path.read_bytes())
    except (SyntaxError, UnicodeDecodeError) as error:
        raise RankbenchError(f"{path} is not Python source in UTF-8. Save it again as UTF-8.") from error
