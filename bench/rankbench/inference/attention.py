"""Attention over packed sequences, which are concatenated along the token axis."""

from itertools import accumulate, groupby

import torch
from torch import Tensor
from torch.nn import functional

from rankbench.inference.devices import uses_dynamic_batching


class Packing:
    """Attends to sequences of equal length in one batch, without padding. This is fastest on a CPU."""

    def __init__(self, lengths: list[int], device: torch.device) -> None:
        self.lengths = lengths
        self.starts = torch.tensor([0, *accumulate(lengths[:-1])], device=device)

    def attend(self, qkv: Tensor, head_count: int, *, causal: bool = False) -> Tensor:
        """Map `qkv` of shape [tokens, 3 * width] to the attention output of shape [tokens, width]."""
        shapes = [(len(list(group)), length) for length, group in groupby(self.lengths)]
        blocks = zip(qkv.split([count * length for count, length in shapes]), shapes, strict=True)
        outputs = [_compute_attention(block.view(*shape, -1), head_count, None, causal) for block, shape in blocks]
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs)

    def pool(self, queries: Tensor, states: Tensor) -> Tensor:
        """Return each sequence's attention-weighted mean state, for `queries` of shape [sequences, heads, width]."""
        pairs = zip(queries, states.split(self.lengths), strict=True)
        return torch.stack([(query @ rows.T).softmax(-1) @ rows for query, rows in pairs])


class PaddedPacking(Packing):
    """Pads the sequences for attention only, so that a GPU runs a few large kernels instead of many small ones."""

    def __init__(self, lengths: list[int], device: torch.device) -> None:
        super().__init__(lengths, device)
        positions = torch.arange(max(lengths))
        is_token = positions < torch.tensor(lengths)[:, None]
        self._is_token = is_token.to(device)
        self._unpadded_indices = is_token.flatten().nonzero()[:, 0].to(device)
        self._padded_indices = self.starts[:, None] + (positions * is_token).to(device)

    def attend(self, qkv: Tensor, head_count: int, *, causal: bool = False) -> Tensor:
        mask = None if causal else self._is_token[:, None, None]  # a causal mask hides the padding already
        return _compute_attention(qkv[self._padded_indices], head_count, mask, causal)[self._unpadded_indices]

    def pool(self, queries: Tensor, states: Tensor) -> Tensor:
        rows = states[self._padded_indices]
        return (queries @ rows.mT).masked_fill(~self._is_token[:, None], -torch.inf).softmax(-1) @ rows


def select_packing(device: str) -> type[Packing]:
    return PaddedPacking if uses_dynamic_batching(device) else Packing


def _compute_attention(qkv: Tensor, head_count: int, mask: Tensor | None, causal: bool) -> Tensor:
    sequence_count, length, _ = qkv.shape
    query, key, value = qkv.view(sequence_count, length, 3, head_count, -1).permute(2, 0, 3, 1, 4).unbind()
    attended = functional.scaled_dot_product_attention(query, key, value, mask, is_causal=causal)
    return attended.transpose(1, 2).reshape(sequence_count * length, -1)
