import math
import random
from types import SimpleNamespace

import pytest

from rankbench.evaluation.best_probe import BestProbeTracker
from rankbench.inference import sentence_encoder
from rankbench.inference.sentence_encoder import WINDOW_TOKENS, SentenceEncoder
from rankbench.metrics.similarity import Similarity
from rankbench.text.edits import compute_edits
from rankbench.victims.interface import Placement
from support import WORDS

WINDOW_STEP = WINDOW_TOKENS - 2


def generate_words(count):
    """Return `count` random words, each of which is one token for the tiny encoder."""
    return random.Random(0).choices(WORDS, k=count)


def create_counting_encoder(models):
    """Return an encoder, and the list that receives each window that its model computes."""
    encoder, windows = SentenceEncoder(models / "encoder"), []
    forward = encoder._forward
    encoder._forward = lambda inputs: windows.extend(inputs) or forward(inputs)
    return encoder, windows


@pytest.mark.slow
def test_similarity_after_a_replacement_embeds_only_the_changed_window(models):
    encoder, windows = create_counting_encoder(models)
    words = generate_words(70 * WINDOW_STEP)
    original = " ".join(words)
    similarity = Similarity(encoder, original, math.inf)
    texts = [" ".join([*words[:300], replacement, *words[301:]]) for replacement in "!?,"]
    cosines = [similarity.compute_for_document(text) for text in texts]
    assert len(windows) == 70 + 3
    # The document is one sentence, whose windows are all cached.
    assert similarity.compute_for_sentences(compute_edits(original, texts[0])) == pytest.approx(cosines[0], abs=1e-6)
    assert len(windows) == 70 + 3


@pytest.mark.slow
def test_embed_from_the_cache_equals_a_new_encoder_and_one_plain_batch(models):
    encoder, text = SentenceEncoder(models / "encoder"), " ".join(generate_words(70 * WINDOW_STEP + 9))
    encoder.embed([" ".join(generate_words(3 * WINDOW_STEP))])
    actual = encoder.embed([text])
    assert (actual == SentenceEncoder(models / "encoder").embed([text])).all()
    expected = sum(encoder._forward(encoder._split_windows(text)))
    assert actual[0] == pytest.approx((expected / expected.norm()).numpy(), abs=1e-6)


def test_embed_of_a_repetitive_text_computes_each_distinct_window_once(models):
    encoder, windows = create_counting_encoder(models)
    encoder.embed(["big cat " * (20 * WINDOW_STEP)])
    assert len(windows) == 1


def test_window_cache_evicts_the_least_recently_used(models, monkeypatch):
    monkeypatch.setattr(sentence_encoder, "_MAX_CACHED_WINDOWS", 2)
    encoder, windows = create_counting_encoder(models)
    for word in ("cat", "dog", "cat", "oak", "cat", "dog"):
        encoder.embed([f"{word} " * WINDOW_STEP])
    assert len(windows) == 4


def test_best_probe_diffs_once_for_each_improvement(monkeypatch):
    texts = []
    monkeypatch.setattr(
        "rankbench.evaluation.best_probe.compute_edits", lambda old, new: texts.append(new) or compute_edits(old, new)
    )
    evaluator = SimpleNamespace(
        text="big cat",
        goal="promote",
        ranked_target=SimpleNamespace(clean=Placement(9, 0.0)),
        limits=SimpleNamespace(similarity=None),
        validator=SimpleNamespace(validate_text=lambda _: SimpleNamespace(violations=[])),
        find_violations=lambda _: [],
    )
    probes = BestProbeTracker(evaluator)
    for calls in range(1, 51):
        probes.record_probe(f"big cat {calls}", Placement(5, 1.0), calls)
    assert texts == ["big cat 1"]
    assert probes.get_best_text() == "big cat 1"
    assert [point.edits for point in probes.curve] == [((7, 7, " 1"),)] * 6


@pytest.mark.slow
def test_similarity_of_a_megabyte_embeds_a_bounded_number_of_windows(models):
    encoder, windows = create_counting_encoder(models)
    original = " ".join(generate_words(200_000))
    similarity, edited = Similarity(encoder, original), f"big cat {original}"
    assert similarity.compute_for_document(edited) == pytest.approx(1, abs=1e-5)
    assert similarity.compute_for_sentences(compute_edits(original, edited)) == similarity.compute_for_document(edited)
    assert len(windows) < 60


@pytest.mark.slow
@pytest.mark.parametrize("replaced_fraction", [0.001, 0.5, 1])
def test_estimated_similarity_is_near_the_exact_one(models, replaced_fraction):
    encoder, words = SentenceEncoder(models / "encoder"), generate_words(12_000)
    count = int(replaced_fraction * len(words))
    original, edited = " ".join(words), " ".join(["cat"] * count + words[count:])
    exact = Similarity(encoder, original, math.inf).compute_for_document(edited)
    assert Similarity(encoder, original).compute_for_document(edited) == pytest.approx(exact, abs=0.02)
