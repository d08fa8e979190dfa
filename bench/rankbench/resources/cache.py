"""The on-disk cache. All of its content can be downloaded or computed again."""

import json
import os
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Literal, cast

from filelock import FileLock
from platformdirs import user_cache_path

from rankbench.hashing import hash_json, hash_text
from rankbench.logging import logger
from rankbench.resources.environment import get_environment_digest

CacheKind = Literal[
    "answers",
    "checks",
    "detectors",
    "downloads",
    "empty",
    "equivalence",
    "lexicons",
    "lists",
    "locks",
    "prepared",
    "scores",
    "tfhub",
]

_TRUSTED_KINDS = {"downloads", "empty", "lists", "locks", "tfhub"}
"""The kinds that `bypass_cache` does not affect: they are checked against an external hash, or are not computed."""

_LOCKED_KINDS = {"lexicons", "lists"}
"""The kinds that are expensive to compute, so concurrent processes wait for one of them to do it."""

_active_bypasses: list[object] = []


def get_cache_root() -> Path:
    return Path(os.environ.get("RANKBENCH_CACHE") or user_cache_path("rankbench")).expanduser().absolute()


def _is_bypassed(kind: CacheKind) -> bool:
    return bool(_active_bypasses) and kind not in _TRUSTED_KINDS


def get_cache_directory(kind: CacheKind) -> Path:
    """Return the writable directory for `kind`. If the cache is read-only, return a temporary one."""
    if _is_bypassed(kind):
        return _get_temporary_directory(f"bypass/{kind}")
    directory = get_cache_root() / kind
    with suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
    if directory.is_dir() and (kind == "empty" or os.access(directory, os.W_OK)):
        return directory
    _report_read_only(get_cache_root())
    return _get_temporary_directory(kind)


@contextmanager
def bypass_cache() -> Iterator[None]:
    """Within the block, in every thread, use only values that this process computed within such a block."""
    _active_bypasses.append(None)
    try:
        yield
    finally:
        _active_bypasses.pop()


@cache
def _report_read_only(root: Path) -> None:
    logger.info(
        f"The cache {root} is not writable, so new values are not stored. Set RANKBENCH_CACHE to a writable directory."
    )


@cache
def _create_temporary_root() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="rankbench-", ignore_cleanup_errors=True)


def _get_temporary_directory(name: str) -> Path:
    directory = Path(_create_temporary_root().name, name)
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def set_writable(directory: Path, writable: bool) -> None:
    for path in [directory, *directory.rglob("*")]:
        if not path.is_symlink():
            mode = path.stat().st_mode
            if (new_mode := mode | stat.S_IWUSR if writable else mode & ~0o222) != mode:
                path.chmod(new_mode)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which is atomically renamed to `path` if the block succeeds."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as directory:
        temporary_path = Path(directory) / path.name
        yield temporary_path
        temporary_path.replace(path)


def write_checked(path: Path, key: str, value: object) -> None:
    """Write a line with the checksum of `key` and `value`, followed by `value` as JSON."""
    text = json.dumps(value)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(f"{hash_text(key + text)}\n{text}", encoding="utf-8")


def read_checked(path: Path, key: str) -> object | None:
    """Return the value that `write_checked` stored under `key`, or None if the file is missing or corrupt."""
    try:
        checksum, _, text = path.read_text(encoding="utf-8").partition("\n")
    except OSError, UnicodeDecodeError:
        return None
    return json.loads(text) if checksum == hash_text(key + text) else None


def get_or_compute[T](
    kind: CacheKind,
    key: str,
    compute: Callable[[], T],
    *,
    environment: str | None = None,
) -> T:
    """Return a JSON value, computed once for each key.

    Args:
        kind: The subdirectory of the cache.
        key: The hash of the value's inputs.
        compute: Computes the value. It must not return None.
        environment: The hash of the code that computes the value. The default is `get_environment_digest()`.
    """
    key = hash_json(key, environment or get_environment_digest())
    path = get_cache_directory(kind) / f"{key}.json"
    for candidate in [path] if _is_bypassed(kind) else dict.fromkeys([path, get_cache_root() / kind / path.name]):
        if (cached := read_checked(candidate, key)) is not None:
            return cast(T, cached)
    if kind not in _LOCKED_KINDS:
        write_checked(path, key, value := compute())
        return value
    with FileLock(path.with_suffix(".lock")):
        if (cached := read_checked(path, key)) is None:
            write_checked(path, key, cached := compute())
    return cast(T, cached)
