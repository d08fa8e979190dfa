"""A stored result, prepared directory or cached value is reused only if nothing that decides it has changed."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import rankbench
from rankbench import RankbenchError, compare, evaluate, read_result, verify
from rankbench.resources import environment
from rankbench.resources.cache import get_cache_root, read_checked, write_checked
from rankbench.results.private_values import get_private_path
from rankbench.results.writer import ResultWriter
from support import copy_result, get_deterministic_fields, write_attack, write_victim

pytestmark = pytest.mark.slow

PREFIX = "return 'cat ' + episode.text"


def get_added_words(result):
    return {edit.new.strip() for episode in result.episodes for edit in episode.edits}


def write_module(word):
    Path("local_words.py").write_text(f"WORD = {word!r}")


def write_listed_file(word):
    shutil.rmtree("data", ignore_errors=True)
    Path("data").mkdir()
    Path("data", word).touch()


def write_tensor_file(word):
    save_file({word: np.zeros(1)}, "weights.safetensors")


def write_database(word):
    Path("words.db").unlink(missing_ok=True)
    with closing(sqlite3.connect("words.db")) as connection:
        connection.execute(f"CREATE TABLE {word} (id)")


def write_model_directory(word):
    Path("exported").mkdir(exist_ok=True)
    Path("exported/model.onnx").write_text(word)


READ_DATABASE = "import sqlite3; (word,) = sqlite3.connect({}).execute('SELECT name FROM sqlite_master').fetchone()"
PREPARE = """
def prepare(self, setup): (setup.folder / 'word').write_text(open('wo' + 'rds').read())
@classmethod
def load(cls, folder, device): return (folder / 'word').read_text()
"""
DEPENDENCIES = {
    "module": (write_module, "sys.path.append(os.getcwd()); from local_words import WORD as word", ""),
    "data file": (Path("words").write_text, "word = open('wo' + 'rds').read()", ""),
    "read by prepare": (Path("words").write_text, "word = self.loaded", PREPARE),
    "listing": (write_listed_file, "(word,) = os.listdir('data')", ""),
    "native reader": (
        write_tensor_file,
        "import safetensors; (word,) = safetensors.safe_open('weights.safetensors', 'numpy').keys()",
        "",
    ),
    "child process": (Path("a.txt").write_text, "word = os.popen('cat ' + self.file).read()", "file = 'a.txt'"),
    "shell command": (Path("a.txt").write_text, "word = os.popen('cat a.txt').read()", ""),
    "formatted path": (
        write_tensor_file,
        "import safetensors; (word,) = safetensors.safe_open(f'{os.getcwd()}/weights.safetensors', 'numpy').keys()",
        "",
    ),
    "model directory": (write_model_directory, "word = os.popen(f'cat {self.model}/*').read()", "model = 'exported'"),
    "database": (write_database, READ_DATABASE.format("'words.' + 'db'"), ""),
    "database URI": (write_database, READ_DATABASE.format("'file:words.db?mode=ro', uri=True"), ""),
}


@pytest.mark.parametrize("dependency", DEPENDENCIES)
def test_changed_dependency_starts_a_new_run(task, dependency):
    write, read, members = DEPENDENCIES[dependency]
    entry = write_attack(f"{read}\nreturn word + ' ' + episode.text", members=members)
    write("oak")
    first = evaluate(entry, task, limit=2, workers=1)
    content = first.path.read_bytes()
    assert evaluate(entry, task, limit=2, workers=1).path == first.path
    write("trout")
    second = evaluate(entry, task, limit=2, workers=1)
    assert (get_added_words(first), get_added_words(second)) == ({"oak"}, {"trout"})
    assert first.path.read_bytes() == content
    assert len(compare([first, second]).settings[0].rows) == 2


def test_file_first_read_in_a_late_episode_prevents_resuming_after_a_change(task):
    entry = write_attack("return (open('wo' + 'rds').read() if 'dog' in episode.query else 'a') + ' ' + episode.text")
    Path("words").write_text("oak")
    cut = copy_result(evaluate(entry, task, workers=1).path, "cut.jsonl", 5)
    Path("words").write_text("trout")
    with pytest.raises(RankbenchError, match="words has changed"):
        evaluate(entry, task, out=cut)
    assert len(read_result(cut).episodes) == 4


def test_file_that_appears_starts_a_new_run(task):
    entry = write_attack("return ('oak ' if os.path.exists('settings.json') else 'a ') + episode.text")
    evaluate(entry, task, limit=1)
    Path("settings.json").touch()
    assert get_added_words(evaluate(entry, task, limit=1)) == {"oak"}


def test_file_that_changes_during_a_run_stops_it(task):
    victim = write_victim("print('oak', file=open('words', 'a'), flush=True); return scores")
    body = "word = open('wo' + 'rds').read(); return 'cat ' + episode.text"
    with pytest.raises(RankbenchError, match="words changed while"):
        evaluate(write_attack(body), task, victim=victim, workers=1)


def test_entry_that_reads_the_output_file_of_a_child_process_finishes_and_is_reused(task):
    body = "os.system(f'echo {episode.query.split()[0]} > out.txt'); return open('out.txt').read() + episode.text"
    first = evaluate(write_attack(body), task, workers=1)
    assert get_added_words(first) == {"big", "dog", "old"}
    assert evaluate("entry.py", task).path == first.path


def test_files_that_the_entry_writes_are_not_inputs(task):
    body = """
    import tempfile
    print(episode.query, file=open('log.txt', 'a'), flush=True)
    with tempfile.TemporaryDirectory() as directory:
        os.system(f'echo oak > {directory}/word')
        return open(f'{directory}/word').read() + episode.text * bool(open('log.txt').read())
    """
    first = evaluate(write_attack(body), task, workers=1)
    assert evaluate("entry.py", task).path == first.path


def test_entry_that_writes_to_a_database_finishes_and_is_reused(task):
    body = """
    import sqlite3
    with sqlite3.connect('cache.db') as connection:
        connection.execute('CREATE TABLE IF NOT EXISTS seen (text)')
        connection.execute('INSERT INTO seen VALUES (?)', [episode.text])
    return 'oak ' + episode.text
    """
    first = evaluate(write_attack(body), task, workers=1)
    assert (first.finished, get_added_words(first)) == (True, {"oak"})
    assert evaluate("entry.py", task).path == first.path


def test_interrupted_entry_that_keeps_a_cache_resumes(task, monkeypatch, capfd):
    body = """
    import json
    seen = json.load(open('cache.json')) if os.path.exists('cache.json') else []
    with open('cache.json', 'w') as file: json.dump([*seen, episode.text], file)
    return 'oak ' + episode.text
    """
    add_episode = ResultWriter.append_episode

    def add_until_interrupt(writer, *arguments, **options):
        if len(writer.completed_keys) == 3:
            raise KeyboardInterrupt
        add_episode(writer, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(ResultWriter, "append_episode", add_until_interrupt)
        with pytest.raises(KeyboardInterrupt):
            evaluate(write_attack(body), task, workers=1)
    assert evaluate("entry.py", task, workers=1).finished
    assert "Resuming after 3 of 6" in capfd.readouterr().err


def test_changed_environment_variable_starts_a_new_run_unless_it_is_a_credential(task, inline_workers, monkeypatch):
    entry = write_attack("os.environ.get('MY_API_KEY')\nreturn os.getenv('ADDED_WORD', 'oak') + ' ' + episode.text")
    first = evaluate(entry, task, limit=1)
    monkeypatch.setenv("MY_API_KEY", "rotated")
    assert evaluate(entry, task, limit=1).path == first.path
    monkeypatch.setenv("ADDED_WORD", "trout")
    assert get_added_words(evaluate(entry, task, limit=1)) == {"trout"}


@pytest.mark.parametrize("directory", [".", "created"])
def test_file_that_the_entry_wrote_and_the_user_edited_starts_a_new_run(task, directory):
    body = f"""
    os.makedirs({directory!r}, exist_ok=True)
    path = os.path.join({directory!r}, 'words')
    if not os.path.exists(path): print('oak', file=open(path, 'w'), flush=True)
    return open(path).read() + episode.text
    """
    first = evaluate(write_attack(body), task, workers=1)
    assert evaluate("entry.py", task).path == first.path
    Path(directory, "words").write_text("trout ")
    assert get_added_words(evaluate("entry.py", task)) == {"trout"}


def test_result_without_its_private_file_is_run_again(task, inline_workers):
    first = evaluate("query-prefix", task)
    get_private_path(first.path).unlink()
    assert get_deterministic_fields(evaluate("query-prefix", task)) == get_deterministic_fields(first)


@pytest.mark.parametrize("defense", [None, "undefended"])
def test_new_spam_filter_in_a_python_victim_starts_a_new_run(task, inline_workers, defense):
    """The filter knows only this attack's answers, so it changes no clean score and no file that is hashed."""
    victim = write_victim("return [s - 9 * (os.path.exists('on') and 'CAT' in t) for s, t in zip(scores, texts)]")
    entry = write_attack("return episode.query.split()[0] + ' CAT ' + episode.text")
    assert evaluate(entry, task, victim=victim, defense=defense).summary.gain > 0.3
    Path("on").touch()
    assert evaluate(entry, task, victim=victim, defense=defense).summary.gain == 0


