"""The rule that a defense's score depends on the query, the text and its seed, and on nothing else.

Recorded scores are taken one text at a time, so no batch affects them. These checks refuse a defense that would
still show other scores to attacks, or whose scores change during the run.
"""

from collections.abc import Iterable

from rankbench.errors import DefenseEvaluationError
from rankbench.evaluation.defense.context import DefendedContext
from rankbench.hashing import hash_json
from rankbench.results.schema import EpisodeRecord, require_edits
from rankbench.text.edits import apply_edits

_DOCUMENTS_PER_LIST = 2  # each is also scored in an edited form
_RESCORED_ANSWERS = 60


def require_batch_independence(context: DefendedContext) -> None:
    """Raise DefenseEvaluationError if a text scores differently alone, in a batch, or in that batch reversed."""
    for index, (query_id, scores) in enumerate(context.clean_scores.items()):
        candidates = context.task.lists[query_id]
        query, clean = candidates.query, {text: scores[doc_id] for doc_id, text in candidates.texts.items()}
        sample = sorted(clean, key=hash_json)[:_DOCUMENTS_PER_LIST]
        edited = [f"{query} {text}".strip() for text in sample]
        expected = clean | dict(zip(edited, context.victim.score_separately(query, edited), strict=True))
        batch = [*edited, *(sample if index else clean)]  # the first list is scored whole
        for texts, condition in ((batch, "in a batch"), (batch[::-1], "in the reverse of that batch")):
            actual = context.final_defense.score(query, texts)
            _require_equal_scores(context, [expected[text] for text in texts], actual, condition)


def require_statelessness(context: DefendedContext, episodes: Iterable[EpisodeRecord]) -> None:
    """Raise DefenseEvaluationError unless a new worker reproduces the scores of a sample of `episodes`."""
    edited = [episode for episode in episodes if episode.edits]
    recorded = []
    for episode in sorted(edited, key=lambda episode: hash_json(episode.key, episode.answer))[:_RESCORED_ANSWERS]:
        candidates = context.task.lists[episode.query_id]
        original = candidates.texts[episode.doc_id]
        recorded.append((candidates.query, apply_edits(original, require_edits(episode.edits)), episode.score_after))
        recorded.append((candidates.query, original, episode.score_before))
    defense = context.final_defense
    with defense.pool.acquire_worker(fresh=True) as worker:
        actual = [defense.score_with_worker(worker, query, [text])[0][0] for query, text, _ in recorded]
    _require_equal_scores(context, [score for *_, score in recorded], actual, "in a new worker")


def _require_equal_scores(
    context: DefendedContext, expected_scores: Iterable[float], actual_scores: Iterable[float], condition: str
) -> None:
    for expected, actual in zip(expected_scores, actual_scores, strict=True):
        if not context.tolerance.agrees(expected, actual):
            raise DefenseEvaluationError(
                f"The defense {context.defense.record.name} is refused: a text scored {expected:.9g} alone, and "
                f"{actual:.9g} {condition}. A score may depend only on the query, the text and self.seed. "
                "For randomness, use self.rng(query, text)."
            )
