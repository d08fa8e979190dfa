"""A package's optional `entry.toml`: its authors, paper, repository and extra requirements."""

import tomllib
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Annotated

from packaging.requirements import Requirement
from pydantic import AfterValidator, Field, HttpUrl, ValidationError

from rankbench.errors import RankbenchError, format_validation_error
from rankbench.schema import Schema
from rankbench.text.sanitizing import make_printable

_Line = Annotated[str, Field(min_length=1, max_length=300), AfterValidator(make_printable)]


class EntryMetadata(Schema):
    authors: tuple[_Line, ...] = ()
    paper: _Line | None = None
    """A title, a citation or a URL."""
    repository: HttpUrl | None = None
    requirements: tuple[Annotated[_Line, AfterValidator(lambda text: str(Requirement(text)))], ...] = ()


def read_metadata(entry_path: Path) -> EntryMetadata:
    """Return the metadata of the entry at `entry_path`, which is empty if it has no `entry.toml`."""
    path = entry_path / "entry.toml"
    try:
        return EntryMetadata.model_validate(tomllib.loads(path.read_text("utf-8-sig")) if path.is_file() else {})
    except ValidationError as error:
        raise RankbenchError(f"{path} is invalid: {make_printable(format_validation_error(error))}.") from None
    except (ValueError, RecursionError) as error:
        raise RankbenchError(f"{path} is not valid TOML in UTF-8: {error}.") from None


def check_requirements(entry_path: Path) -> None:
    """Raise RankbenchError unless each requirement in the entry's `entry.toml` is installed. Nothing is installed."""
    for requirement in map(Requirement, read_metadata(entry_path).requirements):
        if requirement.marker and not requirement.marker.evaluate():
            continue
        try:
            installed = version(requirement.name)
        except PackageNotFoundError:
            installed = None
        if installed is None or not requirement.specifier.contains(installed, prereleases=True):
            problem = f"version {installed} is installed" if installed else "it is not installed"
            raise RankbenchError(
                f"{entry_path} requires {requirement}, and {problem}. Install it if you trust it, and run again."
            )
