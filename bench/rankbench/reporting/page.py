"""Rendering a report as one self-contained HTML page. All user-supplied text is escaped."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from hashlib import sha256
from importlib.resources import files

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from rankbench.reporting.chart import Chart
from rankbench.reporting.chart_rendering import to_svg
from rankbench.reporting.examples import Example
from rankbench.reporting.report_files import GENERATED_MARKER
from rankbench.reporting.table import Table
from rankbench.text.sanitizing import make_printable


def to_html(title: str, blocks: Iterable[str | Table | Chart], examples: Sequence[Example] = ()) -> str:
    """Return the page. A string in `blocks` becomes a paragraph, and `examples` become a sortable table."""
    resources = (files(__package__) / f"page.{suffix}" for suffix in ("html", "css", "js"))
    template, style, script = (resource.read_text("utf-8") for resource in resources)
    jinja = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: make_printable(value) if type(value) is str else value,
    )
    jinja.tests |= {"table": lambda block: isinstance(block, Table), "chart": lambda block: isinstance(block, Chart)}
    jinja.filters["data_url"] = lambda chart: "data:image/svg+xml;base64," + b64encode(to_svg(chart).encode()).decode()
    return jinja.from_string(template).render(
        generated_marker=Markup(GENERATED_MARKER),
        title=title,
        blocks=list(blocks),
        examples=examples,
        style=Markup(style),
        script=Markup(script),
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )
