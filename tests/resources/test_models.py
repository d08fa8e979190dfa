import json
import shutil
from pathlib import Path

import pytest

from rankbench import RankbenchError
from rankbench.resources.models import have_same_weights, is_classifier, is_same_model, model_folder
from support import save_tiny_model

REVISION = "a" * 40


def test_is_same_model_ignores_punctuation_and_revision():
    assert is_same_model("cross-encoder/ms-marco-MiniLM-L-6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2@2339")
    assert not is_same_model("cross-encoder/ms-marco-MiniLM-L12-v2", "cross-encoder/ms-marco-MiniLM-L6-v2")


@pytest.fixture
def sharded_model(tmp_path, monkeypatch):
    """A sharded model in the hub's cache, in offline mode."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    directory = tmp_path / "models--org--big" / "snapshots" / REVISION
    directory.mkdir(parents=True)
    shards = {"a": "model-1.safetensors", "b": "model-2.safetensors"}
    for name in ("config.json", "tokenizer.json", *shards.values()):
        (directory / name).write_text(name)
    (directory / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    return directory


def test_model_folder_offline_requires_every_shard(sharded_model):
    assert model_folder(f"org/big@{REVISION}") == sharded_model
    (sharded_model / "model-2.safetensors").unlink()
    with pytest.raises(RankbenchError, match="Could not get"):
        model_folder(f"org/big@{REVISION}")


@pytest.mark.slow
def test_have_same_weights_detects_copied_shards(sharded_model, models):
    assert have_same_weights(sharded_model, Path(shutil.copytree(sharded_model, "copy")))
    assert not have_same_weights(sharded_model, models / "victim")


@pytest.mark.slow
def test_is_classifier_with_token_classification_head_is_false(models):
    assert is_classifier(models / "victim")
    assert not is_classifier(save_tiny_model("tagger", head="ForTokenClassification"))
