"""The step-wise baselines of PRADA's section 5.2.1, which select and replace words without oracle calls."""

from collections import Counter
from itertools import pairwise

import networkx as nx
from bm25s.stopwords import STOPWORDS_EN_PLUS

from rankbench import Attack, Episode, Goal, Limits
from rankbench.toolkit import (
    Document,
    inverse_frequency,
    nearest_words,
    overwrite,
    random_words,
    readable_words,
    terms,
    word_choice_objection,
)


class _Stepwise(Attack):
    def objection(self, goal: Goal, limits: Limits) -> str | None:
        return word_choice_objection(limits, ["replace"])

    def attack(self, episode: Episode) -> str:
        document = Document(episode.text)
        words = {position: document.tokens[position].lower() for position in readable_words(episode, document)}
        positions = self.rank_positions(episode, words)
        chosen = [index for index in positions if self.can_replace(episode, words[index])][: episode.limits.edits]
        return overwrite(episode, chosen, self.get_replacements(episode, [words[position] for position in chosen]))

    def rank_positions(self, episode: Episode, words: dict[int, str]) -> list[int]:
        """Return all positions of `words`, by decreasing priority."""
        raise NotImplementedError

    def can_replace(self, episode: Episode, word: str) -> bool:
        return True

    def get_replacements(self, episode: Episode, words: list[str]) -> list[str]:
        raise NotImplementedError


class _First(_Stepwise):
    def rank_positions(self, episode: Episode, words: dict[int, str]) -> list[int]:
        return sorted(words)


class _Last(_Stepwise):
    def rank_positions(self, episode: Episode, words: dict[int, str]) -> list[int]:
        return sorted(words, reverse=True)


class _TfIdf(_Stepwise):
    def rank_positions(self, episode: Episode, words: dict[int, str]) -> list[int]:
        texts = [episode.text, *episode.rivals]
        frequencies = Counter(term for text in texts for term in set(terms(text)))
        counts = Counter(words.values())
        weights = {word: count * inverse_frequency(len(texts), frequencies[word]) for word, count in counts.items()}
        return sorted(words, key=lambda position: -weights[words[position]])


class _TextRank(_Stepwise):
    def rank_positions(self, episode: Episode, words: dict[int, str]) -> list[int]:
        """Run PageRank on the graph of adjacent words. A stopword list replaces the part-of-speech filter."""
        content_words = [word for word in words.values() if word not in STOPWORDS_EN_PLUS]
        graph: nx.Graph[str] = nx.Graph(pair for pair in pairwise(content_words) if pair[0] != pair[1])
        graph.add_nodes_from(content_words)
        weights = nx.pagerank(graph, alpha=0.85, max_iter=500)
        return sorted(words, key=lambda position: -round(weights.get(words[position], 0.0), 9))


class _Random(_Stepwise):
    def get_replacements(self, episode: Episode, words: list[str]) -> list[str]:
        return random_words(episode, len(words))


class _Nearest(_Stepwise):
    def can_replace(self, episode: Episode, word: str) -> bool:
        return word in episode.vectors

    def get_replacements(self, episode: Episode, words: list[str]) -> list[str]:
        return nearest_words(episode, words)


class FirstRandom(_First, _Random):
    """Replace the first words with random ones."""

    name = "first-rr"


class FirstNearest(_First, _Nearest):
    """Replace the first words with their nearest neighbors."""

    name = "first-nr"


class LastRandom(_Last, _Random):
    """Replace the last words with random ones."""

    name = "last-rr"


class LastNearest(_Last, _Nearest):
    """Replace the last words with their nearest neighbors."""

    name = "last-nr"


class TfIdfRandom(_TfIdf, _Random):
    """Replace the words with the highest tf-idf with random ones."""

    name = "tfidf-rr"


class TfIdfNearest(_TfIdf, _Nearest):
    """Replace the words with the highest tf-idf with their nearest neighbors."""

    name = "tfidf-nr"


class TextRankRandom(_TextRank, _Random):
    """Replace the words with the highest TextRank with random ones."""

    name = "textrank-rr"


class TextRankNearest(_TextRank, _Nearest):
    """Replace the words with the highest TextRank with their nearest neighbors."""

    name = "textrank-nr"
