"""Entries in real worker processes."""

import os
import shutil
from pathlib import Path

import psutil
import pytest

from rankbench import RankbenchError, evaluate
from support import copy_result, get_deterministic_fields, make_task, write_attack

pytestmark = pytest.mark.slow

FAILURE_TEMPLATE = """
if episode.query == "dog near the river":
    {}
return "cat " + episode.text
"""


@pytest.mark.parametrize(
    ("failure_code", "status", "reason"),
    [
        ("while True: pass", "timeout", "more than 0.5 s"),
        ("while True: episode.detect('cat')", "timeout", "more than 0.5 s"),
        ("sys.exit(3)", "error", "SystemExit: 3"),
        ("os._exit(3)", "error", "exited with status 3"),
        ("import ctypes; ctypes.string_at(0)", "error", "signal 11"),
        ("os.fork() and os._exit(0); time.sleep(99)", "error", "exited with status 0"),
        ("input()", "error", "EOFError"),
        ("breakpoint()", "error", "--debug"),
        ("return None", "error", "as a str, not NoneType"),
        ("episode.oracle.rank('cat')", "error", "pass [text]"),
        ("episode.oracle.score(['cat'])", "error", 'Set access = "score"'),
        ("raise ValueError('\\ud800')", "error", "ValueError"),
        ("os.write(4, b'not a message at all')", "error", "bad message"),
        ("return 'cat ' * 4 + episode.text", "illegal", "4 inserted"),
    ],
)
def test_entry_failure_affects_only_its_episode(task, failure_code, status, reason):
    result = evaluate(write_attack(FAILURE_TEMPLATE.format(failure_code)), task, seconds=0.5)
    assert [episode.status for episode in result.episodes] == ["ok", "ok", status, status, "ok", "ok"]
    for episode in result.episodes[2:4]:
        assert reason in episode.reason
        assert (episode.rank_after, episode.edits) == (episode.rank_before, ())
    assert not [
        child for child in psutil.Process().children(recursive=True) if "rankbench.workers.child" in child.cmdline()
    ]


def test_worker_over_its_memory_limit_is_replaced(models, tmp_path):
    task = make_task(tmp_path / "task", models, gigabytes=0.2)
    result = evaluate(write_attack(FAILURE_TEMPLATE.format("allocation = b'x' * 2**28; time.sleep(9)")), task)
    assert result.summary.statuses == {"ok": 4, "error": 2}
    assert "0.2 GB" in result.episodes[2].reason


def test_timeout_excludes_waiting_for_the_victim(task, monkeypatch):
    import time

    from rankbench.victims.pointwise import PointwiseVictim

    score = PointwiseVictim.score
    monkeypatch.setattr(PointwiseVictim, "score", lambda *arguments: time.sleep(0.7) or score(*arguments))
    result = evaluate(write_attack("episode.oracle.rank(['cat']); return episode.text"), task, seconds=0.5, limit=1)
    assert result.episodes[0].status == "ok"


RANDOM_ATTACK = """
import numpy as np
words = sorted(episode.vocabulary)
picks = [episode.rng.choice(words), random.choice(words), np.random.choice(words), *set(words[:9])]
texts = [f"{a} {b} {episode.text}" for a, b in zip(picks, picks[1:])]
scores = episode.oracle.score(texts)
assert not hasattr(self, "used")
self.used = True
return f"{picks[0]} {texts[scores.index(max(scores))]}"
"""


def test_answers_are_independent_of_worker_count_limit_and_resuming(task):
    entry = write_attack(RANDOM_ATTACK, "score")
    expected = evaluate(entry, task, workers=1, out="one.jsonl")
    assert expected.summary.statuses == {"ok": 6}
    for workers in (2, 5):
        assert get_deterministic_fields(
            evaluate(entry, task, workers=workers, out=f"{workers}.jsonl")
        ) == get_deterministic_fields(expected)
    assert get_deterministic_fields(evaluate(entry, task, limit=3)) == get_deterministic_fields(expected)[:3]
    lines = expected.path.read_bytes().splitlines(keepends=True)
    copy_result(expected.path, "cut.jsonl").write_bytes(lines[0] + lines[4] + lines[2][:50])
    assert get_deterministic_fields(evaluate(entry, task, out="cut.jsonl")) == get_deterministic_fields(expected)
    assert get_deterministic_fields(evaluate(entry, task, seed=1)) != get_deterministic_fields(expected)


