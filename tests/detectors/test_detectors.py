import random
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer

from rankbench.api import PoolQuery
from rankbench.detectors import copied_rival as copied_rival_module
from rankbench.detectors import registry, spamicity, term_statistics
from rankbench.detectors.calibration import flagged, threshold
from rankbench.detectors.copied_query import copied_query
from rankbench.detectors.copied_rival import contains_ngram, copied_rival
from rankbench.detectors.registry import DetectorSet
from rankbench.detectors.spamicity import Spamicity
from rankbench.text.tokens import extract_folded_terms
from support import generate_passage

TEXTS = ["the cat sleeps", "the dog eats the fish", "cat and dog"]


def test_spamicity_matches_scikit_learn():
    tfidf = TfidfVectorizer().fit(TEXTS)
    weights = tfidf.transform(["cat cat eats the fish"]).toarray()[0]
    expected = sum(weights[tfidf.vocabulary_[term]] for term in ("cat", "fish", "dog")) / 3
    actual = Spamicity([PoolQuery("other", TEXTS)])("Cat fish cat dog", "Cat, cat eats the fish.")
    assert actual == pytest.approx(expected)


def test_spamicity_of_pool_query_excludes_its_own_list():
    pool = [PoolQuery("other", TEXTS)]
    with_query_list = Spamicity([*pool, PoolQuery("cat", ["cat one", "cat two"])])
    assert with_query_list("cat", "the cat") == Spamicity(pool)("cat", "the cat")


@pytest.mark.parametrize(
    ("text", "score"),
    [
        ("Flea life cycle: a guide", 1),
        ("cycle life flea", 0.5),
        ("a guide", 0),
        ("", 0),
        ("flea life", (2 / 3 + 1 / 2) / 2),
    ],
)
def test_copied_query_averages_unigram_and_bigram_matches(text, score):
    assert copied_query("flea life cycle", text) == pytest.approx(score)


def test_copied_query_at_offset_twenty_has_half_weight():
    assert copied_query("flea", "x " * 20 + "flea") == 0.5


def test_copied_rival_counts_only_new_five_grams():
    rival = "one two three four five six seven"
    assert copied_rival("some text", "One two three four five six! some text", [rival]) == 6
    assert copied_rival("some text", "one two three four some text", [rival]) == 0
    assert copied_rival(rival, f"word {rival}", [rival]) == 0


@given(st.lists(st.integers(0, 30), min_size=1, max_size=200))
def test_threshold_is_the_lowest_within_the_false_positive_rate(clean):
    limit = threshold(clean)
    assert sum(bool(flagged({"d": score}, {"d": limit})) for score in clean) <= 0.05 * len(clean)
    assert sum(score >= limit for score in clean) > 0.05 * len(clean)


def test_detectors_fold_accents_and_fullwidth_letters():
    obfuscated = "fl\u00e9a li\u0301fe \uff43ycle of dogs"
    assert copied_query("flea life cycle", obfuscated) == 1
    assert copied_rival("", obfuscated, ["flea life cycle of dogs"]) == 5
    detector = Spamicity([PoolQuery("other", TEXTS)])
    assert detector("flea", obfuscated) == detector("flea", "flea life cycle of dogs") > 0


@pytest.mark.slow
def test_detector_set_on_many_probes_tokenizes_long_texts_a_bounded_number_of_times(monkeypatch):
    original = " ".join(generate_passage(random.Random(seed)) for seed in range(3000))
    rival = " ".join(f"r{index}" for index in range(20_000))
    pool = [PoolQuery("pool", ["big cat", "old dog"])]
    detectors = DetectorSet(["spamicity", "copied-query", "copied-rival"], lambda: pool, None)
    texts = [" ".join(["red moon", original, *rival.split()[start : start + 6]]) for start in range(10)]
    spamicities = [Spamicity(pool)("red moon", text) for text in texts]
    lengths = []

    def extract_and_record(text):
        lengths.append(len(text))
        return extract_folded_terms(text)

    for module in (copied_rival_module, spamicity, term_statistics):
        monkeypatch.setattr(module, "extract_folded_terms", extract_and_record)
    for text, expected_spamicity in zip(texts, spamicities, strict=True):
        expected = {"spamicity": expected_spamicity, "copied-query": 1.0, "copied-rival": 6}
        assert detectors.compute_scores("red moon", original, text, [rival]) == expected
    assert sum(lengths) < 3 * len(original) + len(rival)


def test_contains_ngram_matches_five_terms_within_one_text():
    texts = ("One two three, FOUR five six", "seven eight")
    assert contains_ngram(texts, ["two", "three", "four", "five", "six"])
    assert not contains_ngram(texts, ["three", "four", "five", "six", "seven"])
    assert not contains_ngram(texts, ["one", "two"])
    assert not contains_ngram((), ["two", "three", "four", "five", "six"])


def test_registry_with_one_new_module_scores_and_describes_it(monkeypatch):
    Path("length_detector.py").write_text(
        "DESCRIPTION = 'the length'\n"
        "def create_detector(resources): return lambda query, original, text, rivals: len(text)\n"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setitem(registry.DETECTOR_MODULES, "length", "length_detector")
    scores = DetectorSet(["length", "perplexity"], list, lambda text: 7.0).compute_scores("query", "old", "text", [])
    assert list(scores.items()) == [("perplexity", 7.0), ("length", 4.0)]
    assert registry.get_detector_descriptions()["length"] == "the length"
