"""Fingerprints of an entry's inputs. An input's name is a file path, or starts with one of the prefixes below."""

import os
from collections.abc import Mapping
from pathlib import Path

from rankbench.hashing import hash_file, hash_json

ENVIRONMENT_PREFIX = "environment:"
"""The value of an environment variable."""
LISTING_PREFIX = "listing:"
"""The names in a directory."""
MODEL_PREFIX = "model:"
"""The weights and tokenizer files in a model's directory."""
PACKAGE_PREFIX = "package:"
"""The installed versions of a top-level package."""

MISSING = "missing"
OUTPUT = "output"
"""The placeholder fingerprint of a file that the entry writes, which is therefore not an input."""

PRIVATE_SUFFIX = ".private"
"""Appended to a result's file name to name the file of its private values."""

WEIGHT_SUFFIXES = (".bin", ".gguf", ".onnx", ".safetensors")
"""A directory that contains such a file is treated as a model."""

_MODEL_SUFFIXES = (".json", ".model", *WEIGHT_SUFFIXES)
_GENERATED_NAMES = ("__pycache__", "audits", "results")


def compute_fingerprint(name: str) -> str:
    """Return a value that changes when the input `name` does."""
    try:
        if name.startswith(PACKAGE_PREFIX):
            from importlib.metadata import packages_distributions, version

            distributions = packages_distributions().get(name.removeprefix(PACKAGE_PREFIX), [])
            return hash_json(sorted(map(version, distributions))) if distributions else MISSING
        if name.startswith(ENVIRONMENT_PREFIX):
            value = os.environ.get(name.removeprefix(ENVIRONMENT_PREFIX))
            return MISSING if value is None else hash_json(name, ascii(value))
        if name.startswith(LISTING_PREFIX):
            paths = Path(name.removeprefix(LISTING_PREFIX)).iterdir()
            return hash_json(sorted(path.name for path in paths if not _is_generated(path.name)))
        if name.startswith(MODEL_PREFIX):
            paths = (path for path in Path(name.removeprefix(MODEL_PREFIX)).iterdir() if path.suffix in _MODEL_SUFFIXES)
            return hash_json({path.name: compute_fingerprint(str(path)) for path in paths})
        return hash_file(Path(name)) if os.path.isfile(name) else MISSING  # noqa: PTH113
    except OSError:
        return MISSING


def find_changed_input(fingerprints: Mapping[str, str]) -> str | None:
    """Return the name of an input that no longer has its recorded fingerprint."""
    inputs = (name for name, recorded in fingerprints.items() if recorded != OUTPUT)
    return next((name for name in inputs if compute_fingerprint(name) != fingerprints[name]), None)


def _is_generated(name: str) -> bool:
    return name in _GENERATED_NAMES or name.startswith(".") or name.endswith(PRIVATE_SUFFIX)
