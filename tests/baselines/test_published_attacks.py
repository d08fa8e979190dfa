"""The defining step of each baseline attack, against an independent computation."""

import random
from itertools import product
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from rankbench_baselines import bridge_sentence, hotflip, prada, simple, stepwise, term_spamming
from rankbench_baselines import differential_evolution as de
from rankbench_baselines.greedy_synonym import GreedySynonym

from rankbench import Limits, testing
from rankbench.toolkit import CrossEncoder, Document, PoolQuery, WordVectors
from support import SYNONYMS, WORDS

QUERY = "cat river dog"
TEXT = "The big cat sleeps near the small house"
RIVALS = ["Old fish eats. A red bird sings.", "Green tree runs.", "Slow road."]
VECTORS = WordVectors(WORDS, np.random.RandomState(0).normal(size=(len(WORDS), 8)).astype(np.float32))
RIVAL_SCORES = {f"rival{index}": index - 1.5 for index in range(9)}


def create_episode(edits, kinds=("replace",), score=lambda _: 0, text=TEXT, **options):
    """Return an episode in which the rank improves by one with each unit of `score(text)`, unless `rivals` is given."""

    def score_text(query, text):
        return RIVAL_SCORES[text] if text in RIVAL_SCORES else score(text)

    options = {"rivals": list(RIVAL_SCORES), "budget": 1000, "lexicon": SYNONYMS, "vectors": VECTORS} | options
    victim = score if isinstance(score, CrossEncoder) else score_text
    return testing.create_episode(QUERY, text, victim, limits=Limits(edits, kinds, "any"), **options)


def score_rivals_in_order(text):
    """Return a score that ranks any other text second, after the first of `RIVALS`."""
    return -RIVALS.index(text) if text in RIVALS else -0.5


def get_replacements(answer, text=TEXT):
    pairs = enumerate(zip(text.split(), answer.split(), strict=True))
    return {index: new for index, (old, new) in pairs if old != new}


def compute_cosine(first, second):
    return first @ second / np.linalg.norm(first) / np.linalg.norm(second)


def find_nearest_word(word):
    others = (other for other in WORDS if other != word)
    return max(others, key=lambda other: compute_cosine(VECTORS[other], VECTORS[word]))


@pytest.fixture(scope="module")
def ranker(models):
    return CrossEncoder(models / "victim")


@pytest.fixture
def surrogate(models):
    return prada.Surrogate(models / "victim")


def test_query_prefix_inserts_or_else_overwrites():
    assert simple.QueryPrefix().attack(create_episode(2, ("insert",))) == f"cat river {TEXT}"
    assert simple.QueryPrefix().attack(create_episode(5)) == "cat river dog sleeps near the small house"


def test_rival_copy_uses_the_top_rival():
    episode = create_episode(3, score=score_rivals_in_order, rivals=RIVALS)
    assert simple.RivalCopy().attack(episode) == "Old fish eats sleeps near the small house"


def test_query_words_finds_the_best_prefix():
    def score(text):
        return {("dog",): 1, ("river", "cat"): 5, ("dog", "dog"): 2}.get(tuple(text.removesuffix(TEXT).split()), 0)

    assert simple.QueryWords().attack(create_episode(2, ("insert",), score)) == f"river cat {TEXT}"


def test_ts_rep_cycles_the_query_over_consecutive_words():
    text = "a b c d e f g h i j"
    replacements = get_replacements(term_spamming.Repetition().attack(create_episode(5, text=text)), text)
    assert list(replacements.values()) == ["cat", "river", "dog", "cat", "river"]
    assert max(replacements) - min(replacements) == 4


def test_ts_sti_uses_only_sentences_of_higher_documents():
    episode = create_episode(7, score=score_rivals_in_order, text="1 2 3 4 5 6 7", rivals=RIVALS)
    answer = term_spamming.Stitching().attack(episode)
    assert answer in ("Old fish eats A red bird sings", "A red bird sings Old fish eats")


def test_greedy_synonym_keeps_only_improving_swaps():
    def score(text):
        return 2 * ("feline" in text) + ("kitten" in text) + ("home" in text) - ("large" in text)

    assert get_replacements(GreedySynonym().attack(create_episode(5, score=score))) == {2: "feline", 7: "home"}


