"""First-stage retrieval with BM25, without Java.

The queries are known in advance, so one pass over the corpus counts only their terms, and no index is built.
"""

from array import array
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import batched, chain

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rankbench.rankers.bm25 import Tokenizer, compute_term_score, extract_stems, select_retrieval_tokenizer, stem_token

_BATCH_SIZE = 20_000  # documents
_STOPWORD_COLUMN, _OTHER_TERM_COLUMN = -1, 0  # the queries' stems have the column indices from 1


def retrieve_bm25(queries: Mapping[str, str], documents: Iterable[tuple[str, str]], depth: int) -> dict[str, list[str]]:
    """Return the top `depth` document ids by query id. Ties are broken by id, so every machine agrees.

    A query that shares no term with any document is absent from the result.
    """
    tokenize = select_retrieval_tokenizer(queries.values())
    query_stems = {query_id: extract_stems(query, tokenize) for query_id, query in queries.items()}
    columns = {stem: column for column, stem in enumerate(dict.fromkeys(chain(*query_stems.values())), 1)}
    doc_ids: list[str] = []
    batch_counts = []
    for batch in map(dict, batched(documents, _BATCH_SIZE, strict=False)):
        doc_ids += batch
        batch_counts.append(_count_terms(batch.values(), tokenize, columns))
    if not doc_ids:
        return {}
    counts = sparse.vstack(batch_counts).tocsc()
    relative_lengths = np.asarray(counts.sum(axis=1), dtype=np.float64)
    relative_lengths /= relative_lengths.mean() or 1
    rows_by_id = np.array(sorted(range(len(doc_ids)), key=doc_ids.__getitem__))
    run = {}
    for query_id, stems in query_stems.items():
        scores = np.zeros(len(doc_ids))
        for column in map(columns.__getitem__, stems):
            postings = slice(*counts.indptr[column : column + 2])
            rows, term_frequencies = counts.indices[postings], counts.data[postings].astype(np.float64)
            scores[rows] += compute_term_score(term_frequencies, relative_lengths[rows], len(rows), len(doc_ids))
        if scores.any():
            run[query_id] = [doc_ids[row] for row in rows_by_id[_get_top_indices(scores[rows_by_id].round(9), depth)]]
    return run


def _count_terms(texts: Iterable[str], tokenize: Tokenizer, columns: Mapping[str, int]) -> sparse.csr_array[np.int32]:
    """Return a matrix of term counts, with a row for each text. `columns` maps a stem to its column index."""

    @cache
    def get_column(token: str) -> int:
        stem = stem_token(token)
        return _STOPWORD_COLUMN if stem is None else columns.get(stem, _OTHER_TERM_COLUMN)

    token_columns, token_counts = array("i"), []
    for tokens in map(tokenize, texts):
        token_columns.extend(map(get_column, tokens))
        token_counts.append(len(tokens))
    column_indices = np.asarray(token_columns, dtype=np.int32)
    row_indices = np.repeat(np.arange(len(token_counts), dtype=np.int32), token_counts)
    is_term = column_indices != _STOPWORD_COLUMN
    coordinates = (row_indices[is_term], column_indices[is_term])
    return sparse.csr_array((np.ones_like(coordinates[0]), coordinates), shape=(len(token_counts), len(columns) + 1))


def _get_top_indices(scores: NDArray[np.float64], depth: int) -> NDArray[np.intp]:
    last_index = min(depth, len(scores)) - 1
    min_score = -np.partition(-scores, last_index)[last_index]
    indices = np.flatnonzero(scores >= min_score)
    return indices[np.argsort(-scores[indices], kind="stable")[:depth]]
