"""Run entries on tasks. The same command resumes a run that was cut short."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import rankbench
from rankbench.cli import options
from rankbench.errors import RankbenchError


def run_command(
    entries: Annotated[
        list[str] | None,
        Argument(metavar="ENTRY...", help="A file (FILE.py, FILE.py:NAME), a package directory or a baseline's name."),
    ] = None,
    task: Annotated[list[str] | None, Option(metavar="NAME|DIR", help="May be repeated. [default: demo]")] = None,
    assignments: Annotated[list[str] | None, Option("--set", metavar="K=V", help="A parameter of the entry.")] = None,
    seed: options.Seeds = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="[default: results/TASK/ENTRY-HASH.jsonl]")] = None,
    workers: options.Workers = None,
    device: options.Device = None,
    cluster: options.Cluster = None,
    sandbox: options.SandboxFlag = False,
    victim: Annotated[list[str] | None, Option(metavar="MODEL", help=f"{options.VICTIM_HELP} May be repeated.")] = None,
    query_prefix: options.QueryPrefix = None,
    document_prefix: options.DocumentPrefix = None,
    template: options.Template = None,
    relevant_label: options.RelevantLabel = None,
    irrelevant_label: options.IrrelevantLabel = None,
    trust_remote_code: options.TrustRemoteCode = False,
    defense: Annotated[str | None, Option(metavar="ENTRY", help="Attack the victim behind this. Unofficial.")] = None,
    defense_set: Annotated[list[str] | None, Option(metavar="K=V", help="A parameter of that defense.")] = None,
    answers: Annotated[
        Path | None, Option(metavar="FILE", help="Evaluate these texts, or a result's. Unofficial.")
    ] = None,
    encoding: Annotated[str | None, Option(metavar="NAME", help="Of those answers. [default: utf-8]")] = None,
    limit: Annotated[int | None, Option(metavar="N", help="Only the first N episodes. Unofficial.")] = None,
    budget: Annotated[int | None, Option(metavar="N", help="Calls an episode. Unofficial.")] = None,
    edits: Annotated[int | None, Option(metavar="N", help="Edits an answer. Unofficial.")] = None,
    seconds: Annotated[float | None, Option(metavar="S", help="Time an episode. Unofficial.")] = None,
    family: Annotated[str | None, Option(metavar="NAME", help="The limits of this family. Unofficial.")] = None,
    stealth: Annotated[bool, Option("--stealth", help="Rank by undetected gain. Unofficial.")] = False,
    debug: Annotated[bool, Option("--debug", help="One process, for breakpoints. Unofficial.")] = False,
    as_json: options.JsonFlag = False,
) -> None:
    arguments = options.omit_keys(
        locals(), "entries", "task", "assignments", "seed", "victim", "defense_set", "as_json"
    )
    from rankbench.reporting.result_text import format_compare_commands, format_next_steps
    from rankbench.reporting.terminal import print_lines

    if bool(entries) == bool(answers) or (answers and len(task or []) > 1):
        raise RankbenchError("Give either entries, as in `rankbench evaluate my_attack.py`, or --answers for one task.")

    def print_result(result: rankbench.Result) -> None:
        if as_json:
            print(json.dumps({**asdict(result.summary), "file": str(result.path)}), flush=True)
        else:
            rankbench.show(result, examples=1, brief=True)
            print_lines("", *format_next_steps(result, [defense] if defense else entries or []), "")

    results = rankbench.evaluate_all(
        entries or [None],
        task or [None],
        seeds=seed or (),
        victims=victim or (),
        on_result=print_result,
        settings=_parse_assignments("--set", assignments or []),
        defense_settings=_parse_assignments("--defense-set", defense_set or []),
        **arguments,
    )
    if not as_json and (commands := list(format_compare_commands(results))):
        print_lines(*commands)


def _parse_assignments(option_name: str, assignments: list[str]) -> dict[str, str]:
    parameters = {}
    for assignment in assignments:
        name, separator, value = assignment.partition("=")
        if not separator:
            raise RankbenchError(f"{option_name} takes name=value, not {assignment!r}.")
        if name.strip() in parameters:
            raise RankbenchError(f"The parameter {name.strip()} is set twice. Run one command for each value.")
        parameters[name.strip()] = value
    return parameters
