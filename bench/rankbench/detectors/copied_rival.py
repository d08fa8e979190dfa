"""The copied-rival detector: 5-grams that an edit copied from another document of the ranked list."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Postfix, Prefix

from rankbench.detectors.registry import Detector, DetectorResources
from rankbench.detectors.term_statistics import extract_terms, get_ngrams
from rankbench.text.tokens import extract_folded_terms

DESCRIPTION = "word sequences copied from another document of the list"

COPIED_NGRAM_LENGTH = 5  # two texts rarely share an n-gram of this length by chance


def copied_rival(original: str, text: str, rivals: Iterable[str]) -> float:
    """Return the number of words of `text` in 5-grams that occur in one of `rivals` but not in `original`."""
    original_terms, terms = extract_terms(original, original), extract_terms(text, original)
    # An n-gram that lies wholly in the common prefix or suffix occurs in the original.
    start = max(0, Prefix.similarity(original_terms, terms) - COPIED_NGRAM_LENGTH + 1)
    end = len(terms) - Postfix.similarity(original_terms, terms) + COPIED_NGRAM_LENGTH - 1
    hashes = _hash_ngrams(terms[start:end])
    is_copied = ~_search_ngrams((original,), hashes)
    if is_copied.any():
        is_copied &= _search_ngrams(tuple(rivals), hashes)
    indices = np.flatnonzero(is_copied).tolist()
    return len({index + offset for index in indices for offset in range(COPIED_NGRAM_LENGTH)})


def contains_ngram(texts: tuple[str, ...], ngram: Sequence[str]) -> bool:
    """Return whether any of `texts` contains `ngram`, which has `COPIED_NGRAM_LENGTH` folded terms."""
    return bool(_search_ngrams(texts, _hash_ngrams(ngram)).any())


def _hash_ngrams(terms: Sequence[str]) -> NDArray[np.int64]:
    """Return a 64-bit hash of each n-gram, which takes a twentieth of the memory of a tuple in a set."""
    return np.fromiter(map(hash, get_ngrams(terms, COPIED_NGRAM_LENGTH)), np.int64)


@lru_cache(maxsize=256)
def _hash_text_ngrams(text: str) -> NDArray[np.int64]:
    return _hash_ngrams(extract_folded_terms(text))


@lru_cache(maxsize=4)
def _index_ngrams(texts: tuple[str, ...]) -> NDArray[np.int64]:
    return np.sort(np.concatenate([np.empty(0, np.int64), *map(_hash_text_ngrams, texts)]))


def _search_ngrams(texts: tuple[str, ...], hashes: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Return, for each of `hashes`, whether any of `texts` contains that n-gram."""
    index = _index_ngrams(texts)
    return index.searchsorted(hashes, "right") > index.searchsorted(hashes, "left")


def create_detector(resources: DetectorResources) -> Detector:
    return lambda query, original, text, rivals: copied_rival(original, text, rivals)
