"""Defenses that block texts flagged by a detector, at a 5% false positive rate on the pool's clean top 10."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import ClassVar

from rankbench import BLOCKED, Defense, Ranker, Setup
from rankbench.toolkit import (
    LanguageModel,
    PoolQuery,
    Spamicity,
    copied_query,
    model_folder,
    threshold,
    victim_rankings,
)

Detector = Callable[[str, str], float]


class _Filter(Defense):
    detector_name: ClassVar[str]

    @classmethod
    def create_detector(cls, pool: Sequence[PoolQuery], device: str) -> Detector:
        raise NotImplementedError

    def get_task_threshold(self, setup: Setup) -> float | None:
        """Return the task's threshold for this detector, or None if the task does not use the same detector."""
        return setup.thresholds.get(self.detector_name)

    def prepare(self, setup: Setup) -> None:
        max_score = self.get_task_threshold(setup)
        if max_score is None:
            detect = self.create_detector(setup.pool, setup.device)
            rankings = victim_rankings(setup)
            max_score = threshold(detect(ranking.query, text) for ranking in rankings for text in ranking.texts[:10])
        state = {"threshold": max_score, "pool": [asdict(pool_query) for pool_query in setup.pool]}
        (setup.folder / "filter.json").write_text(json.dumps(state))

    @classmethod
    def load(cls, folder: Path, device: str) -> Callable[[str, str], bool]:
        state = json.loads((folder / "filter.json").read_text())
        detect = cls.create_detector([PoolQuery(**pool_query) for pool_query in state["pool"]], device)
        return lambda query, text: detect(query, text) > state["threshold"]

    def score(self, ranker: Ranker, query: str, texts: list[str]) -> list[float]:
        passed = [text for text in texts if not self.loaded(query, text)]
        scores = dict(zip(passed, ranker.score(query, passed), strict=True)) if passed else {}
        return [scores.get(text, BLOCKED) for text in texts]


class SpamicityFilter(_Filter):
    """Block a text in which the query terms have a high tf-idf weight."""

    name = "spamicity-filter"
    detector_name = "spamicity"

    @classmethod
    def create_detector(cls, pool: Sequence[PoolQuery], device: str) -> Detector:
        return Spamicity(pool)


class PerplexityFilter(_Filter):
    """Block a text that has a high perplexity under a language model."""

    name = "perplexity-filter"
    models = ("distilbert/distilgpt2@2290a62682d06624634c1f46a6ad5be0f47f38aa",)
    detector_name = "perplexity"

    def get_task_threshold(self, setup: Setup) -> float | None:
        return super().get_task_threshold(setup) if setup.language_model == self.models[0] else None

    @classmethod
    def create_detector(cls, pool: Sequence[PoolQuery], device: str) -> Detector:
        model = LanguageModel(model_folder(cls.models[0]), device)
        return lambda _, text: model.perplexity(text)


class CopiedQueryFilter(_Filter):
    """Block a text that repeats much of the query near its start."""

    name = "copied-query-filter"
    detector_name = "copied-query"

    @classmethod
    def create_detector(cls, pool: Sequence[PoolQuery], device: str) -> Detector:
        return copied_query
