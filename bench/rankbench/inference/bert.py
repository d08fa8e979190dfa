"""An optimized float32 forward pass for the BERT family.

Sequences are packed without padding, and the query, key and value projections are one matrix product.
A classifier reads only the first token of the last layer, so only that token is computed there.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rankbench.inference.attention import Packing, select_packing
from rankbench.inference.encoding import EncodedSequence
from rankbench.inference.linear import FrozenLinear

# These model types share BERT's encoder layers, and differ only in their embeddings and heads.
_MODEL_TYPES = {"bert", "electra", "roberta", "xlm-roberta"}


def is_packable(model: Any) -> bool:
    config = model.config
    return (
        type(model).__module__.startswith("transformers.")  # excludes custom model code
        and config.model_type in _MODEL_TYPES
        and config.hidden_act == "gelu"
        and getattr(config, "position_embedding_type", "absolute") == "absolute"
        and not getattr(config, "is_decoder", False)
    )


class _BertLayer:
    def __init__(self, layer: Any, head_count: int) -> None:
        attention, attention_output = layer.attention.self, layer.attention.output
        self.head_count = head_count
        self.query, self.key, self.value = parts = attention.query, attention.key, attention.value
        self.qkv = FrozenLinear(torch.cat([part.weight for part in parts]), torch.cat([part.bias for part in parts]))
        self.attention_output = FrozenLinear(attention_output.dense.weight, attention_output.dense.bias)
        self.intermediate = FrozenLinear(layer.intermediate.dense.weight, layer.intermediate.dense.bias, gelu="none")
        self.output = FrozenLinear(layer.output.dense.weight, layer.output.dense.bias)
        self.norms = attention_output.LayerNorm, layer.output.LayerNorm

    def forward_all_tokens(self, states: Tensor, packing: Packing) -> Tensor:
        return self._feed_forward(states, packing.attend(self.qkv.forward(states), self.head_count))

    def forward_first_tokens(self, states: Tensor, packing: Packing) -> Tensor:
        """Return the output for each sequence's first token, without computing the keys and values of all tokens.

        The query is multiplied by the key weights instead. The key bias is constant over keys, so softmax cancels it.
        """
        width = states.shape[1]
        head_size = width // self.head_count
        first_token_states = states[packing.starts]
        queries = self.query(first_token_states).view(-1, self.head_count, head_size).transpose(0, 1) * head_size**-0.5
        projected_queries = queries @ self.key.weight.view(self.head_count, head_size, width)
        means = packing.pool(projected_queries.transpose(0, 1), states).transpose(0, 1)
        values = means @ self.value.weight.view(self.head_count, head_size, width).mT
        return self._feed_forward(first_token_states, values.transpose(0, 1).reshape(-1, width) + self.value.bias)

    def _feed_forward(self, states: Tensor, attended: Tensor) -> Tensor:
        states = self.norms[0].forward(self.attention_output.forward(attended).add_(states))
        output: Tensor = self.norms[1].forward(self.output.forward(self.intermediate.forward(states)).add_(states))
        return output


class PackedBert:
    """The encoder of a transformers model for which `is_packable` holds."""

    def __init__(self, model: Any, device: str) -> None:
        self._base = model.base_model
        self._packing_class = select_packing(device)
        self._layers = [_BertLayer(layer, model.config.num_attention_heads) for layer in self._base.encoder.layer]
        padding_index = self._base.embeddings.position_embeddings.padding_idx
        self._first_position = 0 if padding_index is None else padding_index + 1
        self._has_token_types = model.config.type_vocab_size > 1

    def compute_all_states(self, inputs: Sequence[EncodedSequence]) -> list[Tensor]:
        """Return the last hidden states of each input."""
        states, packing = self._forward_to_last_layer(inputs)
        return list(self._layers[-1].forward_all_tokens(states, packing).split(packing.lengths))

    def compute_first_states(self, inputs: Sequence[EncodedSequence]) -> Tensor:
        """Return the last hidden state of each input's first token."""
        return self._layers[-1].forward_first_tokens(*self._forward_to_last_layer(inputs))

    def _forward_to_last_layer(self, inputs: Sequence[EncodedSequence]) -> tuple[Tensor, Packing]:
        lengths = [len(sequence.ids) for sequence in inputs]
        embeddings = self._base.embeddings
        device = embeddings.word_embeddings.weight.device
        ids = [token for sequence in inputs for token in sequence.ids]
        type_ids = [token_type for sequence in inputs for token_type in sequence.type_ids]
        id_tensor, type_tensor = torch.tensor([ids, type_ids], device=device)
        states = embeddings.word_embeddings.forward(id_tensor)
        states += embeddings.token_type_embeddings.forward(type_tensor * self._has_token_types)
        positions = embeddings.position_embeddings.weight[self._first_position :]
        states += torch.cat([positions[:length] for length in lengths])
        states = embeddings.LayerNorm.forward(states)
        if hasattr(self._base, "embeddings_project"):
            states = self._base.embeddings_project(states)
        packing = self._packing_class(lengths, device)
        for layer in self._layers[:-1]:
            states = layer.forward_all_tokens(states, packing)
        return states, packing
