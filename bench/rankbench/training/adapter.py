"""Training a low-rank adapter that preserves the scores of clean texts and lowers those of edited texts."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from random import Random
from typing import Any

import torch
from rapidfuzz.distance import Indel
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional
from transformers import get_linear_schedule_with_warmup

from rankbench.errors import RankbenchError
from rankbench.inference.encoding import EncodedPair, pad_batch
from rankbench.progress import track_progress
from rankbench.rankers.cross_encoder import CrossEncoder
from rankbench.rankers.labels import compute_relevance
from rankbench.rankers.synonym_classes import ClassEncoder, SynonymClasses
from rankbench.training.cross_encoder import Trainable

_ADAPTER_RANK = 20
_MAX_TOKENS = 192
_BATCH_SIZE = 20
_MICRO_BATCH_SIZE = 5  # keeps a base-sized model within a worker's memory limit
_LEARNING_RATE, _TAGGER_LEARNING_RATE = 1.5e-3, 3e-3
_MARGIN = 0.5  # by which an edit should lower a score
_TAGGING_LOSS_WEIGHT = 20.0


@dataclass(frozen=True)
class Lesson:
    """One training example for `train_adapter`."""

    query: str
    text: str
    score: float
    """The target score of `text`."""
    weight: float = 1.0
    """The weight of the regression loss on `score`."""
    edited: str | None = None
    """An edited copy of `text`, which should score lower."""


def train_adapter(
    ranker: CrossEncoder, classes: SynonymClasses, lessons: Sequence[Lesson], rng: Random, path: Path
) -> None:
    """Train an adapter for `ranker`, with words mapped to their `classes`, and save it to `path`.

    Training is one epoch over `lessons`, shuffled by `rng`. `Adapter(path, classes)` loads the result.
    """
    trainer = _AdapterTrainer(ranker, classes)
    trainer.train_epoch(lessons, rng)
    trainer.save_adapter(path)


class _LowRankUpdate(nn.Module):
    """Adds a trained low-rank term to the output of a frozen layer."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        initial = torch.randn(_ADAPTER_RANK, layer.in_features).to(layer.weight)
        self.down = nn.Parameter(initial * layer.in_features**-0.5)
        self.up = nn.Parameter(layer.weight.new_zeros(layer.out_features, _ADAPTER_RANK))
        layer.register_forward_hook(lambda _, inputs, output: output + inputs[0] @ self.down.T @ self.up.T)


class _AdapterTrainer(Trainable):
    def __init__(self, ranker: CrossEncoder, classes: SynonymClasses) -> None:
        super().__init__(ranker.source)
        model: Any = self.model
        self._pair_encoder = ClassEncoder(self._tokenizer, self._format.limit_length(_MAX_TOKENS), classes, model)
        layers = model.requires_grad_(False).base_model.named_modules()
        self._factors = {name: _LowRankUpdate(layer) for name, layer in layers if isinstance(layer, nn.Linear)}
        if not self._factors:
            raise RankbenchError(f"A {type(model).__name__} cannot take an adapter: it has no linear layers.")
        self._tagger = nn.Linear(model.config.hidden_size, 1, device=model.device)
        nn.init.zeros_(self._tagger.weight)
        nn.init.constant_(self._tagger.bias, -3.0)  # few tokens are inserted

    def train_epoch(self, lessons: Sequence[Lesson], rng: Random) -> None:
        weights = [weight for update in self._factors.values() for weight in update.parameters()]
        optimizers = [
            torch.optim.Muon(weights, _LEARNING_RATE, weight_decay=0, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW(self._tagger.parameters(), _TAGGER_LEARNING_RATE),
        ]
        # Batching by length minimizes padding.
        lengths = {lesson: len(self._pair_encoder.encode(lesson.query, lesson.text).ids) for lesson in lessons}
        ordered = sorted(lessons, key=lambda lesson: (lengths[lesson], rng.random()))
        batches = list(batched(ordered, _BATCH_SIZE, strict=False))
        rng.shuffle(batches)
        step_count = len(batches)
        schedules = [
            get_linear_schedule_with_warmup(optimizer, step_count // 20, step_count) for optimizer in optimizers
        ]
        for batch in track_progress(batches, "Training"):
            for micro_batch in batched(batch, _MICRO_BATCH_SIZE, strict=False):
                (self._compute_loss(micro_batch) * len(micro_batch) / len(batch)).backward()
            nn.utils.clip_grad_norm_(weights, 1.0)
            for optimizer, schedule in zip(optimizers, schedules, strict=True):
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()

    def save_adapter(self, path: Path) -> None:
        """Save the low-rank factors. The tagger is used only in training, and is omitted."""
        named_parameters = (update.named_parameters(prefix=name) for name, update in self._factors.items())
        save_file({key: weight.detach().half().cpu() for pairs in named_parameters for key, weight in pairs}, path)

    def _compute_loss(self, batch: Sequence[Lesson]) -> Tensor:
        encode = self._pair_encoder.encode
        clean = [encode(lesson.query, lesson.text) for lesson in batch]
        edited = {index: encode(lesson.query, lesson.edited) for index, lesson in enumerate(batch) if lesson.edited}
        scores, tags = self._forward([*clean, *edited.values()])
        target_scores, weights = scores.new_tensor([(lesson.score, lesson.weight) for lesson in batch]).T
        errors = functional.huber_loss(scores[: len(clean)], target_scores, reduction="none", delta=2.0)
        margin_loss = functional.softplus(scores[len(clean) :] - scores[list(edited)] + _MARGIN, beta=2.0)
        # Tagging the inserted tokens gives one label per token, where the score gives only one per text.
        is_inserted = torch.zeros_like(tags)
        for row, (index, pair) in enumerate(edited.items(), len(clean)):
            edits = Indel.editops(clean[index].ids, pair.ids)
            is_inserted[row, [edit.dest_pos for edit in edits if edit.tag == "insert"]] = 1
        tagging_loss = _TAGGING_LOSS_WEIGHT * functional.binary_cross_entropy_with_logits(tags, is_inserted)
        loss: Tensor = ((weights * errors).sum() + 2 * margin_loss.sum()) / len(batch) + tagging_loss
        return loss

    def _forward(self, pairs: Sequence[EncodedPair]) -> tuple[Tensor, Tensor]:
        """Return each pair's score, and for each of its tokens the log-odds that an edit inserted it."""
        inputs = pad_batch(pairs, self.model)
        with self._create_autocast():
            output = self.model(**inputs, output_hidden_states=True)
        # The tagger reads the layer at two thirds of the depth, so that later layers can use the same features.
        states = output.hidden_states[2 * len(output.hidden_states) // 3].float()
        tags = self._tagger(states)[..., 0].masked_fill(inputs["attention_mask"] == 0, -20.0)
        return compute_relevance(output.logits, self._label.index).float(), tags
