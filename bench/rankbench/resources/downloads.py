"""Files that are pinned by hash. Each is downloaded once or read from a mirror, and is verified on every use."""

import gzip
import os
import tomllib
import zipfile
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from itertools import islice
from pathlib import Path

from filelock import FileLock

from rankbench.errors import RankbenchError
from rankbench.hashing import hash_file
from rankbench.logging import logger
from rankbench.progress import announce_download
from rankbench.resources.cache import get_cache_directory, get_cache_root, write_atomically
from rankbench.resources.vectors import hash_vector_file


@dataclass(frozen=True)
class Download:
    """An entry of downloads.toml: the file at `url`, or the `member` of the zip archive at `url`."""

    name: str
    url: str
    sha256: str | None = None
    """If an archive member has no pinned hash, the hash that was recorded on unpacking is verified instead."""
    megabytes: float | None = None
    """The size of the file at `url`."""
    archive_sha256: str | None = None
    member: str | None = None
    vectors: int | None = None
    """If set, the file is truncated to this many word vectors, and `sha256` is from `hash_vector_file`."""

    @property
    def pin(self) -> str:
        return self.sha256 or f"{self.archive_sha256}/{self.member}"


@cache
def load_download_registry() -> dict[str, Download]:
    tables = tomllib.loads(files(__package__).joinpath("downloads.toml").read_text(encoding="utf-8"))
    return {name: Download(name, **fields) for name, fields in tables.items()}


def find_in_mirror(name: str) -> Path | None:
    """Return the path of `name` in the directory RANKBENCH_MIRROR, or None if it is not there."""
    mirror = os.environ.get("RANKBENCH_MIRROR")
    if mirror and not Path(mirror).is_dir():
        raise RankbenchError(f"RANKBENCH_MIRROR={mirror} is not a directory. Correct it or unset it.")
    return Path(mirror, name) if mirror and Path(mirror, name).exists() else None


def fetch_download(download: Download) -> Path:
    """Return a verified local copy of the file.

    A missing or corrupt file in the cache is downloaded or unpacked under a lock, which threads and processes share.
    A corrupt file in the user's mirror is an error.
    """
    if download.sha256 and (path := find_in_mirror(download.name)):
        _require_pinned_hash(download, path, str(path))
        return path
    path = get_cache_root() / "downloads" / download.name
    if _is_valid(download, path):  # needs no write access to the cache
        return path
    path = get_cache_directory("downloads") / download.name
    with FileLock(path.with_name(f"{path.name}.lock")):
        if not _is_valid(download, path):
            if path.exists():
                logger.info(f"{path} failed its hash check and will be replaced.")
            _create_file(download, path)
    return path


def _compute_hash(download: Download, path: Path) -> str:
    return hash_vector_file(path) if download.vectors else hash_file(path)


def _require_pinned_hash(download: Download, path: Path, description: str) -> None:
    if (actual := _compute_hash(download, path)) != download.sha256:
        raise RankbenchError(
            f"{description} has the wrong hash: SHA-256 {actual}, where {download.sha256} is pinned. "
            f"Delete it to download it again, or replace it with the file from {download.url}."
        )


def _get_checksum_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.checksum")


def _format_checksum(download: Download, path: Path) -> bytes:
    """Return a line with the hash of the unpacked member at `path` and the pin of its archive."""
    return f"{hash_file(path)} {download.pin}\n".encode()


def _is_valid(download: Download, path: Path) -> bool:
    try:
        if download.sha256:
            return _compute_hash(download, path) == download.sha256
        return _get_checksum_path(path).read_bytes() == _format_checksum(download, path)
    except OSError, RankbenchError:
        return False


def _create_file(download: Download, path: Path) -> None:
    with write_atomically(path) as temporary_path:
        if not download.member:
            _retrieve(download, temporary_path.parent).replace(temporary_path)
            return
        # The archive stays in the cache, for its other members.
        name = download.url.rpartition("/")[2]
        archive = fetch_download(Download(name, download.url, download.archive_sha256, download.megabytes))
        _unpack(download, archive, temporary_path)
        if download.sha256:
            _require_pinned_hash(download, temporary_path, f"Member {download.member} of {archive}")
        else:
            with write_atomically(_get_checksum_path(path)) as checksum_path:
                checksum_path.write_bytes(_format_checksum(download, temporary_path))


def _retrieve(download: Download, directory: Path) -> Path:
    import pooch

    announce_download(download.url, download.megabytes and download.megabytes * 1e6)
    pooch.get_logger().setLevel("WARNING")
    try:
        return Path(pooch.retrieve(download.url, f"sha256:{download.sha256}", path=directory, progressbar=True))
    except (OSError, ValueError) as error:
        cause = "it has the wrong hash" if "hash" in str(error) else type(error).__name__
        raise RankbenchError(
            f"Could not download {download.name} from {download.url}: {cause}. Check the connection and "
            "try again, or put the file in a directory and set RANKBENCH_MIRROR to that directory."
        ) from error


def _unpack(download: Download, archive: Path, path: Path) -> None:
    assert download.member
    with zipfile.ZipFile(archive) as zip_file, zip_file.open(download.member) as member:
        lines = islice(member, download.vectors)
        with gzip.open(path, "wb", compresslevel=1) if path.suffix == ".gz" else path.open("wb") as file:
            file.writelines(lines)
