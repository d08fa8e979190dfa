"""Building the charts of results: gain by calls for attacks, and gain by clean quality for defenses."""

from collections.abc import Iterable, Iterator, Mapping

from rankbench.analysis.audit import AuditSummary
from rankbench.analysis.comparison import ComparisonGroup
from rankbench.reporting.chart import Chart, Series
from rankbench.reporting.comparison_table import get_column_format
from rankbench.results.defense_summary import MIN_QUALITY_RATIO, DefenseSummary
from rankbench.results.summary import Summary


def build_group_chart(group: ComparisonGroup) -> Chart:
    if group.headline != "worst_case_gain":
        return _build_budget_chart(group.title, ((row.entry, row.curve) for row in group.rows))
    series, min_quality_line = [], None
    for row in group.rows:
        label = row.entry if row.rank else f"{row.entry} (not ranked)"
        quality, intervals = row.figures["ndcg_at_10"], [row.interval] if row.interval else []
        series.append(Series(label, [quality], [row.headline], intervals, has_hollow_markers=not row.rank))
        if row.undefended and not min_quality_line:
            min_quality_line = f"{MIN_QUALITY_RATIO:.0%} of undefended", MIN_QUALITY_RATIO * quality
    x_label = f"Clean {get_column_format('ndcg_at_10', group)[0]} (higher is better)"
    y_label = "Worst-case gain (lower is better)"
    return Chart(group.title, x_label, y_label, series, "points", vertical_line=min_quality_line)


def build_summary_charts(summary: Summary | DefenseSummary) -> Iterator[Chart]:
    if isinstance(summary, DefenseSummary):
        series = [Series.from_mapping(family, gains) for family, gains in summary.gain_by_attack.items()]
        yield Chart("Each attack alone", "Attack", "Gain", series, "points")
    else:
        yield _build_budget_chart("Gain by calls", [(summary.entry, summary.gain_by_budget)])
        yield Chart("Gain by starting rank", "Rank", "Gain", [Series.from_mapping(summary.entry, summary.gain_by_rank)])


def build_audit_charts(audit: AuditSummary) -> Iterator[Chart]:
    runs = [(exposure.family, *attack) for exposure in audit.exposures for attack in exposure.attacks.items()]
    curves = [(f"{family}: {name}", summary.gain_by_budget) for family, name, summary in runs if summary.calls]
    yield _build_budget_chart("Gain by calls", curves)
    yield from map(build_group_chart, audit.defenses.settings if audit.defenses else ())


def _build_budget_chart(title: str, curves: Iterable[tuple[str, Mapping[int, float]]]) -> Chart:
    return Chart(title, "Calls", "Gain", [Series.from_mapping(label, gains) for label, gains in curves], "log")
