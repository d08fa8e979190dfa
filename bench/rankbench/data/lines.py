"""Reads the numbered lines of a text file, and defines the error that reports a location in a file."""

import gzip
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from rankbench.errors import RankbenchError

MAX_CHARACTERS = 2**26
"""The maximum length of one line, cell, document or JSON value."""

Location = int | str
"""A line number, or a phrase such as "row 3" for a format without lines."""

Line = tuple[int, str]

_UNDECODABLE = re.compile("[\ud800-\udfff]")  # errors="surrogateescape" maps invalid bytes to these


class InputFileError(RankbenchError):
    """The input file `path` is invalid at `location`."""

    def __init__(self, path: Path, location: Location, problem: str) -> None:
        super().__init__(f"{path}, {f'line {location}' if isinstance(location, int) else location}: {problem}.")


def read_numbered_lines(path: Path, encoding: str | None = None) -> Iterator[Line]:
    """Yield the lines that are not blank, with their numbers.

    `encoding=None` means UTF-8 in a command that has no --encoding, so errors do not name that option.
    """
    require_file(path)
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    line_number = 0
    try:
        with opener(path, "rt", encoding=encoding or "utf-8", errors="surrogateescape") as file:
            while line := file.readline(MAX_CHARACTERS):
                line_number += 1
                if len(line) == MAX_CHARACTERS:
                    raise InputFileError(path, line_number, f"this exceeds the limit of {MAX_CHARACTERS:,} characters")
                if not line.isascii():
                    if _UNDECODABLE.search(line):
                        raise _create_decoding_error(path, line_number, encoding)
                    line = line.removeprefix("\ufeff") if line_number == 1 else line
                if "\0" in line:
                    raise _create_decoding_error(path, line_number, encoding, ": it has a NUL character")
                if line and not line.isspace():
                    yield line_number, line.rstrip("\n")
    except UnicodeError as error:
        raise _create_decoding_error(path, f"line {line_number + 1} or later", encoding) from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise RankbenchError(f"{path} is not a complete gzip file: {error}.") from error


def read_text(path: Path, encoding: str | None, hint: str) -> str:
    """Return the whole file, preserving line numbers. `hint` ends the error for a file above MAX_CHARACTERS."""
    chunks, character_count, previous_number = [], 0, 1
    for line_number, line in read_numbered_lines(path, encoding):
        chunks.append("\n" * (line_number - previous_number) + line)
        character_count, previous_number = character_count + len(chunks[-1]), line_number
        if character_count > MAX_CHARACTERS:
            raise RankbenchError(f"{path} exceeds the limit of {MAX_CHARACTERS:,} characters for its format. {hint}.")
    return "".join(chunks)


def require_file(path: Path) -> None:
    if path.is_dir():
        raise RankbenchError(f"{path} is a directory. Give a file.")
    if not path.is_file():
        raise RankbenchError(f"There is no file {path}. Check the path.")


def get_format_suffix(path: Path) -> str:
    """Return the extension in lower case, ignoring a final ".gz"."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _create_decoding_error(path: Path, location: Location, encoding: str | None, detail: str = "") -> RankbenchError:
    problem = f"this is not {(encoding or 'utf-8').upper()} text{detail}. Save the file as UTF-8"
    if encoding:
        problem += f", or name its encoding: --encoding {path.name}=NAME, where NAME is cp1252 or utf-16, for example"
    return InputFileError(path, location, problem)
