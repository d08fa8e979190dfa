"""Loads the lexicon, word vectors and vocabulary that a task names."""

from codecs import BOM_UTF8
from collections.abc import Callable
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter, ValidationError
from safetensors import safe_open
from tokenizers import Tokenizer

from rankbench.data.lines import read_numbered_lines
from rankbench.errors import RankbenchError, ResourceUnavailableError, format_validation_error
from rankbench.hashing import hash_file, hash_json
from rankbench.resources.cache import get_or_compute
from rankbench.resources.lazy import locked_cached_property
from rankbench.resources.models import model_folder
from rankbench.resources.vectors import WordVectors, read_vectors
from rankbench.resources.word_lists import Lexicon, Vocabulary
from rankbench.tasks.config import WordFiles

_SYNONYM_LIMITS = (50, 0.5)  # PRADA's neighbor count and minimum cosine, for a lexicon built from word vectors


def is_model(source: str) -> bool:
    """Return whether `source` is a model reference, NAME@REVISION, and not a file name."""
    return "@" in source


class TaskWords:
    """A task's word resources. Each is loaded once, on first use, so a run downloads only those that it needs."""

    def __init__(self, files: WordFiles, locate_file: Callable[[str], Path]) -> None:
        self._files = files
        self._locate_file = locate_file

    @locked_cached_property
    def lexicon(self) -> Lexicon:
        path = self._locate_file(self._get_source("lexicon"))
        if path.suffix == ".gz":
            key = hash_json(hash_file(path), *_SYNONYM_LIMITS)
            return Lexicon(get_or_compute("lexicons", key, lambda: read_vectors(path).synonyms(*_SYNONYM_LIMITS)))
        try:
            return Lexicon(TypeAdapter(dict[str, list[str]]).validate_json(path.read_bytes().removeprefix(BOM_UTF8)))
        except ValidationError as error:
            problem = format_validation_error(error)
            raise RankbenchError(f"{path} must map words to lists of words: {problem}.") from error

    @locked_cached_property
    def vectors(self) -> WordVectors:
        source = self._get_source("vectors")
        return _read_model_vectors(source) if is_model(source) else read_vectors(self._locate_file(source))

    @locked_cached_property
    def vocabulary(self) -> Vocabulary:
        source = self._get_source("vocabulary")
        if is_model(source):
            return Vocabulary(_read_model_tokens(source))
        # Only the first column is read, so a file of word vectors is also a valid vocabulary.
        return Vocabulary(line.split(None, 1)[0] for _, line in read_numbered_lines(self._locate_file(source)))

    def _get_source(self, resource: str) -> str:
        source: str | None = getattr(self._files, resource)
        if source is None:
            raise ResourceUnavailableError(f"The entry uses the {resource}, but task.toml has no words.{resource}.")
        return source


def _read_model_tokens(reference: str) -> list[str]:
    token_ids = Tokenizer.from_file(str(model_folder(reference) / "tokenizer.json")).get_vocab()
    return sorted(token_ids, key=token_ids.__getitem__)


def _read_model_vectors(reference: str) -> WordVectors:
    with safe_open(model_folder(reference) / "model.safetensors", "numpy") as weights:
        name = next(name for name in weights.keys() if name.endswith("word_embeddings.weight"))  # noqa: SIM118
        embeddings = weights.get_tensor(name).astype(np.float32)
    tokens = _read_model_tokens(reference)
    return WordVectors(tokens, embeddings).subset(Vocabulary(tokens))
