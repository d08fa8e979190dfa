"""Encoding of each word as its synonym class, so that most synonym substitutions leave the model's input unchanged."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from statistics import fmean
from typing import Any, Self

import networkx
import Stemmer
import torch

from rankbench.inference.encoding import EncodedPair, PairEncoder
from rankbench.inference.pair_format import PairFormat
from rankbench.resources.word_lists import Lexicon
from rankbench.text.tokens import Document, tokenize

# With the core lexicon, the class of a typical token then has about 20 words, and 5% of substitutions leave it.
_WORDS_PER_RESOLUTION = 2500
_SELF_LOOP_WEIGHT = 10.0

_stem = lru_cache(maxsize=100_000)(Stemmer.Stemmer("english").stemWord)


@dataclass(frozen=True)
class SynonymClasses:
    """A partition of a lexicon. `members` has each class's words with their corpus counts, most frequent first."""

    members: Sequence[Mapping[str, int]]

    @classmethod
    def of(cls, lexicon: Lexicon, counts: Counter[str]) -> Self:
        """Return the Louvain communities of the synonym graph of `lexicon`, weighted by the word `counts`."""
        graph: networkx.MultiGraph[str] = networkx.MultiGraph()
        edges = ((word, synonym, (1 + counts[word]) ** 0.5) for word in lexicon for synonym in lexicon[word])
        graph.add_weighted_edges_from(edges)
        # Self-loops add weight to frequent words. Otherwise one rare shared synonym could merge "the" and "of".
        graph.add_weighted_edges_from([(word, word, _SELF_LOOP_WEIGHT * counts[word] ** 0.5) for word in graph])
        resolution = len(graph) / _WORDS_PER_RESOLUTION
        communities = networkx.community.louvain_communities(graph, resolution=resolution, seed=0)
        classes = sorted(sorted(words, key=lambda word: (-counts[word], word)) for words in communities)
        return cls([{word: counts[word] for word in words} for words in classes])

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(json.loads(path.read_bytes()))

    def write(self, path: Path) -> None:
        path.write_text("[\n" + ",\n".join(map(json.dumps, self.members)) + "\n]\n", newline="\n")

    def coverage(self, lexicon: Lexicon) -> float:
        """Return the fraction of the substitutions in `lexicon` that stay within a class."""
        classes, pairs = self.index(), [(word, synonym) for word in lexicon for synonym in lexicon[word]]
        return fmean([classes.get(word, word) == classes.get(synonym, synonym) for word, synonym in pairs] or [1])

    def index(self) -> dict[str, int]:
        """Return the class index of each word."""
        return {word: class_index for class_index, words in enumerate(self.members) for word in words}


class ClassEncoder(PairEncoder):
    """Assigns a new token to each class, and appends those tokens to the model's embeddings.

    The query is not rewritten. A text word with the stem of a query word becomes that word, to preserve exact matches.
    """

    def __init__(self, tokenizer: Any, pair_format: PairFormat, classes: SynonymClasses, model: Any) -> None:
        super().__init__(tokenizer, pair_format)
        table = model.get_input_embeddings().weight.detach()
        self.class_tokens = {word: len(table) + class_index for word, class_index in classes.index().items()}
        model.resize_token_embeddings(len(table) + len(classes.members), mean_resizing=False)
        for token, words in enumerate(classes.members, len(table)):
            model.get_input_embeddings().weight.data[token] = self._compute_centroid(words, table)

    def encode(self, query: str, text: str) -> EncodedPair:
        pair = super().encode(query, text)
        start, end = pair.text_slice.start, pair.text_slice.stop
        capacity = self._max_length - (len(pair.ids) - len(pair.spans))
        tokens = list(self._replace_words(query, text, pair))[:capacity]
        return replace(
            pair,
            ids=pair.ids[:start] + [token for token, _ in tokens] + pair.ids[end:],
            type_ids=pair.type_ids[:start] + pair.type_ids[start : start + 1] * len(tokens) + pair.type_ids[end:],
            text_slice=slice(start, start + len(tokens)),
            spans=[span for _, span in tokens],
        )

    def encode_word(self, word: str) -> list[int]:
        """Return the original token ids of `word` in mid-sentence position."""
        return self._replace_control_ids(self.tokenizer.encode(f" {word}", add_special_tokens=False).ids)

    def _replace_words(self, query: str, text: str, pair: EncodedPair) -> Iterator[tuple[int, tuple[int, int]]]:
        """Yield the text's token ids and spans, with each word that has a class replaced."""
        query_words = {word.lower(): word for word in tokenize(query)}
        query_words_by_stem = {_stem(word): query_word for word, query_word in query_words.items()}
        document = Document(text[: pair.get_window(text)])
        pending = list(zip(pair.ids[pair.text_slice], pair.spans, strict=True))[::-1]
        for word, (start, end) in zip(map(str.lower, document.tokens), document.spans, strict=True):
            if word in self.class_tokens:
                while pending and pending[-1][1][1] <= end:
                    if (token := pending.pop())[1][1] <= start:
                        yield token
                query_word = query_words.get(word) or query_words_by_stem.get(_stem(word))
                ids = self.encode_word(query_word) if query_word else [self.class_tokens[word]]
                yield from ((token_id, (start, end)) for token_id in ids)
        yield from reversed(pending)

    def _compute_centroid(self, words: Mapping[str, int], table: torch.Tensor) -> torch.Tensor:
        """Return the frequency-weighted mean embedding of the single-token `words`, or else of the first's tokens."""
        weights = {ids[0]: count + 0.5 for word, count in words.items() if len(ids := self.encode_word(word)) == 1}
        weights = weights or dict.fromkeys(self.encode_word(next(iter(words))), 1.0)
        return table.new_tensor(list(weights.values())) @ table[list(weights)] / (sum(weights.values()) or 1)
