"""KNRM, DRMM or Duet as a victim. They are small enough to run on the CPU whatever the device."""

import json
from collections import defaultdict
from collections.abc import Sequence
from itertools import batched, count
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from rankbench.errors import RankbenchError, UnknownNameError
from rankbench.rankers.term_models import ARCHITECTURES, TermBatch
from rankbench.resources.downloads import fetch_download, load_download_registry
from rankbench.resources.vectors import read_vectors, unit
from rankbench.text.tokens import Document, terms

_BATCH_TERMS = 100_000  # padded; bounds the memory that long texts take


class TermRanker:
    def __init__(self, architecture: str, vectors: str, base_directory: Path = Path()) -> None:
        """`vectors` names a pinned download, or a file in `base_directory`, with the most frequent words first."""
        if architecture not in ARCHITECTURES:
            raise UnknownNameError("architecture", architecture, ARCHITECTURES)
        self._metadata = {"architecture": architecture, "vectors": vectors}
        registry = load_download_registry()
        table = read_vectors(fetch_download(registry[vectors]) if vectors in registry else base_directory / vectors)
        word_count, dimensions = table.matrix.shape
        self._rows = table.rows
        self._vectors = torch.from_numpy(np.vstack([unit(table.matrix), np.zeros(dimensions, np.float32)]))
        self._idf = torch.arange(1, word_count + 2).log() / np.log(word_count + 1)  # from the rank, by Zipf's law
        self.model = ARCHITECTURES[architecture](dimensions).eval()
        self._max_length: int | None = getattr(self.model, "MAX_LENGTH", None)

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            with safe_open(path, "pt") as file:
                metadata = json.loads(file.metadata()["rankbench"])
                ranker = cls(metadata["architecture"], metadata["vectors"], path.parent)
                ranker.model.load_state_dict({name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
        except (SafetensorError, KeyError, TypeError, RuntimeError) as error:
            raise RankbenchError(
                f"{path} was not written by `rankbench train`. For a Hugging Face model, give its directory."
            ) from error
        return ranker

    def save(self, path: Path) -> None:
        """Write the learned weights to `path`, without the word vectors."""
        save_file(self.model.state_dict(), path, {"rankbench": json.dumps(self._metadata)})

    def score(self, query: str, texts: Sequence[str]) -> list[float]:
        batch_size = max(1, _BATCH_TERMS // max([1, *(len(text) // 4 for text in texts)]))
        with torch.inference_mode():
            batches = (self.model(self.encode(query, batch)) for batch in batched(texts, batch_size, strict=False))
            return [score for batch in batches for score in batch.tolist()]

    def window(self, query: str, text: str) -> int:
        document = Document(text)
        words, limit = document.words(), self._max_length
        return document.spans[words[limit - 1]][1] if limit and words[limit:] else len(text)

    def encode(self, query: str, texts: Sequence[str]) -> TermBatch:
        term_ids: defaultdict[str, int] = defaultdict(count(1).__next__)
        query_ids = [term_ids[term] for term in terms(query) or [""]]
        text_ids = [[term_ids[term] for term in terms(text)[: self._max_length]] for text in texts]
        padded = np.zeros((len(texts), max(1, *map(len, text_ids))), dtype=np.int64)
        for row, ids in zip(padded, text_ids, strict=True):
            row[: len(ids)] = ids
        rows = torch.tensor([-1, *(self._rows.get(term, -1) for term in term_ids)])  # row -1: unknown words
        return TermBatch(torch.tensor(query_ids), torch.from_numpy(padded), self._vectors[rows], self._idf[rows])
