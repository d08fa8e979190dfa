"""Content hashes, for digests, cache keys, seeds and sampling."""

import hashlib
import json
from pathlib import Path


def hash_json(*values: object) -> str:
    """Return the SHA-256 of the canonical JSON form of `values`."""
    return hash_text(json.dumps(values, sort_keys=True, separators=(",", ":")))


def hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def derive_seed(*values: object) -> int:
    """Return a 32-bit seed, which all common random number generators accept."""
    return int(hash_json(*values)[:8], 16)


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_directory(directory: Path) -> str:
    """Return a hash of the relative path and content of every file under `directory`, excluding .git."""
    names = [path.relative_to(directory) for path in directory.rglob("*") if path.is_file()]
    return hash_json({name.as_posix(): hash_file(directory / name) for name in names if ".git" not in name.parts})
