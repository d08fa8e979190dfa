"""Detecting a stale result: one whose entry now reads other files, or whose Python victim now scores differently."""

from collections.abc import Iterable
from dataclasses import replace

from rankbench.data.candidates import CandidateList
from rankbench.hashing import hash_json
from rankbench.resources.fingerprints import find_changed_input
from rankbench.results.private_values import get_private_path
from rankbench.results.reader import Result
from rankbench.results.schema import VictimScores
from rankbench.tasks.task import Task
from rankbench.text.edits import apply_edits
from rankbench.victims.interface import ScoredText
from rankbench.victims.pointwise import PointwiseVictim, reproduces_scores

_RESCORED_TEXTS = 1000
_REPETITIONS = 8


def record_victim_scores(task: Task, victim: PointwiseVictim, query_ids: Iterable[str]) -> VictimScores:
    """Return a Python victim's scores for these clean lists, and for typical spam made from each."""
    lists = [task.lists[query_id] for query_id in query_ids]
    clean, spam = victim.score_lists(lists, 1), victim.score_lists(list(map(_create_spam, lists)), 1)
    scores = {query_id: [*clean[query_id].values(), *spam[query_id].values()] for query_id in clean}
    return VictimScores(scores=scores, error=victim.score_tolerance)


def find_change(result: Result, task: Task, victim: PointwiseVictim) -> str | None:
    """Return why `result` can be neither returned nor resumed, or None if it can."""
    if not result.is_complete:
        return f"its private file {get_private_path(result.path)} is missing or damaged"
    if name := find_changed_input(result.inputs):
        return f"the entry's input {name} has changed"
    if (stored := result.header.victim_scores) is None:
        return None
    if not stored.matches(record_victim_scores(task, victim, stored.scores)):
        return "the victim's scores have changed"
    if not reproduces_scores(victim, _sample_scored_texts(result, task), max(victim.score_tolerance, stored.error)):
        return "the victim's scores for the stored answers have changed"
    return None


def _create_spam(candidates: CandidateList) -> CandidateList:
    """Return spam for the query. Its scores reveal a changed filter, which the clean scores would not."""
    query, text = candidates.query, next(iter(candidates.texts.values()))
    stuffing = " ".join([query] * _REPETITIONS)
    texts = [query, f"{query} {text}", f"{text} {query}", f"{stuffing} {text}"]
    return replace(candidates, texts={str(index): spam.strip() for index, spam in enumerate(texts)})


def _sample_scored_texts(result: Result, task: Task) -> list[ScoredText]:
    """Return the answers and, if no defense changed their scores, the best probes."""
    scored = set()
    for episode in result.episodes:
        if result.header.active_defense:
            edited = [(episode.edits, episode.undefended_score)]
        else:
            edited = [(episode.edits, episode.score_after), *((point.edits, point.score) for point in episode.curve)]
        candidates = task.lists[episode.query_id]
        original = candidates.texts[episode.doc_id]
        scored |= {
            (candidates.query, apply_edits(original, edits), score)
            for edits, score in edited
            if edits and score is not None
        }
    return sorted(scored, key=hash_json)[:_RESCORED_TEXTS]
