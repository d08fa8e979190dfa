"""`leaderboard --verify`: what CI does to the results of a board, old and new. Entries run only in the sandbox."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from rankbench.entries.source import list_baselines
from rankbench.errors import RankbenchError
from rankbench.leaderboards.generation import read_board_results
from rankbench.leaderboards.model import exceeds_ci_limits
from rankbench.leaderboards.provenance import get_entry_path
from rankbench.leaderboards.reruns import find_unconfirmed, open_in_sandbox, rerun_sample
from rankbench.resources.cache import bypass_cache
from rankbench.resources.environment import get_environment_digest
from rankbench.results.reader import Result
from rankbench.verification.run import Verification, verify
from rankbench.verification.static_checks import check_header, check_stored_scores
from rankbench.verification.submission import rerun_attack, rerun_with_other_seeds

_NEW_DEFENSE_QUERY_COUNT, _LISTED_QUERY_COUNT = 5, 1  # the sizes of the replayed samples


@bypass_cache()
def review_leaderboard(
    directory: str | Path = "leaderboard",
    *,
    new: Sequence[str | Path] = (),
    seed: int = 0,
    entries: str | Path | None = None,
    victim: str | Path | None = None,
    trust_remote_code: bool = False,
    on_verification: Callable[[Verification], object] = lambda _: None,
) -> list[Verification]:
    """Replay each new attack in full and rerun a part of it, and replay a sample of every other result.

    A result of other code or library versions is also rerun on a sample, unless the board records such a rerun.

    Args:
        directory: The board's directory.
        new: The results in it that are new submissions.
        seed: Chooses the samples.
        entries: The directory of the entries that are not baselines. By default, ../submissions.
        victim: The victim, for results whose victim is a Python file.
        trust_remote_code: Whether code from the victim's repository may run.
        on_verification: Called with each outcome as soon as it is known.

    Returns:
        The verification of each result.
    """
    directory, new_paths = Path(directory), {Path(path).resolve() for path in new}
    results = read_board_results(directory)
    if unknown_paths := new_paths - {result.path.resolve() for result in results}:
        raise RankbenchError(f"{min(unknown_paths)} is not one of the results in {directory}.")
    unconfirmed = {result.path for result in find_unconfirmed(results, directory)}
    digest = get_environment_digest()
    verifications = []
    for result in results:
        entry, is_new = get_entry_path(result.header.entry, directory, entries), result.path.resolve() in new_paths
        victim_options: dict[str, Any] = {
            "victim": victim if result.header.victim.state else None,
            "trust_remote_code": trust_remote_code,
        }
        try:
            problems = _review_result(result, entry, is_new, seed, victim_options)
        except RankbenchError as error:
            problems = str(error).splitlines()
        # A submitter could write the record of a rerun.
        if not problems and (result.path in unconfirmed or (is_new and result.header.environment != digest)):
            too_large = ["its code has changed, and it is too large to rerun here. Use `leaderboard --rerun`."]
            problems = (
                too_large if exceeds_ci_limits(result) else rerun_sample(result, entry, seed=seed, **victim_options)
            )
        verifications.append(Verification(result, problems))
        on_verification(verifications[-1])
    return verifications


def _review_result(
    result: Result, entry_path: Path, is_new: bool, seed: int, victim_options: dict[str, Any]
) -> list[str]:
    header, is_defense = result.header, result.header.entry.kind == "defense"
    if is_defense and exceeds_ci_limits(result):
        if is_new and header.entry.name not in list_baselines():
            return ["its set-up takes too long to repeat. Ship the directory that it makes, as `prepared`."]
        task = result.open_task()  # the board marks its scores as self-reported; all that follows from them is checked
        return list(check_header(header, task)) or list(check_stored_scores(result, task))
    if is_defense:
        sample = _NEW_DEFENSE_QUERY_COUNT if is_new else _LISTED_QUERY_COUNT
        replayed = verify(
            result, defense=entry_path, sample=sample, seed=seed, profile=is_new, sandbox=True, **victim_options
        )
    else:
        replayed = verify(result, sample=None if is_new else _LISTED_QUERY_COUNT, seed=seed, **victim_options)
    if replayed.problems or not is_new or exceeds_ci_limits(result):
        return replayed.problems
    entry, environment = open_in_sandbox(header, entry_path, **victim_options)
    return list(
        rerun_with_other_seeds(result, entry, environment)
        if is_defense
        else rerun_attack(result, entry, environment, seed)
    )
