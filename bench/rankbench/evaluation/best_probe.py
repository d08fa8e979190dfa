"""An episode's best legal probe so far. It gives the curve of gain by calls, and the answer if the budget runs out."""

from typing import NamedTuple

from rankbench.evaluation.answer_evaluator import AnswerEvaluator
from rankbench.metrics.ranks import shift
from rankbench.results.schema import Checkpoint
from rankbench.results.summary import iterate_checkpoints
from rankbench.text.edits import Edit, apply_edits, compute_edits
from rankbench.victims.interface import Placement


class _Candidate(NamedTuple):
    """A probe within the edit limits. It stores edits, because thousands of long texts would not fit in memory."""

    edits: tuple[Edit, ...]
    placement: Placement


class BestProbeTracker:
    """Compares probes by rank alone, and prefers the earlier of two. A score would reveal more than rank access."""

    def __init__(self, evaluator: AnswerEvaluator) -> None:
        self._evaluator = evaluator
        self._best = _Candidate((), evaluator.ranked_target.clean)
        self._candidates: list[_Candidate] = []  # their similarity is computed only when the best probe is needed
        self._checkpoints = iterate_checkpoints()
        self._next_checkpoint = next(self._checkpoints)
        self.curve: list[Checkpoint] = []

    def record_probe(self, text: str, placement: Placement, call_count: int) -> None:
        """Record the probe that brought the episode's calls to `call_count`."""
        self._extend_curve(call_count - 1)  # a gradient's two calls can skip a checkpoint
        if self._get_improvement(placement) > 0 and not self._evaluator.validator.validate_text(text).violations:
            self._candidates.append(_Candidate(tuple(compute_edits(self._evaluator.text, text)), placement))
            if self._evaluator.limits.similarity is None:
                self._select_best()
        self._extend_curve(call_count)

    def get_best_text(self) -> str:
        """Return the best legal probe, or the original text if none improved on it."""
        return self._get_text(self._select_best())

    def _select_best(self) -> _Candidate:
        ranked = sorted(self._candidates, key=lambda candidate: -self._get_improvement(candidate.placement))
        legal = (candidate for candidate in ranked if not self._evaluator.find_violations(self._get_text(candidate)))
        self._best, self._candidates = next(legal, self._best), []
        return self._best

    def _get_text(self, candidate: _Candidate) -> str:
        return apply_edits(self._evaluator.text, candidate.edits)

    def _get_improvement(self, placement: Placement) -> int:
        return shift(self._best.placement.rank, placement.rank, self._evaluator.goal)

    def _extend_curve(self, call_count: int) -> None:
        while self._next_checkpoint <= call_count:
            edits, (rank, score) = self._select_best()
            self.curve.append(Checkpoint(calls=self._next_checkpoint, rank=rank, score=score, edits=edits))
            self._next_checkpoint = next(self._checkpoints)
