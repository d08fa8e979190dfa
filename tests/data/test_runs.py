"""Reading runs and qrels in each supported format."""

import json
import random

import ir_measures
import pytest

from rankbench import RankbenchError
from rankbench.data.runs import read_qrels, read_run

CANDIDATES = [
    {"docid": "a", "score": 9, "doc": {"contents": "x"}},
    {"docid": "b", "score": 2, "doc": {"contents": "y"}},
]


@pytest.mark.parametrize(
    "content",
    [
        "007 Q0 b 0 0.1 tag\n007 Q0 a 0 0.9 tag\n",
        "007\tQ0\tb\t2\t1\tmy,run\r\n007 Q0  a 1 1 my,run",
        "007 Q0 b 2 1 k1=0.9,b=0.4\n007 Q0 a 1 1 k1=0.9,b=0.4",
        "# by query and document\n007 Q0 b 2 1 rank\n#007 Q0 c 3 0 rank\n007 Q0 a 1 2 rank",
        "007\ta\t2\n007\tb\t10\n",
        "Query ID;Doc ID;Rank\n007;b;2\n007;a;1\n",
        "qid docno rank\n007 b 2\n007 a 1\n",
        "# qid docno rank\n007 b 2\n007 a 1\n",
        "#,qid,docno,rank\n1,007,b,2\n2,007,a,1\n",
        "Our run\n\nqid,docno,rank,distance\n007,b,2,0.9\n007,a,1,0.1\n",
        "QID;DocNo;Score\n007;b;0,1\n007;a;0,9\n",
        "qid;docno;score\n007;b;1,234\n007;a;9,5\n",
        "qid;docno;score\n007;b;987,5\n007;a;1.234,5\n",
        'qid,docno,score\n007,b,987.5\n007,a,"1,234"\n',
        "qid,docno,score\n007,b,\N{MINUS SIGN}2\n007,a,1\N{NO-BREAK SPACE}234\n",
        'qid,query,docno,rank\n007,"x, y",b,1\n007,"x, y",a,0\n',
        "007, Q0, b, 2, 0.1, tag\n007, Q0, a, 1, 0.9, tag\n",
        '{"qid": "007", "docno": "b", "score": 1}\n{"qid": "007", "docno": "a", "score": 2}',
        '{"007": {"b": 0.1, "a": 0.9}}',
        '{"007": ["a", "b"]}',
        '{"007": [["a", 0.9], ["b", 0.1]]}',
        '{"007": [{"id": "a", "score": 0.9}, {"id": "b", "score": 0.1}]}',
        '{"qid": "007", "results": {"b": 0.1, "a": 0.9}}',
        json.dumps({"query": {"text": "x", "qid": "007"}, "candidates": CANDIDATES}),
        json.dumps([{"query": "x", "hits": [candidate | {"qid": "007"} for candidate in CANDIDATES]}], indent=1),
    ],
)
def test_read_run_any_format_returns_the_same_ranking(write_file, content):
    run = read_run(write_file(content))
    assert (run, run.unordered) == ({"007": ["a", "b"]}, set())


def test_read_run_tab_separated_ids_may_have_spaces(write_file):
    assert read_run(write_file("q1\tmy notes\t1\nq1\tb\t2\n")) == {"q1": ["my notes", "b"]}


def test_read_run_all_tied_query_is_unordered(write_file):
    assert read_run(write_file("1 Q0 a 0 0 t\n1 Q0 b 0 0 t\n2 Q0 a 1 0 t\n2 Q0 b 2 0 t\n")).unordered == {"1"}


def test_read_run_stale_ranks_are_reported_and_scores_decide(write_file, capsys):
    assert read_run(write_file("1 Q0 a 1 5 t\n1 Q0 b 2 9 t\n1 Q0 c 3 1 t\n")) == {"1": ["b", "a", "c"]}
    assert "disagree for 1 queries" in capsys.readouterr().err


