"""The preprocessing of sentence-transformers, made thread-safe, with control tokens as text and with token spans.

Texts are preprocessed one at a time, so that their features do not depend on a batch.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from os.path import commonprefix
from typing import Any

import torch
from sentence_transformers.base.modules import Transformer
from tokenizers import Tokenizer
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedTokenizerBase
from transformers.tokenization_utils_base import LARGE_INTEGER

from rankbench.inference.control_tokens import ControlTokenEscaper, unescape_spans
from rankbench.inference.encoding import count_positions, select_spans
from rankbench.inference.pipeline import get_input_module

type Features = dict[str, Any]


@dataclass(frozen=True)
class _Tokenization:
    """One call of a tokenizer: its one or two input strings, after prompts and templates, and its output."""

    sources: Sequence[str]
    ids: list[int]
    encoding: Any


class TokenizerAdapter:
    """Makes the tokenizer of an input module treat control tokens in a query or document as text."""

    def __init__(self, tokenizer: Any) -> None:
        self.lock = threading.Lock()  # a tokenizer changes its own settings on each call
        self.calls: list[_Tokenization] = []
        self._tokenizer = tokenizer
        self._escaper: ControlTokenEscaper | None = None
        if isinstance(tokenizer, Tokenizer):
            self._escaper = ControlTokenEscaper(tokenizer, None)
        elif isinstance(tokenizer, PreTrainedTokenizerBase):
            if tokenizer.pad_token is None:  # the library requests padding even for a single text
                tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token or tokenizer.convert_ids_to_tokens(0)
            tokenizer.sanitize_control_tokens = not tokenizer.is_fast
            if tokenizer.is_fast:
                self._escaper = ControlTokenEscaper(tokenizer.backend_tokenizer, tokenizer.unk_token_id)
                self._encode: Any = tokenizer._encode_plus
                tokenizer._encode_plus = self._encode_and_record  # type: ignore[method-assign,assignment]

    def prepare_call(self, texts: Sequence[str], is_chat: bool) -> list[str]:
        """Return `texts` as the next call must receive them. The caller holds `lock`."""
        self.calls.clear()
        if self._escaper:
            return [self._escaper.escape_text(text) for text in texts]
        if isinstance(self._tokenizer, PreTrainedTokenizerBase) and not is_chat:
            tokens = self._tokenizer.all_special_tokens
            self._tokenizer.split_special_tokens = any(token in text for token in tokens for text in texts)
        return list(texts)

    def _encode_and_record(self, text: Any, **options: Any) -> Any:
        assert self._escaper
        output = self._encode(text=text, **options)
        if isinstance(text, list) and len(text) == 1:
            sources = [text[0]] if isinstance(text[0], str) else list(text[0])
            ids = self._escaper.get_ids(output.encodings[0], sources)
            rows = output["input_ids"]
            rows[0] = rows.new_tensor(ids) if torch.is_tensor(rows) else list(ids)
            self.calls.append(_Tokenization(sources, ids, output.encodings[0]))
        return output


class Preprocessor:
    """Preprocesses the texts of one task of a pipeline: its queries, its documents, or its pairs."""

    def __init__(
        self, pipeline: Any, task: str | None, prompt: str | None, prefix: str = "", other: Preprocessor | None = None
    ) -> None:
        """`prefix` goes before the text. `other` is an existing preprocessor of `pipeline`, if there is one."""
        self.module = get_input_module(pipeline, task)
        self.tokenizer = getattr(self.module, "tokenizer", None)
        self.prompt, self.prefix = prompt, prefix
        self.is_chat = "message" in getattr(self.module, "modality_config", ())
        self._task = task
        self._pipeline = pipeline
        self._position_count = count_positions(self.module.model) if isinstance(self.module, Transformer) else None
        is_shared = other is not None and other.tokenizer is self.tokenizer
        self._adapter: TokenizerAdapter = other._adapter if other and is_shared else TokenizerAdapter(self.tokenizer)
        self._get_text_start = lru_cache(maxsize=256)(self._find_text_start)
        # This fills the library's cache of prompt lengths, so a text's own tokenizer call is always the first one.
        self.preprocess_text(None if task else "a", "a")

    @property
    def max_length(self) -> int | None:
        """The number of tokens at which the input is truncated, or None if it is not."""
        settings = getattr(self.module, "processing_kwargs", {})
        names = ("chat_template", "text", "common") if self.is_chat else ("common", "text")  # by precedence
        lengths = [
            *(settings.get(name, {}).get("max_length") for name in names),
            getattr(self.module, f"{self._task}_length", None),
            getattr(self.module, "max_seq_length", None),
        ]
        length = next(filter(None, lengths), None)
        return int(length) if length and length < LARGE_INTEGER else None

    def preprocess_text(self, query: str | None, text: str) -> Features:
        """Return the features of `text`, paired with `query` unless that is None, as a batch of one."""
        return self._preprocess(query, text)[0]

    def locate_tokens(self, query: str | None, text: str) -> tuple[Features, list[int], list[tuple[int, int]]]:
        """Return the features, the indices of the tokens that come from `text`, and their character spans in it."""
        features, escaped, call = self._preprocess(query, text)
        sequence, start = self._get_text_start(query)
        if call is None:
            raise ValueError("The tokenizer reports no character offsets.")
        # A chat template may strip the text, or keep only its start.
        rendered = call.sources[sequence][start:]
        stripped_count = 0 if rendered.startswith(escaped) else len(escaped) - len(escaped.lstrip())
        length = len(commonprefix([rendered, escaped[stripped_count:]]))  # noqa: RUF071 (characters, not paths)
        spans = select_spans(call.encoding.offsets, start, start + length) if length else {}
        # The library overwrites the last tokens of a truncated chat with the end of the template.
        ids, sequences = features["input_ids"][0].tolist(), call.encoding.sequence_ids
        intact_count = next((row for row, token in enumerate(call.ids) if token != ids[row]), len(ids))
        rows = [row for row in spans if row < intact_count and sequences[row] == sequence]
        shifted = [(spans[row][0] + stripped_count, spans[row][1] + stripped_count) for row in rows]
        return features, rows, unescape_spans(escaped, shifted)

    def pad_features(self, batch: Sequence[Features]) -> Features:
        """Combine the features of single texts into a padded batch."""
        if len(batch) == 1:
            return dict(batch[0])
        tokenizer: Any = self.tokenizer
        return batch[0] | {
            name: pad_sequence(
                [features[name][0] for features in batch],
                batch_first=True,
                padding_value=tokenizer.pad_token_id if name == "input_ids" else 0,
                padding_side=tokenizer.padding_side,
            )
            for name, value in batch[0].items()
            if torch.is_tensor(value)
        }

    def _preprocess(self, query: str | None, text: str) -> tuple[Features, str, _Tokenization | None]:
        """Return the features, the escaped text, and the tokenizer's call if it was recorded."""
        with self._adapter.lock:
            escaped_query, escaped = self._adapter.prepare_call([query or "", text], self.is_chat)
            sample = self.prefix + escaped if query is None else (escaped_query, self.prefix + escaped)
            features = self._call_pipeline(sample)
            call = next(iter(self._adapter.calls), None)
        if getattr(getattr(self.module, "config", None), "type_vocab_size", None) == 1:
            features.pop("token_type_ids", None)  # a second type would raise an IndexError
        if "attention_mask" in features and not features["attention_mask"].numel():
            # A model rejects a sequence without tokens. In a batch, the library would fill it with padding.
            for name in features.keys() & {"input_ids", "attention_mask", "token_type_ids"}:
                features[name] = torch.zeros(1, 1, dtype=torch.long)
        return features, escaped, call

    def _call_pipeline(self, sample: str | tuple[str, str]) -> Features:
        """Fall back to the library's default truncation where the saved strategy would end in an error."""
        task_option = {"task": self._task} if self._task else {}
        preprocess = partial(self._pipeline.preprocess, [sample], prompt=self.prompt, **task_option)
        try:
            features = dict(preprocess())
            if self._position_count is None or features["input_ids"].shape[1] <= self._position_count:
                return features
        except Exception as error:  # tokenizers raises no subclass
            if not str(error).startswith("Truncation error"):
                raise
        self._adapter.calls.clear()
        max_length = min(filter(None, (self.max_length, self._position_count)))
        truncation = {"truncation": "longest_first", "max_length": max_length}
        return dict(preprocess(processing_kwargs={"text": truncation}))

    def _find_text_start(self, query: str | None) -> tuple[int, int]:
        """Return the index of the tokenizer's input string that contains the text, and the text's offset in it."""
        first, second = (self._preprocess(query, text)[2] for text in "01")
        if first is None or second is None:
            return 0, 0
        return len(first.sources) - 1, len(commonprefix([first.sources[-1], second.sources[-1]]))  # noqa: RUF071
