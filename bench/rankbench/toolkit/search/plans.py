"""Edit plans: immutable, hashable sets of edits that a search can mutate and compare."""

from collections.abc import Iterable
from itertools import count, repeat
from typing import NamedTuple

from rankbench.text.tokens import Document, normalise

TOKEN_SPLITTER = "\N{DEGREE SIGN}"
"""Inserted without a following space, so that a subword tokenizer splits the next word into different pieces."""


class Site(NamedTuple):
    """An insertion before the token at `position` (`len(tokens)` appends), or a replacement of that token."""

    position: int
    insert: bool


class Change(NamedTuple):
    """One edit that puts `word` at `site`. An empty `word` deletes the token."""

    site: Site
    word: str


Plan = tuple[Change, ...]
"""The edits to one document. Words inserted at the same site appear in the plan's order."""


def edited(document: Document, plan: Plan) -> str:
    """Return the text of `document` after applying `plan`."""
    end = len(document.tokens)
    replacements = {site.position: word for site, word in plan if not site.insert}
    for (position, insert), word in reversed(plan):
        if insert:
            rest = replacements.get(position, document.tokens[position] if position < end else "")
            replacements[position] = word + rest if word == TOKEN_SPLITTER else f"{word} {rest}"
    suffix = replacements.pop(end, "")
    return normalise(f"{document.replace(replacements)} {suffix}")


def get_edited_indices(plan: Plan) -> list[int]:
    """Return the token index of each change's word in the edited text. `plan` must contain no deletion."""
    order = sorted(range(len(plan)), key=lambda index: (plan[index].site.position, not plan[index].site.insert))
    positions, insertion_count = [0] * len(plan), 0
    for index in order:
        positions[index] = plan[index].site.position + insertion_count
        insertion_count += plan[index].site.insert
    return positions


def in_a_row(document: Document, start: Site, words: Iterable[str]) -> Plan:
    """Return a plan that inserts `words` at `start`, or overwrites tokens from `start` up to the end of `document`."""
    if start.insert:
        return tuple(map(Change, repeat(start), words))
    changes = (Change(Site(position, False), word) for position, word in zip(count(start.position), words))
    return tuple(change for change in changes if change.site.position < len(document.tokens))
