"""Caching of the tuned path's equivalence check, and trainable copies of a cross-encoder."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import sentence_transformers
from safetensors.torch import save_file

from rankbench import RankbenchError, load_ranker
from rankbench.rankers.layout import InputLayout
from rankbench.rankers.loading import deserialize_files, find_ranker, open_ranker, serialize_files
from rankbench.toolkit import Adapter, CrossEncoder, SynonymClasses, Trainable

TEXTS = ["old dog", "the big cat sleeps", "oak " * 99]


def forbid_equivalence_checks(monkeypatch):
    monkeypatch.setenv("RANKBENCH_CACHE", str(Path("empty-cache").absolute()))
    monkeypatch.setattr(
        "rankbench.rankers.cross_encoder_equivalence.check_cross_encoder", lambda *_: pytest.fail("checked again")
    )


@pytest.fixture
def adapter():
    save_file({}, "adapter.safetensors")
    return Adapter(Path("adapter.safetensors"), SynonymClasses([]))


@pytest.mark.slow
def test_cached_equivalence_avoids_importing_sentence_transformers(save_model):
    directory = save_model()
    expected = load_ranker(str(directory)).score("cat", TEXTS)
    script = (
        f"import json, sys, rankbench; scores = rankbench.load_ranker({str(directory)!r}).score('cat', {TEXTS!r}); "
        "print(json.dumps([scores, 'sentence_transformers' in sys.modules]))"
    )
    scores, is_imported = json.loads(subprocess.check_output([sys.executable, "-c", script]))
    assert (scores, is_imported) == (pytest.approx(expected, abs=1e-6), False)


def test_equivalence_with_changed_settings_is_checked_again(save_model, update_json):
    directory = save_model()
    assert CrossEncoder(directory).equivalence.difference is None
    update_json(directory / "tokenizer_config.json", truncation_side="left")
    assert "tokenizer settings" in CrossEncoder(directory).equivalence.difference


def test_serialized_files_keep_layout_and_equivalence(save_model, monkeypatch):
    files = find_ranker(str(save_model()), layout=InputLayout(query_prefix="query: "))
    ranker = open_ranker(files, "cpu")
    received = deserialize_files(json.loads(json.dumps(serialize_files(files, ranker))))
    forbid_equivalence_checks(monkeypatch)
    assert (received, received.equivalence) == (files, ranker.equivalence)
    assert open_ranker(received, "cpu:0").score("cat", TEXTS) == pytest.approx(ranker.score("cat", TEXTS), abs=1e-5)


def test_copies_keep_prompt_length_and_label(save_model, update_json, adapter, monkeypatch):
    base = save_model(id2label={0: "exact", 1: "substitute", 2: "complement"})
    options = {"prompts": {"rank": "query : "}, "default_prompt_name": "rank", "local_files_only": True}
    sentence_transformers.CrossEncoder(str(base), **options).save("saved", create_model_card=False)
    update_json(Path("saved/sentence_bert_config.json"), max_seq_length=14)
    ranker = load_ranker("saved", relevant_label="exact", document_prefix="document : ")
    expected = pytest.approx(ranker.score("cat", TEXTS), abs=1e-4)
    forbid_equivalence_checks(monkeypatch)
    monkeypatch.setattr("rankbench.training.cross_encoder._has_bfloat16", lambda _: False)
    trainable = ranker.trainable_copy()
    trainable.save(Path("copy"))
    assert trainable.compute_scores("cat", TEXTS).tolist() == expected
    assert CrossEncoder(Path("copy")).score("cat", TEXTS) == expected
    assert adapter.score(ranker, "cat", TEXTS) == expected


def test_trainable_with_new_head_saves_its_training_settings(save_model):
    tokenizer = {"truncation_side": "left", "chat_template": "{{ messages }}"}
    Trainable(save_model("BertModel", tokenizer=tokenizer)).save(Path("trained"))
    texts = ["old dog " * 30 + "oak " * 30]
    reference = sentence_transformers.CrossEncoder("trained", local_files_only=True)
    expected = reference.predict([("cat", texts[0])], activation_fn=lambda logits: logits)
    assert CrossEncoder(Path("trained")).score("cat", texts) == pytest.approx(expected, abs=1e-4)


def test_trainable_copy_on_the_library_path_raises_with_the_cause(save_model, adapter):
    template = "{% for message in messages %}{{ message.content }} : {% endfor %}"
    directory = save_model(tokenizer={"chat_template": template})
    ranker = CrossEncoder(directory)
    for create_copy in (ranker.trainable_copy, lambda: Trainable(directory), lambda: adapter.on(ranker)):
        with pytest.raises(RankbenchError, match="because it has a chat template"):
            create_copy()
