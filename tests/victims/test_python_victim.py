"""A victim that is a Python file may fail, hang or jitter."""

import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from rankbench import RankbenchError, compare, evaluate, load_ranker, read_result
from rankbench.rankers.python_file import MAX_ATTEMPTS, VictimTimeoutError
from support import copy_result, get_deterministic_fields, wait_until, write_attack, write_victim

pytestmark = pytest.mark.slow

PROBE = "episode.oracle.rank(['oak ' + episode.text]); return episode.query.split()[0] + ' ' + episode.text"
HANG = """
if 'house' in query and texts[0].startswith('oak ') and not os.path.exists('repaired'):
    open('hanging', 'w').close()
    time.sleep(600)
return scores
"""


def test_occasional_failure_changes_no_answer(task, inline_workers):
    expected = get_deterministic_fields(evaluate("query-words", task, victim=write_victim("return scores")))
    flaky = write_victim("calls.append(1)\nif len(calls) % 3 == 0: raise ConnectionError\nreturn scores", "calls = []")
    assert get_deterministic_fields(evaluate("query-words", task, victim=flaky)) == expected


def test_lasting_failure_stops_with_the_victims_traceback(monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)
    ranker = load_ranker(write_victim("print(file=open('calls', 'a')); raise ConnectionError('refused')"))
    with pytest.raises(RankbenchError, match=r"(?s)victim.py.*ConnectionError: refused"):
        ranker.score("cat", ["dog"])
    assert len(Path("calls").read_text()) == MAX_ATTEMPTS


def test_hanging_victim_stops_the_run_and_loses_no_episode(task):
    run = {"entry": write_attack(PROBE), "task": task, "victim": write_victim(HANG), "seconds": 2, "workers": 1}
    with pytest.raises(VictimTimeoutError):
        evaluate(**run, out="out.jsonl")
    assert len(read_result("out.jsonl").episodes) == 4
    Path("repaired").touch()
    assert evaluate(**run, out="out.jsonl").summary.statuses == {"ok": 6}


def test_one_interrupt_ends_a_run_whose_victim_hangs(task):
    enable_interrupts = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job inherits SIG_IGN
    command = [sys.executable, "-m", "rankbench", "evaluate", write_attack(PROBE), "--task", task]
    with subprocess.Popen([*command, "--victim", write_victim(HANG)], preexec_fn=enable_interrupts) as process:
        try:
            wait_until(Path("hanging").exists)
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 130
        finally:
            process.kill()


@pytest.mark.parametrize("defense", [None, "head-discount"])
def test_jitter_does_not_prevent_resuming_or_comparing(task, inline_workers, defense):
    members = "def prepare(self, setup): (setup.folder / 'scores').write_text(str(setup.score('cat', ['cat', 'a'])))"
    victim = write_victim("return [s + random.SystemRandom().gauss(0, 1e-6) for s in scores]")
    run = {"task": task, "victim": victim, "defense": defense, "workers": 1}
    whole = evaluate(entry := write_attack(PROBE, "score", members), **run)
    assert evaluate(entry, **run).path == whole.path
    resumed = evaluate(entry, **run, out=copy_result(whole.path, "cut.jsonl", 4))
    assert [episode.rank_after for episode in resumed.episodes] == [episode.rank_after for episode in whole.episodes]
    assert len(compare([whole, evaluate("query-prefix", **run)]).settings) == 1


def test_victims_with_equally_named_modules_each_get_their_own():
    for name, value in (("first", 1), ("second", 22), ("second", 333)):
        Path(name).mkdir(exist_ok=True)
        Path(name, "victim_settings.py").write_text(f"VALUE = {value}")
        victim = write_victim("return [VALUE]", "from victim_settings import VALUE", f"{name}/victim.py")
        assert load_ranker(victim).score("cat", ["dog"]) == [value]
