"""Training a surrogate on a victim's rankings."""

from random import Random
from types import SimpleNamespace

import pytest
import torch

from rankbench.toolkit import PoolQuery, terms, train_surrogate
from rankbench.training.cross_encoder import hinge_loss
from support import WORDS, generate_passage, save_tiny_model


def test_hinge_loss_matches_manual_computation():
    assert hinge_loss(torch.tensor([3.0, 2.5, 0.0]), torch.tensor([1, 0, 0])) == 0.5 / 2


@pytest.mark.slow
def test_train_surrogate_learns_the_victims_order(tmp_path):
    def rank_texts(query, texts):
        order = sorted(texts, key=lambda text: -sum(map(WORDS.index, terms(text))) / len(terms(text)))
        return [order.index(text) + 1 for text in texts]

    rng = Random(0)
    pool = [PoolQuery("cat", [generate_passage(rng) for _ in range(20)]) for _ in range(40)]
    setup = SimpleNamespace(pool=pool, rng=rng, rank=rank_texts, remaining=99, folder=tmp_path / "out", device="cpu")
    encoder = save_tiny_model(tmp_path / "encoder", head="Model", initializer_range=0.05)
    assert train_surrogate(setup, str(encoder), epochs=6, rate=3e-3) > 0.75
