"""Word vectors."""

import gzip
import hashlib
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rankbench.errors import RankbenchError
from rankbench.resources.lazy import locked_cached_property

type Floats = NDArray[np.float32]


def unit[Precision: (np.float32, np.float64)](vectors: NDArray[Precision]) -> NDArray[Precision]:
    """Return `vectors` scaled to length 1 along the last axis. A zero vector is unchanged."""
    lengths: NDArray[Precision] = np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-30)
    return vectors / lengths


class WordVectors:
    """Case-insensitive word embeddings. `matrix` has one row for each of `words`, and `rows` maps a word to its row."""

    def __init__(self, words: Sequence[str], matrix: Floats) -> None:
        self.words = words
        self.matrix = matrix
        self.rows = {word: row for row, word in enumerate(words)}

    def __contains__(self, word: str) -> bool:
        return word.lower() in self.rows

    def __getitem__(self, word: str) -> Floats:
        vector: Floats = self.matrix[self.rows[word.lower()]]
        return vector

    def or_zero(self, word: str) -> Floats:
        return self[word] if word in self else np.zeros(self.matrix.shape[1], dtype=np.float32)

    def subset(self, words: Iterable[str]) -> WordVectors:
        """Return the vectors of `words`, omitting unknown words."""
        selected_words = [word.lower() for word in words if word in self]
        return WordVectors(selected_words, self.matrix[[self.rows[word] for word in selected_words]])

    def nearest(self, points: Floats, unlike: Sequence[str] = ()) -> list[str]:
        """Return the word with the highest cosine to each of `points`, other than `unlike[i]` for point `i`."""
        nearest_words: list[str] = []
        for start in range(0, len(points), 64):  # batches bound the memory use
            cosines = points[start : start + 64].astype(np.float32) @ self._unit_vectors.T
            for index, word in enumerate(unlike[start : start + 64]):
                if word in self:
                    cosines[index, self.rows[word.lower()]] = -np.inf
            nearest_words += [self.words[row] for row in cosines.argmax(axis=1)]
        return nearest_words

    def neighbours(self, word: str, count: int) -> list[str]:
        """Return the `count` words with the highest cosine to `word`, starting with `word` itself."""
        return [self.words[row] for row in np.argsort(-(self._unit_vectors @ self[word]), kind="stable")[:count]]

    def synonyms(self, count: int, min_cosine: float) -> dict[str, list[str]]:
        """Map each word to its `count` nearest other words that have a cosine of at least `min_cosine`."""
        synonyms = {}
        for start in range(0, len(self.words), 512):  # batches bound the memory use
            for row, approximate_cosines in enumerate(
                self._unit_vectors[start : start + 512] @ self._unit_vectors.T, start
            ):
                candidates = np.flatnonzero(approximate_cosines >= min_cosine - 1e-4)
                candidates = candidates[candidates != row]
                # Float32 products differ between machines, so the final selection uses rounded float64 values.
                points = self.matrix[[row, *candidates]].astype(np.float64)
                cosines = (unit(points[1:]) @ unit(points[0])).round(10)
                order = np.argsort(-cosines, kind="stable")[:count]
                if words := [self.words[candidates[index]] for index in order if cosines[index] >= min_cosine]:
                    synonyms[self.words[row]] = words
        return synonyms

    @locked_cached_property
    def _unit_vectors(self) -> Floats:
        return unit(self.matrix)


def read_vectors(path: Path) -> WordVectors:
    """Read a gzipped file in GloVe's text format: each line has a word, followed by its components."""
    try:
        with gzip.open(path, "rt", encoding="utf-8") as file:
            words, numbers = zip(*(line.split(" ", 1) for line in file), strict=True)
        return WordVectors(words, np.loadtxt(numbers, dtype="<f4", ndmin=2))
    except (gzip.BadGzipFile, zlib.error, EOFError, ValueError) as error:
        raise RankbenchError(f"{path} is not a gzipped file of word vectors: {error}") from error


def hash_vector_file(path: Path) -> str:
    """Return a hash of the words and their float32 values, which is independent of number formatting."""
    vectors = read_vectors(path)
    values = vectors.matrix + 0.0  # converts -0.0 to 0.0
    return hashlib.sha256("\n".join(vectors.words).encode() + values.tobytes()).hexdigest()
