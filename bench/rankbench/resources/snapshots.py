"""One revision of a model in the Hugging Face cache: selecting the required files, and downloading missing ones.

The hub's client caches each commit's file listing beside the files, so completeness can be checked offline.
The client is imported lazily, since most workers need no model.
"""

import glob
import json
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from tqdm import tqdm

from rankbench.progress import announce_download

# A .py file is fetched, and runs only with --trust-remote-code.
_CONFIG_SUFFIXES = (".json", ".txt", ".model", ".jinja", ".spm", ".codes", ".tiktoken", ".py")
_TOKENIZER_FILES = re.compile(r"tokenizer\.json|vocab\.(txt|json)|.*\.(model|spm)")
_MODULE_DIRECTORY = re.compile(r"(.*_)?\d+_\w+|additional_chat_templates")  # 1_Pooling, query_0_Transformer
_DUPLICATE_WEIGHTS = re.compile(r"consolidated.*|(pytorch_)?model\.\w+(-\d+-of-\d+)?\.(safetensors|bin)")
_MAX_TIMEOUT_SECONDS = 7 * 86_400


class Snapshot:
    def __init__(self, name: str, directory: Path, sizes: dict[str, int]) -> None:
        """`sizes` maps each file of the repository to its size in bytes."""
        self.directory = directory
        self._name, self._sizes = name, sizes

    def fetch_config_files(self) -> None:
        self._fetch_files([file for file in self._sizes if file == "modules.json"])
        if not self._list_weights():
            raise ValueError("it has no weights for PyTorch")
        self._fetch_files([file for file in self._list_model_files() if file.endswith(_CONFIG_SUFFIXES)])

    def fetch_weights(self) -> None:
        if missing := self._list_missing(self._list_weights()):
            announce_download(self._name, sum(self._sizes[file] for file in missing))
            self._fetch_files(missing, show_progress=True)

    def _list_model_files(self) -> list[str]:
        """Return the files at the root and in modules' directories. Other directories hold exports or checkpoints."""
        module_paths = [PurePosixPath(path) for path in _read_module_paths(self.directory)]

        def is_model_directory(directory: PurePosixPath) -> bool:
            if not directory.parts or any(path.is_relative_to(directory) for path in module_paths):
                return True
            return bool(_MODULE_DIRECTORY.fullmatch(directory.name)) and is_model_directory(directory.parent)

        return [file for file in self._sizes if is_model_directory(PurePosixPath(file).parent)]

    def _list_weights(self) -> list[str]:
        """Return each directory's safetensors files, or else its PyTorch pickles."""
        paths = [path for path in map(PurePosixPath, self._list_model_files()) if not _is_duplicate(path)]
        safetensors = [path for path in paths if path.suffix == ".safetensors"]
        safetensors_directories = {path.parent for path in safetensors if path.name.startswith("model")}
        pickles = [
            path for path in paths if path.match("pytorch_model*.bin") and path.parent not in safetensors_directories
        ]
        return [str(path) for path in safetensors + pickles]

    def _list_missing(self, files: Sequence[str]) -> list[str]:
        return [file for file in files if not (self.directory / file).is_file()]

    def _fetch_files(self, files: Sequence[str], *, show_progress: bool = False) -> None:
        from huggingface_hub.errors import LocalEntryNotFoundError

        if missing := self._list_missing(files):
            with suppress(LocalEntryNotFoundError):
                _download_files(self._name, self.directory.name, missing, show_progress=show_progress)
        if missing := self._list_missing(missing):
            raise ValueError(f"the cache lacks {missing[0]}, and the hub cannot be reached")


