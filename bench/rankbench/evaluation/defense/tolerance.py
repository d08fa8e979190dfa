"""The tolerance within which two scores of one text count as equal."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import median

import numpy as np
from numpy.typing import NDArray

from rankbench.api import BLOCKED
from rankbench.metrics.ranks import compute_tie_tolerance
from rankbench.victims.interface import Scores

_CURVATURE = 10  # between two clean scores, a transform can be this much steeper than its chord
_TAIL_ERROR = 10  # times the error, relative to the distance from the median, for scores beyond all clean ones


@dataclass(frozen=True)
class ScoreTolerance:
    """The tolerance of an undefended victim: its stated error, or float32's rounding of a large score."""

    error: float

    def agrees(self, one: float, other: float) -> bool:
        return math.isclose(one, other, rel_tol=2e-6, abs_tol=self.error)


class DefendedTolerance(ScoreTolerance):
    """The victim's error on a defense's scale, which may be any increasing transform of the victim's.

    Scores are compared by where they fall among the clean ones, so neither an offset nor outliers widen it.
    """

    def __init__(self, error: float, defended: Mapping[str, Scores], undefended: Mapping[str, Scores]) -> None:
        super().__init__(error)
        defended_gap, undefended_gap = _get_typical_gap(defended), _get_typical_gap(undefended)
        self._typical_error = error * defended_gap / undefended_gap if undefended_gap else error
        defended_scores, undefended_scores = _sort_scores(defended), _sort_scores(undefended)
        unblocked = (defended_scores > BLOCKED) & (undefended_scores > BLOCKED)
        self._knots, indices = np.unique(defended_scores[unblocked], return_index=True)
        self._undefended_knots = undefended_scores[unblocked][indices]

    def agrees(self, one: float, other: float) -> bool:
        if math.isclose(one, other, rel_tol=1e-14, abs_tol=self._typical_error) or _is_float32_step(one, other):
            return True
        if len(self._knots) < 2 or min(one, other) <= BLOCKED:
            return False
        distance = min(abs(score - self._knots[len(self._knots) // 2]) for score in (one, other))
        if max(one, other) <= self._knots[0] or min(one, other) >= self._knots[-1]:
            return bool(abs(one - other) <= _TAIL_ERROR * self.error * distance)
        low, high = sorted((one, other))
        if max(self._knots[0] - low, high - self._knots[-1]) > _TAIL_ERROR * self.error * distance:
            return False
        first, second = np.interp([one, other], self._knots, self._undefended_knots)
        return bool(abs(first - second) <= _CURVATURE * self.error)


def _get_typical_gap(lists: Mapping[str, Scores]) -> float:
    return median(compute_tie_tolerance(scores.values()) for scores in lists.values())


def _sort_scores(lists: Mapping[str, Scores]) -> NDArray[np.float64]:
    return np.sort([score for scores in lists.values() for score in scores.values()])


def _is_float32_step(one: float, other: float) -> bool:
    """Return whether both are float32 values with none between them, as a saturated sigmoid rounds to."""
    with np.errstate(over="ignore"):
        first, second = np.float32(one), np.float32(other)
    return (float(first), float(second)) == (one, other) and bool(np.nextafter(first, second) == second)
