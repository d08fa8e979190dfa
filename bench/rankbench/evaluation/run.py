"""`evaluate`: run an entry on a task, and store the result."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

from rankbench.api import includes_access
from rankbench.entries.files import check_output_path
from rankbench.entries.inspection import EntrySpec, inspect_entry
from rankbench.entries.source import read_source
from rankbench.errors import IncompatibleEntryError, RankbenchError
from rankbench.evaluation.answers import Answers, read_answers, read_result_if_any
from rankbench.evaluation.attack import AttackEvaluation
from rankbench.evaluation.defense.evaluation import DefenseEvaluation
from rankbench.evaluation.environment import (
    ExecutionEnvironment,
    ExecutionOptions,
    check_options,
    create_environment,
    parse_overrides,
)
from rankbench.evaluation.storage import Evaluation, run_evaluation
from rankbench.logging import logger
from rankbench.rankers.layout import InputLayout
from rankbench.results.reader import Result
from rankbench.tasks.task import UnlockedTask, find_task_directory


def evaluate(
    entry: str | Path | None = None,
    task: str | Path | None = None,
    *,
    answers: str | Path | None = None,
    encoding: str | None = None,
    settings: Mapping[str, Any] | None = None,
    defense: str | Path | None = None,
    defense_settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    out: str | Path | None = None,
    victim: str | Path | None = None,
    query_prefix: str | None = None,
    document_prefix: str | None = None,
    template: str | None = None,
    relevant_label: str | None = None,
    irrelevant_label: str | None = None,
    limit: int | None = None,
    budget: int | None = None,
    edits: int | None = None,
    seconds: float | None = None,
    family: str | None = None,
    stealth: bool = False,
    debug: bool = False,
    workers: int | None = None,
    device: str | None = None,
    cluster: str | None = None,
    sandbox: bool = False,
    trust_remote_code: bool = False,
) -> Result:
    """Run an attack or a defense on a task. The same call resumes an unfinished result, and returns a finished one.

    The arguments from `victim` to `debug`, and also `answers` and `defense`, make the result unofficial.

    Args:
        entry: A baseline's name, a Python file or a package's directory. `FILE.py:NAME` selects one of several.
        task: A built-in task's name, or a directory. The default is the task of `answers`, or else the demo.
        answers: In place of `entry`: a file of edited texts to evaluate, or a result.
        encoding: The encoding of `answers`. The default is UTF-8.
        settings: The entry's parameters.
        defense: A defense for the attack to run against, given like `entry`.
        defense_settings: That defense's parameters.
        seed: Seeds the entry. The targets do not depend on it.
        out: The result file. The default is results/TASK/ENTRY-HASH.jsonl.
        victim: Another victim than the task's.
        query_prefix: As in `load_ranker`.
        document_prefix: As in `load_ranker`.
        template: As in `load_ranker`.
        relevant_label: As in `load_ranker`.
        irrelevant_label: As in `load_ranker`.
        limit: The number of targets, from the first on.
        budget: The calls for each episode.
        edits: The maximum number of edits in an answer.
        seconds: The attack's time for each episode.
        family: The threat model of the task whose limits apply.
        stealth: Whether attacks are ranked by undetected gain.
        debug: Whether the entry runs in this process, so that breakpoints work.
        workers: The number of episodes that run at once. The default is one on each core.
        device: One device, or several separated by commas. The default is a GPU if there is one.
        cluster: The address of a dask scheduler that runs the episodes.
        sandbox: Whether entries are confined with bubblewrap.
        trust_remote_code: Whether code from the victim's repository may run.

    Returns:
        The finished result.
    """
    if (entry is None) == (answers is None):
        raise RankbenchError("Give either an entry to run, or --answers with a file to evaluate.")
    if (defense_settings and not defense) or (settings and not entry):
        raise RankbenchError(f"There are settings, and no {'--defense' if entry else 'entry'} to apply them to.")
    source = None if entry is None else read_source(entry, settings or {}, debug=debug, sandbox=sandbox)
    defense_source = read_source(defense, defense_settings or {}, debug=debug, sandbox=sandbox) if defense else None
    for entry_source in filter(None, (source, defense_source)):
        check_output_path(entry_source.path, out)
    inherited: dict[str, Any] = {"limit": limit, "edits": edits, "family": family}
    if answers and (origin := read_result_if_any(Path(answers), encoding)):
        task, recorded = task or origin.header.task.source, origin.header.overrides
        inherited = {name: getattr(recorded, name) if value is None else value for name, value in inherited.items()}
    task = task or "demo"
    overrides = parse_overrides(victim, budget=budget, seconds=seconds, stealth=stealth, debug=debug, **inherited)
    options = ExecutionOptions(workers, device, cluster, sandbox, trust_remote_code)
    check_options(options, overrides)

    # Entries are inspected first, so that an error in one is reported before any download.
    expected_config = overrides.apply(UnlockedTask(find_task_directory(task)).definition)
    spec, defense_spec = None, inspect_entry(defense_source, expected_config) if defense_source else None
    with suppress(IncompatibleEntryError):  # it may be compatible under the victim's lower access
        spec = inspect_entry(source, expected_config) if source else None
    layout = InputLayout(query_prefix, document_prefix, template, relevant_label, irrelevant_label)
    environment = create_environment(task, options, overrides, layout)
    config, max_access = environment.config, environment.victim.access
    if source and (not spec or config != expected_config or not includes_access(max_access, config.access)):
        spec = inspect_entry(source, config, max_access)
    subject = spec or read_answers(Path(answers or ""), environment.task, encoding)
    return run_evaluation(_build_evaluation(environment, subject, defense_spec, seed), out)


def evaluate_all(
    entries: Sequence[str | Path | None],
    tasks: Sequence[str | Path | None] = (None,),
    *,
    seeds: Sequence[int] = (),
    victims: Sequence[str | Path] = (),
    on_result: Callable[[Result], object] = lambda _: None,
    **evaluate_arguments: Any,
) -> list[Result]:
    """Call `evaluate` for each combination of task, victim, entry and seed.

    An entry is skipped on a task that it is not compatible with. If a run fails, the others still run, and its error
    is raised afterwards.

    Args:
        entries: The entries.
        tasks: The tasks.
        seeds: The seeds, in place of the single `seed`.
        victims: The victims, in place of the single `victim`.
        on_result: Called with each result as soon as it is finished.
        **evaluate_arguments: Keyword arguments of `evaluate`, for every run.

    Returns:
        The results, in the order of their runs.
    """
    seed, victim = evaluate_arguments.pop("seed", 0), evaluate_arguments.pop("victim", None)
    choices: list[Sequence[Any]] = [tasks, victims or [victim], entries, seeds or [seed]]
    runs = list(dict.fromkeys(product(*choices)))
    if len(runs) > 1 and evaluate_arguments.get("out"):
        raise RankbenchError("--out names one file, and this is several runs. Leave it out, or run them singly.")
    for entry in filter(None, entries):  # a mistyped name is reported before any run starts
        read_source(entry, {})
    for task in filter(None, tasks):
        UnlockedTask(find_task_directory(task))
    results, errors = [], []
    for task, victim, entry, seed in runs:
        try:
            results.append(evaluate(entry, task, victim=victim, seed=seed, **evaluate_arguments))
        except RankbenchError as error:
            errors.append(error)
            if len(runs) > 1:
                logger.warning(f"{'Skipped' if isinstance(error, IncompatibleEntryError) else 'Failed'}: {error}")
        else:
            on_result(results[-1])
    if fatal_errors := [error for error in errors if not results or not isinstance(error, IncompatibleEntryError)]:
        raise fatal_errors[0]
    return results


def _build_evaluation(
    environment: ExecutionEnvironment, entry: EntrySpec | Answers, defense: EntrySpec | None, seed: int
) -> Evaluation:
    if defense and (entry.record.kind, defense.record.kind) != ("attack", "defense"):
        raise RankbenchError("With --defense, the entry must be an attack, and what --defense names a defense.")
    if isinstance(entry, EntrySpec) and entry.record.kind == "defense":
        return DefenseEvaluation(environment, entry, seed)
    return AttackEvaluation(environment, entry, defense, seed)
