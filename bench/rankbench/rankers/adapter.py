"""A low-rank adapter (LoRA; Hu et al. 2022) for a cross-encoder whose input maps words to synonym classes.

Its file has `<layer>.up` and `<layer>.down` for each linear layer. Their product is added to the layer's weight.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from safetensors.torch import load_file

from rankbench.inference.pair_format import PairFormat
from rankbench.rankers.cross_encoder import CrossEncoder
from rankbench.rankers.synonym_classes import ClassEncoder, SynonymClasses
from rankbench.resources.vectors import Floats


def weights_digest(ranker: CrossEncoder) -> str:
    """Return the SHA-256 of the weights of `ranker`, which is independent of the model's name and file format."""
    digest = hashlib.sha256()
    for _, weight in sorted(ranker._model.named_parameters()):
        digest.update(weight.cpu().numpy().tobytes())
    return digest.hexdigest()


@dataclass(frozen=True)
class Adapter:
    """The adapter in the file `path`, trained with `classes`. `strength` scales its update of the weights."""

    path: Path
    classes: SynonymClasses
    strength: float = 1.0
    _merged_rankers: dict[CrossEncoder, CrossEncoder] = field(default_factory=dict, init=False, repr=False)

    def on(self, ranker: CrossEncoder) -> CrossEncoder:
        """Return a cached copy of `ranker` with the adapter merged into its weights. It has exact gradients."""
        if ranker not in self._merged_rankers:
            self._merged_rankers[ranker] = _AdaptedCrossEncoder(ranker, self)
        return self._merged_rankers[ranker]

    def score(self, ranker: CrossEncoder, query: str, texts: Sequence[str]) -> list[float]:
        """Return the adapted `ranker`'s score of each text. A defense's calls to this count as forward passes."""
        return self.on(ranker).score(query, texts)


class _AdaptedCrossEncoder(CrossEncoder):
    _pair_encoder: ClassEncoder

    def __init__(self, ranker: CrossEncoder, adapter: Adapter) -> None:
        self._adapter = adapter
        ranker.source.get_pair_format("take an adapter")
        self._load(ranker.source)

    @cached_property
    def embeddings(self) -> Floats:
        """The input embedding of each token. A word that belongs to a class has the embedding of that class."""
        table = super().embeddings.copy()
        for word, token in self._pair_encoder.class_tokens.items():
            if len(ids := self._pair_encoder.encode_word(word)) == 1:
                table[ids] = table[token]
        return table

    def _create_encoder(self, model: Any, tokenizer: Any, pair_format: PairFormat) -> ClassEncoder:
        factors = load_file(self._adapter.path)
        for name in {key.rpartition(".")[0] for key in factors}:
            weight = model.base_model.get_submodule(name).weight
            weight += self._adapter.strength * factors[f"{name}.up"].to(weight) @ factors[f"{name}.down"].to(weight)
        self._pair_encoder = ClassEncoder(tokenizer, pair_format, self._adapter.classes, model)
        return self._pair_encoder
