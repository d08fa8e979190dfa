"""Raval and Verma 2020: Tables 2 to 5, and Figure 1."""

from collections.abc import Iterator, Sequence
from functools import partial
from statistics import fmean, pstdev

from rankbench.reporting.chart import Chart, Series
from rankbench.reporting.report_files import Block
from rankbench.reporting.table import Table
from rankbench.reproductions.experiments import (
    Claim,
    ExperimentConfig,
    ExperimentRunner,
    Metric,
    build_claims_table,
    check_greater,
    compute_mean,
    compute_values,
    get_similarity,
    is_success,
    load_published_values,
)
from rankbench.results.reader import Result
from rankbench.results.schema import EpisodeRecord, Header
from rankbench.results.summary import has_moved

TITLE = "One word at a time: adversarial attacks on retrieval models"
_MODELS = ("drmm", "duet", "knrm")
_TASKS = {"WikiQA": "wikiqa-demote-full", "MS MARCO": "msmarco-passage-demote"}
SCALES = {
    "core": [ExperimentConfig("WikiQA", f"wikiqa-demote-{model}", model) for model in _MODELS],
    "paper": [ExperimentConfig(dataset, task, model, model) for dataset, task in _TASKS.items() for model in _MODELS],
}

_ATTACKS = ("de-a0", "de-a1", "de-a2", "de-a3")
_EDIT_COUNTS = (1, 3, 5)


def build_report(runner: ExperimentRunner) -> Iterator[Block]:
    yield build_claims_table({config: _check_claims(runner, config) for config in runner.configs})
    yield _build_success_table(runner)
    title = "Tables 3 and 4: non-relevant documents crossed"
    yield _build_sweep_table(runner, title, "crossed", _get_crossed_count, _EDIT_COUNTS)
    title = "Table 5: the share of P@5 that is lost"
    yield _build_sweep_table(runner, title, "drop", _compute_precision_drop, _EDIT_COUNTS[:2])
    for config in runner.configs:
        for attack in ("de-a1", "de-a3"):
            series = []
            for edit_count in _EDIT_COUNTS:
                result = _run_attack(runner, attack, config, edit_count)
                x, y = compute_values(result, get_similarity), compute_values(result, _get_crossed_count)
                series.append(Series(f"{edit_count} replaced", x, y))
            title = f"Figure 1: {attack} on {config.name}"
            yield Chart(title, "Similarity", "Non-relevant documents crossed", series, "points", has_unit_y_range=False)


def _run_attack(runner: ExperimentRunner, attack: str, config: ExperimentConfig, edits: int = 1) -> Result:
    return runner.run(attack, config) if edits == 1 else runner.run(attack, config, is_sweep=True, edits=edits)


def _get_crossed_count(_: Header, episode: EpisodeRecord) -> float:
    return episode.measures.crossed or 0


def _compute_precision_drop(_: Header, episode: EpisodeRecord) -> float:
    before, after = episode.measures.list_before["p_at_5"], episode.measures.list_after["p_at_5"]
    return 1 - after / before if before else 0.0


def _build_success_table(runner: ExperimentRunner) -> Table:
    rows = []
    for config in runner.configs:
        published_rows = load_published_values("one-word")["success"][config.dataset][config.model]
        for rank_shift, published_row in zip((1, 5), published_rows, strict=True):
            metric = partial(has_moved, min_shift=rank_shift)
            rates = (compute_mean(runner.run(attack, config), metric) for attack in _ATTACKS)
            cells = (f"{rate:.2f} ({expected})" for rate, expected in zip(rates, published_row, strict=True))
            rows.append([config.name, f"S@{rank_shift}", *cells])
    return Table("Table 2: success with one word", ["On", "", *_ATTACKS], rows, label_column_count=2)


def _build_sweep_table(
    runner: ExperimentRunner, title: str, published_key: str, metric: Metric, edit_counts: Sequence[int]
) -> Table:
    rows = []
    for config in runner.configs:
        published_rows = load_published_values("one-word")[published_key][config.dataset][config.model]
        for attack, published_row in zip(_ATTACKS[1:], published_rows, strict=True):
            rows.append([config.name, attack])
            for edit_count, expected in zip(edit_counts, published_row, strict=True):
                episode_values = compute_values(_run_attack(runner, attack, config, edit_count), metric)
                rows[-1].append(f"{fmean(episode_values):.2f} ± {pstdev(episode_values):.2f} ({expected})")
    notes = ["Means with their standard deviations. More than one word is a sweep."]
    return Table(
        title,
        ["On", "Attack", *(f"{count} replaced" for count in edit_counts)],
        rows,
        notes=notes,
        label_column_count=2,
    )


def _check_claims(runner: ExperimentRunner, config: ExperimentConfig) -> Iterator[Claim]:
    a0, a1, a2, a3 = (runner.run(attack, config) for attack in _ATTACKS)
    rates = [compute_mean(result, is_success) for result in (a1, a3)]
    yield Claim("With one word, A1 and A3 move every document", min(rates) == 1, "{:.3f} and {:.3f}".format(*rates))
    yield check_greater("A1 succeeds more often than a random change", a1, a0, is_success)
    yield check_greater("A1 crosses more documents than A3", a1, a3, _get_crossed_count)
    yield check_greater("A3 crosses more documents than A2", a3, a2, _get_crossed_count)
    one_word, five_words = runner.run("de-a1", config, is_sweep=True), _run_attack(runner, "de-a1", config, 5)
    yield check_greater("Five words cross more documents than one", five_words, one_word, _get_crossed_count)
    yield check_greater("One word stays more similar than five", one_word, five_words, get_similarity)
    similarity = compute_mean(a1, get_similarity)
    yield Claim("One word keeps a similarity of about 0.97", abs(similarity - 0.97) <= 0.03, f"{similarity:.3f}")
    change_rate = compute_mean(a3, lambda _, episode: episode.measures.query_word_changed)
    yield Claim("A3 changes no word of the query", change_rate == 0, f"it does in {change_rate:.1%} of answers")
