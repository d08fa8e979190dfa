"""BM25: its parameters, formula and text analysis, which first-stage retrieval shares, and a ranker of any text."""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property, lru_cache
from unicodedata import normalize

import numpy as np
import Stemmer
from numpy.typing import NDArray

from rankbench.text.lexical import STOPWORDS_EN, needs_segmentation, segment_terms
from rankbench.text.tokens import terms

K1, B = 0.9, 0.4  # Anserini's defaults

Tokenizer = Callable[[str], list[str]]

_BM25S_TOKEN = re.compile(r"\w\w+")


def compute_term_score[Value: (float, NDArray[np.float64])](
    term_frequency: Value, relative_length: Value, document_frequency: int, document_count: int
) -> Value:
    """Return one query term's score by Lucene's formula. `relative_length` is the length over the mean length."""
    idf = math.log(1 + (document_count - document_frequency + 0.5) / (document_frequency + 0.5))
    return idf * term_frequency / (term_frequency + K1 * (1 - B + B * relative_length))


@lru_cache(maxsize=100_000)
def stem_token(token: str) -> str | None:
    """Return the Porter stem of `token`, or None for a stopword."""
    if token in STOPWORDS_EN:
        return None
    return str(Stemmer.Stemmer("porter", 0).stemWord(token))  # a stemmer must not be shared between threads


def extract_stems(text: str, tokenize: Tokenizer) -> list[str]:
    return [stem for stem in map(stem_token, tokenize(text)) if stem is not None]


def select_retrieval_tokenizer(queries: Collection[str]) -> Tokenizer:
    """Return the tokenizer for first-stage retrieval. It segments or composes text only if a query requires it.

    It has the token pattern of bm25s, which drops one-character words. The `Bm25` ranker keeps them.
    """
    if any(map(needs_segmentation, queries)):
        return segment_terms
    if any(normalize("NFC", query) != normalize("NFD", query) for query in queries):
        return lambda text: _BM25S_TOKEN.findall(normalize("NFC", text).lower())
    return lambda text: _BM25S_TOKEN.findall(text.lower())


class _Scorer:
    """Scores texts with the document frequencies and mean length of `collection` under one tokenizer."""

    def __init__(self, collection: Sequence[str], tokenize: Tokenizer) -> None:
        self._tokenize: Tokenizer = lambda text: tokenize(normalize("NFC", text))
        self._document_frequencies: Counter[str] = Counter()
        self._document_count, total_length = len(collection), 0
        for text in collection:
            stems = extract_stems(text, self._tokenize)
            self._document_frequencies.update(set(stems))
            total_length += len(stems)
        self._mean_length = total_length / self._document_count if total_length else 1.0

    def score(self, query: str, texts: Sequence[str]) -> list[float]:
        query_stems = extract_stems(query, self._tokenize)
        return [self._score_text(query_stems, text) for text in texts]

    def _score_text(self, query_stems: list[str], text: str) -> float:
        counts = Counter(extract_stems(text, self._tokenize))
        relative_length = counts.total() / self._mean_length
        return math.fsum(
            compute_term_score(counts[stem], relative_length, self._document_frequencies[stem], self._document_count)
            for stem in query_stems
        )


class Bm25:
    """A ranker with the statistics of a fixed `collection`. Unlike an index, it can score an attack's new texts."""

    def __init__(self, collection: Iterable[str]) -> None:
        self._collection = list(collection)
        self._word_scorer = _Scorer(self._collection, terms)

    @cached_property
    def _segment_scorer(self) -> _Scorer:
        return _Scorer(self._collection, segment_terms)

    def score(self, query: str, texts: Sequence[str]) -> list[float]:
        return (self._segment_scorer if needs_segmentation(query) else self._word_scorer).score(query, texts)
