"""Encoding of texts and (query, text) pairs as model inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from tokenizers import Encoding, Tokenizer
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from rankbench.inference.pair_format import PairFormat


@dataclass(frozen=True)
class EncodedSequence:
    ids: list[int]
    type_ids: list[int]


@dataclass(frozen=True)
class EncodedPair(EncodedSequence):
    """A query and a text in one sequence, truncated to the model's maximum length."""

    text_slice: slice  # selects the text's tokens in `ids`
    spans: list[tuple[int, int]]  # the character span of each of those tokens
    is_truncated: bool

    def get_window(self, text: str) -> int:
        """Return the number of leading characters of `text` that the model reads."""
        return (self.spans[-1][1] if self.spans else 0) if self.is_truncated else len(text)


def copy_plain_tokenizer(tokenizer: Any) -> Tokenizer:
    """Return a copy of a transformers tokenizer's backend that encodes control tokens such as `[SEP]` as text."""
    backend: Tokenizer = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    backend.no_truncation()
    backend.no_padding()
    backend.encode_special_tokens = True
    return backend


def encode_start(tokenizer: Tokenizer, text: str, token_count: int) -> Encoding:
    """Encode a prefix of `text` that has more than `token_count` tokens, or all of `text` if it is shorter."""
    character_count = 8 * token_count
    while True:
        end = text.find(" ", character_count)
        encoding: Encoding = tokenizer.encode(text if end < 0 else text[:end], add_special_tokens=False)
        if end < 0 or len(encoding) > token_count:
            return encoding
        character_count = 4 * end + 1


def get_context_length(model: Any, tokenizer: Any) -> int:
    """Return the maximum number of input tokens of `model`."""
    positions = count_positions(model) or getattr(model.config, "max_position_embeddings", 512)
    return int(min(positions, tokenizer.model_max_length))


def count_positions(model: Any) -> int | None:
    """Return the number of usable rows in a BERT-style table of position embeddings, or None without one."""
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    if not isinstance(table, torch.nn.Embedding):
        return None
    reserved = 0 if table.padding_idx is None else table.padding_idx + 1  # RoBERTa starts after its padding id
    return int(getattr(model.config, "max_position_embeddings", table.num_embeddings)) - reserved


def truncate_pair(query_length: int, text_length: int, capacity: int) -> tuple[int, int]:
    """Return how many tokens of the query and of the text fit `capacity`, by the tokenizers rule "longest_first"."""
    if query_length + text_length <= capacity:
        return query_length, text_length
    shorter = min(query_length, text_length, capacity // 2)
    return (capacity - shorter, shorter) if query_length > text_length else (shorter, capacity - shorter)


def select_spans(offsets: Sequence[tuple[int, int]], start: int, end: int) -> dict[int, tuple[int, int]]:
    """Map the index of each token in the character range [start, end) to its span relative to `start`."""
    return {
        index: (max(first, start) - start, min(last, end) - start)
        for index, (first, last) in enumerate(offsets)
        if last > start and (first < end or first == last == end)
    }


class PairEncoder:
    """Encodes (query, text) as a sentence pair, truncating the longer sequence first."""

    def __init__(self, tokenizer: Any, pair_format: PairFormat) -> None:
        self.tokenizer = copy_plain_tokenizer(tokenizer)
        self._max_length = pair_format.max_length
        self._query_prefix, self._document_prefix = pair_format.query_prefix, pair_format.document_prefix
        self._unknown_id = tokenizer.unk_token_id
        self._control_ids = set(tokenizer.all_special_ids) - {self._unknown_id}
        self._get_query_ids = lru_cache(maxsize=256)(self._encode_query)
        # A sample pair shows the special tokens before, between and after the two sequences.
        sample = self.tokenizer.encode("a", "a")
        content = [index for index, special in enumerate(sample.special_tokens_mask) if not special]
        query, text = content[: len(content) // 2], content[len(content) // 2 :]
        type_ids = sample.type_ids if "token_type_ids" in tokenizer.model_input_names else [0] * len(sample)
        parts = slice(query[0]), slice(query[-1] + 1, text[0]), slice(text[-1] + 1, None)
        self._start, self._separator, self._end = (EncodedSequence(sample.ids[part], type_ids[part]) for part in parts)
        self._query_type, self._text_type = type_ids[query[0]], type_ids[text[0]]
        self._capacity = self._max_length - (len(sample) - len(content))

    def encode(self, query: str, text: str) -> EncodedPair:
        query_ids = self._get_query_ids(query)
        text = self._document_prefix + text
        encoding = encode_start(self.tokenizer, text, max(self._capacity - len(query_ids), len(query_ids)))
        query_length, text_length = truncate_pair(len(query_ids), len(encoding), self._capacity)
        prefix_ids = self._start.ids + query_ids[:query_length] + self._separator.ids
        prefix_types = self._start.type_ids + [self._query_type] * query_length + self._separator.type_ids
        spans = encoding.offsets[:text_length]
        if self._document_prefix:
            spans = list(select_spans(spans, len(self._document_prefix), len(text)).values())
        return EncodedPair(
            ids=prefix_ids + self._replace_control_ids(encoding.ids[:text_length]) + self._end.ids,
            type_ids=prefix_types + [self._text_type] * text_length + self._end.type_ids,
            text_slice=slice(len(prefix_ids) + text_length - len(spans), len(prefix_ids) + text_length),
            spans=spans,
            is_truncated=len(encoding) > text_length,
        )

    def _encode_query(self, query: str) -> list[int]:
        encoding = self.tokenizer.encode(self._query_prefix + query, add_special_tokens=False)
        return self._replace_control_ids(encoding.ids)

    def _replace_control_ids(self, ids: list[int]) -> list[int]:
        """Replace control tokens with the unknown token: SentencePiece also has `<s>` as an ordinary piece."""
        if self._control_ids.isdisjoint(ids):
            return ids
        return [self._unknown_id if token in self._control_ids else token for token in ids]


def pad_batch(inputs: Sequence[EncodedSequence], model: Any) -> dict[str, Tensor]:
    """Return `inputs` as the padded keyword arguments of a transformers model."""
    config = model.config
    columns = {
        "input_ids": ([sequence.ids for sequence in inputs], config.pad_token_id or 0),
        "attention_mask": ([[1] * len(sequence.ids) for sequence in inputs], 0),
    }
    if getattr(config, "type_vocab_size", 0) > 1:
        columns["token_type_ids"] = ([sequence.type_ids for sequence in inputs], 0)
    return {
        name: pad_sequence([torch.tensor(row) for row in rows], True, padding_value).to(model.device)
        for name, (rows, padding_value) in columns.items()
    }
