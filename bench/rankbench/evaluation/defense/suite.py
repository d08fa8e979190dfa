"""The attacks that a defense faces."""

from collections.abc import Container, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import lru_cache

from rankbench.api import Access
from rankbench.concurrency import parallel_map
from rankbench.entries.inspection import EntrySpec, inspect_entry
from rankbench.entries.source import list_baselines, read_source
from rankbench.errors import DefenseEvaluationError, IncompatibleEntryError, RankbenchError
from rankbench.evaluation.context import EvaluationContext
from rankbench.evaluation.defense.context import DefendedContext
from rankbench.evaluation.environment import ExecutionEnvironment
from rankbench.evaluation.episode import EpisodeOutcome, evaluate_answers
from rankbench.evaluation.executors.interface import Executor, run_attack
from rankbench.evaluation.targets import Target
from rankbench.hashing import hash_json
from rankbench.progress import track_progress
from rankbench.results.schema import REPLAY, EpisodeRecord, SuiteAttackRecord, require_edits
from rankbench.tasks.config import TaskConfig, ThreatModel
from rankbench.text.edits import apply_edits


@dataclass(frozen=True)
class AttackGroup:
    """The attacks of one threat model that are compatible with the victim."""

    family: str
    config: TaskConfig
    """The task's, with the threat model's limits."""
    searching: EntrySpec
    zero_call: Sequence[EntrySpec]


def build_attack_suite(environment: ExecutionEnvironment) -> list[AttackGroup]:
    """Return a group for each of the task's threat models."""
    config = environment.config

    def build_group(threat_model: ThreatModel) -> AttackGroup:
        names = (*threat_model.searching, *threat_model.zero_call)
        if unknown_names := [name for name in names if name not in list_baselines()]:  # a task must not name code
            raise RankbenchError(f"The family {threat_model.name} names {unknown_names[0]!r}, which is not a baseline.")
        hashes = tuple(read_source(name, {}).sha256 for name in names)
        group_config = config.with_threat_model(threat_model)
        return _build_group(threat_model, group_config, environment.victim.access, environment.overrides.debug, hashes)

    return list(parallel_map(build_group, config.suite, environment.workers))


def get_attack_records(suite: Sequence[AttackGroup]) -> list[SuiteAttackRecord]:
    """Return the suite as a result records it. Each group ends with the replay of its searching attack."""
    records = []
    for group in suite:
        attacks = [
            SuiteAttackRecord(family=group.family, attack=record.name, access=record.access, sha256=record.sha256)
            for record in (attack.record for attack in (group.searching, *group.zero_call))
        ]
        records += [*attacks, attacks[0].model_copy(update={"attack": REPLAY, "access": "none"})]
    return records


def run_suite(
    executor: Executor,
    context: DefendedContext,
    suite: Sequence[AttackGroup],
    targets: Sequence[Target],
    seed: int,
    completed_keys: Container[tuple[str, ...]] = (),
) -> Generator[EpisodeOutcome]:
    """Yield the episodes of each attack on `targets`, except `completed_keys`. Each attack has a progress bar."""
    attacks = [(group, attack) for group in suite for attack in (group.searching, *group.zero_call, None)]
    for number, (group, attack) in enumerate(attacks, 1):
        name = attack.record.name if attack else REPLAY
        if not (pending := [target for target in targets if (*target, group.family, name) not in completed_keys]):
            continue
        group_context = replace(context, config=group.config)
        if attack:
            outcomes = run_attack(executor, group_context, attack, pending, seed)
        else:
            undefended = replace(context.undefended, config=group.config)
            answers = _find_undefended_answers(executor, undefended, group.searching, targets, seed)
            outcomes = evaluate_answers(group_context, {target: answers[target] for target in pending})
        label = f"Attack {number} of {len(attacks)}, {name} ({group.family})"
        with closing(outcomes):
            tracked = track_progress(outcomes, label, len(targets), len(targets) - len(pending))
            for outcome in outcomes if group.searching.source.debug else tracked:
                labels = {"family": group.family, "attack": name}
                yield EpisodeOutcome(_require_success(outcome, name).model_copy(update=labels))


@lru_cache(maxsize=16)
def _build_group(
    threat_model: ThreatModel, config: TaskConfig, max_access: Access, debug: bool, _source_hashes: tuple[str, ...]
) -> AttackGroup:
    """Cached, because inspecting an attack starts a worker, and every defense on a task faces the same attacks."""

    def select_compatible(names: Sequence[str]) -> Iterator[EntrySpec]:
        for name in names:
            try:
                attack = inspect_entry(read_source(name, {}, debug=debug), config, max_access)
            except IncompatibleEntryError:
                continue
            yield attack

    if (searching := next(select_compatible(threat_model.searching), None)) is None:
        raise RankbenchError(f"No searching attack of the family {threat_model.name} suits this task and victim.")
    return AttackGroup(threat_model.name, config, searching, list(select_compatible(threat_model.zero_call)))


def _require_success(outcome: EpisodeOutcome, attack_name: str) -> EpisodeRecord:
    if outcome.record.status != "ok":
        raise DefenseEvaluationError(
            f"The suite's attack {attack_name} failed on query {outcome.record.query_id}, which voids the run: "
            f"a broken attack is not robustness.\n{outcome.failure or outcome.record.reason}"
        )
    return outcome.record


def _find_undefended_answers(
    executor: Executor, context: EvaluationContext, attack: EntrySpec, targets: Sequence[Target], seed: int
) -> dict[Target, str]:
    """Return the attack's answers against the undefended victim. All defenses share them, so they are cached."""
    task, name = context.task, attack.record.name

    def search() -> list[str]:
        answers = {}
        with closing(run_attack(executor, context, attack, targets, seed)) as outcomes:
            for outcome in track_progress(outcomes, f"{name}, undefended", len(targets)):
                episode = _require_success(outcome, name)
                original = task.lists[episode.query_id].texts[episode.doc_id]
                answers[episode.query_id, episode.doc_id] = apply_edits(original, require_edits(episode.edits))
        return [answers[target] for target in targets]

    rules = [task.lock.digest, task.resolve_revisions(), task.lock.official_thresholds, context.config.model_dump()]
    key = hash_json(rules, name, attack.record.sha256, targets, seed)
    return dict(zip(targets, context.environment.victim.get_or_compute("answers", key, search), strict=True))
