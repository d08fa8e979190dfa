"""The interface of executors, and running an attack through one."""

from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Protocol

from rankbench.entries.inspection import EntrySpec
from rankbench.evaluation.context import EvaluationContext
from rankbench.evaluation.episode import EpisodeOutcome
from rankbench.evaluation.preparation import PreparedArtifacts, prepare_entry
from rankbench.evaluation.targets import Target


class Executor(Protocol):
    """Runs an attack's episodes, and yields them as they finish. Closing the generator cancels those in flight."""

    def __call__(
        self, context: EvaluationContext, attack: EntrySpec, directory: Path, targets: Sequence[Target], seed: int
    ) -> Generator[EpisodeOutcome]: ...


def prepare_attack(context: EvaluationContext, attack: EntrySpec, seed: int) -> PreparedArtifacts:
    """Return the outcome of the attack's `prepare` against the context's victim."""
    return prepare_entry(attack, context.task, context.config, context.victim, seed, context.defense_inputs)


def run_attack(
    executor: Executor, context: EvaluationContext, attack: EntrySpec, targets: Sequence[Target], seed: int
) -> Generator[EpisodeOutcome]:
    """Prepare `attack`, and return the generator of its episodes on `targets`."""
    return executor(context, attack, prepare_attack(context, attack, seed).directory, targets, seed)
