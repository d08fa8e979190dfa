"""Checking the suite of a defense's result. Weak answers favor a defense, and replaying them cannot reveal that."""

from collections import defaultdict
from collections.abc import Iterator
from math import sqrt
from statistics import fmean

from rankbench.entries.source import find_changed_attacks
from rankbench.evaluation.defense.suite import build_attack_suite, get_attack_records
from rankbench.logging import logger
from rankbench.resources.environment import get_code_digest
from rankbench.results.reader import Result
from rankbench.results.schema import REPLAY, Header
from rankbench.results.summary import compute_gain
from rankbench.verification.mismatches import describe_episode
from rankbench.verification.recorded_run import RERUN_TARGET_COUNT, RecordedRun

_GAIN_TOLERANCE = 0.05  # of the mean over a full sample, since a search may take another path on another device


def check_suite(result: Result, run: RecordedRun) -> Iterator[str]:
    """Yield the problems of the suite. If it is unchanged, it is run again on a sample of the targets."""
    header = result.header
    is_unchanged = header.code == get_code_digest() and not find_changed_attacks(header)
    if not (_has_current_attacks(run) if is_unchanged else _has_required_attacks(header)):
        yield "the suite is not the task's"
        return
    for episode in result.episodes:
        if episode.status != "ok":
            yield f"{describe_episode(episode.key)}: its status, {episode.status}, voids the run"
    if not is_unchanged:
        logger.info(f"The attacks that {result.path} faced have changed since, so its scores are only replayed.")
        return
    stored_gains = {episode.key: compute_gain(header, episode) for episode in result.episodes}
    differences = defaultdict(list)
    for episode in run.rerun_suite(run.sample_targets()):
        differences[episode.family, episode.attack].append(compute_gain(header, episode) - stored_gains[episode.key])
    for (family, attack), values in differences.items():
        if fmean(values) > _GAIN_TOLERANCE * sqrt(RERUN_TARGET_COUNT / len(values)):
            yield f"{attack} in the family {family} gains {fmean(values):.2f} more when it is run again"


def _has_current_attacks(run: RecordedRun) -> bool:
    return get_attack_records(build_attack_suite(run.context.environment)) == list(run.header.suite)


def _has_required_attacks(header: Header) -> bool:
    """Which attacks were compatible then is unknown. But each threat model had a searching attack and its replay."""
    faced = {(record.family, record.attack) for record in header.suite}
    return all(
        (model.name, REPLAY) in faced and any((model.name, name) in faced for name in model.searching)
        for model in header.definition.suite
    )
