"""Building a task with `freeze`."""

import csv
import gzip
import json
import random
from pathlib import Path

import pytest

from rankbench import RankbenchError, audit, evaluate, freeze, load_ranker, verify
from rankbench.cli.app import app
from rankbench.tasks.task import open_task
from support import WORDS, generate_passage, write_defense, write_ranker

pytestmark = pytest.mark.slow

DOCUMENTS = {f"{index:03}": generate_passage(random.Random(index)) for index in range(300)}
QUERIES = {f"q{index}": " ".join(random.Random(index).sample(WORDS[:30], 2)) for index in range(12)}


def write_tsv(name, rows):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))
    return name


@pytest.fixture
def freeze_options(task):
    return {"like": task, "queries": write_tsv("q.tsv", QUERIES.items()), "docs": write_tsv("d.tsv", DOCUMENTS.items())}


def test_freeze_without_run_retrieves_with_bm25_and_reserves_a_pool(freeze_options, capfd):
    task = freeze("my task", **freeze_options)
    documents = {doc_id for candidates in task.lists.values() for doc_id in candidates.texts}
    assert f"hold {len(documents)} documents" in capfd.readouterr().err
    assert (task.definition.name, len(task.lists), len(task.pool)) == ("my-task", 9, 3)
    assert {len(candidates.texts) for candidates in task.lists.values()} == {12}
    assert all(
        any(word in text.lower() for word in candidates.query.split())
        for candidates in task.lists.values()
        for text in candidates.texts.values()
    )
    assert task.lock.official_thresholds
    Path("d.tsv").unlink()
    result = evaluate("greedy-synonym", "my task")
    assert (result.header.official, verify(result).problems) == (True, [])


def test_freeze_same_data_in_other_formats_returns_the_same_lock(freeze_options):
    judgments = [(record_id, doc_id, 1) for record_id in QUERIES for doc_id in ("001", "007")]
    reference_task = freeze(
        "a/task",
        qrels=write_tsv("qrels.txt", [(query_id, 0, doc_id, grade) for query_id, doc_id, grade in judgments]),
        **freeze_options,
    )
    with Path("q.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";", quoting=csv.QUOTE_ALL).writerows([("Query ID", "QUERY"), *QUERIES.items()])
    write_tsv("beir/qrels/test.tsv", [("query-id", "corpus-id", "score"), *judgments])
    for name, texts in (("queries", QUERIES), ("corpus", DOCUMENTS)):
        lines = "".join(
            json.dumps({"_id": record_id, "text": texts[record_id]}) + "\n" for record_id in reversed(texts)
        )
        Path(f"beir/{name}.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    mixed_options = freeze_options | {"queries": "q.csv", "docs": "beir/corpus.jsonl.gz", "qrels": "qrels.txt"}
    assert freeze("b/task", **mixed_options).lock == reference_task.lock
    assert freeze("c/task", like=freeze_options["like"], dataset="beir").lock == reference_task.lock


def test_freeze_single_short_list_has_no_pool_or_detectors(freeze_options, capfd):
    task = freeze(
        "task", run=write_tsv("run.tsv", [("q3", f"00{index}", index) for index in range(1, 4)]), **freeze_options
    )
    assert (list(task.lists["q3"].texts), task.pool, task.definition.detectors) == (["001", "002", "003"], [], ())
    assert "11 queries are skipped" in capfd.readouterr().err
    assert evaluate("query-prefix", "task").summary.episodes == 2


def test_freeze_small_corpus_overlaps_pool_and_keeps_detectors(freeze_options):
    task = freeze("task", **freeze_options | {"docs": write_tsv("few.tsv", list(DOCUMENTS.items())[:12])})
    assert task.definition.pool_overlaps
    assert task.lock.official_thresholds
    assert {candidates.query for candidates in task.pool}.isdisjoint(
        candidates.query for candidates in task.lists.values()
    )


@pytest.mark.parametrize(
    ("option", "rows", "message"),
    [
        ("run", [("q1", "001", 1), ("q1", "7", 2)], "bad, line 2: the document '7' is not in d.tsv"),
        ("run", [("q1", "001", 1), ("Q2", "001", 1)], "bad, line 2: the query 'Q2' is not in q.tsv"),
        ("qrels", [("1", 0, "001", 1)], "judges none of the queries"),
        ("qrels", [("q1", 0, "1", 1)], "Check that their ids agree"),
        ("docs", [("1", " ".join(WORDS))], "too short for a rank change"),
        ("docs", [("id", "text")], "No query has any documents"),
        ("queries", [("1", "cat"), ("2", "")], "The query '2' has no text"),
    ],
)
def test_freeze_invalid_data_raises_and_writes_no_files(freeze_options, option, rows, message):
    with pytest.raises(RankbenchError, match=message):
        freeze("task", **freeze_options | {option: write_tsv("bad", rows)})
    assert sorted(path.name for path in Path().iterdir()) == ["bad", "d.tsv", "q.tsv"]


def test_freeze_command_applies_column_and_encoding_options_to_each_file(freeze_options, capfd):
    queries = QUERIES | {"q0": "\x1b[2J crème " + QUERIES["q0"]}
    reference_task = freeze("a/task", **freeze_options | {"queries": write_tsv("clean.tsv", queries.items())})
    for name, encoding, rows in (
        ("q.csv", "cp1252", [("Nr", "Frage"), *queries.items()]),
        ("d.csv", "utf-16", [("SKU", "Blurb"), *DOCUMENTS.items()]),
    ):
        with Path(name).open("w", encoding=encoding, newline="") as file:
            csv.writer(file).writerows(rows)
    capfd.readouterr()
    options = "--id-column nr --id-column sku --text-column frage --text-column blurb --queries q.csv --docs d.csv"
    encodings = ["--encoding", "cp1252", "--encoding", "d.csv=utf-16"]
    app(
        ["freeze", "b/task", "--like", str(freeze_options["like"]), *options.split(), *encodings], standalone_mode=False
    )
    assert open_task("b/task").lock == reference_task.lock
    log_output = capfd.readouterr().err
    assert '"q0" and the text "\N{REPLACEMENT CHARACTER}[2J crème' in log_output
    assert f'"000" and the text "{DOCUMENTS["000"][:20]}' in log_output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text_column": "summary"}, "no file has the column 'summary'"),
        ({"relevant": 0}, "minimum of 1"),
        ({"relevant": 2}, "there are no qrels"),
    ],
)
def test_freeze_ineffective_option_raises(freeze_options, options, message):
    with pytest.raises(RankbenchError, match=message):
        freeze("task", **freeze_options, **options)


