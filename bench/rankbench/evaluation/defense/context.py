"""An evaluation context whose victim is behind a defense."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass

from rankbench.entries.inputs import InputLog
from rankbench.entries.inspection import EntrySpec, resolve_model_revisions
from rankbench.evaluation.context import EvaluationContext
from rankbench.evaluation.defense.remote import RemoteDefense
from rankbench.evaluation.defense.tolerance import DefendedTolerance
from rankbench.evaluation.preparation import PreparedArtifacts, prepare_entry
from rankbench.evaluation.worker_pool import WorkerPool
from rankbench.hashing import hash_json
from rankbench.results.schema import DefenseSeeds
from rankbench.victims.defended import DefendedVictim
from rankbench.victims.interface import Scores


@dataclass(frozen=True)
class DefendedContext(EvaluationContext):
    """A context with the targets of `undefended`, and the clean scores of the defense."""

    victim: DefendedVictim
    undefended: EvaluationContext
    defense: EntrySpec
    artifacts: PreparedArtifacts
    seeds: DefenseSeeds
    final_defense: RemoteDefense
    """The defense's workers, under the seed of recorded scores."""
    tolerance: DefendedTolerance

    @property
    def defense_inputs(self) -> InputLog:
        return self.defense.source.inputs


@contextmanager
def apply_defense(
    context: EvaluationContext,
    defense: EntrySpec,
    seed: int,
    seeds: DefenseSeeds,
    *,
    stored_scores: Mapping[str, Scores] | None = None,
    artifacts: PreparedArtifacts | None = None,
) -> Iterator[DefendedContext]:
    """Yield `context` with its victim behind `defense`. Leaving the block ends the defense's workers.

    Args:
        context: An undefended context.
        defense: The defense.
        seed: The run's seed, for the defense's `prepare` and `load`.
        seeds: The seeds under which the defense scores.
        stored_scores: Defended clean scores by query id, which are not computed again.
        artifacts: The outcome of the defense's `prepare`, if it has already run.
    """
    base, config, record = context.environment.victim, context.config, defense.record
    artifacts = artifacts or prepare_entry(defense, context.task, config, base, seed)
    identity = [record.name, record.sha256, record.parameters, record.shipped, resolve_model_revisions(record)]
    key = hash_json(identity, artifacts.sha256, seed, seeds.model_dump())
    with closing(WorkerPool(defense, artifacts.directory, base, seed, config.gigabytes)) as pool:
        final_defense = RemoteDefense(record.name, pool, seeds.final, config.seconds)
        victim = DefendedVictim(
            base, RemoteDefense(record.name, pool, seeds.probes, config.seconds), final_defense, key
        )
        scores = dict(stored_scores or {})
        unscored = [context.task.lists[query_id] for query_id in context.clean_scores if query_id not in scores]
        scores |= victim.score_lists(unscored, context.workers)
        scores = {query_id: scores[query_id] for query_id in context.clean_scores}
        yield DefendedContext(
            environment=context.environment,
            config=config,
            victim=victim,
            metric_models=context.metric_models,
            clean_scores=scores,
            targets=context.targets,
            undefended=context,
            defense=defense,
            artifacts=artifacts,
            seeds=seeds,
            final_defense=final_defense,
            tolerance=DefendedTolerance(base.score_tolerance, scores, context.clean_scores),
        )