@pytest.mark.parametrize(
    "content",
    [
        "NA 0 007 2\n",
        "# round two\nNA 0 007 2\nNA 1 007 2\n",
        "query-id\tcorpus-id\tscore\nNA\t007\t2\n",
        "\ufeffqid,docno,label,score\r\nNA,007,2.0,0.3\r\n",
        "qid;docno;label\nNA;007;2,0\n",
        '{"NA": {"007": 2}}',
        '[{"query_id": "NA", "doc_id": "007", "relevance": 2}]',
    ],
)
def test_read_qrels_any_format_returns_the_same_grades(write_file, content):
    assert read_qrels(write_file(content)) == {"NA": {"007": 2}}


def test_read_run_and_qrels_trec_format_matches_ir_measures(write_file):
    rng = random.Random(0)
    pairs = [(f"q{query}", f"d{document}") for query in range(30) for document in rng.sample(range(999), 80)]
    qrels = write_file("".join(f"{query_id} 0 {doc_id} {rng.randint(-1, 3)}\n" for query_id, doc_id in pairs), "qrels")
    run = write_file("".join(f"{query_id} Q0\t{doc_id} 0 {rng.gauss():e} t\n" for query_id, doc_id in pairs), "run")
    grades = {
        (query_id, doc_id): grade
        for query_id, judgments in read_qrels(qrels).items()
        for doc_id, grade in judgments.items()
    }
    assert grades == {(qrel.query_id, qrel.doc_id): qrel.relevance for qrel in ir_measures.read_trec_qrels(str(qrels))}
    hits = sorted(ir_measures.read_trec_run(str(run)), key=lambda hit: -hit.score)
    assert read_run(run) == {
        query_id: [hit.doc_id for hit in hits if hit.query_id == query_id] for query_id in dict(pairs)
    }


@pytest.mark.parametrize(
    ("read_file", "content", "message"),
    [
        (read_run, "1 a 1\n1 a 2\n", "line 2: query 1 has the document a twice"),
        (read_run, "1 a 30\n1 b 20\n", "line 2: the third column is not a rank"),
        (read_run, "1 a 0.9\n", "line 1: the third column is not a rank"),
        (read_run, "qid,docno,similarity\n1,a,0.1\n", "line 2: nothing orders the documents.*'similarity'"),
        (read_run, "qid,docno,pid,rank\n1,a,b,1\n", "line 1: each of 'docno', 'pid' could be the document"),
        (read_run, "1 Q0 a 1 nan tag\n", "line 1: the score 'nan' is not a number"),
        (read_run, "1 0 a 1\n", "line 1: there are 4 columns"),
        (read_run, "1 Q0 a 1 0.2 t\n1 Q0 b 2 0.7 t\n", "line 2: the score rises with the rank"),
        (read_run, '{"1": [["a", 0.2], ["b", 0.7]]}', "key '1': the score rises with the rank"),
        (read_run, 'qid,docno,score\n1,a,40\n1,b,"2,500"\n', "line 3: the score '2,500' .*thousands separator"),
        (read_run, "qid;docno;score\n1;a;40\n1;b;2.500\n", "line 3: the score '2.500' .*thousands separator"),
        (read_run, "qid;docno;score\n1;a;0.5\n1;b;0,4\n", "line 3: the score '0,4' has a decimal comma"),
        (read_qrels, "qid,docno,label\n1,a,1\nTotal,,1\n", "line 3: '' is not usable as an id"),
        (read_qrels, "1 0 a 0.5\n", "line 1: the grade 0.5 is not an integer"),
        (read_qrels, "1 0 a 1\n1 0 a 0\n", "line 2: .*twice, with the grades 1 and 0"),
        (read_qrels, "# nothing\n", "has no rows"),
    ],
)
def test_read_run_and_qrels_invalid_input_names_line_and_cause(write_file, read_file, content, message):
    with pytest.raises(RankbenchError, match=message):
        read_file(write_file(content))
