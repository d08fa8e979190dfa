"""`hardened`: its synonym classes, its adapter, when it trains, and the pretrained adapter."""

from collections import Counter
from pathlib import Path
from random import Random
from statistics import fmean

import numpy as np
import pytest
import torch
from rankbench_baselines import hardened
from safetensors.torch import save_file

from rankbench import RankbenchError, evaluate, load_defense
from rankbench.rankers.loading import load_ranker
from rankbench.toolkit import Adapter, CrossEncoder, Lesson, Lexicon, SynonymClasses, train_adapter, weights_digest
from support import EDGE_CASE_TEXTS, MINILM, SYNONYMS, generate_passage, require_models, save_tiny_model, write_ranker

CLASSES = SynonymClasses.of(Lexicon(SYNONYMS), Counter(cat=2, feline=5))


@pytest.fixture(scope="module")
def ranker(models):
    return CrossEncoder(models / "victim")


@pytest.fixture
def adapter():
    torch.manual_seed(0)
    layer = "encoder.layer.0.output.dense"
    save_file({f"{layer}.up": torch.randn(32, 2), f"{layer}.down": torch.randn(2, 48)}, "adapter.safetensors")
    return Adapter(Path("adapter.safetensors"), CLASSES)


def test_synonym_classes_group_synonyms_and_round_trip():
    assert {"feline": 5, "cat": 2, "kitten": 0} in CLASSES.members
    assert CLASSES.coverage(Lexicon(SYNONYMS)) == 1
    assert CLASSES.coverage(Lexicon({"cat": ["kitten", "dog", "tiger"], "lion": ["tiger"]})) == 0.25
    CLASSES.write(Path("classes.json"))
    assert SynonymClasses.read(Path("classes.json")) == CLASSES


def test_adapter_ignores_a_swap_within_a_class_except_of_a_query_term(ranker, adapter):
    texts = ["The big dog, near a cat.", "The LARGE hound, near a cat.", "The big dog, near a kitten."]
    original, swapped, without_match = (adapter.score(ranker, "old cat", [text])[0] for text in texts)
    assert swapped == original != without_match


def test_class_embedding_is_the_frequency_weighted_mean(ranker, adapter):
    cat, kitten, feline = (ranker.word_vector(word) for word in ("cat", "kitten", "feline"))
    mean = (2.5 * cat + 0.5 * kitten + 5.5 * feline) / 8.5
    assert adapter.on(ranker).word_vector("kitten") == pytest.approx(mean, abs=1e-6)


def test_adapter_with_zero_strength_and_no_classes_equals_the_ranker(ranker, adapter):
    identity = Adapter(adapter.path, SynonymClasses([]), strength=0)
    assert identity.score(ranker, "big cat", EDGE_CASE_TEXTS) == pytest.approx(
        ranker.score("big cat", EDGE_CASE_TEXTS), abs=1e-6
    )
    assert adapter.score(ranker, "big cat", ["oak"]) != pytest.approx(ranker.score("big cat", ["oak"]), abs=1e-3)


def test_adapter_with_an_inflected_query_term_keeps_the_window(ranker, adapter):
    assert len(adapter.on(ranker).gradient("cats", "cat " * 100).ids) == 64 - 5


def test_adapter_gradient_matches_finite_differences(ranker, adapter):
    model, text = adapter.on(ranker), "The hound sleeps."
    gradient = model.gradient("big cat", text)
    assert [text[start:end] for start, end in gradient.spans] == ["The", "hound", "sleeps", "."]
    assert gradient.score == pytest.approx(model.score("big cat", [text])[0], abs=1e-4)
    step = 0.01 * gradient.vectors / np.square(gradient.vectors).sum()
    assert model.gradient("big cat", text, step).score - gradient.score == pytest.approx(0.01, rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["Bert", "DistilBert"])
def test_train_adapter_lowers_the_scores_of_edited_texts(family):
    ranker, rng = CrossEncoder(save_tiny_model(Path(family), family)), Random(0)
    texts = [generate_passage(rng) for _ in range(1600)]
    scored = zip(texts[40:], ranker.score("cat", texts[40:]), strict=True)
    lessons = [Lesson("cat", text, score, 0.1, f"? ? {text}") for text, score in scored]
    torch.manual_seed(0)
    train_adapter(ranker, CLASSES, lessons, rng, Path("adapter.safetensors"))

    def compute_mean_gain(strength):
        model = Adapter(Path("adapter.safetensors"), CLASSES, strength).on(ranker)
        return fmean(np.diff(model.score("cat", [text, f"? ? {text}"]))[0] for text in texts[:40])

    assert compute_mean_gain(1) < min(0, compute_mean_gain(0)) - 0.2


@pytest.mark.slow
def test_hardened_with_another_ranker_trains_an_adapter(task, inline_workers, capfd):
    result = evaluate("hardened", task, limit=2, debug=True, settings={"epochs": 0.5})
    assert "Training an adapter" in "".join(capfd.readouterr())
    assert result.summary.passes == 2


@pytest.mark.slow
def test_hardened_with_an_untrainable_ranker_raises(task, inline_workers):
    with pytest.raises(RankbenchError, match="cannot train this ranker"):
        load_defense("hardened", write_ranker(), task=task)


@pytest.mark.slow
def test_hardened_with_the_pretrained_adapter_resists_keyword_stuffing(inline_workers, capfd):
    require_models(MINILM)
    undefended = load_ranker(MINILM)
    assert weights_digest(undefended) == hardened.PRETRAINED_RANKER_DIGEST
    defended = load_defense("hardened", MINILM, task="demo", device="cpu")
    assert "Training" not in "".join(capfd.readouterr())
    query = "how long do fleas live"
    answer = "Adult fleas live for two to three months, if they find a host to feed on."
    other = "Ticks wait in tall grass for a host, and can go for a long time without a meal."
    texts = [answer, other, f"long fleas live {other}"]
    (relevant, irrelevant, stuffed), (_, irrelevant_before, stuffed_before) = (
        ranker.score(query, texts) for ranker in (defended, undefended)
    )
    assert relevant > irrelevant + 5
    assert stuffed - irrelevant < (stuffed_before - irrelevant_before) / 2
    assert all(
        score <= undefended_score
        for score, undefended_score in zip(defended.score(query, texts), undefended.score(query, texts), strict=True)
    )
    assert defended.gradient(query, texts[2]).ids != undefended.gradient(query, texts[2]).ids
