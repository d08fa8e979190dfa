"""`reproduce`: run a paper's experiments, and report them next to its published values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rankbench.errors import RankbenchError, UnknownNameError
from rankbench.evaluation.environment import ExecutionOptions
from rankbench.reporting.report_files import Block, MarkdownReport
from rankbench.reporting.table import Table
from rankbench.reproductions import brittle, one_word, prada
from rankbench.reproductions.experiments import ExperimentConfig, ExperimentRunner
from rankbench.reproductions.human_study import build_ratings_table, build_study_items, write_sheet
from rankbench.tasks.task import open_task

_PAPERS = {"prada": prada, "one-word": one_word, "brittle": brittle}


@dataclass(frozen=True)
class Reproduction:
    path: Path
    tables: list[Table]


def reproduce(
    paper: str,
    *,
    scale: str = "core",
    limit: int | None = None,
    sweep: int | None = None,
    out: str | Path | None = None,
    victims: str | Path | None = None,
    sheet: str | Path | None = None,
    ratings: Sequence[str | Path] = (),
    workers: int | None = None,
    device: str | None = None,
    cluster: str | None = None,
    sandbox: bool = False,
    trust_remote_code: bool = False,
) -> Reproduction:
    """Run a paper's experiments, and write a Markdown report. The same call resumes.

    Args:
        paper: "prada", "one-word" or "brittle".
        scale: The set of tasks: "core", "paper", or for brittle also "clueweb".
        limit: The number of episodes per task. The default is all.
        sweep: The number of episodes per point of a parameter sweep. The default is 36 for "core", and 100 otherwise.
        out: The report's directory. The default is reproductions/PAPER-SCALE.
        victims: A directory of victims from `train`, such as TASK/bert or TASK/drmm.safetensors.
        sheet: Only write the blinded CSV sheet of PRADA's human study to this path.
        ratings: Only report on these completed sheets, one per rater.
        workers, device, cluster, sandbox, trust_remote_code: As in `evaluate`.

    Returns:
        The path of the report or sheet, and the report's tables.
    """
    if paper not in _PAPERS:
        raise UnknownNameError("paper", paper, _PAPERS)
    module = _PAPERS[paper]
    if scale not in module.SCALES:
        raise UnknownNameError("scale", scale, module.SCALES)
    configs = _apply_trained_victims(Path(victims), module.SCALES[scale]) if victims else module.SCALES[scale]
    sweep = sweep or (36 if scale == "core" else 100)  # at the papers' scale, a query has up to ten targets
    options = ExecutionOptions(workers, device, cluster, sandbox, trust_remote_code)
    runner = ExperimentRunner(configs, limit, min(sweep, limit or sweep), options)
    directory = Path(out or Path("reproductions", f"{paper}-{scale}"))
    if sheet or ratings:
        if paper != "prada" or (sheet and ratings):
            raise RankbenchError("Only prada has a human study. Give it either --sheet, or --ratings.")
        results = [runner.run(name, configs[0]) for name in ("prada", "ts-rep")]
        items = build_study_items(results, open_task(configs[0].task))
        if sheet:
            write_sheet(items, Path(sheet))
            return Reproduction(Path(sheet), [])
        return _write_report(
            directory / "human-study.md", prada.TITLE, [build_ratings_table(items, list(map(Path, ratings)))]
        )
    episodes = f"the first {limit} episodes" if limit else "all episodes"
    introduction = (
        f"Run on {episodes} of {'; '.join(config.name for config in configs)}. "
        f"Sweeps use the first {runner.sweep_limit}. "
        "A value in parentheses is the paper's, from its own data and victim."
    )
    return _write_report(directory / "README.md", module.TITLE, [introduction, *module.build_report(runner)])


def _apply_trained_victims(directory: Path, configs: Sequence[ExperimentConfig]) -> list[ExperimentConfig]:
    paths = {
        config: directory / config.task / (f"{config.model}.safetensors" if config.model else "bert")
        for config in configs
    }
    if not any(map(Path.exists, paths.values())):
        raise RankbenchError(f"None of the expected victims exists: {', '.join(map(str, paths.values()))}.")
    return [replace(config, victim=str(path)) if path.exists() else config for config, path in paths.items()]


def _write_report(path: Path, title: str, blocks: Sequence[Block]) -> Reproduction:
    MarkdownReport(path, title, blocks).write()
    return Reproduction(path, [block for block in blocks if isinstance(block, Table)])
