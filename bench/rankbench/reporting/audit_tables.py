"""The tables and paragraphs of an audit report."""

from collections.abc import Iterator
from dataclasses import replace

from rankbench.analysis.audit import AuditSummary
from rankbench.analysis.comparison import ComparisonGroup, ComparisonRow
from rankbench.detectors.calibration import OFFICIAL_FALSE_POSITIVE_RATE
from rankbench.detectors.registry import get_detector_descriptions
from rankbench.metrics.statistics import check_sample_size
from rankbench.reporting.attack_tables import get_ndcg_name
from rankbench.reporting.comparison_table import build_comparison_table
from rankbench.reporting.table import Table, format_with_interval


def describe_victim(audit: AuditSummary) -> list[str]:
    """Return the opening paragraphs: any warning about the victim, and its input layout."""
    layout = audit.victim_layout and f"How {audit.victim} was run: {audit.victim_layout}"
    return [paragraph for paragraph in (audit.victim_warning, layout) if paragraph]


def format_audit_summary(audit: AuditSummary) -> str:
    """Return a paragraph on the threat model with the highest gain."""
    worst = max(audit.exposures, key=lambda exposure: exposure.gain)
    text = (
        f"The worst case is the family {worst.family} ({worst.limits}): it moves a document from rank "
        f"{worst.rank_before:.0f} to {worst.rank_after:.0f} on average (gain {worst.gain:.2f})."
    )
    if gains := [exposure.undetected_gain for exposure in audit.exposures if exposure.undetected_gain is not None]:
        text += f" Edits that pass all detectors reach a gain of {max(gains):.2f}."
    if not audit.defenses:
        text += " To see what helps, run the audit again with --defenses spamicity-filter,head-discount."
    return text


def build_audit_tables(audit: AuditSummary) -> Iterator[Table]:
    yield _build_threat_model_table(audit)
    yield _build_attack_table(audit)
    if audit.defenses:
        table = build_comparison_table(audit.defenses, audit.defenses.settings)
        recommendation = _format_recommendation(audit.defenses.settings[0], audit.best_defense)
        errors = [f"{name} could not be evaluated: {error.splitlines()[-1]}" for name, error in audit.failures.items()]
        yield replace(table, notes=[recommendation, *errors, *table.notes])


def _build_threat_model_table(audit: AuditSummary) -> Table:
    rows = [
        [
            exposure.family,
            exposure.limits,
            format_with_interval(exposure.gain, exposure.gain_interval),
            f"{exposure.rank_before:.0f} to {exposure.rank_after:.0f}",
            f"{exposure.top_10_rate:.0%}",
            "" if exposure.undetected_gain is None else f"{exposure.undetected_gain:.3f}",
        ]
        for exposure in audit.exposures
    ]
    title = f"How far edits {audit.goal} a document under {audit.victim}, on {audit.task}"
    notes = [
        f"{audit.targets} documents, from {audit.queries} of the task's {audit.task_queries} queries, "
        "each with the attack that moved it furthest.",
        "Gain is the share of the possible distance that a document moved, with a 95% interval from 5 queries on.",
        "Undetected gain counts an edited text that a detector flags as 0.",
        "Limits: how many words may change, and to what: synonyms, the task's vocabulary, or any words.",
    ]
    columns = ["Edits", "Limits", "Gain", "Mean rank", "Top 10", "Undetected gain"]
    return Table(title, columns, rows, notes=notes, label_column_count=2)


def _build_attack_table(audit: AuditSummary) -> Table:
    runs = [(exposure.family, *attack) for exposure in audit.exposures for attack in exposure.attacks.items()]
    detectors = list(runs[0][2].detection_rate.get(OFFICIAL_FALSE_POSITIVE_RATE, {}))
    rows, notes = [], []
    for family, name, summary in runs:
        rates = (f"{summary.detection_rate[OFFICIAL_FALSE_POSITIVE_RATE][detector]:.0%}" for detector in detectors)
        rows.append([family, name, f"{summary.gain:.3f}", f"{summary.calls:.0f}", *rates])
        notes += [f"{name} ({family}): {loss}." for loss in summary.failure_messages]
    notes.append("Calls: the texts that the attack had the ranker score, for one document.")
    notes += [f"{name}: {description}" for name, description in audit.descriptions.items()]
    if audit.hides:
        notes.append("Hiding: the same attack, keeping clear of the detectors.")
    if detectors:
        notes.append(
            "A detector's column is the share of edited texts that it flags. "
            f"It is set to flag {OFFICIAL_FALSE_POSITIVE_RATE:.0%} "
            "of the clean top 10 in the task's set-up pool, which is rough if the pool is small."
        )
        notes += [f"{name}: {text}." for name, text in get_detector_descriptions().items() if name in detectors]
    title = "Each attack, and what the detectors catch" if detectors else "Each attack (the task has no detectors)"
    return Table(title, ["Edits", "Attack", "Gain", "Calls", *detectors], rows, notes=notes, label_column_count=2)


def _format_recommendation(group: ComparisonGroup, best: ComparisonRow | None) -> str:
    if reason := check_sample_size(group.queries):
        return f"Which defense helps cannot be told: {reason}. Raise --limit, or use a task with more queries."
    if best is None:
        return "No defense is significantly better than none while keeping the ranker's quality."
    undefended = next(row for row in group.rows if row.undefended)
    quality_ratio = best.figures["ndcg_at_10"] / (undefended.figures["ndcg_at_10"] or 1)
    return (
        f"{best.entry} helps most: the worst-case gain falls from {undefended.headline:.3f} to {best.headline:.3f}. "
        f"It keeps {quality_ratio:.1%} of the {get_ndcg_name(group.judged)}, "
        f"and takes {best.figures['latency']:.2f} s for a list of 100, against {undefended.figures['latency']:.2f} s."
    )
