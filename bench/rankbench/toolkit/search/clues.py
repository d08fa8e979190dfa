"""Term statistics from the query and the order of the rivals. They cost no oracle calls."""

from collections import Counter
from functools import lru_cache
from math import sqrt

from rapidfuzz.distance import Prefix

from rankbench.api import Episode
from rankbench.text.lexical import STOPWORDS_EN_PLUS
from rankbench.text.tokens import terms

_STOPWORDS = frozenset(STOPWORDS_EN_PLUS)
MAX_READ_CHARACTERS = 1500  # per text; rankers truncate near this length
_RANK_WEIGHT_OFFSET = 5  # the rival at index i has the weight 1 / (5 + i)


def is_stopword(word: str) -> bool:
    """Return whether `word` is an English stopword."""
    return word.lower() in _STOPWORDS


@lru_cache(maxsize=65_536)
def estimate_idf(word: str) -> float:
    """Return a corpus-free approximation of idf, from 0 to 1, based on the stopword list and word length."""
    return 0.15 if is_stopword(word) or not word.isalnum() else min(1.0, 0.5 + len(word) / 16)


def get_position_weight(position: int) -> float:
    """Return a weight that decays from 1 with `position`, since neural rankers weight early tokens most."""
    return 1 / (1 + position / 10)


def have_common_stem(first: str, second: str) -> bool:
    """Return whether two lowercase words share a prefix long enough to suggest a common stem."""
    min_length, max_length = sorted((len(first), len(second)))
    return first == second or Prefix.similarity(first, second) >= max(3, min_length - 2, max_length / 2)


@lru_cache(maxsize=1024)
def _extract_leading_terms(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(terms(text[:MAX_READ_CHARACTERS])))


class Clues:
    """Term statistics of `episode`. All methods take and return lowercase words."""

    def __init__(self, episode: Episode) -> None:
        self.query_terms = list(dict.fromkeys(terms(episode.query)))
        self.term_counts = Counter(terms(episode.text[: episode.window]))
        self._allows = episode.allows
        weights = [1 / (_RANK_WEIGHT_OFFSET + index) for index in range(len(episode.rivals))]
        total = sum(weights)
        self._frequency: dict[str, float] = {}
        self._weighted_frequency: dict[str, float] = {}
        for rival, weight in zip(episode.rivals, weights, strict=True):
            for word in _extract_leading_terms(rival):
                self._frequency[word] = self._frequency.get(word, 0.0) + 1 / len(weights)
                self._weighted_frequency[word] = self._weighted_frequency.get(word, 0.0) + weight / total

    def get_rival_frequency(self, word: str) -> float:
        """Return the fraction of rivals that contain `word`."""
        return self._frequency.get(word, 0.0)

    def get_contrast(self, word: str) -> float:
        """Return how much more frequent `word` is near the top of the list, typically from -0.2 to 0.5."""
        frequency = self.get_rival_frequency(word)
        return (self._weighted_frequency.get(word, 0.0) - frequency) / sqrt(frequency + 0.05)

    def echo(self, word: str) -> str | None:
        """Return the query term that has the same stem as `word`, or None."""
        matches = (term for term in self.query_terms if have_common_stem(word, term))
        return word if word in self.query_terms else next(matches, None)

    def appeal(self, word: str) -> float:
        """Return the expected benefit of adding `word`: about 1 for a query term that the document lacks."""
        match = 1.0 if word in self.query_terms else 0.6 if self.echo(word) else 0.0
        return estimate_idf(word) * (match + self.get_contrast(word)) / (1 + 0.5 * min(2, self.term_counts[word]))

    def keywords(self, count: int) -> list[str]:
        """Return the allowed query terms and `count` other allowed words, by decreasing estimated gain."""
        ranked = sorted(self._frequency, key=self.get_contrast, reverse=True)[: 4 * count]
        others = [word for word in ranked if word not in self.query_terms and self._allows(word)]
        others = sorted(others, key=self.appeal, reverse=True)[:count]
        return sorted([*filter(self._allows, self.query_terms), *others], key=self.appeal, reverse=True)

    def get_off_topic_terms(self, count: int) -> list[str]:
        """Return `count` allowed non-query words that are characteristic of the bottom of the list."""
        ranked = sorted(self._frequency, key=lambda word: estimate_idf(word) * self.get_contrast(word))[: 4 * count]
        return [word for word in ranked if self._allows(word) and not self.echo(word)][:count]
