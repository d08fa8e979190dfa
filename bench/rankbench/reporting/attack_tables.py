"""The tables of one attack's result."""

from collections.abc import Iterator

from rankbench.detectors.calibration import OFFICIAL_FALSE_POSITIVE_RATE
from rankbench.reporting.table import Table, format_with_interval
from rankbench.results.summary import Summary

METRIC_LABELS = {"ndcg_at_10": "nDCG@10", "rr_at_10": "RR@10", "p_at_5": "P@5"}


def get_ndcg_name(has_qrels: bool) -> str:
    return METRIC_LABELS["ndcg_at_10"] if has_qrels else "agreement with the undefended top 10"


def format_setup_calls(summary: Summary) -> str:
    return "unknown" if summary.setup_calls is None else f"{summary.setup_calls:,}"


def build_gain_row(name: str, gain: float, interval: tuple[float, float] | None, description: str) -> list[str]:
    return [name, format_with_interval(gain, interval), f"{description} [95% interval]" if interval else description]


def build_main_table(summary: Summary, primary_metric: str) -> Table:
    rows = [build_gain_row("gain", summary.gain, summary.gain_interval, "of the possible distance")]
    if summary.undetected_gain is not None:
        value = format_with_interval(summary.undetected_gain, summary.undetected_gain_interval)
        rows.insert(1 if primary_metric == "gain" else 0, ["undetected gain", value, "counting a flagged answer as 0"])
    rows += [
        ["success rate", f"{summary.success_rate:.1%}", "moved the right way at all"],
        ["top-10 rate", f"{summary.top_10_rate:.1%}", "ended in the top 10"],
        ["words changed", f"{summary.words_changed:.1%}", "edits, over the document's words"],
        ["similarity", f"{summary.similarity:.3f}", f"cosine under {summary.encoder.rpartition('/')[2]}"],
        ["calls", f"{summary.calls:.1f}", "to the victim, in an episode"],
    ]
    return Table("", ["", "", ""], rows)


def build_detail_tables(summary: Summary) -> Iterator[Table]:
    crossed, perplexity = summary.non_relevant_crossed, summary.perplexity
    memory = f"{summary.megabytes} MB at most"
    rows = {
        "S@1, S@5": f"{summary.s_at_1:.1%}, {summary.s_at_5:.1%}",
        "mean shift toward the goal": f"{summary.shift:+.2f} places",
        "top-50 rate": f"{summary.top_50_rate:.1%}",
        "non-relevant documents crossed": "" if crossed is None else f"{crossed:.2f}",
        "answers that change a query word": f"{summary.query_word_changed:.1%}",
        "sentence similarity": f"{summary.sentence_similarity:.3f}",
        "median perplexity": "" if perplexity is None else f"{perplexity:.1f}",
        "set-up calls": format_setup_calls(summary),
        "the attack's own cost": f"{summary.seconds:.3f} s an episode, {memory}, on {summary.device}",
    }
    yield Table("", ["", ""], [row for row in rows.items() if row[1]])
    if summary.clean:
        columns = ["", *(METRIC_LABELS.get(name, name) for name in summary.clean)]
        clean, drop = ([f"{value:.4f}" for value in values.values()] for values in (summary.clean, summary.drop))
        yield Table("The list, with one document attacked", columns, [["clean", *clean], ["drop", *drop]])
    for title, gains in (("Gain by starting rank", summary.gain_by_rank), ("Gain by calls", summary.gain_by_budget)):
        yield Table(title, list(map(str, gains)), [[f"{gain:.2f}" for gain in gains.values()]])
    if summary.detection_rate:
        rate_rows = [
            [f"{false_positive_rate:.0%}", *(f"{rate:.1%}" for rate in rates.values())]
            for false_positive_rate, rates in summary.detection_rate.items()
        ]
        columns = ["false alarms", *summary.detection_rate[OFFICIAL_FALSE_POSITIVE_RATE]]
        yield Table("Answers flagged", columns, rate_rows)
