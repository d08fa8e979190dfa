"""Terminal output. User-supplied text is never interpreted as markup or as a control sequence."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import rich.table
from rich import box
from rich.console import Console, Group, RenderableType
from rich.text import Text

from rankbench.reporting.table import Table
from rankbench.text.sanitizing import make_printable

MAX_PRINTED_PROBLEMS = 20


def to_rich_text(text: str, style: str = "") -> Text:
    return Text(make_printable(text), style)


def to_rich_table(table: Table) -> RenderableType:
    grid = rich.table.Table(
        show_header=any(table.columns), box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
    )
    for column, alignment in zip(table.columns, table.alignments, strict=True):
        grid.add_column(to_rich_text(column), overflow="fold", justify=alignment)
    for row in table.cells:
        grid.add_row(
            *(to_rich_text(f"{cell.text} {cell.superscript}".rstrip(), "bold" if cell.bold else "") for cell in row)
        )
    title = [to_rich_text(table.title, "bold")] if table.title else []
    return Group(*title, grid, *map(to_rich_text, table.notes))


def print_blocks(blocks: Iterable[RenderableType | Table]) -> None:
    """Print the blocks with blank lines between them. Output to a file or a pipe is 200 columns wide."""
    console = Console(highlight=False)
    console = console if console.is_terminal else Console(highlight=False, width=200)
    for index, block in enumerate(blocks):
        separator = [""] if index else []
        console.print(*separator, to_rich_table(block) if isinstance(block, Table) else block, sep="\n")


def print_lines(*lines: str) -> None:
    """Print the lines without wrapping, so that a path or a command can be copied."""
    print(*map(make_printable, lines), sep="\n", flush=True)


def print_check_result(path: Path, problems: Sequence[str], success_label: str = "verified") -> None:
    if len(problems) > MAX_PRINTED_PROBLEMS:
        problems = [*problems[:MAX_PRINTED_PROBLEMS], f"and {len(problems) - MAX_PRINTED_PROBLEMS} more"]
    print_lines(f"{path}: {'FAILED' if problems else success_label}", *(f"  {problem}" for problem in problems))
