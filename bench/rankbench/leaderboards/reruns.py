"""Keeping a board current: a result of other code or library versions stays if a sample of it runs the same."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import TypeAdapter, ValidationError

from rankbench.entries.source import read_source
from rankbench.errors import RankbenchError, format_validation_error
from rankbench.hashing import hash_file, hash_json
from rankbench.resources.cache import bypass_cache, write_atomically
from rankbench.resources.environment import get_environment_digest
from rankbench.results.reader import Result
from rankbench.results.schema import Header

if TYPE_CHECKING:  # these import torch, which generating a board does without
    from rankbench.entries.inspection import EntrySpec
    from rankbench.evaluation.environment import ExecutionEnvironment

RERUNS_FILE = "reruns.json"

_QUERY_COUNTS = {"attack": 3, "defense": 1}


def find_unconfirmed(results: Sequence[Result], board_directory: Path) -> list[Result]:
    """Return the results that were neither made nor rerun under today's code and library versions."""
    environment, stamps = get_environment_digest(), _read_stamps(board_directory).values()
    outdated = (result for result in results if result.header.environment != environment)
    return [result for result in outdated if _compute_stamp(result, environment) not in stamps]


def record_rerun(result: Result, board_directory: Path) -> None:
    """Record that this exact file was confirmed under today's code and library versions."""
    name = f"{result.header.task.name}/{result.header.entry.name}"
    stamps = _read_stamps(board_directory) | {name: _compute_stamp(result, get_environment_digest())}
    with write_atomically(board_directory / RERUNS_FILE) as temporary_path:
        temporary_path.write_text(json.dumps(stamps, indent=0, sort_keys=True) + "\n", encoding="utf-8", newline="\n")


def rerun_sample(
    result: Result, entry_path: Path, *, seed: int, victim: str | Path | None, trust_remote_code: bool
) -> list[str]:
    """Run a seeded sample of an official result again, in the sandbox, and return what differs or fails."""
    from rankbench.verification.confirmation import find_changed_answers

    try:
        with bypass_cache():
            entry, environment = open_in_sandbox(
                result.header, entry_path, victim=victim, trust_remote_code=trust_remote_code
            )
            return find_changed_answers(result, entry, environment, seed, _QUERY_COUNTS[entry.record.kind])
    except RankbenchError as error:
        return str(error).splitlines()


def open_in_sandbox(
    header: Header, entry_path: Path, *, victim: str | Path | None, trust_remote_code: bool
) -> tuple[EntrySpec, ExecutionEnvironment]:
    """Open the entry, task and victim of an official result. `victim` counts only if the victim is a Python file."""
    from rankbench.entries.inspection import load_recorded_entry
    from rankbench.evaluation.environment import ExecutionOptions, create_environment, parse_overrides

    source = read_source(entry_path, {}, sandbox=True)
    if source.sha256 != header.entry.sha256:
        raise RankbenchError(f"{entry_path} is not the file that was run.")
    options = ExecutionOptions(sandbox=True, trust_remote_code=trust_remote_code)
    environment = create_environment(
        header.task.source, options, parse_overrides(victim if header.victim.state else None)
    )
    return load_recorded_entry(
        source, header.entry, environment.task.definition, environment.victim.access
    ), environment


def _compute_stamp(result: Result, environment: str) -> str:
    return hash_json(hash_file(result.path), environment)[:16]


def _read_stamps(board_directory: Path) -> dict[str, str]:
    path = board_directory / RERUNS_FILE
    try:
        return TypeAdapter(dict[str, str]).validate_json(path.read_bytes()) if path.is_file() else {}
    except ValidationError as error:
        raise RankbenchError(
            f"{path} is damaged: {format_validation_error(error)}. Delete it, and use --rerun."
        ) from None