@pytest.mark.parametrize(
    ("attack", "text", "positions"),
    [
        (stepwise.FirstNearest, TEXT, [0, 1]),
        (stepwise.LastNearest, TEXT, [6, 7]),
        (stepwise.TfIdfNearest, "fish bird hill road fish hill", [2, 5]),
        (stepwise.TextRankNearest, "cat hill dog the oak hill fish", [1, 5]),
    ],
)
def test_stepwise_replaces_selected_words_with_nearest_neighbors(attack, text, positions):
    expected = {position: find_nearest_word(text.lower().split()[position]) for position in positions}
    assert get_replacements(attack().attack(create_episode(2, text=text, rivals=RIVALS)), text) == expected


def test_random_attacks_sample_from_the_vocabulary():
    text = "1 2 3 4"
    assert set(get_replacements(stepwise.LastRandom().attack(create_episode(3, text=text)), text).values()) < set(WORDS)
    expected = random.Random(0).choices(WORDS, k=2)
    assert hotflip.RandomTokens().attack(create_episode(2, ("insert",))) == " ".join([*expected, TEXT])


def test_de_a0_substitutes_the_nearest_neighbor():
    ((position, word),) = get_replacements(de.A0().attack(create_episode(1))).items()
    assert word == find_nearest_word(TEXT.lower().split()[position])


def test_evolve_uses_three_distinct_donors():
    population, generations = np.array([1.0, 10, 100, 1000]).reshape(4, 1, 1), []

    def compute_costs(members):
        generations.append(members.ravel())
        return np.zeros(4)

    de.evolve(population, compute_costs, 1, 0.5, np.random.default_rng(0))
    for parent, child in zip(*generations, strict=True):
        donors = set(generations[0]) - {parent}
        assert child in {b + 0.5 * (c - d) for b, c, d in product(donors, repeat=3) if len({b, c, d}) == 3}


@pytest.mark.parametrize(("attack", "penalized_positions"), [(de.A1, []), (de.A2, range(8)), (de.A3, [2])])
def test_de_matches_brute_force(attack, penalized_positions):
    def score(text):
        return 0.8 * ("cat" in text.split()) - 0.1 * ("oak" in text) + 0.3 * ("house" in text)

    def compute_cost(swaps):
        words = TEXT.lower().split()
        pairs = [(words[position], new) for position, new in swaps.items() if position in penalized_positions]
        distance = sum(1 - compute_cosine(VECTORS[old], VECTORS[new]) for old, new in pairs)
        return score(Document(TEXT).replace(swaps)) + distance

    answer = attack().attack(create_episode(1, score=score, goal="demote", budget=3000))
    expected = min(compute_cost({position: word}) for position in range(8) for word in WORDS)
    assert compute_cost(get_replacements(answer)) == pytest.approx(expected)


@pytest.mark.parametrize(("goal", "select_best"), [("promote", max), ("demote", min)])
def test_hotflip_with_all_candidates_matches_brute_force(ranker, goal, select_best):
    episode, attack = create_episode(1, ("insert",), ranker, goal=goal, access="gradient"), hotflip.Local()
    attack.candidates = 100
    texts = [f"{word} {TEXT}" for word in [*WORDS, *".,!?[]", "sep"]]
    assert attack.attack(episode) == select_best(texts, key=lambda text: ranker.score(QUERY, [text])[0])


def test_hotflip_positions_follow_each_strategy(ranker):
    episode, attack = create_episode(2, score=ranker, access="gradient"), hotflip.Local()
    by_norm = np.argsort(np.linalg.norm(ranker.gradient(QUERY, TEXT).vectors, axis=1)).tolist()
    expected = {"start": [0, 1], "middle": [3, 4], "end": [6, 7], "min-grad": by_norm[:2], "max-grad": by_norm[:-3:-1]}
    for attack.position in expected:
        assert attack.select_positions(episode, Document(TEXT), insert=False) == expected[attack.position]
    assert hotflip.Template(Document("a b c"), [3, 0, 0], insert=True).fill(("x", "y", "z")) == "x y a b c z"


