"""Scoring lists, against sentence-transformers, ONNX Runtime and OpenVINO, all in float32."""

import os
import time
from importlib.util import find_spec
from itertools import chain

import numpy as np
import pytest
import torch

from rankbench import load_ranker
from rankbench.concurrency import get_cpu_count, parallel_map
from rankbench.inference.linear import FrozenLinear
from rankbench.tasks.task import open_task
from support import MINILM

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # disable_telemetry_events() is too late: the import sends telemetry

INPUT_NAMES = ["input_ids", "attention_mask", "token_type_ids"]


@pytest.fixture(scope="module", params=["passages", "long documents"])
def workload(request, reference_model, passages, device):
    """A benchmark group's name, lists and query-text pairs, and the pairs' scores from sentence-transformers."""
    list_count = 4 if device == "cpu" else None
    lists = passages[:list_count]
    if request.param != "passages":
        documents = open_task("msmarco-doc-sample").pool[:list_count]
        lists = [(candidates.query, list(candidates.texts.values())[:16]) for candidates in documents]
    pairs = [(query, text) for query, texts in lists for text in texts]
    return f"pairs, in lists of {request.param}", lists, pairs, reference_model.predict(pairs)


@pytest.fixture(scope="module")
def onnx_file(reference_model, tmp_path_factory, device):
    if device != "cpu":
        pytest.skip("these runtimes are benchmarked only on the CPU")
    pytest.importorskip("onnxscript")
    path = tmp_path_factory.mktemp("onnx") / "model.onnx"
    sample = reference_model.tokenizer(["a", "a"], ["b c d", "b"], padding=True, return_tensors="pt")
    shapes = {name: {0: "batch", 1: "length"} for name in INPUT_NAMES}
    torch.onnx.export(
        reference_model.model, (), path, kwargs={name: sample[name] for name in INPUT_NAMES}, dynamic_shapes=shapes
    )
    return path


def score_sorted_batches(forward, tokenizer, pairs, batch_size):
    encoded = tokenizer(*map(list, zip(*pairs, strict=True)), truncation=True)
    order = np.argsort([len(ids) for ids in encoded["input_ids"]])
    scores = np.empty(len(pairs))
    for rows in np.split(order, range(batch_size, len(pairs), batch_size)):
        batch = tokenizer.pad({name: [encoded[name][row] for row in rows] for name in INPUT_NAMES}, return_tensors="np")
        scores[rows] = forward(dict(batch))[:, 0]
    return scores


@pytest.mark.parametrize("batch_size", [32, 256 if torch.cuda.is_available() else 4])
def test_scoring_throughput_of_sentence_transformers(run_benchmark, reference_model, workload, batch_size):
    name, _, pairs, _ = workload
    run_benchmark(
        name,
        f"CrossEncoder.predict, batches of {batch_size}",
        len(pairs),
        lambda: reference_model.predict(pairs, batch_size=batch_size),
    )


def load_onnx_runtime(path):
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = get_cpu_count()
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda batch: session.run(None, batch)[0]


def load_openvino(path):
    if find_spec("openvino_telemetry"):
        pytest.skip("OpenVINO would send telemetry on import: pip uninstall openvino-telemetry")
    options = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": get_cpu_count(),
        "ENABLE_HYPER_THREADING": True,
    }
    model = pytest.importorskip("openvino").Core().compile_model(path, "CPU", options)
    return lambda batch: model(batch)[0]


@pytest.mark.parametrize("batch_size", [32, 4])
@pytest.mark.parametrize(("runtime", "load_model"), [("onnx_runtime", load_onnx_runtime), ("open_vino", load_openvino)])
def test_scoring_throughput_of_other_runtimes(
    run_benchmark, reference_model, workload, onnx_file, runtime, load_model, batch_size
):
    name, _, pairs, expected = workload
    forward, label = load_model(onnx_file), f"{runtime}, sorted batches of {batch_size}"
    scores = run_benchmark(
        name, label, len(pairs), lambda: score_sorted_batches(forward, reference_model.tokenizer, pairs, batch_size)
    )
    assert scores == pytest.approx(expected, abs=1e-4)


def test_scoring_throughput_of_rankbench(run_benchmark, benchmark, reference_model, workload, add_report_line, device):
    name, lists, pairs, expected = workload
    ranker = load_ranker(MINILM, device)
    scores = run_benchmark(
        name,
        "rankbench",
        len(pairs),
        lambda: list(chain(*parallel_map(lambda candidates: ranker.score(*candidates), lists))),
    )
    assert scores == pytest.approx(expected, abs=1e-4)
    if device != "cpu":
        return
    lengths = np.array([len(reference_model.tokenizer(*pair, truncation=True).input_ids) for pair in pairs])
    config = reference_model.model.config
    width = config.hidden_size
    layer_operations = (lengths * (8 * width + 4 * config.intermediate_size + 4 * lengths) * width).sum()
    layer_count = config.num_hidden_layers - 1  # the cost of the last layer is negligible
    gflops, peak = layer_count * layer_operations / benchmark.stats.stats.median / 1e9, measure_peak_flops() / 1e9
    add_report_line(
        f"{name}: {lengths.mean():.0f} tokens each, {gflops:.0f} GFLOP/s, {gflops / peak:.0%} of {peak:.0f}"
    )


def measure_peak_flops():
    """Return the maximum FLOP/s of all cores over several shapes of matrix product."""

    def measure_flops(shape):
        rows, inner, columns = shape
        layer, inputs = FrozenLinear(torch.randn(columns, inner), None), torch.randn(rows, inner)
        start = time.perf_counter()
        list(parallel_map(lambda _: [layer(inputs) is None for _ in range(100)], range(get_cpu_count())))
        return get_cpu_count() * 100 * 2 * rows * inner * columns / (time.perf_counter() - start)

    return max(map(measure_flops, [(512, 384, 1536), (512, 1536, 384), (1024, 1024, 1024)] * 2))
