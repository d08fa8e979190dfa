import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankbench.text import edits, incremental, limits, tokens
from rankbench.text.incremental import BLOCK_LENGTH, tokenize_edited
from rankbench.text.limits import EditValidator, Limits
from rankbench.text.operations import Operation
from support import generate_passage

LONG_TEXT = " ".join(generate_passage(random.Random(seed)) for seed in range(2000))
TEXTS = st.text("ab  .ΑΣ猫。é\u0301ﬁ", max_size=80)


def record_input_lengths(tokenizer):
    """Return a wrapper of `tokenizer`, and a list to which it appends the length of each input."""
    lengths = []
    return lambda text: lengths.append(len(text)) or tokenizer(text), lengths


@pytest.mark.parametrize("tokenizer", [tokens.tokenize, tokens.split_with_whitespace, tokens.extract_folded_terms])
@given(original=TEXTS, splices=st.lists(st.tuples(st.integers(0, 80), st.integers(0, 12), TEXTS), max_size=3))
def test_tokenize_edited_equals_full_tokenization(tokenizer, original, splices):
    text = original = original * 2
    for start, length, new in splices:
        text = text[:start] + new[:9] + text[start + length :]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(incremental, "BLOCK_LENGTH", 3)
        patch.setattr(incremental, "_MAX_SHIFT", 8)
        assert tokenize_edited(tokenizer, text, original) == tokenizer(text)


@pytest.mark.parametrize("original", [LONG_TEXT, "猫が川の近くで眠る。" * 12_000], ids=["english", "japanese"])
def test_tokenize_edited_with_scattered_edits_tokenizes_only_their_blocks(original):
    tokenizer, lengths = record_input_lengths(tokens.tokenize)
    tokenize_edited(tokenizer, original, original)
    lengths.clear()
    text = f"new {original[:50_000]}{original[50_020:]} end"
    assert tokenize_edited(tokenizer, text, original) == tokens.tokenize(text)
    assert sum(lengths) < 4 * BLOCK_LENGTH


def test_validator_and_compute_edits_with_many_probes_tokenize_a_long_document_once(monkeypatch):
    tokenize, token_lengths = record_input_lengths(tokens.tokenize)
    split, split_lengths = record_input_lengths(tokens.split_with_whitespace)
    monkeypatch.setattr(limits, "tokenize", tokenize)
    monkeypatch.setattr(edits, "split_with_whitespace", split)
    validator = EditValidator(Limits(2, ("insert",), "any"), "query", LONG_TEXT, None)
    for index in range(10):
        text = f"w{index} {LONG_TEXT} end"
        assert validator.validate_text(text).operations == [Operation("", f"w{index}"), Operation("", "end")]
        assert edits.compute_edits(LONG_TEXT, text) == [(0, 0, f"w{index} "), (len(LONG_TEXT), len(LONG_TEXT), " end")]
    assert max(sum(token_lengths), sum(split_lengths)) < 2 * len(LONG_TEXT)
