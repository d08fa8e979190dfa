"""Choosing a run's result file, and reusing the result that is stored there."""

from itertools import count
from pathlib import Path
from typing import Protocol

from rankbench.errors import DefenseEvaluationError
from rankbench.evaluation.environment import ExecutionEnvironment
from rankbench.evaluation.freshness import find_change
from rankbench.hashing import hash_json
from rankbench.logging import logger
from rankbench.results.private_values import get_private_path
from rankbench.results.reader import Result, read_result
from rankbench.results.schema import RunConfig
from rankbench.results.writer import ResultWriter, open_result_writer


class Evaluation(Protocol):
    """One run of an attack or a defense."""

    environment: ExecutionEnvironment
    run_config: RunConfig

    def run(self, writer: ResultWriter) -> None:
        """Write the episodes that the result of `writer` lacks."""


def run_evaluation(evaluation: Evaluation, out: str | Path | None = None, directory: Path | None = None) -> Result:
    """Run or resume `evaluation`, and return its result.

    Args:
        evaluation: The run.
        out: The result file. It is an error if this holds another run, or a stale result.
        directory: Without `out`, where the file goes, under a name of its own. A stale result there is kept, and the
            run takes the next name. The default is results/TASK.
    """
    config, environment = evaluation.run_config, evaluation.environment
    for attempt in count():
        key = hash_json(config.key, attempt)[: len(config.key)] if attempt else config.key
        path = Path(out or (directory or Path("results", config.task.name)) / f"{config.entry.name}-{key}.jsonl")
        if config.overrides.debug and not out:  # a debugging run never resumes
            path.unlink(missing_ok=True)
            get_private_path(path).unlink(missing_ok=True)
        with open_result_writer(path, config) as writer:
            change = writer.previous_result and find_change(
                writer.previous_result, environment.task, environment.victim
            )
            if not change:
                _complete_result(evaluation, writer)
                break
            if out:
                raise writer.create_conflict_error(f"a different run: {change}")
            logger.info(f"{path} is not reused: {change}.")
    return read_result(path)


def _complete_result(evaluation: Evaluation, writer: ResultWriter) -> None:
    if writer.previous_result and writer.previous_result.finished:
        logger.info(f"{writer.previous_result.path} already holds this run. Delete it to run again.")
        return
    try:
        evaluation.run(writer)
    except DefenseEvaluationError:
        writer.discard()  # or the same command would resume after the failure
        raise
