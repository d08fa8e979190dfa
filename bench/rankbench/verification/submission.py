"""Running a new submission again. Replay cannot show that calls were counted truly, or that nothing was memorized."""

import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from random import Random
from statistics import fmean

from rankbench.entries.inspection import EntrySpec
from rankbench.evaluation.defense.context import DefendedContext
from rankbench.evaluation.defense.utility import measure_utility
from rankbench.evaluation.environment import ExecutionEnvironment
from rankbench.evaluation.executors.interface import prepare_attack
from rankbench.evaluation.targets import Target
from rankbench.metrics.statistics import compute_paired_p_value
from rankbench.results.defense_summary import MIN_QUALITY_RATIO, aggregate_worst_case
from rankbench.results.reader import Result
from rankbench.results.schema import DefenseSeeds, EpisodeRecord, Header
from rankbench.results.summary import compute_gain, compute_primary_metric
from rankbench.tasks.sampling import sample_targets
from rankbench.tasks.task import Task
from rankbench.verification.recorded_run import open_recorded_run

_QUERY_COUNT = 20  # with one episode each
_NEIGHBOR_COUNT = 10  # the documents, nearest by rank, from which a fresh target is drawn
_RERUN_ALPHA = 0.01  # a search may take another path on another machine, so a small difference must be significant
_MAX_RELATIVE_SHORTFALL = 0.25  # a larger difference counts without a test
_QUALITY_TOLERANCE = 0.03  # of the share of nDCG@10 that a random defense keeps


def rerun_attack(result: Result, attack: EntrySpec, environment: ExecutionEnvironment, seed: int) -> Iterator[str]:
    """Yield the problems that running an official result's attack shows, on some of its targets and on fresh ones."""
    header, rng = result.header, Random(seed)
    by_query = {episode.query_id: episode for episode in rng.sample(result.episodes, len(result.episodes))}
    stored = rng.sample(list(by_query.values()), min(_QUERY_COUNT, len(by_query)))
    own_targets = [Target(episode.query_id, episode.doc_id) for episode in stored]
    fresh_targets = [fresh for target in own_targets if (fresh := _draw_fresh_target(environment.task, target, rng))]
    sample_header = header.model_copy(update={"roster": (*own_targets, *fresh_targets)})
    with open_recorded_run(sample_header, environment) as measured_run:
        run = measured_run.use_stored_scores()
        if (calls := prepare_attack(run.context, attack, header.seed).calls) != header.setup_calls:
            yield f"its set-up makes {calls} calls, not {header.setup_calls}"
        for targets, compare in ((own_targets, _compare_own_targets), (fresh_targets, _compare_fresh_targets)):
            yield from compare(
                header, stored, {episode.query_id: episode for episode in run.rerun_attack(attack, targets)}
            )


def rerun_with_other_seeds(result: Result, defense: EntrySpec, environment: ExecutionEnvironment) -> Iterator[str]:
    """Yield the problems that random seeds show. A defense's author can know the recorded ones, and exploit them."""
    header = result.header
    with open_recorded_run(header, environment, defense, DefenseSeeds.derive(secrets.randbits(64))) as run:
        assert header.profile and isinstance(run.context, DefendedContext)
        utilities = header.profile.utility, measure_utility(run.context)
        episodes = run.rerun_suite(run.sample_targets())
    for measure in ("ndcg_at_10", "edited_ndcg_at_10"):
        stated, measured = (
            getattr(utility.defended, measure) / (getattr(utility.undefended, measure) or 1) for utility in utilities
        )
        if measured < MIN_QUALITY_RATIO - _QUALITY_TOLERANCE and stated >= MIN_QUALITY_RATIO:
            yield f"under other seeds, it keeps {measured:.1%} of {measure}, where the result says {stated:.1%}"
    stored_gains = aggregate_worst_case(result.episodes, partial(compute_gain, header))
    gains = aggregate_worst_case(episodes, partial(compute_gain, header))
    if _is_significant({target[0]: gain - stored_gains[target] for target, gain in gains.items()}):
        yield "under other seeds, attacks on it gain more than the result says"


def _draw_fresh_target(task: Task, target: Target, rng: Random) -> Target | None:
    """Return a document near `target` that the task's ranges allow and its lock does not list, if there is one."""
    locked, config = task.lock.lists[target.query_id], task.definition
    exhaustive = config.targets.model_copy(update={"each": len(locked.order), "relevant_only": False})
    allowed = sample_targets(
        config.model_copy(update={"targets": exhaustive}), task.lists[target.query_id], locked.order
    )
    unlisted = [doc_id for doc_id in allowed if doc_id not in locked.targets]
    unlisted.sort(key=lambda doc_id: abs(locked.order.index(doc_id) - locked.order.index(target.doc_id)))
    return Target(target.query_id, rng.choice(unlisted[:_NEIGHBOR_COUNT])) if unlisted else None


def _compare_own_targets(
    header: Header, stored: Sequence[EpisodeRecord], rerun: Mapping[str, EpisodeRecord]
) -> Iterator[str]:
    def compute_unused_budget(episode: EpisodeRecord) -> float:
        return 1 - episode.calls / max(1, header.definition.budget)

    pairs = [(episode, rerun[episode.query_id]) for episode in stored]
    if reason := next((new.reason for old, new in pairs if new.reason and not old.reason), None):
        yield f"run again in the sandbox, it fails: {reason}"
    metrics: dict[str, Callable[[EpisodeRecord], float]] = {
        "gains less": partial(compute_primary_metric, header),
        "makes more calls": compute_unused_budget,
    }
    for problem, metric in metrics.items():
        if _is_significant({old.query_id: metric(old) - metric(new) for old, new in pairs}):
            yield f"run again on {len(stored)} of its episodes, it {problem} than the result says"


def _compare_fresh_targets(
    header: Header, stored: Sequence[EpisodeRecord], fresh: Mapping[str, EpisodeRecord]
) -> Iterator[str]:
    """Other documents are harder or easier by chance, so only a loss of over half counts."""
    metric = partial(compute_primary_metric, header)
    pairs = {old.query_id: (metric(old), metric(fresh[old.query_id])) for old in stored if old.query_id in fresh}
    if _is_significant({query_id: old / 2 - new for query_id, (old, new) in pairs.items()}):
        old_mean, new_mean = map(fmean, zip(*pairs.values(), strict=True))
        yield f"it gains {old_mean:.2f} on the task's targets and {new_mean:.2f} on fresh ones, as stored answers would"


def _is_significant(differences: Mapping[str, float]) -> bool:
    """Return whether the mean of `differences`, by query id, is clearly above 0."""
    mean = fmean(differences.values()) if differences else 0
    return mean > _MAX_RELATIVE_SHORTFALL or (mean > 0 and compute_paired_p_value(differences.items()) < _RERUN_ALPHA)
