"""A comparison as a table with significance letters, or as flat records."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import compress, count, product
from string import ascii_lowercase

from rankbench.analysis.comparison import Comparison, ComparisonGroup, ComparisonRow
from rankbench.metrics.statistics import SIGNIFICANCE_LEVEL, check_sample_size
from rankbench.reporting.attack_tables import METRIC_LABELS
from rankbench.reporting.table import Cell, Table, format_with_interval

_COLUMN_FORMATS = {
    "worst_case_gain": ("Worst-case gain", ".3f"),
    "gain": ("Gain", ".3f"),
    "undetected_gain": ("Undetected gain", ".3f"),
    "success_rate": ("Success", ".1%"),
    "top_10_rate": ("Top 10", ".1%"),
    "words_changed": ("Changed", ".1%"),
    "similarity": ("Sim.", ".3f"),
    "calls": ("Calls", ".0f"),
    **{metric: (label, ".3f") for metric, label in METRIC_LABELS.items()},
    "relevant_blocked": ("Blocked", ".1%"),
    "passes": ("Passes", ".1f"),
    "latency": ("Latency (s)", ".2f"),
}
_HIDDEN_METRICS = {"edited_ndcg_at_10"}  # a note reports it if it leaves a defense unranked
_COMPACT_METRICS = {"success_rate", "calls", "ndcg_at_10"}  # the only ones shown in a table of several groups


def get_column_format(metric: str, group: ComparisonGroup) -> tuple[str, str]:
    """Return the column heading and the format specification of a metric."""
    if metric == "ndcg_at_10" and not group.judged:
        return "Agreement", ".3f"
    return _COLUMN_FORMATS.get(metric, (metric.removesuffix("_gain").capitalize(), ".3f"))


def select_secondary_metrics(group: ComparisonGroup) -> list[str]:
    """Return the names of the metrics that are shown next to the primary metric."""
    return [name for name in group.rows[0].figures if name not in {group.headline, *_HIDDEN_METRICS}]


def build_comparison_table(comparison: Comparison, groups: Sequence[ComparisonGroup]) -> Table:
    """Return a table with a row for each entry, and a block of columns for each of `groups`."""
    entries = list(dict.fromkeys(row.entry for group in groups for row in group.rows))
    alphabet = ("".join(letters) for size in count(1) for letters in product(ascii_lowercase, repeat=size))
    letters = dict(zip(entries, alphabet, strict=False))
    columns, spans = ["", comparison.kind.capitalize()], [("", 2)]
    rows: list[list[str | Cell]] = [[letters[entry], entry] for entry in entries]
    for group in groups:
        metrics = [name for name in select_secondary_metrics(group) if len(groups) == 1 or name in _COMPACT_METRICS]
        headings = ["Rank", *(get_column_format(name, group)[0] for name in [group.headline, *metrics])]
        columns += headings
        spans.append((group.title, len(headings)))
        cells_by_entry = {row.entry: _format_cells(row, group, metrics, letters) for row in group.rows}
        for entry, cells in zip(entries, rows, strict=True):
            cells += cells_by_entry.get(entry, [""] * len(headings))
    tasks = "; ".join(f"{group.title} ({group.queries} queries, {group.targets} targets)" for group in groups)
    warnings = [f"{group.title}: {group.victim_warning}" for group in groups if group.victim_warning]
    title = " ".join([*warnings, f"{comparison.kind.capitalize()}s on {tasks}."])
    notes = list(_format_notes(comparison, groups))
    return Table(title, columns, rows, spans if len(groups) > 1 else (), notes, label_column_count=2)


def _format_cells(
    row: ComparisonRow, group: ComparisonGroup, metrics: Sequence[str], letters: Mapping[str, str]
) -> list[str | Cell]:
    worse_letters = ",".join(compress(letters.values(), map(set(row.beats).__contains__, letters)))
    primary_cell = Cell(format_with_interval(row.headline, row.interval), row.rank == 1, worse_letters)
    values = {name: format(value, get_column_format(name, group)[1]) for name, value in row.figures.items()}
    return [str(row.rank or "-"), primary_cell, *(values.get(name, "") for name in metrics)]


def _format_notes(comparison: Comparison, groups: Sequence[ComparisonGroup]) -> Iterator[str]:
    rows = [(group, row) for group in groups for row in group.rows]
    if any(row.interval for _, row in rows):
        yield "Brackets are 95% bootstrap intervals over queries."
    test_description = f"(paired randomisation test over queries, max-T corrected, p < {SIGNIFICANCE_LEVEL})"
    if any(row.beats for _, row in rows):
        yield f"Letters mark the rows that an entry is significantly better than {test_description}."
    elif not all(check_sample_size(group.queries) for group in groups):
        yield f"No ranked entry is significantly better than another {test_description}."
    for group in groups:
        if reason := check_sample_size(group.queries):
            yield f"On {group.title}, no difference can be shown: {reason}."
    if comparison.kind == "defense":
        yield "Lower gain is better: it is the mean, over the families of edits, of each target's best attack."
        if len(groups) == 1:
            yield "Blocked: of clean relevant documents. Passes: through a ranker, a pair. Latency: a list of 100."
        if all(any(row.undefended for row in group.rows) for group in groups):
            yield "A defense ranks above the undefended ranker only if it is significantly better."
        else:
            yield "Without the result of undefended, a rank does not show that a defense helps."
    for group, row in rows:
        notes = [f"mean of {len(row.seeds)} seeds", *row.notes] if len(row.seeds) > 1 else row.notes
        subject = f"{row.entry} on {group.title}" if len(groups) > 1 else row.entry
        if notes:
            yield f"{subject}: {'; '.join(notes)}."


def build_csv_record(group: ComparisonGroup, row: ComparisonRow) -> dict[str, object]:
    low, high = row.interval or (None, None)
    return {
        **({"victim_warning": group.victim_warning} if group.victim_warning else {}),
        "setting": group.title,
        "entry": row.entry,
        "seeds": len(row.seeds),
        "rank": row.rank,
        "measure": group.headline,
        "headline": row.headline,
        "low": low,
        "high": high,
        "beats": "; ".join(row.beats),
        **row.figures,
        "notes": "; ".join(row.notes),
    }
