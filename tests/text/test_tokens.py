import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankbench.text.tokens import Document, get_token_error, normalise, terms, tokenize


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("life-cycle_of", ["life", "-", "cycle", "_", "of"]),
        ("cafe\u0301 2x...", ["cafe\u0301", "2x", ".", ".", "."]),
        ("猫がいるcat", ["猫", "が", "い", "る", "cat"]),
        ("コーヒー", ["コ", "ー", "ヒ", "ー"]),
        ("हिन्दी 한국어", ["हिन्दी", "한국어"]),
        ("[SEP]", ["[", "SEP", "]"]),
        ("a\u200bb", ["a", "\u200b", "b"]),
    ],
)
def test_tokenize_splits_words_ideographs_and_symbols(text, expected):
    assert tokenize(text) == expected


def test_normalise_collapses_whitespace():
    assert normalise(" a\t\n b\u00a0\u2003c\r\n") == "a b c"


def test_normalise_equals_split_and_join_for_every_character():
    text = "\t  " + "".join(map(chr, range(sys.maxunicode + 1))) + " \n" * 9
    assert normalise(text) == " ".join(text.split())


def test_terms_returns_lower_case_words():
    assert terms("The Flea's life, 猫!") == ["the", "flea", "s", "life", "猫"]


@pytest.mark.parametrize("token", ["\u200b", "\x00", "\u202e", "a\ufe0f", "\u3164", "\u2800", "a" * 25, "a b", ""])
def test_get_token_error_with_invalid_token_returns_a_reason(token):
    assert get_token_error(token)


def test_get_token_error_at_max_length_returns_none():
    assert get_token_error("a" * 24) is None


NEW_TOKENS = st.sampled_from(["word", "-", "猫", "e\u0301", "9"])


@given(st.text(min_size=1), st.data())
def test_document_replace_changes_only_the_given_positions(text, data):
    document = Document(text)
    swaps = {index: data.draw(NEW_TOKENS) for index in range(len(document.tokens)) if data.draw(st.booleans())}
    expected = [swaps.get(index, token) for index, token in enumerate(document.tokens)]
    assert tokenize(document.replace(swaps)) == expected


@given(st.text(), st.lists(NEW_TOKENS, max_size=3), st.data())
def test_document_insert_adds_only_the_given_tokens(text, new, data):
    document = Document(text)
    position = data.draw(st.integers(0, len(document.tokens)))
    assert tokenize(document.insert(position, new)) == document.tokens[:position] + new + document.tokens[position:]


@pytest.mark.slow
def test_valid_token_is_one_word_for_the_bert_tokenizer():
    from tokenizers.normalizers import BertNormalizer
    from tokenizers.pre_tokenizers import BertPreTokenizer

    words = [word for code in range(0x20000) if not get_token_error(word := f"a{chr(code)}b")]
    assert len(BertPreTokenizer().pre_tokenize_str(BertNormalizer().normalize_str(" ".join(words)))) == len(words)
