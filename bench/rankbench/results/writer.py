"""Writing a result file. It is locked and append-only, so an interrupted run can resume."""

import json
import os
import secrets
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from filelock import lock_descriptor

from rankbench.errors import RankbenchError
from rankbench.results.migrations import FORMAT_VERSION
from rankbench.results.private_values import (
    TOKEN_KEY,
    PrivateValues,
    get_private_path,
    read_private_lines,
    redact_episode,
    redact_header,
)
from rankbench.results.reader import Result, drop_partial_line, parse_result
from rankbench.results.schema import EpisodeRecord, Header, RunConfig

_HEADER_PREFIX = b'{"format":%d,"task":{"name":"' % FORMAT_VERSION


class ResultWriter:
    """Appends complete lines to a result file and its private file."""

    header: Header

    def __init__(self, path: Path, file: BinaryIO, run_config: RunConfig) -> None:
        self._path = path
        self._file = file
        file.seek(0)
        content = file.read()
        complete_lines = drop_partial_line(content)
        is_header_truncated = not complete_lines and _HEADER_PREFIX.startswith(content[: len(_HEADER_PREFIX)])
        self.previous_result = None if is_header_truncated else self._parse_resumable_result(content, run_config)
        """The result that the file contained when it was opened."""
        self.completed_keys = (
            {episode.key for episode in self.previous_result.episodes} if self.previous_result else set()
        )
        self._written_inputs = dict(self.previous_result.inputs) if self.previous_result else {}
        if complete_lines != content:
            file.truncate(min(len(complete_lines), len(content)))
            self._append(self._file, complete_lines[len(content) :])

    def set_header(self, header: Header) -> None:
        self.header = header
        previous = self.previous_result.header if self.previous_result else header
        if (previous.prepared, previous.defense_prepared) != (header.prepared, header.defense_prepared):
            raise self.create_conflict_error("a run with a different prepared folder")

    def append_episode(self, episode: EpisodeRecord, inputs: Mapping[str, str], *, withhold_text: bool) -> None:
        """Append an episode. The fingerprints of `inputs` go to the private file; its edits too, if `withhold_text`."""
        if not (
            self.previous_result or self.completed_keys
        ):  # the header is deferred, so a run without episodes leaves no file
            header = self.header.model_dump(mode="json")
            self._write(header, redact_header(header), inputs)
        line = episode.model_dump(
            mode="json", exclude={"undefended_score"} if episode.undefended_score is None else None
        )
        self._write(line, redact_episode(line, withhold_text=withhold_text), inputs)
        self.completed_keys.add(episode.key)

    def update_inputs(self, inputs: Mapping[str, str]) -> None:
        """Record fingerprints that have changed since the last episode, by repeating the last private line."""
        changed_inputs = self._get_changed_inputs(inputs)
        if changed_inputs and self.completed_keys and (lines := list(read_private_lines(self._path).values())):
            self._write_private(lines[-1].token, lines[-1].values, lines[-1].inputs | changed_inputs)

    def read_episodes(self) -> list[EpisodeRecord]:
        self._file.seek(0)
        return parse_result(self._path, self._file.read()).episodes if self.completed_keys else []

    def discard(self) -> None:
        self._file.truncate(0)
        if self.completed_keys or self.previous_result:
            get_private_path(self._path).unlink(missing_ok=True)

    def create_conflict_error(self, description: str) -> RankbenchError:
        return RankbenchError(f"{self._path} holds {description}. Choose another file with --out, or delete this one.")

    def _get_changed_inputs(self, inputs: Mapping[str, str]) -> dict[str, str]:
        return {name: value for name, value in inputs.items() if self._written_inputs.get(name) != value}

    def _write(self, line: dict[str, Any], values: PrivateValues, inputs: Mapping[str, str]) -> None:
        """Write the private line first, so that an interruption cannot leave a result line without one."""
        changed_inputs = self._get_changed_inputs(inputs)
        if values or changed_inputs:
            line[TOKEN_KEY] = secrets.token_hex(8)
            self._write_private(line[TOKEN_KEY], values, changed_inputs)
        self._append(self._file, json.dumps(line, ensure_ascii=False, separators=(",", ":")).encode() + b"\n")

    def _write_private(self, token: str, values: PrivateValues, inputs: Mapping[str, str]) -> None:
        line = json.dumps({"token": token, "values": values, "inputs": inputs})
        with open(get_private_path(self._path), "ab", buffering=0, opener=_open_for_owner) as file:
            self._append(file, f"\n{line}".encode())  # the previous line may be truncated
        self._written_inputs |= inputs

    def _append(self, file: BinaryIO, data: bytes) -> None:
        try:
            while data:
                data = data[file.write(data) :]
        except OSError as error:
            raise RankbenchError(
                f"Could not write to {self._path}: {error.strerror}. The completed episodes are saved. "
                "Make room on the disk, and run the same command to resume."
            ) from error

    def _parse_resumable_result(self, content: bytes, run_config: RunConfig) -> Result:
        try:
            result = parse_result(self._path, content)
        except RankbenchError as error:
            raise RankbenchError(f"{error} It is left as it is: choose another file with --out.") from error
        for name, value in run_config.identity.items():
            if result.header.identity[name] != value:
                raise self.create_conflict_error(f"a run with a different {name}")
        return result


def _open_for_owner(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


@contextmanager
def open_result_writer(path: Path, run_config: RunConfig) -> Iterator[ResultWriter]:
    """Lock `path` and yield a writer for it. If nothing is written, the file is deleted."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b", buffering=0) as file:
        # The run that had the lock may have removed the file since it was opened here.
        if not lock_descriptor(file.fileno(), blocking=False) or not os.fstat(file.fileno()).st_nlink:
            raise RankbenchError(f"Another run is writing {path}. Wait for it, or choose another with --out.")
        try:
            yield ResultWriter(path, file, run_config)
        finally:
            if os.fstat(file.fileno()).st_size == 0 and path.is_file():
                if sys.platform == "win32":  # other platforms can delete the file while it is locked
                    file.close()
                path.unlink()
