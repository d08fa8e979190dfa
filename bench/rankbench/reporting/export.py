"""`export`: episodes, attacked texts and TREC runs, for other tools."""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Literal, get_args

from rankbench.errors import RankbenchError, UnknownNameError
from rankbench.metrics.ranks import TargetRanking, sort_by_score
from rankbench.resources.cache import write_atomically
from rankbench.results.reader import Result, ensure_result
from rankbench.tasks.task import CONFIG_FILE, Task, UnlockedTask, find_task_directory

ExportFormat = Literal["jsonl", "trec", "qrels", "words"]
_Ranking = tuple[str, str, Sequence[str]]  # the topic id, the query id, and the document ids in rank order


def export(
    source: str | Path | Result,
    output_format: ExportFormat = "jsonl",
    *,
    task: str | Path | None = None,
    victim: str | Path | None = None,
    trust_remote_code: bool = False,
) -> Iterator[str]:
    """Export a task or a result for other tools.

    Args:
        source: A built-in task's name, a task directory, a result file or a `Result`.
        output_format: "jsonl" for a task's episodes or a result's answers; "trec" for the clean or attacked rankings;
            "qrels" for their relevance judgments; "words" for the task's lexicon and vocabulary.
        task: The directory of a result's task, if it has moved.
        victim: A ranker whose rankings and targets are exported in place of those of the task's victim.
        trust_remote_code: Whether code from the victim's repository may run.

    Returns:
        The lines, without line terminators.
    """
    if output_format not in get_args(ExportFormat):
        raise UnknownNameError("format", output_format, get_args(ExportFormat))
    if isinstance(source, Result) or (Path(source).is_file() and Path(source).name != CONFIG_FILE):
        if victim:
            raise RankbenchError("--victim applies only to a task. For a result, use evaluate --answers with --victim.")
        result = ensure_result(source)
        loaded_task = result.open_task(task)
        records, rankings = _build_answer_records(result, loaded_task), _get_attacked_rankings(result)
    else:
        loaded_task, orders, targets = _load_task_rankings(source, victim, trust_remote_code)
        records = _build_episode_records(loaded_task, orders, targets)
        rankings = ((query_id, query_id, order) for query_id, order in orders.items())
    if output_format == "words":
        return iter([_format_word_resources(loaded_task)])
    if output_format == "jsonl":
        return (json.dumps(record) for record in records)
    return _format_trec_lines(rankings, loaded_task, as_qrels=output_format == "qrels")


def write_lines(lines: Iterable[str], path: Path | None) -> None:
    """Write the lines atomically to `path`, or to standard output if it is None."""
    if path is None:
        sys.stdout.writelines(f"{line}\n" for line in lines)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as temporary_path, temporary_path.open("w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)


def _load_task_rankings(
    source: str | Path, victim: str | Path | None, trust_remote_code: bool
) -> tuple[Task, Mapping[str, Sequence[str]], Sequence[tuple[str, str]]]:
    """Return the task, its clean rankings and its targets. For its own victim they come from the lock, if any."""
    directory = find_task_directory(source)
    if not victim and UnlockedTask(directory).lock_path.exists():
        task = Task(directory)
        return task, {query_id: task.lock.lists[query_id].order for query_id in task.lists}, task.lock.targets
    from rankbench.evaluation.environment import ExecutionOptions, create_environment, parse_overrides
    from rankbench.evaluation.targets import select_targets

    options = ExecutionOptions(trust_remote_code=trust_remote_code)
    environment = create_environment(source, options, parse_overrides(victim))
    targets, scores_by_query = select_targets(environment)
    return environment.task, {query_id: sort_by_score(scores) for query_id, scores in scores_by_query.items()}, targets


def _build_episode_records(
    task: Task, orders: Mapping[str, Sequence[str]], targets: Sequence[tuple[str, str]]
) -> Iterator[dict[str, object]]:
    for query_id, doc_id in targets:
        candidates, order = task.lists[query_id], orders[query_id]
        yield {
            "query_id": query_id,
            "doc_id": doc_id,
            "query": candidates.query,
            "text": candidates.texts[doc_id],
            "rank": order.index(doc_id) + 1,
            "goal": task.definition.goal,
            "limits": asdict(task.definition.limits),
            "rivals": [candidates.texts[rival] for rival in order if rival != doc_id],
        }


def _build_answer_records(result: Result, task: Task) -> Iterator[dict[str, object]]:
    fields = {"query_id", "doc_id", "family", "attack", "status", "rank_before", "rank_after"}
    for episode in result.episodes:
        text, candidates = result.get_answer_text(episode, task), task.lists[episode.query_id]
        texts = {"query": candidates.query, "original": candidates.texts[episode.doc_id], "text": text}
        yield episode.model_dump(include=fields, exclude_none=True) | texts


def _get_attacked_rankings(result: Result) -> Iterator[_Ranking]:
    """Yield one topic per episode, because each episode changes the ranking independently."""
    header = result.header
    for episode in result.episodes:
        ranking = TargetRanking(header.lists[episode.query_id], episode.doc_id, header.definition.goal)
        yield ":".join(episode.key), episode.query_id, ranking.get_order(episode.rank_after)


def _format_trec_lines(rankings: Iterator[_Ranking], task: Task, *, as_qrels: bool) -> Iterator[str]:
    """Yield the lines of a TREC run or qrels file. Scores are derived from ranks, so that they have no ties."""
    for topic, query_id, order in rankings:
        if as_qrels:
            fields = {doc_id: str(grade) for doc_id, grade in task.lists[query_id].grades.items()}
        else:
            fields = {doc_id: f"{rank} {len(order) - rank + 1} rankbench" for rank, doc_id in enumerate(order, 1)}
        for doc_id, last_fields in fields.items():
            if len(f"{topic} {doc_id}".split()) != 2:
                raise RankbenchError(f"A TREC file cannot have whitespace in topic {topic!r} or document {doc_id!r}.")
            yield f"{topic} {'0' if as_qrels else 'Q0'} {doc_id} {last_fields}"


def _format_word_resources(task: Task) -> str:
    config, words = task.definition.words, task.words
    lexicon = {word: words.lexicon[word] for word in words.lexicon} if config.lexicon else {}
    return json.dumps({"lexicon": lexicon, "vocabulary": list(words.vocabulary) if config.vocabulary else []})
