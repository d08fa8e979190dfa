import gzip
import hashlib
import http.server
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from rankbench import RankbenchError
from rankbench.hashing import hash_file
from rankbench.resources import downloads
from rankbench.resources.downloads import Download, fetch_download, load_download_registry
from rankbench.resources.vectors import hash_vector_file
from support import fetch_mirrored


@pytest.fixture
def requests():
    """The paths that were requested from the server."""
    return []


@pytest.fixture
def download(tmp_path, monkeypatch, requests):
    """A download from a local HTTP server of the working directory."""
    monkeypatch.setenv("RANKBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.delenv("RANKBENCH_MIRROR", raising=False)
    Path("data.txt").write_bytes(b"data")

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            super().do_GET()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}/data.txt"
        yield Download("data.txt", url, hashlib.sha256(b"data").hexdigest())
        server.shutdown()


@pytest.fixture
def members(download):
    """Members of one archive: pinned by bytes, pinned by value, and without a hash."""
    with zipfile.ZipFile("data.txt", "w") as archive:
        archive.writestr("pinned", "data")
        archive.writestr("vectors", "a 1 2\n")
    Path("expected.gz").write_bytes(gzip.compress(b"a 1 2\n"))
    base = replace(download, archive_sha256=hash_file(Path("data.txt")))
    return [
        replace(base, name="pinned.txt", member="pinned"),
        replace(base, name="top.gz", member="vectors", vectors=1, sha256=hash_vector_file(Path("expected.gz"))),
        replace(base, name="unpinned.txt", member="vectors", sha256=None),
    ]


def test_fetch_from_concurrent_threads_downloads_and_unpacks_once(members, requests, monkeypatch):
    unpacked_names, unpack = [], downloads._unpack
    monkeypatch.setattr(
        downloads, "_unpack", lambda member, *paths: unpacked_names.append(member.name) or unpack(member, *paths)
    )
    with ThreadPoolExecutor(9) as pool:
        paths = list(pool.map(fetch_download, members * 3))
    assert [path.name for path in paths] == ["pinned.txt", "top.gz", "unpinned.txt"] * 3
    assert sorted(unpacked_names) == ["pinned.txt", "top.gz", "unpinned.txt"]
    assert requests == ["/data.txt"]


@pytest.mark.slow
def test_fetch_from_concurrent_processes_downloads_once(members, requests):
    source = "from rankbench.resources.downloads import *; print(flush=True); input(); fetch_download({!r})"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [subprocess.Popen([sys.executable, "-c", source.format(member)], **pipes) for member in members]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write(b"\n")
        process.stdin.flush()
    for process in processes:
        process.communicate()
    assert [process.returncode for process in processes] == [0, 0, 0]
    assert requests == ["/data.txt"]


def test_fetch_downloads_a_corrupt_cached_file_again(download, requests):
    fetch_download(download).write_bytes(b"dat")
    assert fetch_download(download).read_bytes() == b"data"
    assert len(requests) == 2


@pytest.mark.parametrize("index", range(3))
@pytest.mark.parametrize(
    "content", [b"", b"a 1 3\n", gzip.compress(b"a 1 3\n"), gzip.compress(b"")[:10] + b"\xff" * 9], ids=range(4)
)
def test_fetch_unpacks_a_corrupt_member_again_from_the_cached_archive(members, requests, index, content):
    path = fetch_download(members[index])
    path.write_bytes(content)
    actual = fetch_download(members[index]).read_bytes()
    assert (gzip.decompress(actual) if path.suffix == ".gz" else actual) == [b"data", b"a 1 2\n", b"a 1 2\n"][index]
    assert len(requests) == 1


def test_fetch_replaces_an_unpinned_member_of_unknown_or_other_origin(members):
    Path("cache/downloads").mkdir(parents=True)
    Path("cache/downloads/unpinned.txt").write_bytes(b"other")
    assert fetch_download(members[2]).read_bytes() == b"a 1 2\n"
    assert fetch_download(replace(members[2], member="pinned")).read_bytes() == b"data"


def test_fetch_downloads_a_corrupt_cached_archive_again(members, requests):
    fetch_download(members[0])
    Path("cache/downloads/data.txt").write_bytes(b"truncated")
    assert fetch_download(members[2]).read_bytes() == b"a 1 2\n"
    assert len(requests) == 2


def test_fetch_rejects_a_member_with_the_wrong_hash(members):
    with pytest.raises(RankbenchError, match="wrong hash"):
        fetch_download(replace(members[0], member="vectors"))
    assert not Path("cache/downloads/pinned.txt").exists()


def test_fetch_with_a_read_only_cache_reuses_its_files_and_writes_elsewhere(members, requests, monkeypatch, tmp_path):
    cached = fetch_download(members[2])
    contents = sorted(cached.parent.iterdir())
    (fallback := tmp_path / "fallback").mkdir()
    monkeypatch.setattr(downloads, "get_cache_directory", lambda _: fallback)
    assert fetch_download(members[2]) == cached
    assert not list(fallback.iterdir())
    assert fetch_download(members[0]) == fallback / "pinned.txt"
    assert sorted(cached.parent.iterdir()) == contents
    assert len(requests) == 1


def test_fetch_logs_the_size_and_downloads_once(download, capfd):
    assert fetch_download(replace(download, megabytes=62)).read_bytes() == b"data"
    assert capfd.readouterr().err.startswith(f"Downloading {download.url}: 62.0MB.")
    Path("data.txt").unlink()
    assert fetch_download(download).read_bytes() == b"data"


def test_fetch_of_a_missing_file_suggests_a_mirror(download):
    Path("data.txt").unlink()
    with pytest.raises(RankbenchError, match=r"Could not download data.txt.*RANKBENCH_MIRROR"):
        fetch_download(download)


def test_fetch_with_the_wrong_hash_caches_nothing(download):
    Path("data.txt").write_bytes(b"other")
    with pytest.raises(RankbenchError, match="wrong hash"):
        fetch_download(download)
    assert not [path for path in Path("cache/downloads").iterdir() if path.suffix != ".lock"]


def test_fetch_prefers_the_mirror_and_verifies_its_hash(download, monkeypatch):
    monkeypatch.setenv("RANKBENCH_MIRROR", ".")
    assert fetch_download(download) == Path("data.txt")
    Path("data.txt").write_bytes(b"other")
    with pytest.raises(RankbenchError, match="wrong hash"):
        fetch_download(download)
    monkeypatch.setenv("RANKBENCH_MIRROR", "nowhere")
    with pytest.raises(RankbenchError, match="not a directory"):
        fetch_download(download)


def test_fetch_of_vectors_truncates_them_and_hashes_by_value(download):
    with zipfile.ZipFile("data.txt", "w") as archive:
        archive.writestr("all.txt", "a 0.5 -0.0\n# 1e-1 2\nc 3 4\n")
    Path("reformatted.gz").write_bytes(gzip.compress(b"a 0.50 0\n# 0.1 2.0\n"))
    pins = {"sha256": hash_vector_file(Path("reformatted.gz")), "archive_sha256": hash_file(Path("data.txt"))}
    path = fetch_download(replace(download, name="top.gz", member="all.txt", vectors=2, **pins))
    assert gzip.decompress(path.read_bytes()) == b"a 0.5 -0.0\n# 1e-1 2\n"


@pytest.mark.parametrize("name", [name for name, download in load_download_registry().items() if download.sha256])
@pytest.mark.slow
def test_mirror_has_every_pinned_file(name):
    assert fetch_mirrored(name).name == name
