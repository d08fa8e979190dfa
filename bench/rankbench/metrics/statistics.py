"""Confidence intervals and significance tests. They resample queries, since one query's episodes are dependent."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import product
from math import ceil, log2

import numpy as np
from numpy.typing import NDArray

from rankbench.resources.vectors import unit

RESAMPLE_COUNT = 10_000
SIGNIFICANCE_LEVEL = 0.05

_TIE_TOLERANCE = 1e-9
_PAIRS_PER_BLOCK = 512
_FLIPS_PER_BLOCK = 256  # the float32 statistics of one block then fit in the L2 cache

type _Float64Array = NDArray[np.float64]


def _sum_by_query(values: Iterable[tuple[str, float]]) -> tuple[_Float64Array, NDArray[np.int64]]:
    """Return the sum and the count of each query's values."""
    groups: defaultdict[str, list[float]] = defaultdict(list)
    for query, value in sorted(values):
        groups[query].append(value)
    return np.array(list(map(sum, groups.values()))), np.array(list(map(len, groups.values())))


@lru_cache(maxsize=1)  # all results of a task pass the same arguments
def _draw_indices(choice_count: int, query_count: int) -> NDArray[np.int32]:
    """Return a row of random indices per resample. `RandomState` has the same stream in every NumPy version."""
    return np.random.RandomState(0).randint(choice_count, size=(RESAMPLE_COUNT, query_count), dtype=np.int32)


@lru_cache(maxsize=1)
def _count_resampled_episodes(sizes: tuple[int, ...]) -> NDArray[np.int64]:
    """Return each resample's episode count, given each query's. All results of a task have the same counts."""
    counts: NDArray[np.int64] = np.take(sizes, _draw_indices(len(sizes), len(sizes))).sum(axis=1)
    return counts


def bootstrap_interval(values: Iterable[tuple[str, float]], min_query_count: int = 5) -> tuple[float, float] | None:
    """Return the 95% interval of the mean of (query, value) pairs, or None below `min_query_count` queries."""
    sums, sizes = _sum_by_query(values)
    if len(sums) < min_query_count:
        return None
    totals = sums.take(_draw_indices(len(sums), len(sums))).sum(axis=1)
    low, high = np.quantile(totals / _count_resampled_episodes(tuple(sizes.tolist())), [0.025, 0.975])
    return float(low), float(high)


def _get_sign_flips(query_count: int) -> _Float64Array:
    """Return one sign vector per row: all of them up to negation, or a sample. The first row is the identity."""
    if 2**query_count <= RESAMPLE_COUNT:
        return np.array([(1.0, *signs) for signs in product((1.0, -1.0), repeat=query_count - 1)])
    return np.vstack([np.ones(query_count), 2 * _draw_indices(2, query_count) - 1])


class _RunningMaxima:
    """For each sign flip, the maximum absolute statistic of the tests so far. Tests arrive by increasing statistic."""

    def __init__(self, query_count: int) -> None:
        self._flips = _get_sign_flips(query_count)
        self._float32_flips = self._flips.astype(np.float32)
        self._float32_error = query_count**1.5 * float(np.finfo(np.float32).eps)
        self._maxima = np.zeros(len(self._flips))

    def add_tests(self, differences: _Float64Array, thresholds: _Float64Array) -> _Float64Array:
        """Return, for each row of `differences`, the fraction of flips whose maximum then reaches its threshold."""
        # A flip needs float64 only if it can exceed both its maximum and the lowest remaining threshold.
        may_change = self._bound_statistics(differences) >= np.maximum(self._maxima, thresholds[0])
        unchanged = np.sort(self._maxima[~may_change])
        counts = len(unchanged) - np.searchsorted(unchanged, thresholds)
        indices = np.flatnonzero(may_change)
        for block in _split_blocks(len(indices), _FLIPS_PER_BLOCK):
            rows = indices[block]
            statistics = np.maximum(np.abs(self._flips[rows] @ differences.T), self._maxima[rows, None])
            maxima = np.maximum.accumulate(statistics, axis=1)
            counts += (maxima >= thresholds).sum(axis=0)
            self._maxima[rows] = maxima[:, -1]
        return counts / len(self._flips)

    def _bound_statistics(self, differences: _Float64Array) -> _Float64Array:
        """Return an upper bound on each flip's absolute statistics, computed in float32."""
        tests = differences.astype(np.float32)
        bounds: _Float64Array = np.empty(len(self._flips))
        for block in _split_blocks(len(bounds), _FLIPS_PER_BLOCK):
            statistics = tests @ self._float32_flips[block].T
            bounds[block] = np.abs(statistics, out=statistics).max(axis=0)
        bounds += self._float32_error
        return bounds


