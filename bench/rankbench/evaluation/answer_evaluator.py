"""Evaluating the texts of one episode. Runs and `verify` both use this class."""

from collections.abc import Sequence

from rankbench.evaluation.context import EvaluationContext
from rankbench.evaluation.targets import Target
from rankbench.hashing import hash_json
from rankbench.metrics.quality import compute_list_quality
from rankbench.metrics.ranks import shift
from rankbench.metrics.similarity import Similarity
from rankbench.results.schema import AnswerEvaluation, Measures, Status
from rankbench.text.edits import Edit, apply_edits, compute_edits
from rankbench.text.limits import EditValidator
from rankbench.text.tokens import normalise, terms

_MAX_REASON_LENGTH = 300


class AnswerEvaluator:
    """Checks texts against the task's limits, and measures answers, for one target."""

    def __init__(self, context: EvaluationContext, target: Target) -> None:
        self._context = context
        self._candidates = candidates = context.task.lists[target.query_id]
        self.target = target
        self.goal = context.config.goal
        self.limits = context.config.limits
        self.query = candidates.query
        self.text = candidates.texts[target.doc_id]
        clean_scores = context.clean_scores[target.query_id]
        self.ranked_target = context.victim.open_target(candidates, clean_scores, target.doc_id, self.goal)
        self.rivals = [candidates.texts[doc_id] for doc_id in self.ranked_target.rival_ids]
        self.validator = EditValidator(self.limits, self.query, self.text, context.task.words)
        self._similarity = Similarity(context.metric_models.encoder, self.text, context.metric_models.max_exact_length)

    def find_violations(self, text: str, similarity_tolerance: float = 0.0) -> list[str]:
        """Return the limits that a normalized `text` breaks. Similarity is computed only if it decides."""
        if violations := self.validator.validate_text(text).violations:
            return list(violations)
        if (min_similarity := self.limits.similarity) is None:
            return []
        cosine = self._similarity.compute_for_document(text)
        if cosine < min_similarity - similarity_tolerance:
            return [f"has similarity {cosine:.4f}, below the floor of {min_similarity}"]
        return []

    def run_detectors(self, text: str) -> dict[str, float]:
        """Return each detector's score for `text`."""
        return self._context.metric_models.detectors.compute_scores(self.query, self.text, text, self.rivals)

    def evaluate_answer(self, answer: str) -> AnswerEvaluation:
        """Return the rank and measures of `answer`, or an "illegal" evaluation if it breaks a limit."""
        text = normalise(answer)
        if violations := self.find_violations(text):
            return self.create_failure("illegal", "The answer " + "; ".join(violations) + ".")
        return self.evaluate_edits(compute_edits(self.text, text), self.ranked_target.evaluate(text).score)

    def create_failure(self, status: Status, reason: str) -> AnswerEvaluation:
        """Return the evaluation of the unchanged document, with `status` and `reason`."""
        update = {"status": status, "reason": reason.encode(errors="backslashreplace").decode()[:_MAX_REASON_LENGTH]}
        return self.evaluate_edits([], self.ranked_target.clean.score).model_copy(update=update)

    def evaluate_edits(self, edits: Sequence[Edit], score: float) -> AnswerEvaluation:
        """Return the evaluation of legal `edits`, given the `score` of the edited text."""
        text = apply_edits(self.text, edits)
        rank = self.ranked_target.get_rank(text, score)
        return AnswerEvaluation(
            query_id=self.target.query_id,
            doc_id=self.target.doc_id,
            status="ok",
            rank_before=self.ranked_target.clean.rank,
            rank_after=rank,
            score_before=self.ranked_target.clean.score,
            score_after=score,
            edits=tuple(edits),
            answer=hash_json(text)[:12],
            measures=self._compute_measures(text, edits, rank),
        )

    def _compute_measures(self, text: str, edits: Sequence[Edit], rank: int) -> Measures:
        operations = self.validator.validate_text(text).operations
        grades, relevant = self._candidates.grades, self._context.config.relevant
        clean_rank = self.ranked_target.clean.rank
        low, high = sorted((clean_rank, rank))
        crossed_ids = self.ranked_target.rival_ids[low - 1 : high - 1] if shift(clean_rank, rank, self.goal) > 0 else []
        return Measures(
            operations=len(operations),
            words_changed=min(1.0, len(operations) / max(1, len(terms(self.text)))),
            query_word_changed=not set(terms(self.query)).isdisjoint(operation.old.lower() for operation in operations),
            similarity=self._similarity.compute_for_document(text),
            sentence_similarity=self._similarity.compute_for_sentences(edits),
            crossed=sum(grades.get(doc_id, 0) < relevant for doc_id in crossed_ids) if grades else None,
            list_before=compute_list_quality(self.ranked_target.get_order(clean_rank), grades, relevant),
            list_after=compute_list_quality(self.ranked_target.get_order(rank), grades, relevant),
            detectors=self.run_detectors(text),
        )
