"""Rendering charts with matplotlib."""

import io
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rankbench.reporting.chart import Chart
from rankbench.text.sanitizing import make_printable

_MARKERS = "osD^vPX<>"
_RC_PARAMS: Any = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "rankbench",  # makes the ids in an SVG file deterministic
}
_MAX_LEGEND_ROWS = 16


def save_plot(charts: Sequence[Chart], destination: Path | io.StringIO, **savefig_arguments: Any) -> None:
    """Save a figure with one panel per chart. The suffix of a path selects the file format."""
    with rc_context(_RC_PARAMS):
        width = 7 + 2 * ((max(len(chart.series) for chart in charts) - 1) // _MAX_LEGEND_ROWS)
        figure = Figure(figsize=(width, 3.8 * len(charts)), layout="constrained")
        for axes, chart in zip(figure.subplots(len(charts), squeeze=False)[:, 0], charts, strict=True):
            _draw_chart(axes, chart)
        figure.savefig(destination, dpi=200, **savefig_arguments)


def to_svg(chart: Chart) -> str:
    """Return a deterministic SVG image. It contains `chart.digest`, so that a stale file can be detected."""
    buffer, metadata = io.StringIO(), {"Date": None, "Creator": "rankbench", "Identifier": chart.digest}
    save_plot([chart], buffer, format="svg", metadata=metadata)
    return buffer.getvalue()


def _draw_chart(axes: Axes, chart: Chart) -> None:
    handles: list[Any] = []
    legend_texts = [make_printable(series.label) for series in chart.series]
    colors = map(colormaps["tab10"], cycle(range(10)))
    for series, marker, color in zip(chart.series, cycle(_MARKERS), colors, strict=False):
        x: Any = [make_printable(value) if isinstance(value, str) else value for value in series.x]
        intervals = zip(series.y, series.intervals, strict=False)
        errors = [(max(0, y - low), max(0, high - y)) for y, (low, high) in intervals]
        fill_style = "none" if series.has_hollow_markers else "full"
        style: Any = {"color": color, "fillstyle": fill_style, "markersize": 5, "capsize": 3}
        line_format = marker if chart.style == "points" else f"{marker}-"
        handles.append(axes.errorbar(x, series.y, list(zip(*errors, strict=True)) or None, fmt=line_format, **style))
        for label, point in zip(series.point_labels, zip(x, series.y, strict=True), strict=False):
            axes.annotate(make_printable(label), point, (3, 3), textcoords="offset points", fontsize=7)
    if chart.vertical_line:
        legend_texts.append(chart.vertical_line[0])
        handles.append(axes.axvline(chart.vertical_line[1], color="grey", linestyle=":"))
    if chart.style == "log" and chart.series:
        axes.set_xscale("symlog", linthresh=1)
        axes.set_xticks(chart.series[0].x, list(map(str, chart.series[0].x)))
    if chart.has_unit_y_range:
        axes.set_ylim(0, 1.02)
    axes.set(title=make_printable(chart.title), xlabel=chart.x_label, ylabel=chart.y_label)
    axes.grid(alpha=0.25)
    if legend_texts:
        column_count = 1 + (len(legend_texts) - 1) // _MAX_LEGEND_ROWS
        position: Any = {"loc": "center left", "bbox_to_anchor": (1, 0.5)}
        axes.legend(handles, legend_texts, frameon=False, fontsize=8, ncols=column_count, **position)
