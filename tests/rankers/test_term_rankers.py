import math

import bm25s
import numpy as np
import pytest
import Stemmer
import torch

import rankbench
from rankbench.data.wikiqa import read_wikiqa
from rankbench.rankers.bm25 import Bm25
from rankbench.rankers.term_models import _convolve_and_pool
from rankbench.rankers.term_ranker import TermRanker
from rankbench.reproductions.victim_training import evaluate_ranker
from rankbench.resources.vectors import read_vectors
from support import EDGE_CASE_TEXTS, ROOT, fetch_mirrored, require_data

ARCHITECTURES = ["knrm", "drmm", "duet"]
QUERY, TEXT = ["cat", "zebra", "river"], ["the", "zebra", "and", "cat", "yak", "cat"]


@pytest.fixture
def cosine(task):
    vectors = read_vectors(task / "vectors.txt.gz")

    def compute_cosine(term, other):
        if term == other or term not in vectors or other not in vectors:
            return float(term == other)
        return float(vectors[term] @ vectors[other] / np.linalg.norm(vectors[term]) / np.linalg.norm(vectors[other]))

    return compute_cosine


def test_knrm_features_match_the_formula(task, cosine):
    ranker = TermRanker("knrm", "vectors.txt.gz", task)
    kernels = [(1.0, 0.001)] + [(mean / 10, 0.1) for mean in range(9, -10, -2)]

    def compute_soft_count(query_term, mean, width):
        return sum(math.exp(-((cosine(query_term, term) - mean) ** 2) / (2 * width**2)) for term in TEXT)

    expected = [
        0.01 * sum(math.log(max(compute_soft_count(query_term, *kernel), 1e-10)) for query_term in QUERY)
        for kernel in kernels
    ]
    actual = ranker.model.compute_features(ranker.encode(" ".join(QUERY), [" ".join(TEXT), "a " * 9]))[0]
    assert actual.tolist() == pytest.approx(expected, abs=1e-5)


def test_drmm_histograms_match_numpy(task, cosine):
    ranker = TermRanker("drmm", "vectors.txt.gz", task)
    actual = ranker.model.compute_histograms(ranker.encode(" ".join(QUERY), [" ".join(TEXT), "a " * 9]))[0]
    for query_term, row in zip(QUERY, actual, strict=True):
        counts, _ = np.histogram(
            [cosine(query_term, term) for term in TEXT if term != query_term], bins=29, range=(-1, 1)
        )
        assert row.tolist() == pytest.approx(np.log1p([*counts, TEXT.count(query_term)]))


def test_duet_convolution_matches_torch(task):
    ranker = TermRanker("duet", "vectors.txt.gz", task)
    terms, layer = ranker.encode("cat", [" ".join(TEXT)]), ranker.model.text_windows
    kernel = layer.weight.view(len(layer.weight), 3, -1).transpose(1, 2)
    expected = torch.conv1d(terms.vectors[terms.texts].transpose(1, 2), kernel, layer.bias, padding=1).relu().amax(2)
    assert torch.allclose(_convolve_and_pool(layer, terms.vectors, terms.texts), expected, atol=1e-6)
    assert ranker.window("cat", "dog, " * 300) == len("dog, " * 200) - 2


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_term_ranker_score_is_independent_of_batch_and_saving(task, tmp_path, architecture):
    ranker = TermRanker(architecture, str(task / "vectors.txt.gz"))
    ranker.save(tmp_path / "weights.safetensors")
    single_scores = [
        rankbench.load_ranker("weights.safetensors").score("big cat", [text])[0] for text in EDGE_CASE_TEXTS
    ]
    assert ranker.score("big cat", EDGE_CASE_TEXTS) == pytest.approx(single_scores, abs=1e-5)
    assert math.isfinite(ranker.score("?", ["cat"])[0])


def test_bm25_matches_bm25s():
    texts = ["The cats sleep near rivers", "dogs and cats and cats", "running water runs", "an old house"]
    options = {"stopwords": "en", "stemmer": Stemmer.Stemmer("porter"), "return_ids": False, "show_progress": False}
    index = bm25s.BM25(k1=0.9, b=0.4)
    index.index(bm25s.tokenize(texts, **options), show_progress=False)
    expected = index.get_scores(bm25s.tokenize("the running cat", **options)[0])
    assert Bm25(texts).score("the running cat", texts) == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_built_in_term_rankers_outperform_bm25_on_wikiqa(architecture):
    test_set = read_wikiqa(fetch_mirrored("WikiQA-test.tsv"))
    victim = rankbench.load_ranker(str(ROOT / f"tasks/wikiqa-demote-{architecture}/{architecture}.safetensors"))
    assert len(test_set) == 243
    bm25 = Bm25({text for candidates in test_set for text in candidates.texts.values()})
    assert evaluate_ranker(victim, test_set)[0] > evaluate_ranker(bm25, test_set)[0]


@pytest.mark.slow
def test_train_drmm_outperforms_random_ranking():
    require_data()
    training = rankbench.train("drmm", epochs=1)
    assert training.quality["lists of 50"]["drmm"][0] > 0.5  # by chance, MAP on lists of 50 is about 0.1
    assert training.path.stat().st_size < 10_000
    with pytest.raises(rankbench.RankbenchError, match="new file"):
        rankbench.train("drmm")
