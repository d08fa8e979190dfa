"""Dynamic batching. The device list "cpu,cpu" runs the GPU code path on the CPU."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from rankbench import RankbenchError, evaluate, verify
from rankbench.inference import language_model
from rankbench.inference.batching import DynamicBatcher
from rankbench.inference.encoding import EncodedSequence
from rankbench.inference.language_model import LanguageModel
from rankbench.inference.sentence_encoder import SentenceEncoder
from rankbench.rankers.cross_encoder import CrossEncoder
from support import EDGE_CASE_TEXTS, generate_passage, save_tiny_model, wait_until

TEXTS = [generate_passage(random.Random(seed)) for seed in range(20)] + EDGE_CASE_TEXTS
DEVICES = ["cpu,cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]


def create_inputs(*numbers):
    return [EncodedSequence([number] * (1 + number % 5), []) for number in numbers]


def get_first_ids(batch):
    return [sequence.ids[0] for sequence in batch]


def test_dynamic_batcher_with_busy_replicas_merges_pending_requests():
    batches, release = [], threading.Event()

    def forward(batch):
        batches.append(len(batch))
        release.wait(20)
        return get_first_ids(batch)

    batcher = DynamicBatcher([forward, forward], 1000)
    with ThreadPoolExecutor(12) as pool:
        futures = []
        for index in range(12):
            futures.append(pool.submit(batcher, create_inputs(index, index + 100)))
            wait_until(lambda: len(batches) + len(batcher._pending_requests) == len(futures))
        release.set()
    assert [future.result() for future in futures] == [[index, index + 100] for index in range(12)]
    assert batches == [2, 2, 20]


def test_dynamic_batcher_with_many_threads_returns_each_request_its_outputs():
    batcher = DynamicBatcher([get_first_ids] * 3, 16)
    requests = [list(range(index, index + index % 7)) for index in range(2000)]
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(lambda numbers: batcher(create_inputs(*numbers)), requests)) == requests


def test_dynamic_batcher_after_out_of_memory_keeps_the_smaller_batch_size():
    failures, capacity = [], 20

    def forward(batch):
        if sum(len(sequence.ids) for sequence in batch) > capacity:
            failures.append(batch)
            raise torch.OutOfMemoryError
        return get_first_ids(batch)

    batcher = DynamicBatcher([forward], 1000)
    assert batcher(create_inputs(*range(50))) == list(range(50))
    assert failures
    failures.clear()
    assert (batcher(create_inputs(*range(50))), failures) == (list(range(50)), [])
    capacity = 0
    with pytest.raises(RankbenchError, match="even one text"):
        batcher(create_inputs(1))
    capacity = 20
    assert batcher(create_inputs(1)) == [1]


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_models_with_dynamic_batching_match_the_cpu_path(models, tmp_path, device):
    gpt2 = save_tiny_model(tmp_path, "GPT2", "LMHeadModel")
    for compute in (
        lambda device: CrossEncoder(models / "victim", device).score("big cat", TEXTS),
        lambda device: SentenceEncoder(models / "encoder", device).embed(TEXTS),
        lambda device: torch.tensor(LanguageModel(gpt2, device).perplexities(TEXTS)).log().numpy(),
    ):
        assert compute(device) == pytest.approx(compute("cpu"), abs=1e-4)


def test_packed_gpt2_perplexities_match_transformers(tmp_path, monkeypatch):
    directory = save_tiny_model(tmp_path, "GPT2", "LMHeadModel")
    monkeypatch.setattr("rankbench.inference.gpt2._VOCABULARY_BLOCK_SIZE", 16)
    packed = LanguageModel(directory).perplexities(TEXTS)
    monkeypatch.setattr(language_model, "is_plain_gpt2", lambda _: False)
    assert packed == pytest.approx(LanguageModel(directory).perplexities(TEXTS), rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_evaluate_with_dynamic_batching_verifies_on_the_cpu(task, device):
    result = evaluate("hotflip", task, device=device, workers=4)
    assert (result.summary.statuses, result.header.device) == ({"ok": 6}, device)
    assert verify(result, device="cpu").problems == []
