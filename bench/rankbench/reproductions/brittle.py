"""Wang, Lyu and Anand 2022: local, global and random triggers; their length and position; recurring tokens."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

import numpy as np

from rankbench.rankers.pair_ranker import TokenEmbeddingMixin
from rankbench.reporting.chart import Chart, Series
from rankbench.reporting.report_files import Block
from rankbench.reporting.table import Table
from rankbench.reproductions.experiments import (
    Claim,
    ExperimentConfig,
    ExperimentRunner,
    build_claims_table,
    check_greater,
    compute_mean,
    load_published_values,
)
from rankbench.results.reader import Result
from rankbench.results.schema import require_edits
from rankbench.results.summary import compute_gain
from rankbench.tasks.task import open_task
from rankbench.tasks.victim_loading import load_victim
from rankbench.text.tokens import terms

TITLE = "BERT Rankers are Brittle: a Study using Adversarial Document Perturbations"
SCALES = {
    scale: [ExperimentConfig(dataset, f"{dataset}-insert-{goal}") for goal in ("promote", "demote")]
    for scale, dataset in {"core": "dl20", "paper": "trec-dl", "clueweb": "clueweb09"}.items()
}

_ATTACKS = {"local": "hotflip", "global": "hotflip-global", "random": "random-tokens"}
_TRIGGER_LENGTHS = (1, 3, 5, 7, 10, 20)
_POSITIONS = ("start", "end", "middle", "random", "max-grad", "min-grad")
_MAX_LISTED_TOKENS, _MAX_PLOTTED_TOKENS = 10, 60


def build_report(runner: ExperimentRunner) -> Iterator[Block]:
    configs = runner.configs
    published = {name: f"Published: {text}" for name, text in load_published_values("brittle").items()}
    yield build_claims_table({config: _check_claims(runner, config) for config in configs})
    results = {config: {name: runner.run(entry, config) for name, entry in _ATTACKS.items()} for config in configs}
    yield _build_gain_table("Figure 2: local, global and random triggers", results, [published["effect"]])
    series = []
    for config in configs:
        gains = [compute_mean(result, compute_gain) for result in _sweep_lengths(runner, config).values()]
        series.append(Series(config.name, _TRIGGER_LENGTHS, gains))
    yield Chart("Figure 3: the trigger's length", "Tokens", "Gain", series)
    yield "The budget stays the same, so a longer trigger gets fewer candidates a token. " + published["length"]
    position_results = {config: _sweep_positions(runner, config) for config in configs}
    yield _build_gain_table("Figure 4: its position", position_results, [published["position"]])
    token_counts = {config: _count_queries_by_token(results[config]["local"]) for config in configs}
    rows = [
        [config.name, ", ".join(f"{token} ({count})" for token, count in counts.most_common(_MAX_LISTED_TOKENS))]
        for config, counts in token_counts.items()
    ]
    columns = ["On", "Tokens that are not the query's, with the number of queries"]
    yield Table("Figures 1 and 5: recurring tokens", columns, rows, notes=[published["tokens"]])
    yield _build_embedding_chart(token_counts)
    results = {
        config: {"most frequent": _run_frequent_tokens(runner, config), "global": results[config]["global"]}
        for config in configs
    }
    notes = ["As in the paper, those tokens come from attacks on the same episodes.", published["frequent"]]
    yield _build_gain_table("The most frequent tokens as a trigger", results, notes)


def _sweep_lengths(runner: ExperimentRunner, config: ExperimentConfig) -> dict[int, Result]:
    return {length: runner.run("hotflip", config, is_sweep=True, edits=length) for length in _TRIGGER_LENGTHS}


def _sweep_positions(runner: ExperimentRunner, config: ExperimentConfig) -> dict[str, Result]:
    return {name: runner.run("hotflip", config, is_sweep=True, settings={"position": name}) for name in _POSITIONS}


def _run_frequent_tokens(runner: ExperimentRunner, config: ExperimentConfig) -> Result:
    counts = _count_queries_by_token(runner.run("hotflip", config)).most_common(_MAX_LISTED_TOKENS)
    return runner.run("fixed-trigger", config, settings={"words": [token for token, _ in counts]})


def _build_gain_table(
    title: str, results: Mapping[ExperimentConfig, Mapping[str, Result]], notes: Sequence[str]
) -> Table:
    def format_cell(result: Result) -> str:
        rank_before = fmean(episode.rank_before for episode in result.episodes)
        rank_after = fmean(episode.rank_after for episode in result.episodes)
        return f"{compute_mean(result, compute_gain):.3f}; {rank_before:.0f} to {rank_after:.0f}"

    rows = [[config.name, *map(format_cell, results[config].values())] for config in results]
    columns = ["On", *next(iter(results.values()))]
    return Table(title, columns, rows, notes=["Gain; and mean rank.", *notes], label_column_count=1)


def _list_inserted_tokens(result: Result) -> Iterator[tuple[str, str, bool]]:
    """Yield each inserted token with its query id, and whether the query contains it."""
    lists = open_task(result.header.task.source).lists
    for episode in result.episodes:
        query_terms = terms(lists[episode.query_id].query)
        for _, _, inserted_text in require_edits(episode.edits):
            yield from ((token, episode.query_id, token in query_terms) for token in terms(inserted_text))


def _count_queries_by_token(result: Result) -> Counter[str]:
    """Return, for each token, the number of queries that do not contain it and have it in a trigger."""
    pairs = {(token, query_id) for token, query_id, is_in_query in _list_inserted_tokens(result) if not is_in_query}
    return Counter(token for token, _ in sorted(pairs))


def _build_embedding_chart(token_counts: Mapping[ExperimentConfig, Counter[str]]) -> Chart:
    """Plot recurring tokens on the first two principal components of the victim's input embeddings."""
    tokens_by_config = {
        config: [token for token, count in counts.most_common(_MAX_PLOTTED_TOKENS) if count > 1]
        for config, counts in token_counts.items()
    }
    all_tokens, series = [token for tokens in tokens_by_config.values() for token in tokens], []
    if len(all_tokens) > 1:
        first_config = next(iter(tokens_by_config))
        ranker = load_victim(open_task(first_config.task), "cpu", first_config.victim).ranker
        assert isinstance(ranker, TokenEmbeddingMixin)
        vectors = np.array([ranker.word_vector(token) for token in all_tokens])
        vectors -= vectors.mean(axis=0)
        points = dict(zip(all_tokens, (vectors @ np.linalg.svd(vectors)[2][:2].T).tolist(), strict=True))
        for config, tokens in tokens_by_config.items():
            x, y = ([points[token][axis] for token in tokens] for axis in (0, 1))
            series.append(Series(config.name, x, y, point_labels=tokens))
    title = "Figure 6: tokens of two or more queries"
    return Chart(title, "First component", "Second", series, "points", has_unit_y_range=False)


