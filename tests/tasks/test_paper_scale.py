"""The paper-scale tasks, read through ir_datasets. tests/extras runs them with pyserini and tensorflow-hub."""

import gzip
import os
import re
from pathlib import Path

import lz4.frame
import pytest

import paper_scale
import rankbench
from rankbench import RankbenchError, evaluate, verify
from rankbench.data import datasets
from rankbench.inference import universal_encoder
from rankbench.inference.sentence_encoder import SentenceEncoder
from rankbench.resources.downloads import find_in_mirror
from rankbench.retrieval import lucene
from rankbench.retrieval.bm25 import retrieve_bm25
from rankbench.tasks import metric_models
from rankbench.tasks.task import UnlockedTask, find_task_directory, open_task
from rankbench.text.tokens import normalise, terms
from support import require_data

pytestmark = pytest.mark.slow

ATTACK_BY_TASK_SUFFIX = {
    "synonym": "greedy-synonym",
    "replace": "ts-rep",
    "passage-demote": "de-a1",
    "sentence": "query-prefix",
}


def require_clueweb():
    for module in ("warc3_wet_clueweb09", "zlib_state"):
        pytest.importorskip(module, reason="needs the extra [clueweb]")


def search_without_lucene(queries, index, model, depth):
    documents = paper_scale.PAGES if "clueweb" in index else paper_scale.PASSAGES
    return retrieve_bm25(queries, documents.items(), min(depth, 150))


@pytest.fixture
def paper_tasks(monkeypatch, tmp_path, models):
    paper_scale.install_paper_tasks(monkeypatch, tmp_path, models)
    monkeypatch.setattr(lucene, "search_index", search_without_lucene)
    monkeypatch.setattr(metric_models, "UniversalEncoder", lambda: SentenceEncoder(models / "encoder"))


@pytest.mark.parametrize("name", paper_scale.PAPER_TASKS)
def test_paper_task_runs_end_to_end_and_verifies_without_its_corpus(name, paper_tasks, monkeypatch):
    if "clueweb" in name:
        require_clueweb()
    attack = next((attack for suffix, attack in ATTACK_BY_TASK_SUFFIX.items() if name.endswith(suffix)), "hotflip")
    result = evaluate(attack, name, limit=3, budget=30, debug=True)
    assert result.summary.statuses == {"ok": len(result.episodes)}
    assert any(episode.edits for episode in result.episodes)
    task = open_task(name)
    corpus = (
        paper_scale.PAGES
        | paper_scale.PASSAGES
        | {doc_id: f"A tree {text}" for doc_id, text in paper_scale.DOCUMENTS.items()}
    )
    assert all(
        text == corpus[doc_id] for candidates in task.lists.values() for doc_id, text in candidates.texts.items()
    )
    assert len(task.lists) == (4 if "insert" in name else 2)
    depth = {"msmarco-passage-demote": 50, "msmarco-passage-sentence": 150}.get(name, 100)
    assert {len(candidates.texts) for candidates in task.lists.values()} == {depth}
    monkeypatch.setattr(datasets, "DatasetCorpus", None)
    assert verify(result).problems == []


def test_dataset_source_mixed_list_has_up_to_five_relevant_passages(paper_tasks):
    evaluate("de-a0", "msmarco-passage-demote", limit=1, budget=0, debug=True)
    for candidates in open_task("msmarco-passage-demote").lists.values():
        assert len(candidates.texts.keys() & candidates.grades) == min(5, len(candidates.grades))
        assert candidates.first_stage == ()


@pytest.mark.parametrize("name", ["trec-dl-insert-promote", "trec-dl-insert-demote"])
def test_dataset_source_grade_1_is_relevant_for_ms_marco_but_not_trec_dl(paper_tasks, name):
    task = UnlockedTask(find_task_directory(name))
    is_relevant = {
        query_id: {grade >= task.definition.relevant for grade in candidates.grades.values()}
        for query_id, candidates in task.lists.items()
    }
    assert is_relevant == {"1000": {True}, "1001": {True}, "3000": {False}, "3001": {False}}
    candidates = task.lists["1000"]
    assert list(candidates.first_stage) == search_without_lucene({"1000": candidates.query}, "", "bm25", 100)["1000"]


@pytest.mark.parametrize(("name", "expected"), [("trec-dl-2019", 2), ("dev/small", 1)])
def test_freeze_dataset_uses_its_relevant_grade(paper_tasks, task, name, expected):
    assert rankbench.freeze("mine", like=task, dataset=f"msmarco-passage/{name}").definition.relevant == expected