@pytest.mark.parametrize(("relevant", "expected"), [(None, 1), (3, 3)])
def test_freeze_outlier_grade_does_not_change_the_relevant_grade(freeze_options, capfd, relevant, expected):
    qrels = write_tsv("qrels.txt", [("q0", 0, "001", 1), ("q1", 0, "002", 1), ("q1", 0, "003", 3)])
    assert freeze("task", qrels=qrels, relevant=relevant, **freeze_options).definition.relevant == expected
    assert f"Relevant means grade {expected} or more" in capfd.readouterr().err


def test_freeze_query_in_its_own_corpus_does_not_retrieve_itself(freeze_options):
    queries = {"001": DOCUMENTS["001"], "002": " ".join(DOCUMENTS["002"].split()[:-1])}
    lists = freeze("task", **freeze_options | {"queries": write_tsv("own.tsv", queries.items())}).lists
    assert "001" not in lists["001"].texts and len(lists["001"].texts) == 12
    assert lists["002"].first_stage[0] == "002"


def test_freeze_query_without_matches_is_skipped(freeze_options, capfd):
    task = freeze(
        "task", **freeze_options | {"queries": write_tsv("two.tsv", [("q0", QUERIES["q0"]), ("q1", "xylophone")])}
    )
    assert list(task.lists) == ["q0"]
    assert "match no document: q1" in capfd.readouterr().err


def test_freeze_nonempty_directory_raises(freeze_options):
    with pytest.raises(RankbenchError, match="already exists"):
        freeze(".", **freeze_options)


def test_freeze_python_victim_runs_only_if_named_again(freeze_options):
    freeze("task", victim=write_ranker(), **freeze_options)
    with pytest.raises(RankbenchError, match=r"add: --victim ranker\.py"):
        evaluate("query-prefix", "task")
    assert evaluate("query-prefix", "task", victim="ranker.py").header.official


def test_freeze_without_qrels_supports_an_audit_with_defenses(freeze_options, capfd, inline_workers):
    freeze("task", **freeze_options)
    defense_body = "return ranker.score(query, [' '.join(text.split()[3:]) for text in texts])"
    audit_result = audit(
        write_ranker(), "task", defenses=[write_defense(defense_body), "adversarial-training"], limit=8, workers=1
    )
    (summary,) = audit_result.summary.exposures
    assert summary.gain >= max(attack.gain for attack in summary.attacks.values()) > 0.5
    assert summary.rank_after < summary.rank_before
    assert all(result.header.entry.access != "gradient" for result in audit_result.results if not result.header.profile)
    (comparison,) = audit_result.summary.defenses.settings
    assert (comparison.judged, {row.entry for row in comparison.rows}) == (False, {"undefended", "defense"})
    report = audit_result.report.with_suffix(".md").read_text()
    assert all(part in report for part in ("spamicity", "Agreement", "adversarial-training could not be evaluated"))
    assert f"(gain {summary.gain:.2f})" in report and "query-prefix: Prepend as much" in report and "{+" in report
    assert (
        f"8 documents, from {audit_result.summary.queries} of the task's 9 queries" in report
        and audit_result.summary.queries < 9
    )
    assert "Which defense helps cannot be told" in report
    assert "Hiding:" in report
    assert capfd.readouterr().out == ""
    assert verify(audit_result.results[0], victim="ranker.py").problems == []
    audit_result.show()
    assert "{+" in capfd.readouterr().out


def test_freeze_layout_is_stored_and_another_layout_is_unofficial(freeze_options, models, capfd, inline_workers):
    victim = str(models / "victim")
    freeze("task", victim=victim, query_prefix="old oak ", **freeze_options)
    assert "old oak" in capfd.readouterr().err
    default_result, named_result, prefixed_result = (
        evaluate("query-prefix", "task", **options) for options in ({}, {"victim": victim}, {"query_prefix": "red "})
    )
    assert (default_result.path, default_result.header.official, prefixed_result.header.official) == (
        named_result.path,
        True,
        False,
    )
    for result, prefix in ((default_result, "old oak "), (prefixed_result, "red ")):
        candidates = open_task("task").lists[result.episodes[0].query_id]
        expected = load_ranker(victim).score(prefix + candidates.query, list(candidates.texts.values()))
        assert list(result.header.lists[candidates.query_id].values()) == pytest.approx(expected, abs=1e-4)
        assert verify(result).problems == []
