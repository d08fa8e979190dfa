"""Each paper's report, on tiny tasks in place of the paper's."""

import csv
import re
from pathlib import Path

import pytest

from rankbench import RankbenchError, evaluate, read_result, reproduce
from rankbench.entries.source import list_baselines
from rankbench.reproductions import brittle, one_word, prada
from rankbench.reproductions.experiments import ExperimentConfig, check_greater, is_success
from support import make_task, write_modified_result

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("inline_workers")]


@pytest.fixture(scope="module")
def demotion_task(tmp_path_factory, models):
    limits = {"edits": 1, "kinds": ["insert", "replace"], "words": "vocabulary"}
    targets = {"ranges": [[1, 5]], "depth": 12, "relevant_only": True}
    return make_task(
        tmp_path_factory.mktemp("demotion") / "task", models, goal="demote", limits=limits, targets=targets
    )


@pytest.fixture
def tiny_prada(task, models, monkeypatch):
    Path("prada.py").write_text(re.sub(r'[^"]+@\w{40}', str(models / "encoder"), list_baselines()["prada"].read_text()))
    for name in (name for name in list_baselines() if name.startswith("prada")):
        monkeypatch.setitem(list_baselines(), name, Path("prada.py"))
    monkeypatch.setitem(prada.SCALES, "core", [ExperimentConfig("documents", str(task))])


def find_table(reproduction, title):
    return next(table for table in reproduction.tables if table.title.startswith(title))


def test_reproduce_prada_tables_match_evaluate(tiny_prada, task):
    reproduction = reproduce("prada", limit=3, workers=1)
    summary = evaluate("ts-rep", task, limit=3).summary
    row = next(row for row in find_table(reproduction, "Table 2").rows if row[0] == "ts-rep")
    assert row[1:3] == [f"{100 * summary.success_rate:.1f} (93.1)", f"{100 * summary.words_changed:.1f} (12.8)"]
    assert len(find_table(reproduction, "Table 5").rows) == 5
    assert len(list(reproduction.path.with_name("plots").glob("Figure-4*.svg"))) == 2


def test_reproduce_one_word_tables_match_evaluate_and_are_repeatable(demotion_task, monkeypatch):
    monkeypatch.setitem(one_word.SCALES, "core", [ExperimentConfig("WikiQA", str(demotion_task), "knrm")])
    reproduction = reproduce("one-word", sweep=2, workers=1)
    summary = evaluate("de-a1", demotion_task).summary
    assert find_table(reproduction, "Table 2").rows[0][3] == f"{summary.s_at_1:.2f} (1.0)"
    assert re.fullmatch(
        rf"{summary.non_relevant_crossed:.2f} ± \S+ \(1.632\)", find_table(reproduction, "Tables 3").rows[0][2]
    )
    first_output = reproduction.path.read_bytes(), sorted(Path("results").rglob("*"))
    assert (reproduce("one-word", sweep=2).path.read_bytes(), sorted(Path("results").rglob("*"))) == first_output


def test_reproduce_brittle_tables_match_evaluate(task, demotion_task, monkeypatch):
    monkeypatch.setitem(
        brittle.SCALES, "core", [ExperimentConfig("", str(task)), ExperimentConfig("", str(demotion_task))]
    )
    reproduction = reproduce("brittle", sweep=1, workers=1)
    assert (
        find_table(reproduction, "Figure 2")
        .rows[1][1]
        .startswith(f"{evaluate('hotflip', demotion_task).summary.gain:.3f};")
    )
    assert len(find_table(reproduction, "The paper's claims").rows) == 14
    assert re.search(r"\w+ \(\d\)", find_table(reproduction, "Figures 1 and 5").rows[0][1])


def test_check_greater_decides_only_significant_differences(task):
    base_path = evaluate("query-prefix", task).path

    def create_result(rank_after, query_count):
        def modify(lines):
            lines[0]["lists"] = {f"q{index}": lines[0]["lists"]["q0"] for index in range(query_count)}
            line = next(line for line in lines[1:] if line["query_id"] == "q0")
            lines[1:] = [
                {**line, "query_id": f"q{index}", "rank_before": 9, "rank_after": rank_after}
                for index in range(query_count)
            ]

        return read_result(write_modified_result(base_path, modify))

    assert check_greater("", create_result(1, 8), create_result(9, 8), is_success).holds is True
    assert check_greater("", create_result(9, 8), create_result(1, 8), is_success).holds is False
    assert check_greater("", create_result(1, 6), create_result(9, 6), is_success).holds is True
    claim = check_greater("", create_result(1, 5), create_result(9, 5), is_success)
    assert claim.holds is None and "at least 6 queries" in claim.evidence


@pytest.mark.parametrize(
    ("top_failure_count", "lower_failure_count", "expected"), [(8, 0, True), (0, 8, False), (2, 1, None), (1, 2, None)]
)
def test_top_ranks_claim_decides_only_significant_differences(task, top_failure_count, lower_failure_count, expected):
    """The counts are the queries, of 8, in which the attack fails at rank 5 and at rank 12."""

    def modify(lines):
        lines[0]["lists"] = {f"q{index}": lines[0]["lists"]["q0"] for index in range(8)}
        line = next(line for line in lines[1:] if line["query_id"] == "q0")
        lines[1:] = [
            {**line, "query_id": f"q{index}", "rank_before": rank, "rank_after": rank if index < failure_count else 1}
            for index in range(8)
            for rank, failure_count in ((5, top_failure_count), (12, lower_failure_count))
        ]

    result = read_result(write_modified_result(evaluate("query-prefix", task).path, modify))
    assert prada._check_top_ranks_claim(result).holds is expected


def test_human_study_sheet_is_blinded_and_ratings_are_summarized(tiny_prada):
    reproduce("prada", sheet="sheet.csv", workers=1)
    text = Path("sheet.csv").read_text("utf-8-sig")
    rows = list(csv.DictReader(text.splitlines()))
    assert len(rows) == 6 * 5 and not re.search("prada|ts-rep|q0", text)
    assert [bool(row["original"]) for row in rows] == [False] * 18 + [True] * 12
    originals = {row["original"] for row in rows}

    def write_ratings(name, grammar, **dialect):
        with Path(name).open("w", newline="", encoding="utf-8-sig") as file:
            writer = csv.DictWriter(file, list(rows[0]), **dialect)
            writer.writeheader()
            for row in rows:
                first_part = {"grammar": grammar, "untouched": int(row["text"] in originals)}
                writer.writerow(row | ({"consistency": 1} if row["original"] else first_part))
        return name

    (ratings_table,) = reproduce(
        "prada", ratings=[write_ratings("a.csv", 5.0), write_ratings("b.csv", 4, delimiter=";")]
    ).tables
    assert ratings_table.rows[0] == ["original", "4.50", "-1.000", "1.00", "", "", ""]
    assert (ratings_table.rows[2][0], ratings_table.rows[2][3], ratings_table.rows[2][5]) == ("ts-rep", "0.00", "1.00")
    with pytest.raises(RankbenchError, match=r"c.csv, line 2.*grammar is '6'"):
        reproduce("prada", ratings=[write_ratings("c.csv", 6)])
