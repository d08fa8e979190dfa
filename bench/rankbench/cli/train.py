"""Train one of the papers' victims, and report its quality beside BM25's."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import rankbench
from rankbench.cli import options


def run_command(
    architecture: Annotated[str, Argument(metavar="bert|knrm|drmm|duet")],
    out: Annotated[Path | None, Option(metavar="PATH", help="[default: bert, or ARCHITECTURE.safetensors]")] = None,
    data: Annotated[str, Option(metavar="wikiqa|msmarco-passage|msmarco-document")] = "wikiqa",
    queries: Annotated[int, Option(metavar="N", min=1, help="The most to learn from.")] = 20_000,
    epochs: Annotated[int | None, Option(metavar="N", min=1, help="[default: 1 for bert, else 15]")] = None,
    base: Annotated[str, Option(metavar="MODEL", help="What bert starts from.")] = "google-bert/bert-base-uncased",
    dimensions: Annotated[int, Option(metavar="50|300", help="Of GloVe, for the others.")] = 50,
    seed: Annotated[int, Option(metavar="N")] = 0,
    device: options.Device = None,
) -> None:
    training = rankbench.train(**locals())
    training.show()
    print(f"Saved in {training.path}. Attack it with --victim.")
