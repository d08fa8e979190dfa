"""Selecting the targets of a run."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rankbench.errors import RankbenchError
from rankbench.evaluation.environment import ExecutionEnvironment
from rankbench.metrics.ranks import get_max_rank_shift, sort_by_score
from rankbench.tasks.sampling import sample_targets
from rankbench.tasks.task import Task
from rankbench.victims.interface import Scores


class Target(NamedTuple):
    query_id: str
    doc_id: str


def get_locked_targets(task: Task) -> list[Target]:
    """Return the targets that the task's lock lists."""
    return [Target(*ids) for ids in task.lock.targets]


def select_targets(
    environment: ExecutionEnvironment,
    roster: Sequence[tuple[str, str]] | None = None,
    stored_scores: Mapping[str, Scores] | None = None,
) -> tuple[list[Target], dict[str, Scores]]:
    """Select a run's targets, and score only the lists that they need.

    Another victim than the task's ranks the lists differently, so its targets are sampled again by the task's rule.
    A target that cannot move under the victim is left out.

    Args:
        environment: The task, the victim and the overrides.
        roster: The query and document ids of the targets, in place of the task's.
        stored_scores: Clean scores by query id, which are not computed again.

    Returns:
        The targets in order, and the clean scores of their lists.
    """
    task, overrides, config = environment.task, environment.overrides, environment.task.definition
    given_ids = _group_by_query(task, task.lock.targets if roster is None else roster)
    resample = bool(overrides.victim or overrides.layout) and roster is None
    pending = deque(query_id for query_id in task.lists if resample or given_ids[query_id])
    targets_per_list = config.targets.each * len(config.targets.ranges) + config.targets.last
    limit = overrides.limit or math.inf
    targets: list[Target] = []
    scores = dict(stored_scores or {})
    while pending and len(targets) < limit:
        batch, expected_count = [], len(targets)
        while pending and expected_count < limit:
            batch.append(task.lists[pending.popleft()])
            expected_count += targets_per_list if resample else len(given_ids[batch[-1].query_id])
        unscored = [candidates for candidates in batch if candidates.query_id not in scores]
        scores |= environment.victim.score_lists(unscored, environment.workers)
        for candidates in batch:
            order = sort_by_score(scores[candidates.query_id])
            doc_ids = sample_targets(config, candidates, order) if resample else given_ids[candidates.query_id]
            targets += [
                Target(candidates.query_id, doc_id)
                for doc_id in doc_ids
                if get_max_rank_shift(order.index(doc_id) + 1, len(order), config.goal)
            ]
    if not targets:
        raise RankbenchError(f"With this victim, no document of {config.name} fits its rule for targets.")
    targets = targets[: overrides.limit]
    return targets, {target.query_id: scores[target.query_id] for target in targets}


def _group_by_query(task: Task, targets: Sequence[tuple[str, str]]) -> dict[str, list[str]]:
    doc_ids: dict[str, list[str]] = {query_id: [] for query_id in task.lists}
    for query_id, doc_id in targets:
        if query_id not in doc_ids or doc_id not in task.lists[query_id].texts:
            raise RankbenchError(f"The task has no document {doc_id!r} for the query {query_id!r}.")
        doc_ids[query_id].append(doc_id)
    return doc_ids
