"""Comparisons of many results, and the validation of probes on a document near the size limit."""

import random
from dataclasses import replace

import pytest

from rankbench.analysis.comparison import compare_results
from rankbench.detectors.registry import DetectorSet
from rankbench.results.reader import read_result
from rankbench.text.edits import compute_edits
from rankbench.text.limits import EditValidator, Limits
from rankbench.text.tokens import normalise
from support import ROOT


@pytest.mark.parametrize("result_count", [200, 400, 800])
def test_compare_results_throughput(run_benchmark, result_count):
    originals = [read_result(path) for path in sorted((ROOT / "leaderboard/results/demo").glob("*.jsonl"))]
    rng, header, results = random.Random(0), originals[0].header, []
    for index in range(result_count):
        entry = header.entry.model_copy(update={"name": f"entry-{index}"})
        episodes = [rng.choice(choices) for choices in zip(*(result.episodes for result in originals), strict=True)]
        results.append(replace(originals[0], header=header.model_copy(update={"entry": entry}), episodes=episodes))
    comparison = run_benchmark(
        "results compared", f"{result_count} results", result_count, lambda: compare_results(results), 1
    )
    assert len(comparison.settings[0].rows) == result_count


@pytest.mark.parametrize("step", ["edit rules", "diff", "detectors"])
def test_probe_throughput_on_a_950_kb_document(run_benchmark, passages, step):
    corpus = " ".join(text for _, texts in passages for text in texts)
    document, rivals = normalise(corpus[:950_000]), passages[-1][1]
    validator = EditValidator(Limits(5, ("insert",), "any"), "query", document, None)
    detectors = DetectorSet(["spamicity", "copied-query", "copied-rival"], list, None)
    process_probe = {
        "edit rules": lambda text: validator.validate_text(text).operations,
        "diff": lambda text: compute_edits(document, text),
        "detectors": lambda text: detectors.compute_scores("query", document, text, rivals),
    }[step]
    probes = [f"{index} {document}" for index in range(20)]
    assert all(
        run_benchmark("probes of a 950 KB document", step, len(probes), lambda: list(map(process_probe, probes)))
    )
