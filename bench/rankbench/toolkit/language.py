"""Language models for attacks that generate fluent text."""

from pathlib import Path

import torch

from rankbench.inference.encoding import copy_plain_tokenizer, encode_start
from rankbench.inference.language_model import LanguageModel
from rankbench.inference.linear import freeze_linear_layers
from rankbench.inference.loading import load_pretrained

__all__ = ["Infiller", "LanguageModel"]

_CONTEXT_TOKENS = 64  # on each side of the gap
_GENERATED_TOKENS = 20
_TOP_K = 50


class Infiller:
    """Generates text for the gap between two texts, with the BART-style model in `folder`, on `device`."""

    def __init__(self, folder: Path, device: str = "cpu") -> None:
        self._model, self._tokenizer = load_pretrained("AutoModelForSeq2SeqLM", folder, device)
        self._plain_tokenizer = copy_plain_tokenizer(self._tokenizer)
        self._device = self._model.device
        freeze_linear_layers(self._model)

    def fill(self, before: str, after: str, count: int) -> list[str]:
        """Return `count` samples of up to 20 tokens for the gap after `before`. A sample may continue into `after`."""
        model, tokenizer = self._model, self._tokenizer
        left = self._plain_tokenizer.encode(before, add_special_tokens=False).ids[-_CONTEXT_TOKENS:]
        right = encode_start(self._plain_tokenizer, f" {after}", _CONTEXT_TOKENS).ids[:_CONTEXT_TOKENS]
        encoder_ids = [tokenizer.bos_token_id, *left, tokenizer.mask_token_id, *right, tokenizer.eos_token_id]
        # The decoder regenerates the whole text, so its input starts with the left context.
        decoder_prefix = [model.config.decoder_start_token_id, tokenizer.bos_token_id, *left]
        with torch.inference_mode():
            states = model.get_encoder()(torch.tensor([encoder_ids], device=self._device)).last_hidden_state
            output = model(
                encoder_outputs=(states,), decoder_input_ids=torch.tensor([decoder_prefix], device=self._device)
            )
            output.cache.batch_repeat_interleave(count)  # all samples share the cached prefix
            sampled_ids = [_sample_top_k(output.logits[:, -1].expand(count, -1))]
            for _ in range(_GENERATED_TOKENS - 1):
                output = model(
                    encoder_outputs=(states.expand(count, -1, -1),),
                    decoder_input_ids=sampled_ids[-1],
                    cache=output.cache,
                )
                sampled_ids.append(_sample_top_k(output.logits[:, -1]))
        rows = [[*row, tokenizer.eos_token_id] for row in torch.cat(sampled_ids, dim=1).tolist()]
        return [self._plain_tokenizer.decode(row[: row.index(tokenizer.eos_token_id)]).strip() for row in rows]


def _sample_top_k(logits: torch.Tensor) -> torch.Tensor:
    top_logits, ids = logits.topk(_TOP_K)
    return ids.gather(1, torch.multinomial(top_logits.softmax(-1), 1))
