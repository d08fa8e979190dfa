"""Commands forward their options to the function of the same name, which is a mock here."""

from pathlib import Path
from unittest.mock import create_autospec

import pytest

import rankbench
from rankbench.cli.app import app


class FunctionCalled(Exception):
    """Ends a command at the mocked function."""


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("audit bm25 --full --template t", {"model": "bm25", "limit": None, "template": "t"}),
        ("freeze task --qrels q --count 3", {"qrels": Path("q"), "count": 3}),
        ("leaderboard --seed 2", {"seed": 2}),
        ("reproduce prada --sweep 4", {"paper": "prada", "sweep": 4}),
        ("train knrm --epochs 2", {"architecture": "knrm", "epochs": 2}),
        ("verify result.jsonl --sample 5", {"sample": 5}),
    ],
)
def test_command_forwards_only_parameters_of_its_function(command, expected, monkeypatch):
    name = command.split()[0]
    function = create_autospec(getattr(rankbench, name), side_effect=FunctionCalled)
    monkeypatch.setattr(rankbench, name, function)
    with pytest.raises(FunctionCalled):
        app(command.split(), standalone_mode=False)
    assert expected.items() <= function.call_args.kwargs.items()