def open_snapshot(name: str, revision: str) -> Snapshot:
    """Resolve `revision` on the hub, or in the cache if it is a commit or the hub cannot be reached."""
    from huggingface_hub import RepoFile, constants, list_repo_tree
    from huggingface_hub.file_download import REGEX_COMMIT_HASH, repo_folder_name

    repository = Path(constants.HF_HUB_CACHE, repo_folder_name(repo_id=name, repo_type="model"))
    is_pinned = bool(REGEX_COMMIT_HASH.fullmatch(revision))
    if is_pinned and (sizes := _read_cached_listing(name, revision)):
        return Snapshot(name, repository / "snapshots" / revision, sizes)
    connection_error = _check_connection(name, revision)
    if connection_error is None:
        commit = _download_files(name, revision, ["config.json", "modules.json"]).name
    else:
        reference = repository / "refs" / revision
        commit = reference.read_text().strip() if not is_pinned and reference.is_file() else revision
    directory = repository / "snapshots" / commit
    if connection_error and not directory.is_dir():
        raise connection_error
    sizes = _read_cached_listing(name, commit)
    if not sizes and connection_error is None:  # the client could not write its listing to the cache
        listing = list_repo_tree(name, revision=commit, recursive=True)
        sizes = {file.path: file.size for file in listing if isinstance(file, RepoFile)}
    return Snapshot(name, directory, sizes or _scan_snapshot(directory))


def _check_connection(name: str, revision: str) -> Exception | None:
    """Return the error of one request if the hub is unreachable. The client's listing would retry for 23 seconds."""
    from huggingface_hub import constants, errors, model_info

    try:
        model_info(name, revision=revision, timeout=min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS))
    except errors.HfHubHTTPError as error:
        return error if error.response.status_code >= 500 or error.response.status_code == 429 else None
    except Exception as error:  # offline mode, or an error of the client's HTTP library
        return error
    return None


def _read_cached_listing(name: str, commit: str) -> dict[str, int]:
    from huggingface_hub import errors, get_cached_repo_tree

    try:
        return {file.path: file.size for file in get_cached_repo_tree(name, revision=commit)}
    except errors.CachedRepoTreeNotFoundError:
        return {}


def _scan_snapshot(directory: Path) -> dict[str, int]:
    """Return the file sizes of a snapshot without a cached listing. Raise ValueError if a required file is missing."""
    files = {path.relative_to(directory).as_posix(): path for path in directory.rglob("*") if path.is_file()}
    if missing := _find_missing_file(directory, files):
        raise ValueError(f"its cached copy may be incomplete, as it lacks {missing}, and the hub cannot be reached")
    return {file: path.stat().st_size for file, path in files.items()}


def _find_missing_file(directory: Path, files: Collection[str]) -> str | None:
    # A loader that fetches file by file records those that do not exist. AutoModel never requests modules.json.
    no_exist_directory = directory.parent.parent / ".no_exist" / directory.name
    if (
        "modules.json" not in files
        and no_exist_directory.is_dir()
        and not (no_exist_directory / "modules.json").exists()
    ):
        return "modules.json"
    if not any(_TOKENIZER_FILES.fullmatch(PurePosixPath(file).name) for file in files):
        return "a tokenizer"
    required = [path for path in _read_module_paths(directory) if not path.endswith("Normalize")]  # has no files
    for index in directory.rglob("*.index.json"):
        shards = json.loads(index.read_bytes()).get("weight_map", {}).values()
        if index.name.startswith("model.") or not any(index.parent.glob("*.safetensors")):
            required += [str((index.parent / shard).relative_to(directory)) for shard in shards]
    return next((path for path in required or ["config.json"] if not (directory / path).exists()), None)


def _read_module_paths(directory: Path) -> list[str]:
    with suppress(OSError, ValueError, TypeError, KeyError):  # loading the model reports a malformed file
        return [str(module["path"]) for module in json.loads((directory / "modules.json").read_bytes())]
    return []


def _is_duplicate(path: PurePosixPath) -> bool:
    """Return whether `path` is a variant of the weights, such as model.fp16.safetensors."""
    return bool(_DUPLICATE_WEIGHTS.fullmatch(path.name))


class _DisabledProgressBar(tqdm):  # type: ignore[type-arg]
    def __init__(self, *arguments: Any, **options: Any) -> None:
        options["disable"] = True
        super().__init__(*arguments, **options)


def _download_files(name: str, revision: str, files: Sequence[str], *, show_progress: bool = False) -> Path:
    from huggingface_hub import constants, snapshot_download

    # Users of slow mirrors set these timeouts to years. The client's HTTP library overflows above 24 days.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    patterns = [glob.escape(file) for file in files]
    progress_bar: Any = None if show_progress else _DisabledProgressBar
    return Path(snapshot_download(name, revision=revision, allow_patterns=patterns, tqdm_class=progress_bar))
