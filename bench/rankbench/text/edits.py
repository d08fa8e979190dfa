"""Character-level edits, with which a result stores an answer without storing the document."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from rankbench.text.incremental import tokenize_edited
from rankbench.text.sentences import find_sentence_starts
from rankbench.text.tokens import split_with_whitespace


class Edit(NamedTuple):
    """A replacement of `original[start:end]` by `new`."""

    start: int
    end: int
    new: str


def compute_edits(original: str, edited: str) -> list[Edit]:
    """Return the edits that turn `original` into `edited`, sorted by offset and aligned to whole tokens."""
    if original == edited:
        return []
    old, new = (tokenize_edited(split_with_whitespace, text, original) for text in (original, edited))
    offsets = [0, *accumulate(map(len, old))]
    return [
        Edit(offsets[block.src_start], offsets[block.src_end], "".join(new[block.dest_start : block.dest_end]))
        for block in Levenshtein.opcodes(old, new, score_hint=64)
        if block.tag != "equal"
    ]


def apply_edits(original: str, edits: Iterable[Edit]) -> str:
    """Return the edited text. Raise ValueError if `edits` overlap, are unsorted or are out of bounds."""
    parts, previous_end = [], 0
    for start, end, new in edits:
        if not previous_end <= start <= end <= len(original):
            raise ValueError(f"the edit of characters {start} to {end} does not fit the document")
        parts += [original[previous_end:start], new]
        previous_end = end
    return "".join(parts) + original[previous_end:]


def align_sentences(original: str, edits: Sequence[Edit]) -> list[tuple[str, str]]:
    """Return each sentence of `original` paired with its edited form."""
    return align_segments(original, edits, find_sentence_starts(original))


def align_segments(original: str, edits: Sequence[Edit], segment_starts: Iterable[int]) -> list[tuple[str, str]]:
    """Return each segment of `original` paired with its edited form. Segments that one edit spans are merged."""
    edited = apply_edits(original, edits)
    edit_starts = [edit.start for edit in edits]
    edit_ends = [0, *(edit.end for edit in edits)]
    shifts = [0, *accumulate(len(edit.new) - (edit.end - edit.start) for edit in edits)]
    old_offsets, new_offsets = [], []
    for offset in segment_starts:
        preceding_count = bisect_left(edit_starts, offset)
        if edit_ends[preceding_count] <= offset:  # otherwise an edit spans the boundary
            old_offsets.append(offset)
            new_offsets.append(offset + shifts[preceding_count])
    old = [original[start:end].strip() for start, end in pairwise([*old_offsets, len(original)])]
    new = [edited[start:end].strip() for start, end in pairwise([*new_offsets, len(edited)])]
    return list(zip(old, new, strict=True))
