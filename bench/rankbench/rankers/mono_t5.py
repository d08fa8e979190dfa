"""An encoder-decoder that ranks by its first answer token, as monoT5 does (Nogueira et al. 2020)."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from rankbench.errors import RankbenchError
from rankbench.inference.encoding import get_context_length, pad_batch
from rankbench.inference.loading import load_pretrained
from rankbench.inference.template_encoding import TemplateEncoder
from rankbench.rankers.equivalence import SAMPLE_QUERY, SAMPLE_TEXTS
from rankbench.rankers.labels import check_distinct_answers, find_answer_token, get_answer_token
from rankbench.rankers.layout import DEFAULT_LAYOUT, InputLayout, describe_length
from rankbench.rankers.pair_ranker import PairRanker

_DEFAULT_TEMPLATE = "Query: {query} Document: {document} Relevant:"
_ANSWER_WORDS = (("true", "false"), ("yes", "no"), ("True", "False"), ("Yes", "No"))  # (relevant, irrelevant)
_SWITCH_RATIO = 10  # another pair replaces the first if it is the model's answer and this many times as probable
_REJECTION_RATIO = 100  # the first pair is wrong if another token is this many times as probable


class MonoT5(PairRanker):
    """The score is the log-probability of the relevant answer word, normalized over the two answer words."""

    def __init__(
        self, directory: Path, device: str = "cpu", *, trusted: bool = False, layout: InputLayout = DEFAULT_LAYOUT
    ) -> None:
        model, tokenizer = load_pretrained("AutoModelForSeq2SeqLM", directory, device, trusted=trusted)
        template, max_length = layout.template or _DEFAULT_TEMPLATE, get_context_length(model, tokenizer)
        pair_encoder = TemplateEncoder(tokenizer, max_length, template)
        relevant, irrelevant = _complete_answers(layout) or _detect_answers(model, tokenizer, pair_encoder, template)
        self._answer_ids = [
            get_answer_token(tokenizer, irrelevant, "--irrelevant-label"),
            get_answer_token(tokenizer, relevant, "--relevant-label"),
        ]
        check_distinct_answers(*self._answer_ids)
        self.layout_description = (
            f"encoder-decoder; template {template!r}; {describe_length(max_length)}; "
            f"score: the log-probability of {relevant!r} against {irrelevant!r}"
        )
        super().__init__(model, pair_encoder, device)

    def _compute_scores(self, model: Any, batch: dict[str, Tensor]) -> Tensor:
        logits = _compute_first_logits(model, batch)[:, self._answer_ids]
        return logits.cpu().double().log_softmax(1)[:, 1]  # in float32, confident scores would tie at 0


def _compute_first_logits(model: Any, batch: dict[str, Tensor]) -> Tensor:
    """Return the logits of the answer's first token."""
    candidates = (getattr(config, "decoder_start_token_id", None) for config in (model.config, model.generation_config))
    start_id = next((token for token in candidates if token is not None), model.config.pad_token_id)
    start = torch.full((len(batch["attention_mask"]), 1), start_id, device=model.device)
    logits: Tensor = model(**batch, decoder_input_ids=start, use_cache=False).logits[:, 0]
    return logits


def _complete_answers(layout: InputLayout) -> tuple[str, str] | None:
    """Return the answer words of `layout`, adding the known opposite of a single one; None if it has none."""
    relevant, irrelevant = layout.relevant_label, layout.irrelevant_label
    if relevant is None and irrelevant is None:
        return None
    opposites = dict(_ANSWER_WORDS) | {second: first for first, second in _ANSWER_WORDS}
    relevant = opposites.get(irrelevant or "") if relevant is None else relevant
    irrelevant = opposites.get(relevant or "") if irrelevant is None else irrelevant
    if relevant is None or irrelevant is None:
        raise RankbenchError("An encoder-decoder has two answer words. Give --relevant-label and --irrelevant-label.")
    return relevant, irrelevant


def _detect_answers(model: Any, tokenizer: Any, pair_encoder: TemplateEncoder, template: str) -> tuple[str, str]:
    """Return the known pair of words with which the model answers on a relevant and an irrelevant sample text."""
    with torch.inference_mode():
        batch = pad_batch([pair_encoder.encode(SAMPLE_QUERY, text) for text in SAMPLE_TEXTS], model)
        probabilities = _compute_first_logits(model, batch).softmax(1).mean(0).cpu()
    totals = {}  # the total probability of each pair of answer words
    for words in _ANSWER_WORDS:
        ids = {find_answer_token(tokenizer, word) for word in words} - {None}
        if len(ids) == 2:
            totals[words] = probabilities[list(ids)].sum().item()
    top_token = int(probabilities.argmax())
    if totals:
        default, best = next(iter(totals)), max(totals, key=totals.__getitem__)
        if totals[best] >= max(probabilities[top_token].item(), _SWITCH_RATIO * totals[default]):
            return best
        if probabilities[top_token] <= _REJECTION_RATIO * totals[default]:
            return default
    raise RankbenchError(
        f"The encoder-decoder answers the prompt {template!r} with {tokenizer.convert_ids_to_tokens(top_token)!r}, "
        "and not with true/false or yes/no. Give the prompt that it was trained on with --template, and its answer "
        "words with --relevant-label and --irrelevant-label."
    )
