"""A leaderboard's tables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import repeat

import numpy as np

from rankbench.analysis.comparison import ComparisonRow, format_parameters
from rankbench.entries.metadata import EntryMetadata
from rankbench.leaderboards.model import TaskLeaderboard, exceeds_ci_limits
from rankbench.metrics.statistics import SIGNIFICANCE_LEVEL
from rankbench.reporting.attack_tables import format_setup_calls
from rankbench.reporting.chart_building import build_group_chart
from rankbench.reporting.comparison_table import get_column_format, select_secondary_metrics
from rankbench.reporting.report_files import Block, Heading
from rankbench.reporting.table import Cell, Table, format_with_interval
from rankbench.results.reader import Result
from rankbench.results.schema import Header
from rankbench.results.summary import Summary

_MAX_PLOTTED_ATTACKS = 8
_LEGEND = (
    "Gain is the share of the possible distance that a document was moved; undetected gain counts a flagged answer as "
    "0. Brackets are 95% bootstrap intervals over queries. Tied: the ranks from which a paired randomisation test over "
    f"queries does not tell the entry apart (max-T corrected, p < {SIGNIFICANCE_LEVEL}). "
    "Calls and seconds are means for "
    "an episode; the seconds are the attack's own, on its author's machine. An entry that is too large to run again in "
    f"CI is marked self-reported. A plot of attacks has the {_MAX_PLOTTED_ATTACKS} with the most gain."
)


def build_board_blocks(boards: Sequence[TaskLeaderboard], metadata: Mapping[str, EntryMetadata]) -> Iterator[Block]:
    """Yield the blocks of the board's page. `metadata` is keyed by entry name."""
    yield from (f"{_format_title(board)}: {warning}" for board in boards if (warning := board.group.victim_warning))
    yield _LEGEND
    yield build_leaders_table(boards)
    for board in boards:
        yield Heading(_format_title(board))
        yield _describe_task(board)
        yield _build_task_table(board, metadata)
        rows = board.group.rows
        if not board.top_result.header.suite:
            rows = sorted(rows, key=lambda row: -row.figures["gain"])[:_MAX_PLOTTED_ATTACKS]
        yield build_group_chart(replace(board.group, title=_format_title(board), rows=rows))


def build_leaders_table(boards: Sequence[TaskLeaderboard]) -> Table:
    """Return a table of the first two ranked entries of each task."""
    columns, rows = ["Task", "Measure", "First", "", "Second", ""], []
    for board in boards:
        group = board.group
        cells: list[str | Cell] = [_format_title(board), get_column_format(group.headline, group)[0].lower()]
        for row in (row for row in group.rows if row.rank in (1, 2)):
            headline = format_with_interval(row.headline, row.interval if row.rank == 1 else None)
            cells += [row.entry, Cell(headline, superscript=_get_headline_mark(board.results[row.entry]))]
        rows.append(cells + [""] * (len(columns) - len(cells)))
    return Table("", columns, rows)


def _get_headline_mark(result: Result) -> str:
    return "self-reported" if result.header.entry.kind == "defense" and exceeds_ci_limits(result) else ""


def _format_title(board: TaskLeaderboard) -> str:
    return f"{board.group.title}: defenses" if board.top_result.header.suite else board.group.title


def _describe_task(board: TaskLeaderboard) -> str:
    group, header = board.group, board.top_result.header
    task = header.definition
    limits = "; ".join(f"{model.name}: {model.limits}" for model in task.suite) if header.suite else task.limits
    return (
        f"Version {task.version}, digest {header.task.digest[:12]}. To {task.goal} {group.targets} documents of "
        f"{group.queries} queries under {header.victim.name}, in {task.budget:,} calls; {limits}."
    )


def _build_task_table(board: TaskLeaderboard, metadata: Mapping[str, EntryMetadata]) -> Table:
    group, has_attacks = board.group, not board.top_result.header.suite
    figures = {name: get_column_format(name, group) for name in select_secondary_metrics(group)}
    label_columns = ["Rank", "Entry", "Access"] if has_attacks else ["Rank", "Entry"]
    columns = [*label_columns, get_column_format(group.headline, group)[0], "Tied"]
    columns += [heading for heading, _ in figures.values()]
    columns += ["Set-up calls", "Seconds", "Models"] if has_attacks else ["Models"]
    rows, notes = [], []
    ranked = [row.entry for row in group.rows if row.rank]
    for row in group.rows:
        result = board.results[row.entry]
        entry, is_too_large = result.header.entry, exceeds_ci_limits(result)
        cells: list[str | Cell] = [str(row.rank or "-"), row.entry, *([entry.access] if has_attacks else [])]
        headline = format_with_interval(row.headline, row.interval)
        cells += [Cell(headline, row.rank == 1, _get_headline_mark(result)), _format_ties(row, ranked)]
        for name, (_, format_spec) in figures.items():
            mark = "self-reported" if is_too_large and name == "calls" else ""
            cells.append(Cell(format(row.figures[name], format_spec), superscript=mark))
        if isinstance(summary := result.summary, Summary):
            cells += [format_setup_calls(summary), f"{summary.seconds:.2f} ({summary.device})"]
        rows.append([*cells, _format_models(result.header)])
        remarks = [_format_credits(metadata[row.entry]), format_parameters(entry.parameters)]
        remarks += ["replayed only" if is_too_large and has_attacks else "", *row.notes]
        if any(remarks):
            notes.append(f"{row.entry}: {'; '.join(filter(None, remarks))}.")
    return Table("", columns, rows, notes=notes, label_column_count=len(label_columns))


def _format_ties(row: ComparisonRow, ranked: Sequence[str]) -> str:
    """Return the ranks that `row` ties with, as in "2-4, 7". `ranked` has the entries' names from rank 1 on."""
    is_tied = np.fromiter(map(row.p_values.get, ranked, repeat(0.0)), float) >= SIGNIFICANCE_LEVEL
    ranges = np.flatnonzero(np.diff(is_tied, prepend=False, append=False)).reshape(-1, 2).tolist()
    return ", ".join(f"{start + 1}-{end}" if end > start + 1 else str(end) for start, end in ranges)


def _format_credits(metadata: EntryMetadata) -> str:
    credits = {"by": ", ".join(metadata.authors), "paper:": metadata.paper, "code:": metadata.repository}
    return "; ".join(f"{label} {value}" for label, value in credits.items() if value)


def _format_models(header: Header) -> str:
    notes = dict.fromkeys(header.rankers, " (a trained ranker)")
    return ", ".join(model.partition("@")[0] + notes.get(model, "") for model in header.entry.models)
