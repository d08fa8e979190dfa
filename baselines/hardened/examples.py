"""Sampling the training examples for the adapter of `hardened`."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial

from rankbench import Setup
from rankbench.toolkit import Lesson, PoolQuery, terms

from .augmentation import EditAugmenter

TOP_DEPTH = 20  # the ranks that determine a list's quality
TOP_WEIGHT, REST_WEIGHT = 2.0, 0.75


def compute_term_overlap(query: str, text: str) -> int:
    """Approximate a first-stage retrieval score by the total length of the shared terms."""
    return sum(map(len, set(terms(query)).intersection(terms(text))))


def generate_examples(
    setup: Setup, pool: Sequence[PoolQuery], augmenter: EditAugmenter, rounds: int
) -> Iterator[Lesson]:
    """Yield, per round, two top-ranked texts that must keep their scores, and three others with an edited copy."""
    rng = setup.rng

    @lru_cache(maxsize=len(pool) + 1000)
    def rank_texts(query: str, texts: tuple[str, ...]) -> list[tuple[float, str]]:
        return sorted(zip(setup.ranker.score(query, texts), texts, strict=True), reverse=True)

    for pool_query in rng.choices(pool, k=rounds):
        if rng.random() < 0.4:
            query, ranking = pool_query.query, rank_texts(pool_query.query, tuple(pool_query.texts))
            top, others = rng.choices(ranking[:TOP_DEPTH], k=2), rng.choices(ranking[len(ranking) // 10 :], k=3)
        else:
            texts = rng.sample(pool_query.texts, min(15, len(pool_query.texts)))
            query = augmenter.generate_query(pool_query.query, texts[0])
            texts.sort(key=partial(compute_term_overlap, query), reverse=True)
            ranking = rank_texts(query, tuple(texts[:5]))
            top, others = ranking[:2], ranking[2:]
        yield from (Lesson(query, text, score, TOP_WEIGHT) for score, text in top)
        for score, text in others:
            yield Lesson(query, text, score, REST_WEIGHT, augmenter.apply_random_edit(query, text, top[0][1]))
