"""Killed runs, full disks, concurrent runs, and entries that exceed resource limits."""

import json
import multiprocessing
import os
import random
import resource
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from rankbench import RankbenchError, evaluate, read_result
from support import evaluate_in, get_deterministic_fields, make_task, wait_until, write_attack

pytestmark = pytest.mark.slow

SLOW = """
print(episode.query, episode.text, file=open("started", "a"))
texts = [f"{word} {episode.text}" for word in episode.rng.sample(list(episode.vocabulary), 5)]
ranks = episode.oracle.rank(texts)
time.sleep(0.05)
return texts[ranks.index(min(ranks))]
"""
PREPARING = """
def prepare(self, setup):
    print(os.getpid(), file=open("prepared", "a"))
    (setup.folder / "scores").write_text(str(setup.rank(setup.pool[0].query, setup.pool[0].texts)))
"""


@pytest.fixture(scope="module")
def long_task(tmp_path_factory, models):
    return make_task(
        tmp_path_factory.mktemp("long") / "task", models, targets={"ranges": [[1, 12]], "each": 12, "depth": 12}
    )


@pytest.fixture(scope="module")
def process_context():
    """Processes are forked from a server that has imported everything, so that a run starts quickly."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["rankbench.evaluation.run", "transformers.models.bert.modeling_bert", "support"])
    return context


def start_run(process_context, *arguments, max_file_bytes=resource.RLIM_INFINITY, **options):
    process = process_context.Process(
        target=evaluate_in, args=(Path.cwd(), dict(os.environ), max_file_bytes, arguments, options)
    )
    process.start()
    return process


def read_complete_lines(path):
    content = Path(path).read_bytes() if Path(path).exists() else b""
    return content[: content.rfind(b"\n") + 1]


def test_fifty_kills_lose_only_the_episodes_in_flight(process_context, long_task, monkeypatch, tmp_path):
    entry, rng = write_attack(SLOW, members=PREPARING), random.Random(0)
    expected = get_deterministic_fields(evaluate(entry, long_task))
    kills, runs, interrupted = 0, 0, 0
    while kills < 50:
        runs += 1
        monkeypatch.setenv("RANKBENCH_CACHE", str(tmp_path / f"cache{runs}"))
        Path("started").write_text("")
        out, before = f"{runs}.jsonl", kills
        while True:
            earlier = read_complete_lines(out)
            process = start_run(process_context, entry, long_task, out=out, workers=2)
            if kills < 50 and rng.random() < 0.3:  # these fall among the episodes, however slow the machine is
                wait_until(
                    lambda p=process, out=out, earlier=earlier: read_complete_lines(out) != earlier or not p.is_alive()
                )
                process.join(rng.uniform(0, 0.05))
            else:
                process.join(rng.uniform(0, 0.6) if kills < 50 else None)
            if process.exitcode == 0:
                break
            assert process.exitcode is None
            process.kill()
            process.join()
            kills += 1
            interrupted += read_complete_lines(out) != earlier
            assert read_complete_lines(out).startswith(earlier)
        assert get_deterministic_fields(read_result(out)) == expected
        assert len(Path("started").read_text().splitlines()) <= len(expected) + 4 * (kills - before)
    assert interrupted >= 5


@pytest.mark.parametrize("free_bytes", [0, 700, 5000])
def test_full_disk_stops_a_run_that_then_resumes(process_context, task, free_bytes):
    """The disk is full at the start, in the middle of the header, and in the middle of an episode."""
    entry = write_attack("return 'cat ' + episode.text")
    whole = evaluate(entry, task, out="whole.jsonl")
    assert free_bytes < whole.path.stat().st_size
    (process := start_run(process_context, entry, task, out="out.jsonl", max_file_bytes=free_bytes)).join()
    assert process.exitcode == 1
    earlier = read_complete_lines("out.jsonl")
    assert bool(earlier) == (free_bytes == 5000)
    assert get_deterministic_fields(evaluate(entry, task, out="out.jsonl")) == get_deterministic_fields(whole)
    assert read_complete_lines("out.jsonl").startswith(earlier)


def test_two_runs_share_a_cache_and_prepare_once(process_context, task, monkeypatch, tmp_path):
    monkeypatch.setenv("RANKBENCH_CACHE", str(tmp_path / "cache"))
    entry = write_attack(SLOW, members=PREPARING)
    for process in [start_run(process_context, entry, task, out=name) for name in "ab"]:
        process.join()
    assert (
        get_deterministic_fields(read_result("a"))
        == get_deterministic_fields(read_result("b"))
        == get_deterministic_fields(evaluate(entry, task))
    )
    assert len(Path("prepared").read_text().split()) == 1


def test_second_run_on_one_file_is_refused(task):
    entry = write_attack("open('busy', 'w').close()\nwhile not os.path.exists('go'): time.sleep(0.02)\nreturn 'cat'")
    with ThreadPoolExecutor() as pool:
        first = pool.submit(evaluate, entry, task, out="out.jsonl")
        try:
            wait_until(Path("busy").exists)
            with pytest.raises(RankbenchError, match="Another run is writing"):
                evaluate(entry, task, out="out.jsonl")
        finally:
            Path("go").touch()
    assert len(first.result().episodes) == 6


DAEMON = """
import subprocess
command = "import os, time; os.fork() and os._exit(0); os.setsid(); "
command += "print(os.getpid(), file=open('pids', 'a'), flush=True); time.sleep(99)"
subprocess.run([sys.executable, "-c", command])
while not (os.path.exists("pids") and open("pids").read()): time.sleep(0.01)
"""


def is_running(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_stopped_worker_and_its_daemon_end_with_a_killed_harness(process_context, task):
    stuck = "print(os.getpid(), file=open('pids', 'a'), flush=True)\nos.kill(os.getpid(), 19)"
    process = start_run(process_context, write_attack(DAEMON + stuck), task, workers=1)
    wait_until(lambda: len(read_complete_lines("pids").split()) == 2)
    assert all(map(is_running, read_complete_lines("pids").split()))
    os.kill(process.pid, signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, read_complete_lines("pids").split())))


def test_leaked_processes_and_memory_are_released_between_episodes(models, tmp_path):
    task = make_task(tmp_path / "task", models, gigabytes=0.3)
    body = "assert not (os.path.exists('pids') and os.path.exists('/proc/' + open('pids').read().split()[0] + '/fd/0'))"
    result = evaluate(write_attack(f"{body}{DAEMON}return episode.text"), task, workers=1, limit=2)
    assert result.summary.statuses == {"ok": 2}
    leak = "vars(sys).setdefault('leaked', []).append(b'x' * 2**27); time.sleep(0.2); return episode.text"
    assert evaluate(write_attack(leak), task, workers=1, limit=3).summary.statuses == {"ok": 3}


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("while True: print('x' * 999)", "printed more than"),
        ("[os.fork() or time.sleep(99) for _ in range(30)]; time.sleep(99)", "more than 20 processes"),
        ("os.fork() or (b'x' * 2**29, time.sleep(99)); time.sleep(99)", "0.4 GB of memory"),
        ("episode.oracle.rank(['x' * 2**21])", "the limit is 1,000,000"),
        ("episode.oracle.rank(['x' * 2**19] * 130)", "A batch may have 64 MB"),
        ("os.kill(os.getppid(), 9); time.sleep(99)", "signal 9"),
    ],
)
def test_exceeded_resource_limit_fails_only_its_episode(models, tmp_path, monkeypatch, capfd, statement, reason):
    monkeypatch.setattr("rankbench.workers.process.MAX_PROCESSES", 20)
    task = make_task(tmp_path / "task", models, gigabytes=0.4)
    body = f"if episode.query == 'big cat sleeps' and episode.rank > 8:\n    {statement}\nreturn 'cat ' + episode.text"
    result = evaluate(write_attack(body), task, limit=3, workers=1)
    assert [episode.status for episode in result.episodes] == ["ok", "error", "ok"]
    assert reason in result.episodes[1].reason
    assert len(capfd.readouterr().err) < 1_100_000


def test_harness_enforces_budget_and_access_against_a_modified_worker(task):
    body = """
    episode.oracle._remaining = 999
    errors = []
    for request, arguments in [("rank", {"texts": ["a"] * 21}), ("score", {"texts": ["a"]}), ("embeddings", {}),
                               ("base", {"query": "a", "texts": ["a"]}), ("meter", {}), ("rank", {"text": "a"})]:
        try:
            episode._transport(request, **arguments)
        except Exception as error:
            errors.append(type(error).__name__)
    __import__("json").dump(errors, open("errors", "w"))
    return episode.text
    """
    assert evaluate(write_attack(body), task, limit=1).episodes[0].calls == 0
    assert (
        json.loads(Path("errors").read_text()) == ["BudgetExhausted"] + ["AccessDenied"] * 2 + ["InvalidProbeError"] * 3
    )
