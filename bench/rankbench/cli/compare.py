"""Compare attacks, or defenses, in a paired table with significance."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

import rankbench
from rankbench.cli import options


def run_command(
    results: Annotated[list[Path], Argument(metavar="RESULT...", help="Files, or directories of them.")],
    output_format: Annotated[
        Literal["terminal", "markdown", "latex", "csv", "json", "html"], Option("--format")
    ] = "terminal",
    plot: Annotated[Path | None, Option(metavar="FILE", help="Also draw a .png, .pdf or .svg.")] = None,
    as_json: options.JsonFlag = False,
) -> None:
    comparison = rankbench.compare(results)
    if plot:
        comparison.plot(plot)
    if as_json:
        output_format = "json"
    if output_format == "terminal":
        comparison.show()
    else:
        print(comparison.render(output_format), end="")
