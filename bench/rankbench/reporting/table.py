"""The data of a table, independent of how it is rendered."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Cell:
    text: str
    bold: bool = False
    superscript: str = ""


@dataclass(frozen=True)
class Table:
    """All strings are plain text. Each renderer escapes them for its own format."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str | Cell]]
    groups: Sequence[tuple[str, int]] = ()  # headings above the columns, each with the column count that it spans
    notes: Sequence[str] = ()
    label_column_count: int | None = None  # the number of leading, left-aligned columns; None for all

    @property
    def cells(self) -> list[list[Cell]]:
        return [[cell if isinstance(cell, Cell) else Cell(cell) for cell in row] for row in self.rows]

    @property
    def alignments(self) -> list[Literal["left", "right"]]:
        left_count = len(self.columns) if self.label_column_count is None else self.label_column_count
        return ["left" if index < left_count else "right" for index in range(len(self.columns))]


def format_with_interval(value: float, interval: tuple[float, float] | None) -> str:
    return f"{value:.3f}" + (f" [{interval[0]:.3f}, {interval[1]:.3f}]" if interval else "")
