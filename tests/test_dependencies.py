"""Every library that a module imports at its top level is declared in pyproject.toml."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from support import ROOT


def find_top_level_imports(path):
    for node in ast.parse(path.read_bytes()).body:
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_imported_libraries_are_declared():
    requirements = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    declared = {canonicalize_name(Requirement(requirement).name) for requirement in requirements}
    paths = [*ROOT.glob("bench/**/*.py"), *ROOT.glob("baselines/**/*.py")]
    imported = {name for path in paths for name in find_top_level_imports(path)} - sys.stdlib_module_names
    distributions = packages_distributions()
    undeclared = {
        name
        for name in imported - {"rankbench"}
        if declared.isdisjoint(map(canonicalize_name, distributions.get(name, [name])))
    }
    assert undeclared == set()
