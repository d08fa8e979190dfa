"""Comparison of many entries, on copies of a stored result."""

from dataclasses import replace
from unittest.mock import Mock

import pytest

from rankbench.analysis import comparison
from rankbench.leaderboards.tables import _format_ties
from rankbench.results.reader import read_result
from support import ROOT


@pytest.fixture(scope="module")
def result():
    return read_result(ROOT / "tests/stored/format-1/results/attack.jsonl")


def copy_result(result, **entry_fields):
    entry = result.header.entry.model_copy(update=entry_fields)
    return replace(result, header=result.header.model_copy(update={"entry": entry}))


def test_compare_results_reads_each_results_episodes_once(result, monkeypatch):
    spy = Mock(wraps=comparison._compute_target_values)
    monkeypatch.setattr(comparison, "_compute_target_values", spy)
    rows = comparison.compare_results([copy_result(result, name=f"e{index}") for index in range(20)]).settings[0].rows
    assert spy.call_count == 20 + 1  # the first result also defines the targets
    assert rows[0].p_values == {f"e{index}": 1.0 for index in range(1, 20)}


def test_compare_results_labels_only_the_parameters_that_vary(result):
    variants = [{"a": 1, "b": 1}, {"a": 1, "b": 2}, {"a": 1, "b": 1, "c": 3}]
    results = [copy_result(result, name="e", parameters=parameters) for parameters in variants]
    rows = comparison.compare_results(results).settings[0].rows
    assert {row.entry for row in rows} == {"e (b=1)", "e (b=2)", "e (b=1, c=3)"}


def test_format_ties_joins_consecutive_ranks(result):
    row = comparison.compare_results([result]).settings[0].rows[0]
    p_values = {"b": 0.05, "c": 1.0, "d": 0.3, "e": 0.049, "f": 0.0, "g": 0.2}
    assert _format_ties(replace(row, p_values=p_values), "abcdefg") == "2-4, 7"
    assert _format_ties(row, []) == ""
