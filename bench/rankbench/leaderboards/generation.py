"""`leaderboard`: generating Markdown from a directory of results, without loading a model or a data set."""

import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from rankbench.entries.metadata import read_metadata
from rankbench.errors import RankbenchError
from rankbench.leaderboards.model import TaskLeaderboard, build_task_leaderboards, validate_results
from rankbench.leaderboards.provenance import find_stale_results, get_entry_path
from rankbench.leaderboards.reruns import find_unconfirmed, record_rerun, rerun_sample
from rankbench.leaderboards.tables import build_board_blocks, build_leaders_table
from rankbench.logging import logger
from rankbench.reporting.report_files import MarkdownReport
from rankbench.reporting.table_rendering import to_markdown
from rankbench.resources.cache import write_atomically
from rankbench.resources.fingerprints import PRIVATE_SUFFIX
from rankbench.results.private_values import get_private_path
from rankbench.results.reader import Result, parse_result, read_result
from rankbench.tasks.task import list_builtin_tasks


def leaderboard(
    directory: str | Path = "leaderboard",
    *,
    add: Sequence[str | Path] = (),
    entries: str | Path | None = None,
    rerun: bool = False,
    seed: int = 0,
    victim: str | Path | None = None,
    trust_remote_code: bool = False,
) -> Path:
    """Write README.md and its plots into a directory, from the results in it, after copying in those of `add`.

    A README.md one level up gets the headline rows, if it has the markers for them.

    Args:
        directory: The board's directory.
        add: Results to copy in. One that today's code did not make in the sandbox is first rerun there, on a sample.
        entries: The directory of the entries' files. By default, ../submissions.
        rerun: Whether to rerun a sample of each listed result of other code or library versions, and record that.
        seed: Chooses those samples.
        victim: The victim, for results whose victim is a Python file.
        trust_remote_code: Whether code from the victim's repository may run.

    Returns:
        The path of the board's README.md.
    """
    directory, new = Path(directory), [_read_submission(Path(path)) for path in add]
    listed = read_board_results(directory, required=not new)
    # A private board may lack its entries' files and its tasks. But what is there must be what was run.
    if problems := [
        *validate_results([*listed, *new]),
        *find_stale_results(new, directory, entries, report_missing=False),
    ]:
        raise RankbenchError("\n".join(problems))

    def confirm_result(result: Result) -> list[str]:
        path = get_entry_path(result.header.entry, directory, entries)
        path = path if path.exists() else Path(path.name)
        logger.info(f"Running a sample of {result.path} again, in the sandbox.")
        differences = rerun_sample(result, path, seed=seed, victim=victim, trust_remote_code=trust_remote_code)
        return (
            [f"{result.path} could not be confirmed. Evaluate it again, with --sandbox.", *differences]
            if differences
            else []
        )

    outdated_new = find_unconfirmed(new, directory)
    for result in new:
        if (result in outdated_new or not result.header.sandbox) and (problems := confirm_result(result)):
            raise RankbenchError("\n".join(problems))
    for result in find_unconfirmed(listed, directory) if rerun else ():
        if differences := confirm_result(result):
            problems += differences
        else:
            record_rerun(result, directory)
    if problems:
        raise RankbenchError("\n".join(problems))
    board = build_task_leaderboards([*listed, *new])
    for result in new:
        _add_result(result, directory, board)
    for result in outdated_new:
        record_rerun(result, directory)
    report = _build_report(directory, board, entries)
    report.write()
    for path, content in _render_front_page(directory, board):
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)
    return report.path


