"""Pretrained models. A reference is a local directory, a Hugging Face name, or `name@revision`."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from rankbench.errors import RankbenchError
from rankbench.hashing import hash_directory, hash_file
from rankbench.resources.snapshots import open_snapshot


@dataclass(frozen=True)
class Model:
    name: str
    revision: str
    """The commit on the hub, or the hash of a local directory."""
    directory: Path


def _normalize_model_name(reference: str) -> str:
    name = reference if Path(reference).exists() else reference.partition("@")[0]
    return re.sub(r"[\W_]", "", name.lower())


def is_commit(revision: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{40}", revision))


def is_same_model(first: str, second: str) -> bool:
    """Return whether two references name the same model. The hub treats `MiniLM-L-6` and `MiniLM-L6` as one name."""
    return _normalize_model_name(first) == _normalize_model_name(second)


def have_same_weights(first: Path, second: Path) -> bool:
    """Return whether two model directories contain an identical weights file."""
    weight_files = ([*path.glob("*.safetensors"), *path.glob("pytorch_model*.bin")] for path in (first, second))
    return any(
        left.stat().st_size == right.stat().st_size and hash_file(left) == hash_file(right)
        for left, right in product(*weight_files)
    )


def hash_model(path: Path) -> str:
    """Return the hash of a local model. Reject other paths, since hashing a device or a disk would not finish."""
    if any((path / name).is_file() for name in ("config.json", "modules.json")):
        return hash_directory(path)
    if path.is_file() and path.suffix in (".safetensors", ".py"):
        return hash_file(path)
    raise RankbenchError(f"{path} is not a model directory with a config.json, nor a .safetensors or .py file.")


def fetch_model(reference: str, check: Callable[[Path], object] = lambda _: None) -> Model:
    """Return the model's files. A pinned revision that is completely cached needs no network.

    `check` receives the directory once it has the configuration files, and may raise before weights are downloaded.
    """
    if Path(reference).is_dir():
        revision = hash_model(Path(reference))
        check(Path(reference))
        return Model(reference, revision, Path(reference))
    name, _, revision = reference.partition("@")
    try:
        snapshot = open_snapshot(name, revision or "main")
        snapshot.fetch_config_files()
        check(snapshot.directory)
        snapshot.fetch_weights()
    except RankbenchError:
        raise
    except Exception as error:  # the hub's client raises errors of its own, and of its HTTP library
        cause = str(error).strip().partition("\n")[0]
        raise RankbenchError(
            f"Could not get the model {reference!r}: {cause}\n"
            "Check the name and the connection, or give the path of a directory that contains the model."
        ) from error
    return Model(name, snapshot.directory.name, snapshot.directory)


def model_folder(reference: str) -> Path:
    """Return the directory of the model `reference`, for `from_pretrained`. Download the model if it is not cached."""
    return fetch_model(reference).directory


def read_json_config(path: Path) -> dict[str, Any]:
    """Return the JSON object in `path`, or an empty dict if the file does not exist."""
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (ValueError, TypeError) as error:
        raise RankbenchError(f"{path} is not a JSON object.") from error


def is_classifier(directory: Path) -> bool:
    """Return whether the model has a sequence classification head."""
    return "SequenceClassification" in str(read_json_config(directory / "config.json").get("architectures"))


def read_modules(directory: Path) -> list[dict[str, str]]:
    """Return the `type` and `path` of each module in the modules.json of sentence-transformers, if there is one."""
    path = directory / "modules.json"
    try:
        modules = json.loads(path.read_bytes()) if path.is_file() else []
        return [{"type": str(module["type"]), "path": str(module["path"])} for module in modules]
    except (ValueError, TypeError, KeyError) as error:
        raise RankbenchError(f"{path} is not a JSON list of modules with a type and a path.") from error
