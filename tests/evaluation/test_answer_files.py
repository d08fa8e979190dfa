"""Evaluating answers from a file, and transferring a result's answers to another victim."""

import json
from pathlib import Path

import pytest

from rankbench import RankbenchError, compare, evaluate, export, verify
from rankbench.evaluation.answers import read_answers
from rankbench.tasks.task import open_task
from support import get_deterministic_fields

pytestmark = pytest.mark.slow


def write_answers(name, rows):
    Path(name).write_text("".join("\t".join(row) + "\n" for row in rows))
    return name


def test_read_answers_applies_encoding_and_rejects_null_answer(task):
    locked_task, path = open_task(task), Path("answers.json")
    record = {"query_id": "q0", "doc_id": locked_task.lock.lists["q0"].targets[0], "answer": "crème"}
    path.write_text(json.dumps([record], indent=1, ensure_ascii=False), "utf-16")
    with pytest.raises(RankbenchError, match="--encoding"):
        read_answers(path, locked_task)
    assert read_answers(path, locked_task, encoding="utf-16").texts == {("q0", record["doc_id"]): "crème"}
    path.write_text(json.dumps([record | {"answer": None}]))
    with pytest.raises(RankbenchError, match="record 1: the answer is empty or null"):
        read_answers(path, locked_task)


def test_evaluate_answers_to_exported_episodes_match_the_attack(task):
    records = [json.loads(line) for line in export(task)]
    attack_result = evaluate("rival-copy", task)
    expected = get_deterministic_fields(attack_result)
    expected_ranks = [(episode.doc_id, episode.rank_before) for episode in attack_result.episodes]
    assert [(record["doc_id"], record["rank"]) for record in records] == expected_ranks
    answers = [
        (record["query_id"], record["doc_id"], f"{' '.join(record['rivals'][0].split()[:3])} {record['text']}")
        for record in records
    ]
    file_result = evaluate(task=task, answers=write_answers("mine.tsv", answers))
    assert get_deterministic_fields(file_result) == expected
    assert (file_result.header.official, verify(file_result).problems) == (False, [])
    assert [row.entry for row in compare([attack_result, file_result]).settings[0].rows] == ["mine", "rival-copy"]
    Path("exported.jsonl").write_text("\n".join(export(attack_result)))
    assert get_deterministic_fields(evaluate(task=task, answers="exported.jsonl")) == expected
    partial_path = write_answers("partial.tsv", [answers[0], (*answers[1][:2], "cat " * 50)])
    assert evaluate(task=task, answers=partial_path).summary.statuses == {"ok": 1, "illegal": 1, "error": 4}


def test_evaluate_answer_for_unknown_target_raises(task):
    locked = open_task(task).lock.lists["q0"]
    for doc_id, message in (("x", "line 1: the task has no document 'x'"), (locked.order[0], "does not have")):
        with pytest.raises(RankbenchError, match=message):
            evaluate(task=task, answers=write_answers("mine.tsv", [("q0", doc_id, "cat")]))


def test_evaluate_result_as_answers_transfers_to_another_victim(task):
    source = evaluate("query-prefix", task, edits=2)
    transferred = evaluate(answers=source.path, victim="bm25")
    edits = {episode.key: episode.edits for episode in source.episodes}
    assert all(episode.edits == edits[episode.key] and episode.rank_before > 1 for episode in transferred.episodes)
    assert transferred.header.lists != source.header.lists
    assert (transferred.header.overrides.edits, transferred.header.overrides.transfer) == (2, source.header.victim.name)
    assert transferred.summary.gain > 0.5
    assert verify(transferred).problems == []
