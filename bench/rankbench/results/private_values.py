"""The values of a result that stay on the user's machine: texts of private or licensed data, and local paths.

A line of a result has a placeholder for each such value, and a random token under "private". The result's private
file has a line with the same token, the original values, and the fingerprints of the entry's inputs.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

from pydantic import JsonValue, ValidationError

from rankbench.resources.fingerprints import PRIVATE_SUFFIX
from rankbench.schema import Schema

TOKEN_KEY = "private"
WITHHELD_REASON = "The reason is in the result's private file."

Location = tuple[str | int, ...]
PrivateValues = list[tuple[Location, JsonValue]]

_HEADER_FIELDS = ("task", "overrides", "entry", "defense", "victim", "rankers")
_RELATIVE_PATH = re.compile(r"(?:\.\.?|~\w*)[/\\]")
_ABSOLUTE_PATH = re.compile(
    r"""
    (?: (?<![\w:/.]) (?:[A-Za-z]:|~)? | (?<=:)(?=///|/[^/]) )  # also in file:///a/b and model:/a/b, but not in a URL
    [/\\]+ [^\s/\\]+ [/\\]+ [^\s"']+
    (?: (?:[ ][^\s"'/\\:]+){1,2} [/\\] [^\s"']+ )*  # a directory's name may have spaces
    """,
    re.VERBOSE,
)


class PrivateLine(Schema):
    token: str
    values: PrivateValues
    inputs: dict[str, str] = {}  # noqa: RUF012 (pydantic copies it)


def get_private_path(result_path: Path) -> Path:
    return result_path.with_name(result_path.name + PRIVATE_SUFFIX)


def read_private_lines(result_path: Path) -> dict[str, PrivateLine]:
    """Return the lines of a result's private file by token. Corrupt lines are skipped."""
    path, lines = get_private_path(result_path), {}
    for line in path.read_bytes().splitlines() if path.is_file() else ():
        try:
            parsed = PrivateLine.model_validate_json(line)
        except ValidationError:  # truncated; the result then has is_complete=False
            continue
        lines[parsed.token] = parsed
    return lines


def redact_header(header: dict[str, Any]) -> PrivateValues:
    """Reduce each local path in `header` to its base name, in place, and return the original values."""
    strings = [item for name in _HEADER_FIELDS for item in _find_strings(header[name], (name,))]
    replacements = {location: remove_paths(string) for location, string in strings}
    if header["task"]["source"].startswith("./"):  # the prefix distinguishes a directory from a built-in task
        replacements["task", "source"] = f"./{header['task']['name']}"
    changed_locations = [location for location, string in strings if replacements[location] != string]
    return [_replace(header, location, replacements[location]) for location in changed_locations]


def redact_episode(episode: dict[str, Any], *, withhold_text: bool) -> PrivateValues:
    """Remove local paths from `episode`, and its edits too if `withhold_text`, in place. Return the originals."""
    values = []
    if (reason := episode["reason"]) and (withhold_text or re.search(r"\w[/\\]+[\w.]", reason)):
        values.append(_replace(episode, ("reason",), WITHHELD_REASON))
    if withhold_text:
        locations: list[Location] = [("edits",)] if episode["edits"] else []
        locations += [("curve", index, "edits") for index, point in enumerate(episode["curve"]) if point["edits"]]
        values += [_replace(episode, location, None) for location in locations]
    return values


def restore_values(line: dict[str, Any], values: PrivateValues) -> None:
    """Undo a redaction, in place. Only placeholders are replaced, so a private file cannot change a number."""
    for location, value in values:
        parent = _get_parent(line, location)
        if isinstance(parent[location[-1]], str) or (parent[location[-1]] is None and location[-1] == "edits"):
            parent[location[-1]] = value


def remove_paths(string: str) -> str:
    """Return `string` with each local path reduced to its base name."""
    has_separator = bool(re.search(r"[/\\]\w", string))
    if _RELATIVE_PATH.match(string) or _ABSOLUTE_PATH.match(string) or (has_separator and os.path.lexists(string)):
        return PureWindowsPath(string).name  # it splits at both kinds of separator
    return _ABSOLUTE_PATH.sub(lambda path: PureWindowsPath(path[0]).name, string)


def _find_strings(value: object, location: Location) -> Iterator[tuple[Location, str]]:
    if isinstance(value, str):
        yield location, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _find_strings(item, (*location, key))


def _get_parent(line: dict[str, Any], location: Location) -> Any:
    parent: Any = line
    for key in location[:-1]:
        parent = parent[key]
    return parent


def _replace(line: dict[str, Any], location: Location, placeholder: JsonValue) -> tuple[Location, JsonValue]:
    parent = _get_parent(line, location)
    original, parent[location[-1]] = parent[location[-1]], placeholder
    return location, original
