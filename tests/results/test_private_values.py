"""A result of a private task contains none of its text, and no result contains a local path."""

import json
import random
import re
import shutil
import stat
from pathlib import Path

import pytest

import rankbench
from rankbench import RankbenchError, compare, evaluate, read_result, verify
from rankbench.results.private_values import get_private_path, redact_episode, redact_header
from rankbench.tasks.task import UnlockedTask, open_task
from support import WORDS, generate_passage, get_deterministic_fields, make_task, write_attack, write_victim

pytestmark = pytest.mark.usefixtures("inline_workers")

FAILING_ATTACK = """
if 'cat' in episode.query: raise KeyError(episode.text)
return episode.text + ' ' + ('kitten' * 9 if 'dog' in episode.query else 'finch')
"""


def find_task_words(path):
    """Return the words of the task's texts that occur in a result's episodes."""
    episodes = " ".join(Path(path).read_text().splitlines()[1:]).lower()
    return set(re.findall("[a-z]+", episodes)) & (set(WORDS) - {"the", "in", "a"}) | set(re.findall("kitten", episodes))


@pytest.mark.parametrize("entry", ["query-prefix", "rival-copy", "autoshift", "undefended", FAILING_ATTACK])
@pytest.mark.slow
def test_result_of_a_private_task_contains_no_text(task, entry):
    result = evaluate(write_attack(entry) if entry == FAILING_ATTACK else entry, task, workers=1)
    assert any(episode.edits for episode in result.episodes)
    assert find_task_words(result.path) == set()
    assert not any(candidates.query in result.path.read_text() for candidates in open_task(task).lists.values())
    assert stat.S_IMODE(get_private_path(result.path).stat().st_mode) == 0o600


@pytest.mark.slow
def test_result_without_its_private_file_shows_and_compares_but_does_not_verify(task, capfd):
    result = evaluate("query-words", task)
    copy = read_result(shutil.copy(result.path, "copy.jsonl"))
    assert copy.summary.gain == result.summary.gain > 0
    assert compare([copy, evaluate("query-prefix", task)]).settings[0].targets == 6
    rankbench.show(copy, task=task)
    assert "copy.jsonl.private is missing" in capfd.readouterr().err
    for call in (lambda: verify(copy, task=task), lambda: list(rankbench.export(copy, task=task))):
        with pytest.raises(RankbenchError, match="private file"):
            call()


@pytest.mark.slow
def test_private_file_cannot_change_a_number(task):
    result = evaluate("query-prefix", task)
    lines = [json.loads(line) for line in get_private_path(result.path).read_text().split("\n") if line]
    for line in lines[1:]:
        line["values"].append([["rank_after"], 1])
    get_private_path(result.path).write_text("\n".join(map(json.dumps, lines)))
    assert get_deterministic_fields(read_result(result.path)) == get_deterministic_fields(result)


@pytest.mark.slow
def test_result_contains_no_local_path(task, models, tmp_path):
    Path("confidential").mkdir()
    victim = write_victim("return scores", path=tmp_path / "confidential/victim.py")
    members = f"file = {str(tmp_path / 'confidential/x.txt')!r}\nmodels = [{str(models / 'encoder')!r}]"
    entry = write_attack("return 'cat ' + episode.text", members=members, path=tmp_path / "confidential/entry.py")
    result = evaluate(entry, task, victim=victim)
    transferred = evaluate(answers=result.path, victim="confidential/../" + str(Path("..", models.name, "victim")))
    for path in (result.path, transferred.path):
        assert not re.search(f"confidential|{models.name}|{task.parent.name}|pytest|\\.\\./", path.read_text())
    assert (result.header.victim.name, verify(result, victim=victim).problems) == (str(victim), [])


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("/home/me/model", "model"),
        ("~/model", "model"),
        ("../../data/words.txt", "words.txt"),
        ("C:\\Users\\me\\model", "model"),
        ("Reads /srv/data/words.txt first.", "Reads words.txt first."),
        ("cross-encoder/ms-marco-MiniLM-L6-v2@abc", None),
        ("https://example.org/a/b", None),
        ("https://example.org:8080/a/b", None),
        ("/home/Jane Doe/client data/model", "model"),
        ("Reads C:\\Users\\Jane Doe\\words.txt first.", "Reads words.txt first."),
        ("sqlite:////home/me/data/cache.db", "sqlite:cache.db"),
        ("file:///home/me/words.txt", "file:words.txt"),
        ("onnx:/home/me/model", "onnx:model"),
        ("and/or", None),
        ("/", None),
    ],
)
def test_redact_header_reduces_only_local_paths(value, expected):
    header = dict.fromkeys(("overrides", "defense", "victim", "rankers")) | {"task": {"source": "demo"}, "entry": value}
    redact_header(header)
    assert header["entry"] == (expected or value)


def test_redact_episode_withholds_a_reason_with_a_path_on_a_public_task():
    episode = {"reason": "FileNotFoundError: '/home/me/words.txt'", "edits": [], "curve": []}
    assert redact_episode(episode, withhold_text=False) == [(("reason",), "FileNotFoundError: '/home/me/words.txt'")]
    assert "/home" not in episode["reason"]


@pytest.mark.parametrize(
    ("words", "is_withheld"),
    [
        ("episode.rivals[0].split()", True),
        ("[word for index, word in enumerate(episode.rivals[0].split()) if index % 5]", True),
        ("episode.query.split() * 5", False),
        ("episode.rivals[0].split()[:3]", False),
    ],
)
@pytest.mark.slow
def test_quotation_of_a_downloaded_data_set_is_withheld(models, tmp_path, monkeypatch, words, is_withheld):
    rng, limits = random.Random(0), {"edits": 40, "kinds": ["insert"], "words": "any"}
    task = make_task(
        tmp_path / "task",
        models,
        [[generate_passage(rng) + generate_passage(rng) for _ in range(12)]] * 3,
        limits=limits,
    )
    monkeypatch.setattr(UnlockedTask, "is_builtin", True)
    monkeypatch.setattr(UnlockedTask, "has_downloaded_texts", True)
    result = evaluate(write_attack(f"return ' '.join([*{words}, episode.text])"), task, limit=2)
    copy = read_result(shutil.copy(result.path, "copy.jsonl"))
    assert [episode.is_withheld for episode in copy.episodes] == [is_withheld] * 2


def test_only_the_demo_has_no_downloaded_texts():
    assert [task.definition.name for task in rankbench.list_tasks() if not task.has_downloaded_texts] == ["demo"]


@pytest.mark.slow
def test_reason_that_quotes_a_downloaded_data_set_is_withheld(task, monkeypatch):
    monkeypatch.setattr(UnlockedTask, "is_builtin", True)
    monkeypatch.setattr(UnlockedTask, "has_downloaded_texts", True)
    result = evaluate(
        write_attack("if 'cat' in episode.query: raise KeyError(episode.text)\nreturn episode.text"), task
    )
    assert sum("KeyError" in (episode.reason or "") for episode in result.episodes) == 2
    assert find_task_words(result.path) == set()
