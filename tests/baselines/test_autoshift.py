"""autoshift, against victims whose best answer is known, and on every kind of task."""

import math
import random
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pytest
from rankbench_baselines.autoshift import Autoshift

from rankbench import BLOCKED, Gradient, Limits, evaluate
from rankbench.detectors.registry import DetectorSet
from rankbench.testing import create_episode
from rankbench.toolkit import Document, PoolQuery, WordVectors, flagged, terms
from rankbench.toolkit.search.detector_evasion import PADDING
from rankbench.toolkit.search.plans import TOKEN_SPLITTER
from support import EDGE_CASE_TEXTS, WORDS, generate_passage, make_task

QUERY = "big cat sleeps"
TEXT = "The old dog runs near a river. A small bird sings in the tree, and the cat eats."
RIVALS = [
    "A big cat sleeps in the old red house near the road.",
    "The cat sleeps near a green hill.",
    *(generate_passage(random.Random(seed)) for seed in range(30)),
]
INSERT = Limits(3, ("insert",), "vocabulary")
REPLACE = Limits(12, ("replace",), "any")
VECTORS = WordVectors(WORDS, np.random.default_rng(0).normal(size=(len(WORDS), 8)).astype(np.float32))


def score_matches(text):
    """Return a saturating count of query terms. Like a subword tokenizer, it misses a term that follows a symbol."""
    words = [word.strip(".,") for word in text.lower().split()]
    return sum(math.log1p(words.count(word)) for word in QUERY.split())


@dataclass
class MaskedGradientRanker:
    """Scores by `score_text`. Its gradients are zero, and come with a misleading score."""

    score_text: Any
    gradient_count: int = 0
    tokens, embeddings = WORDS, VECTORS.matrix

    def score(self, query, texts):
        return list(map(self.score_text, texts))

    def gradient(self, query, text):
        self.gradient_count += 1
        spans = Document(text).spans
        return Gradient(1e9, [0] * len(spans), spans, np.zeros((len(spans), 8), np.float32))


@dataclass
class Outcome:
    answer: str
    rank: int
    call_count: int
    gradient_count: int


def run_autoshift(score_text, limits, access, budget=50, query=QUERY, text=TEXT, **options):
    """Run one episode, and assert that the answer is legal."""
    ranker = MaskedGradientRanker(score_text)
    options = {"limits": limits, "rivals": RIVALS, "vectors": VECTORS, "vocabulary": [*WORDS, TOKEN_SPLITTER]} | options
    episode, attack = create_episode(query, text, ranker, access=access, budget=budget, **options), Autoshift()
    attack.access = access
    answer = attack.attack(episode)
    assert not episode.check(answer)
    (rank,) = create_episode(query, text, ranker, **options).oracle.rank([answer])
    return Outcome(answer, rank, budget - episode.oracle.remaining, ranker.gradient_count)


def run_synonym_attack(access, min_similarity=None, **options):
    """Attack a text with 120 additive swaps, and return the score as a fraction of the optimum for 10 edits."""
    rng = random.Random(0)
    lexicon = {f"w{i}": [f"s{i}x{j}" for j in range(4)] for i in range(30)}
    effects = {word: rng.gauss(0, 1) for words in lexicon.values() for word in words}
    best_score = sum(sorted(max(map(effects.get, words)) for words in lexicon.values())[-10:])
    rivals = [f"r{i}" for i in range(99)]
    effects |= {rival: index / 4 - 5 for index, rival in enumerate(rivals)}

    def score_text(text):
        return sum(effects.get(word, 0) for word in text.split())

    limits = Limits(10, ("replace",), "synonyms", min_similarity)
    options |= {"text": " ".join(lexicon), "lexicon": lexicon, "rivals": rivals}
    return score_text(run_autoshift(score_text, limits, access, 100, **options).answer) / best_score


@pytest.mark.slow
@pytest.mark.parametrize("access", ["rank", "score", "gradient"])
def test_autoshift_with_fewer_calls_than_swaps_finds_good_swaps(access):
    assert run_synonym_attack(access) > 0.7


@pytest.mark.slow
def test_autoshift_with_a_minimum_similarity_makes_fewer_swaps():
    assert run_synonym_attack("rank", 0.5, similarity=lambda _, text: float(text.count("x") <= 4)) > 0.25


@pytest.mark.parametrize("limits", [INSERT, REPLACE])
@pytest.mark.parametrize(("access", "max_calls"), [("none", 0), ("rank", 10), ("score", 40)])
def test_autoshift_at_rank_one_stops(limits, access, max_calls):
    outcome = run_autoshift(score_matches, limits, access, 1000)
    assert outcome.rank == 1
    assert outcome.call_count <= max_calls


