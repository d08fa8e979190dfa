"""Grouping, ranking and significance tests of results. Field names are the keys of `compare --json`."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from statistics import fmean
from typing import Literal

import numpy as np

from rankbench.errors import RankbenchError
from rankbench.hashing import hash_json
from rankbench.metrics.statistics import SIGNIFICANCE_LEVEL, bootstrap_interval, compute_pairwise_p_values
from rankbench.results.defense_summary import DefenseSummary, ValuesByTarget, aggregate_worst_case
from rankbench.results.reader import Result
from rankbench.results.schema import EntryRecord, Header
from rankbench.results.summary import compute_primary_metric

UNDEFENDED = "undefended"
GROUP_IDENTITY_KEYS = ("task", "victim", "defense")  # the identity fields that runs must share to be ranked together


@dataclass(frozen=True)
class ComparisonRow:
    """One entry's metrics in one group, averaged over its seeds."""

    entry: str
    undefended: bool
    seeds: list[int]
    rank: int | None  # None for a defense that fails the quality requirements
    headline: float  # the value of the primary metric
    interval: tuple[float, float] | None
    p_values: dict[str, float]  # against every other entry, corrected for all pairs in the group
    beats: list[str]  # the entries that are significantly worse
    figures: dict[str, float]  # the secondary metrics
    curve: dict[int, float]  # an attack's gain by call budget
    notes: list[str]


@dataclass(frozen=True)
class ComparisonGroup:
    """The entries that ran on one task, victim and set of overrides. No metric is averaged across groups."""

    title: str
    victim_warning: str | None
    headline: str  # the name of the primary metric
    queries: int
    targets: int
    judged: bool  # whether the task has qrels
    rows: list[ComparisonRow]  # in rank order


@dataclass(frozen=True)
class Comparison:
    kind: Literal["attack", "defense"]
    settings: list[ComparisonGroup]


def format_parameters(values: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())


