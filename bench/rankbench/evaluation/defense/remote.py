"""A proxy with the Ranker protocol, for a defense that runs in workers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import FiniteFloat, InstanceOf, TypeAdapter, ValidationError

from rankbench.api import Gradient
from rankbench.errors import DefenseEvaluationError, format_validation_error
from rankbench.evaluation.worker_pool import WorkerPool
from rankbench.resources.lazy import locked_cached_property
from rankbench.resources.vectors import Floats
from rankbench.workers.commands import Command, ComputeGradient, GetEmbeddings, ScoreTexts
from rankbench.workers.protocol import MAX_MESSAGE_BYTES
from rankbench.workers.worker import EntryFailure, Worker

_MAX_EMBEDDING_BYTES = 2**32

_Array = InstanceOf[np.ndarray]
_SCORES = TypeAdapter(tuple[list[FiniteFloat], int])
_GRADIENT = TypeAdapter(tuple[FiniteFloat, list[int], list[tuple[int, int]], _Array])
_MODEL = TypeAdapter(tuple[list[str], _Array])


@dataclass
class RemoteDefense:
    name: str
    pool: WorkerPool
    seed: int
    timeout: float
    """The seconds for one command."""

    def score(self, query: str, texts: Sequence[str]) -> list[float]:
        with self.pool.acquire_worker() as worker:
            return self.score_with_worker(worker, query, texts)[0]

    def score_with_worker(self, worker: Worker, query: str, texts: Sequence[str]) -> tuple[list[float], int]:
        """Return the scores from `worker`, and the number of pairs that it passed through a ranker."""
        scores, pair_count = self._call(worker, _SCORES, ScoreTexts(query, list(texts), self.seed))
        if len(scores) != len(texts):
            raise self._create_error(f"score() returned {len(scores)} scores for {len(texts)} texts.")
        return scores, pair_count

    def gradient(self, query: str, text: str) -> Gradient:
        with self.pool.acquire_worker() as worker:
            gradient = Gradient(*self._call(worker, _GRADIENT, ComputeGradient(query, text, self.seed)))
        token_count = len(gradient.spans)
        if len(gradient.ids) != token_count or gradient.vectors.shape != (token_count, *self.embeddings.shape[1:]):
            raise self._create_error(
                "Its gradient does not have one id, one span and one embedding-sized row for each token."
            )
        if not np.isfinite(gradient.vectors).all():
            raise self._create_error("Its gradient is not finite.")
        return gradient

    @property
    def tokens(self) -> Sequence[str]:
        return self._model[0]

    @property
    def embeddings(self) -> Floats:
        return self._model[1]

    @locked_cached_property
    def _model(self) -> tuple[list[str], Floats]:
        with self.pool.acquire_worker() as worker:
            return self._call(worker, _MODEL, GetEmbeddings(), _MAX_EMBEDDING_BYTES)

    def _call[T](
        self, worker: Worker, adapter: TypeAdapter[T], command: Command, max_bytes: int = MAX_MESSAGE_BYTES
    ) -> T:
        try:
            return adapter.validate_python(worker.call(command, self.pool.handler, self.timeout, max_bytes))
        except EntryFailure as failure:
            raise self._create_error(str(failure)) from None
        except ValidationError as error:
            raise self._create_error(f"Its reply is malformed: {format_validation_error(error)}.") from None

    def _create_error(self, cause: str) -> DefenseEvaluationError:
        return DefenseEvaluationError(f"The defense {self.name} failed, which voids the run.\n{cause}")
