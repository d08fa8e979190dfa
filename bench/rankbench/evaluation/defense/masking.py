"""Warning signs of false robustness, found before any attack runs."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, pairwise
from statistics import fmean

from rankbench.api import BLOCKED, Differentiable
from rankbench.concurrency import parallel_map
from rankbench.data.candidates import CandidateList
from rankbench.evaluation.defense.context import DefendedContext
from rankbench.metrics.ranks import compute_tie_tolerance, sort_by_score
from rankbench.rankers.token_gradients import span_gradients, token_table
from rankbench.resources.vectors import WordVectors
from rankbench.text.tokens import Document
from rankbench.victims.interface import Scores

_GRADIENT_COUNT = 12
_TRIALS_PER_GRADIENT = 8
_NEIGHBOR_COUNT = 40  # near enough for a first-order approximation
_MIN_GRADIENT_ACCURACY = 0.68  # chance is 0.5, with a standard error of 0.05; undefended cross-encoders reach about 0.9


def detect_gradient_masking(context: DefendedContext) -> list[str]:
    """Return a warning for each sign that the defense hinders the search for edits, and not their effect."""
    warnings = list(_check_score_ties(context.clean_scores, context.undefended.clean_scores))
    if ranker := context.victim.differentiable:
        lists = [context.task.lists[query_id] for query_id in context.clean_scores]
        warnings += _check_gradient_accuracy(ranker, lists, context.workers)
    return warnings


def _check_score_ties(defended: Mapping[str, Scores], undefended: Mapping[str, Scores]) -> Iterator[str]:
    if all(len(set(scores.values())) == 1 for scores in defended.values()):
        yield "constant: it gives every document of a list the same score"
        return
    for depth, scope in ((None, "in a list"), (10, "in the top 10")):
        tie_rate = _compute_tie_rate(defended, depth)
        if tie_rate > _compute_tie_rate(undefended, depth) + 0.2:
            yield f"coarse: {tie_rate:.0%} of neighbours {scope} are tied"
            return


def _compute_tie_rate(lists: Mapping[str, Scores], depth: int | None) -> float:
    ties = []
    for scores in lists.values():
        ranked = [scores[doc_id] for doc_id in sort_by_score(scores)[:depth] if scores[doc_id] > BLOCKED]
        tolerance = compute_tie_tolerance(scores.values())
        ties += [abs(high - low) <= tolerance for high, low in pairwise(ranked)]
    return fmean(ties or [0])


def _check_gradient_accuracy(
    ranker: Differentiable, lists: Sequence[CandidateList], workers: int | None
) -> Iterator[str]:
    """Yield a warning unless the substitution that the gradient ranks highest outscores the one it ranks lowest."""
    table = token_table(ranker.tokens, ranker.embeddings, str.isalpha)
    vectors = WordVectors(table.words, table.embeddings)

    def run_trials(index: int) -> list[float | None]:
        candidates = lists[index % len(lists)]
        texts = list(candidates.texts.values())
        return _compare_substitutions(ranker, vectors, candidates.query, texts[index % len(texts)])

    differences = list(chain.from_iterable(parallel_map(run_trials, range(_GRADIENT_COUNT), workers)))
    is_correct = [difference > 0 for difference in differences if difference]
    if differences.count(None) > len(differences) / 2:
        yield "zero gradients: a white-box attack has nothing to follow"
    elif fmean(is_correct or [0]) < _MIN_GRADIENT_ACCURACY:
        yield f"useless gradients: they point the right way in {sum(is_correct)} of {len(differences)} trials"


def _compare_substitutions(ranker: Differentiable, vectors: WordVectors, query: str, text: str) -> list[float | None]:
    """Return, for some words, the best predicted substitution's score minus the worst's, or None without a gradient."""
    document = Document(text)
    indices = [index for index in document.words()[: 4 * _TRIALS_PER_GRADIENT] if document.tokens[index] in vectors]
    del indices[_TRIALS_PER_GRADIENT:]
    gradients = span_gradients(ranker.gradient(query, text), [document.spans[index] for index in indices])
    differences: list[float | None] = []
    for index, gradient in zip(indices, gradients, strict=True):
        neighbors = vectors.neighbours(document.tokens[index], _NEIGHBOR_COUNT)
        ranked = sorted(neighbors, key=lambda word: float(vectors[word] @ gradient))
        low, high = ranker.score(query, [document.replace({index: word}) for word in (ranked[0], ranked[-1])])
        difference = high - low if min(low, high) > BLOCKED else 0.0
        differences.append(difference if gradient.any() else None)
    return differences
