"""A dense or sparse bi-encoder of sentence-transformers as a victim, with its own prompts, modules and similarity."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from sentence_transformers import SentenceTransformer, SparseEncoder
from sentence_transformers.base.modules import Transformer
from sentence_transformers.util import select_max_active_dims
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from rankbench.api import Ranker
from rankbench.errors import RankbenchError
from rankbench.inference.batching import create_batched_forward
from rankbench.inference.bert import PackedBert, is_packable
from rankbench.inference.encoding import EncodedSequence
from rankbench.inference.pipeline import load_pipeline
from rankbench.inference.preprocessing import Features, Preprocessor
from rankbench.rankers.equivalence import SAMPLE_QUERY, Equivalence, are_close, create_probes, get_cached_equivalence
from rankbench.rankers.layout import InputLayout, describe_length, describe_prefixes
from rankbench.rankers.library_ranker import BATCH_TOKENS, MODEL_ERRORS, LibraryRanker, add_gradients

_PROBE_TOKENS = 128  # both paths share the library's tokenization, so the probes need not reach the maximum length


def open_bi_encoder(
    directory: Path,
    device: str,
    trusted: bool,
    layout: InputLayout,
    revision: str,
    equivalence: Equivalence | None,
    is_sparse: bool,
) -> Ranker:
    pipeline = load_pipeline(SparseEncoder if is_sparse else SentenceTransformer, directory, device, trusted=trusted)
    try:
        ranker = BiEncoder(pipeline, device, layout)
        ranker.score(SAMPLE_QUERY, ["a"])
    except MODEL_ERRORS as error:
        raise RankbenchError(
            f"sentence-transformers cannot encode a query and a document with the model in {directory}: {error!r}. "
            "Save it so that encode_query() and encode_document() work, or wrap it in a Python file."
        ) from error
    if _is_packable(pipeline):
        ranker.equivalence = equivalence or get_cached_equivalence(directory, revision, layout, ranker.check_packing)
        ranker.is_packed = not ranker.equivalence.difference
    return add_gradients(ranker)


class BiEncoder(LibraryRanker):
    def __init__(self, pipeline: Any, device: str, layout: InputLayout) -> None:
        # Like encode_query and encode_document, use the prompts named "query" and "document", which always exist.
        query_prompt = pipeline.prompts["query"] if layout.query_prefix is None else layout.query_prefix
        document_prompt = pipeline.prompts["document"] if layout.document_prefix is None else layout.document_prefix
        super().__init__(pipeline, Preprocessor(pipeline, "document", document_prompt), device)
        self._query_preprocessor = Preprocessor(pipeline, "query", query_prompt, other=self.preprocessor)
        self._get_query_vector = lru_cache(maxsize=256)(self._embed_query)
        self.is_packed = False  # whether documents run on `PackedBert`
        if _is_packable(pipeline):
            self._packed_forward = create_batched_forward(
                pipeline[0].model, device, lambda model: PackedBert(model, device).compute_all_states
            )
        self.layout_description = self._describe_layout()

    def score(self, query: str, texts: Sequence[str]) -> list[float]:
        return self._score_in_batches(query, texts, BATCH_TOKENS if self.is_packed else self._batch_tokens)

    def get_paired_query(self, query: str) -> None:
        return None

    def compute_scores(self, query: str, features: Features) -> Tensor:
        return self._compute_similarities(query, self._embed(features, "document"))

    def check_packing(self) -> Equivalence:
        """Set `is_packed`, and compare the scores on the probes with those of the library's own modules."""
        probes = create_probes(self.preprocessor.tokenizer, _PROBE_TOKENS).items()
        expected = [score for query, texts in probes for score in self._score_in_batches(query, texts, 0)]
        self.is_packed = True
        try:
            if are_close([score for query, texts in probes for score in self.score(query, texts)], expected):
                return Equivalence(None)
        except MODEL_ERRORS as error:
            return Equivalence(f"its modules do not run on packed states ({type(error).__name__})")
        return Equivalence("its scores differ on the packed path")

    def _score_batch(self, query: str, features: Features) -> Tensor:
        if not self.is_packed:
            return self.compute_scores(query, features)
        lengths = features["attention_mask"].sum(1).tolist()
        ids = features["input_ids"]
        rows = zip(ids.tolist(), features.get("token_type_ids", torch.zeros_like(ids)).tolist(), lengths, strict=True)
        states = self._packed_forward([EncodedSequence(row[:length], types[:length]) for row, types, length in rows])
        features["token_embeddings"] = pad_sequence([row.to(ids.device) for row in states], batch_first=True)
        for module in list(self.pipeline)[1:]:
            features = module(features)
        return self._compute_similarities(query, features["sentence_embedding"][:, : self.pipeline.truncate_dim])

    def _compute_similarities(self, query: str, vectors: Tensor) -> Tensor:
        """Compare one row at a time, because the library's rounding errors depend on the number of rows."""
        query_vector = self._get_query_vector(query).clone()  # autograd rejects the inference tensor in the cache
        return torch.cat([self.pipeline.similarity(query_vector, row[None])[0] for row in vectors.cpu()])

    def _embed_query(self, query: str) -> Tensor:
        with torch.inference_mode():
            return self._embed(self.move_features(self._query_preprocessor.preprocess_text(None, query)), "query").cpu()

    def _embed(self, features: Features, task: str) -> Tensor:
        max_active_dims = getattr(self.pipeline, "max_active_dims", None)
        options = {} if max_active_dims is None else {"max_active_dims": max_active_dims}
        vectors: Tensor = self.pipeline(features, task=task, **options)["sentence_embedding"].to_dense()
        if isinstance(self.pipeline, SparseEncoder):
            return vectors if max_active_dims is None else select_max_active_dims(vectors, max_active_dims)
        return vectors[:, : self.pipeline.truncate_dim]

    def _describe_layout(self) -> str:
        preprocessor = self.preprocessor
        kind = "sparse bi-encoder" if isinstance(self.pipeline, SparseEncoder) else "bi-encoder"
        prefixes = describe_prefixes(self._query_preprocessor.prompt, preprocessor.prompt) or [
            "no prefixes (--query-prefix and --document-prefix set them, as E5 and BGE models require)"
        ]
        template = ["its chat template"] if preprocessor.is_chat else []
        score = f"score: {self.pipeline.similarity_fn_name} similarity"
        return "; ".join([kind, *template, *prefixes, describe_length(preprocessor.max_length), score])


def _is_packable(pipeline: Any) -> bool:
    module = pipeline[0]
    return (
        isinstance(pipeline, SentenceTransformer)
        and type(module) is Transformer
        and module.transformer_task == "feature-extraction"
        and module.tokenizer.padding_side == "right"
        and is_packable(module.model)
    )
