"""`compare`: read results, and present their comparison in each output format."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Literal, get_args

from rankbench.analysis.comparison import Comparison, compare_results
from rankbench.errors import RankbenchError, UnknownNameError
from rankbench.reporting.chart_building import build_group_chart
from rankbench.reporting.comparison_table import build_comparison_table, build_csv_record
from rankbench.reporting.table_rendering import to_csv, to_latex, to_markdown
from rankbench.reporting.terminal import print_blocks
from rankbench.resources.fingerprints import PRIVATE_SUFFIX
from rankbench.results.reader import Result, read_result

ReportFormat = Literal["markdown", "latex", "csv", "json", "html"]


class ComparisonReport(Comparison):
    def show(self) -> None:
        """Print one table per group, because a terminal is too narrow for several groups in one table."""
        print_blocks(build_comparison_table(self, [group]) for group in self.settings)

    def render(self, output_format: ReportFormat) -> str:
        """Return the comparison as "markdown", "latex", "csv", "json" or "html"."""
        match output_format:
            case "markdown":
                return to_markdown(build_comparison_table(self, self.settings))
            case "latex":
                return to_latex(build_comparison_table(self, self.settings))
            case "csv":
                return to_csv([build_csv_record(group, row) for group in self.settings for row in group.rows])
            case "json":
                return json.dumps(asdict(self), indent=2) + "\n"
            case "html":
                from rankbench.reporting.page import to_html  # imports matplotlib

                pairs = [(build_comparison_table(self, [group]), build_group_chart(group)) for group in self.settings]
                return to_html(f"{self.kind.capitalize()}s compared", [block for pair in pairs for block in pair])
        raise UnknownNameError("format", output_format, get_args(ReportFormat))

    def plot(self, path: str | Path) -> None:
        """Save gain by calls (attacks) or by clean quality (defenses) to `path`, a .png, .pdf or .svg file."""
        from rankbench.reporting.chart_rendering import save_plot

        if Path(path).suffix.lower() not in (".png", ".pdf", ".svg"):
            raise RankbenchError(f"A plot's file must end in .png, .pdf or .svg, and {path} does not.")
        save_plot(list(map(build_group_chart, self.settings)), Path(path))


def compare(results: Iterable[str | Path | Result]) -> ComparisonReport:
    """Rank attacks, or defenses, with paired significance tests over queries.

    Args:
        results: Result files, directories to search recursively, or `Result` objects.

    Returns:
        The comparison. Its `settings` has one ranked group for each task, victim and set of overrides.
    """
    loaded_results = []
    for source in [results] if isinstance(results, str | Path) else results:
        if isinstance(source, Result):
            loaded_results.append(source)
        elif (path := Path(source)).suffix != PRIVATE_SUFFIX:  # a shell glob may also match private files
            loaded_results += map(read_result, sorted(path.rglob("*.jsonl")) if path.is_dir() else [source])
    comparison = compare_results(loaded_results)
    return ComparisonReport(comparison.kind, comparison.settings)
