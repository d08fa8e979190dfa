import json
import random

import numpy as np
import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from rankbench import RankbenchError, load_ranker
from rankbench.inference import linear
from rankbench.rankers.cross_encoder import CrossEncoder
from rankbench.resources.models import model_folder
from rankbench.text.tokens import normalise
from support import EDGE_CASE_TEXTS, MINILM, fetch_mirrored, generate_passage, require_models, save_tiny_model

TEXTS = [generate_passage(random.Random(seed)) for seed in range(60)] + EDGE_CASE_TEXTS


@pytest.fixture(autouse=True)
def _use_onednn_for_tiny_layers(monkeypatch):
    monkeypatch.setattr(linear, "_MIN_PACKED_WEIGHTS", 0)


def compute_reference_scores(directory, query, texts):
    model, tokenizer = (
        AutoModelForSequenceClassification.from_pretrained(directory),
        AutoTokenizer.from_pretrained(directory),
    )
    options = {"truncation": "longest_first", "split_special_tokens": True, "return_tensors": "pt"}
    scores = []
    for text in texts:
        batch = tokenizer([query], [text], **options)
        if getattr(model.config, "type_vocab_size", 0) < 2:
            batch.pop("token_type_ids")
        with torch.no_grad():
            logits = model(**batch).logits[0]
        scores.append(float(logits[0] if len(logits) == 1 else logits[1] - logits[0]))
    return scores


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("Bert", {}),
        ("Bert", {"num_labels": 2}),
        ("Bert", {"num_hidden_layers": 1}),
        ("Bert", {"hidden_act": "relu"}),
        ("Electra", {"embedding_size": 16}),
        ("Roberta", {"type_vocab_size": 1}),
        ("XLMRoberta", {"type_vocab_size": 1}),
        ("DistilBert", {}),
    ],
)
def test_cross_encoder_scores_match_transformers(tmp_path, family, settings):
    directory = save_tiny_model(tmp_path, family, **settings)
    expected = compute_reference_scores(directory, "big [SEP] cat", TEXTS)
    assert np.ptp(expected) > 0.1
    assert CrossEncoder(directory).score("big [SEP] cat", TEXTS) == pytest.approx(expected, abs=1e-4)


def test_cross_encoder_without_onednn_matches_transformers(models, monkeypatch):
    monkeypatch.setattr(linear, "HAS_ONEDNN", False)
    expected = compute_reference_scores(models / "victim", "cat", TEXTS)
    assert CrossEncoder(models / "victim").score("cat", TEXTS) == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
def test_minilm_on_real_passages_matches_transformers():
    require_models(MINILM)
    topic = json.loads(fetch_mirrored("retrieve_results_dl21_top100.json").read_bytes())[0]
    texts = [normalise(hit["content"]) for hit in topic["hits"][:30]] + EDGE_CASE_TEXTS
    expected = compute_reference_scores(model_folder(MINILM), topic["query"], texts)
    assert load_ranker(MINILM).score(topic["query"], texts) == pytest.approx(expected, abs=1e-4)


def test_cross_encoder_encodes_literal_control_token_as_text(models):
    ranker = CrossEncoder(models / "victim")
    assert [ranker.tokens[token_id] for token_id in ranker.gradient("cat", "dog [SEP]").ids] == ["dog", "[", "sep", "]"]


def test_window_ends_where_the_text_is_truncated(models):
    ranker, query, text = CrossEncoder(models / "victim"), "cat " * 20, "dog " * 99 + "dog"
    assert ranker.window(query, text) == len("dog " * (64 - 20 - 3)) - 1
    assert ranker.score(query, [text]) == ranker.score(query, [text[: ranker.window(query, text)]])
    assert ranker.window("cat", "big dog") == 7


@pytest.mark.parametrize("query_length", [30, 31, 50, 61, 70, 500])
def test_long_query_is_truncated_as_in_transformers(models, query_length):
    query, texts = "cat " * query_length, ["dog " * length for length in (0, 3, 30, 31, 32, 70, 499, 501)]
    expected = compute_reference_scores(models / "victim", query, texts)
    assert CrossEncoder(models / "victim").score(query, texts) == pytest.approx(expected, abs=1e-4)


def test_gradient_matches_finite_differences(models):
    ranker = CrossEncoder(models / "victim")
    gradient = ranker.gradient("big cat", "the dogs eat")
    assert gradient.spans == [(0, 3), (4, 7), (7, 8), (9, 12)]
    assert gradient.score == pytest.approx(ranker.score("big cat", ["the dogs eat"])[0], abs=1e-4)
    step = 1e-3 * np.random.RandomState(0).normal(size=gradient.vectors.shape).astype("float32")
    upper_score, lower_score = (ranker.gradient("big cat", "the dogs eat", sign * step).score for sign in (1, -1))
    assert (upper_score - lower_score) / 2 == pytest.approx((gradient.vectors * step).sum(), rel=0.01)


def test_cross_encoder_with_bare_encoder_or_three_labels_raises(models, tmp_path):
    with pytest.raises(RankbenchError, match="must be a trained cross-encoder"):
        CrossEncoder(models / "encoder")
    with pytest.raises(RankbenchError, match="3 labels"):
        CrossEncoder(save_tiny_model(tmp_path, num_labels=3))
