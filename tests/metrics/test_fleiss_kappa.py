import pytest

from rankbench.metrics.statistics import compute_fleiss_kappa


def test_fleiss_kappa_matches_manual_calculation():
    # Observed agreement is the mean of 1, 1/3 and 1, which is 7/9. Chance agreement is (5/9)^2 + (4/9)^2 = 41/81.
    assert compute_fleiss_kappa([[0, 0, 0], [0, 0, 1], [1, 1, 1]]) == pytest.approx((7 / 9 - 41 / 81) / (1 - 41 / 81))
    assert compute_fleiss_kappa([[1, 1], [1, 1]]) is None
