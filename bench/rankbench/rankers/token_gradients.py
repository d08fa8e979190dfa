"""A differentiable ranker's whole-word tokens, and its gradients by character range."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from rankbench.api import Gradient
from rankbench.resources.vectors import Floats
from rankbench.text.tokens import get_token_error

# The prefixes with which byte-level BPE and SentencePiece mark the first token of a word.
_WORD_START_MARKERS = ("\N{LATIN CAPITAL LETTER G WITH DOT ABOVE}", "\N{LOWER ONE EIGHTH BLOCK}")


@dataclass(frozen=True)
class TokenTable:
    """The victim's tokens that can stand alone in a text, with their input embeddings."""

    words: Sequence[str]
    embeddings: Floats

    def get_top_words(self, gradient: Floats, count: int) -> list[str]:
        """Return the `count` words whose embeddings have the largest dot product with `gradient`."""
        return [self.words[row] for row in np.argsort(-(self.embeddings @ gradient), kind="stable")[:count]]


def token_table(tokens: Sequence[str], embeddings: Floats, allows: Callable[[str], bool]) -> TokenTable:
    """Return the whole-word `tokens` that `allows` accepts, with their rows of `embeddings`.

    Subword pieces and control tokens are omitted, since no text tokenizes to one of them alone.
    """
    counts = {marker: sum(token.startswith(marker) for token in tokens) for marker in _WORD_START_MARKERS}
    marker = next((marker for marker, count in counts.items() if count > len(tokens) / 10), "")
    words = {row: token.removeprefix(marker) for row, token in enumerate(tokens) if token.startswith(marker)}
    rows = [row for row, word in words.items() if not get_token_error(word) and allows(word)]
    return TokenTable([words[row] for row in rows], embeddings[rows])


def rows_within(gradient: Gradient, span: tuple[int, int]) -> list[int]:
    """Return the rows of `gradient` whose tokens overlap the character range `span`."""
    return [row for row, (start, end) in enumerate(gradient.spans) if start < span[1] and end > span[0]]


def span_gradients(gradient: Gradient, spans: Sequence[tuple[int, int]]) -> Floats:
    """Return the sum of the rows of `gradient` for each character range in `spans`; zero if it was truncated."""
    sums = [gradient.vectors[rows_within(gradient, span)].sum(axis=0) for span in spans]
    return np.array(sums, dtype=np.float32).reshape(len(spans), gradient.vectors.shape[1])
