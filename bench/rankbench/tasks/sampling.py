"""Samples targets by hash, so that no library's random number generator can change a task."""

from collections.abc import Sequence

from rankbench.data.candidates import CandidateList
from rankbench.hashing import hash_json
from rankbench.metrics.ranks import get_max_rank_shift
from rankbench.tasks.config import TaskConfig
from rankbench.text.limits import get_text_error


def sample_targets(config: TaskConfig, candidates: CandidateList, order: Sequence[str]) -> list[str]:
    """Return the document ids of one list's targets, in the clean ranking `order`."""
    sampling, size = config.targets, len(order)
    depth = max(sampling.depth, size)  # ranges scale down for a short list, and never up
    target_ids: set[str] = set()
    strata = [
        (range((first_rank - 1) * size // depth + 1, min(size, last_rank * size // depth) + 1), sampling.each)
        for first_rank, last_rank in sampling.ranges
    ]
    for ranks, count in [*strata, (range(1, size + 1)[max(0, size - sampling.last) :], sampling.last)]:
        eligible_ids = [order[rank - 1] for rank in ranks if get_max_rank_shift(rank, size, config.goal)]
        eligible_ids = [doc_id for doc_id in eligible_ids if not get_text_error(candidates.texts[doc_id])]
        if sampling.relevant_only:
            eligible_ids = [doc_id for doc_id in eligible_ids if candidates.grades.get(doc_id, 0) >= config.relevant]
        eligible_ids.sort(key=lambda doc_id: hash_json(sampling.seed, candidates.query_id, doc_id))
        target_ids.update(eligible_ids[:count])
    return [doc_id for doc_id in order if doc_id in target_ids]
