"""An optimized GPT-2 forward pass over packed sequences, which computes their cross-entropy losses."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from rankbench.inference.attention import Packing, select_packing
from rankbench.inference.encoding import EncodedSequence
from rankbench.inference.linear import FrozenLinear

_VOCABULARY_BLOCK_SIZE = 2048  # the logits of one block stay in the CPU cache until they are reduced


def is_plain_gpt2(model: Any) -> bool:
    config = model.config
    return (
        config.model_type == "gpt2"
        and config.activation_function == "gelu_new"
        and config.scale_attn_weights
        and not config.scale_attn_by_inverse_layer_idx
    )


class _Gpt2Block:
    def __init__(self, block: Any) -> None:
        attention, mlp = block.attn, block.mlp
        self._head_count, self._norms = attention.num_heads, (block.ln_1, block.ln_2)
        self._qkv, self._attention_output, self._output = (
            FrozenLinear(layer.weight.T, layer.bias) for layer in (attention.c_attn, attention.c_proj, mlp.c_proj)
        )
        self._intermediate = FrozenLinear(mlp.c_fc.weight.T, mlp.c_fc.bias, gelu="tanh")

    def forward(self, states: Tensor, packing: Packing) -> Tensor:
        attended = packing.attend(self._qkv.forward(self._norms[0].forward(states)), self._head_count, causal=True)
        states = self._attention_output.forward(attended).add_(states)
        return self._output.forward(self._intermediate.forward(self._norms[1].forward(states))).add_(states)


class PackedGpt2:
    def __init__(self, model: Any, device: str) -> None:
        base = model.transformer
        self._token_embeddings, self._position_embeddings, self._norm = base.wte.weight, base.wpe.weight, base.ln_f
        self._blocks = [_Gpt2Block(block) for block in base.h]
        self._output_embeddings = model.lm_head.weight
        self._head_blocks = [FrozenLinear(part, None) for part in self._output_embeddings.split(_VOCABULARY_BLOCK_SIZE)]
        self._packing_class = select_packing(device)

    def compute_losses(self, inputs: Sequence[EncodedSequence]) -> list[float]:
        """Return, for each input, the mean negative log-probability of its tokens after the first."""
        lengths, device = [len(sequence.ids) - 1 for sequence in inputs], self._token_embeddings.device
        rows = [(position, *pair) for sequence in inputs for position, pair in enumerate(pairwise(sequence.ids))]
        positions, ids, next_ids = torch.tensor(rows, device=device).T
        states, packing = (
            self._token_embeddings[ids] + self._position_embeddings[positions],
            self._packing_class(lengths, device),
        )
        for block in self._blocks:
            states = block.forward(states, packing)
        states = self._norm(states)
        log_normalizers = torch.stack([part.forward(states).logsumexp(1) for part in self._head_blocks]).logsumexp(0)
        losses = log_normalizers - (states * self._output_embeddings[next_ids]).sum(1)
        return [token_losses.mean().item() for token_losses in losses.cpu().split(lengths)]
