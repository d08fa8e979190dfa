"""Comparing a cross-encoder's tuned path with sentence-transformers."""

from pathlib import Path
from typing import Any

from sentence_transformers.base.modules import Transformer

from rankbench.errors import RankbenchError
from rankbench.inference.devices import get_first_device
from rankbench.inference.encoding import EncodedPair, PairEncoder
from rankbench.inference.loading import load_pretrained
from rankbench.inference.pair_format import PairFormat
from rankbench.inference.preprocessing import Features
from rankbench.rankers.equivalence import SCORE_TOLERANCE, Equivalence, are_close, create_probes
from rankbench.rankers.layout import InputLayout
from rankbench.rankers.library_cross_encoder import LibraryCrossEncoder
from rankbench.rankers.library_ranker import MODEL_ERRORS
from rankbench.rankers.tuned_cross_encoder import CLASSIFIER, TunedCrossEncoder

_MAX_SCORED_TOKENS = 512  # longer probes are compared by their tokens alone, since a pass could take minutes


def check_cross_encoder(directory: Path, device: str, trusted: bool, layout: InputLayout) -> Equivalence:
    """Compare the tokens and the scores of both paths on the probes."""
    device = get_first_device(device)
    reference = LibraryCrossEncoder(directory, device, trusted=trusted, layout=layout)
    preprocessor = reference.preprocessor
    if [type(module) for module in reference.pipeline] != [Transformer]:
        return Equivalence("its head consists of separate modules")
    if preprocessor.is_chat:
        return Equivalence("it has a chat template")
    if preprocessor.max_length is None:
        return Equivalence("it has no maximum length")
    if preprocessor.module.config.pad_token_id is None:
        return Equivalence("its config.json has no pad_token_id")
    pair_format = PairFormat(preprocessor.max_length, preprocessor.prompt or "", preprocessor.prefix)
    try:
        model, tokenizer = load_pretrained(CLASSIFIER, directory, device, trusted=trusted)
        pair_encoder = PairEncoder(tokenizer, pair_format)
        tuned = TunedCrossEncoder(model, pair_encoder, layout.relevant_label, device)
        difference = _find_difference(tuned, pair_encoder, reference, create_probes(tokenizer, pair_format.max_length))
    except (RankbenchError, *MODEL_ERRORS) as error:
        if "out of memory" in str(error):  # not a property of the model, so it must not be cached
            raise
        difference = f"it does not run as a plain sequence classifier ({type(error).__name__})"
    return Equivalence(difference, None if difference else pair_format)


def _find_difference(
    tuned: TunedCrossEncoder, pair_encoder: PairEncoder, reference: LibraryCrossEncoder, probes: dict[str, list[str]]
) -> str | None:
    for query, texts in probes.items():
        encoded = {text: pair_encoder.encode(query, text) for text in texts}
        preprocess = reference.preprocessor.preprocess_text
        if not all(_has_same_tokens(encoded[text], preprocess(query, text)) for text in texts):
            return "its saved tokenizer settings encode a pair differently"
        scored = [text for text in texts if len(encoded[text].ids) <= _MAX_SCORED_TOKENS]
        if not are_close(tuned.score(query, scored), reference.score(query, scored)):
            return f"its scores differ from those of a plain sequence classifier by more than {SCORE_TOLERANCE}"
    return None


def _has_same_tokens(pair: EncodedPair, features: Features) -> bool:
    """Compare ids and token types, without the padding that the library may add."""
    is_token: Any = features["attention_mask"][0].bool() if "attention_mask" in features else slice(None)
    expected = {"input_ids": pair.ids, "token_type_ids": pair.type_ids}
    return all(features[name][0][is_token].tolist() == values for name, values in expected.items() if name in features)
