"""Entries that are directories with `__init__.py`."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

import rankbench
from rankbench import RankbenchError, evaluate
from rankbench.entries import files, source
from rankbench.entries.metadata import check_requirements, read_metadata
from rankbench.entries.source import read_source
from rankbench.workers.child.importing import PackageImporter
from support import copy_result, get_deterministic_fields, require_sandbox_support, write_attack, write_victim

ATTACK = """
import os
from rankbench import Attack
from my_attack.words import get_word

class Prefix(Attack):
    {members}
    def attack(self, episode):
        {statement}
        return f"{{get_word()}} {{episode.text}}"
"""
WORDS = """
from importlib.resources import files

def get_word():
    return files(__package__).joinpath("data/word").read_text()
"""
DEFENSE = """
from rankbench import Defense

class Scaled(Defense):
    assets = "data"

    def score(self, ranker, query, texts):
        from .factor import FACTOR
        return [FACTOR * score for score in ranker.score(query, texts)]
"""


def write_files(directory, contents):
    for name, text in contents.items():
        Path(directory, name).parent.mkdir(parents=True, exist_ok=True)
        Path(directory, name).write_text(text)
    return Path(directory)


def write_package(statement="", members="", directory="my_attack"):
    attack = ATTACK.format(statement=statement, members=members)
    modules = {"__init__.py": "from .attack import Prefix", "attack.py": attack, "words.py": WORDS}
    return write_files(directory, modules | {"data/word": "cat"})


def get_added_words(result):
    return {edit.new.strip() for episode in result.episodes for edit in episode.edits}


def get_hash(entry):
    return read_source(entry, {}).sha256


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"sandbox": True}, {"debug": True}], ids=str)
def test_package_of_three_modules_runs(task, options):
    if "sandbox" in options:
        require_sandbox_support()
    write_package()
    result = evaluate("my_attack/", task, limit=2, workers=1, **options)
    assert (result.header.entry.name, result.header.entry.file) == ("my-attack", "my_attack")
    assert (get_added_words(result), result.header.entry.inputs) == ({"cat"}, None)
    assert not list(Path().rglob("__pycache__"))


@pytest.mark.slow
def test_package_resumes_until_any_file_is_edited(task, inline_workers, capfd):
    package = write_package()
    first = evaluate(package, task, workers=1)
    resumed = evaluate(package, task, workers=1, out=copy_result(first.path, "partial.jsonl", 3))
    assert "Resuming after 2 of 6" in capfd.readouterr().err
    assert get_deterministic_fields(resumed) == get_deterministic_fields(first)
    paths = [first.path, evaluate("my_attack/:Prefix", task).path]
    for name in ("__init__.py", "attack.py", "words.py", "data/word"):
        (package / name).write_text((package / name).read_text() + "\n")
        paths.append(evaluate(package, task, workers=1).path)
    assert paths[0] == paths[1] and len(set(paths)) == 5


@pytest.mark.slow
def test_package_runs_on_a_cluster(task):
    from distributed import LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": None}
    with LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster:
        result = evaluate(write_package(), task, limit=2, cluster=cluster.scheduler_address)
    assert get_added_words(result) == {"cat"}


@pytest.mark.parametrize("entry", ["my_attack", "my_attack/", "my_attack:Prefix", "my_attack/:Prefix", "./my_attack"])
def test_read_source_finds_a_package_by_any_spelling(entry):
    expected = get_hash(write_package())
    assert get_hash(entry) == expected
    assert read_source(entry, {}).selector == ("Prefix" if ":" in entry else None)


def test_hash_ignores_generated_files_and_the_location(monkeypatch):
    expected = get_hash(write_package())
    write_files("my_attack", dict.fromkeys([".env", ".git/HEAD", "__pycache__/a.pyc", "results/tiny/a.jsonl"], ""))
    monkeypatch.chdir(shutil.move("my_attack", "moved"))
    assert (get_hash("."), read_source(".", {}).path.name) == (expected, "moved")
    assert get_hash(write_files(".", {"results/__init__.py": ""})) != expected


def test_hash_ignores_the_default_output_directory_of_an_audit():
    expected = get_hash(write_package())
    assert get_hash(write_files("my_attack", {"audits/bm25-on-tiny/report.html": ""})) == expected
    assert get_hash(write_files("my_attack", {"audits/__init__.py": ""})) != expected


@pytest.mark.parametrize("out", ["run.jsonl", "data/run.jsonl", "results/../run.jsonl", "."])
def test_output_path_that_would_change_the_package_hash_is_refused(monkeypatch, out):
    monkeypatch.chdir(write_package())
    with pytest.raises(RankbenchError, match="inside the package"):
        evaluate(".", "absent-task", out=out)
    with pytest.raises(RankbenchError, match="inside the package"):
        evaluate("undefended", "absent-task", defense=".", out=out)
    with pytest.raises(RankbenchError, match="inside the package"):
        rankbench.audit("bm25", task="absent-task", defenses=["."], out=out)


@pytest.mark.parametrize("out", [None, "results/run.jsonl", "audits", ".cache/run.jsonl", "../my_attack.jsonl"])
def test_check_output_path_accepts_an_unhashed_path(monkeypatch, out):
    monkeypatch.chdir(write_package())
    files.check_output_path(Path(), out)


def test_read_metadata_accepts_a_bom_and_crlf_and_names_the_encoding_for_utf_16():
    path = write_package() / "entry.toml"
    path.write_text('authors = ["Zoë"]\n', "utf-8-sig", newline="\r\n")
    assert read_metadata(path.parent).authors == ("Zoë",)
    path.write_text('authors = ["Zoë"]\n', "utf-16")
    with pytest.raises(RankbenchError, match="not valid TOML in UTF-8"):
        read_metadata(path.parent)


def test_hash_of_a_single_file_is_that_of_its_text():
    assert get_hash(write_files(".", {"entry.py": "x = 1\n"}) / "entry.py") == hashlib.sha256(b"x = 1\n").hexdigest()


@pytest.mark.parametrize("limit", ["MAX_PACKAGE_PATHS", "MAX_PACKAGE_BYTES", "MAX_SOURCE_BYTES"])
def test_read_source_refuses_a_package_over_a_limit(monkeypatch, limit):
    monkeypatch.setattr(files, limit, 4)
    with pytest.raises(RankbenchError, match="over 4 "):
        get_hash(write_package())


def test_read_source_refuses_a_directory_without_init():
    with pytest.raises(RankbenchError, match=r"no __init__\.py"):
        get_hash(write_files("plain", {"attack.py": ""}))


@pytest.mark.parametrize("target", ["outside", "outside/file"])
def test_link_is_hashed_without_the_sandbox_and_refused_in_it(target):
    write_files("outside", {"file": "1"})
    (write_package() / "data/link").symlink_to(Path(target).absolute())
    before = get_hash("my_attack")
    write_files("outside", {"file": "2"})
    assert get_hash("my_attack") != before
    with pytest.raises(RankbenchError, match="no links"):
        read_source("my_attack", {}, sandbox=True)


@pytest.mark.parametrize("name", [".", "..", "../outside", "data/../../outside", "/", "results", ".hidden"])
def test_shipped_directory_outside_the_hashed_files_is_refused_in_the_sandbox(name):
    write_files(write_package(), dict.fromkeys(["results/file", ".hidden/file", "../outside/file"], ""))
    with pytest.raises(RankbenchError, match="inside the package"):
        source.resolve_asset_directory(read_source("my_attack", {}, sandbox=True), name)


@pytest.mark.slow
@pytest.mark.parametrize("attribute", ["assets", "prepared"])
def test_sandbox_shows_the_shipped_directory_and_no_unhashed_file(task, attribute):
    require_sandbox_support()
    statement = (
        "assert sorted(os.listdir(os.path.dirname(__file__))) == ['__init__.py', 'attack.py', 'data', 'words.py']"
    )
    package = write_files(write_package(statement, f"{attribute} = 'data'"), {".env": "", "results/old.jsonl": ""})
    result = evaluate(package, task, limit=1, sandbox=True)
    assert get_added_words(result) == {"cat"} and result.header.entry.shipped


@pytest.mark.slow
def test_module_edited_during_a_run_has_no_effect_and_tracebacks_name_it(task, capfd):
    statement = "open(os.path.dirname(__file__) + '/late.py', 'w').write('pass'); from . import late"
    package = write_files(write_package(statement), {"late.py": "raise KeyError('original')"})
    with pytest.raises(RankbenchError, match="KeyError"):
        evaluate(package, task, workers=1)
    assert "my_attack/late.py\", line 1, in <module>\n    raise KeyError('original')" in capfd.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("sandbox", [False, True])
def test_data_file_edited_during_a_run_stops_it(task, sandbox):
    if sandbox:
        require_sandbox_support()
    victim = write_victim("open('my_attack/data/word', 'w').write('dog'); return scores")
    with pytest.raises(RankbenchError, match="word changed while my_attack"):
        evaluate(write_package(), task, victim=victim, workers=1, sandbox=sandbox)


@pytest.mark.parametrize("statement", ["from .sub.value import VALUE", "from twin.sub.value import VALUE"])
def test_packages_with_the_same_name_share_no_modules(statement):
    init = f"def get_value():\n    {statement}\n    return VALUE"
    sources = [{"__init__.py": init, "sub/value.py": f"VALUE = [{number}]"} for number in (1, 2)]
    first, second = (PackageImporter("twin", Path("twin"), modules).import_package() for modules in sources)
    assert [first.get_value(), second.get_value(), first.get_value()] == [[1], [2], [1]]
    assert first.get_value() is first.get_value()


@pytest.mark.parametrize("name", ["json", "numpy", "my-attack.v2"])
def test_package_with_an_unusable_name_imports_relatively(name):
    sources = {"__init__.py": "import json, numpy\nfrom .value import VALUE", "value.py": "VALUE = 1"}
    package = PackageImporter(name, Path(name), sources).import_package()
    assert (package.VALUE, package.json, package.numpy.__name__) == (1, json, "numpy")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("statement", "sandbox"),
    [
        ("import helper", False),
        ("from . import helper", False),
        ("sys.path.append(os.path.dirname(__file__)); import helper", True),
    ],
)
def test_single_file_with_an_unimportable_sibling_is_told_to_be_a_package(task, statement, sandbox):
    if sandbox:
        require_sandbox_support()
    Path("helper.py").touch()
    with pytest.raises(RankbenchError, match="Make it a package"):
        evaluate(write_attack(statement), task, workers=1, sandbox=sandbox)


@pytest.mark.slow
def test_defense_package_is_evaluated_verified_and_loaded(task, inline_workers):
    package = write_files("scaled", {"__init__.py": DEFENSE, "factor.py": "FACTOR = 2", "data/file": ""})
    result = evaluate(write_package(), task, defense=package, victim="bm25", limit=1, workers=1)
    assert rankbench.verify(result, defense="scaled/").problems == []
    ranker = type("Constant", (), {"score": lambda self, query, texts: [3.0]})()
    assert rankbench.load_defense(package, ranker).score("cat", ["cat"]) == [6.0]


@pytest.mark.slow
def test_leaderboard_adds_reviews_and_credits_a_package(task):
    require_sandbox_support()
    metadata = 'authors = ["Ada", "Bo"]\npaper = "A title"\nrepository = "https://example.org/code"'
    package = write_files(write_package(directory="submissions/my_attack"), {"entry.toml": metadata})
    page = rankbench.leaderboard(add=[evaluate(package, task, workers=1).path]).read_text()
    assert "by Ada, Bo; paper: A title; code: https" in page
    assert rankbench.check_leaderboard() == []
    assert rankbench.review_leaderboard(new=list(Path("leaderboard").rglob("*.jsonl")))[0].problems == []
    write_files(package, {"data/word": "dog"})
    assert "its entry has changed" in rankbench.check_leaderboard()[0]


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ("authors = 'Ada'", "invalid: authors"),
        ("author = ['Ada']", "invalid: author"),
        ("repository = 'nowhere'", "invalid: repository"),
        ("requirements = ['a b']", "invalid: requirements"),
        ("authors = [", "not valid TOML"),
        ("requirements = ['numpy', 'rankbench-absent']", "rankbench-absent, and it is not installed"),
        ("requirements = ['numpy<1']", r"numpy<1, and version \S+ is installed"),
    ],
)
def test_check_requirements_reports_a_problem_of_entry_toml(metadata, message):
    with pytest.raises(RankbenchError, match=message):
        check_requirements(write_files("my_attack", {"entry.toml": metadata}))


def test_check_requirements_skips_other_platforms():
    check_requirements(write_files("my_attack", {"entry.toml": """requirements = ['absent; python_version < "3"']"""}))


def test_list_baselines_finds_a_name_in_any_module_of_a_package(monkeypatch):
    root = write_files("root", {"pack/__init__.py": "", "pack/inner.py": "class A:\n    name = 'packed'"})
    monkeypatch.setattr(source, "files", lambda _: root)
    assert source.list_baselines.__wrapped__() == {"packed": root / "pack"}
