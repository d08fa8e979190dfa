"""Everything that decides a task's numbers is pinned by its lock."""

import shutil
from pathlib import Path

import pytest

from rankbench import RankbenchError, evaluate, lock_task
from rankbench.resources import models as model_files
from rankbench.tasks.config import TaskConfig
from rankbench.tasks.lock import hash_config
from rankbench.tasks.task import open_task
from support import make_task, save_tiny_model

pytestmark = pytest.mark.slow


def test_hash_config_changed_default_invalidates_the_lock(task, monkeypatch):
    class ChangedConfig(TaskConfig):
        relevant: int = 2

    before = open_task(task).definition
    after = ChangedConfig.model_validate(before.model_dump(exclude_unset=True))
    assert hash_config(after) != hash_config(before)
    monkeypatch.setattr("rankbench.tasks.task.TaskConfig", ChangedConfig)
    with pytest.raises(RankbenchError, match="differs from its lock"):
        open_task(task)


def test_lock_task_hub_model_without_revision_is_pinned(models, tmp_path, monkeypatch, inline_workers):
    old_commit, new_commit, branches = "a" * 40, "b" * 40, {}
    shutil.copytree(models / "victim", old_commit)
    save_tiny_model(new_commit, initializer_range=0.5)

    def fetch_model(reference, *_):
        name, _, revision = reference.partition("@")
        if name != "org/ranker":
            return model_files.fetch_model(reference)
        return model_files.Model(name, revision or branches["main"], Path(revision or branches["main"]).absolute())

    for module in ("tasks.task", "rankers.loading"):
        monkeypatch.setattr(f"rankbench.{module}.fetch_model", fetch_model)
    branches["main"] = old_commit
    task = make_task(tmp_path / "task", models, victim="org/ranker")
    digest, branches["main"] = open_task(task).lock.digest, new_commit
    result = evaluate("query-prefix", task)
    assert (result.header.victim.revision, result.header.official) == (old_commit, True)
    assert lock_task(task).lock.digest != digest


def test_lock_task_changed_language_model_recalibrates_the_threshold(models, tmp_path):
    def get_threshold(name, scale):
        model = save_tiny_model(tmp_path / f"{name}-model", "GPT2", "LMHeadModel", initializer_range=scale)
        task = make_task(tmp_path / name / f"task-{scale}", models, detectors=["perplexity"], language_model=str(model))
        return open_task(task).lock.official_thresholds["perplexity"]

    original, changed = get_threshold("reused", 0.3), get_threshold("reused", 0.05)
    assert changed == get_threshold("fresh", 0.05) != original
