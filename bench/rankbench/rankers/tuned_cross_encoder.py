"""The tuned path for a sequence classifier that reads a plain sentence pair. It imports no sentence-transformers."""

from typing import Any

from torch import Tensor

from rankbench.inference.batching import Forward
from rankbench.inference.bert import PackedBert, is_packable
from rankbench.inference.encoding import EncodedSequence, PairEncoder
from rankbench.rankers.labels import compute_relevance, get_label_names, select_label
from rankbench.rankers.pair_ranker import PairRanker

CLASSIFIER = "AutoModelForSequenceClassification"


class TunedCrossEncoder(PairRanker):
    """Runs the BERT family on packed sequences, and any other architecture through transformers."""

    def __init__(self, model: Any, pair_encoder: PairEncoder, relevant_label: str | None, device: str) -> None:
        self.label = select_label(get_label_names(model.config), relevant_label)
        super().__init__(model, pair_encoder, device)

    def _compute_scores(self, model: Any, batch: dict[str, Tensor]) -> Tensor:
        return compute_relevance(model(**batch).logits, self.label.index)

    def _create_forward(self, model: Any, device: str) -> Forward[float]:
        if not is_packable(model):
            return super()._create_forward(model, device)
        packed = PackedBert(model, device)

        def forward(inputs: list[EncodedSequence]) -> list[float]:
            states = packed.compute_first_states(inputs)[:, None]
            pooled = model.bert.pooler(states) if model.config.model_type == "bert" else states
            return compute_relevance(model.classifier(pooled), self.label.index).tolist()

        return forward
