"""`Summary.victim_warning`: the warning about a victim that ranks worse than its baseline."""

from math import sqrt

from rankbench.results.schema import Header

_NDCG_MARGIN = 0.01
_STANDARD_ERRORS = 2


def get_victim_warning(header: Header) -> str | None:
    """Return why a low gain under this victim would not show robustness, or None if nothing is wrong."""
    if (check := header.victim_check) is None:
        return None
    baseline = "its own first stage" if check.baseline == "first stage" else "BM25, a typical first stage"
    query_count, findings = len(header.lists), []
    if check.ndcg_at_10 is not None and check.baseline_ndcg_at_10 is not None:
        if check.ndcg_at_10 < check.baseline_ndcg_at_10 - _NDCG_MARGIN:
            comparison = f"{check.ndcg_at_10:.3f}, against {check.baseline_ndcg_at_10:.3f}"
            findings.append(f"ranks worse than {baseline}: nDCG@10 is {comparison}")
    elif check.rank_correlation * sqrt(sum(len(scores) - 1 for scores in header.lists.values())) < -_STANDARD_ERRORS:
        findings.append(f"seems to rank worse than {baseline}: their correlation is {check.rank_correlation:.2f}")
    if 2 * check.constant_lists > query_count:
        findings.append(f"gives constant scores in {check.constant_lists} lists")
    if not findings:
        return None
    sample_size = "1 query" if query_count == 1 else f"{query_count} queries"
    return (
        f"Warning: the victim {'; and it '.join(findings)} ({sample_size}). "
        "A low gain does not show that it is robust. Check the sign of its scores, and how it reads its input."
    )
