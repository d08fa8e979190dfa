"""The run that a result describes, set up again in order to replay or rerun it."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from random import SystemRandom

from rankbench.entries.inspection import EntrySpec
from rankbench.evaluation.context import EvaluationContext, build_context
from rankbench.evaluation.defense.context import DefendedContext, apply_defense
from rankbench.evaluation.defense.suite import build_attack_suite, run_suite
from rankbench.evaluation.defense.tolerance import ScoreTolerance
from rankbench.evaluation.environment import ExecutionEnvironment
from rankbench.evaluation.executors.interface import run_attack
from rankbench.evaluation.executors.local import execute_locally
from rankbench.evaluation.targets import Target, get_locked_targets
from rankbench.hashing import hash_json
from rankbench.results.reader import Result
from rankbench.results.schema import DefenseSeeds, EpisodeRecord, Header
from rankbench.tasks.task import Task

RERUN_TARGET_COUNT = 10


@dataclass(frozen=True)
class RecordedRun:
    header: Header
    context: EvaluationContext
    """With the result's defense, if it has one. Its clean scores were measured now, unless `use_stored_scores`."""
    tolerance: ScoreTolerance

    def use_stored_scores(self) -> RecordedRun:
        """Return a copy whose ranks derive from the header's clean scores."""
        return replace(self, context=replace(self.context, clean_scores=self.header.lists))

    def sample_targets(self) -> list[Target]:
        """Return a sample of the targets that nobody can know beforehand."""
        targets = self.context.targets
        return sorted(SystemRandom().sample(targets, min(len(targets), RERUN_TARGET_COUNT)))

    def rerun_attack(self, attack: EntrySpec, targets: Sequence[Target]) -> list[EpisodeRecord]:
        """Return the episodes of `attack` on `targets`."""
        with closing(run_attack(execute_locally, self.context, attack, targets, self.header.seed)) as outcomes:
            return [outcome.record for outcome in outcomes]

    def rerun_suite(self, targets: Sequence[Target]) -> list[EpisodeRecord]:
        """Return the episodes of today's suite against the defense, on `targets`."""
        assert isinstance(self.context, DefendedContext)
        suite = build_attack_suite(self.context.environment)
        with closing(run_suite(execute_locally, self.context, suite, targets, self.header.seed)) as outcomes:
            return [outcome.record for outcome in outcomes]


@contextmanager
def open_recorded_run(
    header: Header,
    environment: ExecutionEnvironment,
    defense: EntrySpec | None = None,
    seeds: DefenseSeeds | None = None,
) -> Iterator[RecordedRun]:
    """Score the header's lists again, under its overrides. `seeds` replaces the recorded seeds of `defense`."""
    victim = environment.victim
    error = max(victim.score_tolerance, header.victim_scores.error if header.victim_scores else 0)
    overrides = header.overrides.model_copy(update={"debug": False})
    environment = replace(environment, overrides=overrides, victim=replace(victim, score_tolerance=error))
    context = build_context(environment, roster=header.roster, use_detectors=header.entry.kind == "attack")
    if header.code is None:  # the similarities in format 1 are exact at any length
        context = replace(context, metric_models=replace(context.metric_models, max_exact_length=math.inf))
    if defense is None or header.defense_seeds is None:
        yield RecordedRun(header, context, ScoreTolerance(error))
        return
    with apply_defense(context, defense, header.seed, seeds or header.defense_seeds) as defended:
        yield RecordedRun(header, defended, defended.tolerance)


def sample_queries(result: Result, task: Task, query_count: int, seed: int) -> Result:
    """Return `query_count` queries of an official result, chosen by `seed`, as a result of their own."""
    query_ids = sorted(result.header.lists, key=lambda query_id: hash_json(seed, query_id))[:query_count]
    episodes = [episode for episode in result.episodes if episode.query_id in query_ids]
    changes = {
        "lists": {query_id: result.header.lists[query_id] for query_id in query_ids},
        "roster": tuple(target for target in get_locked_targets(task) if target.query_id in query_ids),
        "episodes": len(episodes),
    }
    return replace(result, header=result.header.model_copy(update=changes), episodes=episodes)
