"""`show` and `write_page`: one result's report, on the terminal or as an HTML page."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from rich.console import Group, RenderableType

from rankbench.errors import RankbenchError
from rankbench.logging import logger
from rankbench.reporting.attack_tables import build_detail_tables, build_main_table
from rankbench.reporting.chart_building import build_summary_charts
from rankbench.reporting.defense_tables import build_defense_tables
from rankbench.reporting.examples import Example, list_examples, render_diff, select_best_examples
from rankbench.reporting.report_files import write_generated
from rankbench.reporting.result_text import format_result_header
from rankbench.reporting.table import Table
from rankbench.reporting.terminal import print_blocks, to_rich_text
from rankbench.results.defense_summary import DefenseSummary
from rankbench.results.private_values import get_private_path
from rankbench.results.reader import Result, ensure_result
from rankbench.tasks.task import Task


def show(
    result: str | Path | Result, *, examples: int = 3, task: str | Path | None = None, brief: bool = False
) -> None:
    """Print a result's metrics, and diffs of the answers with the highest gain.

    Args:
        result: A result file, or a `Result`.
        examples: The number of diffs.
        task: The directory of the result's task, if it has moved.
        brief: Whether to omit an attack's detail tables.
    """
    result = ensure_result(result)
    warning = result.summary.victim_warning
    blocks: list[RenderableType | Table] = [to_rich_text(warning, "bold")] if warning else []
    blocks += [Group(*map(to_rich_text, format_result_header(result))), *_build_tables(result, brief=brief)]
    if examples and (best_examples := _load_examples(result, task, partial(select_best_examples, count=examples))):
        blocks += [to_rich_text("Highest gain, with [-removed-] and {+added+} text:"), *map(render_diff, best_examples)]
    print_blocks(blocks)


def write_page(result: str | Path | Result, out: str | Path | None = None, *, task: str | Path | None = None) -> Path:
    """Write one HTML page with a result's metrics, its charts and every episode.

    Args:
        result: A result file, or a `Result`.
        out: The page's path. The default is the result's path with the suffix .html.
        task: The directory of the result's task, if it has moved.

    Returns:
        The page's path.
    """
    from rankbench.reporting.page import to_html  # imports matplotlib

    result = ensure_result(result)
    path = Path(out or result.path.with_suffix(".html"))
    title, *header_lines = format_result_header(result)
    main_table, *detail_tables = _build_tables(result, brief=False)
    paragraphs = [*filter(None, [result.summary.victim_warning]), result.header.entry.description, *header_lines]
    charts, examples = build_summary_charts(result.summary), _load_examples(result, task, list_examples)
    write_generated(path, to_html(title, [*paragraphs, main_table, *charts, *detail_tables], examples))
    return path


def _build_tables(result: Result, *, brief: bool) -> list[Table]:
    if isinstance(summary := result.summary, DefenseSummary):
        return list(build_defense_tables(summary))
    main_table = build_main_table(summary, result.header.definition.headline)
    return [main_table] if brief else [main_table, *build_detail_tables(summary)]


def _load_examples(
    result: Result, task: str | Path | None, select: Callable[[Result, Task], list[Example]]
) -> list[Example]:
    if count := sum(episode.edits is None for episode in result.episodes):
        logger.info(f"The edits of {count} episodes are not shown, because {get_private_path(result.path)} is missing.")
    try:
        return select(result, result.open_task(task))
    except RankbenchError as error:
        logger.info(f"There are no examples, because they need the task's documents. {error}")
        return []
