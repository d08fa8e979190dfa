"""The errors for a missing pyserini and an old Java. tests/extras runs the real pyserini."""

from pathlib import Path

import pytest

from rankbench import RankbenchError
from rankbench.retrieval import lucene


def test_search_index_without_extra_names_the_extra(monkeypatch):
    monkeypatch.setattr("rankbench.errors.find_spec", lambda _: None)
    with pytest.raises(RankbenchError, match=r"pip install '\.\[pyserini\]'"):
        lucene.search_index({}, "index", "bm25", 1)


@pytest.mark.slow
def test_search_index_old_java_names_the_required_version(monkeypatch):
    monkeypatch.setattr("rankbench.errors.find_spec", bool)
    monkeypatch.setenv("JAVA_HOME", str(Path.cwd()))
    Path("bin").mkdir()
    Path("bin/java").write_text("#!/bin/sh\necho 'openjdk version \"17.0.15\"' >&2")
    Path("bin/java").chmod(0o755)
    with pytest.raises(RankbenchError, match=r"is Java 17.*openjdk=21.*JAVA_HOME"):
        lucene.search_index({}, "index", "bm25", 1)
