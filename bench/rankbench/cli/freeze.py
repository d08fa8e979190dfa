"""Make a task of your own queries and documents, or of any data set."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import rankbench
from rankbench.cli import options


def run_command(
    directory: Annotated[Path, Argument(metavar="DIR", help="A new directory for the task.")],
    like: Annotated[str, Option(metavar="TASK", help="The task whose rules it takes.")] = "dl19-defense",
    dataset: Annotated[str | None, Option(metavar="ID|DIR", help="An id of ir_datasets, or a BEIR directory.")] = None,
    queries: Annotated[Path | None, Option(metavar="FILE", help="TSV, CSV, JSON, Parquet, xlsx, TREC or text.")] = None,
    docs: Annotated[Path | None, Option(metavar="FILE", help="The same, or a directory of .txt or .md.")] = None,
    run: Annotated[Path | None, Option(metavar="FILE", help="Your first stage. [default: BM25]")] = None,
    qrels: Annotated[Path | None, Option(metavar="FILE", help="Judgements, if you have them.")] = None,
    id_column: Annotated[list[str] | None, Option(metavar="NAME", help="The ids' column. Repeatable.")] = None,
    text_column: Annotated[list[str] | None, Option(metavar="NAME", help="The texts' column. Repeatable.")] = None,
    encoding: Annotated[
        list[str] | None, Option(metavar="[FILE=]NAME", help="Of all text files, or one. Repeatable. [default: utf-8]")
    ] = None,
    relevant: Annotated[
        int | None, Option(metavar="GRADE", help="The lowest relevant grade. [default: 1; 2 for TREC DL passages]")
    ] = None,
    victim: options.Victim = None,
    query_prefix: options.QueryPrefix = None,
    document_prefix: options.DocumentPrefix = None,
    template: options.Template = None,
    relevant_label: options.RelevantLabel = None,
    irrelevant_label: options.IrrelevantLabel = None,
    count: Annotated[int, Option(metavar="N", help="The most queries that get episodes.")] = 100,
    device: options.Device = None,
    trust_remote_code: options.TrustRemoteCode = False,
) -> None:
    arguments = options.omit_keys(locals(), "directory")
    from rankbench.reporting.task_list import build_task_table
    from rankbench.reporting.terminal import print_blocks, print_lines

    task = rankbench.freeze(directory, **arguments)
    print_blocks([build_task_table([task])])
    audit_command = shlex.join(["rankbench", "audit", victim or "MODEL", "--task", task.source])
    print_lines("", f"Saved in {directory}, with the texts of its lists. Next:", f"  {audit_command}")
