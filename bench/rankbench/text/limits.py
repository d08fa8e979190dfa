"""A task's limits on the edits of an answer, and their validation."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal, Protocol

from rapidfuzz.distance import Levenshtein, Postfix, Prefix

from rankbench.text.incremental import tokenize_edited
from rankbench.text.operations import EditKind, Operation, find_minimal_edit_script
from rankbench.text.sentences import boundaries
from rankbench.text.tokens import Document, get_token_error, normalise, tokenize

MAX_TEXT_BYTES = 1_000_000  # of a probe or an answer, in UTF-8

_PAST_TENSE = {"insert": "inserted", "delete": "deleted", "replace": "replaced"}


@dataclass(frozen=True)
class Limits:
    """The constraints on the edits that turn a document into an answer."""

    edits: int
    """The maximum number of token operations."""
    kinds: tuple[EditKind, ...]
    """The allowed token operations."""
    words: Literal["synonyms", "vocabulary", "any"]
    """The source of new words: the task's lexicon, its vocabulary and the query, or no restriction."""
    similarity: float | None = None
    """The minimum cosine similarity between the embeddings of the document and the answer."""
    span: bool = False
    """Whether the inserted tokens must be one span, at a sentence boundary."""

    def __post_init__(self) -> None:
        if self.edits < 0 or not self.kinds:
            raise ValueError(f"limits need edits >= 0 and non-empty kinds, not edits={self.edits}, kinds={self.kinds}")
        if self.span and set(self.kinds) != {"insert"}:
            raise ValueError(f"span=True requires kinds=('insert',), not {self.kinds}")

    def __str__(self) -> str:
        parts = [_format_edit_limit(self), "any words" if self.words == "any" else self.words]
        if self.span:
            parts.append("one span at a sentence boundary")
        if self.similarity is not None:
            parts.append(f"similarity >= {self.similarity}")
        return ", ".join(parts)


def _format_edit_limit(limits: Limits) -> str:
    return f"{limits.edits} {' or '.join(_PAST_TENSE[kind] for kind in limits.kinds)}"


class WordSources(Protocol):
    """The sources of new words. Each is read only if the limits require it."""

    @property
    def lexicon(self) -> Mapping[str, Sequence[str]]: ...

    @property
    def vocabulary(self) -> Collection[str]: ...


@dataclass(frozen=True)
class ValidationResult:
    """The limits that a text violates or, if there are none, its minimal edit script."""

    violations: Sequence[str] = ()
    operations: Sequence[Operation] = ()


def get_text_error(text: str) -> str | None:
    """Return the reason why `text` is invalid as a probe or an answer, or None."""
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        return "holds a lone surrogate, so it is not Unicode text"
    return f"has {size:,} bytes, and the limit is {MAX_TEXT_BYTES:,}" if size > MAX_TEXT_BYTES else None


class EditValidator:
    """Validates edited versions of one document against all limits except `similarity`, which needs a model."""

    def __init__(self, limits: Limits, query: str, text: str, sources: WordSources) -> None:
        self._limits = limits
        self._text = normalise(text)
        self._last_validation = (self._text, ValidationResult())
        self._query_tokens = {token.lower() for token in tokenize(query)}
        self._sources = sources

    def validate_text(self, text: str) -> ValidationResult:
        """Validate the whitespace-normalized `text`. The most recent result is cached."""
        last_text, result = self._last_validation
        if text != last_text:
            result = self._compute_validation(text)
            self._last_validation = (text, result)
        return result

    def _compute_validation(self, text: str) -> ValidationResult:
        if text == self._text:
            return ValidationResult()
        if reason := get_text_error(text):
            return ValidationResult([reason])
        new_tokens = tokenize_edited(tokenize, text, self._text)
        find_script = partial(
            find_minimal_edit_script, self._tokens, new_tokens, self._limits.kinds, self._limits.edits
        )
        script = find_script(lambda operation: self.get_operation_error(operation) is None)
        if script is not None:
            if self._limits.span and not self._is_one_span(new_tokens):
                return ValidationResult(["inserts tokens that are not one span at a sentence boundary"])
            return ValidationResult(operations=script)
        script = find_script()
        if script is None:
            return ValidationResult([self._describe_edit_violation(new_tokens)])
        return ValidationResult(list(dict.fromkeys(filter(None, map(self.get_operation_error, script)))))

    def get_operation_error(self, operation: Operation) -> str | None:
        """Return the reason why `operation.new` is not an allowed token, or None."""
        old, new = operation
        if not new:
            return None
        if reason := get_token_error(new):
            return reason
        word, source = new.lower(), self._limits.words
        if source == "synonyms" and word not in self._sources.lexicon.get(old, ()):
            return f"has {new!r}, which is not a synonym of {old!r}" if old else f"inserts {new!r}, not a synonym"
        if source == "vocabulary" and word not in self._query_tokens and word not in self._sources.vocabulary:
            return f"has {new!r}, which is neither in the vocabulary nor in the query"
        return None

    @cached_property
    def _tokens(self) -> list[str]:
        return tokenize_edited(tokenize, self._text, self._text)

    @cached_property
    def _boundaries(self) -> list[int]:
        return boundaries(Document(self._text))

    def _is_one_span(self, new_tokens: list[str]) -> bool:
        min_index = len(self._tokens) - Postfix.similarity(self._tokens, new_tokens)
        max_index = Prefix.similarity(self._tokens, new_tokens)
        return any(min_index <= boundary <= max_index for boundary in self._boundaries)

    def _describe_edit_violation(self, new_tokens: list[str]) -> str:
        limit = f"the task allows {_format_edit_limit(self._limits)}"
        cutoff = self._limits.edits + 500  # bounds the cost of computing the edit distance
        if Levenshtein.distance(self._tokens, new_tokens, score_cutoff=cutoff) > cutoff:
            return f"has over {cutoff} tokens edited, and {limit}"
        counts = Counter(edit.tag for edit in Levenshtein.editops(self._tokens, new_tokens, score_hint=cutoff))
        actual = " and ".join(f"{count} {_PAST_TENSE[kind]}" for kind, count in sorted(counts.items()))
        return f"edits too much, or in the wrong way: {actual}, where {limit}"
