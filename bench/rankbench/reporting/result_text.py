"""The lines printed around a result's tables: its header, and the commands to run next."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

from rankbench.analysis.comparison import UNDEFENDED, format_parameters
from rankbench.results.reader import Result


def format_result_header(result: Result) -> Iterator[str]:
    header, summary, config = result.header, result.summary, result.header.definition
    title = f"{header.entry.name} on {header.task.name}: {summary.episodes} episodes of {summary.queries} queries"
    yield f"{title} ({len(header.suite)} attacks on each target)" if header.suite else title
    yield f"Goal: {config.goal} a document under {header.victim.name}"
    if header.victim.description and (header.overrides.victim or header.overrides.layout):
        yield f"Victim: {header.victim.description}"
    if header.profile:
        yield from (f"{family.name}: {family.limits}; {config.budget} calls" for family in config.suite)
    else:
        yield f"Limits: {config.limits}; {config.budget} calls; {header.entry.access} access"
    if overrides := header.overrides.get_changes():
        yield f"Unofficial, because of: {format_parameters(overrides)}"
    if not result.finished:
        yield f"Unfinished: {summary.episodes} of {header.episodes} episodes. Run its command again to resume."
    for status, count in Counter(episode.status for episode in result.episodes if episode.status != "ok").items():
        reason = next(episode.reason for episode in result.episodes if episode.status == status)
        yield f"{count} {status}, counted with gain 0. The first: {reason}"


def format_next_steps(result: Result, entry_arguments: Sequence[str]) -> list[str]:
    """Return suggested commands. `entry_arguments` are the entries as the user typed them, including any defense."""
    path, header, defense = str(result.path), result.header, result.header.active_defense
    matches = [entry for entry in entry_arguments if defense and (entry == defense.name or defense.file in entry)]
    victim_option = ["--victim", header.victim.name] if header.victim.state else []  # a Python victim must be named
    commands = [["show", path], ["verify", path, *(["--defense", matches[0]] if matches else []), *victim_option]]
    baseline = UNDEFENDED if header.entry.kind == "defense" else "query-words"
    if header.official and header.entry.name != baseline and (header.profile or header.task.name == "demo"):
        task_option = [] if header.task.name == "demo" else ["--task", header.task.source]
        commands.append(["evaluate", baseline, *task_option, *victim_option])
        commands.append(["compare", path, f"results/{header.task.name}/{baseline}-*.jsonl"])
    if header.official:
        commands.append(["leaderboard", "--add", path])
    lines = [f"Saved in {path}. Next:"]
    for command in commands:  # the glob stays unquoted, for the shell to expand
        words = (word if word.endswith("-*.jsonl") else shlex.quote(word) for word in command)
        lines.append(f"  rankbench {' '.join(words)}")
    return lines


def format_compare_commands(results: Sequence[Result]) -> Iterator[str]:
    """Yield a `compare` command for each kind of entry that has more than one result."""
    for kind in ("attack", "defense"):
        if len(paths := [str(result.path) for result in results if result.header.entry.kind == kind]) > 1:
            yield f"To compare them: rankbench compare {shlex.join(paths)}"
