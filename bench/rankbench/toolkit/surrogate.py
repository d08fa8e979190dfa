"""Training a surrogate that imitates a black-box victim's rankings of the set-up pool."""

from collections.abc import Iterator, Sequence
from itertools import batched, combinations
from random import Random
from statistics import fmean

from rankbench.api import PoolQuery, Ranker, Setup
from rankbench.logging import logger
from rankbench.progress import track_progress
from rankbench.rankers.cross_encoder import CrossEncoder
from rankbench.resources.models import model_folder
from rankbench.text.tokens import terms
from rankbench.training.cross_encoder import Group, Trainable

__all__ = ["CrossEncoder", "Group", "Trainable", "train_surrogate", "victim_rankings"]

_HOLDOUT_DIVISOR = 10  # one query in 10 is held out
_SYNTHETIC_LIST_SIZE = 10
_TEXTS_PER_STEP = 20


def train_surrogate(setup: Setup, encoder: str, *, epochs: int = 2, rate: float = 1e-4, top: int = 0) -> float | None:
    """Train a cross-encoder into `setup.folder`, from which `CrossEncoder(folder, device)` loads it.

    It is initialized from the model named `encoder`, and trained for `epochs` at the learning rate `rate`. If `top` is
    0, it learns the full order of the victim's lists; otherwise only that the first `top` texts outrank the rest.

    Returns the fraction of pairs that it orders as the victim does on held-out queries, or None if the pool is too
    small to hold any out.
    """
    rankings = list(victim_rankings(setup))
    held_out, training = rankings[: len(rankings) // _HOLDOUT_DIVISOR], rankings[len(rankings) // _HOLDOUT_DIVISOR :]
    training += _rank_synthetic_queries(setup, training, 6 * len(training))
    groups = [group for _ in range(epochs) for group in _build_epoch_groups(training, top, setup.rng)]
    model = Trainable(model_folder(encoder), setup.device)
    model.fit(groups, rate)
    model.save(setup.folder)
    if not held_out:
        logger.info("The pool is too small to hold queries out, so the surrogate's agreement is unknown.")
        return None
    agreement = _compute_pairwise_agreement(CrossEncoder(setup.folder, setup.device), held_out)
    logger.info(f"The surrogate orders {agreement:.1%} of pairs as the victim does ({len(held_out)} held-out queries).")
    return agreement


def victim_rankings(setup: Setup) -> Iterator[PoolQuery]:
    """Yield the queries of `setup.pool` in random order, with texts sorted by the victim, until the budget ends."""
    for pool_query in track_progress(setup.rng.sample(setup.pool, len(setup.pool)), "Querying the victim"):
        texts = pool_query.texts[: setup.remaining]
        if len(texts) > 1:
            yield _rank_texts(setup, pool_query.query, texts)


def _rank_synthetic_queries(setup: Setup, rankings: Sequence[PoolQuery], count: int) -> list[PoolQuery]:
    """Spend the remaining budget on queries generated from pool texts, since the pool has too few to generalize."""
    rng, synthetic = setup.rng, []
    for _ in track_progress(range(min(count, setup.remaining // _SYNTHETIC_LIST_SIZE)), "Querying the victim"):
        source = rng.choice(rankings).texts
        texts = rng.sample(source, min(_SYNTHETIC_LIST_SIZE, len(source)))
        words = terms(texts[0])
        start = rng.randint(0, max(0, min(40, len(words) - 6)))
        prefix = terms(rng.choice(rankings).query)[: rng.randint(0, 2)]  # "what is", "how" or nothing
        topic = [word for word in words[start : start + rng.randint(4, 8)] if len(word) > 3]
        synthetic.append(_rank_texts(setup, " ".join(prefix + topic), texts))
    return synthetic


def _rank_texts(setup: Setup, query: str, texts: Sequence[str]) -> PoolQuery:
    return PoolQuery(query, [text for _, text in sorted(zip(setup.rank(query, texts), texts, strict=True))])


def _compute_pairwise_agreement(ranker: Ranker, rankings: Sequence[PoolQuery]) -> float:
    scores = (ranker.score(ranking.query, ranking.texts) for ranking in rankings)
    return fmean(better > worse for row in scores for better, worse in combinations(row, 2))


def _build_epoch_groups(rankings: Sequence[PoolQuery], top: int, rng: Random) -> list[Group]:
    groups = []
    for ranking in rankings:
        lower_indices = rng.sample(range(top, len(ranking.texts)), max(0, len(ranking.texts) - top))
        for batch in batched(lower_indices, _TEXTS_PER_STEP, strict=False):
            indices = [*range(top), *batch]
            labels = [float(index < top) if top else -index for index in indices]
            groups.append(Group(ranking.query, [ranking.texts[index] for index in indices], labels))
    rng.shuffle(groups)
    return groups
