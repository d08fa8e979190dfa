import json
import re
import signal
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path

import psutil
import pytest

import rankbench
from rankbench import evaluate, read_result
from rankbench.cli.app import main
from support import ROOT, get_deterministic_fields, write_attack, write_modified_result

COMMAND = [sys.executable, "-m", "rankbench"]


@pytest.fixture
def run_cli(monkeypatch, capfd):
    """Return a function that runs `rankbench` in this process, and returns its exit code and standard output."""

    def run_cli(*arguments):
        monkeypatch.setattr(sys, "argv", ["rankbench", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, capfd.readouterr().out

    return run_cli


@pytest.mark.slow
def test_new_attack_evaluates_shows_and_verifies(run_cli, task):
    assert run_cli("new", "mine")[0] == 0
    assert "already exists" in run_cli("new", "mine.py")[0]
    exit_code, output = run_cli("evaluate", "mine.py", "--task", task, "--set", "rounds=2", "--out", "my result.jsonl")
    assert exit_code == 0
    assert all(part in output for part in ("gain", "{+", "rankbench verify 'my result.jsonl'"))
    assert "Gain by calls" in run_cli("show", "my result.jsonl")[1]
    assert run_cli("verify", "my result.jsonl") == (0, "my result.jsonl: verified\n")
    exit_code, output = run_cli("verify", write_modified_result("my result.jsonl", list.pop), "my result.jsonl")
    assert exit_code == 1
    assert "missing" in output


@pytest.mark.slow
def test_evaluate_several_entries_prints_compare_command(run_cli, task, inline_workers):
    last_line = run_cli("evaluate", "query-prefix", "rival-copy", "--task", task, "--workers", 1)[1].splitlines()[-1]
    exit_code, output = run_cli(*last_line.partition(": rankbench ")[2].split(), "--format", "markdown")
    assert exit_code == 0
    assert "rival-copy" in output and "no difference can be shown" in output


def test_version_flag_prints_installed_version(run_cli):
    assert run_cli("--version") == (0, f"rankbench {version('rankbench')}\n")


@pytest.mark.slow
def test_evaluate_json_flag_prints_only_json(run_cli, task):
    entry = write_attack("print('noise'); return episode.text")
    for debug_flag in ([], ["--debug"]):
        summary = json.loads(run_cli("evaluate", entry, "--task", task, "--json", *debug_flag)[1])
        assert (summary["episodes"], summary["gain"], summary["success_rate"], summary["calls"]) == (6, 0, 0, 0)


@pytest.mark.slow
def test_show_markup_in_error_is_printed_literally(run_cli, task):
    body = "if 'cat' in episode.query: raise ValueError('[bold]x[/bold] \\x1b[2J')\nreturn episode.text"
    output = run_cli("show", evaluate(write_attack(body), task).path)[1]
    assert "[bold]x[/bold]" in output
    assert "\x1b" not in output


def test_tasks_lists_builtin_tasks(run_cli):
    assert "dl20-insert-promote" in run_cli("tasks")[1]
    tasks = json.loads(run_cli("tasks", "--json")[1])
    assert ("demo", 30, 50) in [(task["name"], task["episodes"], task["calls"]) for task in tasks]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["evaluate", "ts-rep", "--set", "oops"], "name=value"),
        (["evaluate", "ts-rep", "--defense-set", "oops"], "--defense-set takes name=value"),
        (["evaluate", "ts-rep", "ts-sti", "--out", "x"], "several runs"),
        (["show", "nothing.jsonl"], "no result file"),
    ],
)
def test_main_invalid_arguments_exits_with_message(run_cli, arguments, message):
    assert message in run_cli(*arguments)[0]


def test_evaluate_help_names_every_kind_of_entry(run_cli):
    help_text = " ".join(run_cli("evaluate", "--help")[1].split())
    assert all(kind in help_text for kind in ("A file", "a package directory", "a baseline's name"))


def test_export_out_writes_new_file_and_keeps_existing_one(run_cli):
    arguments = ("export", ROOT / "tests/stored/format-1/task", "--format", "trec")
    assert run_cli(*arguments, "--out", "runs/clean.txt") == (0, "")
    assert Path("runs/clean.txt").read_text() == run_cli(*arguments)[1] != ""
    assert "already exists" in run_cli(*arguments, "--out", "runs/clean.txt")[0]


@pytest.mark.slow
def test_app_import_loads_no_heavy_library():
    script = "import sys, rankbench.cli.app; print({'torch', 'numpy', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_evaluate_after_signal_leaves_no_worker_and_resumes(task, signal_number):
    body = """
    while "house" in episode.query and not os.path.exists("go"):
        open("waiting", "w").close()
        time.sleep(0.02)
    return f"{episode.rng.choice(episode.vocabulary)} {episode.text}"
    """
    entry = write_attack(body)
    with subprocess.Popen(
        [*COMMAND, "evaluate", entry, "--task", task, "--out", "out.jsonl", "--workers", "1"],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        while not (Path("waiting").exists() and len(read_result("out.jsonl").episodes) == 4):
            assert process.poll() is None
            time.sleep(0.02)
        workers = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal_number)
        assert b"Traceback" not in process.communicate(timeout=20)[1]
    assert process.returncode != 0
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in psutil.wait_procs(workers, timeout=3)[1])
    partial_content = Path("out.jsonl").read_bytes()
    Path("go").touch()
    resumed = evaluate(entry, task, out="out.jsonl")
    assert resumed.path.read_bytes().startswith(partial_content)
    assert get_deterministic_fields(resumed) == get_deterministic_fields(evaluate(entry, task))


def test_cache_clear_keeps_unrelated_files(run_cli, monkeypatch, tmp_path):
    monkeypatch.setenv("RANKBENCH_CACHE", str(tmp_path))
    for directory in ("scores", "downloads", "thesis"):
        Path(directory).mkdir()
        Path(directory, "file").write_bytes(bytes(2_000_000))
    assert rankbench.cache(["scores"])[tmp_path / "downloads"] == 2_000_000
    run_cli("cache", "--clear", "all")
    assert list(Path().glob("*/file")) == [Path("thesis/file")]


@pytest.mark.slow
def test_evaluate_repeated_seed_and_victim_runs_every_combination(run_cli, task, models, inline_workers):
    options = ["--seed", 0, "--seed", 1, "--victim", "bm25", "--victim", models / "victim", "--limit", 1, "--json"]
    output = run_cli("evaluate", "random-tokens", "--task", task, *options)[1]
    headers = [read_result(json.loads(line)["file"]).header for line in output.splitlines()]
    assert [(header.overrides.victim, header.seed) for header in headers] == [
        ("bm25", 0),
        ("bm25", 1),
        (None, 0),
        (None, 1),
    ]


@pytest.mark.parametrize("repeated", [["--budget", 1, "--budget", 2], ["--set", "a=1", "--set", "a=2"]])
def test_evaluate_repeated_single_value_option_is_rejected(run_cli, repeated):
    assert re.search("--budget takes one value|a is set twice", run_cli("evaluate", "query-prefix", *repeated)[0])


@pytest.mark.slow
def test_evaluate_control_characters_in_entry_output_are_removed(task, capfd):
    body = "print('\\x1b[31mred\\x1b[0m \\u202eright\\tend'); raise ValueError('\\x1b[8m\\u2066hidden')"
    with pytest.raises(rankbench.RankbenchError) as error_info:
        evaluate(write_attack(body), task)
    output = capfd.readouterr().err + str(error_info.value)
    assert "red \N{REPLACEMENT CHARACTER}right" in output and not re.search("[\x1b\u202e\u2066]", output)
