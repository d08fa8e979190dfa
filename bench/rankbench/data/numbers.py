"""Parses columns of numbers that use a decimal point or a decimal comma, with optional thousands separators."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rankbench.data.lines import InputFileError, Location

_THOUSANDS_PATTERNS = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(?:[,'\s]\d{3})+(?:\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(?:[.'\s]\d{3})+(?:,\d*)?"),
}
"""For each decimal mark, the pattern of a number with thousands separators."""


def parse_numbers(
    path: Path, column_name: str, texts: Sequence[str], locations: Sequence[Location], delimiter: str | None
) -> list[float]:
    """Parse `texts` with a decimal mark that is valid for all of them.

    If both marks are valid, as for 1,234, they must order the values alike. The decimal comma is considered only
    if the column has a comma, or if the file's `delimiter` is a semicolon.
    """
    decimal_marks = ".," if delimiter == ";" or any("," in text for text in texts) else "."
    if decimal_marks == ".":
        with suppress(ValueError):
            if all(map(math.isfinite, values := list(map(float, texts)))):
                return values
    parsed_columns = [[_parse_number(text, mark) for text in texts] for mark in decimal_marks]
    valid_columns = [values for values in parsed_columns if all(map(math.isfinite, values))]
    if not valid_columns:
        for location, text, *values in zip(locations, texts, *parsed_columns, strict=True):
            if not any(map(math.isfinite, values)):
                problem = f"the {column_name} {text[:40]!r} is not a number"
                raise InputFileError(path, location, f"{problem}. Correct or remove the row")
        index = next(index for index, value in enumerate(parsed_columns[0]) if not math.isfinite(value))
        problem = f"the {column_name} {texts[index][:40]!r} has a decimal comma, and others have a decimal point"
        raise InputFileError(path, locations[index], f"{problem}. Use one of the two")
    if len(valid_columns) > 1 and _argsort(valid_columns[0]) != _argsort(valid_columns[1]):
        index = next(index for index, value in enumerate(valid_columns[0]) if value != valid_columns[1][index])
        problem = f"the {column_name} {texts[index][:40]!r} has either a decimal mark or a thousands separator"
        raise InputFileError(path, locations[index], f"{problem}. Write numbers like 1234.5, in a comma-separated file")
    return min(valid_columns, key=lambda values: sum(map(abs, values)))


def _parse_number(text: str, decimal_mark: str) -> float:
    """Return NaN for text that is not a number."""
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    if _THOUSANDS_PATTERNS[decimal_mark].fullmatch(text):
        text = re.sub(rf"[^-+\d{decimal_mark}]", "", text)
    if decimal_mark == "," and "." in text:
        return math.nan
    try:
        return float(text.replace(decimal_mark, "."))
    except ValueError:
        return math.nan


def _argsort(values: Sequence[float]) -> list[int]:
    return sorted(range(len(values)), key=values.__getitem__)