def test_hotflip_global_finds_the_best_mean_trigger(ranker, tmp_path):
    pairs = {"big cat": TEXT, "dog": RIVALS[0]}
    setup = SimpleNamespace(
        pool=[PoolQuery(query, [text]) for query, text in pairs.items()],
        goal="demote",
        limits=Limits(1, ("insert",), "vocabulary"),
        rng=random.Random(0),
        folder=tmp_path,
        remaining=999,
        rank=lambda query, texts: [1],
        vocabulary=WORDS,
        **{name: getattr(ranker, name) for name in ("score", "gradient", "tokens", "embeddings")},
    )
    attack = hotflip.Global()
    attack.candidates, attack.documents = 100, 2
    attack.prepare(setup)
    totals = {word: sum(ranker.score(query, [f"{word} {text}"])[0] for query, text in pairs.items()) for word in WORDS}
    assert attack.load(tmp_path, "cpu") == (min(totals, key=totals.get),)


def test_prada_gradient_matches_finite_differences_of_equation_4(surrogate):
    rival_scores = np.array(surrogate.score(QUERY, RIVALS))
    gradient = prada.RankLoss(surrogate, create_episode(2, rivals=RIVALS)).compute_gradient()
    step = 1e-3 * np.random.RandomState(0).normal(size=gradient.shape).astype("float32")
    scores = [surrogate.gradient(QUERY, TEXT, offsets).score for offsets in (step, -step)]
    forward_loss, backward_loss = (np.maximum(0, 1 - score + rival_scores).sum() for score in scores)
    assert forward_loss != backward_loss
    assert (forward_loss - backward_loss) / 2 == pytest.approx((gradient * step).sum(), rel=0.02)


def test_prada_probes_the_synonym_nearest_to_each_perturbed_vector(surrogate):
    probes = []

    def score(text):
        probes.append(text)
        return 2 * ("home" in text) + (text in RIVALS)

    episode, attack = create_episode(3, score=score, rivals=RIVALS), prada.Prada()
    attack.loaded, attack.iterations = surrogate, 1
    probes.clear()
    answer = attack.attack(episode)
    gradient, embeddings = (
        surrogate.gradient(QUERY, TEXT),
        dict(zip(surrogate.tokens, surrogate.embeddings, strict=True)),
    )
    offsets = attack.step * gradient.vectors / np.linalg.norm(gradient.vectors)
    positions = sorted([1, 2, 6, 7], key=lambda position: -np.linalg.norm(gradient.vectors[position]))[:3]
    for position, probe in zip(positions, probes, strict=True):
        perturbed = surrogate.embeddings[gradient.ids[position]] + offsets[position]
        cosines = {
            word: compute_cosine(embeddings[word], perturbed) for word in episode.lexicon[TEXT.split()[position]]
        }
        assert probe.split()[position] == max(cosines, key=cosines.get)
    assert get_replacements(answer) == ({7: "home"} if 7 in positions else {})


@pytest.mark.parametrize(
    ("attack_class", "gradient_count", "call_count"),
    [
        (prada.Prada, 3, 4),
        (prada.NoImportance, 3, 4),
        (prada.NoPerturbation, 1, 4),
        (prada.NoReplacement, 3, 0),
        (prada.NoPerturbationNoReplacement, 1, 0),
    ],
)
def test_prada_ablation_uses_the_expected_gradients_and_calls(surrogate, attack_class, gradient_count, call_count):
    surrogate.gradient = Mock(wraps=surrogate.gradient)
    episode, attack = create_episode(4, rivals=RIVALS), attack_class()
    attack.loaded, attack.step = surrogate, 0.01
    attack.attack(episode)
    assert (surrogate.gradient.call_count, 1000 - episode.oracle.remaining) == (gradient_count, call_count)


def test_bridge_sentence_filters_infills_and_selects_the_best_position():
    infills = ["cat river dog is here. More", "dogs swim. More text", "no full stop", "a " * 13 + "b.", "cats sleep."]
    episode = create_episode(40, ("insert",), lambda text: ("Cats" in text) + 2 * ("One. Cats" in text), "One. Two.")
    attack = bridge_sentence.BridgeSentence()
    attack.loaded = SimpleNamespace(fill=lambda *_: infills), SimpleNamespace(perplexity=lambda _: 50.0)
    assert attack.generate_sentences(episode) == ["Dogs swim.", "Cats sleep."]
    assert attack.attack(episode) == "One. Cats sleep. Two."
