"""A mean-pooled sentence encoder that reads a text of any length."""

import hashlib
import threading
from array import array
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from rankbench.concurrency import parallel_map
from rankbench.inference.batching import Forward, create_batched_forward
from rankbench.inference.bert import PackedBert, is_packable
from rankbench.inference.devices import uses_dynamic_batching
from rankbench.inference.encoding import EncodedSequence, copy_plain_tokenizer, pad_batch
from rankbench.inference.loading import load_pretrained
from rankbench.resources.vectors import Floats, unit

WINDOW_TOKENS = 256  # the published maximum length of all-MiniLM-L6-v2

_MAX_CACHED_WINDOWS = 16_384  # about 40 MB; a megabyte of English has 750 windows
_MIN_PARALLEL_WINDOWS = 64  # a text with this many new windows is embedded on all cores


class SentenceEncoder:
    def __init__(self, directory: Path, device: str = "cpu") -> None:
        model, tokenizer = load_pretrained("AutoModel", directory, device)
        self._tokenizer = copy_plain_tokenizer(tokenizer)
        self._cls_id, self._sep_id = self._tokenizer.encode("").ids
        self._forward = create_batched_forward(model, device, lambda replica: _create_forward(replica, device))
        self._uses_dynamic_batching = uses_dynamic_batching(device)
        self._cache: OrderedDict[bytes, Tensor] = OrderedDict()
        self._cache_lock = threading.Lock()

    def embed(self, texts: Sequence[str]) -> Floats:
        """Return a unit vector for each text: the mean hidden state of its tokens, over all of its windows."""
        windows_by_text = [self._split_windows(text) for text in texts]
        all_windows = [window for windows in windows_by_text for window in windows]
        full_sums = iter(self._sum_full_windows([window for window in all_windows if len(window.ids) == WINDOW_TOKENS]))
        short_sums = iter(self._forward([window for window in all_windows if len(window.ids) < WINDOW_TOKENS]))
        sums = iter([next(full_sums if len(window.ids) == WINDOW_TOKENS else short_sums) for window in all_windows])
        text_sums = [torch.stack([next(sums) for _ in windows]).sum(0) for windows in windows_by_text]
        return unit(torch.stack(text_sums).numpy())

    def _sum_full_windows(self, windows: Sequence[EncodedSequence]) -> list[Tensor]:
        """Return each window's sum of states. Windows that an edit did not change or shift come from an LRU cache."""
        keys = [hashlib.sha256(array("q", window.ids)).digest() for window in windows]
        with self._cache_lock:
            sums = {key: self._cache[key] for key in keys if key in self._cache}
        missing = {key: window for key, window in zip(keys, windows, strict=True) if key not in sums}
        sums.update(zip(missing, self._compute_sums(list(missing.values())), strict=True))
        with self._cache_lock:
            for key, value in sums.items():
                self._cache[key] = value
                self._cache.move_to_end(key)
            while len(self._cache) > _MAX_CACHED_WINDOWS:
                self._cache.popitem(last=False)
        return [sums[key] for key in keys]

    def _compute_sums(self, windows: list[EncodedSequence]) -> list[Tensor]:
        if windows and self._uses_dynamic_batching:
            return [row.clone() for row in self._forward(windows)]  # a cached view would retain its batch
        # On the CPU each window is its own batch, so that a cached sum is bitwise equal to a recomputed one.
        map_windows = parallel_map if len(windows) >= _MIN_PARALLEL_WINDOWS else map
        return list(map_windows(lambda window: self._forward([window])[0], windows))

    def _split_windows(self, text: str) -> list[EncodedSequence]:
        ids = self._tokenizer.encode(text, add_special_tokens=False).ids
        step = WINDOW_TOKENS - 2
        windows = [[self._cls_id, *ids[start : start + step], self._sep_id] for start in range(0, len(ids) or 1, step)]
        return [EncodedSequence(window, [0] * len(window)) for window in windows]


def _create_forward(model: Any, device: str) -> Forward[Tensor]:
    """Return a function that sums the last hidden states of each input."""
    if is_packable(model):
        compute_states = PackedBert(model, device).compute_all_states
        return lambda inputs: torch.stack([states.sum(0) for states in compute_states(inputs)]).cpu().unbind()

    def forward_padded(inputs: list[EncodedSequence]) -> list[Tensor]:
        batch = pad_batch(inputs, model)
        return list((model(**batch).last_hidden_state * batch["attention_mask"][..., None]).sum(1).cpu())

    return forward_padded
