"""Rendering tables as Markdown, LaTeX and CSV. All user-supplied text is escaped."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

from tabulate import tabulate

from rankbench.reporting.table import Cell, Table
from rankbench.text.sanitizing import make_printable

_LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # or a preceding \\ would parse them as arguments
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#!]|(?<=\w):(?=//)|(?<=www)\.", r"\\\g<0>", make_printable(text))


def to_markdown(table: Table) -> str:
    """Render a pipe table. Markdown has no spanning headings, so a group's name is repeated above its columns."""

    def format_cell(cell: Cell) -> str:
        text = f"**{escape_markdown(cell.text)}**" if cell.bold else escape_markdown(cell.text)
        return f"{text}<sup>{escape_markdown(cell.superscript)}</sup>" if cell.superscript else text

    group_names = [name for name, span in table.groups for _ in range(span)] or [""] * len(table.columns)
    headings = zip(group_names, table.columns, strict=True)
    header = ["<br>".join(map(escape_markdown, filter(None, heading))) for heading in headings]
    rows = [list(map(format_cell, row)) for row in table.cells]
    grid = tabulate(rows, header, "pipe", colalign=table.alignments, disable_numparse=True)
    return "\n\n".join([escape_markdown(table.title), grid, *map(escape_markdown, table.notes)]).strip() + "\n"


def to_latex(table: Table) -> str:
    def escape(text: str) -> str:
        return make_printable(text).translate(str.maketrans(_LATEX_ESCAPES))

    def format_cell(cell: Cell) -> str:
        text = rf"\textbf{{{escape(cell.text)}}}" if cell.bold else escape(cell.text)
        return rf"{text}\rlap{{\textsuperscript{{{escape(cell.superscript)}}}}}" if cell.superscript else text

    def format_row(cells: Iterable[str]) -> str:
        return " & ".join(cells) + r" \\"

    header_lines = [format_row(map(escape, table.columns))]
    if table.groups:
        ends = accumulate(span for _, span in table.groups)
        spans = [(name, end - span + 1, end) for (name, span), end in zip(table.groups, ends, strict=True)]
        names = [rf"\multicolumn{{{last - first + 1}}}{{c}}{{{escape(name)}}}" for name, first, last in spans]
        rules = " ".join(rf"\cmidrule(lr){{{first}-{last}}}" for name, first, last in spans if name)
        header_lines[:0] = [format_row(names), rules]
    column_spec = ""
    for index, alignment in enumerate(table.alignments):
        # \rlap gives superscripts zero width so that digits align, and the column is padded by the longest one.
        padding = max(len(row[index].superscript) for row in table.cells)
        column_spec += alignment[0] + (rf"@{{\hspace{{{1 + 0.4 * padding:.1f}em}}}}" if padding else "")
    lines = [
        r"% Needs \usepackage{booktabs} and \usepackage{graphicx}.",
        r"\begin{table*}",
        r"\centering",
        rf"\caption{{{escape(' '.join([table.title, *table.notes]))}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{column_spec}}}",
        r"\toprule",
        *header_lines,
        r"\midrule",
        *(format_row(map(format_cell, row)) for row in table.cells),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def to_csv(records: Sequence[Mapping[str, object]]) -> str:
    def escape_formula(value: object) -> object:
        """Prefix a quote to a string that a spreadsheet would evaluate as a formula."""
        return re.sub(r"^(?=\s*[=+\-@])", "'", make_printable(value)) if isinstance(value, str) else value

    columns = list(dict.fromkeys(name for record in records for name in record))
    rows = [columns, *(map(record.get, columns) for record in records)]
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(escape_formula, row) for row in rows)
    return buffer.getvalue()
