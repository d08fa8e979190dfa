from types import SimpleNamespace

import pytest

from rankbench.resources.word_lists import Lexicon, Vocabulary
from rankbench.text.limits import EditValidator, Limits

SOURCES = SimpleNamespace(lexicon=Lexicon({"big": ["large"], "cat": ["kitten"]}), vocabulary=Vocabulary(["dog"]))
TEXT = "A Big cat sleeps. It purrs."
ALL_KINDS = ("insert", "delete", "replace")


def validate_text(text, *limits, **options):
    return EditValidator(Limits(*limits, **options), "Flea life?", TEXT, SOURCES).validate_text(text)


@pytest.mark.parametrize(
    ("text", "limits", "operation_count"),
    [
        (TEXT, (0, ("replace",), "synonyms"), 0),
        ("A LARGE Kitten sleeps. It purrs.", (2, ("replace",), "synonyms"), 2),
        ("dog flea ? A Big cat sleeps. It purrs.", (3, ("insert",), "vocabulary"), 3),
        ("Big cat sleeps. It purrs. Now", (2, ALL_KINDS, "any"), 2),
        ("Big cat sleeps. It purrs. Now", (8, ("replace",), "any"), 8),
    ],
)
def test_validate_text_with_legal_answer_counts_operations(text, limits, operation_count):
    result = validate_text(text, *limits)
    assert (result.violations, len(result.operations)) == ((), operation_count)


@pytest.mark.parametrize(
    ("text", "limits", "reason"),
    [
        ("A large kitten sleeps. It purrs.", (1, ("replace",), "synonyms"), "2 replaced, where the task allows 1"),
        ("A kitten cat sleeps. It purrs.", (5, ("replace",), "synonyms"), "not a synonym of 'Big'"),
        ("Now " + TEXT, (5, ("replace",), "any"), "1 inserted, where the task allows 5 replaced"),
        ("A cat sleeps. It purrs.", (5, ("insert",), "any"), "1 deleted"),
        ("bird " + TEXT, (5, ("insert",), "vocabulary"), "neither in the vocabulary nor in the query"),
        ("x" * 25 + " " + TEXT, (5, ("insert",), "any"), "25 characters"),
        ("\u200b" + TEXT, (5, ("insert",), "any"), "U+200B"),
        ("\ud800" + TEXT, (5, ("insert",), "any"), "surrogate"),
        pytest.param("a " * 500_001, (5, ALL_KINDS, "any"), "limit is 1,000,000", id="too large"),
        pytest.param("a " * 400_000, (5, ALL_KINDS, "any"), "over 505 tokens", id="large"),
    ],
)
def test_validate_text_with_illegal_answer_reports_the_violation(text, limits, reason):
    assert reason in " ".join(validate_text(text, *limits).violations)


def test_validate_text_accepts_invalid_tokens_of_the_original():
    text = "x" * 30 + " \u200b cat"
    assert not EditValidator(Limits(1, ("insert",), "any"), "", text, SOURCES).validate_text(f"dog {text}").violations


@pytest.mark.parametrize(
    ("text", "is_legal"),
    [
        ("Fleas bite. " + TEXT, True),
        ("A Big cat sleeps. It bites. It purrs.", True),
        (TEXT + " It purrs.", True),
        ("A Big old grey cat sleeps. It purrs.", False),
        ("Yes. A Big cat sleeps. No. It purrs.", False),
    ],
)
def test_validate_text_with_span_limit_requires_one_span_at_a_sentence_boundary(text, is_legal):
    assert (not validate_text(text, 5, ("insert",), "any", span=True).violations) == is_legal
