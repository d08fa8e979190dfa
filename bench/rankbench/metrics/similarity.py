"""Semantic similarity between an edited text and its original: the cosine of their embeddings."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from statistics import fmean
from textwrap import wrap
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from rankbench.hashing import hash_text
from rankbench.resources.vectors import Floats, unit
from rankbench.text.edits import Edit, align_segments, align_sentences, compute_edits

MAX_EXACT_LENGTH = 40_000  # characters; the unchanged part of a longer text is estimated from sampled segments

_SEGMENT_LENGTH = 1000  # characters, which is about one window of the encoder
_MAX_SAMPLED_SEGMENTS = 24


class Encoder(Hashable, Protocol):
    def embed(self, texts: Sequence[str]) -> Floats:
        """Return a unit vector for each text."""


@lru_cache(maxsize=1024)
def _embed_original(encoder: Encoder, text: str) -> Floats:
    """Return the cached embedding of an original text. All entries on a task edit the same documents."""
    vector: Floats = encoder.embed([text])[0]
    return vector


class Similarity:
    """Similarity to one original document. Texts are embedded separately, so no value depends on a batch."""

    def __init__(self, encoder: Encoder, original: str, max_exact_length: float = MAX_EXACT_LENGTH) -> None:
        self._encoder, self._original, self._max_exact_length = encoder, original, max_exact_length
        self._cosines: dict[str, float] = {}  # by digest, because a text may have a megabyte

    def compute_for_document(self, text: str) -> float:
        if text == self._original:
            return 1.0
        if (key := hash_text(text)) not in self._cosines:
            if len(self._original) > self._max_exact_length:
                self._cosines[key] = self._estimate_cosine(self._original, text)
            else:
                vector = self._encoder.embed([text])[0]
                self._cosines[key] = float(vector @ _embed_original(self._encoder, self._original))
        return self._cosines[key]

    def compute_for_sentences(self, edits: Sequence[Edit]) -> float:
        """Return the mean cosine between each original sentence and that sentence after `edits`."""
        if not edits:
            return 1.0
        pairs = align_sentences(self._original, edits)
        changed = [(old, new) for old, new in pairs if old != new]
        cosines = [self._estimate_cosine(old, new) for old, new in changed if len(old) > self._max_exact_length]
        if short_texts := [text for old, new in changed if len(old) <= self._max_exact_length for text in (old, new)]:
            vectors = self._encoder.embed(short_texts)
            cosines += (vectors[::2] * vectors[1::2]).sum(axis=1).tolist()
        return fmean(cosines + [1.0] * (len(pairs) - len(cosines)))

    def _estimate_cosine(self, original: str, edited: str) -> float:
        """Estimate each embedding as a length-weighted sum over all changed segments and a sample of the others."""
        pairs = align_segments(original, compute_edits(original, edited), range(0, len(original), _SEGMENT_LENGTH))
        unchanged = [old for old, new in pairs if old == new]
        sample = unchanged[:: -(-len(unchanged) // _MAX_SAMPLED_SEGMENTS) or 1]
        scale = sum(map(len, unchanged)) / (sum(map(len, sample)) or 1)
        common = sum(scale * len(text) * _embed_original(self._encoder, text).astype(np.float64) for text in sample)
        changed = [pair for pair in pairs if pair[0] != pair[1]]
        if not changed:
            return 1.0
        old_sum, new_sum = (common + self._sum_vectors(texts) for texts in zip(*changed, strict=True))
        return float(unit(old_sum) @ unit(new_sum))

    def _sum_vectors(self, texts: Sequence[str]) -> NDArray[np.float64]:
        """Return the length-weighted sum of embeddings. Edited segments may be long, so they are split again."""
        segments = [segment for text in texts for segment in wrap(text, 3 * _SEGMENT_LENGTH // 2) or [""]]
        return np.asarray(np.array(list(map(len, segments))) @ self._encoder.embed(segments), np.float64)
