"""Write a task's episodes, a result's attacked texts, or the TREC run of either."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

import rankbench
from rankbench.cli import options
from rankbench.errors import PathExistsError


def run_command(
    source: Annotated[str, Argument(metavar="TASK|RESULT")],
    output_format: Annotated[Literal["jsonl", "trec", "qrels", "words"], Option("--format")] = "jsonl",
    out: Annotated[Path | None, Option(metavar="FILE", help="A new file. [default: standard output]")] = None,
    task: options.TaskDirectory = None,
    victim: options.Victim = None,
    trust_remote_code: options.TrustRemoteCode = False,
) -> None:
    from rankbench.reporting.export import write_lines

    if out and out.exists():  # checked before a victim is loaded
        raise PathExistsError(out)
    write_lines(
        rankbench.export(source, output_format, task=task, victim=victim, trust_remote_code=trust_remote_code), out
    )
