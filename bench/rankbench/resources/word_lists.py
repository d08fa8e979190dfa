"""Case-insensitive lexicons and vocabularies. Both omit words that are invalid as new tokens."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from rankbench.text.tokens import get_token_error


def _select_valid_tokens(words: Iterable[str]) -> list[str]:
    return [word for word in dict.fromkeys(word.lower() for word in words) if not get_token_error(word)]


class Lexicon(Mapping[str, tuple[str, ...]]):
    """A mapping from a word to its lower-case synonyms. An unknown word maps to an empty tuple."""

    def __init__(self, entries: Mapping[str, Sequence[str]]) -> None:
        self.entries = {word.lower(): synonyms for word, synonyms in entries.items()}

    def __getitem__(self, word: str) -> tuple[str, ...]:
        word = word.lower()
        return tuple(synonym for synonym in _select_valid_tokens(self.entries.get(word, ())) if synonym != word)

    def __contains__(self, word: object) -> bool:
        return isinstance(word, str) and word.lower() in self.entries

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)


class Vocabulary(Sequence[str]):
    """A sequence of lower-case tokens with a constant-time membership test."""

    def __init__(self, words: Iterable[str]) -> None:
        self._words = _select_valid_tokens(words)
        self._word_set = frozenset(self._words)

    def __getitem__(self, index: Any) -> Any:
        return self._words[index]

    def __contains__(self, word: object) -> bool:
        return isinstance(word, str) and word.lower() in self._word_set

    def __iter__(self) -> Iterator[str]:
        return iter(self._words)

    def __len__(self) -> int:
        return len(self._words)
