"""What users stored with a release opens, shows, compares and verifies. The files in stored/ never change."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

import rankbench
from rankbench import RankbenchError, compare, evaluate, read_result, verify
from support import ROOT, answers, rewrite

FORMAT_1 = ROOT / "tests/stored/format-1"
SUMMARIES = json.loads((FORMAT_1 / "summaries.json").read_text())
UNFINISHED = "results/unfinished.jsonl"


@pytest.fixture(autouse=True)
def _stored_files(tmp_path, quick_workers):
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)


def flatten(value, location=()):
    if not isinstance(value, dict | list):
        return {location: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {at: leaf for key, item in items for at, leaf in flatten(item, (*location, key)).items()}


@pytest.mark.parametrize("path", SUMMARIES)
def test_stored_result_has_its_stored_summary_and_shows(path, capfd):
    result = read_result(path)
    expected, actual = flatten(SUMMARIES[path]), flatten(json.loads(json.dumps(asdict(result.summary))))
    assert {location: actual[location] for location in expected} == pytest.approx(expected)
    rankbench.show(path)
    assert f"{SUMMARIES[path]['gain']:.3f}" in capfd.readouterr().out
    assert len(list(rankbench.export(path))) == SUMMARIES[path]["episodes"]
    assert Path(path).read_bytes() == (FORMAT_1 / path).read_bytes()


@pytest.mark.parametrize("path", [path for path in SUMMARIES if path != UNFINISHED])
def test_stored_result_verifies(path):
    victim = "ranker.py" if path.startswith("audit") else None
    defenses = ["defense.py", "undefended", "copied-query-filter"]
    assert verify(path, defense=defenses, victim=victim, workers=1).problems == []


def test_stored_defense_is_replayed_without_running_its_suite(monkeypatch):
    monkeypatch.setattr("rankbench.run.recorded_run.run_suite", lambda *_: pytest.fail("the suite ran"))
    assert verify("results/defense.jsonl", defense="defense.py", workers=1).ok
    forged = rewrite("results/defense.jsonl", lambda lines: lines[1].update(score_after=9.0))
    assert "not 9" in verify(forged, defense="defense.py", workers=1).problems[0]


@pytest.mark.parametrize(
    ("paths", "entries"),
    [
        (["results/attack.jsonl", "results/query-prefix.jsonl"], {"attack", "query-prefix"}),
        (["results/defense.jsonl", "results/undefended.jsonl"], {"defense", "undefended"}),
        (["audit/defenses"], {"copied-query-filter", "undefended"}),
    ],
)
def test_stored_results_compare(paths, entries):
    (setting,) = compare(paths).settings
    gains = [summary["gain"] for path, summary in SUMMARIES.items() if path.startswith(tuple(paths))]
    assert {row.entry for row in setting.rows} == entries
    assert sorted(row.headline for row in setting.rows) == pytest.approx(sorted(gains))


def test_stored_task_gives_the_stored_answers_and_compares_with_them():
    stored, new = read_result("results/attack.jsonl"), evaluate("attack.py", "task", workers=1)
    assert new.header.task.digest == stored.header.task.digest
    assert [each["edits"] for each in answers(new)] == [each["edits"] for each in answers(stored)]
    (setting,) = compare([stored, new]).settings
    assert [row.headline for row in setting.rows] == [stored.summary.gain] * 2


def test_unfinished_result_is_reported_and_never_mixed_with_new_episodes():
    assert "unfinished" in verify(UNFINISHED).problems[0]
    with pytest.raises(RankbenchError, match="unfinished"):
        compare([UNFINISHED])
    with pytest.raises(RankbenchError, match="different version of rankbench's code"):
        evaluate("attack.py", "task", seed=1, out=UNFINISHED)
    assert Path(UNFINISHED).read_bytes() == (FORMAT_1 / UNFINISHED).read_bytes()


def test_new_audit_keeps_the_stored_audits_results():
    before = {path: path.read_bytes() for path in Path("audit").rglob("*.jsonl")}
    done = rankbench.audit("ranker.py", "task", limit=2, out="audit", workers=1)
    assert {result.path for result in done.results}.isdisjoint(before)
    assert all(path.read_bytes() == content for path, content in before.items())
