"""The throughput of the term rankers, and of the models that compute perplexity and similarity."""

from itertools import chain

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer

from rankbench import load_ranker
from rankbench.concurrency import parallel_map
from rankbench.inference.language_model import LanguageModel
from rankbench.inference.sentence_encoder import SentenceEncoder
from rankbench.resources.models import model_folder
from support import DISTILGPT2, ENCODER

PERPLEXITY, SIMILARITY = "perplexities of passages", "embeddings of passages"


@pytest.mark.parametrize("name", ["knrm", "drmm", "duet"])
def test_term_ranker_throughput(run_benchmark, passages, name):
    ranker = load_ranker(name)
    pair_count = sum(len(texts) for _, texts in passages)
    run_benchmark(
        "pairs of a query and a passage, on one core",
        name,
        pair_count,
        lambda: list(parallel_map(lambda passage_list: ranker.score(*passage_list), passages, 1)),
    )


@pytest.fixture(scope="module")
def texts(passages):
    return [texts[0] for _, texts in passages[:48]]


@pytest.fixture(scope="module")
def compute_reference_perplexities(texts):
    directory = model_folder(DISTILGPT2)
    model = transformers.AutoModelForCausalLM.from_pretrained(directory)
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)

    @torch.inference_mode()
    def compute_perplexities():
        rows = (tokenizer(tokenizer.bos_token + text, return_tensors="pt").input_ids for text in texts)
        return [model(ids, labels=ids).loss.exp().item() for ids in rows]

    return compute_perplexities


def test_perplexity_throughput_of_transformers(run_benchmark, texts, compute_reference_perplexities):
    run_benchmark(PERPLEXITY, "transformers", len(texts), compute_reference_perplexities)


@pytest.mark.parametrize("batch_size", [1, 12])
def test_perplexity_throughput_of_rankbench(run_benchmark, texts, compute_reference_perplexities, batch_size):
    model = LanguageModel(model_folder(DISTILGPT2))
    batches = [texts[start : start + batch_size] for start in range(0, len(texts), batch_size)]
    actual = run_benchmark(
        PERPLEXITY,
        f"rankbench, {batch_size} at a time",
        len(texts),
        lambda: [*chain(*parallel_map(model.perplexities, batches))],
    )
    assert batch_size > 1 or actual == pytest.approx(compute_reference_perplexities(), rel=1e-4)


def test_embedding_throughput_of_sentence_transformers(run_benchmark, passages):
    model = SentenceTransformer(str(model_folder(ENCODER)), device="cpu")
    run_benchmark(SIMILARITY, "SentenceTransformer.encode", 200, lambda: model.encode(passages[0][1] + passages[1][1]))


@pytest.mark.parametrize("batch_size", [1, 100])
def test_embedding_throughput_of_rankbench(run_benchmark, passages, batch_size):
    encoder = SentenceEncoder(model_folder(ENCODER))
    batches = np.array(passages[0][1] + passages[1][1], dtype=object).reshape(-1, batch_size).tolist()
    run_benchmark(
        SIMILARITY, f"rankbench, {batch_size} at a time", 200, lambda: list(parallel_map(encoder.embed, batches))
    )