def compare_results(results: Sequence[Result]) -> Comparison:
    """Group the results, and rank the entries of each group. Raises RankbenchError if they are not comparable."""
    _require_comparable(results)
    headers = [result.header for result in results]
    labels = _label_entries((header.entry, header.environment) for header in headers)
    group_keys = _compute_group_keys(headers)
    groups: defaultdict[str, defaultdict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for result, header, group_key in zip(results, headers, group_keys, strict=True):
        entry_results = groups[group_key][labels[_hash_entry(header.entry, header.environment)]]
        if duplicate := next((other for other in entry_results if other.header.seed == header.seed), None):
            raise RankbenchError(f"{duplicate.path} and {result.path} are the same run. Leave one of them out.")
        entry_results.append(result)
    titles = _label_groups(headers, group_keys)
    return Comparison(headers[0].entry.kind, [_rank_entries(titles[key], group) for key, group in groups.items()])


def _require_comparable(results: Sequence[Result]) -> None:
    if not results:
        raise RankbenchError("There are no results to compare.")
    defense_paths = [str(result.path) for result in results if result.header.entry.kind == "defense"]
    if 0 < len(defense_paths) < len(results):
        raise RankbenchError(f"Attacks and defenses do not compare. The defenses are: {shlex.join(defense_paths)}")
    first_result_by_task: dict[str, Result] = {}
    for result in results:
        if result.completeness_error:
            raise RankbenchError(result.completeness_error)
        task = result.header.task
        first_result = first_result_by_task.setdefault(task.name, result)
        if first_result.header.task.digest != task.digest:
            raise RankbenchError(f"{first_result.path} and {result.path} ran on different versions of {task.name}.")


def _compute_group_keys(headers: Sequence[Header]) -> list[str]:
    """Return a key for each run. Runs of one Python victim get different keys if its scores changed between them."""
    keys: list[str] = []
    victim_versions: defaultdict[str, list[Header]] = defaultdict(list)
    for header in headers:
        overrides = {name: value for name, value in _get_task_overrides(header).items() if name != "victim"}
        defense_hash = header.defense and _hash_entry(header.defense)
        key = hash_json(overrides, defense_hash, [header.identity[field] for field in GROUP_IDENTITY_KEYS])
        versions = victim_versions[key]
        matches = (index for index, version in enumerate(versions) if header.has_same_victim_scores(version))
        if (version_index := next(matches, len(versions))) == len(versions):
            versions.append(header)
        keys.append(hash_json(key, version_index))
    return keys


def _label_groups(headers: Sequence[Header], group_keys: Sequence[str]) -> dict[str, str]:
    """Return a unique title for each group key: the task's name, any overrides, and a hash if that is ambiguous."""
    defense_labels = _label_entries((header.defense, "") for header in headers if header.defense)
    titles = {}
    for header, key in zip(headers, group_keys, strict=True):
        defense = {"defense": defense_labels[_hash_entry(header.defense)]} if header.defense else {}
        overrides = format_parameters(_get_task_overrides(header) | defense)
        titles[key] = f"{header.task.name} ({overrides})" if overrides else header.task.name
    title_counts = Counter(titles.values())  # two versions of a victim may have the same name
    return {key: f"{title} #{key[:6]}" if title_counts[title] > 1 else title for key, title in titles.items()}


def _get_task_overrides(header: Header) -> dict[str, object]:
    """Return the overrides except `answers`: answers from a file are comparable with an attack's on the same task."""
    return {name: value for name, value in header.overrides.get_changes().items() if name != "answers"}


def _hash_code(entry: EntryRecord, environment_digest: str) -> str:
    return hash_json(entry.sha256, entry.shipped, entry.inputs, environment_digest)


def _hash_entry(entry: EntryRecord, environment_digest: str = "") -> str:
    return hash_json(entry.name, entry.parameters, _hash_code(entry, environment_digest))


def _label_entries(entries: Iterable[tuple[EntryRecord, str]]) -> dict[str, str]:
    """Label (entry, environment digest) pairs by entry hash. Equal names get the parameters or hash that differ."""
    variants_by_name: defaultdict[str, dict[str, tuple[Mapping[str, object], str]]] = defaultdict(dict)
    for entry, digest in entries:
        variants_by_name[entry.name][_hash_entry(entry, digest)] = entry.parameters, _hash_code(entry, digest)
    labels = {}
    for name, variants in variants_by_name.items():
        first, *others = (parameters for parameters, _ in variants.values())
        varying_keys = {key for other in others for key in {*other, *first} if other.get(key) != first.get(key)}
        code_varies = len({code_hash for _, code_hash in variants.values()}) > 1
        for entry_hash, (parameters, code_hash) in variants.items():
            details = [f"{key}={value}" for key, value in parameters.items() if key in varying_keys]
            if code_varies:
                details.append(code_hash[:6])
            labels[entry_hash] = f"{name} ({', '.join(details)})" if details else name
    return labels


def _rank_entries(title: str, results_by_entry: Mapping[str, Sequence[Result]]) -> ComparisonGroup:
    """Rank one group's entries, each of which has one result per seed."""
    first_result = next(iter(results_by_entry.values()))[0]
    is_defense = first_result.header.entry.kind == "defense"
    targets = _compute_target_values(first_result).keys()
    query_values, unranked, undefended = {}, set(), set()
    for name, results in results_by_entry.items():
        values_by_seed = [_compute_target_values(result) for result in results]
        for result, values in zip(results, values_by_seed, strict=True):
            if values.keys() != targets:
                raise RankbenchError(f"{first_result.path} and {result.path} do not have the same episodes.")
            if result.header.suite != first_result.header.suite:
                raise RankbenchError(f"{first_result.path} and {result.path} faced different versions of the attacks.")
            if getattr(result.summary, "unranked", []):
                unranked.add(name)
        if is_defense and results[0].header.entry.name == UNDEFENDED:
            undefended.add(name)
        query_values[name] = [(query_id, value) for (query_id, _), value in _average_by_key(values_by_seed).items()]

    sign = -1 if is_defense else 1  # a higher signed mean is better
    signed_means = {name: sign * fmean(value for _, value in pairs) for name, pairs in query_values.items()}
    names, signed_mean_array = list(results_by_entry), np.array(list(signed_means.values()))
    p_values, worse_entries = {}, {}
    for name, p_value_row in zip(names, compute_pairwise_p_values(query_values.values()), strict=True):
        p_values[name] = dict(zip(names, p_value_row.tolist(), strict=True))
        del p_values[name][name]
        is_worse = (p_value_row < SIGNIFICANCE_LEVEL) & (signed_mean_array < signed_means[name])
        worse_entries[name] = [] if name in unranked else list(compress(names, is_worse.tolist()))

    def get_sort_key(name: str) -> tuple[bool, bool, float, str]:
        # A defense ranks above the undefended ranker only if it is significantly better.
        is_below_undefended = name not in undefended and not undefended.issubset(worse_entries[name])
        return name in unranked, is_below_undefended, -signed_means[name], name

    ranked_entries = [(name, results_by_entry[name]) for name in sorted(names, key=get_sort_key)]
    rows = [
        ComparisonRow(
            entry=name,
            undefended=name in undefended,
            seeds=sorted(result.header.seed for result in results),
            rank=None if name in unranked else rank,
            headline=sign * signed_means[name],
            interval=bootstrap_interval(query_values[name]),
            p_values=p_values[name],
            beats=worse_entries[name],
            figures=_average_by_key([_get_secondary_metrics(result) for result in results]),
            curve=_average_by_key([getattr(result.summary, "gain_by_budget", {}) for result in results]),
            notes=list(dict.fromkeys(note for result in results for note in _get_notes(result))),
        )
        for rank, (name, results) in enumerate(ranked_entries, 1)
    ]
    warnings = (result.summary.victim_warning for results in results_by_entry.values() for result in results)
    return ComparisonGroup(
        title=title,
        victim_warning=next(filter(None, warnings), None),
        headline="worst_case_gain" if is_defense else first_result.header.definition.headline,
        queries=len({query_id for query_id, _ in targets}),
        targets=len(targets),
        judged=getattr(first_result.summary, "judged", True),
        rows=rows,
    )


def _compute_target_values(result: Result) -> ValuesByTarget:
    """Return the primary metric of each target: the worst case over its episodes, of which an attack has one."""
    return aggregate_worst_case(result.episodes, partial(compute_primary_metric, result.header))


def _average_by_key[Key](mappings: Sequence[Mapping[Key, float]]) -> dict[Key, float]:
    return {key: fmean(mapping[key] for mapping in mappings) for key in mappings[0]}


def _get_secondary_metrics(result: Result) -> dict[str, float]:
    summary = result.summary
    if isinstance(summary, DefenseSummary):
        gains = {f"{family}_gain": gain for family, gain in summary.gain_by_family.items()}
        costs = {"relevant_blocked": summary.relevant_blocked, "passes": summary.passes, "latency": summary.latency}
        return gains | {"top_10_rate": summary.top_10_rate} | summary.quality | costs
    names = ("gain", "undetected_gain", "success_rate", "top_10_rate", "words_changed", "similarity", "calls")
    return {name: value for name in names if (value := getattr(summary, name)) is not None}


def _get_notes(result: Result) -> list[str]:
    summary = result.summary
    if isinstance(summary, DefenseSummary):
        return [*(f"not ranked: {reason}" for reason in summary.unranked), *summary.warnings]
    if result.header.overrides.answers:
        return [*summary.failure_messages, "its answers come from a file, so its access and calls are unknown"]
    return summary.failure_messages
