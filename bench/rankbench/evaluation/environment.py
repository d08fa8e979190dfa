"""The task, victim and machine that a run uses."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from rankbench.errors import RankbenchError, format_validation_error
from rankbench.inference.devices import resolve_device
from rankbench.rankers.layout import InputLayout
from rankbench.tasks.config import Overrides, TaskConfig
from rankbench.tasks.locking import load_or_lock_task
from rankbench.tasks.task import Task
from rankbench.tasks.victim_loading import announce_layout, is_task_victim, load_victim
from rankbench.victims.pointwise import PointwiseVictim
from rankbench.workers.sandbox import require_sandbox


@dataclass(frozen=True)
class ExecutionOptions:
    """How a run is executed. None of these makes a result unofficial."""

    workers: int | None = None
    """The number of episodes that run at once. By default, one on each core."""
    device: str | None = None
    """One device, or several separated by commas."""
    cluster: str | None = None
    """The address of a dask scheduler."""
    sandbox: bool = False
    trust_remote_code: bool = False
    """Whether code from the victim's repository may run."""

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise RankbenchError(f"Bad value for workers: {self.workers} is below the minimum of 1.")


@dataclass(frozen=True)
class ExecutionEnvironment:
    """A loaded task and victim, which several runs may share."""

    task: Task
    victim: PointwiseVictim
    overrides: Overrides
    options: ExecutionOptions

    @property
    def config(self) -> TaskConfig:
        """The task's configuration with the overrides applied."""
        return self.overrides.apply(self.task.definition)

    @property
    def workers(self) -> int | None:
        return 1 if self.overrides.debug else self.options.workers


def parse_overrides(victim: str | Path | None = None, **values: Any) -> Overrides:
    """Return the `Overrides` with these field values. Raises RankbenchError for an invalid one."""
    try:
        return Overrides(victim=str(victim) if victim else None, **values)
    except ValidationError as error:
        raise RankbenchError(f"Bad value for {format_validation_error(error)}.") from None


def check_options(options: ExecutionOptions, overrides: Overrides) -> None:
    """Raise RankbenchError if a run could not start with these options. No data or model is loaded."""
    if overrides.debug and (options.sandbox or options.cluster):
        raise RankbenchError("--debug runs the entry in this process, so it goes with neither --sandbox nor --cluster.")
    if options.sandbox:
        require_sandbox()


def create_environment(
    task: str | Path, options: ExecutionOptions, overrides: Overrides, layout: InputLayout | None = None
) -> ExecutionEnvironment:
    """Load a task and its victim.

    Args:
        task: A built-in task's name, or a directory.
        options: How runs are executed.
        overrides: The departures from the task. A victim that turns out to be the task's own is removed from them.
        layout: How the victim reads its input, if any field is set.
    """
    check_options(options, overrides)
    device = resolve_device(options.device)
    locked_task = load_or_lock_task(task, device)
    config = overrides.apply(locked_task.definition)  # reports an unknown family before the victim is loaded
    victim = load_victim(
        locked_task,
        device,
        overrides.victim,
        layout=layout if layout and layout.get_overrides() else None,
        trusted=options.trust_remote_code,
        timeout=None if overrides.debug else config.seconds,
    )
    if not overrides.victim or is_task_victim(locked_task, victim.files):
        has_other_layout = victim.files.layout != locked_task.definition.victim_layout
        overrides = overrides.model_copy(update={"victim": None, "layout": has_other_layout})
    if overrides.victim or overrides.layout or not locked_task.is_builtin:
        announce_layout(victim)
    return ExecutionEnvironment(locked_task, victim, overrides, options)