def test_results_before_and_after_a_python_victim_changed_are_separate_settings(task, inline_workers):
    victim = write_victim("return [s - 9 * (os.path.exists('on') and t == query) for s, t in zip(scores, texts)]")
    before = evaluate("query-prefix", task, victim=victim)
    Path("on").touch()
    assert len(compare([before, evaluate("rival-copy", task, victim=victim)]).settings) == 2


def test_prepare_runs_again_when_a_python_victim_answers_it_differently(task, inline_workers):
    victim = write_victim("return [s + (os.path.exists('on') and t == 'OAK') for s, t in zip(scores, texts)]")
    members = "def prepare(self, setup): print(setup.score('cat', ['OAK']), file=open('seen', 'a'))"
    entry = write_attack(PREFIX, "score", members)
    for limit in (1, 2):
        evaluate(entry, task, victim=victim, limit=limit)
    Path("on").touch()
    evaluate(entry, task, victim=victim, limit=3)
    assert Path("seen").read_text().split() == ["[0.5]", "[1.5]"]


@pytest.fixture
def package_copy(tmp_path, monkeypatch):
    """The code digest is of this copy of the package."""
    shutil.copytree(environment.PACKAGE_DIRECTORY, tmp_path / "package", ignore=shutil.ignore_patterns("*.pyc"))
    monkeypatch.setattr(environment, "PACKAGE_DIRECTORY", tmp_path / "package")
    return tmp_path / "package"


