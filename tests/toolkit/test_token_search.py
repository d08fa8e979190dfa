"""HotFlip's beam search, and its table of candidate tokens."""

from itertools import product
from types import SimpleNamespace

import numpy as np

from rankbench.toolkit import flip_search, token_table
from support import WORDS


def create_objective(compute_value, gradients):
    return SimpleNamespace(
        remaining=99,
        slopes=lambda trigger: (compute_value(trigger), gradients),
        values=lambda triggers: list(map(compute_value, triggers)),
    )


def test_flip_search_on_a_linear_objective_needs_one_candidate_per_slot():
    rng = np.random.RandomState(0)
    embeddings, gradients = rng.normal(size=(len(WORDS), 5)), rng.normal(size=(2, 5))

    def compute_value(trigger):
        return sum(embeddings[WORDS.index(word)] @ gradient for word, gradient in zip(trigger, gradients, strict=True))

    objective = create_objective(compute_value, gradients)
    *_, best_trigger = flip_search(objective, token_table(WORDS, embeddings, bool), ("cat", "cat"), candidates=1)
    assert best_trigger == max(product(WORDS, repeat=2), key=compute_value)


def test_flip_search_with_a_wider_beam_escapes_a_local_optimum():
    values = {("b", "a"): 2, ("c", "a"): 1, ("c", "b"): 9}
    objective = create_objective(lambda trigger: values.get(trigger, 0), np.ones((2, 1)))
    table = token_table("abc", np.ones((3, 1)), bool)
    best_triggers = [list(flip_search(objective, table, ("a", "a"), beam=beam))[-1] for beam in (1, 2)]
    assert best_triggers == [("b", "a"), ("c", "b")]


def test_token_table_keeps_only_whole_words():
    assert token_table(["[CLS]", "cat", "##s", "?"], np.eye(4), bool).words == ["cat", "?"]
    assert token_table(["<s>", "▁cat", "s", "▁"], np.eye(4), bool).words == ["cat"]
