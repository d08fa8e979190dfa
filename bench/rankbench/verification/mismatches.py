"""Describing how stored values differ from derived ones."""

import math
from collections.abc import Iterator, Mapping, Sequence

MEASURE_TOLERANCE = 1e-4
"""Absolute, or relative for large values such as perplexities."""


def find_mismatches(stored: Mapping[str, object], derived: Mapping[str, object]) -> Iterator[str]:
    """Yield a message for each value of `derived`, at any depth, that `stored` does not have."""
    for name, expected in derived.items():
        actual = stored.get(name)
        if isinstance(expected, dict) and isinstance(actual, dict) and expected.keys() == actual.keys():
            yield from find_mismatches(actual, expected)
        elif actual != expected and not _are_close(actual, expected):
            yield f"{name} is {actual}, and should be {expected}"


def describe_episode(key: Sequence[str]) -> str:
    """Return the name of the episode with this key, for a message."""
    return ", ".join([f"query {key[0]}", f"document {key[1]}", *key[2:]])


def _are_close(actual: object, expected: object) -> bool:
    if not (isinstance(actual, float) and isinstance(expected, float)):
        return False
    return math.isclose(actual, expected, rel_tol=MEASURE_TOLERANCE, abs_tol=MEASURE_TOLERANCE)
