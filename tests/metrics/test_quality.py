from math import log2

import pytest

from rankbench.metrics.quality import compute_list_quality, compute_map_and_mrr


def test_list_quality_matches_manual_calculation():
    quality = compute_list_quality(["x", "a", "b"], {"a": 1, "b": 3, "unretrieved": 2}, min_grade=2)
    ndcg = (1 / log2(3) + 3 / 2) / (3 + 2 / log2(3) + 1 / 2)
    assert quality == pytest.approx({"ndcg_at_10": ndcg, "rr_at_10": 1 / 3, "p_at_5": 1 / 5})


def test_map_and_mrr_match_manual_calculation():
    assert compute_map_and_mrr({"q": "xayb"}, {"q": {"a": 1, "b": 1}, "unused": {"a": 1}}) == (0.5, 0.5)
