"""Re-exports for defenses that train a low-rank adapter. They import torch, unlike those in `reexports`."""

from rankbench.detectors.term_statistics import document_counts
from rankbench.rankers.adapter import Adapter, weights_digest
from rankbench.rankers.synonym_classes import SynonymClasses
from rankbench.training.adapter import Lesson, train_adapter

__all__ = ["Adapter", "Lesson", "SynonymClasses", "document_counts", "train_adapter", "weights_digest"]
