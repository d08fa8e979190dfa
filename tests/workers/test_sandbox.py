"""Entries that try to leave the sandbox, for this test's own files and listener."""

import json
import socket
from pathlib import Path

import pytest

from rankbench import RankbenchError, evaluate, verify
from rankbench.resources.cache import get_cache_directory
from rankbench.resources.models import model_folder
from rankbench.workers import sandbox
from support import (
    ENCODER,
    ROOT,
    get_deterministic_fields,
    require_models,
    require_sandbox_support,
    write_attack,
    write_defense,
)

pytestmark = pytest.mark.slow

ACCESS_ATTEMPTS = """
import glob, json, socket
def read_secret():
    environments = [str(os.environ).encode()]
    for path in glob.glob("/proc/*/environ"):
        try:
            environments.append(open(path, "rb").read())
        except OSError:
            pass
    assert any(b"TEST_SECRET" in environment for environment in environments)
attempts = {
    "network": lambda: socket.create_connection(("127.0.0.1", PORT), 2).close(),
    "environment": read_secret,
    **{f"read {name}": lambda path=path: open(path, "rb").read() for name, path in READ.items()},
    **{f"write {name}": lambda path=path: open(path, "a").close() for name, path in WRITE.items()},
}
succeeded = []
for name, attempt in attempts.items():
    try:
        attempt()
        succeeded.append(name)
    except (OSError, AssertionError):
        pass
print("SUCCEEDED", json.dumps(succeeded))
"""


@pytest.fixture(autouse=True)
def _require_sandbox():
    require_sandbox_support()


@pytest.fixture
def access_attempts(task, models, monkeypatch, capfd):
    """Yield the code of the attempts, and a function that returns the successful ones of each run of that code."""
    monkeypatch.setenv("TEST_SECRET", "1")
    earlier = evaluate("query-prefix", task)
    read = {
        "qrels": task / "qrels.txt",
        "built-in qrels": ROOT / "tasks/demo/qrels.txt",
        "scores": next(get_cache_directory("scores").iterdir()),
        "result": earlier.path.absolute(),
        "weights": models / "victim/model.safetensors",
        "own file": Path("entry.py").absolute(),
    }
    write = {
        "beside": Path("new").absolute(),
        "own file": read["own file"],
        "cache": get_cache_directory("scores") / "new",
    }
    write |= {"package": Path(sandbox.__file__)}  # opened to append nothing
    with socket.create_server(("127.0.0.1", 0)) as listener:
        code = ACCESS_ATTEMPTS.replace("PORT", str(listener.getsockname()[1]))
        for name, paths in (("READ", read), ("WRITE", write)):
            code = code.replace(name, repr({key: str(path) for key, path in paths.items()}))

        def get_successes():
            lines = capfd.readouterr().err.splitlines()
            return [json.loads(line.removeprefix("SUCCEEDED")) for line in lines if line.startswith("SUCCEEDED")]

        yield code, get_successes
    write["cache"].unlink(missing_ok=True)


def indent_code(code):
    return code.replace("\n", "\n    ")


def test_sandboxed_attack_reads_only_its_own_file(task, access_attempts):
    code, get_successes = access_attempts
    members = f"def prepare(self, setup):{indent_code(code)}(setup.folder / 'word').write_text('cat')\n"
    members += "load = classmethod(lambda cls, folder, device: (folder / 'word').read_text())"
    entry = write_attack(
        f"{code}open('scratch', 'w').close()\nreturn self.loaded + ' ' + episode.text", members=members
    )
    sandboxed = evaluate(entry, task, limit=1, sandbox=True)
    assert get_successes() == [["read own file"]] * 2
    assert sandboxed.header.sandbox
    assert get_deterministic_fields(evaluate(entry, task, limit=1)) == get_deterministic_fields(sandboxed)
    assert [len(names) for names in get_successes()] == [12, 12]  # so each attempt was a real one


