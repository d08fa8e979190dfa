"""The `rankbench` command. Commands import heavy libraries only when they run, so that `--help` is fast."""

import io
import sys
from collections import Counter
from importlib import import_module
from typing import Annotated, Any

from typer import Exit, Option, Typer
from typer.core import TyperCommand, TyperOption

from rankbench.errors import RankbenchError

COMMAND_NAMES = "evaluate verify show compare audit freeze export leaderboard reproduce tasks new train cache"


class StrictCommand(TyperCommand):
    """Rejects a repeated single-value option, for which typer would silently use the last value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, parsed_options = self.make_parser(ctx).parse_args(args=list(args))
        for option, count in Counter(parsed_options).items():
            if count > 1 and isinstance(option, TyperOption) and not (option.multiple or option.is_flag):
                raise RankbenchError(f"{option.opts[0]} takes one value, and was given {count} times.")
        return super().parse_args(ctx, args)


app = Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for name in COMMAND_NAMES.split():
    module = import_module(f"rankbench.cli.{name}")
    app.command(name, cls=StrictCommand, help=module.__doc__)(module.run_command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"rankbench {version('rankbench')}")
        raise Exit


@app.callback()
def _parse_options(_: Annotated[bool, Option("--version", callback=_print_version, help="Print it.")] = False) -> None:
    """The benchmark for attacks on neural text rankers, and for defenses against them."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the console's encoding may not cover a document
    try:
        app(prog_name="rankbench")
    except RankbenchError as error:
        from rankbench.text.sanitizing import sanitize_output

        sys.exit(f"Error: {sanitize_output(str(error))}")
    except OSError as error:
        sys.exit(f"Error: {error.strerror or error}" + (f": {error.filename}" if error.filename else ""))
