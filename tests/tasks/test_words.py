import gzip
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from rankbench import RankbenchError
from rankbench.tasks.config import WordFiles
from rankbench.tasks.words import TaskWords

FILES = WordFiles(lexicon="vectors.gz", vectors="vectors.gz", vocabulary="vectors.gz")
VECTORS = gzip.compress(b"cat 1 0\nkitten 1 0.1\n")


@pytest.mark.parametrize("resource", ["lexicon", "vectors", "vocabulary"])
def test_task_words_concurrent_first_use_loads_once(resource):
    Path("vectors.gz").write_bytes(VECTORS)
    loaded_names, barrier = [], threading.Barrier(3)

    def locate_file(name):
        loaded_names.append(name)
        with suppress(threading.BrokenBarrierError):
            barrier.wait(0.3)  # gives the other threads time to start their own loads
        return Path(name)

    words = TaskWords(FILES, locate_file)
    with ThreadPoolExecutor(3) as executor:
        first, second, third = executor.map(lambda _: getattr(words, resource), range(3))
    assert loaded_names == ["vectors.gz"]
    assert first is second is third
    assert "kitten" in first


def test_task_words_failed_load_is_retried():
    Path("vectors.gz").write_bytes(b"not gzip")
    words = TaskWords(FILES, Path)
    with pytest.raises(RankbenchError):
        _ = words.vectors
    Path("vectors.gz").write_bytes(VECTORS)
    assert list(words.vectors.words) == ["cat", "kitten"]
