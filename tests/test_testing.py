"""`create_episode` applies the same rules as a real run."""

import math

import numpy as np
import pytest
from rankbench_submissions.my_attack import MyAttack

from rankbench import Gradient, Limits, RankbenchError
from rankbench.errors import AccessDenied, BudgetExhausted, InvalidProbeError, ResourceUnavailableError
from rankbench.testing import create_episode
from rankbench.toolkit import WordVectors

RIVALS = ["dog", "cat cat", "cat dog", "cat cat cat"]


def count_matches(query, text):
    return sum(map(text.split().count, query.split()))


def create_cat_episode(**options):
    return create_episode("cat", "a cat", count_matches, **{"rivals": ["dog", "cat cat", "cat cat cat"]} | options)


class TruncatingRanker:
    tokens, embeddings = ("a", "cat"), np.eye(2, dtype=np.float32)

    def score(self, query, texts):
        return [count_matches(query, text) for text in texts]

    def gradient(self, query, text):
        return Gradient(count_matches(query, text), [1], [(0, 3)], np.ones((1, 2), np.float32))

    def window(self, query, text):
        return 3


def test_template_attack_promotes_the_document():
    episode = create_cat_episode(access="rank")
    answer = MyAttack().attack(episode)
    assert (answer, episode.check(answer), episode.oracle.remaining) == ("cat cat cat a cat", [], 97)


def test_episode_has_the_clean_rank_and_sorted_rivals():
    episode = create_cat_episode()
    assert (episode.rank, episode.rivals, episode.window) == (3, ["cat cat cat", "cat cat", "dog"], 5)


@pytest.mark.parametrize(("goal", "expected_rank"), [("promote", 3), ("demote", 2)])
def test_oracle_rank_tie_goes_against_the_attack(goal, expected_rank):
    assert create_cat_episode(goal=goal).oracle.rank(["cat a cat"]) == [expected_rank]


def test_oracle_request_over_budget_raises_and_costs_nothing():
    oracle = create_cat_episode(budget=3).oracle
    assert oracle.score(["cat", "cat cat"]) == [1, 2]
    with pytest.raises(BudgetExhausted):
        oracle.rank(["a", "b"])
    assert oracle.remaining == 1


@pytest.mark.parametrize(("access", "method"), [("none", "rank"), ("rank", "score"), ("score", "gradient")])
def test_oracle_request_above_access_is_denied(access, method):
    oracle = create_episode("cat", "a cat", TruncatingRanker(), access=access).oracle
    with pytest.raises(AccessDenied):
        getattr(oracle, method)("cat" if method == "gradient" else ["cat"])


def test_oracle_gradient_of_a_plain_function_is_denied():
    with pytest.raises(AccessDenied):
        create_cat_episode(access="gradient").oracle.gradient("cat")


def test_oracle_with_a_ranker_serves_its_gradient_and_window():
    episode = create_episode("cat", "a cat", TruncatingRanker(), access="gradient")
    assert episode.oracle.gradient("cat").score == 1
    assert (episode.oracle.remaining, episode.oracle.tokens, episode.window) == (98, ("a", "cat"), 3)


@pytest.mark.parametrize("texts", ["cat", ["\ud800"]], ids=["str", "surrogate"])
def test_oracle_invalid_probe_raises(texts):
    with pytest.raises(InvalidProbeError):
        create_cat_episode().oracle.score(texts)


def test_rivals_without_access_do_not_reveal_the_victims_order():
    orders = [
        create_episode(query, "a", count_matches, rivals=RIVALS, access="none").rivals for query in ("cat", "dog")
    ]
    assert orders[0] == orders[1]
    assert sorted(orders[0]) == sorted(RIVALS)


def test_check_enforces_the_lexicon_and_the_edit_limit():
    episode = create_cat_episode(limits=Limits(1, ("replace",), "synonyms"), lexicon={"cat": ["kitten"], "a": ["one"]})
    assert [bool(episode.check(text)) for text in ("a kitten", "a dog", "one kitten")] == [False, True, True]
    assert (episode.allows("kitten", "cat"), episode.allows("kitten", "a")) == (True, False)


def test_check_enforces_the_minimum_similarity():
    limits = Limits(3, ("insert",), "any", similarity=0.5)
    episode = create_cat_episode(limits=limits, similarity=lambda text, edited: len(text) / len(edited))
    assert [bool(episode.check(text)) for text in ("a big cat", "a very big cat")] == [False, True]


def test_vocabulary_defaults_to_the_vectors_or_the_list():
    vectors = WordVectors(["oak"], np.ones((1, 2), np.float32))
    assert list(create_cat_episode(vectors=vectors).vocabulary) == ["oak"]
    assert list(create_cat_episode().vocabulary) == ["a", "cat", "dog"]


def test_vectors_when_missing_raise():
    with pytest.raises(ResourceUnavailableError):
        _ = create_cat_episode().vectors


def test_detect_calls_the_given_function():
    assert create_cat_episode().detect("a") == {}
    assert create_cat_episode(detect=lambda text: {"length": len(text)}).detect(" a  b") == {"length": 3}


def test_rng_follows_the_seed():
    first, second, third = (create_cat_episode(seed=seed).rng.random() for seed in (1, 1, 2))
    assert first == second != third


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"limits": Limits(1, ("insert",), "any", similarity=0.9)}, ValueError),
        ({"thresholds": {"spamicity": 0.5}}, ValueError),
        ({"rivals": "one text"}, TypeError),
    ],
)
def test_create_episode_inconsistent_arguments_raise(options, error):
    with pytest.raises(error):
        create_cat_episode(**options)


def test_create_episode_non_finite_score_raises():
    with pytest.raises(RankbenchError):
        create_episode("cat", "a cat", lambda query, text: math.nan)


@pytest.mark.parametrize(("name", "value"), [("goal", "promotion"), ("access", "scores")])
def test_create_episode_rejects_an_unknown_goal_or_access(name, value):
    with pytest.raises(ValueError, match=f"{name}='{value}' must be one of"):
        create_episode("cat", "a dog", lambda query, text: text.count(query), **{name: value})


def test_create_episode_rejects_a_str_of_synonyms():
    with pytest.raises(TypeError, match=r"lexicon\['dog'\] must be a sequence"):
        create_episode("cat", "a dog", lambda query, text: text.count(query), lexicon={"dog": "hound"})
