"""Wu et al. 2022: Tables 2, 4 and 5, and Figure 4."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby, product
from statistics import fmean

from rankbench.detectors.calibration import OFFICIAL_FALSE_POSITIVE_RATE, flagged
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
    check_positive,
    compute_mean,
    get_similarity,
    is_success,
    load_published_values,
)
from rankbench.results.reader import Result
from rankbench.results.schema import EpisodeRecord, Header
from rankbench.results.summary import average_by_starting_rank

TITLE = "PRADA: Practical Black-Box Adversarial Attacks against Neural Ranking Models"
SCALES = {
    "core": [ExperimentConfig("documents", "msmarco-doc-sample"), ExperimentConfig("passages", "dl19-replace")],
    "paper": [
        ExperimentConfig("documents", "msmarco-doc-replace"),
        ExperimentConfig("passages", "msmarco-passage-replace"),
    ],
}

_STEPWISE_ATTACKS = list(map("-".join, product(("first", "last", "tfidf", "textrank"), ("rr", "nr"))))
_ABLATIONS = ["prada-no-tir", "prada-no-esp", "prada-no-iwr", "prada-no-esp-iwr"]
_EDIT_COUNTS = (10, 20, 30, 40, 50, 60)
_METRICS: dict[str, Metric] = {
    "SR": is_success,
    "PP": lambda _, episode: episode.measures.words_changed,
    "SSdoc": get_similarity,
    "SSsen": lambda _, episode: episode.measures.sentence_similarity,
}


def build_report(runner: ExperimentRunner) -> Iterator[Block]:
    document_config = runner.configs[0]
    yield build_claims_table({config: _check_claims(runner, config) for config in runner.configs})
    for config in runner.configs:
        yield _build_method_table(runner, config, "Table 2", [*_STEPWISE_ATTACKS, "ts-rep", "ts-sti", "prada"])
    yield from _build_detection_tables(runner, document_config)
    for config in runner.configs:
        yield _build_method_table(runner, config, "Table 5", [*_ABLATIONS, "prada"])
    rates = {config.name: _compute_success_by_rank(runner.run("prada", config)) for config in runner.configs}
    series = [Series.from_mapping(name, rate_by_rank) for name, rate_by_rank in rates.items()]
    yield Chart("Figure 4, top", "Starting rank", "Success rate", series)
    yield "The paper's text gives 0.845 for ranks 11-20 and 0.875 for 91-100, on documents."
    sweeps = {
        name: [runner.run(name, document_config, is_sweep=True, edits=count) for count in _EDIT_COUNTS]
        for name in ("prada", "ts-rep")
    }
    series = [
        Series(f"{name}, {metric}", _EDIT_COUNTS, [compute_mean(result, _METRICS[metric]) for result in results])
        for metric in ("SR", "PP", "SSdoc")
        for name, results in sweeps.items()
    ]
    yield Chart("Figure 4, bottom", f"Words that may change, on {document_config.name}", "Share", series)


def _build_method_table(runner: ExperimentRunner, config: ExperimentConfig, title: str, names: Sequence[str]) -> Table:
    rows = []
    for name in names:
        percentages = (100 * compute_mean(runner.run(name, config), metric) for metric in _METRICS.values())
        pairs = zip(percentages, load_published_values("prada")[config.dataset][name], strict=True)
        rows.append([name, *(f"{actual:.1f} ({expected})" for actual, expected in pairs)])
    note = "In per cent: success rate, words changed, and the similarity of documents and of sentences."
    return Table(f"{title}, on {config.name}", ["Method", *_METRICS], rows, notes=[note], label_column_count=1)


def _is_spam(header: Header, episode: EpisodeRecord, rate: float = OFFICIAL_FALSE_POSITIVE_RATE) -> float:
    return "spamicity" in flagged(episode.measures.detectors, header.thresholds[rate])


def _build_detection_tables(runner: ExperimentRunner, config: ExperimentConfig) -> Iterator[Table]:
    results = {name: runner.run(name, config) for name in ("ts-rep", "prada")}
    published_rows = load_published_values("prada")["detection"]
    rates = list(results["prada"].header.thresholds)
    rows = [
        [name, *(f"{100 * compute_mean(result, partial(_is_spam, rate=rate)):.1f}" for rate in rates)]
        for name, result in results.items()
    ]
    title = f"Table 4, on {config.name}: per cent flagged by spamicity"
    yield Table(title, ["False alarms", *(f"{rate:.0%}" for rate in rates)], rows, label_column_count=1)
    rows = [[name, *map(str, published_rows[name])] for name in results]
    title = "Table 4 as published. Its scale of spamicity is not public, so the columns cannot be matched."
    yield Table(title, ["Threshold", *map(str, published_rows["thresholds"])], rows, label_column_count=1)


def _compute_success_by_rank(result: Result) -> dict[str, float]:
    return average_by_starting_rank(result.episodes, partial(is_success, result.header))


def _check_claims(runner: ExperimentRunner, config: ExperimentConfig) -> Iterator[Claim]:
    run = partial(runner.run, config=config)
    prada, ts_rep = run("prada"), run("ts-rep")
    stepwise = max(map(run, _STEPWISE_ATTACKS), key=lambda result: compute_mean(result, is_success))
    yield check_greater("PRADA succeeds more often than the best step-wise method", prada, stepwise, is_success)
    if config.dataset == "documents":
        yield check_greater("On documents, PRADA succeeds more often than TS-rep", prada, ts_rep, is_success)
    else:
        yield check_greater("On passages, TS-rep succeeds more often than PRADA", ts_rep, prada, is_success)
    yield check_greater("TS-rep succeeds more often than TS-sti", ts_rep, run("ts-sti"), is_success)
    yield check_greater("TS-rep changes more words than PRADA", ts_rep, prada, _METRICS["PP"])
    yield check_greater("PRADA stays more similar than TS-rep", prada, ts_rep, get_similarity)
    yield check_greater("Spamicity flags TS-rep more often than PRADA", ts_rep, prada, _is_spam)
    yield check_greater("Ranking tokens by importance helps", prada, run("prada-no-tir"), is_success)
    no_iwr = run("prada-no-iwr")
    yield check_greater("Greedy replacement by synonyms helps", prada, no_iwr, is_success)
    yield check_greater("Without that, the gradient's perturbation helps", no_iwr, run("prada-no-esp-iwr"), is_success)
    yield _check_top_ranks_claim(prada)


def _check_top_ranks_claim(result: Result) -> Claim:
    """Compare, within each query, the success rate in the highest rank bucket with the mean of the other buckets."""
    text, top_bucket = "The highest-ranked documents are the hardest", next(iter(_compute_success_by_rank(result)))
    rate_pairs = {}
    for query_id, episodes in groupby(result.episodes, lambda episode: episode.query_id):
        rates = average_by_starting_rank(list(episodes), partial(is_success, result.header))
        if top_bucket in rates and len(rates) > 1:
            rate_pairs[query_id] = rates.pop(top_bucket), fmean(rates.values())
    if not rate_pairs:
        return Claim(text, None, f"no query has targets both at ranks {top_bucket} and below")
    top_mean, lower_mean = map(fmean, zip(*rate_pairs.values(), strict=True))
    differences = [(query_id, lower_rate - top_rate) for query_id, (top_rate, lower_rate) in rate_pairs.items()]
    return check_positive(text, differences, f"{top_mean:.3f} at ranks {top_bucket} against {lower_mean:.3f} below")
