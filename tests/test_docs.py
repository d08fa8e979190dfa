"""The manual's examples run, and its relative links resolve."""

import re
from pathlib import Path

import pytest

from rankbench import evaluate, toolkit
from support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = [code for page in PAGES for code in re.findall(r"(?s)```python\n(.*?)```", page.read_text())]


@pytest.mark.parametrize("code", EXAMPLES, ids=lambda code: re.search(r"class (\w+)", code)[1])
@pytest.mark.slow
def test_manual_example_evaluates_without_failures(code, task):
    Path("example.py").write_text(code)
    assert {episode.status for episode in evaluate("example.py", task, debug=True).episodes} == {"ok"}


def test_unit_test_example_passes():
    (code,) = re.findall(r"(?s)```py\n(from rankbench.testing.*?)```", (ROOT / "docs/attacks.md").read_text())
    exec(code, namespace := {})
    namespace["test_attack_reaches_rank_1"]()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for target in re.findall(r"\]\((?!https:)([^)#]+)[^)]*\)", page.read_text()):
        assert (page.parent / target).exists()


@pytest.mark.slow
def test_toolkit_exports_all_load():
    assert all(getattr(toolkit, name) for name in toolkit.__all__)