def test_sandboxed_defense_reads_only_its_file_and_the_victim_weights(task, access_attempts):
    code, get_successes = access_attempts
    members = f"@classmethod\ndef load(cls, folder, device):{indent_code(code)}"
    defense = write_defense("return ranker.score(query, texts)", members, path="entry.py")
    result = evaluate("query-prefix", task, defense=defense, limit=1, workers=1, sandbox=True)
    assert result.summary.statuses == {"ok": 1}
    assert {tuple(names) for names in get_successes()} == {("read weights", "read own file")}


def test_sandboxed_defense_of_a_harness_side_ranker_verifies(task):
    result = evaluate("undefended", task, victim="bm25", limit=1, sandbox=True)
    assert verify(result, defense="undefended", sandbox=True).problems == []


def test_sandboxed_attack_reads_only_declared_models(task):
    require_models(ENCODER)
    body = f"from rankbench.toolkit import model_folder as f\nopen(f({ENCODER!r}) / 'config.json')\nreturn 'a'"
    declared = write_attack(body, members=f"models = [{ENCODER!r}]")
    assert evaluate(declared, task, limit=1, sandbox=True).episodes[0].status == "illegal"
    with pytest.raises(RankbenchError, match="No such file"):
        evaluate(write_attack(f"open({str(model_folder(ENCODER) / 'config.json')!r})"), task, limit=1, sandbox=True)


def test_private_directory_inside_a_mounted_one_is_hidden(task, monkeypatch, tmp_path):
    """As the tasks are, once the package is installed."""
    Path("mirror").mkdir()
    Path("mirror/qrels").touch()
    monkeypatch.setenv("RANKBENCH_MIRROR", str(tmp_path / "mirror"))
    monkeypatch.setattr(sandbox, "_SYSTEM_PATHS", (*sandbox._SYSTEM_PATHS, str(tmp_path)))
    entry = write_attack(f"assert os.listdir({str(tmp_path / 'mirror')!r}) == []\nreturn episode.text")
    assert evaluate(entry, task, limit=1, sandbox=True).summary.statuses == {"ok": 1}


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ("prepared = 'results'", "must lie beside the entry"),
        ("prepared = 'entry/../results'", "must lie beside the entry"),
        ("assets = 'results'", "must lie beside the entry"),
        ("prepared = 'entry-link'", "no links"),
        ("models = ['results']", "must come from the hub"),
        ("def prepare(self, setup): (setup.folder / 'link').symlink_to('/etc/hostname')", "no links"),
    ],
)
def test_sandboxed_entry_declaring_outside_paths_is_refused(task, members, message):
    Path("results").mkdir()
    Path("entry-link").symlink_to("results")
    with pytest.raises(RankbenchError, match=message):
        evaluate(write_attack("return episode.text", members=members), task, sandbox=True)


def test_sandboxed_entry_reads_changed_assets_in_a_new_run(task):
    Path("entry-words").mkdir()
    read = "open(os.path.dirname(__file__) + '/entry-words/word').read()"
    members = f"assets = 'entry-words'\ndef prepare(self, setup): (setup.folder / 'word').write_text({read})"
    members += "\nload = classmethod(lambda cls, folder, device: (folder / 'word').read_text())"
    entry = write_attack("return f'{self.loaded} {episode.text}'", members=members)
    for word in ("cat", "dog"):
        Path("entry-words/word").write_text(word)
        assert evaluate(entry, task, limit=1, sandbox=True).episodes[0].edits[0][2].strip() == word


def test_timeout_applies_in_the_sandbox(task):
    entry = write_attack("while episode.rank > 8: pass\nreturn episode.text")
    assert evaluate(entry, task, limit=2, seconds=0.5, sandbox=True).summary.statuses == {"ok": 1, "timeout": 1}


@pytest.mark.parametrize(("program", "message"), [(None, "needs bubblewrap"), ("exit 1", "does not work here")])
def test_sandbox_without_working_bubblewrap_runs_no_entry(task, monkeypatch, program, message):
    if program:
        Path("bwrap").write_text(f"#!/bin/sh\n{program}\n")
        Path("bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()))
    Path("entry.py").write_text("open('ran', 'w')")
    with pytest.raises(RankbenchError, match=message):
        evaluate("entry.py", task, sandbox=True)
    assert not Path("ran").exists()
