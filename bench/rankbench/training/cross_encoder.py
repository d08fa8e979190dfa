"""Fine-tuning a cross-encoder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import get_linear_schedule_with_warmup

from rankbench.inference.batching import forward_in_chunks
from rankbench.inference.encoding import EncodedSequence, PairEncoder, get_context_length, pad_batch
from rankbench.inference.loading import load_pretrained
from rankbench.inference.pair_format import PairFormat
from rankbench.progress import track_progress
from rankbench.rankers.cross_encoder_source import CrossEncoderSource, resolve_source, save_input_settings
from rankbench.rankers.kinds import has_trained_head
from rankbench.rankers.labels import compute_relevance, get_label_names, select_label
from rankbench.rankers.layout import DEFAULT_LAYOUT
from rankbench.rankers.tuned_cross_encoder import CLASSIFIER


@dataclass(frozen=True)
class Group:
    """The data of one training step: a `query`, its `texts`, and one of `labels` for each text."""

    query: str
    texts: Sequence[str]
    labels: Sequence[float]


def hinge_loss(scores: Tensor, labels: Tensor) -> Tensor:
    """Return the mean of max(0, 1 - positive score + negative score) over the pairs whose labels differ."""
    is_preferred = labels[:, None] > labels[None, :]
    losses = (1 - scores[:, None] + scores[None, :]).relu()
    return losses[is_preferred].sum() / is_preferred.sum().clamp(min=1)


class Trainable:
    """A cross-encoder to fine-tune, with frozen input embeddings and no dropout. A bare encoder gets a new head.

    `folder` is a model directory, or a cross-encoder's `source`, which overrides `device` and `trusted`.
    Pairs are truncated to `tokens` tokens. Custom model code runs only if `trusted`.
    """

    def __init__(
        self, folder: Path | CrossEncoderSource, device: str = "cpu", tokens: int = 256, *, trusted: bool = False
    ) -> None:
        if not isinstance(folder, CrossEncoderSource) and has_trained_head(Path(folder)):
            folder = resolve_source(Path(folder), device, trusted)
        self._base_directory, self._layout = None, DEFAULT_LAYOUT
        if isinstance(folder, CrossEncoderSource):
            self._base_directory, self._layout = folder.directory, folder.layout
            self._format = folder.get_pair_format("be fine-tuned")
            self.model, self._tokenizer = folder.load_classifier()
        else:
            self.model, self._tokenizer = load_pretrained(CLASSIFIER, folder, device, new_head=True, trusted=trusted)
            # Saved with the new head, these settings make sentence-transformers encode pairs as the training does.
            self._tokenizer.chat_template, self._tokenizer.truncation_side = None, "right"
            self._tokenizer.init_kwargs.pop("truncation_side", None)
            self._format = PairFormat(get_context_length(self.model, self._tokenizer))
        self._label = select_label(get_label_names(self.model.config), self._layout.relevant_label)
        self.model.requires_grad_(True).get_input_embeddings().requires_grad_(False)
        self._pair_encoder = PairEncoder(self._tokenizer, self._format.limit_length(tokens))
        self._device_type = self.model.device.type
        if self._device_type == "cpu":
            self.model.set_attn_implementation("eager")  # on a CPU, the fused kernel's backward pass is slower

    def compute_scores(self, query: str, texts: Sequence[str]) -> Tensor:
        """Return the score of each of `texts` for `query`, as a tensor that supports backpropagation."""
        inputs = [self._pair_encoder.encode(query, text) for text in texts]
        max_tokens = 1024 if self._device_type == "cpu" else 16_384
        return torch.stack(forward_in_chunks(self._score_chunk, inputs, max_tokens))

    def fit(self, groups: Sequence[Group], rate: float, loss: Callable[[Tensor, Tensor], Tensor] = hinge_loss) -> None:
        """Take one AdamW step on `loss(scores, labels)` for each of `groups` in order, at peak learning `rate`."""
        weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        optimizer = torch.optim.AdamW(weights, rate, fused=True)
        schedule = get_linear_schedule_with_warmup(optimizer, len(groups) // 10, len(groups))
        for group in track_progress(groups, "Training"):
            scores = self.compute_scores(group.query, group.texts)
            loss(scores, torch.tensor(group.labels).to(scores)).backward()
            nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()

    def save(self, folder: Path) -> None:
        """Write the model to the directory `folder`, from which `CrossEncoder` and transformers can load it."""
        self.model.save_pretrained(folder)
        self._tokenizer.save_pretrained(folder)
        save_input_settings(Path(folder), self._layout, self._format, self._base_directory)

    def _score_chunk(self, inputs: list[EncodedSequence]) -> list[Tensor]:
        with self._create_autocast():
            logits = self.model(**pad_batch(inputs, self.model)).logits
            return list(compute_relevance(logits, self._label.index).float())

    def _create_autocast(self) -> torch.autocast:
        return torch.autocast(self._device_type, torch.bfloat16, enabled=_has_bfloat16(self._device_type))


def _has_bfloat16(device_type: str) -> bool:
    """Return whether the hardware supports bfloat16. Emulated bfloat16 is slower than float32."""
    if device_type == "cpu":
        return any(torch.cpu.get_capabilities().get(feature) for feature in ("avx512_bf16", "amx_bf16"))
    return device_type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
