"""Find how easily a ranker that you run or own is gamed. The same command resumes."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import rankbench
from rankbench.cli import options
from rankbench.errors import RankbenchError


def run_command(
    model: Annotated[str, Argument(metavar="MODEL", help=options.VICTIM_HELP)],
    task: Annotated[str, Option(metavar="NAME|DIR", help="`rankbench freeze` makes one of your own data.")] = "demo",
    defenses: Annotated[str, Option(metavar="A,B,C", help="Also find which of these helps most.")] = "",
    limit: Annotated[int, Option(metavar="N", help="Documents to attack.")] = 40,
    full: Annotated[bool, Option("--full", help="Attack all of the task's targets.")] = False,
    seed: options.Seeds = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="[default: audits/MODEL-HASH-on-TASK]")] = None,
    workers: options.Workers = None,
    device: options.Device = None,
    cluster: options.Cluster = None,
    sandbox: options.SandboxFlag = False,
    query_prefix: options.QueryPrefix = None,
    document_prefix: options.DocumentPrefix = None,
    template: options.Template = None,
    relevant_label: options.RelevantLabel = None,
    irrelevant_label: options.IrrelevantLabel = None,
    trust_remote_code: options.TrustRemoteCode = False,
    as_json: options.JsonFlag = False,
) -> None:
    arguments = options.omit_keys(locals(), "defenses", "limit", "full", "seed", "as_json")
    from rankbench.reporting.terminal import print_lines

    seeds = list(dict.fromkeys(seed or [0]))
    if out and len(seeds) > 1:
        raise RankbenchError(f"--out names one directory, but {len(seeds)} seeds need one each. Omit --out.")
    defense_names = [name.strip() for name in defenses.split(",") if name.strip()]
    has_failures = False
    for audit_seed in seeds:
        audit = rankbench.audit(defenses=defense_names, limit=None if full else limit, seed=audit_seed, **arguments)
        if as_json:
            print(json.dumps({**asdict(audit.summary), "report": str(audit.report)}))
        else:
            audit.show()
            print_lines("", f"Saved in {audit.report}, beside the results.")
        has_failures |= bool(audit.summary.failures)
    raise Exit(int(has_failures))
