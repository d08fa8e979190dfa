"""The spamicity detector: the tf-idf weight of the query's terms in a text."""

import math
from collections.abc import Sequence
from functools import lru_cache
from statistics import fmean

from rankbench.api import PoolQuery
from rankbench.detectors.calibration import CALIBRATION_QUERY_COUNT
from rankbench.detectors.registry import Detector, DetectorResources
from rankbench.detectors.term_statistics import count_terms, document_counts, inverse_frequency
from rankbench.text.tokens import extract_folded_terms

DESCRIPTION = "the tf-idf weight of the query's terms in the text"

_get_list_frequencies = lru_cache(maxsize=64)(document_counts)


class Spamicity:
    """A detector whose document frequencies come from the texts of `pool`."""

    def __init__(self, pool: Sequence[PoolQuery]) -> None:
        pool = pool[:CALIBRATION_QUERY_COUNT]
        self._texts_by_query = {pool_query.query: pool_query.texts for pool_query in pool}
        texts = [text for pool_query in pool for text in pool_query.texts]
        self._document_count, self._frequencies = len(texts), document_counts(texts, extract_folded_terms)

    def __call__(self, query: str, text: str, original: str = "") -> float:
        """Return the mean weight of the distinct terms of `query` in the L2-normalized tf-idf vector of `text`.

        Passing the `original` that `text` was edited from only saves time.
        """
        # The idf excludes a pool query's own list, which would deflate its terms' weights and so the thresholds.
        excluded_texts = tuple(self._texts_by_query.get(query, ()))
        excluded_frequencies = _get_list_frequencies(excluded_texts, extract_folded_terms)
        document_count = self._document_count - len(excluded_texts)
        weights = {
            term: count * inverse_frequency(document_count, self._frequencies[term] - excluded_frequencies[term])
            for term, count in count_terms(text, original).items()
        }
        query_terms = sorted(set(extract_folded_terms(query)))
        if not query_terms or not weights:
            return 0.0
        return fmean(weights.get(term, 0.0) for term in query_terms) / math.hypot(*weights.values())


def create_detector(resources: DetectorResources) -> Detector:
    spamicity = Spamicity(resources.load_pool())
    return lambda query, original, text, rivals: spamicity(query, text, original)
