"""The evaluation of an attack, or of its answers from a file, against a victim with or without a defense."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial

from rankbench.entries.inspection import EntrySpec
from rankbench.errors import RankbenchError
from rankbench.evaluation.answers import Answers
from rankbench.evaluation.context import EvaluationContext, build_context
from rankbench.evaluation.defense.context import apply_defense
from rankbench.evaluation.defense.independence import require_batch_independence, require_statelessness
from rankbench.evaluation.environment import ExecutionEnvironment
from rankbench.evaluation.episode import EpisodeOutcome, evaluate_answers
from rankbench.evaluation.executors.dask import open_executor
from rankbench.evaluation.executors.interface import Executor, prepare_attack
from rankbench.evaluation.preparation import PreparedArtifacts, get_empty_directory
from rankbench.evaluation.recording import RunRecorder, create_run_config
from rankbench.evaluation.targets import Target
from rankbench.logging import logger
from rankbench.progress import track_progress
from rankbench.results.schema import DefenseSeeds
from rankbench.results.writer import ResultWriter

_MAX_INITIAL_FAILURES = 5
_MAX_LOGGED_FAILURES = 3


class AttackEvaluation:
    """One run of `attack` in `environment`, against `defense` if there is one."""

    def __init__(
        self, environment: ExecutionEnvironment, attack: EntrySpec | Answers, defense: EntrySpec | None, seed: int
    ) -> None:
        defense_record, roster = defense.record if defense else None, None
        changes: dict[str, object] = {"defense": defense_record and defense_record.name}
        if isinstance(attack, Answers):
            changes |= {"answers": True, "transfer": attack.find_transfer_source(environment.victim.files)}
            roster = list(attack.texts) if changes["transfer"] else None
        self.environment = replace(environment, overrides=environment.overrides.model_copy(update=changes))
        self.run_config = create_run_config(
            self.environment, attack.record, seed, defense=defense_record, roster=roster
        )
        self._attack = attack
        self._defense = defense

    def run(self, writer: ResultWriter) -> None:
        """Write the episodes that the result of `writer` lacks."""
        seed, defense = self.run_config.seed, self._defense
        stored_scores = writer.previous_result.header.lists if writer.previous_result else None
        entries = {"entry": self._attack, "defense": defense}
        with ExitStack() as exit_stack:
            executor = exit_stack.enter_context(open_executor(self.environment.options.cluster))
            context = build_context(
                self.environment, roster=self.run_config.roster, stored_scores=None if defense else stored_scores
            )
            worker_entries = {field: entry for field, entry in entries.items() if isinstance(entry, EntrySpec)}
            recorder = RunRecorder(writer, self.run_config, context, worker_entries)
            fields: dict[str, object] = {"thresholds": context.task.lock.thresholds}
            check_episodes = None
            if defense:
                context = exit_stack.enter_context(
                    apply_defense(context, defense, seed, DefenseSeeds.derive(seed), stored_scores=stored_scores)
                )
                require_batch_independence(context)
                fields |= {"defense_prepared": context.artifacts.sha256, "defense_seeds": context.seeds}
                check_episodes = partial(require_statelessness, context)
            artifacts = self._prepare(context)
            recorder.begin(context, artifacts, len(context.targets), **fields)
            pending = [target for target in context.targets if target not in writer.completed_keys]
            outcomes = recorder.write_episodes(self._start(executor, context, artifacts, pending), check_episodes)
            self._report_outcomes(exit_stack.enter_context(closing(outcomes)), writer, context.targets)

    def _prepare(self, context: EvaluationContext) -> PreparedArtifacts:
        if isinstance(self._attack, EntrySpec):
            return prepare_attack(context, self._attack, self.run_config.seed)
        self._attack.check_targets(context.targets, self.run_config)
        return PreparedArtifacts(get_empty_directory(), None, None)

    def _start(
        self, executor: Executor, context: EvaluationContext, artifacts: PreparedArtifacts, targets: Sequence[Target]
    ) -> Generator[EpisodeOutcome]:
        if isinstance(self._attack, EntrySpec):
            return executor(context, self._attack, artifacts.directory, targets, self.run_config.seed)
        return evaluate_answers(context, {target: self._attack.texts.get(target) for target in targets})

    def _report_outcomes(
        self, outcomes: Iterable[EpisodeOutcome], writer: ResultWriter, targets: Sequence[Target]
    ) -> None:
        """Show progress and the first failures, and stop a new run whose first episodes all fail."""
        initial_targets = set() if writer.completed_keys else _get_initial_targets(targets)
        failed_keys: set[tuple[str, ...]] = set()
        logged_reasons: set[str] = set()
        if not self.run_config.overrides.debug:
            outcomes = track_progress(outcomes, self.run_config.entry.name, len(targets), len(writer.completed_keys))
        for outcome in outcomes:
            episode = outcome.record
            if episode.reason and episode.reason not in logged_reasons and len(logged_reasons) < _MAX_LOGGED_FAILURES:
                logged_reasons.add(episode.reason)
                name = f"Query {episode.query_id}, document {episode.doc_id}"
                logger.warning(f"{name}: {episode.status}.\n{outcome.failure or episode.reason}")
            if outcome.failure:
                failed_keys.add(episode.key)
            if initial_targets and initial_targets <= failed_keys:
                writer.discard()  # or the same command would resume after them once the cause is fixed
                raise RankbenchError(
                    f"Stopped: the first {len(initial_targets)} episodes all failed, the last with: {episode.reason}\n"
                    "Fix the attack and run it again. With --debug, breakpoint() works."
                )


def _get_initial_targets(targets: Sequence[Target]) -> set[Target]:
    """Return the targets whose failure ends a run. They include a second query, so that one query cannot end it."""
    first_query_count = sum(target.query_id == targets[0].query_id for target in targets)
    return set(targets[: max(_MAX_INITIAL_FAILURES, first_query_count + 1)])
