"""Write a short, working entry to start from."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import rankbench


def run_command(
    file: Annotated[Path | None, Argument(metavar="FILE", help="[default: my_attack.py or my_defense.py]")] = None,
    defense: Annotated[bool, Option("--defense", help="A defense, not an attack.")] = False,
) -> None:
    path = rankbench.new(file or ("my_defense" if defense else "my_attack"), defense=defense)
    print(f"Wrote {path}. Next:\n  rankbench evaluate {shlex.quote(str(path))}")