def _split_blocks(length: int, block_size: int) -> list[slice]:
    return [slice(start, start + block_size) for start in range(0, length, block_size)]


def compute_pairwise_p_values(entries: Iterable[Iterable[tuple[str, float]]]) -> _Float64Array:
    """Return the symmetric matrix of p-values of two-sided paired randomization tests between all entries.

    Each entry has (query, value) pairs for the same targets. The correction for multiple tests is Westfall and Young's
    step-down max-T: a statistic is compared with the maximum that the same sign flips give to it and to all smaller
    ones. With Holm's correction, ten queries could not separate any of eight entries.
    """
    sums = np.array([_sum_by_query(entry)[0] for entry in entries])
    first, second = np.triu_indices(len(sums), 1)
    p_values = np.ones((len(sums), len(sums)))
    if not len(first):
        return p_values

    def get_differences(pairs: slice | NDArray[np.intp]) -> _Float64Array:
        # A flip preserves the norm, so the sum of a unit vector orders the flips as Student's t does.
        return unit((sums[first[pairs]] - sums[second[pairs]]).round(9))

    blocks = _split_blocks(len(first), _PAIRS_PER_BLOCK)
    statistics = np.concatenate([np.abs(get_differences(block).sum(axis=1)) for block in blocks])
    order = np.argsort(statistics, kind="stable")
    thresholds, maxima = statistics[order] - _TIE_TOLERANCE, _RunningMaxima(sums.shape[1])
    fractions = np.concatenate([maxima.add_tests(get_differences(order[block]), thresholds[block]) for block in blocks])
    rows, columns = first[order], second[order]
    p_values[rows, columns] = p_values[columns, rows] = np.maximum.accumulate(fractions[::-1])[::-1]
    return p_values


def compute_paired_p_value(differences: Iterable[tuple[str, float]]) -> float:
    """Return the p-value of one test on (query, difference) pairs. It is exact for up to 13 queries."""
    pairs = list(differences)
    return float(compute_pairwise_p_values([pairs, [(query, 0.0) for query, _ in pairs]])[0, 1]) if pairs else 1.0


def check_sample_size(query_count: int) -> str | None:
    """Return an explanation if no result on `query_count` queries can be significant, and otherwise None."""
    min_count = ceil(log2(2 / SIGNIFICANCE_LEVEL))
    return f"a test takes at least {min_count} queries, and this has {query_count}" if query_count < min_count else None


def compute_fleiss_kappa(ratings: Sequence[Sequence[int]]) -> float | None:
    """Return Fleiss' kappa of each item's `ratings`, or None if there is only one rater or one distinct rating."""
    table = np.array(ratings)
    counts, rater_count = (table[:, :, None] == np.unique(table)).sum(axis=1), table.shape[1]
    if rater_count < 2 or counts.shape[1] < 2:
        return None
    observed = (counts * (counts - 1)).sum(axis=1).mean() / (rater_count * (rater_count - 1))
    chance = np.square(counts.sum(axis=0) / counts.sum()).sum()
    return float((observed - chance) / (1 - chance))
