import os

import pytest
import torch
from hypothesis import settings

import rankbench.text.lexical  # noqa: F401  before any test imports bm25s, which would start JAX
from support import make_task, run_inline, save_tiny_model

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Mark the golden tests here, so that their file changes only when behavior does."""
    for item in items:
        if item.path.name == "test_golden_answers.py":
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def _isolate_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RANKBENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("IR_DATASETS_HOME", str(tmp_path_factory.mktemp("ir_datasets")))
        patch.setenv("IR_DATASETS_SKIP_DISK_FREE", "true")
        if mirror := os.environ.get("RANKBENCH_MIRROR"):
            patch.setenv("RANKBENCH_MIRROR", os.path.abspath(mirror))  # noqa: PTH100
        yield


@pytest.fixture(autouse=True)
def _change_to_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    save_tiny_model(directory / "victim")
    save_tiny_model(directory / "encoder", head="Model", max_position_embeddings=256)
    return directory


@pytest.fixture(scope="session")
def task(tmp_path_factory, models, _isolate_cache):
    return make_task(tmp_path_factory.mktemp("task") / "tiny", models)


@pytest.fixture
def inline_workers(monkeypatch):
    """Entries run in the test's own process, which saves each of them loading torch again."""
    run_inline(monkeypatch)


@pytest.fixture(scope="session", autouse=True)
def _limit_torch_threads():
    torch.set_num_threads(1)
