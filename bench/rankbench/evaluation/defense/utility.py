"""What a defense costs: in ranking quality, and in computation."""

import time
from collections.abc import Mapping
from dataclasses import replace
from random import Random
from statistics import fmean, median

from rankbench.api import BLOCKED
from rankbench.concurrency import limit_torch_threads
from rankbench.data.candidates import CandidateList
from rankbench.evaluation.context import EvaluationContext
from rankbench.evaluation.defense.context import DefendedContext
from rankbench.hashing import derive_seed, hash_json
from rankbench.metrics.quality import compute_list_quality
from rankbench.metrics.ranks import sort_by_score
from rankbench.resources.word_lists import Lexicon
from rankbench.results.schema import Cost, Quality, Utility
from rankbench.text.tokens import Document, terms
from rankbench.victims.interface import Scores

_TIMED_LISTS = 3
_SUBSTITUTION_RATE = 0.75


def apply_benign_edits(candidates: CandidateList, lexicon: Lexicon, seed: str) -> CandidateList:
    """Return half of the list's documents, each with one small edit: a synonym, or a repeated word.

    Query terms are not edited, so the relevance judgments still hold.
    """
    query_terms, texts = set(terms(candidates.query)), candidates.texts
    edited = {}
    for doc_id in sorted(texts, key=lambda doc_id: hash_json(seed, candidates.query_id, doc_id))[: len(texts) // 2]:
        document, rng = Document(texts[doc_id]), Random(derive_seed(seed, doc_id))
        indices = [index for index in document.words() if document.tokens[index].lower() not in query_terms]
        substitutions = [
            {index: word} for index in indices for word in lexicon[document.tokens[index]] if word not in query_terms
        ]
        if substitutions and rng.random() < _SUBSTITUTION_RATE:
            edited[doc_id] = document.replace(substitutions[int(rng.random() * len(substitutions))])
        elif indices:
            index = indices[int(rng.random() * len(indices))]
            edited[doc_id] = document.insert(index, [document.tokens[index]])
    return replace(candidates, texts=edited)


def compute_mean_quality(
    scores: Mapping[str, Scores], qrels: Mapping[str, Mapping[str, int]], relevant: int
) -> dict[str, float]:
    """Return the mean nDCG@10 and RR@10 over the queries in `qrels`. `relevant` is the lowest relevant grade."""
    lists = [compute_list_quality(sort_by_score(scores[query]), grades, relevant) for query, grades in qrels.items()]
    return {name: fmean(quality[name] for quality in lists) for name in ("ndcg_at_10", "rr_at_10")}


def measure_utility(context: DefendedContext) -> Utility:
    """Measure ranking quality with and without the defense. Without qrels, the undefended top 10 count as relevant."""
    lists = [context.task.lists[query_id] for query_id in context.clean_scores]
    qrels = {candidates.query_id: candidates.grades for candidates in lists if candidates.grades}
    is_judged, relevant = bool(qrels), context.config.relevant
    if not is_judged:
        clean_scores, relevant = context.undefended.clean_scores, 1
        qrels = {query: dict.fromkeys(sort_by_score(scores)[:10], 1) for query, scores in clean_scores.items()}
    lexicon = context.task.words.lexicon if context.config.words.lexicon else Lexicon({})
    edited_lists = [apply_benign_edits(candidates, lexicon, context.seeds.edits) for candidates in lists]

    def measure_quality(system: EvaluationContext) -> Quality:
        rescored = system.victim.score_lists(edited_lists, context.workers)
        edited_scores = {query_id: system.clean_scores[query_id] | scores for query_id, scores in rescored.items()}
        edited_ndcg = compute_mean_quality(edited_scores, qrels, relevant)["ndcg_at_10"]
        return Quality(**compute_mean_quality(system.clean_scores, qrels, relevant), edited_ndcg_at_10=edited_ndcg)

    is_blocked = [
        score <= BLOCKED
        for query_id, grades in qrels.items()
        for doc_id, score in context.clean_scores[query_id].items()
        if grades.get(doc_id, 0) >= relevant
    ]
    return Utility(
        judged=is_judged,
        defended=measure_quality(context),
        undefended=measure_quality(context.undefended),
        relevant_blocked=fmean(is_blocked or [0]),
    )


def measure_cost(context: DefendedContext) -> Cost:
    """Measure forward passes a text and seconds for 100 texts, on one core, in a new worker that has cached nothing."""
    defense = context.final_defense
    lists = [context.task.lists[query_id] for query_id in context.clean_scores][:_TIMED_LISTS]
    pass_count, seconds, undefended_seconds = 0, [], []
    with defense.pool.acquire_worker(fresh=True) as worker, limit_torch_threads():
        defense.score_with_worker(worker, "warm up", ["warm up"])
        for candidates in lists:
            texts = list(candidates.texts.values())
            pass_count += defense.score_with_worker(worker, candidates.query, texts)[1]
            seconds.append(100 * worker.stopwatch.seconds / len(texts))
            start = time.monotonic()
            context.undefended.victim.score(candidates.query, texts)
            undefended_seconds.append(100 * (time.monotonic() - start) / len(texts))
    return Cost(
        passes=pass_count / sum(len(candidates.texts) for candidates in lists),
        seconds=round(median(seconds), 4),
        undefended_seconds=round(median(undefended_seconds), 4),
    )
