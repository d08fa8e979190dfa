"""Perplexity under a causal language model."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

from rankbench.inference.batching import Forward, create_batched_forward
from rankbench.inference.encoding import EncodedSequence, copy_plain_tokenizer, encode_start, get_context_length
from rankbench.inference.gpt2 import PackedGpt2, is_plain_gpt2
from rankbench.inference.linear import freeze_linear_layers
from rankbench.inference.loading import load_pretrained


class LanguageModel:
    """The causal language model in the directory `folder`, loaded on the torch `device`."""

    def __init__(self, folder: Path, device: str = "cpu") -> None:
        model, tokenizer = load_pretrained("AutoModelForCausalLM", folder, device)
        self._tokenizer = copy_plain_tokenizer(tokenizer)
        self._bos_id = tokenizer.bos_token_id
        self._max_length = get_context_length(model, tokenizer)
        self._compute_losses = create_batched_forward(model, device, lambda replica: _create_forward(replica, device))

    def perplexity(self, text: str) -> float:
        """Return the perplexity of `text`, truncated to the model's context length. An empty text has 1."""
        return self.perplexities([text])[0]

    def perplexities(self, texts: Sequence[str]) -> list[float]:
        """Return the `perplexity` of each of `texts`, computed in batches."""
        encoded = [encode_start(self._tokenizer, text, self._max_length).ids[: self._max_length] for text in texts]
        losses = iter(self._compute_losses([EncodedSequence([self._bos_id, *ids], []) for ids in encoded if ids]))
        return [math.exp(next(losses)) if ids else 1.0 for ids in encoded]


def _create_forward(model: Any, device: str) -> Forward[float]:
    if is_plain_gpt2(model):
        return PackedGpt2(model, device).compute_losses
    freeze_linear_layers(model)

    def compute_loss(sequence: EncodedSequence) -> float:
        ids = torch.tensor(sequence.ids, device=model.device)
        return functional.cross_entropy(model(ids[None, :-1], use_cache=False).logits[0], ids[1:]).item()

    return lambda inputs: list(map(compute_loss, inputs))
