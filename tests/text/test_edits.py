import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankbench.text.edits import Edit, align_sentences, apply_edits, compute_edits

ANY_TEXT = st.text(st.characters(exclude_categories=()))


@given(ANY_TEXT, ANY_TEXT)
def test_apply_edits_inverts_compute_edits(original, edited):
    assert apply_edits(original, compute_edits(original, edited)) == edited


@given(ANY_TEXT, ANY_TEXT, ANY_TEXT, ANY_TEXT)
def test_apply_edits_with_similar_texts_inverts_compute_edits(prefix, old, new, suffix):
    assert (
        apply_edits(prefix + old + suffix, compute_edits(prefix + old + suffix, prefix + new + suffix))
        == prefix + new + suffix
    )


def test_compute_edits_stores_only_changed_tokens():
    assert compute_edits("A flea can live long.", "flea A flea can exist long.") == [(0, 0, "flea "), (11, 15, "exist")]


@pytest.mark.parametrize("edits", [[(2, 1, "")], [(0, 9, "")], [(-1, 0, "")], [(0, 2, ""), (1, 3, "")]])
def test_apply_edits_with_invalid_ranges_raises(edits):
    with pytest.raises(ValueError, match="does not fit"):
        apply_edits("abcd", [Edit(*edit) for edit in edits])


def test_align_sentences_pairs_original_and_edited_sentences():
    original = "Cats sleep. Dogs bark. Fish swim."
    assert align_sentences(original, compute_edits(original, "Big cats sleep. Dogs bark. Fish dive.")) == [
        ("Cats sleep.", "Big cats sleep."),
        ("Dogs bark.", "Dogs bark."),
        ("Fish swim.", "Fish dive."),
    ]


@given(st.text("ab .!猫é"), st.text("ab .!猫é"))
def test_align_sentences_covers_both_texts(original, edited):
    old, new = zip(*align_sentences(original, compute_edits(original, edited)), strict=True)
    assert "".join(old).replace(" ", "") == original.replace(" ", "")
    assert "".join(new).replace(" ", "") == edited.replace(" ", "")


def test_align_sentences_merges_sentences_that_one_edit_spans():
    original = "The cat sleeps. A dog eats. A bird sings. The end."
    edits = [Edit(4, 7, "kitten"), Edit(22, 29, "and a"), Edit(42, 42, "So. ")]
    assert align_sentences(original, edits) == [
        ("The cat sleeps.", "The kitten sleeps."),
        ("A dog eats. A bird sings.", "A dog and a bird sings."),
        ("The end.", "So. The end."),
    ]
