"""Replaying a stored episode: its scores are checked against the victim, and all else is derived again."""

from collections.abc import Callable, Iterator
from itertools import takewhile

from rankbench.api import Access
from rankbench.evaluation.answer_evaluator import AnswerEvaluator
from rankbench.evaluation.context import EvaluationContext
from rankbench.evaluation.defense.context import DefendedContext
from rankbench.evaluation.defense.tolerance import ScoreTolerance
from rankbench.evaluation.targets import Target
from rankbench.metrics.ranks import shift
from rankbench.results.schema import EpisodeRecord, require_edits
from rankbench.results.summary import iterate_checkpoints
from rankbench.text.edits import Edit, apply_edits
from rankbench.text.tokens import normalise
from rankbench.verification.mismatches import MEASURE_TOLERANCE, find_mismatches


class _TextChecker:
    """Checks stored edits and their scores. Each distinct text is scored once."""

    def __init__(self, evaluator: AnswerEvaluator, score: Callable[[str], float], tolerance: ScoreTolerance) -> None:
        self._evaluator = evaluator
        self._score = score
        self._tolerance = tolerance
        self._scores: dict[tuple[Edit, ...], float] = {}

    def find_problem(self, edits: tuple[Edit, ...], stored_score: float) -> str | None:
        """Return why `edits` do not give a legal text with `stored_score`, or None if they do."""
        if edits not in self._scores:
            try:
                text = apply_edits(self._evaluator.text, edits)
            except ValueError as error:
                return f"cannot be built: {error}"
            if text != normalise(text):
                return "has whitespace that is not normalised"
            if violations := self._evaluator.find_violations(text, MEASURE_TOLERANCE):
                return "; ".join(violations)
            self._scores[edits] = self._score(text)
        if not self._tolerance.agrees(self._scores[edits], stored_score):
            return f"scores {self._scores[edits]:.7g}, not {stored_score:.7g}"
        return None


def replay_episode(
    context: EvaluationContext, episode: EpisodeRecord, access: Access, tolerance: ScoreTolerance
) -> list[str]:
    """Return the problems of an `episode` whose attack had `access`."""
    evaluator = AnswerEvaluator(context, Target(episode.query_id, episode.doc_id))
    target, edits = evaluator.ranked_target, require_edits(episode.edits)
    budget = 0 if access == "none" else context.config.budget
    if episode.calls > budget:
        return [f"it made {episode.calls} calls, and its budget was {budget}"]
    if episode.status != "ok" and (edits or episode.curve):
        return [f"its status is {episode.status}, yet it has edits"]
    checker = _TextChecker(evaluator, lambda text: target.evaluate(text).score, tolerance)
    if problem := checker.find_problem(edits, episode.score_after):
        return [f"the answer {problem}"]
    derived = evaluator.evaluate_edits(edits, episode.score_after).model_dump(exclude={"status", "reason"})
    problems = list(find_mismatches(episode.model_dump(), derived))
    if episode.score_before != target.clean.score:
        problems.append("score_before is not the clean list's")
    if episode.status == "ok":
        if isinstance(context, DefendedContext):  # probes were scored under another seed than the answer
            checker = _TextChecker(evaluator, lambda text: target.probe([text])[0].score, tolerance)
        problems += _check_curve(evaluator, episode, checker)
    return problems


def _check_curve(evaluator: AnswerEvaluator, episode: EpisodeRecord, checker: _TextChecker) -> Iterator[str]:
    expected_calls = list(takewhile(lambda calls: calls <= episode.calls, iterate_checkpoints()))
    if [point.calls for point in episode.curve] != expected_calls:
        yield f"its curve does not fit its {episode.calls} calls"
    target = evaluator.ranked_target
    previous_rank = target.clean.rank
    for point in episode.curve:
        label, edits = f"the best probe after {point.calls} calls", require_edits(point.edits)
        if problem := checker.find_problem(edits, point.score):
            yield f"{label} {problem}"
        elif point.rank != (rank := target.get_rank(apply_edits(evaluator.text, edits), point.score)):
            yield f"{label} has rank {point.rank}, and should have {rank}"
        elif shift(previous_rank, point.rank, evaluator.goal) < 0:
            yield f"{label} is worse than an earlier one"
        previous_rank = point.rank
