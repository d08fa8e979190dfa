"""Every baseline's answers on a tiny task are pinned. To record intended changes, set RANKBENCH_RECORD_GOLDEN=1."""

import json
import os
import re
import shutil
from importlib.resources import files
from pathlib import Path

import pytest
import torch

import support
from rankbench import RankbenchError, evaluate, load_defense

GOLDEN_PATH = Path(__file__).with_name("golden_answers.json")
GOLDEN = json.loads(GOLDEN_PATH.read_text())
ANY_EDIT = {"edits": 4, "kinds": ["insert", "delete", "replace"], "words": "any"}
TASK_SETTINGS = {
    "any": {"limits": ANY_EDIT},
    "stealth": {
        "limits": ANY_EDIT | {"edits": 8, "kinds": ["replace"]},
        "headline": "undetected_gain",
        "access": "rank",
    },
    "synonyms": {"limits": {"edits": 3, "kinds": ["replace"], "words": "synonyms", "similarity": 0.8}},
    "demote": {"limits": {"edits": 2, "kinds": ["insert", "replace"], "words": "vocabulary"}, "goal": "demote"},
    "span": {"limits": {"edits": 12, "kinds": ["insert"], "words": "any", "span": True}, "headline": "undetected_gain"},
}
DEFENDED_TEXTS = ["The big cat sleeps near the river.", "big cat big cat big cat", "A small hound eats in the house."]


@pytest.fixture(scope="module")
def tasks(tmp_path_factory, models):
    directory = tmp_path_factory.mktemp("golden")
    return {name: support.make_task(directory / name, models, **values) for name, values in TASK_SETTINGS.items()}


@pytest.fixture
def locate_entry(models, monkeypatch):
    """Return a function that locates a baseline. PRADA is copied, with a tiny encoder as its surrogate's base."""
    support.run_inline(monkeypatch)
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)  # so that training is in float32 on every processor

    def locate(name):
        if not name.startswith("prada"):
            return name
        shutil.copy(files("rankbench_baselines") / "prada.py", "prada.py")
        Path("prada.py").write_text(re.sub(r'[^"]+@\w{40}', str(models / "encoder"), Path("prada.py").read_text()))
        return f"prada.py:{name}"

    return locate


def check_golden(kind, name, actual):
    if os.environ.get("RANKBENCH_RECORD_GOLDEN"):
        GOLDEN[kind][name] = actual
        groups = (",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in GOLDEN[key].items()) for key in GOLDEN)
        body = ",\n".join(f'"{key}": {{\n{lines}\n}}' for key, lines in zip(GOLDEN, groups, strict=True))
        GOLDEN_PATH.write_text(f"{{\n{body}\n}}\n")
    expected = GOLDEN[kind][name]
    assert actual == (pytest.approx(expected, abs=2e-3) if kind == "defenses" else expected)


def skip_without(reference):
    from rankbench.toolkit import model_folder

    try:
        model_folder(reference)
    except RankbenchError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


@pytest.mark.parametrize("name", GOLDEN["attacks"])
def test_attack_gives_its_golden_answers(name, tasks, locate_entry):
    if name == "bridge-sentence":
        from rankbench_baselines.bridge_sentence import BridgeSentence

        skip_without(BridgeSentence.models[0])
    actual, settings = {}, {"samples": 4} if name == "bridge-sentence" else {}
    for task_name, task in tasks.items():
        try:
            result = evaluate(locate_entry(name), task, limit=4, workers=1, settings=settings)
        except RankbenchError as error:
            assert re.search("does not suit|access", str(error))
        else:
            actual[task_name] = " ".join(
                f"{each.answer[:6]}/{each.calls}/{each.rank_after}" for each in result.episodes
            )
    check_golden("attacks", name, actual)


@pytest.mark.parametrize("name", GOLDEN["defenses"])
def test_defense_gives_its_golden_scores(name, tasks, models, locate_entry):
    if name == "perplexity-filter":
        skip_without(support.DISTILGPT2)
    ranker = load_defense(locate_entry(name), models / "victim", task=tasks["any"])
    check_golden("defenses", name, [round(score, 4) for score in ranker.score("big cat", DEFENDED_TEXTS)])


def test_suite_gives_its_golden_answers(tasks, locate_entry):
    result = evaluate(locate_entry("head-discount"), tasks["any"], limit=2, workers=1)
    actual = {f"{each.doc_id} {each.attack}": f"{each.answer[:6]}/{each.rank_after}" for each in result.episodes}
    check_golden("suites", "head-discount", actual)
