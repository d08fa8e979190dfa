"""A Hugging Face cross-encoder as a victim."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rankbench.api import Gradient, Ranker
from rankbench.errors import RankbenchError
from rankbench.inference.encoding import PairEncoder
from rankbench.inference.pair_format import PairFormat
from rankbench.rankers.cross_encoder_source import CrossEncoderSource, resolve_source
from rankbench.rankers.equivalence import Equivalence
from rankbench.rankers.kinds import check_model
from rankbench.rankers.layout import DEFAULT_LAYOUT, InputLayout, describe_length, describe_prefixes
from rankbench.rankers.pair_ranker import TokenEmbeddingMixin
from rankbench.rankers.tuned_cross_encoder import TunedCrossEncoder
from rankbench.resources.vectors import Floats
from rankbench.training.cross_encoder import Trainable

if TYPE_CHECKING:
    from rankbench.rankers.library_ranker import DifferentiableRanker


class NoGradientsError(RankbenchError):
    """The model has no gradients. `ranker` provides its scores only."""

    def __init__(self, message: str, ranker: Ranker) -> None:
        super().__init__(message)
        self.ranker = ranker


class CrossEncoder(TokenEmbeddingMixin):
    """The cross-encoder in the directory `folder`, on the torch `device`, with the scores of sentence-transformers.

    Custom model code runs only if `trusted`. `layout` overrides the saved input settings. `revision` is the cache key
    of the tuned path's equivalence check, and `equivalence` is that check's result, if it is already known.
    """

    _backend: TunedCrossEncoder | DifferentiableRanker

    def __init__(
        self,
        folder: Path,
        device: str = "cpu",
        trusted: bool = False,
        layout: InputLayout = DEFAULT_LAYOUT,
        revision: str | None = None,
        equivalence: Equivalence | None = None,
    ) -> None:
        kind = check_model(Path(folder), name=str(folder), trusted=trusted, layout=layout)
        if kind != "cross-encoder":
            raise RankbenchError(f"The model in {folder} is not a cross-encoder ({kind}). Open it with load_ranker().")
        self._load(resolve_source(Path(folder), device, trusted, layout, revision, equivalence))

    def score(self, query: str, texts: Sequence[str]) -> list[float]:
        """Return the relevance score of each of `texts` for `query`. A higher score ranks first."""
        return self._backend.score(query, texts)

    def gradient(self, query: str, text: str, offsets: Floats | None = None) -> Gradient:
        """Return the score of `text` and its gradient by token, after adding a row of `offsets` to each embedding."""
        return self._backend.gradient(query, text, offsets)

    def window(self, query: str, text: str) -> int:
        """Return the number of leading characters of `text` that the model reads together with `query`."""
        return self._backend.window(query, text)

    def trainable_copy(self) -> Trainable:
        """Return a copy of the model for fine-tuning."""
        return Trainable(self.source)

    def _load(self, source: CrossEncoderSource) -> None:
        self.source, self.equivalence = source, source.equivalence
        if pair_format := source.equivalence.pair_format:
            model, tokenizer = source.load_classifier()
            pair_encoder = self._create_encoder(model, tokenizer, pair_format)
            self._backend = tuned = TunedCrossEncoder(model, pair_encoder, source.layout.relevant_label, source.device)
            prefixes = describe_prefixes(pair_format.query_prefix, pair_format.document_prefix)
            phrases = [*prefixes, describe_length(pair_format.max_length), f"score: {tuned.label.description}"]
            self.layout_description = "; ".join(["cross-encoder", *phrases])
        else:
            self._backend = library = _load_library_backend(source)
            self.layout_description = library.layout_description
        self._model, self._tokenizer = self._backend._model, self._backend._tokenizer

    def _create_encoder(self, model: Any, tokenizer: Any, pair_format: PairFormat) -> PairEncoder:
        """Return the tuned path's encoder. A subclass may also change the weights here, before they are packed."""
        return PairEncoder(tokenizer, pair_format)


def _load_library_backend(source: CrossEncoderSource) -> DifferentiableRanker:
    from rankbench.rankers.library_cross_encoder import LibraryCrossEncoder
    from rankbench.rankers.library_ranker import DifferentiableRanker, add_gradients

    library = LibraryCrossEncoder(source.directory, source.device, trusted=source.trusted, layout=source.layout)
    library.equivalence = source.equivalence
    ranker = add_gradients(library)
    if not isinstance(ranker, DifferentiableRanker):
        message = f"The model in {source.directory} has no gradients by token. Open it with load_ranker() for scores."
        raise NoGradientsError(message, ranker)
    return ranker
