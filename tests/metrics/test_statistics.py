import tracemalloc
from itertools import combinations, product

import numpy as np
import pytest
from scipy import stats

from rankbench.metrics import statistics
from rankbench.metrics.statistics import bootstrap_interval, compute_paired_p_value, compute_pairwise_p_values


def compute_pair_p_values(entries):
    return compute_pairwise_p_values(map(enumerate, entries))[np.triu_indices(len(entries), 1)]


@pytest.mark.parametrize("query_count", [8, 40])
def test_paired_p_value_with_repeated_episodes_matches_scipy_on_queries(query_count):
    differences = np.random.RandomState(2).normal(0.3, 1, query_count)
    expected = stats.permutation_test((differences,), np.mean, permutation_type="samples", rng=0).pvalue
    actual = compute_paired_p_value((str(query), value) for query, value in enumerate(differences) for _ in range(3))
    assert actual == pytest.approx(expected, abs=0.015)


def test_pairwise_p_values_match_step_down_of_students_t():
    entries = np.random.RandomState(1).normal([[2.5], [0.0], [0.8], [0.7]], 1, (4, 8))
    differences = np.array([first - second for first, second in combinations(entries, 2)])
    flipped = np.array(
        [abs(stats.ttest_1samp(differences * signs, 0, axis=1)[0]) for signs in product((1, -1), repeat=8)]
    )
    observed = flipped[0]
    steps = [np.mean(flipped[:, observed <= value].max(axis=1) >= value - 1e-9) for value in observed]
    expected = [
        max(p_value for p_value, other in zip(steps, observed, strict=True) if other >= value) for value in observed
    ]
    assert compute_pair_p_values(entries) == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize("query_count", [1, 6, 20])
@pytest.mark.parametrize("decimals", [0, 6])
def test_pairwise_p_values_in_blocks_equal_the_unblocked_step_down(query_count, decimals, monkeypatch):
    monkeypatch.setattr(statistics, "_PAIRS_PER_BLOCK", 16)
    entries = np.random.RandomState(0).normal(np.linspace(0, 3, 24)[:, None], 1, (24, query_count)).round(decimals)
    entries[5] = entries[4]
    differences = np.array([first - second for first, second in combinations(entries, 2)])
    differences /= np.linalg.norm(differences, axis=1, keepdims=True).clip(min=1e-30)
    if query_count <= 13:
        flips = np.array(list(product((1, -1), repeat=query_count)))
    else:
        sample = np.random.RandomState(0).randint(2, size=(10_000, query_count), dtype=np.int32)
        flips = np.vstack([np.ones(query_count), 2 * sample - 1])
    flipped = abs(differences @ flips.T)
    observed = flipped[:, 0]
    steps = np.array([np.mean(flipped[observed <= value].max(axis=0) >= value - 1e-9) for value in observed])
    labeled = [[(f"{query:02}", value) for query, value in enumerate(entry)] for entry in entries]
    actual = compute_pairwise_p_values(labeled)
    assert actual[np.triu_indices(24, 1)].tolist() == [steps[observed >= value].max() for value in observed]
    assert (actual == actual.T).all()


@pytest.mark.slow
def test_pairwise_p_values_group_each_entry_once_in_bounded_memory(monkeypatch):
    calls, sum_by_query = [], statistics._sum_by_query
    monkeypatch.setattr(statistics, "_sum_by_query", lambda values: calls.append(1) or sum_by_query(values))
    entries = np.random.RandomState(0).rand(200, 43)
    tracemalloc.start()
    compute_pair_p_values(entries)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(calls) == 200
    assert peak_bytes < 20e6  # the statistics of all pairs under all flips would take 1.6e9


def test_pairwise_p_values_of_one_entry_are_one():
    assert compute_pairwise_p_values([[("q", 0.5)]]).tolist() == [[1.0]]


def test_pairwise_p_values_on_ten_queries_detect_large_differences_among_thirty_entries():
    entries = np.random.RandomState(0).normal(np.linspace(0.8, 0, 30)[:, None], 0.03, (30, 10))
    p_values_of_best = compute_pair_p_values(entries)[:29]
    assert p_values_of_best[0] > 0.05 > max(p_values_of_best[15:])


@pytest.mark.slow
@pytest.mark.parametrize("stronger_count", [0, 3])
def test_pairwise_p_values_of_equal_entries_have_five_percent_familywise_error(stronger_count):
    """The gains are skewed, and `stronger_count` other entries have a much higher mean."""
    rng, means = np.random.RandomState(0), [0] * 5 + [5] * stronger_count
    is_equal = [first == second for first, second in combinations(means, 2)]
    tables = (compute_pair_p_values(rng.exponential(1, (len(means), 10)) + np.c_[means]) for _ in range(400))
    assert 0.02 < np.mean([np.array(table)[is_equal].min() < 0.05 for table in tables]) < 0.08


def test_paired_p_value_of_rounding_error_is_one():
    assert compute_paired_p_value((query, 0.1 + 0.2 - 0.3) for query in range(12)) == 1


def test_bootstrap_interval_with_repeated_episodes_matches_scipy_on_queries():
    values = np.random.RandomState(1).rand(40)
    expected = stats.bootstrap((values,), np.mean, method="percentile", rng=0).confidence_interval
    for repeats in (1, 9):
        actual = bootstrap_interval((str(query), value) for query, value in enumerate(values) for _ in range(repeats))
        assert actual == pytest.approx(tuple(expected), abs=0.005)


def test_bootstrap_interval_requires_five_queries():
    assert bootstrap_interval((query % 4, query) for query in range(40)) is None
    assert bootstrap_interval((query, 0.5) for query in range(5)) == (0.5, 0.5)
