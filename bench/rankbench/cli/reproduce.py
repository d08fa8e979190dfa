"""Run a paper's experiments, and report them beside its published values. The same command resumes."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

import rankbench
from rankbench.cli import options


def run_command(
    paper: Annotated[Literal["prada", "one-word", "brittle"], Argument(metavar="prada|one-word|brittle")],
    scale: Annotated[
        Literal["core", "paper", "clueweb"], Option(help="Which tasks. The last is for brittle.")
    ] = "core",
    limit: Annotated[int | None, Option(metavar="N", min=1, help="Episodes of a task. [default: all]")] = None,
    sweep: Annotated[
        int | None, Option(metavar="N", min=1, help="Episodes for each point of a sweep. [default: by scale]")
    ] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="[default: reproductions/PAPER-SCALE]")] = None,
    victims: Annotated[Path | None, Option(metavar="DIR", help="Holds victims that you trained, by task.")] = None,
    sheet: Annotated[Path | None, Option(metavar="FILE", help="Only write prada's blinded sheet, as CSV.")] = None,
    ratings: Annotated[list[Path] | None, Option(metavar="FILE", help="One rater's sheet. May be repeated.")] = None,
    workers: options.Workers = None,
    device: options.Device = None,
    cluster: options.Cluster = None,
) -> None:
    arguments = options.omit_keys(locals(), "ratings")
    from rankbench.reporting.terminal import print_blocks, print_lines

    reproduction = rankbench.reproduce(ratings=ratings or [], **arguments)
    print_blocks(reproduction.tables)
    print_lines("", f"Saved in {reproduction.path}.")
