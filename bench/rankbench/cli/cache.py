"""List the parts of the cache with their sizes. Whatever is there can be made again."""

from typing import Annotated

from typer import Option

import rankbench


def run_command(
    clear: Annotated[list[str] | None, Option(metavar="PART|all", help="Empty this, while no run is going.")] = None,
) -> None:
    from rankbench.reporting.terminal import print_lines

    print_lines(*(f"{size / 1e6:9.1f} MB  {directory}" for directory, size in rankbench.cache(clear or []).items()))
