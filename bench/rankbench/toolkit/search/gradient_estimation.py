"""The victim's gradients at the tokens of a plan. Searches use them only to propose candidates."""

from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np

from rankbench.api import GRADIENT_COST
from rankbench.rankers.token_gradients import TokenTable, span_gradients, token_table
from rankbench.resources.vectors import Floats
from rankbench.text.tokens import find_token_spans
from rankbench.toolkit.search.plans import Plan
from rankbench.toolkit.search.trials import Trials


class GradientEstimator:
    """Fetches gradients and ignores their scores, since a defense may rank by a different score."""

    _cached_table: ClassVar[tuple[Floats, TokenTable, dict[str, int]] | None] = None  # shared by a worker's episodes

    def __init__(self, trials: Trials) -> None:
        self._trials = trials
        self._is_masked = False

    @property
    def table(self) -> TokenTable:
        """The victim's whole-word tokens, restricted to the task's vocabulary if the limits require it."""
        return self._tables[0]

    def get_embedding(self, word: str) -> Floats:
        """Return the embedding of the longest prefix of `word` in the table, which approximates its first subword."""
        table, rows = self._tables
        prefixes = (prefix for end in range(len(word), 0, -1) for prefix in (word[:end], word[:end].lower()))
        row = next((rows[prefix] for prefix in prefixes if prefix in rows), None)
        return np.zeros(table.embeddings.shape[1], np.float32) if row is None else table.embeddings[row]

    def compute_gradients(self, plan: Plan, positions: Sequence[int]) -> Floats | None:
        """Return the gradients toward the goal at `positions`, or None if they are masked or the budget is too low."""
        trials = self._trials
        if self._is_masked or trials.remaining <= GRADIENT_COST:
            return None
        text = trials.text(plan)
        spans = find_token_spans(text, max(positions, default=0) + 1)
        gradient = trials.episode.oracle.gradient(text)
        self._is_masked = not (np.isfinite(gradient.vectors).all() and gradient.vectors.any())
        selected_spans = [spans[position] for position in positions]
        return None if self._is_masked else trials.sign * span_gradients(gradient, selected_spans)

    @cached_property
    def _tables(self) -> tuple[TokenTable, dict[str, int]]:
        episode, cached = self._trials.episode, GradientEstimator._cached_table
        embeddings, restricted = episode.oracle.embeddings, episode.limits.words == "vocabulary"
        if cached is None or cached[0] is not embeddings:
            tokens = episode.oracle.tokens
            table = token_table(tokens, embeddings, lambda word: not restricted or word in episode.vocabulary)
            rows = {word: row for row, word in enumerate(table.words)}
            cached = GradientEstimator._cached_table = embeddings, table, rows
        return cached[1:]