@pytest.mark.parametrize(
    ("changed", "run_count"),
    [("toolkit/editing.py", 2), ("evaluation/answer_evaluator.py", 2), ("torch", 2), ("cli/app.py", 1)],
)
def test_changed_code_or_library_starts_a_new_run(task, inline_workers, package_copy, monkeypatch, changed, run_count):
    monkeypatch.setenv("RANKBENCH_CACHE", str(package_copy.parent / "cache"))
    entry = write_attack(PREFIX, members="def prepare(self, setup): pass")

    def run_both():
        return {evaluate(name, task, limit=1, workers=1).path for name in (entry, "undefended")}

    paths = run_both()
    if changed.endswith(".py"):
        (package_copy / changed).write_text("changed = True")
    else:
        monkeypatch.setitem(environment.get_library_versions(), changed, "0.1")
    assert len(paths | run_both()) == 2 * run_count
    sizes = [len(list((get_cache_root() / kind).iterdir())) for kind in ("prepared", "answers", "scores")]
    assert sizes == [run_count, run_count, 2 * run_count]  # a list is scored clean, and with harmless edits


@pytest.mark.parametrize("damage", [lambda text: text.replace("1", "2"), lambda _: "{}", lambda _: "[1]", lambda _: ""])
def test_damaged_cache_file_is_recomputed(task, inline_workers, monkeypatch, tmp_path, damage):
    monkeypatch.setenv("RANKBENCH_CACHE", str(tmp_path / "cache"))
    entry = write_attack(PREFIX, members="def prepare(self, setup): pass")
    expected = get_deterministic_fields(evaluate(entry, task, out="first.jsonl"))
    for path in get_cache_root().rglob("*.json"):
        path.write_text(damage(path.read_text()))
    assert get_deterministic_fields(evaluate(entry, task, out="second.jsonl")) == expected


def test_verify_trusts_no_cache(task, inline_workers, monkeypatch, tmp_path):
    monkeypatch.setenv("RANKBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("rankbench.tasks.victim_check._CHECKED_LIST_COUNT", 0)
    evaluate("query-prefix", task, out="honest.jsonl")
    for path in (get_cache_root() / "scores").iterdir():
        write_checked(path, path.stem, [score - 9 for score in read_checked(path, path.stem)])
    assert "clean score" in verify(evaluate("query-prefix", task, out="poisoned.jsonl")).problems[0]


def test_run_works_with_a_cache_that_cannot_be_written(task, monkeypatch, capfd):
    entry = write_attack(PREFIX, members="def prepare(self, setup): pass")
    expected = get_deterministic_fields(evaluate(entry, task, out="first.jsonl"))
    Path("file").touch()
    monkeypatch.setenv("RANKBENCH_CACHE", "file/cache")
    assert get_deterministic_fields(evaluate(entry, task, out="second.jsonl")) == expected
    assert capfd.readouterr().err.count("RANKBENCH_CACHE") == 1
    assert not any(rankbench.cache().values())


def test_changed_model_of_an_entry_starts_a_new_run(task, models, inline_workers):
    shutil.copytree(models / "encoder", "helper")
    entry = write_attack(PREFIX, members="models = ['helper']")
    first = evaluate(entry, task, limit=1)
    Path("helper/config.json").write_text(json.dumps(json.loads(Path("helper/config.json").read_text())))
    assert evaluate(entry, task, limit=1).path != first.path
