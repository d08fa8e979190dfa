"""Sentence boundary detection."""

from bisect import bisect_left

import sentencex

from rankbench.text.tokens import Document


def find_sentence_starts(text: str) -> list[int]:
    """Return the character offset of each sentence. The first is 0."""
    offsets = {sentence["start_index"] for sentence in sentencex.get_sentence_boundaries("en", text)}
    return sorted(offsets | {0})


def boundaries(document: Document) -> list[int]:
    """Return the index of the first token of each sentence of `document`, followed by `len(document.tokens)`."""
    starts = [start for start, _ in document.spans]
    return sorted({bisect_left(starts, offset) for offset in find_sentence_starts(document.text)} | {len(starts)})
