"""Recording a run: its configuration, its header, and its episodes as they finish."""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing

from rankbench.entries.inputs import hash_inputs
from rankbench.entries.inspection import EntrySpec, resolve_model_revisions
from rankbench.evaluation.context import EvaluationContext
from rankbench.evaluation.disclosure import is_text_withheld
from rankbench.evaluation.environment import ExecutionEnvironment
from rankbench.evaluation.episode import EpisodeOutcome
from rankbench.evaluation.freshness import record_victim_scores
from rankbench.evaluation.preparation import PreparedArtifacts
from rankbench.hashing import hash_json
from rankbench.logging import logger
from rankbench.rankers.loading import describe_layout
from rankbench.resources.environment import get_code_digest, get_library_versions
from rankbench.resources.models import is_classifier, model_folder
from rankbench.results.migrations import FORMAT_VERSION
from rankbench.results.schema import (
    EntryRecord,
    EpisodeRecord,
    Header,
    RunConfig,
    SuiteAttackRecord,
    TaskRecord,
    VictimRecord,
)
from rankbench.results.writer import ResultWriter
from rankbench.tasks.victim_check import check_victim
from rankbench.text.edits import apply_edits


def create_run_config(
    environment: ExecutionEnvironment,
    entry: EntryRecord,
    seed: int,
    *,
    defense: EntryRecord | None = None,
    suite: Sequence[SuiteAttackRecord] = (),
    roster: Sequence[tuple[str, str]] | None = None,
) -> RunConfig:
    """Return the identity of a run of `entry`: an attack with an optional `defense`, or a defense and its `suite`."""
    task, victim = environment.task, environment.victim
    revisions = list(task.resolve_revisions().values())
    revisions += [revision for record in (entry, defense) if record for revision in resolve_model_revisions(record)]
    return RunConfig(
        format=FORMAT_VERSION,
        task=TaskRecord(
            name=task.definition.name, digest=task.lock.digest, source=task.source, definition=task.definition
        ),
        overrides=environment.overrides,
        entry=entry,
        victim=VictimRecord(
            name=victim.files.name,
            revision=victim.files.revision,
            state=victim.state,
            layout=victim.files.layout,
            description=describe_layout(victim.ranker),
        ),
        seed=seed,
        device=victim.device,
        sandbox=environment.options.sandbox,
        defense=defense,
        suite=tuple(suite),
        roster=None if roster is None else tuple(roster),
        code=get_code_digest(),
        versions=get_library_versions(),
        model_revisions=hash_json(revisions) if revisions else None,
    )


class RunRecorder:
    """Writes one run to its result file. Creating it checks the victim, unless the run is resumed."""

    def __init__(
        self,
        writer: ResultWriter,
        run_config: RunConfig,
        undefended: EvaluationContext,
        entries: Mapping[str, EntrySpec],
    ) -> None:
        """`entries` has the entries that run in workers, under their fields in the header: "entry" or "defense"."""
        self._writer = writer
        self._run_config = run_config
        self._task, self._victim = undefended.task, undefended.environment.victim
        self._entries = entries
        self._victim_fields: dict[str, object] = {}
        if not writer.previous_result:
            self._victim_fields["victim_check"] = check_victim(self._task, self._victim, undefended.clean_scores)
            if self._victim.files.is_python_file:
                scores = record_victim_scores(self._task, self._victim, undefended.clean_scores)
                self._victim_fields["victim_scores"] = scores

    def begin(
        self, context: EvaluationContext, artifacts: PreparedArtifacts, episode_count: int, **fields: object
    ) -> None:
        """Set the header. `fields` are those that are particular to an attack or a defense."""
        run_config = self._run_config
        fields |= self._victim_fields | {
            "official": not run_config.overrides.get_changes(),
            "prepared": artifacts.sha256,
            "setup_calls": artifacts.calls,
            "setup_seconds": artifacts.seconds,
            "rankers": [model for model in run_config.entry.models if is_classifier(model_folder(model))],
            "episodes": episode_count,
            "lists": context.clean_scores,
        }
        self._writer.set_header(Header.model_validate(dict(run_config) | fields))
        if self._writer.completed_keys:
            logger.info(f"Resuming after {len(self._writer.completed_keys)} of {episode_count} episodes.")

    def write_episodes(
        self,
        outcomes: Generator[EpisodeOutcome],
        check_episodes: Callable[[Iterable[EpisodeRecord]], None] | None = None,
    ) -> Generator[EpisodeOutcome]:
        """Write and yield each of `outcomes`.

        `check_episodes` gets all episodes before the last is written, so a finished file has passed it.
        """
        with ExitStack() as exit_stack:
            exit_stack.callback(self._write_entry_state)
            for outcome in exit_stack.enter_context(closing(outcomes)):
                if check_episodes and len(self._writer.completed_keys) + 1 == self._writer.header.episodes:
                    check_episodes([*self._writer.read_episodes(), outcome.record])
                self._write_episode(outcome.record)
                yield outcome

    def _write_entry_state(self) -> None:
        """Record the files that the entries wrote, so that an interrupted episode's writes do not prevent resuming."""
        for entry in self._entries.values():
            self._writer.update_inputs(entry.source.inputs.get_state_fingerprints())

    def _write_episode(self, episode: EpisodeRecord) -> None:
        writer = self._writer
        inputs = {field: entry.source.inputs.get_fingerprints() for field, entry in self._entries.items()}
        if not writer.completed_keys:
            records = {
                field: entry.record.model_copy(update={"inputs": hash_inputs(inputs[field])})
                for field, entry in self._entries.items()
            }
            writer.header = writer.header.model_copy(update=records)
        if self._victim.files.is_python_file and self._run_config.active_defense and episode.edits:
            candidates = self._task.lists[episode.query_id]
            answer = apply_edits(candidates.texts[episode.doc_id], episode.edits)
            episode = episode.model_copy(update={"undefended_score": self._victim.score(candidates.query, [answer])[0]})
        fingerprints = {name: value for entry_inputs in inputs.values() for name, value in entry_inputs.items()}
        writer.append_episode(episode, fingerprints, withhold_text=is_text_withheld(self._task, episode))
