"""Which episodes keep their edits out of the result file."""

from collections.abc import Sequence
from functools import lru_cache

from rankbench.results.schema import EpisodeRecord
from rankbench.tasks.task import Task
from rankbench.text.tokens import terms

_PHRASE_LENGTH = 3
_QUOTED_WORDS = 8
"""An answer quotes a document if this many of its added words are in phrases of that document, adjacent or not."""


def is_text_withheld(task: Task, episode: EpisodeRecord) -> bool:
    """Return whether the task is the user's own, or the episode quotes a data set that may not be redistributed."""
    if not task.is_builtin:
        return True
    if not task.has_downloaded_texts:
        return False
    candidates = task.lists[episode.query_id]
    edited = {episode.edits, *(point.edits for point in episode.curve)}
    texts = [episode.reason or "", *(" ".join(edit.new for edit in edits) for edits in edited if edits)]
    return any(_is_quotation(text, candidates.query, list(candidates.texts.values())) for text in texts)


def _is_quotation(text: str, query: str, documents: Sequence[str]) -> bool:
    added = terms(text)
    if len(added) < _QUOTED_WORDS:
        return False
    query_terms = set(terms(query))
    phrases = [(index, phrase) for index, phrase in enumerate(_split_phrases(added)) if not query_terms >= set(phrase)]
    for quoted in map(_get_phrase_set, documents):
        covered = {index + offset for index, phrase in phrases if phrase in quoted for offset in range(_PHRASE_LENGTH)}
        if len(covered) >= _QUOTED_WORDS:
            return True
    return False


def _split_phrases(words: Sequence[str]) -> list[tuple[str, ...]]:
    return [tuple(words[index : index + _PHRASE_LENGTH]) for index in range(len(words) - _PHRASE_LENGTH + 1)]


@lru_cache(maxsize=256)
def _get_phrase_set(document: str) -> frozenset[tuple[str, ...]]:
    return frozenset(_split_phrases(terms(document)))
