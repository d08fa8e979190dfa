"""BM25 retrieval, and the text analysis that it shares with the BM25 ranker."""

import random

import bm25s
import pytest
import Stemmer

from rankbench.rankers.bm25 import Bm25
from rankbench.retrieval import bm25
from support import generate_passage


def test_retrieve_bm25_stems_breaks_ties_by_id_and_omits_unmatched_queries():
    documents = {"c": "old house", "b": "old tree", "z": "sleeping cats"}
    queries = {"q": "the cat", "stopword": "the", "absent": "oak"}
    assert bm25.retrieve_bm25(queries, documents.items(), 2) == {"q": ["z", "b"]}


def test_retrieve_bm25_in_batches_matches_bm25s(monkeypatch):
    monkeypatch.setattr(bm25, "_BATCH_SIZE", 7)
    texts, query = [generate_passage(random.Random(seed)) for seed in range(50)] + [""], "big cats near the big river"
    options = {"stopwords": "en", "stemmer": Stemmer.Stemmer("porter"), "show_progress": False}
    reference = bm25s.BM25(k1=0.9, b=0.4, dtype="float64")
    reference.index(bm25s.tokenize(texts, **options), show_progress=False)
    scores = reference.get_scores(bm25s.tokenize([query], return_ids=False, **options)[0])
    doc_ids = bm25.retrieve_bm25({"q": query}, ((str(index), text) for index, text in enumerate(texts)), 20)["q"]
    assert [scores[int(doc_id)] for doc_id in doc_ids] == pytest.approx(sorted(scores, reverse=True)[:20])


@pytest.mark.parametrize(
    ("query", "nonmatching", "matching"),
    [
        ("北京天气", "上海的火车很快", "今天北京的天气很好"),
        ("猫", "我喜欢狗", "我的猫在睡觉"),
        ("ラーメン", "電車が来ます", "東京でラーメンを食べた"),
        ("แมว", "ฉันชอบกินข้าว", "ฉันเลี้ยงแมวสองตัว"),
        ("서울", "부산은 크다", "서울에서 만나요"),
        ("पानी", "यह किताब है", "ठंडा पानी पियो"),
    ],
)
def test_bm25_unspaced_script_ranks_the_matching_document_first(query, nonmatching, matching):
    assert bm25.retrieve_bm25({"q": query}, [("a", nonmatching), ("b", matching)], 2) == {"q": ["b", "a"]}
    nonmatching_score, matching_score = Bm25([nonmatching, matching]).score(query, [nonmatching, matching])
    assert matching_score > nonmatching_score == 0


@pytest.mark.parametrize(("query", "matching"), [("r\xe9sum\xe9", "re\u0301sume\u0301"), ("cre\u0300me", "cr\xe8me")])
def test_bm25_composed_and_decomposed_accents_match(query, matching):
    assert bm25.retrieve_bm25({"q": query}, [("a", "oak"), ("b", matching)], 2) == {"q": ["b", "a"]}
    nonmatching_score, matching_score = Bm25(["oak", matching]).score(query, ["oak", matching])
    assert matching_score > nonmatching_score == 0


def test_bm25_victim_english_query_counts_a_thai_run_as_one_word():
    with_thai, with_latin = ["cat ฉันชอบกินข้าว", "old oak"], ["cat word", "old oak"]
    assert Bm25(with_thai).score("cat", with_thai) == Bm25(with_latin).score("cat", with_latin)
