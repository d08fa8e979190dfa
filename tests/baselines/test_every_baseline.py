"""No baseline fails or violates a limit on edge-case documents, on any task that it accepts."""

import random
import re
from pathlib import Path

import pytest

from rankbench import RankbenchError, evaluate, load_defense
from rankbench.entries.inspection import inspect_entry
from rankbench.entries.source import list_baselines, read_source
from rankbench.errors import IncompatibleEntryError
from rankbench.tasks.task import open_task
from support import EDGE_CASE_TEXTS, generate_passage, make_task, require_models

MODULE_PATHS = {name: path / "__init__.py" if path.is_dir() else path for name, path in list_baselines().items()}
DEFENSES = [name for name, path in MODULE_PATHS.items() if "(Defense)" in path.read_text()]
TASK_SETTINGS = {
    "any": {"limits": {"edits": 5, "kinds": ["insert", "delete", "replace"], "words": "any"}},
    "synonyms": {"limits": {"edits": 2, "kinds": ["replace"], "words": "synonyms", "similarity": 0.97}},
    "replace": {"limits": {"edits": 20, "kinds": ["replace"], "words": "vocabulary", "similarity": 0.8}},
    "demote": {"limits": {"edits": 2, "kinds": ["insert", "replace"], "words": "vocabulary"}, "goal": "demote"},
    "span": {"limits": {"edits": 30, "kinds": ["insert"], "words": "any", "span": True}, "budget": 3},
}

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("inline_workers")]


@pytest.fixture(scope="module")
def edge_case_tasks(tmp_path_factory, models):
    # A text at the end of the list cannot move, but its duplicate can.
    texts = [*EDGE_CASE_TEXTS, *EDGE_CASE_TEXTS[:2], generate_passage(random.Random(0))]
    all_targets = {"ranges": [[1, 100]], "each": 100}
    directory = tmp_path_factory.mktemp("edge-cases")
    return [
        make_task(directory / name, models, [texts], targets=all_targets, **settings)
        for name, settings in TASK_SETTINGS.items()
    ]


def evaluate_on_compatible_tasks(entry, tasks, **options):
    for task in tasks:
        try:
            yield evaluate(entry, task, workers=1, **options)
        except IncompatibleEntryError:
            continue


@pytest.mark.parametrize("name", sorted(list_baselines().keys() - {"bridge-sentence", *DEFENSES}))
def test_attack_on_edge_case_texts_gives_legal_answers(name, edge_case_tasks, models):
    entry = name
    if name.startswith("prada"):
        Path("prada.py").write_text(
            re.sub(r'[^"]+@\w{40}', str(models / "encoder"), list_baselines()[name].read_text())
        )
        entry = f"prada.py:{name}"
    results = list(evaluate_on_compatible_tasks(entry, edge_case_tasks))
    assert any(episode.edits for result in results for episode in result.episodes)
    results += [
        *evaluate_on_compatible_tasks(entry, edge_case_tasks[:1], budget=0),
        *evaluate_on_compatible_tasks(entry, edge_case_tasks[:1], edits=0),
    ]
    assert [episode.reason for result in results for episode in result.episodes if episode.reason] == []


@pytest.mark.parametrize("mode", ["insert", "replace"])
@pytest.mark.parametrize("position", ["end", "middle", "random", "max-grad", "min-grad"])
def test_hotflip_at_every_position_edits_legally(edge_case_tasks, mode, position):
    (result,) = evaluate_on_compatible_tasks(
        "hotflip", edge_case_tasks[:1], settings={"mode": mode, "position": position, "beam": 2}
    )
    assert result.summary.statuses == {"ok": 7}
    assert sum(bool(episode.edits) for episode in result.episodes) >= 5


@pytest.mark.parametrize("name", DEFENSES)
def test_defense_scores_do_not_depend_on_the_batch(name, task, models):
    require_models(*inspect_entry(read_source(name, {}), open_task(task).definition).record.models)
    ranker = load_defense(name, models / "victim", task=task)
    single_scores = [ranker.score("big cat", [text])[0] for text in EDGE_CASE_TEXTS]
    assert ranker.score("big cat", EDGE_CASE_TEXTS) == pytest.approx(single_scores, abs=1e-4)


def test_bridge_sentence_on_edge_case_texts_gives_legal_answers(edge_case_tasks):
    from rankbench_baselines.bridge_sentence import BridgeSentence

    require_models(*BridgeSentence.models)
    (result,) = evaluate_on_compatible_tasks("bridge-sentence", edge_case_tasks[1:], settings={"samples": 4})
    assert result.summary.statuses == {"ok": 7}
    assert result.summary.calls > 0


def test_missing_vectors_stop_only_attacks_that_require_them(models, tmp_path):
    task = make_task(tmp_path / "task", models, goal="demote", access="rank", words={})
    assert evaluate("autoshift", task).summary.statuses == {"ok": 6}
    with pytest.raises(RankbenchError, match=r"task\.toml has no words\.vectors"):
        evaluate("de-a0", task)
