"""Migration of the result formats of earlier releases, on reading. A stored file is never rewritten."""

from typing import Any, Final

from rankbench.hashing import derive_seed, hash_json

FORMAT_VERSION: Final = 2


def migrate_header(header: dict[str, Any]) -> dict[str, Any]:
    """Return the first line of a result in the current format."""
    return _migrate_format_1(header) if header.get("format") == 1 else header


def _migrate_format_1(header: dict[str, Any]) -> dict[str, Any]:
    """Format 1 derived a defense's seeds from its source, and did not identify rankbench's code."""
    is_defense = header["entry"]["kind"] == "defense"
    seeds = None
    if defense := header["entry"] if is_defense else header.get("defense"):
        prepared = header["prepared"] if is_defense else header.get("defense_prepared")
        key = hash_json(defense["name"], defense["sha256"], defense["parameters"], prepared, header["seed"])
        seeds = {"probes": derive_seed(key, "probes"), "final": derive_seed(key, "final"), "edits": key}
    return header | {"format": FORMAT_VERSION, "code": None, "defense_seeds": seeds}
