"""Benchmarks against reference implementations: `pytest tests/speed -n 0`. They report timings, and assert none.

They use the DL22 lists, on which nothing was tuned.
"""

import pytest
import torch

from rankbench.concurrency import get_cpu_count
from rankbench.data.sources import HitsSource
from rankbench.resources.models import model_folder
from support import MINILM, fetch_mirrored, require_data, require_models

_rates_by_group = {}
_report_lines = []


@pytest.fixture(scope="session", autouse=True)
def _use_all_cores():
    """Give the reference implementations all cores."""
    torch.set_num_threads(get_cpu_count())


@pytest.fixture(scope="session")
def device():
    return "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(scope="session")
def reference_model(device):
    """The CrossEncoder of sentence-transformers, with its default settings."""
    from sentence_transformers import CrossEncoder

    require_data()
    require_models(MINILM)
    model = CrossEncoder(str(model_folder(MINILM)), device=device)
    model.predict([("warm", "up")])
    return model


@pytest.fixture(scope="session")
def passages():
    lists = HitsSource(format="hits", files=["retrieve_results_dl22_top100.json"]).read(fetch_mirrored)
    return [(candidates.query, list(candidates.texts.values())) for candidates in lists]


@pytest.fixture
def run_benchmark(benchmark):
    """Return a function that times `workload`, records `unit_count` per second in `group`, and returns its result."""

    def time_workload(group, label, unit_count, workload, rounds=3):
        benchmark.group = group
        result = benchmark.pedantic(workload, rounds=rounds)
        _rates_by_group.setdefault(group, {})[label] = unit_count / benchmark.stats.stats.median
        return result

    return time_workload


@pytest.fixture
def add_report_line():
    return _report_lines.append


def pytest_terminal_summary(terminalreporter):
    for group, rates in _rates_by_group.items():
        terminalreporter.section(group)
        for label, rate in rates.items():
            terminalreporter.line(f"{label:40} {rate:10.2f} a second {rate / next(iter(rates.values())):6.2f}x")
    terminalreporter.section("other figures")
    for line in _report_lines:
        terminalreporter.line(line)
