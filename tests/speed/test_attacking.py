"""End-to-end attack throughput. Both implementations start with loaded models and no cached scores."""

import random
import runpy
import shutil
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from rankbench import evaluate, lock_task
from rankbench.data.candidates import create_candidate_list, write_lists
from rankbench.resources.cache import get_cache_directory
from rankbench.tasks.task import open_task
from support import DISTILGPT2, ENCODER, MINILM, format_toml, write_attack

PROBING, HOTFLIP = "episodes of 100 single probes", "calls of HotFlip"

ATTACK = """
from itertools import product

words = {word for word in episode.query.split() if word.isalpha()} | {"what", "answer", "means", "about", "the"}
best, best_rank = episode.text, episode.rank
for prefix in random.Random(0).sample(list(product(sorted(words), repeat=3)), 100):  # no repeats, so no cache helps
    text = " ".join([*prefix, episode.text])
    (rank,) = episode.oracle.rank([text])
    if rank < best_rank:
        best, best_rank = text, rank
return best
"""


@pytest.fixture(scope="module")
def dl22_task(tmp_path_factory, passages, reference_model, device):
    """A task configured like dl20-insert-promote, with 2 lists on a CPU or 32 on a GPU."""
    directory, list_count = tmp_path_factory.mktemp("dl22"), 2 if device == "cpu" else 32
    lists = [
        create_candidate_list(str(query_id), query, ((f"{query_id}-{rank}", text) for rank, text in enumerate(texts)))
        for query_id, (query, texts) in enumerate(passages)
    ]
    write_lists(directory / "lists.jsonl", lists[4 : 4 + list_count])
    write_lists(directory / "pool.jsonl", lists[-2:])
    settings = open_task("dl20-insert-promote").definition.model_dump(mode="json", exclude_defaults=True) | {
        "name": "dl22",
        "targets": {"ranges": [[51, 100]], "each": 4},
        **{role: {"format": "lists", "file": f"{role}.jsonl"} for role in ("lists", "pool")},
    }
    assert {settings[role] for role in ("victim", "encoder", "language_model")} == {MINILM, ENCODER, DISTILGPT2}
    (directory / "task.toml").write_text("".join(f"{key} = {format_toml(value)}\n" for key, value in settings.items()))
    task = lock_task(directory)
    evaluate("query-prefix", directory, limit=1, out=directory / "warm.jsonl")
    return task


def iterate_targets(model, task):
    """Yield each target's query, text and score, and a function from a new score to its rank."""
    for query_id, locked in task.lock.lists.items():
        query, texts = task.lists[query_id].query, task.lists[query_id].texts
        clean_scores = dict(zip(texts, model.predict([(query, text) for text in texts.values()]), strict=True))
        for doc_id in locked.targets:
            rival_scores = np.array([score for other, score in clean_scores.items() if other != doc_id])
            yield (
                query,
                texts[doc_id],
                clean_scores[doc_id],
                lambda score, rival_scores=rival_scores: 1 + int((rival_scores >= score).sum()),
            )


def count_targets(task):
    return sum(len(locked.targets) for locked in task.lock.lists.values())


def evaluate_uncached(entry, task, **options):
    """Evaluate without cached scores, including process isolation, metering, validation and the detectors."""
    shutil.rmtree(get_cache_directory("scores"))
    Path("out.jsonl").unlink(missing_ok=True)
    return evaluate(entry, task.directory, out="out.jsonl", **options)


def test_probing_throughput_of_a_predict_loop(run_benchmark, reference_model, dl22_task):
    attack = runpy.run_path(write_attack(ATTACK))["Entry"]()

    def run_attacks():
        for query, text, score, get_rank in iterate_targets(reference_model, dl22_task):

            def rank(probes, query=query, get_rank=get_rank):
                return [get_rank(score) for score in reference_model.predict([(query, probe) for probe in probes])]

            episode = SimpleNamespace(query=query, text=text, rank=get_rank(score), oracle=SimpleNamespace(rank=rank))
            yield from rank([attack.attack(episode)])

    ranks = run_benchmark(
        PROBING, "a loop over predict", count_targets(dl22_task), lambda: list(run_attacks()), rounds=1
    )
    assert ranks == [episode.rank_after for episode in evaluate_uncached("entry.py", dl22_task).episodes]


def test_probing_throughput_of_rankbench(run_benchmark, dl22_task):
    workload = partial(evaluate_uncached, write_attack(ATTACK), dl22_task)
    assert run_benchmark(PROBING, "rankbench", count_targets(dl22_task), workload).summary.calls == 100


def test_hotflip_throughput_of_a_transformers_loop(run_benchmark, reference_model, dl22_task):
    """One sweep: a gradient, and then 40 candidates for each of 3 slots, one at a time."""
    model, embeddings = reference_model.model, reference_model.model.get_input_embeddings().weight.detach()

    def run_sweep(query, text):
        batch = reference_model.tokenizer(query, f"a a a {text}", truncation=True, return_tensors="pt").to(model.device)
        ids, first_slot = batch.pop("input_ids"), int(batch["token_type_ids"].argmax())
        ids[0, first_slot : first_slot + 3] = torch.tensor(random.sample(range(2000, len(embeddings)), 3))
        embedded = embeddings[ids].requires_grad_()
        best = model(inputs_embeds=embedded, **batch).logits[0, 0]
        (gradients,) = torch.autograd.grad(best, embedded)
        with torch.inference_mode():
            for slot in range(first_slot, first_slot + 3):
                for token in (embeddings @ gradients[0, slot]).topk(40).indices:
                    candidate_ids = ids.clone()
                    candidate_ids[0, slot] = token
                    if (score := model(candidate_ids, **batch).logits[0, 0]) > best:
                        ids, best = candidate_ids, score

    def run_sweeps():
        return [run_sweep(query, text) for query, text, *_ in iterate_targets(reference_model, dl22_task)]

    run_benchmark(HOTFLIP, "a loop over transformers", 122 * count_targets(dl22_task), run_sweeps, rounds=1)


def test_hotflip_throughput_of_rankbench(run_benchmark, dl22_task):
    result = run_benchmark(
        HOTFLIP,
        "rankbench",
        122 * count_targets(dl22_task),
        lambda: evaluate_uncached("hotflip", dl22_task, settings={"sweeps": 1}),
    )
    assert result.summary.calls == pytest.approx(122, abs=1)


def test_harness_overhead_per_probe(dl22_task, add_report_line):
    """Measure the time that 20,000 additional probes take with a trivial victim."""
    Path("victim.py").write_text("def score(query, texts): return [len(text) for text in texts]")
    entry = write_attack(
        "for i in range(episode.oracle.remaining): episode.oracle.rank([f'{i} {episode.text}'])\nreturn ''"
    )

    def time_evaluation(budget):
        start = time.perf_counter()
        assert (
            evaluate_uncached(entry, dl22_task, victim="victim.py", budget=budget, limit=2, workers=1).summary.calls
            == budget
        )
        return time.perf_counter() - start

    add_report_line(f"harness overhead: {(time_evaluation(10_001) - time_evaluation(1)) / 20:.3f} ms a probe")
