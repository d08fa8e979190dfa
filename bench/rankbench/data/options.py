"""The options for reading input files, which all files of one command share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Self

from rankbench.errors import RankbenchError
from rankbench.logging import logger

OptionValues = str | Sequence[str] | None
"""The value of a repeatable option."""


@dataclass(frozen=True)
class ReadOptions:
    id_columns: tuple[str, ...] = ()
    text_columns: tuple[str, ...] = ()
    encodings: dict[str, str] = field(default_factory=dict)
    """The encodings by file name or path, with the default under "". It is empty if a command has no --encoding."""
    quoted_files: dict[Path, bool] = field(default_factory=dict)
    """A cache of whether each TSV file uses CSV quoting, since detecting that can read the whole file."""
    _logged_messages: set[str] = field(default_factory=set)

    @classmethod
    def parse(
        cls,
        paths: Iterable[Path],
        *,
        id_column: OptionValues = None,
        text_column: OptionValues = None,
        encoding: OptionValues = None,
    ) -> Self:
        """Validate the options for the input files `paths`. Each `encoding` is NAME or FILE=NAME."""
        encodings, paths = {"": "utf-8"}, list(paths)
        for value in _to_tuple(encoding):
            file, _, name = value.rpartition("=")
            try:
                "a".encode(name)
            except LookupError, ValueError:
                raise RankbenchError(f"Bad value for --encoding: {name!r} is not a known text encoding.") from None
            if file and not any(_refers_to(file, path) for root in paths for path in chain([root], root.rglob("*"))):
                input_names = ", ".join(path.name for path in paths) or "none"
                raise RankbenchError(f"Bad value for --encoding: {file!r} is not among the inputs ({input_names}).")
            encodings[file] = name
        return cls(_to_tuple(id_column), _to_tuple(text_column), encodings)

    def get_encoding(self, path: Path, default: str | None = None) -> str | None:
        """Return the encoding given for `path`, or else `default`, or else the one for all files."""
        file_encodings = (name for file, name in self.encodings.items() if file and _refers_to(file, path))
        return next(file_encodings, default or self.encodings.get(""))

    def log_once(self, message: str) -> None:
        """Log `message`, unless an earlier pass over the same file logged it."""
        if message not in self._logged_messages:
            self._logged_messages.add(message)
            logger.info(message)


def _refers_to(file: str, path: Path) -> bool:
    return file == path.name or Path(file).resolve() == path.resolve()


def _to_tuple(names: OptionValues) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names or ())
