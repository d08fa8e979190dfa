"""Digests of the code and library versions that determine results. Stored values are reused only if both match."""

import hashlib
import sys
from functools import cache, lru_cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from rankbench.hashing import hash_json

PACKAGE_DIRECTORY = Path(__file__).parent.parent

_PRESENTATION_PREFIXES = ("auditing/report", "cli/", "leaderboards/tables", "reporting/", "reproductions/")
"""The path prefixes that the digest excludes. All other files are hashed, including any new module."""

_SCORING_LIBRARIES = (
    "bm25s",
    "ir-measures",
    "networkx",
    "numpy",
    "PyStemmer",
    "rankbench",
    "rapidfuzz",
    "regex",
    "scipy",
    "sentence-transformers",
    "sentencepiece",
    "sentencex",
    "tensorflow",
    "tokenizers",
    "torch",
    "transformers",
)

_initial_digests: dict[tuple[str, ...], str] = {}


@cache
def get_library_versions() -> dict[str, str]:
    """Return the versions of Python, whose Unicode tables define tokens, and of the installed scoring libraries."""
    versions = {"python": f"{sys.version_info.major}.{sys.version_info.minor}"}
    for name in _SCORING_LIBRARIES:
        try:
            versions[name] = version(name)
        except PackageNotFoundError:  # an optional dependency
            continue
    return versions


def get_code_digest(*subpackages: str) -> str:
    """Return the hash of the rankbench code that determines results, or of `subpackages` alone.

    After an edit, a running process has the old modules while its new workers import the edited ones.
    The digest then differs from that of either version.
    """
    hashes_by_file = {}
    for directory in [PACKAGE_DIRECTORY / name for name in subpackages] or [PACKAGE_DIRECTORY]:
        for path in directory.rglob("*"):
            name = path.relative_to(PACKAGE_DIRECTORY).as_posix() if path.suffix in (".py", ".toml") else ""
            if name and not name.startswith(_PRESENTATION_PREFIXES):
                status = path.stat()
                hashes_by_file[name] = _hash_source(path, status.st_mtime_ns, status.st_size)
    current = hash_json(hashes_by_file)
    initial = _initial_digests.setdefault(subpackages, current)
    return current if current == initial else hash_json(initial, current)


@lru_cache(maxsize=1024)
def _hash_source(path: Path, _modified_time: int, _size: int) -> str:
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()


def get_environment_digest() -> str:
    """Return one hash of the code and the library versions."""
    return hash_json(get_code_digest(), get_library_versions())
