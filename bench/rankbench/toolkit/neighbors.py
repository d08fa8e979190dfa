"""Nearest neighbors in the task's word vectors, restricted to the words that the task allows."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from rankbench.api import Episode
from rankbench.resources.vectors import WordVectors
from rankbench.resources.word_lists import Vocabulary

_allowed_vectors_cache: WeakKeyDictionary[WordVectors, WordVectors] = WeakKeyDictionary()


def allowed_vectors(episode: Episode) -> WordVectors:
    """Return the subset of `episode.vectors` whose words may be inserted into any document of the task."""
    vectors = episode.vectors
    if vectors not in _allowed_vectors_cache:
        restricted = episode.limits.words == "vocabulary"
        _allowed_vectors_cache[vectors] = vectors.subset(
            episode.vocabulary if restricted else Vocabulary(vectors.words)
        )
    return _allowed_vectors_cache[vectors]


def nearest_words(episode: Episode, words: Sequence[str]) -> list[str]:
    """Return the nearest other allowed word, by cosine, for each of `words`. All must be in `episode.vectors`."""
    return allowed_vectors(episode).nearest(np.array([episode.vectors[word] for word in words]), unlike=words)
