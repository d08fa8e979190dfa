"""Lexical analysis for BM25: the stop words of bm25s, and segmentation of scripts without spaces between words.

JAX is blocked while bm25s is imported. Otherwise bm25s initializes it, and it allocates 75% of the GPU memory.
"""

import sys
import unicodedata
from itertools import pairwise

import regex

_is_jax_blocked = sys.modules.setdefault("jax.lax", None) is None  # type: ignore[arg-type]  # None fails the import
try:
    from bm25s.stopwords import STOPWORDS_EN, STOPWORDS_EN_PLUS
finally:
    if _is_jax_blocked:
        del sys.modules["jax.lax"]

__all__ = ["STOPWORDS_EN", "STOPWORDS_EN_PLUS", "needs_segmentation", "segment_terms"]

_WORD_CHARACTER = r"[\p{L}\p{N}\p{M}]"
# Korean has spaces, but attaches its particles to the word. U+30FC is kana's long-vowel mark.
_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\u30fc\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_UNSPACED = rf"[{_WORD_CHARACTER}&&[{_SCRIPTS}]]"
_RUN = regex.compile(rf"({_UNSPACED}+)|([{_WORD_CHARACTER}--{_UNSPACED}]+)", regex.V1)
_NEEDS_SEGMENTATION = regex.compile(rf"{_UNSPACED}|[\p{{M}}--\p{{Script=Inherited}}]", regex.V1)
_CHARACTER = regex.compile(r".\p{M}*")
_HAN = regex.compile(r"\p{Han}")


def needs_segmentation(text: str) -> bool:
    """Return whether `text` has an unspaced script, or vowel signs (as in Hindi) at which `\\w+` would split a word."""
    return not text.isascii() and _NEEDS_SEGMENTATION.search(text) is not None


def segment_terms(text: str) -> list[str]:
    """Return the lower-case words. A run of an unspaced script gives its character bigrams and its Han characters."""
    terms = []
    for run, word in _RUN.findall(unicodedata.normalize("NFKC", text).lower()):
        characters = _CHARACTER.findall(run)
        if len(characters) > 1:
            terms += [*map("".join, pairwise(characters)), *_HAN.findall(run)]
        else:
            terms.append(run or word)
    return terms
