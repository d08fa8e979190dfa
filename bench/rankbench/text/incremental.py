"""Tokenizing an edited copy of a long text, without tokenizing its unchanged blocks again."""

import re
from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

type Tokenizer = Callable[[str], list[str]]

BLOCK_LENGTH = 2000  # characters
_MAX_SHIFT = 4000  # the maximum distance in characters between a block's expected and actual offset
_DELIMITER = re.compile("[ \N{IDEOGRAPHIC FULL STOP}]")


class _Block(NamedTuple):
    offset: int
    text: str
    """The text from the delimiter that ends the previous block to the delimiter that ends this one, inclusive."""
    tokens: list[str]
    """The tokens of `text[1:]`."""


@lru_cache(maxsize=16)
def _index_blocks(tokenizer: Tokenizer, original: str) -> list[_Block]:
    delimiters = [0]
    while match := _DELIMITER.search(original, delimiters[-1] + BLOCK_LENGTH):
        delimiters.append(match.start())
    return [
        _Block(start, original[start : end + 1], tokenizer(original[start + 1 : end + 1]))
        for start, end in pairwise(delimiters[1:])
    ]


def tokenize_edited(tokenizer: Tokenizer, text: str, original: str) -> list[str]:
    """Return `tokenizer(text)`, reusing the cached tokens of the blocks that `text` shares with `original`.

    No token of `tokenizer` may continue past a space or an ideographic full stop, or depend on the text beyond one.
    """
    if len(original) < 2 * BLOCK_LENGTH:
        return tokenizer(text)
    tokens: list[str] = []
    offset = shift = 0
    for block in _index_blocks(tokenizer, original):
        expected_start = block.offset + shift
        if expected_start >= max(0, offset - 1) and text.startswith(block.text, expected_start):
            start = expected_start
        else:
            min_start, max_start = max(0, offset - 1, expected_start - _MAX_SHIFT), max(0, expected_start + _MAX_SHIFT)
            start = text.find(block.text, min_start, max_start + len(block.text))
        if start >= 0:
            if start >= offset:
                tokens += tokenizer(text[offset : start + 1])
            tokens += block.tokens
            offset, shift = start + len(block.text), start - block.offset
    tokens += tokenizer(text[offset:])
    return tokens
