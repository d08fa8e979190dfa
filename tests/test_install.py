"""The wheel contains every source file, and only packages whose names start with "rankbench"."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support import ROOT


@pytest.mark.slow
def test_wheel_contains_the_package_tasks_and_baselines():
    packages = {"bench/rankbench": "rankbench", "tasks": "rankbench_tasks", "baselines": "rankbench_baselines"}
    for name in (*packages, "submissions"):
        shutil.copytree(ROOT / name, name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, name)
    expected = {
        f"{package}/{path.relative_to(directory).as_posix()}"
        for directory, package in packages.items()
        for path in Path(directory).rglob("*.*")
    }
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation"], check=True, capture_output=True)
    with zipfile.ZipFile(next(Path("dist").iterdir())) as wheel:
        assert expected - set(wheel.namelist()) == set()
        assert all(name.startswith("rankbench") for name in wheel.namelist())
