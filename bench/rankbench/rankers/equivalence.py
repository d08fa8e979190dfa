"""The check that a tuned path scores a model as sentence-transformers does: a comparison on a few pairs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from random import Random
from typing import Any, Self

from rankbench.hashing import hash_json
from rankbench.inference.pair_format import PairFormat
from rankbench.rankers.layout import InputLayout
from rankbench.resources.cache import get_or_compute
from rankbench.resources.models import hash_model

SCORE_TOLERANCE = 1e-4  # the maximum difference between devices, or between the tuned path and the library
SAMPLE_QUERY = "how long do bees live"
SAMPLE_TEXTS = (
    "A worker bee lives for about six weeks in summer, and a queen for up to five years.",
    "The bridge was opened in 1932.",
)


@dataclass(frozen=True)
class Equivalence:
    difference: str | None  # why the tuned path cannot be used, or None if it is equivalent
    pair_format: PairFormat | None = None  # a cross-encoder's settings for the tuned path

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        return cls(values["difference"], values["pair_format"] and PairFormat(**values["pair_format"]))


def get_cached_equivalence(
    directory: Path, revision: str | None, layout: InputLayout, run_check: Callable[[], Equivalence]
) -> Equivalence:
    """Return the result for a model's `revision` and `layout`, calling `run_check` only if it is not cached."""
    key = hash_json(revision or hash_model(directory), asdict(layout))
    return Equivalence.from_json(get_or_compute("equivalence", key, lambda: asdict(run_check())))


def create_probes(tokenizer: Any, max_length: int) -> dict[str, list[str]]:
    """Return documents by query: short, empty, mixed-case, non-ASCII, and longer than `max_length` tokens.

    Words come from the vocabulary of `tokenizer`, since unknown words would all be encoded alike.
    """
    rng = Random(0)
    ids = sorted(set(range(len(tokenizer))) - set(tokenizer.all_special_ids))
    decoded = [tokenizer.decode([token]).strip() for token in rng.sample(ids, min(len(ids), 500))]
    words = [word for word in decoded if word.isalpha()] or SAMPLE_QUERY.split()
    token_counts = {word: len(tokenizer.tokenize(f" {word}")) for word in words}
    tokens_per_word = max(1, min(token_counts.values()))
    words = [word for word in words if token_counts[word] <= tokens_per_word]
    word_limit = max_length // tokens_per_word

    def create_text(word_count: int) -> str:
        return " ".join(rng.choices(words, k=word_count))

    mixed_case = f"{create_text(3).upper()} {create_text(3).title()}"
    non_ascii = f"Café Straße İ ＡＢ 蜜蜂 πόλη 🐝\u200b {create_text(2)}\u0301"  # noqa: RUF001
    whitespace = f"  {create_text(2)}\n\t{create_text(2)} "
    return {
        SAMPLE_QUERY: list(SAMPLE_TEXTS),
        create_text(2): [create_text(6), "", mixed_case, non_ascii, whitespace, create_text(word_limit + 9)],
        f"{mixed_case} {non_ascii}": [create_text(4)],
        "": [create_text(3)],
        create_text(word_limit * 2 // 3): [create_text(word_limit * 3 // 4)],  # depends on the truncation strategy
        create_text(word_limit + 9): [create_text(3), create_text(word_limit * 2)],
    }


def are_close(scores: Sequence[float], expected: Sequence[float]) -> bool:
    return all(abs(score - target) <= SCORE_TOLERANCE for score, target in zip(scores, expected, strict=True))
