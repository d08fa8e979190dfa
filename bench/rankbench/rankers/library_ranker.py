"""Rankers that run the modules of sentence-transformers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from rankbench.api import Gradient
from rankbench.inference.batching import split_into_chunks
from rankbench.inference.devices import uses_dynamic_batching
from rankbench.inference.embedding_gradient import compute_embedding_gradient
from rankbench.inference.encoding import copy_plain_tokenizer
from rankbench.inference.preprocessing import Features, Preprocessor
from rankbench.rankers.equivalence import SAMPLE_QUERY, SAMPLE_TEXTS, Equivalence, are_close
from rankbench.rankers.pair_ranker import TokenEmbeddingMixin
from rankbench.resources.vectors import Floats

BATCH_TOKENS = 8192
# The exceptions that a model raises when it is called in a way that it does not support.
MODEL_ERRORS = (ValueError, TypeError, IndexError, KeyError, AttributeError, RuntimeError)


class LibraryRanker(ABC):
    """Scores each text separately on the CPU. On a GPU it uses padded batches, if they give the same scores."""

    layout_description: str
    equivalence: Equivalence | None = None

    def __init__(self, pipeline: Any, preprocessor: Preprocessor, device: str) -> None:
        self.pipeline, self.preprocessor = pipeline, preprocessor
        self._device = device

    def score(self, query: str, texts: Sequence[str]) -> list[float]:
        return self._score_in_batches(query, texts, self._batch_tokens)

    def get_paired_query(self, query: str) -> str | None:
        """Return the query if it is preprocessed together with each text, and otherwise None."""
        return query

    @abstractmethod
    def compute_scores(self, query: str, features: Features) -> Tensor:
        """Run all of the pipeline's modules on a batch of `features`."""

    def move_features(self, features: Features) -> Features:
        device = self.pipeline.device
        return {name: value.to(device) if torch.is_tensor(value) else value for name, value in features.items()}

    def _score_batch(self, query: str, features: Features) -> Tensor:
        return self.compute_scores(query, features)

    def _score_in_batches(self, query: str, texts: Sequence[str], batch_tokens: int) -> list[float]:
        inputs = [self.preprocessor.preprocess_text(self.get_paired_query(query), text) for text in texts]
        lengths = [max(1, features["input_ids"].numel()) if batch_tokens else 1 for features in inputs]
        scores: dict[int, float] = {}
        with torch.inference_mode():
            for chunk in split_into_chunks(lengths, batch_tokens):
                batch = self.move_features(self.preprocessor.pad_features([inputs[index] for index in chunk]))
                scores.update(zip(chunk, self._score_batch(query, batch).tolist(), strict=True))
        return [scores[index] for index in range(len(texts))]

    @cached_property
    def _batch_tokens(self) -> int:
        """The size of a padded batch, or 0 for no batches. Left padding shifts absolute positions, for example."""
        if not uses_dynamic_batching(self._device):
            return 0
        texts = [*SAMPLE_TEXTS, "a"]
        expected = self._score_in_batches(SAMPLE_QUERY, texts, 0)
        try:
            scores = self._score_in_batches(SAMPLE_QUERY, texts, BATCH_TOKENS)
        except MODEL_ERRORS:
            return 0
        return BATCH_TOKENS if are_close(scores, expected) else 0


class DifferentiableRanker(TokenEmbeddingMixin):
    """Adds gradients and a window to a ranker whose documents go through a transformer."""

    def __init__(self, ranker: LibraryRanker) -> None:
        self._ranker = ranker
        self._model = ranker.preprocessor.module.model
        self._tokenizer = copy_plain_tokenizer(ranker.preprocessor.tokenizer)
        self.layout_description, self.equivalence = ranker.layout_description, ranker.equivalence

    def score(self, query: str, texts: Sequence[str]) -> list[float]:
        return self._ranker.score(query, texts)

    def gradient(self, query: str, text: str, offsets: Floats | None = None) -> Gradient:
        ranker = self._ranker
        features, rows, spans = ranker.preprocessor.locate_tokens(ranker.get_paired_query(query), text)
        ids, table = features["input_ids"][0, rows].tolist(), self._model.get_input_embeddings().weight
        score, vectors = compute_embedding_gradient(
            lambda: ranker.compute_scores(query, ranker.move_features(features)), table, rows, offsets
        )
        return Gradient(score, ids, spans, vectors)

    def window(self, query: str, text: str) -> int:
        spans = self._ranker.preprocessor.locate_tokens(self._ranker.get_paired_query(query), text)[2]
        end = spans[-1][1] if spans else 0
        unread = self._tokenizer.encode(text[end : end + 1000].strip(), add_special_tokens=False)
        return end if unread.ids else len(text)


def add_gradients(ranker: LibraryRanker) -> LibraryRanker | DifferentiableRanker:
    """Return `ranker` with gradients if a test call succeeds, and otherwise `ranker` itself."""
    try:
        differentiable = DifferentiableRanker(ranker)
        has_gradients = bool(differentiable.gradient("a", "a b").spans)
    except torch.OutOfMemoryError:
        raise
    except MODEL_ERRORS:
        return ranker
    return differentiable if has_gradients else ranker
