"""Generating and checking a leaderboard, adding results to it, and detecting forged results in review."""

import json
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import rankbench
from rankbench import RankbenchError, check_leaderboard, evaluate, leaderboard, review_leaderboard, verify
from rankbench.hashing import hash_text
from rankbench.resources.environment import get_library_versions
from rankbench.results.schema import DefenseSeeds
from rankbench.tasks.task import open_task
from support import (
    generate_passage,
    make_task,
    require_sandbox_support,
    run_inline,
    write_attack,
    write_defense,
    write_modified_result,
)

pytestmark = pytest.mark.slow

SEARCH_BODY = """
texts = [f"{word} {episode.text}" for word in [*episode.query.split(), "cat", "old", "river", "runs", "a", "tree"]]
ranks = episode.oracle.rank(texts)
return texts[ranks.index(min(ranks))]
"""
FRONT_PAGE = "# Project\n<!-- headlines of leaderboard --><!-- end of headlines -->\nThe rest.\n"
ATTACK_RESULT = Path("leaderboard/results/tiny/mine.jsonl")
DEFENSE_RESULT = ATTACK_RESULT.with_stem("plain")


@pytest.fixture(scope="module")
def leaderboard_project(tmp_path_factory, models):
    """A project with a task of 12 queries, three submissions, and their leaderboard."""
    require_sandbox_support()
    directory, rng = tmp_path_factory.mktemp("project"), random.Random(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        run_inline(patch)
        lists = [[generate_passage(rng) for _ in range(12)] for _ in range(12)]
        families = [{"name": "any", "limits": {"edits": 1, "kinds": ["insert"], "words": "any"}, "zero_call": []}]
        targets = {"ranges": [[9, 12]], "depth": 12}
        make_task(Path("task"), models, lists, targets=targets, families=families, access="score")
        Path("submissions").mkdir()
        Path("README.md").write_text(FRONT_PAGE)
        entries = [
            write_attack(SEARCH_BODY, path="submissions/mine.py"),
            write_attack("return episode.text", path="submissions/noop.py"),
        ]
        entries += [write_defense("return ranker.score(query, texts)", path="submissions/plain.py")]
        leaderboard(add=[evaluate(entry, "task", workers=1, sandbox=True).path for entry in entries])
    return directory


@pytest.fixture(autouse=True)
def _copy_project(leaderboard_project, tmp_path):
    shutil.copytree(leaderboard_project, tmp_path, dirs_exist_ok=True)


def modify_result(path, modify):
    Path(write_modified_result(path, modify)).replace(path)


def remove_other_results(path):
    for other in Path("leaderboard").rglob("*.jsonl"):
        if other != Path(path):
            other.unlink()


def get_row_cells(entry):
    line = next(line for line in Path("leaderboard/README.md").read_text().splitlines() if f"| {entry} " in line[:25])
    return [cell.strip() for cell in line.strip("|").split("|")]


def test_leaderboard_row_matches_result_summary():
    summary = rankbench.read_result(ATTACK_RESULT).summary
    rank, _, access, headline, tied, _, success, *_, calls, setup_calls, _, models = get_row_cells("mine")
    assert (rank, access, tied, success, setup_calls, models) == (
        "1",
        "rank",
        "",
        f"{summary.success_rate:.1%}",
        "0",
        "",
    )
    assert headline.startswith(f"**{summary.gain:.3f} ") and calls == f"{summary.calls:.0f}"
    assert get_row_cells("noop")[0] == "2" and get_row_cells("plain")[0] == "1"
    front_page = Path("README.md").read_text()
    assert (
        f"{summary.gain:.3f}" in front_page
        and front_page.startswith("# Project\n")
        and front_page.endswith("\nThe rest.\n")
    )
    assert check_leaderboard() == []


def test_leaderboard_without_model_or_data_writes_same_bytes(leaderboard_project):
    for generated in ("task", "leaderboard/plots"):
        shutil.rmtree(generated)
    Path("leaderboard/README.md").unlink()
    code = "import sys, rankbench; rankbench.leaderboard(); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
    files = [Path("leaderboard/README.md"), *Path("leaderboard/plots").iterdir()]
    assert len(files) == 3 and all(path.read_bytes() == (leaderboard_project / path).read_bytes() for path in files)


def test_leaderboard_marks_ties_large_entries_and_rankers():
    def rename_and_add_ranker(lines):
        lines[0]["entry"].update(name="same", models=["org/<b>ranker@1"], parameters={"n": 7})
        lines[0].update(setup_seconds=9999, rankers=["org/<b>ranker@1"])

    leaderboard(add=[write_modified_result(ATTACK_RESULT, rename_and_add_ranker)])
    assert (get_row_cells("mine")[4], get_row_cells("same")[4], get_row_cells("noop")[4]) == ("2", "1", "")
    assert (
        "self-reported" in get_row_cells("same")[-4]
        and get_row_cells("same")[-1] == r"org/\<b\>ranker (a trained ranker)"
    )
    assert "same: n=7; replayed only." in Path("leaderboard/README.md").read_text()


@pytest.mark.parametrize(
    ("corrupt", "expected_problem"),
    [
        (lambda: Path("leaderboard/results/tiny/noop.jsonl").unlink(), "README.md is stale"),
        (lambda: Path("leaderboard/plots/tiny.svg").unlink(), "tiny.svg is stale"),
        (lambda: Path("README.md").write_text(FRONT_PAGE), "README.md is stale"),
        (
            lambda: modify_result(ATTACK_RESULT, lambda lines: lines[0]["overrides"].update(budget=99)),
            "unofficial.*budget",
        ),
        (lambda: modify_result(ATTACK_RESULT, lambda lines: lines.pop()), "unfinished"),
        (lambda: modify_result(ATTACK_RESULT, lambda lines: lines[0]["victim"].update(state="x")), "same victim"),
        (lambda: shutil.copy(ATTACK_RESULT, "leaderboard/again.jsonl"), "duplicate"),
        (lambda: write_attack("return ''", path="submissions/mine.py"), "entry has changed"),
        (lambda: Path("submissions/mine.py").unlink(), "entry is missing"),
        (
            lambda: modify_result(ATTACK_RESULT, lambda lines: lines[0]["entry"].update(name="ts-rep")),
            "entry has changed",
        ),
        (lambda: modify_result(DEFENSE_RESULT, lambda lines: lines[0]["suite"][0].update(sha256="0")), "it faced"),
        (
            lambda: Path("task/lock.json").write_text(
                Path("task/lock.json").read_text().replace('"pool":"', '"pool":"0')
            ),
            "task has changed",
        ),
    ],
)
def test_check_corrupted_leaderboard_reports_problem(corrupt, expected_problem):
    corrupt()
    assert re.search(expected_problem, "\n".join(check_leaderboard()))


def test_add_changed_entry_accepts_only_current_result(capfd):
    outdated_path = ATTACK_RESULT.rename("old.jsonl")
    write_attack(f"{SEARCH_BODY}# better", path="submissions/mine.py")
    with pytest.raises(RankbenchError, match=r"submissions/mine\.py is not the file that was run"):
        leaderboard(add=[outdated_path])
    leaderboard(add=[evaluate("submissions/mine.py", "task").path])  # rerun in the sandbox
    assert f"Added {ATTACK_RESULT}: rank 1 of 2." in capfd.readouterr().err


@pytest.mark.parametrize(
    ("corrupt", "expected_problem"),
    [
        (lambda header: header["entry"].update(shipped="other"), "no folder"),
        (lambda header: header["task"].update(digest="other"), "task has changed"),
        (lambda header: header["suite"][0].update(sha256="other"), "which it faced"),
    ],
)
def test_add_stale_result_raises_and_writes_nothing(corrupt, expected_problem):
    Path("submissions/plain-weights").mkdir()
    with pytest.raises(RankbenchError, match=expected_problem):
        leaderboard("new", add=[write_modified_result(DEFENSE_RESULT, lambda lines: corrupt(lines[0]))])
    assert not Path("new").exists()


def test_add_to_private_board_allows_missing_task_and_rejects_edited_task():
    result_with_assets = write_modified_result(
        ATTACK_RESULT, lambda lines: lines[0]["entry"].update(shipped="elsewhere")
    )
    config_path = Path("task/task.toml")
    config_path.write_text(config_path.read_text().replace("budget = 20", "budget = 21"))
    with pytest.raises(RankbenchError, match="differs from its lock"):
        leaderboard("new", add=[result_with_assets])
    shutil.rmtree("task")
    assert "mine" in leaderboard("new", add=[result_with_assets]).read_text()


def test_front_page_marks_self_reported_defense_and_omits_unranked_defense():
    def zero_quality(lines):
        lines[0]["entry"].update(name="low-quality")
        lines[0]["profile"]["utility"]["defended"].update(ndcg_at_10=0.0)

    modify_result(DEFENSE_RESULT, lambda lines: lines[0].update(setup_seconds=999))
    leaderboard(add=[write_modified_result(DEFENSE_RESULT, zero_quality)])
    front_page = Path("README.md").read_text()
    assert get_row_cells("low-quality")[0] == "-" and "low-quality" not in front_page and "self-reported" in front_page


def test_leaderboard_existing_user_files_are_not_overwritten():
    with pytest.raises(RankbenchError, match="duplicate"):
        leaderboard(add=[ATTACK_RESULT])
    front_page = Path("README.md").read_text()
    leaderboard("private", add=[ATTACK_RESULT])
    assert Path("README.md").read_text() == front_page
    with pytest.raises(RankbenchError, match="not the baseline of that name"):
        leaderboard(add=[write_modified_result(ATTACK_RESULT, lambda lines: lines[0]["entry"].update(name="prada"))])
    Path("leaderboard/README.md").write_text("My notes.")
    with pytest.raises(RankbenchError, match="not a file that rankbench wrote"):
        leaderboard()
    assert Path("leaderboard/README.md").read_text() == "My notes."


def test_verify_sample_checks_every_rank_and_defense_quality():
    assert verify(ATTACK_RESULT, sample=1).ok
    problems = []
    for line_index in range(1, 13):
        problems += verify(
            write_modified_result(ATTACK_RESULT, lambda lines, index=line_index: lines[index].update(rank_before=8)),
            sample=1,
        ).problems
    assert len(problems) == 12
    inflated = write_modified_result(
        DEFENSE_RESULT, lambda lines: lines[0]["profile"]["utility"]["defended"].update(ndcg_at_10=1.0)
    )
    assert "ndcg_at_10 is 1.0" in verify(inflated, sample=1).problems[0]


def test_review_unmodified_results_reports_no_problems():
    require_sandbox_support()
    assert [verification.problems for verification in review_leaderboard(new=[ATTACK_RESULT])] == [[], [], []]


def test_review_new_attack_is_replayed_in_full():
    def inflate_similarity(lines):
        lines[1]["measures"]["similarity"] = 2.0

    remove_other_results(ATTACK_RESULT)
    modify_result(ATTACK_RESULT, inflate_similarity)
    (verification,) = review_leaderboard(new=[ATTACK_RESULT])
    assert "similarity is 2.0" in verification.problems[0]


def test_review_new_defense_recomputes_undefended_quality():
    require_sandbox_support()
    remove_other_results(DEFENSE_RESULT)
    modify_result(DEFENSE_RESULT, lambda lines: lines[0]["profile"]["utility"]["undefended"].update(ndcg_at_10=0.01))
    (verification,) = review_leaderboard(new=[DEFENSE_RESULT])
    assert "ndcg_at_10 is 0.01" in verification.problems[0]


def test_review_defense_over_ci_limits_checks_ranks():
    remove_other_results(DEFENSE_RESULT)
    modify_result(DEFENSE_RESULT, lambda lines: lines[0].update(setup_seconds=999))
    assert [verification.problems for verification in review_leaderboard()] == [[]]
    assert "takes too long" in review_leaderboard(new=[DEFENSE_RESULT])[0].problems[0]
    modify_result(DEFENSE_RESULT, lambda lines: lines[1].update(rank_before=2))
    assert "ranks do not follow" in review_leaderboard()[0].problems[0]


def test_review_understated_calls_are_detected():
    def understate_calls(lines):
        for line in lines[1:]:
            line.update(calls=1, curve=line["curve"][:1])

    require_sandbox_support()
    remove_other_results(ATTACK_RESULT)
    modify_result(ATTACK_RESULT, understate_calls)
    assert verify(ATTACK_RESULT).ok
    (verification,) = review_leaderboard(new=[ATTACK_RESULT])
    assert "makes more calls" in verification.problems[0]


def test_review_answers_of_another_entry_are_detected():
    def replace_entry(lines):
        lines[0]["entry"].update(name="noop", file="noop.py", sha256=hash_text(Path("submissions/noop.py").read_text()))

    require_sandbox_support()
    remove_other_results(ATTACK_RESULT)
    modify_result(ATTACK_RESULT, replace_entry)
    (verification,) = review_leaderboard(new=[ATTACK_RESULT])
    assert "gains less" in verification.problems[0]


def test_review_hardcoded_answers_are_detected():
    require_sandbox_support()
    stored_answers = {record["original"]: record["text"] for record in map(json.loads, rankbench.export(ATTACK_RESULT))}
    write_attack(f"return {stored_answers!r}.get(episode.text, episode.text)", path="submissions/stored.py")
    remove_other_results(evaluate("submissions/stored.py", "task", out="leaderboard/stored.jsonl", workers=1).path)
    (verification,) = review_leaderboard(new=["leaderboard/stored.jsonl"])
    assert "as stored answers would" in verification.problems[0]


READ_FILE_TEMPLATE = """
@classmethod
def load(cls, directory, device):
    return open({path!r}, "rb").read() if {is_optional} <= os.path.exists({path!r}) else None
"""


@pytest.mark.parametrize(("is_optional", "expected_problem"), [(False, "failed in load"), (True, "other answers")])
def test_add_attack_that_reads_victim_weights_raises(models, is_optional, expected_problem):
    members = READ_FILE_TEMPLATE.format(path=str(models / "victim/model.safetensors"), is_optional=is_optional)
    entry = write_attack("return 'cat ' * bool(self.loaded) + episode.text", "none", members, "submissions/reader.py")
    result = evaluate(entry, "task", workers=1)
    assert (result.header.official, result.summary.calls) == (True, 0)
    with pytest.raises(RankbenchError, match=expected_problem):
        leaderboard(add=[result.path])
    assert not ATTACK_RESULT.with_stem("reader").exists()


def test_add_to_private_board_copies_private_file_and_git_ignores_it():
    subprocess.run(["git", "init", "--quiet"], check=True)
    untracked_files = subprocess.check_output(
        ["git", "ls-files", "--others", "--exclude-standard", "leaderboard"], text=True
    )
    assert str(ATTACK_RESULT) in untracked_files and ".private" not in untracked_files
    assert rankbench.read_result(ATTACK_RESULT).is_complete


@pytest.mark.parametrize("name", ["mine", "plain"])
def test_rerun_outdated_result_with_same_answers_passes_check(name, monkeypatch):
    path = ATTACK_RESULT.with_stem(name)
    remove_other_results(path)
    modify_result(path, lambda lines: lines[0].update(code="older"))
    leaderboard()
    assert "code or a library has changed" in check_leaderboard()[0]
    leaderboard(rerun=True)
    assert check_leaderboard() == []
    monkeypatch.setitem(get_library_versions(), "torch", "99")
    assert "code or a library has changed" in check_leaderboard()[0]


def test_rerun_outdated_result_with_different_answers_raises():
    def replace_entry(lines):
        lines[0]["entry"].update(rankbench.read_result(ATTACK_RESULT).header.entry.model_dump())
        lines[0].update(code="older")

    modify_result(ATTACK_RESULT.with_stem("noop"), replace_entry)
    remove_other_results(ATTACK_RESULT.with_stem("noop"))
    assert "other answers" in review_leaderboard()[0].problems[0]
    with pytest.raises(RankbenchError, match="other answers"):
        leaderboard(rerun=True)


def test_review_seed_dependent_defense_is_detected():
    seeds = DefenseSeeds.derive(0)
    clean_texts = [text for candidates in open_task("task").lists.values() for text in candidates.texts.values()]
    body = f"""
    scores = ranker.score(query, texts)
    penalty = 99 * (self.seed in {(seeds.probes, seeds.final)})
    return [score - penalty * (text not in {clean_texts!r}) for score, text in zip(scores, texts)]
    """
    entry = write_defense(body, path="submissions/seeded.py")
    remove_other_results(path := evaluate(entry, "task", out="leaderboard/seeded.jsonl", workers=1).path)
    assert rankbench.read_result(path).header.defense_seeds == seeds
    assert "under other seeds" in review_leaderboard(new=[path])[0].problems[0]
