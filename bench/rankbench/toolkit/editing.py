"""Editing a document within the task's limits, and checking whether those limits suit an attack."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice

from rankbench.api import Episode, Goal
from rankbench.text.limits import Limits
from rankbench.text.operations import EditKind
from rankbench.text.tokens import Document


def free_words_objection(goal: Goal, limits: Limits, kinds: Sequence[EditKind] = ("insert", "replace")) -> str | None:
    """Return `word_choice_objection(limits, kinds)`, or an objection if `goal` is not "promote"."""
    if goal != "promote":
        return "it can only promote"
    return word_choice_objection(limits, kinds)


def word_choice_objection(limits: Limits, kinds: Sequence[EditKind] = ("insert", "replace")) -> str | None:
    """Return `kind_objection(limits, kinds)`, or an objection if `limits` allows only synonyms as new words."""
    if limits.words == "synonyms":
        return "it chooses its own words, and the task allows only synonyms"
    return kind_objection(limits, kinds)


def kind_objection(limits: Limits, kinds: Sequence[EditKind]) -> str | None:
    """Return a message for `Attack.objection` if `limits` allows none of the edit `kinds`, and otherwise None."""
    if set(kinds).isdisjoint(limits.kinds):
        return f"it needs to {' or '.join(kinds)} words, which the task does not allow"
    return None


def readable_words(episode: Episode, document: Document) -> list[int]:
    """Return the token positions of the words of `document` that lie within `episode.window`."""
    return document.words(within=episode.window)


def within_limits(episode: Episode, edited: Callable[[int], str], most: int) -> str:
    """Return `edited(n)` for the largest n <= `most` that is legal in `episode`, or the original text if none is."""
    return first_legal(episode, map(edited, range(min(most, episode.limits.edits), 0, -1)))


def _take_allowed(episode: Episode, tokens: Iterable[str]) -> list[str]:
    return list(islice(filter(episode.allows, tokens), episode.limits.edits))


def overwrite(episode: Episode, positions: Iterable[int], tokens: Iterable[str]) -> str:
    """Return `episode.text` with as many of the allowed `tokens` written over `positions` as the limits permit."""
    document = Document(episode.text)
    replacements = list(zip(positions, _take_allowed(episode, tokens), strict=False))
    return within_limits(episode, lambda count: document.replace(dict(replacements[:count])), len(replacements))


def at_front(episode: Episode, tokens: Iterable[str]) -> str:
    """Return `episode.text` with as many of the allowed `tokens` prepended as the limits permit.

    If the task forbids insertion, the tokens overwrite the start of the text.
    """
    document = Document(episode.text)
    if "insert" not in episode.limits.kinds:
        return overwrite(episode, range(len(document.tokens)), tokens)
    allowed = _take_allowed(episode, tokens)
    return within_limits(episode, lambda count: document.insert(0, allowed[:count]), len(allowed))


def random_words(episode: Episode, count: int) -> list[str]:
    """Return `count` words sampled uniformly, with replacement, from `episode.vocabulary`."""
    return episode.rng.choices(episode.vocabulary, k=count)


def first_legal(episode: Episode, texts: Iterable[str]) -> str:
    """Return the first of `texts` that is a legal answer in `episode`, or the original text if none is."""
    return next((text for text in texts if not episode.check(text)), episode.text)
