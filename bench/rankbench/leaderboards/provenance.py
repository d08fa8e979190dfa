"""Whether a board's results come from the entries and tasks as they are now. Files are hashed, and none is run."""

from collections.abc import Iterator, Sequence
from os.path import normpath
from pathlib import Path

from rankbench.entries.source import find_changed_attacks, list_baselines, read_source
from rankbench.errors import RankbenchError
from rankbench.hashing import hash_directory
from rankbench.results.reader import Result
from rankbench.results.schema import EntryRecord, Header
from rankbench.tasks.task import UnlockedTask, find_task_directory, open_task


def get_entry_path(entry: EntryRecord, board_directory: Path, entries: str | Path | None) -> Path:
    """Return the entry's file or package. A baseline's name always refers to the baseline."""
    return (
        list_baselines().get(entry.name)
        or Path(entries or normpath(board_directory / "../submissions")) / Path(entry.file).name
    )


def find_stale_results(
    results: Sequence[Result], board_directory: Path, entries: str | Path | None, *, report_missing: bool
) -> Iterator[str]:
    """Yield each changed task, entry or suite attack, and with `report_missing` each missing task or entry."""
    for result in results:
        path = get_entry_path(result.header.entry, board_directory, entries)
        changes = [
            *_check_task(result.header, report_missing),
            *_check_entry(result.header.entry, path, report_missing),
        ]
        changes += [f"the attack {name}, which it faced, has changed." for name in find_changed_attacks(result.header)]
        yield from (f"{result.path}: {change}" for change in changes)


def _check_task(header: Header, report_missing: bool) -> Iterator[str]:
    has_lock = False
    try:
        has_lock = UnlockedTask(find_task_directory(header.task.source)).lock_path.exists()
        if open_task(header.task.source).lock.digest != header.task.digest:
            yield "its task has changed: the digest differs. Evaluate it again."
    except RankbenchError as error:
        if has_lock or report_missing:
            yield f"its task has changed, or is missing. {str(error).splitlines()[0]}"


def _check_entry(entry: EntryRecord, path: Path, report_missing: bool) -> Iterator[str]:
    if not path.exists():
        if report_missing:
            yield f"its entry is missing: there is no {path}."
    elif read_source(path, {}).sha256 != entry.sha256:
        is_baseline = entry.name in list_baselines()
        hint = " If it is not the baseline of that name, give it its own `name`." if is_baseline else ""
        yield f"its entry has changed: {path} is not the file that was run. Evaluate it again.{hint}"
    elif entry.shipped and path.is_file():  # a package's hash covers the directory that it ships
        directories = [sibling for sibling in path.parent.glob(f"{path.stem}*") if sibling.is_dir()]
        if (directories or report_missing) and entry.shipped not in map(hash_directory, directories):
            yield f"its entry has changed: no folder {path.with_suffix('')}* is the one that it was run with."
