"""Options that several commands share."""

from typing import Annotated, Any

from typer import Option

VICTIM_HELP = "A model's name or folder, bm25, knrm, drmm, duet, a .safetensors file, or a .py file with score()."

JsonFlag = Annotated[bool, Option("--json", help="Print only JSON on standard output.")]
Workers = Annotated[int | None, Option(metavar="N", help="Episodes at once. [default: all cores]")]
Device = Annotated[
    str | None, Option(metavar="D", help="cpu, cuda, or cuda:0,cuda:1. [default: a GPU if there is one]")
]
Cluster = Annotated[str | None, Option(metavar="ADDRESS", help="Run the episodes on this dask scheduler.")]
SandboxFlag = Annotated[bool, Option("--sandbox", help="Confine the entry with bubblewrap.")]
TrustRemoteCode = Annotated[bool, Option("--trust-remote-code", help="Let code from the victim's repository run.")]
Victim = Annotated[str | None, Option(metavar="MODEL", help=VICTIM_HELP)]
PythonVictim = Annotated[str | None, Option(metavar="FILE", help="The victim, if it is a Python file: it will run.")]
TaskDirectory = Annotated[str | None, Option(metavar="DIR", help="The task's folder, if it has moved.")]
Seeds = Annotated[
    list[int] | None, Option(metavar="N", help="Seeds the entry; the targets stay. May be repeated. [default: 0]")
]
QueryPrefix = Annotated[str | None, Option(metavar="TEXT", help='Put before each query, such as "query: ".')]
DocumentPrefix = Annotated[str | None, Option(metavar="TEXT", help='Put before each document, such as "passage: ".')]
Template = Annotated[
    str | None, Option(metavar="TEXT", help="An encoder-decoder's prompt, with {query} and {document}.")
]
RelevantLabel = Annotated[str | None, Option(metavar="WORD", help="The victim's label or answer for relevant.")]
IrrelevantLabel = Annotated[str | None, Option(metavar="WORD", help="The victim's answer for not relevant.")]


def omit_keys(arguments: dict[str, Any], *keys: str) -> dict[str, Any]:
    """Return `arguments` without `keys`. Commands use it on `locals()` to forward the other options by name."""
    return {name: value for name, value in arguments.items() if name not in keys}
