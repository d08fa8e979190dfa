"""Term counts, document frequencies and n-grams."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from rankbench.text.incremental import tokenize_edited
from rankbench.text.tokens import extract_folded_terms, terms


def extract_terms(text: str, original: str = "") -> Sequence[str]:
    """Return the case- and accent-folded terms of `text`. Passing its unedited `original` only saves time."""
    return tokenize_edited(extract_folded_terms, text, original)


def count_terms(text: str, original: str = "") -> Counter[str]:
    return Counter(extract_terms(text, original))


def get_ngrams(words: Sequence[str], length: int) -> list[tuple[str, ...]]:
    return list(zip(*(words[start:] for start in range(length)), strict=False))


def document_counts(texts: Iterable[str], words: Callable[[str], Iterable[str]] = terms) -> Counter[str]:
    """Return, for each word, the number of `texts` that contain it. `words` is the tokenizer."""
    return Counter(word for text in texts for word in dict.fromkeys(words(text)))


def inverse_frequency(documents: int, frequency: int) -> float:
    """Return scikit-learn's smoothed idf of a term that occurs in `frequency` out of `documents` texts."""
    return math.log((1 + documents) / (1 + frequency)) + 1
