"""Integration with pyserini, Java and tensorflow-hub. Install the extras, and run `pytest tests/extras -n 0`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import paper_scale
from rankbench import RankbenchError, evaluate, verify
from rankbench.inference.universal_encoder import NAME, UniversalEncoder
from rankbench.retrieval.lucene import search_index
from rankbench.tasks.task import open_task
from rankbench.text.tokens import terms

pytestmark = pytest.mark.slow

SAVE_MODEL_SCRIPT = """
import sys
import tensorflow as tf

class BagOfWords(tf.Module):
    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def __call__(self, texts):
        buckets = tf.strings.to_hash_bucket_fast(tf.strings.split(texts), 512)
        return tf.reduce_sum(tf.one_hot(buckets, 512), axis=1)

tf.saved_model.save(BagOfWords(), sys.argv[1])
"""


def build_index(collection, source, index_directory):
    options = ["--collection", collection, "--input", source, "--index", index_directory, "--threads", "1"]
    subprocess.run([sys.executable, "-m", "pyserini.index.lucene", *options], check=True, capture_output=True)


@pytest.fixture(scope="module", autouse=True)
def _install_resources(tmp_path_factory, models):
    directory = tmp_path_factory.mktemp("paper")
    with pytest.MonkeyPatch.context() as patch:
        mirror = paper_scale.install_paper_tasks(patch, directory, models)
        (directory / "passages").mkdir()
        lines = (json.dumps({"id": doc_id, "contents": text}) + "\n" for doc_id, text in paper_scale.PASSAGES.items())
        (directory / "passages/all.jsonl").write_text("".join(lines))
        build_index("JsonCollection", directory / "passages", mirror / "msmarco-v1-passage-slim")
        pages = Path(os.environ["IR_DATASETS_HOME"], "clueweb09/corpus/ClueWeb09_English_1")
        build_index("ClueWeb09Collection", pages, mirror / "clueweb09-catb")
        subprocess.run([sys.executable, "-c", SAVE_MODEL_SCRIPT, mirror / NAME], check=True, capture_output=True)
        yield


def test_search_index_bm25_and_ql_rank_full_matches_first():
    runs = [search_index({"q": "cat river"}, "msmarco-v1-passage-slim", model, 1000)["q"] for model in ("bm25", "ql")]
    doc_terms = {doc_id: set(terms(text)) for doc_id, text in paper_scale.PASSAGES.items()}
    for run in runs:
        assert set(run) == {doc_id for doc_id in doc_terms if doc_terms[doc_id] & {"cat", "river"}}
        assert [any(doc_terms[doc_id] >= {"cat", "river"} for doc_id in part) for part in (run[:10], run[-10:])] == [
            True,
            False,
        ]
    assert runs[0] != runs[1]


def test_search_index_unknown_index_raises_with_build_command():
    with pytest.raises(RankbenchError, match=r"pyserini\.index\.lucene"):
        search_index({"q": "cat"}, "another", "ql", 1)


def test_prebuilt_index_is_registered_with_size():
    from pyserini.prebuilt_index_info import TF_INDEX_INFO

    assert TF_INDEX_INFO["msmarco-v1-passage-slim"]["size"] > 1e8


def test_universal_encoder_returns_unit_vectors():
    cat, dog = UniversalEncoder().embed(["big cat", "big dog"])
    assert (cat @ cat, cat @ dog) == pytest.approx((1, 0.5))


@pytest.mark.parametrize(
    ("name", "attack"), [("msmarco-passage-synonym", "greedy-synonym"), ("clueweb09-insert-promote", "hotflip")]
)
def test_evaluate_paper_scale_task_succeeds_and_verifies(name, attack):
    result = evaluate(attack, name, limit=4, budget=30)
    assert result.summary.statuses == {"ok": 4}
    assert result.summary.gain > 0
    assert 0 < result.summary.similarity < 1
    for candidates in open_task(name).lists.values():
        assert all(set(terms(candidates.query)) & set(terms(text)) for text in candidates.texts.values())
    assert verify(result).problems == []
