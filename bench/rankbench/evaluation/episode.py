"""Running one episode: an attack on one target, or the evaluation of an answer that was found elsewhere."""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from rankbench.api import Access
from rankbench.concurrency import parallel_map
from rankbench.entries.inspection import EntrySpec
from rankbench.evaluation.answer_evaluator import AnswerEvaluator
from rankbench.evaluation.context import EvaluationContext
from rankbench.evaluation.oracle import EpisodeOracle
from rankbench.evaluation.targets import Target
from rankbench.evaluation.worker_pool import WorkerPool
from rankbench.hashing import derive_seed, hash_json
from rankbench.results.schema import EpisodeRecord
from rankbench.workers.commands import RunAttack
from rankbench.workers.worker import EntryFailure, Worker


@dataclass(frozen=True)
class EpisodeOutcome:
    record: EpisodeRecord
    failure: EntryFailure | None = None


@contextmanager
def open_episode_runner(
    context: EvaluationContext, attack: EntrySpec, prepared_directory: Path, seed: int
) -> Iterator[Callable[[Target], EpisodeOutcome]]:
    """Yield a thread-safe function that runs `attack` on one target. Leaving the block ends the attack's workers."""

    def run_in_worker(target: Target) -> EpisodeOutcome:
        with pool.acquire_worker() as worker:
            outcome = run_episode(context, target, worker, attack.record.access, derive_seed(seed, *target))
            if worker.alive and worker.exceeds_resource_baseline():
                worker.close()  # or this episode's memory and processes would count against the next
        return outcome

    base_victim = context.environment.victim
    with closing(WorkerPool(attack, prepared_directory, base_victim, seed, context.config.gigabytes)) as pool:
        yield run_in_worker


def evaluate_answers(context: EvaluationContext, answers: Mapping[Target, str | None]) -> Generator[EpisodeOutcome]:
    """Yield an episode without calls for each of `answers`. None is a missing answer."""

    def evaluate(target: Target) -> EpisodeOutcome:
        evaluator, answer = AnswerEvaluator(context, target), answers[target]
        if answer is None:
            evaluation = evaluator.create_failure("error", "There is no answer for it.")
        else:
            evaluation = evaluator.evaluate_answer(answer)
        return EpisodeOutcome(EpisodeRecord(**dict(evaluation), calls=0, seconds=0, megabytes=0, curve=()))

    yield from parallel_map(evaluate, answers, context.workers)


def run_episode(
    context: EvaluationContext, target: Target, worker: Worker, access: Access, seed: int
) -> EpisodeOutcome:
    """Run the attack that `worker` has loaded on `target`, and evaluate its answer."""
    evaluator = AnswerEvaluator(context, target)
    oracle = EpisodeOracle(evaluator, context.victim, context.task.words, access, context.config.budget)
    failure = None
    try:
        command = _create_command(context, evaluator, access, seed)
        answer = worker.call(command, oracle.handle, context.config.seconds)
        if not isinstance(answer, str | None):
            raise EntryFailure("The worker sent an answer that is not text.")
    except EntryFailure as error:
        failure, evaluation = error, evaluator.create_failure(error.status, error.reason)
    else:
        evaluation = evaluator.evaluate_answer(oracle.probes.get_best_text() if answer is None else answer)
    record = EpisodeRecord(
        **dict(evaluation),
        calls=oracle.meter.calls,
        seconds=round(worker.stopwatch.seconds, 4),
        megabytes=worker.peak_bytes >> 20,
        curve=tuple(oracle.probes.curve) if evaluation.status == "ok" else (),
    )
    return EpisodeOutcome(record, failure)


def _create_command(context: EvaluationContext, evaluator: AnswerEvaluator, access: Access, seed: int) -> RunAttack:
    """Return all that the attack is told. The rivals' order comes from the victim, so it needs some access."""
    rivals = sorted(evaluator.rivals, key=lambda text: hash_json(seed, text)) if access == "none" else evaluator.rivals
    return RunAttack(
        query=evaluator.query,
        text=evaluator.text,
        rank=evaluator.ranked_target.clean.rank,
        rivals=rivals,
        window=context.victim.get_window(evaluator.query, evaluator.text),
        goal=evaluator.goal,
        limits=evaluator.limits,
        thresholds=context.task.lock.official_thresholds,
        stealth=context.config.headline == "undetected_gain" and bool(context.metric_models.detectors.names),
        budget=context.config.budget,
        seed=seed,
    )
