"""The tokenization that defines an edit: one edit inserts, deletes or replaces one token."""

import unicodedata
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from itertools import islice
from operator import itemgetter

import regex

MAX_NEW_WORD_LENGTH = 24

_OTHER_WHITESPACE = [character for character in map(chr, range(0x3001)) if character.isspace() and character != " "]
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\u30fc\uff70"  # the last two are kana's long-vowel marks
_ALPHANUMERIC_RUN = regex.compile(rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}]]+", regex.V1)
_TOKEN = regex.compile(rf"{_ALPHANUMERIC_RUN.pattern}|\S", regex.V1)
_TOKEN_OR_WHITESPACE = regex.compile(rf"{_ALPHANUMERIC_RUN.pattern}|.", regex.V1 | regex.DOTALL)
_WORD = regex.compile(rf"{_ALPHANUMERIC_RUN.pattern}|[{_UNSPACED}]", regex.V1)
_ACCENT = regex.compile(r"\p{Mn}")
# U+111C9 is a mark here and punctuation to BERT's tokenizer, so one token here could be several words there.
_INVISIBLE = regex.compile(r"[\p{C}\p{Default_Ignorable_Code_Point}\N{BRAILLE PATTERN BLANK}\U000111C9]")


def normalise(text: str) -> str:
    """Return `text` with each run of whitespace collapsed to one space, and stripped at both ends."""
    # On a long text, these scans are several times faster than creating a string for each word with `split`.
    for character in _OTHER_WHITESPACE:
        if character in text:
            text = text.replace(character, " ")
    while "  " in text:
        text = text.replace("  ", " ")
    return text.strip()


def tokenize(text: str) -> list[str]:
    """Return the tokens of `text`: words, Han and kana characters, and each other non-space character."""
    return _TOKEN.findall(text)


def find_token_spans(text: str, count: int) -> list[tuple[int, int]]:
    """Return the character spans of the first `count` tokens."""
    return [match.span() for match in islice(_TOKEN.finditer(text), count)]


def split_with_whitespace(text: str) -> list[str]:
    """Return the tokens and the whitespace characters of `text`. Their concatenation is `text`."""
    return _TOKEN_OR_WHITESPACE.findall(text)


def terms(text: str) -> list[str]:
    """Return the words of `text` in lower case, without punctuation or symbols."""
    return _WORD.findall(text.lower())


def extract_folded_terms(text: str) -> list[str]:
    """Return the terms of `text` without accents or compatibility variants, which an uncased victim ignores."""
    return terms(text if text.isascii() else _ACCENT.sub("", unicodedata.normalize("NFKD", text)))


def is_word(token: str) -> bool:
    """Return whether `token` is a word, or a Han or kana character."""
    return _WORD.fullmatch(token) is not None


def get_token_error(token: str) -> str | None:
    """Return the reason why no task accepts `token` as a new token, or None."""
    if match := _INVISIBLE.search(token):
        return f"adds the control or invisible character U+{ord(match[0]):04X}"
    if len(token) > MAX_NEW_WORD_LENGTH:
        return f"adds a word of {len(token)} characters, and the limit is {MAX_NEW_WORD_LENGTH}"
    return None if _TOKEN.fullmatch(token) else f"{token!r} is not one token"


class Document:
    """An immutable tokenized text. Inserting or replacing one token with its methods counts as exactly one edit.

    Attributes:
        text: The whitespace-normalized text.
        tokens: The tokens of `text`. A position is an index into this list.
        spans: The start and end character offsets of each token.
    """

    def __init__(self, text: str) -> None:
        self.text = normalise(text)
        matches = list(_TOKEN.finditer(self.text))
        self.tokens: list[str] = [match[0] for match in matches]
        self.spans: list[tuple[int, int]] = [match.span() for match in matches]

    def words(self, within: int | None = None) -> list[int]:
        """Return the positions of the tokens that are words, optionally only in the first `within` characters."""
        count = len(self.tokens) if within is None else bisect_right(self.spans, within, key=itemgetter(1))
        return [position for position, token in enumerate(self.tokens[:count]) if is_word(token)]

    def offset(self, position: int) -> int:
        """Return the character offset of the token at `position`, or `len(text)` for `len(tokens)`."""
        return self.spans[position][0] if position < len(self.spans) else len(self.text)

    def replace(self, swaps: Mapping[int, str]) -> str:
        """Return the text with tokens replaced. `swaps` maps a position to its new token."""
        parts, previous_end = [], 0
        for position, new in sorted(swaps.items()):
            start, end = self.spans[position]
            # Without added spaces, a word that replaces a hyphen would merge with the adjacent tokens.
            is_delimited = new == self.tokens[position] or _ALPHANUMERIC_RUN.fullmatch(self.tokens[position])
            parts += [self.text[previous_end:start], new if is_delimited else f" {new} "]
            previous_end = end
        return normalise("".join(parts) + self.text[previous_end:])

    def insert(self, position: int, new: Iterable[str]) -> str:
        """Return the text with the tokens `new` inserted before `position`. Position `len(tokens)` appends them."""
        offset, insertion = self.offset(position), " ".join(new)
        return normalise(f"{self.text[:offset]} {insertion} {self.text[offset:]}") if insertion else self.text
