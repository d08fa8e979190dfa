"""The settings that a task's digest implies when it does not list them.

A digest covers the whole configuration, defaults included. So that stored locks stay valid, it hashes only the
differences from this table, whose values never change. A changed default of `TaskConfig` therefore changes the
digest of each task that relies on it. Add a new setting here with the value that behaves as its absence did.
"""

from typing import Any

_IMPLICIT_LIMITS = {"similarity": None, "span": False}
_IMPLICIT_SOURCE: dict[str, Any] = {"qrels": None, "skip": 0, "index": None, "mix": None, "grade_factors": {}}

_IMPLICIT_SETTINGS: dict[str, dict[str, Any]] = {
    "": {
        "version": 1,
        "victim_layout": {},
        "pool": None,
        "pool_overlaps": False,
        "setup_budget": 20_000,
        "relevant": 1,
        "words": {},
        "detectors": [],
        "language_model": None,
        "headline": "gain",
        "seconds": 600,
        "gigabytes": 8,
        "families": [],
    },
    "victim_layout": dict.fromkeys(
        ("query_prefix", "document_prefix", "template", "relevant_label", "irrelevant_label")
    ),
    "limits": _IMPLICIT_LIMITS,
    "targets": {"each": 1, "last": 0, "depth": 100, "relevant_only": False, "seed": 0},
    "lists": _IMPLICIT_SOURCE,
    "pool": _IMPLICIT_SOURCE,
    "words": dict.fromkeys(("lexicon", "vectors", "vocabulary")),
    "families": {"searching": ["autoshift"], "zero_call": ["query-prefix", "rival-copy", "ts-rep", "ts-sti"]},
}
"""The implicit values by TOML table name. The top level has the empty name."""


def remove_implicit_settings(value: Any, table: str = "") -> Any:
    """Return the JSON `value` of the TOML `table` without the settings that have their implicit value."""
    if isinstance(value, list):
        return [remove_implicit_settings(item, table) for item in value]
    if not isinstance(value, dict):
        return value
    implicit = _IMPLICIT_SETTINGS.get(table, {})
    settings = {key: remove_implicit_settings(item, key) for key, item in value.items()}
    return {key: item for key, item in settings.items() if key not in implicit or item != implicit[key]}
