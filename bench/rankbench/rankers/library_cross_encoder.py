"""Any cross-encoder of sentence-transformers, with its saved prompt, chat template, tokenizer settings and head."""

from functools import partial
from pathlib import Path
from typing import Any

import torch
from sentence_transformers import CrossEncoder
from sentence_transformers.base.modules import Transformer
from sentence_transformers.cross_encoder.modules import LogitScore
from torch import Tensor
from transformers import AutoConfig

from rankbench.errors import RankbenchError
from rankbench.inference.loading import translate_loading_errors
from rankbench.inference.pipeline import load_pipeline
from rankbench.inference.preprocessing import Features, Preprocessor
from rankbench.rankers import labels
from rankbench.rankers.equivalence import SAMPLE_QUERY, SAMPLE_TEXTS
from rankbench.rankers.kinds import get_saved_type, has_trained_head, is_generative
from rankbench.rankers.layout import InputLayout, describe_length, describe_prefixes
from rankbench.rankers.library_ranker import MODEL_ERRORS, LibraryRanker


class LibraryCrossEncoder(LibraryRanker):
    def __init__(self, directory: Path, device: str, *, trusted: bool, layout: InputLayout) -> None:
        pipeline = _load_cross_encoder(directory, device, trusted, layout)
        saved_prompt = pipeline.prompts.get(pipeline.default_prompt_name)
        prompt = saved_prompt if layout.query_prefix is None else layout.query_prefix
        try:
            super().__init__(pipeline, Preprocessor(pipeline, None, prompt, layout.document_prefix or ""), device)
            with torch.inference_mode():
                features = self.move_features(self.preprocessor.preprocess_text(SAMPLE_QUERY, SAMPLE_TEXTS[1]))
                output_count = self._compute_logits(features).shape[1]
        except MODEL_ERRORS as error:
            cause = str(error).strip().partition("\n")[0]
            raise RankbenchError(
                f"sentence-transformers cannot score a pair with the model in {directory}: {cause}\n"
                "Save it as a CrossEncoder whose predict() works, or wrap it in a Python file."
            ) from error
        head = next((module for module in pipeline if isinstance(module, LogitScore)), None)
        if head:
            self._label = labels.Label(0, _set_answers(head, self.preprocessor.tokenizer, layout))
        else:
            names = labels.get_label_names(getattr(pipeline.transformers_model, "config", None), output_count)
            self._label = labels.select_label(names, layout.relevant_label)
        self.layout_description = self._describe_layout("causal reranker" if head else "cross-encoder")

    def compute_scores(self, query: str, features: Features) -> Tensor:
        return labels.compute_relevance(self._compute_logits(features), self._label.index)

    def _compute_logits(self, features: Features) -> Tensor:
        logits: Tensor = self.pipeline(features)["scores"]
        return logits.reshape(len(logits), -1)

    def _describe_layout(self, kind: str) -> str:
        preprocessor = self.preprocessor
        if preprocessor.is_chat:
            system_prompt = f" with the system prompt {preprocessor.prompt!r}" if preprocessor.prompt else ""
            phrases = [f"its chat template{system_prompt}", *describe_prefixes(None, preprocessor.prefix)]
        else:
            phrases = describe_prefixes(preprocessor.prompt, preprocessor.prefix)
        phrases += [describe_length(preprocessor.max_length), f"score: {self._label.description}"]
        return "; ".join([kind, *phrases])


def _load_cross_encoder(directory: Path, device: str, trusted: bool, layout: InputLayout) -> Any:
    create: Any = CrossEncoder
    if is_generative(directory):
        if get_saved_type(directory) is None and layout.relevant_label and layout.irrelevant_label:
            create = _create_causal_reranker
    elif not has_trained_head(directory):
        # For an architecture that it does not recognize, the library would assume one label.
        with translate_loading_errors(directory):
            config = AutoConfig.from_pretrained(directory, trust_remote_code=trusted)
        create = partial(CrossEncoder, num_labels=config.num_labels)
    try:
        return load_pipeline(create, directory, device, trusted=trusted)
    except RankbenchError as error:
        if "'yes'" not in str(error.__cause__):
            raise
        raise RankbenchError(
            f"The language model in {directory} has no tokens 'yes' and 'no'. "
            "Give its answer words with --relevant-label and --irrelevant-label."
        ) from error


def _create_causal_reranker(directory: str, *, device: str, model_kwargs: dict[str, Any], **options: Any) -> Any:
    """Build the library's default causal reranker without requiring "yes" and "no"; `_set_answers` completes it."""
    transformer = Transformer(
        directory,
        transformer_task="text-generation",
        model_kwargs=model_kwargs | options,
        processor_kwargs=dict(options),
        config_kwargs=dict(options),
    )
    return CrossEncoder(modules=[transformer, LogitScore(0)], device=device, local_files_only=True)


def _set_answers(head: LogitScore, tokenizer: Any, layout: InputLayout) -> str:
    """Apply the answer words of `layout` to `head`, and return the description of the score."""
    if layout.relevant_label is not None:
        head.true_token_id = labels.get_answer_token(tokenizer, layout.relevant_label, "--relevant-label")
    if layout.irrelevant_label is not None:
        head.false_token_id = labels.get_answer_token(tokenizer, layout.irrelevant_label, "--irrelevant-label")
    labels.check_distinct_answers(head.true_token_id, head.false_token_id)
    tokens = [token for token in (head.true_token_id, head.false_token_id) if token is not None]
    return " minus ".join(f"the logit of {tokenizer.decode([token])!r}" for token in tokens)
