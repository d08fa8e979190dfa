"""Candidate lists, and the data sources that produce them."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from rankbench import RankbenchError
from rankbench.data.candidates import CandidateList, read_lists, remove_overlap, write_lists
from rankbench.data.sources import HitsSource, ListFileSource, TrecSource
from rankbench.data.wikiqa import pad_candidate_lists, read_wikiqa

RANKED_LIST = CandidateList("q", "cat", {"a": "one", "b": "two", "c": "three"}, first_stage=("c", "a", "b"))


def test_read_wikiqa_keeps_quotes_drops_unanswered_questions_and_pads_lists(write_file):
    rows = ["header", 'Q1\twho\tD\tT\tD-0\t"One\t1', "Q2\twhy\tE\tT\tE-0\tTwo\t0", "Q3\thow\tF\tT\tF-0\tThree\t1"]
    first_list, _ = pad_candidate_lists(read_wikiqa(write_file("\n".join(rows))), 2)
    assert first_list == CandidateList("Q1", "who", {"D-0": '"One', "F-0": "Three"}, {"D-0": 1}, first_stage=())


def test_write_lists_first_stage_round_trips_and_is_excluded_from_digest(write_file):
    write_lists(Path("lists.jsonl"), [RANKED_LIST])
    assert ListFileSource(format="lists", file="lists.jsonl").read(Path) == [RANKED_LIST]
    (legacy_list,) = read_lists(write_file(json.dumps({"query_id": "q", "query": "cat", "texts": RANKED_LIST.texts})))
    assert (legacy_list.first_stage, legacy_list.digest) == ((), RANKED_LIST.digest)


def test_read_lists_first_stage_with_unknown_id_raises():
    write_lists(Path("lists.jsonl"), [replace(RANKED_LIST, first_stage=("x",))])
    with pytest.raises(RankbenchError, match="line 1: first_stage"):
        read_lists(Path("lists.jsonl"))


def test_remove_overlap_shared_text_is_removed_from_first_stage():
    (filtered_list,) = remove_overlap(
        [RANKED_LIST], [CandidateList("r", "dog", {"z": "one"})], allow_shared_texts=False
    )
    assert filtered_list.first_stage == ("c", "b")


def test_sources_keep_first_stage_unless_all_documents_tie(write_file):
    hits = [{"qid": 1, "docid": doc_id, "content": "cat"} for doc_id in "ba"]
    write_file(json.dumps([{"query": "cat", "hits": hits}]), "hits.json")
    assert HitsSource(format="hits", files=("hits.json",)).read(Path)[0].first_stage == ("b", "a")
    write_file("1\tcat\n2\tdog\n", "queries")
    write_file("id\ttext\na\tcat\nb\tdog\n", "documents")
    write_file("1 Q0 a 2 0 t\n1 Q0 b 1 0 t\n2 Q0 a 0 0 t\n2 Q0 b 0 0 t\n", "run")
    lists = TrecSource(format="trec", queries="queries", documents="documents", run="run").read(Path)
    assert [candidates.first_stage for candidates in lists] == [("b", "a"), ()]
