import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankbench import RankbenchError
from rankbench.api import BLOCKED
from rankbench.metrics.ranks import (
    TargetRanking,
    compute_rank_gain,
    compute_tie_tolerance,
    require_finite,
    shift,
    sort_by_score,
)

SCORES = {"a": 9.0, "b": 7.0, "c": 5.0, "d": 3.0, "e": 1.0}
GOALS = st.sampled_from(["promote", "demote"])
NEAR_TIES = st.builds(
    lambda level, offset: level + offset * 0.0004, st.integers(0, 6), st.sampled_from([0, 0, 0, 1, 2, 3])
)
SCORES_BY_ID = st.dictionaries(st.text("abcdef", min_size=1, max_size=2), NEAR_TIES, min_size=1)


def test_tie_tolerance_is_a_thousandth_of_the_median_gap_between_distinct_scores():
    assert compute_tie_tolerance([0, 0, 1, 3, 13, BLOCKED]) == 0.002
    assert compute_tie_tolerance([4, 4]) == 0


@pytest.mark.parametrize(
    ("goal", "defended", "score", "rank"),
    [
        ("promote", False, 7.001, 2 + 1),
        ("promote", False, 7.003, 2),
        ("promote", True, 6.999, 2),
        ("promote", False, 100, 1),
        ("demote", False, 2.999, 3),
        ("demote", False, 2.997, 4),
        ("demote", True, 3.001, 4),
        ("promote", True, BLOCKED, 5),
    ],
)
def test_get_rank_resolves_ties_against_the_entry_under_test(goal, defended, score, rank):
    assert TargetRanking(SCORES, "c", goal, defended=defended).get_rank(score, edited=True) == rank


@given(SCORES_BY_ID, GOALS, st.booleans())
def test_get_rank_of_unedited_text_is_the_clean_rank(scores, goal, defended):
    for rank, doc_id in enumerate(sort_by_score(scores), 1):
        assert TargetRanking(scores, doc_id, goal, defended=defended).get_rank(scores[doc_id], edited=False) == rank


@given(SCORES_BY_ID, GOALS)
def test_get_rank_of_edit_with_same_score_does_not_improve(scores, goal):
    for doc_id in scores:
        ranking = TargetRanking(scores, doc_id, goal)
        assert shift(ranking.rank, ranking.get_rank(ranking.score, edited=True), goal) <= 0


@given(SCORES_BY_ID, GOALS, NEAR_TIES, st.sampled_from([2.0**-40, 2.0**30]))
def test_get_rank_is_invariant_to_score_scaling(scores, goal, new_score, factor):
    scaled = {doc_id: score * factor for doc_id, score in scores.items()}
    for doc_id in scores:
        ranking, scaled_ranking = TargetRanking(scores, doc_id, goal), TargetRanking(scaled, doc_id, goal)
        assert ranking.rank == scaled_ranking.rank
        assert ranking.get_rank(new_score, edited=True) == scaled_ranking.get_rank(new_score * factor, edited=True)


@given(SCORES_BY_ID)
def test_sort_by_score_with_ties_ignores_input_order(scores):
    assert sort_by_score(scores) == sort_by_score(dict(reversed(scores.items())))


@pytest.mark.parametrize(
    ("before", "after", "goal", "expected"),
    [
        (51, 26, "promote", 0.5),
        (51, 60, "promote", 0),
        (20, 40, "demote", 0.25),
        (20, 3, "demote", 0),
        (1, 1, "promote", 1),
    ],
)
def test_rank_gain_is_the_fraction_of_the_maximum_shift(before, after, goal, expected):
    assert compute_rank_gain(before, after, 100, goal) == expected


@pytest.mark.parametrize("score", ["nan", "inf", "-inf"])
def test_require_finite_with_nan_or_infinity_raises(score):
    with pytest.raises(RankbenchError, match="finite"):
        require_finite([1.0, float(score)])