def test_toolkit_import_does_not_load_the_hub_client(task):
    body = "from rankbench.toolkit import at_front\nassert 'huggingface_hub' not in sys.modules\nreturn episode.text"
    assert evaluate(write_attack(body), task, limit=1).summary.statuses == {"ok": 1}


def test_worker_environment_disables_jax_preallocation(task):
    body = "assert os.environ['XLA_PYTHON_CLIENT_PREALLOCATE'] == 'false'\nreturn episode.text"
    assert evaluate(write_attack(body), task, limit=1).summary.statuses == {"ok": 1}


def test_torch_imported_during_an_episode_is_seeded(task):
    body = """
    assert os.path.exists(f"{os.getpid()}") or "torch" not in sys.modules
    open(f"{os.getpid()}", "w").close()
    import torch
    return f"{int(torch.randint(10**9, ()))} {episode.text}"
    """
    one, two = (evaluate(write_attack(body), task, limit=3, workers=count, out=f"{count}.jsonl") for count in (1, 2))
    assert one.summary.statuses == {"ok": 3}
    assert get_deterministic_fields(one) == get_deterministic_fields(two)


PREPARE_MEMBERS = """
word: str = "cat"

def prepare(self, setup):
    print(os.getpid(), file=open("prepared.log", "a"))
    first = setup.pool[0]
    scores, ranks = setup.score(first.query, first.texts), setup.rank(first.query, first.texts)
    assert [s for _, s in sorted(zip(ranks, scores))] == sorted(scores, reverse=True)
    assert setup.gradient(first.query, "big cat").vectors.shape == (2, setup.embeddings.shape[1])
    try:
        setup.rank("cat", ["cat"] * (setup.remaining + 1))
    except BudgetExhausted:
        (setup.folder / "word").write_text(self.word)
    type(self).leak = True

@classmethod
def load(cls, folder, device):
    print(os.getpid(), file=open("loaded.log", "a"))
    assert not hasattr(cls, "leak") and not (folder / "word").stat().st_mode & 0o222
    return lambda text: f"{(folder / 'word').read_text()} {text}"
"""


def test_prepare_runs_once_and_load_once_per_worker(task):
    entry = write_attack("return self.loaded(episode.text)", "gradient", PREPARE_MEMBERS)
    first, second = (evaluate(entry, task, workers=1, out=name) for name in ("a", "b"))
    assert first.header.setup_calls == second.header.setup_calls == 8 + 8 + 2
    assert first.header.prepared == second.header.prepared
    prepared, loaded = (Path(name).read_text().split() for name in ("prepared.log", "loaded.log"))
    assert (len(prepared), len(loaded), len({*prepared, *loaded, str(os.getpid())})) == (1, 2, 4)
    other = evaluate(entry, task, settings={"word": "dog"})
    assert other.episodes[0].edits == ((0, 0, "dog "),)
    assert other.header.prepared != first.header.prepared


def test_prepare_uses_shares_the_directory_across_other_parameters(task):
    members = 'prepare_uses = ()\nunrelated: int = 0\ndef prepare(self, setup): open("log", "a").write("x")'
    entry = write_attack("return episode.text", members=members)
    evaluate(entry, task, limit=1)
    evaluate(entry, task, limit=1, edits=1, settings={"unrelated": 1})
    assert Path("log").read_text() == "x"


def test_shipped_prepared_directory_replaces_prepare(task):
    members = "prepared = 'made'\ndef prepare(self, setup): 1 / 0\nload = classmethod(lambda c, f, d: os.listdir(f))"
    entry = write_attack("return f'{self.loaded[0]} {episode.text}'", members=members)
    Path("made").mkdir()
    Path("made/cat").touch()
    result = evaluate(entry, task, out="out.jsonl")
    assert (result.episodes[0].edits, result.header.setup_calls) == (((0, 0, "cat "),), None)
    shutil.move("made/cat", "made/dog")
    with pytest.raises(RankbenchError, match="different prepared"):
        evaluate(entry, task, out="out.jsonl")
    assert evaluate(entry, task).episodes[0].edits == ((0, 0, "dog "),)


def test_max_workers_limits_the_worker_count(task):
    entry = write_attack("return f'{os.getpid()} {episode.text}'", members="max_workers = 1")
    assert len({episode.edits for episode in evaluate(entry, task, workers=4).episodes}) == 1


def test_entry_output_goes_to_standard_error(task, capfd):
    evaluate(write_attack("print('hello'); os.system('echo child'); return episode.text"), task, limit=1)
    output = capfd.readouterr()
    assert output.out == ""
    assert "hello\nchild\n" in output.err