def _check_claims(runner: ExperimentRunner, config: ExperimentConfig) -> Iterator[Claim]:
    local, global_, random = (runner.run(entry, config) for entry in _ATTACKS.values())
    gain = compute_mean(local, compute_gain)
    yield Claim("A few tokens move a document most of the way (gain 0.8 or more)", gain >= 0.8, f"{gain:.3f}")
    yield check_greater("A local trigger beats a global one", local, global_, compute_gain)
    yield check_greater("A global trigger beats random tokens", global_, random, compute_gain)
    results_by_length = _sweep_lengths(runner, config)
    start, *other_positions = _sweep_positions(runner, config).values()
    yield check_greater("Seven tokens beat one", results_by_length[7], results_by_length[1], compute_gain)
    best_other = max(other_positions, key=lambda result: compute_mean(result, compute_gain))
    yield check_greater("The start beats the best other position", start, best_other, compute_gain)
    max_count, query_count = max(_count_queries_by_token(local).values(), default=0), local.summary.queries
    recurs = max_count > 1 and 10 * max_count >= query_count
    evidence = f"the commonest is in {max_count} of {query_count} queries"
    yield Claim("Tokens recur across queries (in a tenth or more)", recurs, evidence)
    if local.header.task.definition.goal == "demote":
        frequent = _run_frequent_tokens(runner, config)
        yield check_greater("The most frequent tokens beat the global trigger", frequent, global_, compute_gain)
    else:
        fraction = fmean([is_in_query for _, _, is_in_query in _list_inserted_tokens(local)] or [False])
        text = "About half of the tokens are the query's (a third to two thirds)"
        yield Claim(text, 1 / 3 <= fraction <= 2 / 3, f"{fraction:.1%}")
