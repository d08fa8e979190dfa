"""Replay results, without running any submitted attack. Exits with 1 on a mismatch."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import rankbench
from rankbench.cli import options
from rankbench.errors import RankbenchError


def run_command(
    results: Annotated[list[Path], Argument(metavar="RESULT...")],
    defense: Annotated[
        list[str] | None, Option(metavar="ENTRY", help="A defense whose code may run, if a result has its hash.")
    ] = None,
    victim: options.PythonVictim = None,
    task: options.TaskDirectory = None,
    sample: Annotated[int | None, Option(metavar="N", help="Replay only so many queries.")] = None,
    seed: Annotated[int, Option(metavar="N", help="Chooses them.")] = 0,
    workers: options.Workers = None,
    device: options.Device = None,
    sandbox: options.SandboxFlag = False,
    trust_remote_code: options.TrustRemoteCode = False,
) -> None:
    arguments = options.omit_keys(locals(), "results", "defense")
    from rankbench.reporting.terminal import print_check_result

    has_problems = False
    for path in results:
        try:
            problems = rankbench.verify(path, defense=defense or [], **arguments).problems
        except RankbenchError as error:
            problems = str(error).splitlines()
        print_check_result(path, problems)
        has_problems |= bool(problems)
    raise Exit(int(has_problems))
