"""Training KNRM, DRMM or Duet."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from itertools import batched
from random import Random

import torch

from rankbench.progress import track_progress
from rankbench.rankers.term_ranker import TermRanker
from rankbench.training.cross_encoder import Group, hinge_loss

_GROUPS_PER_STEP = 8


def train_term_model(
    ranker: TermRanker, groups: Sequence[Group], validate: Callable[[], float], rate: float, epochs: int, rng: Random
) -> None:
    """Train `ranker` in place at learning `rate`, and restore the epoch for which `validate` returned the most."""
    model, examples = ranker.model, list(groups)
    optimizer = torch.optim.Adam(model.parameters(), rate)
    best_metric, best_weights = -1.0, model.state_dict()
    for _ in track_progress(range(epochs), "Training"):
        model.train()
        rng.shuffle(examples)
        for batch in batched(examples, _GROUPS_PER_STEP, strict=False):
            losses = []
            for group in batch:
                losses.append(hinge_loss(model(ranker.encode(group.query, group.texts)), torch.tensor(group.labels)))
            optimizer.zero_grad()
            torch.stack(losses).mean().backward()
            optimizer.step()
        model.eval()
        if (metric := validate()) > best_metric:
            best_metric, best_weights = metric, deepcopy(model.state_dict())
    model.load_state_dict(best_weights)
