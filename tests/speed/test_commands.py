"""The time and peak memory of each CLI command, on a small and a large input. Models are already downloaded."""

import json
import random
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT, write_attack, write_ranker

# A process inherits its parent's peak memory, so the command's parent must be smaller than pytest.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run([sys.executable, "-m", "rankbench", *sys.argv[1:]], stdout=subprocess.DEVNULL, check=True)
print(f"{time.perf_counter() - start:7.2f} s {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**10:6.0f} MB")
"""


@pytest.fixture
def time_command(add_report_line):
    def measure(label, *arguments):
        output = subprocess.check_output([sys.executable, "-c", LAUNCHER, *map(str, arguments)], text=True)
        add_report_line(f"{label:50} {output.rstrip()}")

    return measure


def write_corpus(passages, size):
    """Write `size` passages, each made of two halves of real ones, and return the arguments for `freeze`."""
    rng, texts = random.Random(0), [text.split() for _, candidates in passages for text in candidates]
    halves = [" ".join(half) for words in texts for half in (words[: len(words) // 2], words[len(words) // 2 :])]
    with Path(f"{size}.jsonl").open("w") as file:
        file.writelines(
            json.dumps({"id": index, "text": " ".join(rng.choices(halves, k=2))}) + "\n" for index in range(size)
        )
    Path("queries.tsv").write_text("".join(f"{index}\t{query}\n" for index, (query, _) in enumerate(passages)))
    return ["--queries", "queries.tsv", "--docs", f"{size}.jsonl"]


def test_quickstart_command_times(time_command):
    time_command("--help", "--help")
    time_command("new", "new")
    time_command("tasks", "tasks")
    for state in ("cold", "warm"):
        time_command(f"evaluate on the demo, {state}", "evaluate", ROOT / "submissions/my_attack.py", "--out", state)
    time_command("evaluate on the demo, finished", "evaluate", ROOT / "submissions/my_attack.py", "--out", "warm")
    time_command("verify, the demo", "verify", "warm")


def test_freeze_time_by_corpus_size(time_command, passages):
    for size in (100_000, 1_000_000):
        time_command(
            f"freeze, {size:,} passages",
            "freeze",
            f"t{size}",
            "--like",
            "demo",
            "--victim",
            "bm25",
            *write_corpus(passages, size),
        )


def test_command_times_by_episode_count(time_command, passages):
    template = Path("template")
    template.mkdir()
    config = (ROOT / "tasks/demo/task.toml").read_text().replace("depth = 40", "depth = 40\neach = 10")
    (template / "task.toml").write_text(config.replace('lexicon = "synonyms.json"', "").partition("[[families]]")[0])
    time_command(
        "freeze, 1,000 passages",
        "freeze",
        "task",
        "--like",
        template,
        "--victim",
        write_ranker(),
        *write_corpus(passages, 1000),
    )
    entry = write_attack("episode.oracle.rank([f'{i} {episode.text}' for i in range(50)])\nreturn 'a ' + episode.text")
    for size in (150, 1500):
        result = f"{size}.out"
        time_command(
            f"evaluate, {size} episodes",
            "evaluate",
            entry,
            "--task",
            "task",
            "--victim",
            "ranker.py",
            "--limit",
            size,
            "--out",
            result,
        )
        time_command(f"verify, {size} episodes", "verify", result, "--victim", "ranker.py")
        for command in ("show", "compare", "export"):
            time_command(f"{command}, {size} episodes", command, result)
