"""The tables of one defense's result."""

from collections.abc import Iterator

from rankbench.reporting.attack_tables import METRIC_LABELS, build_gain_row, get_ndcg_name
from rankbench.reporting.table import Table
from rankbench.results.defense_summary import DefenseSummary


def build_defense_tables(summary: DefenseSummary) -> Iterator[Table]:
    notes = [f"Not ranked: {reason}." for reason in summary.unranked] or ["It keeps enough quality to be ranked."]
    rows = [
        build_gain_row("worst-case gain", summary.gain, summary.gain_interval, "lower is better"),
        ["top-10 rate", f"{summary.top_10_rate:.1%}", "targets that an attack left in the top 10"],
        ["blocked", f"{summary.relevant_blocked:.1%}", "of clean relevant documents"],
    ]
    yield Table("", ["", "", ""], rows, notes=[*notes, *(f"Warning, {warning}." for warning in summary.warnings)])
    rows = []
    for family, gain_by_attack in summary.gain_by_attack.items():
        attack_gains = ", ".join(f"{name} {gain:.3f}" for name, gain in gain_by_attack.items())
        rows.append([family, f"{summary.gain_by_family[family]:.3f}", attack_gains])
    yield Table("", ["family", "gain", "each attack alone"], rows)
    names = {"ndcg_at_10": get_ndcg_name(summary.judged), "edited_ndcg_at_10": "the same, with harmless edits"}
    if summary.judged:
        names["rr_at_10"] = METRIC_LABELS["rr_at_10"]
    rows = [
        *(
            [name, f"{summary.quality[key]:.4f}", f"{summary.undefended_quality[key]:.4f}"]
            for key, name in names.items()
        ),
        ["ranker passes a pair", f"{summary.passes:.2f}", "1.00"],
        [
            f"seconds for a list of 100 ({summary.device})",
            f"{summary.latency:.3f}",
            f"{summary.undefended_latency:.3f}",
        ],
    ]
    yield Table("", ["what it costs", "defended", "undefended"], rows, label_column_count=1)
