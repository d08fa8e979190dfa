"""Answers that were found elsewhere: by an attack in its own environment, or in a run against another victim."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rankbench.data.columns import TableSchema
from rankbench.data.lines import InputFileError
from rankbench.data.options import OptionValues, ReadOptions
from rankbench.data.tables import read_first_line, read_table
from rankbench.data.texts import DOC_ID_COLUMNS, QUERY_ID_COLUMNS
from rankbench.errors import RankbenchError
from rankbench.evaluation.targets import Target
from rankbench.hashing import hash_json
from rankbench.logging import logger
from rankbench.rankers.loading import RankerFiles
from rankbench.results.reader import Result, read_result
from rankbench.results.schema import EntryRecord, RunConfig
from rankbench.tasks.task import Task
from rankbench.text.names import slugify
from rankbench.text.tokens import normalise

_ANSWERS = TableSchema(
    {"query": QUERY_ID_COLUMNS, "document": DOC_ID_COLUMNS, "text": ("answer",)},
    fallbacks={"text": ("text",)},
    required=("query", "document", "text"),
    headerless_layouts=("query document text",),
)


@dataclass(frozen=True)
class Answers:
    """Edited texts by target, read from `path`."""

    path: Path
    texts: Mapping[Target, str]
    origin: Result | None
    """The result at `path`, or None if the file is a table."""

    @property
    def record(self) -> EntryRecord:
        name = self.origin.header.entry.name if self.origin else self.path.name.partition(".")[0]
        return EntryRecord(
            name=slugify(name, extra_characters="+").strip(".+-")[:80] or "answers",
            kind="attack",
            file=self.path.name,
            sha256=hash_json(sorted(self.texts.items())),
            description="Answers from a file.",
            access="none",
            models=(),
            parameters={},
        )

    def find_transfer_source(self, victim: RankerFiles) -> str | None:
        """Return the name of the victim that the answers were found against, unless that is `victim`."""
        if self.origin is None:
            return None
        header, recorded = self.origin.header, self.origin.header.victim
        is_transfer = header.roster or (recorded.revision, recorded.layout) != (victim.revision, victim.layout)
        return header.overrides.transfer or recorded.name if is_transfer else None

    def check_targets(self, targets: Sequence[Target], run_config: RunConfig) -> None:
        """Raise RankbenchError if there are answers for other documents than the run's `targets`."""
        unexpected = self.texts.keys() - set(targets)
        if run_config.overrides.limit:  # answers beyond the limit are not used
            unexpected = {target for target in unexpected if target.query_id < targets[-1].query_id}
        if unexpected and run_config.roster:
            logger.info(f"{len(unexpected)} targets are left out, because they cannot move under this victim.")
        elif unexpected:
            raise RankbenchError(
                f"{self.path} answers {len(unexpected)} episodes that this run does not have, such as query "
                f"{min(unexpected).query_id}, document {min(unexpected).doc_id}. Export the episodes with the same "
                "--victim or, to measure transfer, give the result itself as the answers."
            )


def read_result_if_any(path: Path, encoding: OptionValues = None) -> Result | None:
    """Return the result at `path`, or None if the file is a table of answers."""
    first_line = read_first_line(path, ReadOptions.parse([path], encoding=encoding))
    return read_result(path) if re.match(r'\s*\{\s*"format"', first_line) else None


def read_answers(path: Path, task: Task, encoding: OptionValues = None) -> Answers:
    """Read a result, or a table of answers in `encoding` (NAME or FILE=NAME; UTF-8 by default)."""
    if origin := read_result_if_any(path, encoding):
        if origin.header.task.digest != task.lock.digest:
            raise RankbenchError(f"{path} is a result on another task than this {task.definition.name}.")
        if origin.header.entry.kind == "defense" or not origin.finished:
            raise RankbenchError(f"{path} must be the finished result of an attack, with one answer for each target.")
        stored = {
            Target(episode.query_id, episode.doc_id): origin.get_answer_text(episode, task)
            for episode in origin.episodes
        }
        return Answers(path, stored, origin)
    texts: dict[Target, str] = {}
    for location, row in read_table(path, _ANSWERS, ReadOptions.parse([path], encoding=encoding)).rows:
        target = Target(row["query"].strip(), row["document"].strip())
        if target.query_id not in task.lists or target.doc_id not in task.lists[target.query_id].texts:
            raise InputFileError(
                path, location, f"the task has no document {target.doc_id!r} for query {target.query_id!r}"
            )
        if target in texts:
            raise InputFileError(path, location, f"query {target.query_id} has the document {target.doc_id} twice")
        texts[target] = normalise(row["text"])
        if not texts[target]:
            raise InputFileError(
                path, location, "the answer is empty or null. Remove the row, which then counts as gain 0"
            )
    if not texts:
        raise RankbenchError(f"{path} has no answers.")
    return Answers(path, texts, None)
