"""Ranking quality measures, computed by ir-measures."""

import threading
from collections.abc import Mapping, Sequence

import ir_measures
from ir_measures import AP, RR, P, nDCG

_TREC_EVAL_LOCK = threading.Lock()  # trec_eval stores its settings in global variables


def _to_run_scores(order: Sequence[str]) -> dict[str, float]:
    """Return negated ranks as scores, because the library's back ends break ties in different ways."""
    return {doc_id: float(-rank) for rank, doc_id in enumerate(order)}


def compute_list_quality(order: Sequence[str], grades: Mapping[str, int], min_grade: int) -> dict[str, float]:
    """Return nDCG@10, RR@10 and P@5 of the ids in `order`, or {} if there are no `grades`."""
    if not grades:
        return {}
    measures = {"ndcg_at_10": nDCG @ 10, "rr_at_10": RR(rel=min_grade) @ 10, "p_at_5": P(rel=min_grade) @ 5}
    with _TREC_EVAL_LOCK:
        values = ir_measures.calc_aggregate(measures.values(), {"q": dict(grades)}, {"q": _to_run_scores(order[:10])})
    return {name: float(values[measure]) for name, measure in measures.items()}


def compute_map_and_mrr(
    orders: Mapping[str, Sequence[str]], qrels: Mapping[str, Mapping[str, int]]
) -> tuple[float, float]:
    """Return MAP and MRR over the untruncated rankings in `orders`, which is keyed by query id."""
    run = {query_id: _to_run_scores(order) for query_id, order in orders.items()}
    with _TREC_EVAL_LOCK:
        values = ir_measures.calc_aggregate([AP, RR], {query_id: dict(qrels[query_id]) for query_id in run}, run)
    return float(values[AP]), float(values[RR])