def check_leaderboard(
    directory: str | Path = "leaderboard", *, entries: str | Path | None = None, require_current_code: bool = True
) -> list[str]:
    """Check that a board's pages and results are up to date. No model and no entry is run.

    Args:
        directory: The board's directory.
        entries: The directory of the entries that are not baselines. By default, ../submissions.
        require_current_code: Whether a result of other code or library versions is a problem, unless it was rerun.

    Returns:
        A message for each problem.
    """
    directory = Path(directory)
    results = read_board_results(directory)
    problems = list(validate_results(results))
    if not problems:
        board = build_task_leaderboards(results)
        stale = [
            *_build_report(directory, board, entries).find_stale_files(),
            *(path for path, _ in _render_front_page(directory, board)),
        ]
        problems = [f"{path} is stale. Run `rankbench leaderboard`." for path in stale]
    problems += find_stale_results(results, directory, entries, report_missing=True)
    return problems + [
        f"{result.path}: rankbench's code or a library has changed since. Run `rankbench leaderboard --rerun`."
        for result in (find_unconfirmed(results, directory) if require_current_code else ())
    ]


def _read_submission(path: Path) -> Result:
    """Return the result as the board will have it. A result of a built-in task goes there without its private file."""
    result = read_result(path)
    if result.header.task.source not in list_builtin_tasks():
        return result
    result = parse_result(path, path.read_bytes(), with_private_values=False)
    if result.header.entry.kind == "attack" and any(episode.is_withheld for episode in result.episodes):
        raise RankbenchError(
            f"{path} cannot be listed: its answers quote documents that may not be redistributed. "
            "They are kept out of the result, so nobody could replay it."
        )
    return result


def read_board_results(directory: Path, *, required: bool = True) -> list[Result]:
    if directory.is_file():
        raise RankbenchError(
            f"{directory} is a file, not a board's directory. To add several results, give --add for each."
        )
    results = [read_result(path) for path in sorted(directory.rglob("*.jsonl"))]
    if required and not results:
        raise RankbenchError(f"There are no results in {directory}. Name a directory that has some, or --add them.")
    return results


def _build_report(directory: Path, board: Sequence[TaskLeaderboard], entries: str | Path | None) -> MarkdownReport:
    records = [result.header.entry for task_board in board for result in task_board.results.values()]
    metadata = {record.name: read_metadata(get_entry_path(record, directory, entries)) for record in records}
    return MarkdownReport(directory / "README.md", "Leaderboard", list(build_board_blocks(board, metadata)))


def _render_front_page(directory: Path, board: Sequence[TaskLeaderboard]) -> Iterator[tuple[Path, bytes]]:
    """Yield the path and new content of the README.md one level up, if its headline rows are stale."""
    path = directory.resolve().parent / "README.md"
    old = path.read_bytes() if path.is_file() else b""
    table = f"\n{to_markdown(build_leaders_table(board))}".replace("\n", "\r\n" if b"\r\n" in old else "\n")
    start_marker = re.escape(f"<!-- headlines of {directory.resolve().name} -->")
    pattern = f"(?s)(?<={start_marker}).*?(?=<!-- end of headlines -->)".encode()
    if (new := re.sub(pattern, lambda _: table.encode(), old)) != old:
        yield path, new


def _add_result(result: Result, directory: Path, board: Sequence[TaskLeaderboard]) -> None:
    name, task = result.header.entry.name, result.header.task.definition.name
    path = directory / "results" / task / f"{name}.jsonl"
    if path.exists():
        raise RankbenchError(f"{path} already exists. Remove it first.")
    path.parent.mkdir(parents=True, exist_ok=True)
    if result.header.task.source not in list_builtin_tasks() and get_private_path(result.path).is_file():
        if not (ignore_file := path.with_name(".gitignore")).exists():
            ignore_file.write_text(f"*{PRIVATE_SUFFIX}\n", encoding="utf-8")
        shutil.copy(get_private_path(result.path), get_private_path(path))
    with write_atomically(path) as temporary_path:
        shutil.copyfile(result.path, temporary_path)
    rows = next(task_board.group.rows for task_board in board if task_board.results.get(name) is result)
    rank = next(row.rank for row in rows if row.entry == name)
    logger.info(f"Added {path}: " + (f"rank {rank} of {len(rows)}." if rank else "not ranked."))
