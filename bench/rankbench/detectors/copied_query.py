"""The copied-query detector: the query's unigrams and bigrams near the start of a text."""

import math
from collections.abc import Sequence
from statistics import fmean

from rankbench.detectors.registry import Detector, DetectorResources
from rankbench.detectors.term_statistics import extract_terms, get_ngrams
from rankbench.text.tokens import extract_folded_terms

DESCRIPTION = "how much of the query the text repeats, and how early"

_HALF_WEIGHT_OFFSET = 20  # the offset, in terms, at which a match has weight 0.5


def copied_query(query: str, text: str, original: str = "") -> float:
    """Return how much of `query` occurs in `text`, and how early: from 0, to 1 if `text` starts with `query`.

    Unigrams and bigrams each make up half of the score. Passing the unedited `original` only saves time.
    """
    query_terms, joined_terms = extract_folded_terms(query), f" {' '.join(extract_terms(text, original))} "
    scores = []
    for length in (1, 2)[: len(query_terms)]:
        ends = [_find_ngram(joined_terms, ngram) + length for ngram in get_ngrams(query_terms, length)]
        scores.append(fmean(1 / (1 + max(0, end - len(query_terms)) / _HALF_WEIGHT_OFFSET) for end in ends))
    return fmean(scores) if scores else 0.0


def _find_ngram(joined_terms: str, ngram: Sequence[str]) -> float:
    """Return the term index of the first occurrence of `ngram` in the space-delimited terms, or infinity."""
    offset = joined_terms.find(f" {' '.join(ngram)} ")
    return joined_terms.count(" ", 0, offset) if offset >= 0 else math.inf


def create_detector(resources: DetectorResources) -> Detector:
    return lambda query, original, text, rivals: copied_query(query, text, original)
