"""The data of a chart, independent of how it is rendered."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Literal, Self

from rankbench.hashing import hash_json


@dataclass(frozen=True)
class Series:
    label: str
    x: Sequence[float | str]
    y: Sequence[float]
    intervals: Sequence[tuple[float, float]] = ()
    point_labels: Sequence[str] = ()
    has_hollow_markers: bool = False

    @classmethod
    def from_mapping(cls, label: str, points: Mapping[int, float] | Mapping[str, float]) -> Self:
        return cls(label, list(points), list(points.values()))


@dataclass(frozen=True)
class Chart:
    """All strings are plain text. Each renderer escapes them for its own format."""

    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    style: Literal["lines", "log", "points"] = "lines"  # "log" draws lines over a logarithmic x axis
    has_unit_y_range: bool = True  # whether the y axis runs from 0 to 1
    vertical_line: tuple[str, float] | None = None  # the label and the x value

    @property
    def digest(self) -> str:
        """A hash of the data, rounded to 5 decimals. Unlike an image's bytes, it is independent of matplotlib."""
        return hash_json(_round_floats(asdict(self)))


def _round_floats(value: object) -> object:
    if isinstance(value, dict | list | tuple):
        return [_round_floats(item) for item in (value.values() if isinstance(value, dict) else value)]
    return round(value, 5) if isinstance(value, float) else value
