import csv
import io
import json
from pathlib import Path

import pytest

from rankbench import RankbenchError, compare, evaluate
from rankbench.results.schema import DefenseSeeds
from support import write_modified_result

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def base_result(task, tmp_path_factory):
    return evaluate("query-prefix", task, out=tmp_path_factory.mktemp("compare") / "base.jsonl")


@pytest.fixture
def create_result(base_result):
    """Return a factory of results with 12 queries, whose single targets move from rank 11 to `ranks`, cyclically."""

    def create(name, ranks, entry_fields=(), **header_fields):
        def modify(lines):
            header = lines[0]
            header.update(
                episodes=12, lists={f"q{index}": header["lists"]["q0"] for index in range(12)}, **header_fields
            )
            header["entry"].update(name=name, **dict(entry_fields))
            line = next(line for line in lines[1:] if line["query_id"] == "q0")
            lines[1:] = [
                {**line, "query_id": f"q{index}", "rank_before": 11, "rank_after": ranks[index % len(ranks)]}
                for index in range(12)
            ]

        return Path(write_modified_result(base_result.path, modify)).rename(f"{len(list(Path().iterdir()))}.jsonl")

    return create


def test_compare_several_seeds_ranks_by_mean_with_significance(create_result):
    results = [
        create_result("weak", [9]),
        create_result("strong", [1]),
        create_result("strong", [3], seed=1),
        create_result("erratic", [5, 11]),
    ]
    (group,) = compare(results).settings
    assert [(row.entry, row.rank, row.seeds, row.beats) for row in group.rows] == [
        ("strong", 1, [0, 1], ["weak", "erratic"]),
        ("erratic", 2, [0], []),
        ("weak", 3, [0], []),
    ]
    assert group.rows[0].headline == pytest.approx(0.9)
    assert group.rows[0].p_values["weak"] == 2 / 2**12


def test_compare_different_overrides_gives_separate_groups(create_result):
    comparison = compare(
        [create_result("one", [1]), create_result("one", [6], overrides={"budget": 5}), create_result("two", [9])]
    )
    assert [(group.title, group.rows[0].headline) for group in comparison.settings] == [
        ("tiny", 1),
        ("tiny (budget=5)", 0.5),
    ]
    assert r"\multicolumn{4}{c}{tiny (budget=5)}" in comparison.render("latex")
    assert len(json.loads(comparison.render("json"))["settings"]) == 2
    assert len(list(csv.DictReader(io.StringIO(comparison.render("csv"))))) == 3


def test_compare_different_defenses_or_victims_gives_unique_titles(create_result, base_result):
    def create_defended_result(strength):
        defense = base_result.header.entry.model_dump(mode="json") | {
            "kind": "defense",
            "parameters": {"strength": strength},
        }
        return create_result(
            "one",
            [1],
            defense=defense | {"name": "filter"},
            overrides={"defense": "filter"},
            defense_seeds=DefenseSeeds.derive(0).model_dump(),
        )

    titles = [group.title for group in compare([create_defended_result(1), create_defended_result(2)]).settings]
    assert titles == ["tiny (defense=filter (strength=1))", "tiny (defense=filter (strength=2))"]
    other_victim = base_result.header.victim.model_dump() | {"revision": "other"}
    assert (
        len(
            {
                group.title
                for group in compare(
                    [create_result("one", [1]), create_result("one", [1], victim=other_victim)]
                ).settings
            }
        )
        == 2
    )


def test_render_too_few_queries_reports_sample_size(base_result):
    text = compare([base_result]).render("markdown")
    assert "at least 6 queries, and this has 3" in text and "significantly" not in text


def test_render_markup_in_parameters_is_escaped(create_result):
    markup = r"$x_1$ | <b>\input{a} [l](u) 50%"
    results = [create_result("a", [1], {"parameters": {"p": value}}) for value in (markup, "plain")]
    comparison = compare(results)
    assert r"\$x\_1\$ \| \<b\>\\input{a} \[l\](u)" in comparison.render("markdown")
    assert r"\$x\_1\$ \textbar{} \textless{}b\textgreater{}\textbackslash{}input\{a\}" in comparison.render("latex")
    comparison.plot("plot.svg")
    assert "$x_1$" in Path("plot.svg").read_text()


def test_compare_incomparable_results_raises(create_result, base_result):
    other_task = {**json.loads(base_result.path.read_text().partition("\n")[0])["task"], "digest": "other"}
    cases = {
        "different versions": [create_result("a", [1]), create_result("b", [1], task=other_task)],
        "same run": [create_result("a", [1]), create_result("a", [1])],
        "same episodes": [create_result("a", [1]), base_result],
        "unfinished": [Path(write_modified_result(base_result.path, list.pop)).rename("short.jsonl")],
        "no results": [],
        "repeated or stray": [
            Path(write_modified_result(base_result.path, lambda lines: lines.append(lines[1]))).rename("twice.jsonl")
        ],
    }
    for message, results in cases.items():
        with pytest.raises(RankbenchError, match=message):
            compare(results)
