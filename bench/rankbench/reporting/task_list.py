"""`list_tasks`, and the table that describes tasks."""

from collections.abc import Iterable

from rankbench.reporting.table import Table
from rankbench.tasks.task import Task, UnlockedTask, list_builtin_tasks


def list_tasks() -> list[UnlockedTask]:
    """Return the built-in tasks, without reading their data. Those that have a lock file are `Task` instances."""
    tasks = map(UnlockedTask, list_builtin_tasks().values())
    return [Task(task.directory) if task.lock_path.exists() else task for task in tasks]


def summarize_task(task: UnlockedTask) -> dict[str, object]:
    config, lock = task.definition, task.lock if isinstance(task, Task) else None
    return {
        "name": config.name,
        "episodes": lock and len(lock.targets),
        "goal": config.goal,
        "edits": str(config.limits),
        "access": config.access,
        "calls": config.budget,
        "description": config.description,
        "digest": lock and lock.digest,
    }


def build_task_table(tasks: Iterable[UnlockedTask]) -> Table:
    columns, summaries = ["name", "episodes", "goal", "edits", "access", "calls"], map(summarize_task, tasks)
    rows = [["*" if summary[name] is None else str(summary[name]) for name in columns] for summary in summaries]
    notes = ["* Drawn from the full corpus on first use."] if any("*" in row for row in rows) else []
    return Table("", columns, rows, notes=notes)
