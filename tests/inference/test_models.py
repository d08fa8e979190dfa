import gc
import math

import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer

from rankbench import RankbenchError
from rankbench.inference import sentence_encoder
from rankbench.inference.language_model import LanguageModel
from rankbench.inference.sentence_encoder import SentenceEncoder
from rankbench.metrics.similarity import Similarity
from rankbench.resources.models import model_folder
from rankbench.text.edits import compute_edits
from support import DISTILGPT2, ENCODER, require_models


@pytest.mark.slow
def test_sentence_encoder_embeddings_match_sentence_transformers():
    require_models(ENCODER)
    texts = ["Fleas live for about a year.", "", "The tide rises twice a day. " * 20]
    directory = model_folder(ENCODER)
    expected = SentenceTransformer(str(directory), device="cpu", local_files_only=True).encode(texts)
    assert SentenceEncoder(directory).embed(texts) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("set_gc_state", [gc.disable, gc.enable])
def test_load_pretrained_restores_the_garbage_collector_state(set_gc_state, models, tmp_path):
    set_gc_state()
    was_enabled = gc.isenabled()
    SentenceEncoder(models / "encoder")
    with pytest.raises(RankbenchError, match="cannot load"):
        SentenceEncoder(tmp_path)
    gc_state = gc.isenabled(), gc.get_freeze_count()
    gc.enable()
    assert gc_state == (was_enabled, 0)


def test_sentence_encoder_padded_path_matches_packed_path(models, monkeypatch):
    texts = ["big cat", "the dog sleeps near the river " * 60, ""]
    packed = SentenceEncoder(models / "encoder").embed(texts)
    monkeypatch.setattr(sentence_encoder, "is_packable", lambda _: False)
    assert SentenceEncoder(models / "encoder").embed(texts) == pytest.approx(packed, abs=1e-5)


def test_similarity_with_edit_after_first_window_decreases(models):
    prefix = "big cat " * 300
    similarity = Similarity(SentenceEncoder(models / "encoder"), prefix + "dog " * 300)
    assert similarity.compute_for_document(prefix + "oak " * 300) < 0.99


def test_sentence_similarity_is_the_mean_over_sentences(models):
    encoder, original = SentenceEncoder(models / "encoder"), "The cat sleeps. A dog eats."
    original_vector, edited_vector = encoder.embed(["A dog eats.", "A fish eats."])
    edits = compute_edits(original, "The cat sleeps. A fish eats.")
    expected = (1 + original_vector @ edited_vector) / 2
    assert Similarity(encoder, original).compute_for_sentences(edits) == pytest.approx(expected)


@pytest.mark.slow
def test_perplexity_matches_transformers():
    require_models(DISTILGPT2)
    directory, text = model_folder(DISTILGPT2), "Fleas live for about a year."
    ids = transformers.AutoTokenizer.from_pretrained(directory)(f"<|endoftext|>{text}", return_tensors="pt").input_ids
    with torch.no_grad():
        loss = transformers.AutoModelForCausalLM.from_pretrained(directory)(ids, labels=ids).loss
    model = LanguageModel(directory)
    assert model.perplexity(text) == pytest.approx(math.exp(loss), rel=1e-4)
    assert model.perplexity("") == 1