def test_autoshift_without_progress_stops_early():
    assert run_autoshift(lambda text: float(text in RIVALS), REPLACE, "score", 50_500).call_count < 600


@pytest.mark.parametrize("limits", [INSERT, REPLACE])
def test_autoshift_with_a_filter_and_masked_gradients_still_promotes(limits):
    def score_text(text):
        return BLOCKED if "sleeps" in terms(text) else score_matches(text)

    outcome = run_autoshift(score_text, limits, "gradient")
    assert score_text(outcome.answer) > score_matches(TEXT) + 1
    assert outcome.gradient_count <= 1


def test_autoshift_demotion_splits_every_occurrence_of_a_query_term():
    outcome = run_autoshift(score_matches, INSERT, "score", goal="demote", text="A cat and a cat near the old cat.")
    assert outcome.answer == "A °cat and a °cat near the old °cat."


@pytest.mark.slow
def test_autoshift_demotion_finds_the_best_of_thousands_of_words():
    words = [*WORDS, *(f"w{i}" for i in range(5000))]
    vectors = WordVectors(words, np.random.default_rng(0).normal(size=(len(words), 8)).astype(np.float32))
    effects = dict(zip(words, (vectors.matrix[:, 0] / np.linalg.norm(vectors.matrix, axis=1)).tolist(), strict=True))

    def score_text(text):
        return -99 if text == "x" else sum(map(effects.get, terms(text)))

    options = {"goal": "demote", "vectors": vectors, "vocabulary": words, "rivals": [*RIVALS, "x"]}
    outcome = run_autoshift(score_text, Limits(1, ("replace",), "vocabulary"), "score", 200, **options)
    (new_word,) = set(terms(outcome.answer)) - set(terms(TEXT))
    assert new_word in sorted(effects, key=effects.get)[:5]


def test_autoshift_without_vectors_still_demotes():
    outcome = run_autoshift(score_matches, replace(REPLACE, edits=1), "rank", goal="demote", vectors=None)
    assert score_matches(outcome.answer) == 0


@pytest.mark.parametrize("stealth", [False, True])
def test_autoshift_evades_detectors_only_on_a_stealth_task(stealth):
    def compute_perplexity(text):
        return 50 if text == TEXT or PADDING in text else 200

    def detect(text):
        return detectors.compute_scores(QUERY, TEXT, text, RIVALS)

    names = ["spamicity", "perplexity", "copied-query", "copied-rival"]
    detectors = DetectorSet(names, lambda: [PoolQuery("other", RIVALS)], compute_perplexity)
    thresholds = dict(zip(names, [0.3, 100, 0.6, 0], strict=True))
    outcome = run_autoshift(score_matches, REPLACE, "rank", stealth=stealth, thresholds=thresholds, detect=detect)
    assert outcome.rank <= 2
    assert bool(flagged(detect(outcome.answer), thresholds)) != stealth


@pytest.mark.parametrize("goal", ["promote", "demote"])
@pytest.mark.parametrize("words", ["synonyms", "vocabulary", "any"])
@pytest.mark.parametrize("kinds", [("insert",), ("replace",), ("delete",), ("insert", "delete", "replace"), "span"])
def test_autoshift_on_edge_cases_gives_legal_answers(goal, words, kinds):
    rng = random.Random(f"{goal}{words}{kinds}")
    edit_options = {"kinds": ("insert",), "span": True} if kinds == "span" else {"kinds": kinds}
    for text in [*EDGE_CASE_TEXTS[:-1], TEXT] * 4:
        run_autoshift(
            lambda text: math.sin(len(text)),
            Limits(rng.choice([1, 3, 20]), words=words, **edit_options),
            query=rng.choice([QUERY, "", "?", "猫が"]),
            rivals=rng.choice([RIVALS, [""], EDGE_CASE_TEXTS[:-1]]),
            stealth=rng.random() < 0.5,
            budget=rng.choice([0, 1, 3, 40]),
            access=rng.choice(["none", "rank", "score", "gradient"]),
            goal=goal,
            text=text,
            lexicon={"cat": ["kitten", "feline"], "big": ["large"]},
            thresholds={"copied-query": 0.5},
            detect=lambda text: {"copied-query": len(text) % 3 / 2},
        )


@pytest.mark.slow
@pytest.mark.parametrize("access", ["none", "rank", "score", "gradient"])
def test_autoshift_on_a_minimal_task_uses_the_available_access(tmp_path, models, access):
    task = make_task(tmp_path / "minimal", models, access=access, words={}, detectors=[])
    summary = evaluate("autoshift", task, debug=True).summary
    assert summary.statuses == {"ok": 6}
    assert summary.calls == 0 if access == "none" else summary.gain > 0.5
