import numpy as np
import pytest

from rankbench.resources.vectors import WordVectors


@pytest.mark.slow
def test_synonyms_returns_nearest_words_above_min_cosine():
    matrix = np.random.RandomState(0).normal(size=(700, 8)).astype("float32")
    unit_vectors = matrix / np.linalg.norm(matrix.astype(float), axis=1, keepdims=True)
    synonyms = WordVectors(list(map(str, range(700))), matrix).synonyms(50, 0.5)
    for row, cosines in enumerate(unit_vectors @ unit_vectors.T):
        assert synonyms[str(row)] == [str(index) for index in np.argsort(-cosines)[1:51] if cosines[index] >= 0.5]
    assert {len(neighbors) == 50 for neighbors in synonyms.values()} == {True, False}
