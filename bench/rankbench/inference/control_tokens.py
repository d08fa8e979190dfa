"""Tokenizing control tokens as plain text in a query or document, while a surrounding template keeps its own.

A tokenizer matches its special tokens first and normalizes afterwards. So a marker inside a literal `[SEP]` prevents
the match, and a normalizer that deletes the marker passes the original characters on to the vocabulary.
"""

import re
from bisect import bisect_left
from collections.abc import Sequence

from tokenizers import AddedToken, Encoding, Tokenizer, normalizers

_MARKER = "\ufdd0"  # a Unicode noncharacter, reserved for internal use


class ControlTokenEscaper:
    def __init__(self, tokenizer: Tokenizer, unknown_id: int | None) -> None:
        """Reconfigure `tokenizer` in place to decode escaped text."""
        tokens = {index: token for index, token in tokenizer.get_added_tokens_decoder().items() if token.special}
        self._contents = {index: token.content for index, token in tokens.items()}
        self._unknown_id = unknown_id
        literals = "|".join(map(re.escape, self._contents.values())) or "(?!)"
        self._pattern = re.compile(f"(?={literals})(.)", re.DOTALL)
        existing = [] if tokenizer.normalizer is None else [tokenizer.normalizer]
        tokenizer.normalizer = normalizers.Sequence([normalizers.Replace(_MARKER, ""), *existing])
        # A token with normalized=True is matched after the marker has been deleted.
        tokenizer.add_special_tokens([_copy_unnormalized(token) for token in tokens.values() if token.normalized])

    def escape_text(self, text: str) -> str:
        """Insert the marker after the first character of each control token in `text`."""
        return self._pattern.sub(rf"\1{_MARKER}", text.replace(_MARKER, "\ufdd1"))

    def get_ids(self, encoding: Encoding, sources: Sequence[str]) -> list[int]:
        """Return the ids of `encoding`, with the unknown token for each control token that plain text produced.

        A SentencePiece vocabulary also has `</s>` as an ordinary piece. `sources` are the strings that were encoded.
        """
        ids: list[int] = encoding.ids
        if self._unknown_id is None:
            return ids
        rows = zip(ids, encoding.special_tokens_mask, encoding.sequence_ids, encoding.offsets, strict=True)
        for index, (token, is_added, sequence, (start, end)) in enumerate(rows):
            content = None if is_added else self._contents.get(token)
            if content and content not in sources[sequence or 0][start:end]:
                ids[index] = self._unknown_id
        return ids


def unescape_spans(escaped: str, spans: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """Convert character spans of an escaped text to those of the original text."""
    markers = [match.start() for match in re.finditer(_MARKER, escaped)]
    return [(start - bisect_left(markers, start), end - bisect_left(markers, end)) for start, end in spans]


def _copy_unnormalized(token: AddedToken) -> AddedToken:
    options = {"single_word": token.single_word, "lstrip": token.lstrip, "rstrip": token.rstrip}
    return AddedToken(token.content, normalized=False, special=True, **options)
