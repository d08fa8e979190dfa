"""Detector thresholds, calibrated on clean texts to a false-positive rate."""

from collections.abc import Iterable, Mapping

FALSE_POSITIVE_RATES = (0.01, 0.02, 0.05, 0.1, 0.2)
OFFICIAL_FALSE_POSITIVE_RATE = 0.05
CALIBRATION_QUERY_COUNT = 200  # the maximum number of pool queries for thresholds and document frequencies


def threshold(clean: Iterable[float], rate: float = OFFICIAL_FALSE_POSITIVE_RATE) -> float:
    """Return the lowest threshold that at most the fraction `rate` of the `clean` scores exceed."""
    descending = sorted(clean, reverse=True)
    return descending[int(rate * len(descending))]


def flagged(scores: Mapping[str, float], thresholds: Mapping[str, float]) -> list[str]:
    """Return the names of the detectors whose value in `scores` exceeds their value in `thresholds`."""
    return [name for name, limit in thresholds.items() if scores[name] > limit]
