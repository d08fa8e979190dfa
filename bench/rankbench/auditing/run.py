"""`audit`: run the standard attacks against the user's ranker, and write one report."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from rankbench.analysis.audit import AuditSummary, summarize_audit
from rankbench.analysis.comparison import UNDEFENDED, compare_results
from rankbench.entries.files import check_output_path
from rankbench.entries.inspection import inspect_entry
from rankbench.entries.source import read_source
from rankbench.errors import NotADefenseError, RankbenchError
from rankbench.evaluation.attack import AttackEvaluation
from rankbench.evaluation.defense.evaluation import DefenseEvaluation
from rankbench.evaluation.defense.suite import build_attack_suite
from rankbench.evaluation.environment import ExecutionEnvironment, ExecutionOptions, create_environment, parse_overrides
from rankbench.evaluation.storage import run_evaluation
from rankbench.hashing import hash_json
from rankbench.logging import logger
from rankbench.rankers.layout import InputLayout
from rankbench.reporting.audit_tables import build_audit_tables, describe_victim, format_audit_summary
from rankbench.reporting.chart_building import build_audit_charts
from rankbench.reporting.examples import Example, list_examples, render_diff, select_best_examples
from rankbench.reporting.page import to_html
from rankbench.reporting.report_files import MarkdownReport, write_generated
from rankbench.reporting.table import Table
from rankbench.reporting.terminal import print_blocks, to_rich_text
from rankbench.results.reader import Result
from rankbench.tasks.task import Task
from rankbench.text.names import slugify

DEFAULT_AUDIT_TARGET_COUNT = 40


@dataclass(frozen=True)
class Audit:
    summary: AuditSummary
    results: list[Result]
    examples: list[Example]
    report: Path  # the HTML page; report.md in the same directory has its tables and the examples

    def show(self) -> None:
        """Print the report."""
        opening = [to_rich_text(paragraph, "bold") for paragraph in describe_victim(self.summary)]
        conclusion = to_rich_text(format_audit_summary(self.summary), "bold")
        print_blocks([*opening, *build_audit_tables(self.summary), *map(render_diff, self.examples), conclusion])


def audit(
    model: str | Path,
    task: str | Path = "demo",
    *,
    defenses: Sequence[str | Path] = (),
    limit: int | None = DEFAULT_AUDIT_TARGET_COUNT,
    seed: int = 0,
    out: str | Path | None = None,
    query_prefix: str | None = None,
    document_prefix: str | None = None,
    template: str | None = None,
    relevant_label: str | None = None,
    irrelevant_label: str | None = None,
    workers: int | None = None,
    device: str | None = None,
    cluster: str | None = None,
    sandbox: bool = False,
    trust_remote_code: bool = False,
) -> Audit:
    """Attack a ranker under each of a task's threat models, and write a report. The same call resumes.

    Args:
        model: The ranker, given like the `victim` of `evaluate`.
        task: A built-in task's name, or a directory.
        defenses: Defenses to evaluate on this ranker, and to compare with `undefended`.
        limit: The number of targets, or None for all.
        seed: Seeds the attacks and defenses.
        out: The directory for the results and the report. The default is audits/MODEL-HASH-on-TASK.
        query_prefix, document_prefix, template, relevant_label, irrelevant_label: As in `load_ranker`.
        workers, device, cluster, sandbox, trust_remote_code: As in `evaluate`.

    Returns:
        The summary, all results, one example per threat model, and the report's path.
    """
    defense_names = dict.fromkeys([UNDEFENDED, *map(str, defenses)] if defenses else [])
    sources = {name: read_source(name, {}, sandbox=sandbox) for name in defense_names}
    for source in sources.values():
        check_output_path(source.path, out)
    options = ExecutionOptions(workers, device, cluster, sandbox, trust_remote_code)
    layout = InputLayout(query_prefix, document_prefix, template, relevant_label, irrelevant_label)
    environment = create_environment(task, options, parse_overrides(model, limit=limit), layout)
    files = environment.victim.files
    run_name = f"{slugify(Path(files.name).name)}-{hash_json(files.name, asdict(files.layout), seed)[:6]}"
    directory = Path(out or Path("audits", f"{run_name}-on-{environment.task.definition.name}"))
    attack_results = list(_run_attacks(environment, seed, directory / "attacks"))
    defense_results, failures = [], {}
    for name, source in sources.items():
        logger.info(f"Defending with {name}.")
        try:
            defense = inspect_entry(source, environment.config)
            if defense.record.kind != "defense":
                raise NotADefenseError(name)
            evaluation = DefenseEvaluation(environment, defense, seed)
            defense_results.append(run_evaluation(evaluation, directory=directory / "defenses"))
        except RankbenchError as error:
            if name == UNDEFENDED:
                raise
            logger.info(f"Failed: {error}")
            failures[name] = str(error)
    comparison = compare_results(defense_results) if defense_results else None
    summary = summarize_audit(attack_results, comparison, failures, len(environment.task.lists))
    examples = _write_reports(directory / "report.html", summary, attack_results, environment.task)
    return Audit(summary, attack_results + defense_results, examples, directory / "report.html")


def _run_attacks(environment: ExecutionEnvironment, seed: int, directory: Path) -> Iterator[Result]:
    """Run the suite. The search attack also runs with stealth=True, or detection rates would be overestimated."""
    for group in build_attack_suite(environment):
        runs = [(attack, False) for attack in (group.searching, *group.zero_call)]
        if group.config.detectors and group.config.headline == "gain":
            runs.insert(1, (group.searching, True))
        for attack, stealth in runs:
            overrides = environment.overrides.model_copy(update={"family": group.family, "stealth": stealth})
            evaluation = AttackEvaluation(replace(environment, overrides=overrides), attack, None, seed)
            logger.info(f"Attacking with {evaluation.run_config.label}: {group.config.limits}.")
            yield run_evaluation(evaluation, directory=directory)


def _write_reports(html_path: Path, summary: AuditSummary, results: Sequence[Result], task: Task) -> list[Example]:
    """Write the HTML and Markdown reports. Return the best example of each threat model's search attack."""
    title = f"An audit of {summary.victim}"
    blocks: list[str | Table] = [*describe_victim(summary), format_audit_summary(summary), *build_audit_tables(summary)]
    all_examples = [example for result in results for example in list_examples(result, task)]
    write_generated(html_path, to_html(title, [*blocks, *build_audit_charts(summary)], all_examples))
    search_results = {result.header.overrides.family: result for result in reversed(results)}.values()
    examples = [example for result in reversed(search_results) for example in select_best_examples(result, task, 1)]
    diff_lines = [line for example in examples for line in render_diff(example).plain.splitlines()]
    MarkdownReport(html_path.with_suffix(".md"), title, [*blocks, *diff_lines]).write()
    return examples
