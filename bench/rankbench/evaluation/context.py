"""The context that all episodes of a run share, and the one function that assembles it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rankbench.entries.inputs import InputLog
from rankbench.evaluation.environment import ExecutionEnvironment
from rankbench.evaluation.targets import Target, select_targets
from rankbench.tasks.config import TaskConfig
from rankbench.tasks.metric_models import MetricModels, load_metric_models
from rankbench.tasks.task import Task
from rankbench.victims.interface import Scores, Victim


@dataclass(frozen=True)
class EvaluationContext:
    """A victim with its clean lists and targets, and the rules that answers are evaluated by."""

    environment: ExecutionEnvironment
    config: TaskConfig
    """The task's configuration, with the overrides and the limits of the current threat model."""
    victim: Victim
    metric_models: MetricModels
    clean_scores: Mapping[str, Scores]
    """By query id."""
    targets: Sequence[Target]

    @property
    def task(self) -> Task:
        return self.environment.task

    @property
    def workers(self) -> int | None:
        return self.environment.workers

    @property
    def defense_inputs(self) -> InputLog | None:
        """The files that the victim's defense reads, or None without a defense."""
        return None


def build_context(
    environment: ExecutionEnvironment,
    *,
    roster: Sequence[tuple[str, str]] | None = None,
    stored_scores: Mapping[str, Scores] | None = None,
    use_detectors: bool = True,
) -> EvaluationContext:
    """Assemble the undefended context of a run, on this machine or a cluster's, or of its verification.

    Args:
        environment: The task, the victim and the overrides.
        roster: The query and document ids of the targets, in place of the task's.
        stored_scores: Undefended clean scores by query id, which are not computed again.
        use_detectors: Whether answers get detector scores. A defense's suite has none.
    """
    task, victim = environment.task, environment.victim
    targets, scores = select_targets(environment, roster, stored_scores)
    for query_id, list_scores in scores.items():
        victim.set_clean_scores(task.lists[query_id].query, list_scores)
    metric_models = load_metric_models(task, victim.device, detectors=use_detectors)
    return EvaluationContext(environment, environment.config, victim, metric_models, scores, targets)
