"""Reading result files: JSON Lines with a header, followed by one line for each episode."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from rankbench.errors import RankbenchError, format_validation_error
from rankbench.results.defense_summary import DefenseSummary, summarize_defense
from rankbench.results.migrations import FORMAT_VERSION, migrate_header
from rankbench.results.private_values import TOKEN_KEY, PrivateLine, read_private_lines, restore_values
from rankbench.results.schema import EpisodeRecord, Header, require_edits
from rankbench.results.summary import Summary, summarize_attack
from rankbench.schema import Schema
from rankbench.tasks.task import Task, open_recorded_task
from rankbench.text.edits import apply_edits


@dataclass(frozen=True)
class Result:
    """The content of a result file."""

    path: Path
    header: Header
    episodes: list[EpisodeRecord]
    """Sorted by query and initial rank, regardless of their order in the file."""
    inputs: Mapping[str, str] = field(default_factory=dict)
    """The fingerprints of the files that its entries read, from the private file."""
    is_complete: bool = True
    """False if the file has redacted values that its private file does not provide."""

    @property
    def finished(self) -> bool:
        return self.header.is_finished(self.episodes)

    @property
    def completeness_error(self) -> str | None:
        """An error message if the result does not have each episode exactly once, otherwise None."""
        if not self.finished:
            return f"{self.path} is unfinished. Run its command again."
        if len(self.episodes) > self.header.episodes:
            return f"{self.path} has repeated or stray episodes. Remove their lines, or delete it and run it again."
        return None

    def open_task(self, location: str | Path | None = None) -> Task:
        """Return the task of the run, from the path `location` if it is no longer at its recorded source."""
        return open_recorded_task(self.header.task.source, self.header.task.digest, location)

    def get_answer_text(self, episode: EpisodeRecord, task: Task) -> str:
        """Return the edited text of `episode`, by applying its edits to the document in `task`."""
        try:
            return apply_edits(task.lists[episode.query_id].texts[episode.doc_id], require_edits(episode.edits))
        except (KeyError, ValueError) as error:
            raise RankbenchError(f"{self.path} does not match its task: {error}.") from error

    @cached_property
    def summary(self) -> Summary | DefenseSummary:
        """The metrics of the run."""
        if not self.episodes:
            raise RankbenchError(f"{self.path} has no episodes yet. Run its command again to resume it.")
        return (summarize_defense if self.header.profile else summarize_attack)(self.header, self.episodes)


def read_result(path: str | Path) -> Result:
    """Return the content of the result file at `path`, which may be unfinished."""
    path = Path(path)
    if not path.is_file():
        raise RankbenchError(f"There is no result file {path}. `rankbench evaluate` writes one.")
    return parse_result(path, path.read_bytes())


def ensure_result(source: str | Path | Result) -> Result:
    return source if isinstance(source, Result) else read_result(source)


def parse_result(path: Path, content: bytes, *, with_private_values: bool = True) -> Result:
    try:
        text = drop_partial_line(content).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise RankbenchError(f"{path} is not a rankbench result: it is not UTF-8 text.") from error
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if not lines:
        raise RankbenchError(f"{path} is not a rankbench result: it has no header line.")
    parser = _LineParser(path, read_private_lines(path) if with_private_values else {})
    header = parser.parse(Header, *lines[0])
    episodes = [parser.parse(EpisodeRecord, *line) for line in lines[1:]]
    suite_keys: set[object] = {(record.family, record.attack) for record in header.suite} or {(None, None)}
    for (number, _), episode in zip(lines[1:], episodes, strict=True):
        scores = header.lists.get(episode.query_id, {})
        if episode.doc_id not in scores or max(episode.rank_before, episode.rank_after) > len(scores):
            raise RankbenchError(f"{path}, line {number}: the episode does not match the header's lists.")
        if episode.measures.detectors.keys() != header.official_thresholds.keys():
            raise RankbenchError(f"{path}, line {number}: the episode does not match the header's detectors.")
        if (episode.family, episode.attack) not in suite_keys:
            raise RankbenchError(f"{path}, line {number}: the episode does not match the header's suite.")
    episodes.sort(key=lambda episode: (episode.query_id, episode.rank_before, episode.key))
    return Result(path, header, episodes, parser.inputs, parser.is_complete)


def drop_partial_line(content: bytes) -> bytes:
    """Return `content` without a truncated last line. A complete last line gets a newline if it has none."""
    start = content.rfind(b"\n") + 1
    try:
        json.loads(content[start:])
    except ValueError, RecursionError:
        return content[:start]
    return content + b"\n"


@dataclass
class _LineParser:
    """Migrates and validates the lines of one file, after restoring their private values."""

    path: Path
    private_lines: Mapping[str, PrivateLine]
    inputs: dict[str, str] = field(default_factory=dict)
    is_complete: bool = True

    def parse[Line: Schema](self, schema: type[Line], number: int, line: str) -> Line:
        try:
            if schema is Header or f'"{TOKEN_KEY}"' in line:
                line = json.dumps(self._upgrade(json.loads(line), is_header=schema is Header))
            return schema.model_validate_json(line)
        except ValidationError as error:
            problem = format_validation_error(error)
        except (ValueError, RecursionError) as error:
            problem = f"it is not JSON ({error})"
        except (LookupError, TypeError, AttributeError) as error:
            problem = f"it has unexpected fields ({type(error).__name__}: {error})"
        raise RankbenchError(f"{self.path}, line {number}, is not part of a result: {problem}.")

    def _upgrade(self, line: dict[str, Any], *, is_header: bool) -> dict[str, Any]:
        if is_header and isinstance(version := line.get("format"), int) and version > FORMAT_VERSION:
            raise RankbenchError(f"{self.path} has format {version}. Upgrade rankbench to read it.")
        if (token := line.pop(TOKEN_KEY, None)) in self.private_lines:
            restore_values(line, self.private_lines[token].values)
            self.inputs |= self.private_lines[token].inputs
        elif token is not None:
            self.is_complete = False
        return migrate_header(line) if is_header else line