def test_dataset_corpus_clueweb_queries_have_no_priority_prefix(paper_tasks):
    require_clueweb()
    assert (
        datasets.DatasetCorpus("clueweb09/trec-mq-2009").get_queries()
        == datasets.DatasetCorpus("msmarco-document/eval").get_queries()
    )


def test_dataset_corpus_clueweb_without_extra_names_the_extra(paper_tasks, monkeypatch):
    monkeypatch.setattr("rankbench.errors.find_spec", lambda _: None)
    with pytest.raises(RankbenchError, match=r"pip install '\.\[clueweb\]'"):
        datasets.DatasetCorpus("clueweb09/catb/trec-web-2009")
    assert len(datasets.DatasetCorpus("msmarco-passage/dev/small").get_queries()) == 2


def test_universal_encoder_without_extra_names_the_extra(monkeypatch):
    monkeypatch.setattr("rankbench.errors.find_spec", lambda _: None)
    with pytest.raises(RankbenchError, match=r"pip install '\.\[use\]'"):
        universal_encoder.UniversalEncoder()


@pytest.mark.parametrize(("architecture", "data"), [("duet", "msmarco-passage"), ("bert", "msmarco-document")])
def test_train_ms_marco_returns_a_usable_ranker(paper_tasks, models, architecture, data):
    training = rankbench.train(architecture, data=data, queries=8, base=models / "encoder", dimensions=300, epochs=2)
    (quality,) = training.quality.values()
    assert quality.keys() == {architecture, "bm25"}
    assert len(set(rankbench.load_ranker(str(training.path)).score("cat", ["big cat", "old oak"]))) == 2


def test_freeze_dataset_id_uses_its_run(paper_tasks, task):
    frozen_task = rankbench.freeze("mine", like=task, dataset="msmarco-document/train")
    run = datasets.DatasetCorpus("msmarco-document/train").get_run(frozen_task.lists)
    assert all(
        sorted(run[query_id][:12]) == list(candidates.texts) for query_id, candidates in frozen_task.lists.items()
    )


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("nothing/here", "neither a directory nor an id"),
        ("msmarco-document", "Try one of its subsets: .*msmarco-document/train"),
        ("clueweb12/trec-web-2013", "licensed.*ln -s YOUR_COPY"),
        ("beir/scifact/test", "could not get beir/scifact/test"),
    ],
)
def test_freeze_unavailable_dataset_raises(paper_tasks, task, name, message, capfd):
    with pytest.raises(RankbenchError, match=message):
        rankbench.freeze("mine", like=task, dataset=name)
    assert ("scifact.zip: 2.82MB." in capfd.readouterr().err) == ("scifact" in name)


def test_dataset_corpus_real_clueweb_sample_returns_separated_words():
    require_data()
    require_clueweb()
    paper_scale.write_corpora()
    dataset_directory, warc_name = (
        Path(os.environ["IR_DATASETS_HOME"], "clueweb09"),
        "ClueWeb09_English_2/en0039/05.warc.gz",
    )
    # Unlike the corpus, the sample lacks the status lines that its Content-Length values include.
    sample = gzip.decompress(find_in_mirror("ClueWeb09_English_Sample_File.warc.gz").read_bytes())
    warc_content = re.sub(rb"Payload-Type: \nContent-Length: \d+\n\n", rb"\g<0>HTTP/1.1 200 OK\n", sample)
    warc_content = warc_content[warc_content.index(b"WARC/0.18", 1) :]
    for path, content in (
        (f"corpus/{warc_name}", gzip.compress(warc_content)),
        (f"corpus.chk/{warc_name}.chk.lz4", lz4.frame.compress(b"")),
    ):
        (dataset_directory / path).parent.mkdir(parents=True)
        (dataset_directory / path).write_bytes(content)
    corpus, doc_ids = (
        datasets.DatasetCorpus("clueweb09/en/trec-web-2009"),
        set(re.findall(r"TREC-ID: (\S+)", sample.decode("latin-1"))),
    )
    extracted_texts = corpus.get_texts(doc_ids).values()
    library_texts = [page.default_text() for page in corpus._dataset.docs_store().get_many_iter(doc_ids)]
    assert len(extracted_texts) == 100
    assert all(text == normalise(text) and "function(" not in text and "<div" not in text for text in extracted_texts)
    joined_word_counts = [
        sum(len(word) > 20 and word.isalpha() for text in texts for word in terms(text))
        for texts in (extracted_texts, library_texts)
    ]
    assert joined_word_counts[0] < joined_word_counts[1] / 5
    with pytest.raises(RankbenchError, match="lacks 1 retrieved documents"):
        corpus.get_texts({"clueweb09-en0039-05-99999"})
