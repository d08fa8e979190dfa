"""Generate a leaderboard's README.md and plots from its results, or check them."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import rankbench
from rankbench.cli import options


def run_command(
    directory: Annotated[Path, Argument(metavar="DIR", help="Has results, at any depth.")] = Path("leaderboard"),
    add: Annotated[list[Path] | None, Option(metavar="RESULT", help="Copy this in first. May be repeated.")] = None,
    check: Annotated[bool, Option("--check", help="Write nothing, and exit with 1 if anything is wrong.")] = False,
    verify: Annotated[bool, Option("--verify", help="Check, and replay a sample of each result.")] = False,
    new: Annotated[list[Path] | None, Option(metavar="RESULT", help="Verify this as a new submission.")] = None,
    rerun: Annotated[bool, Option("--rerun", help="Rerun a sample of each result of older code.")] = False,
    seed: Annotated[int, Option(metavar="N", help="Chooses those samples.")] = 0,
    entries: Annotated[Path | None, Option(metavar="DIR", help="[default: DIR/../submissions]")] = None,
    victim: options.PythonVictim = None,
    trust_remote_code: options.TrustRemoteCode = False,
) -> None:
    arguments = options.omit_keys(locals(), "directory", "add", "check", "verify", "new", "rerun")
    from rankbench.reporting.terminal import print_check_result, print_lines

    should_review = bool(verify or new)
    should_check = check or should_review
    if add or rerun or not should_check:
        print_lines(
            f"Wrote {rankbench.leaderboard(directory, add=add or [], rerun=rerun, **arguments)}, with its plots."
        )
    if should_check:
        problems = rankbench.check_leaderboard(directory, entries=entries, require_current_code=not should_review)
        print_check_result(directory, problems, "up to date")
        if problems:
            raise Exit(1)
    if should_review:
        verifications = rankbench.review_leaderboard(
            directory,
            new=new or [],
            on_verification=lambda verification: print_check_result(verification.result.path, verification.problems),
            **arguments,
        )
        raise Exit(int(not all(verifications)))
