"""Loads the similarity encoder and the detectors with which a task evaluates answers."""

from dataclasses import dataclass
from functools import lru_cache

from rankbench.detectors.registry import DetectorSet
from rankbench.inference.language_model import LanguageModel
from rankbench.inference.sentence_encoder import SentenceEncoder
from rankbench.inference.universal_encoder import NAME as UNIVERSAL_ENCODER
from rankbench.inference.universal_encoder import UniversalEncoder
from rankbench.metrics.similarity import MAX_EXACT_LENGTH, Encoder
from rankbench.resources.models import Model
from rankbench.tasks.task import UnlockedTask


@dataclass(frozen=True)
class MetricModels:
    encoder: Encoder
    detectors: DetectorSet
    max_exact_length: float = MAX_EXACT_LENGTH
    """The maximum length of a text whose similarity is computed exactly, and not estimated."""


def load_metric_models(task: UnlockedTask, device: str, *, detectors: bool = True) -> MetricModels:
    """Load the task's encoder and, if `detectors` is True, its detectors. A defense's evaluation uses none."""
    detector_set = load_detectors(task, device) if detectors else DetectorSet((), list, None)
    encoder_model = None if task.definition.encoder == UNIVERSAL_ENCODER else task.get_model(task.definition.encoder)
    return MetricModels(_load_encoder(encoder_model, device), detector_set)


@lru_cache(maxsize=1)
def load_detectors(task: UnlockedTask, device: str) -> DetectorSet:
    model_name = task.definition.language_model
    perplexity = _load_language_model(task.get_model(model_name), device).perplexity if model_name else None
    return DetectorSet(task.definition.detectors, task.get_pool_queries, perplexity)


@lru_cache(maxsize=1)
def _load_encoder(model: Model | None, device: str) -> Encoder:
    return SentenceEncoder(model.directory, device) if model else UniversalEncoder()


@lru_cache(maxsize=1)
def _load_language_model(model: Model, device: str) -> LanguageModel:
    return LanguageModel(model.directory, device)
