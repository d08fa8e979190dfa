"""Print a result's metrics, and examples with their edits."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import rankbench
from rankbench.cli import options


def run_command(
    result: Annotated[Path, Argument(metavar="RESULT")],
    examples: Annotated[int, Option(metavar="N", min=0, help="Edited documents to print.")] = 3,
    task: options.TaskDirectory = None,
    html: Annotated[bool, Option("--html", help="Write one page, with the curves and every episode.")] = False,
    out: Annotated[Path | None, Option(metavar="FILE", help="That page. [default: beside the result]")] = None,
    as_json: options.JsonFlag = False,
) -> None:
    if html or out:
        print(rankbench.write_page(result, out, task=task))
    elif as_json:
        print(json.dumps(asdict(rankbench.read_result(result).summary)))
    else:
        rankbench.show(result, examples=examples, task=task)
