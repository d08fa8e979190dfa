"""Base classes of transformer rankers: token embeddings, and scoring of jointly encoded (query, text) pairs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

from tokenizers import Tokenizer
from torch import Tensor

from rankbench.api import Gradient
from rankbench.inference.batching import Forward, create_batched_forward
from rankbench.inference.embedding_gradient import compute_embedding_gradient
from rankbench.inference.encoding import PairEncoder, pad_batch
from rankbench.inference.template_encoding import TemplateEncoder
from rankbench.resources.vectors import Floats


class TokenEmbeddingMixin:
    """Exposes a transformer's vocabulary and its input embeddings, both indexed by token id."""

    _model: Any
    _tokenizer: Tokenizer

    @cached_property
    def tokens(self) -> list[str]:
        return [self._tokenizer.id_to_token(index) or "" for index in range(len(self.embeddings))]

    @cached_property
    def embeddings(self) -> Floats:
        table: Floats = self._model.get_input_embeddings().weight.cpu().numpy()
        return table

    def word_vector(self, word: str) -> Floats:
        """Return the mean input embedding of the tokens of `word`."""
        vector: Floats = self.embeddings[self._tokenizer.encode(word, add_special_tokens=False).ids].mean(0)
        return vector


class PairRanker(TokenEmbeddingMixin, ABC):
    def __init__(self, model: Any, pair_encoder: PairEncoder | TemplateEncoder, device: str) -> None:
        self._model, self._pair_encoder, self._tokenizer = model, pair_encoder, pair_encoder.tokenizer
        self._forward = create_batched_forward(model, device, lambda replica: self._create_forward(replica, device))

    def score(self, query: str, texts: Sequence[str]) -> list[float]:
        return self._forward([self._pair_encoder.encode(query, text) for text in texts])

    def gradient(self, query: str, text: str, offsets: Floats | None = None) -> Gradient:
        pair = self._pair_encoder.encode(query, text)
        compute_score = partial(self._compute_scores, self._model, pad_batch([pair], self._model))
        table, rows = self._model.get_input_embeddings().weight, list(range(len(pair.ids))[pair.text_slice])
        score, vectors = compute_embedding_gradient(compute_score, table, rows, offsets)
        return Gradient(score, pair.ids[pair.text_slice], pair.spans, vectors)

    def window(self, query: str, text: str) -> int:
        return self._pair_encoder.encode(query, text).get_window(text)

    @abstractmethod
    def _compute_scores(self, model: Any, batch: dict[str, Tensor]) -> Tensor:
        """Return the scores of a padded `batch`, computed by transformers."""

    def _create_forward(self, model: Any, device: str) -> Forward[float]:
        return lambda inputs: self._compute_scores(model, pad_batch(inputs, model)).tolist()
