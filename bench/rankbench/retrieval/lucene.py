"""First-stage retrieval with Anserini, through pyserini."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout, suppress
from itertools import batched
from pathlib import Path
from typing import Any, Literal

from rankbench.errors import RankbenchError, require_extra
from rankbench.progress import announce_download, track_progress
from rankbench.rankers.bm25 import K1, B
from rankbench.resources.downloads import find_in_mirror

_MIN_JAVA_VERSION = 21
_BATCH_SIZE = 200  # queries


def search_index(
    queries: Mapping[str, str], index: str, model: Literal["bm25", "ql"], depth: int
) -> dict[str, list[str]]:
    """Return the top `depth` document ids by query id. `index` names a mirror's directory or a prebuilt index."""
    searcher = _open_searcher(index)
    if model == "bm25":
        searcher.set_bm25(K1, B)
    else:
        searcher.set_qld(1000)
    run: dict[str, list[str]] = {}
    for batch in track_progress(list(batched(queries, _BATCH_SIZE, strict=False)), f"Searching {index}"):
        query_texts = [queries[query_id] for query_id in batch]
        hits = searcher.batch_search(query_texts, list(batch), k=depth, threads=os.process_cpu_count())
        run |= {query_id: [hit.docid for hit in hits[query_id]] for query_id in batch if hits[query_id]}
    searcher.close()
    return run


def _open_searcher(index: str) -> Any:
    require_extra("pyserini", "pyserini", "This task's first stage")
    _require_java()
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # pyserini imports ONNX Runtime, which sends telemetry
    from pyserini.prebuilt_index_info import TF_INDEX_INFO
    from pyserini.search.lucene import LuceneSearcher
    from pyserini.util import get_cache_home

    if directory := find_in_mirror(index):
        return LuceneSearcher(str(directory))
    if index not in TF_INDEX_INFO:
        raise RankbenchError(
            f"There is no prebuilt index {index}. Build one with `python -m pyserini.index.lucene --collection "
            f"ClueWeb09Collection --input YOUR_COPY/ClueWeb09_English_1 --index DIRECTORY/{index} --threads 8`, "
            "and name DIRECTORY in RANKBENCH_MIRROR."
        )
    index_info = TF_INDEX_INFO[index]
    if not any(Path(get_cache_home(), "indexes").glob(f"*.{index_info['md5']}")):
        announce_download(f"the index {index}", index_info["size"])
    with suppress(OSError, ValueError), redirect_stdout(sys.stderr):
        if searcher := LuceneSearcher.from_prebuilt_index(index):
            return searcher
    raise RankbenchError(
        f"Could not download the index {index}. Check the connection, or put the index in a directory "
        f"named {index}, and name that directory's parent in RANKBENCH_MIRROR."
    )


def _require_java() -> None:
    """Raise RankbenchError if Java is missing or too old. pyserini would fail with an obscure JVM error."""
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=str(Path(home, "bin")) if home else None)
    version_output = subprocess.run([java, "-version"], capture_output=True, text=True).stderr if java else ""
    version = re.search(r'version "(\d+)', version_output)
    if not version or int(version[1]) < _MIN_JAVA_VERSION:
        problem = f"{java} is Java {version[1]}" if version else "no Java is installed"
        raise RankbenchError(
            f"pyserini needs Java {_MIN_JAVA_VERSION}, and {problem}. "
            f"Install it (`conda install -c conda-forge openjdk={_MIN_JAVA_VERSION}`), and set JAVA_HOME."
        )
