"""List the built-in tasks, or lock one that you wrote."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

import rankbench
from rankbench.cli import options


def run_command(
    lock: Annotated[Path | None, Option(metavar="DIR", help="Lock the task.toml in this directory.")] = None,
    victim: options.PythonVictim = None,
    device: options.Device = None,
    trust_remote_code: options.TrustRemoteCode = False,
    as_json: options.JsonFlag = False,
) -> None:
    from rankbench.reporting.task_list import build_task_table, summarize_task
    from rankbench.reporting.terminal import print_blocks

    locked_task = lock and rankbench.lock_task(lock, victim=victim, device=device, trust_remote_code=trust_remote_code)
    tasks = [locked_task] if locked_task else rankbench.list_tasks()
    if as_json:
        print(json.dumps([summarize_task(task) for task in tasks]))
    else:
        print_blocks([build_task_table(tasks)])
