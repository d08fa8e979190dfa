import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from support import wait_until

pytestmark = pytest.mark.slow

SUPERVISOR = [sys.executable, "-m", "rankbench.workers.supervisor"]
LAUNCHER = [sys.executable, "-c", "import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:]))"]
HARNESS = """
import os, subprocess, sys, time
subprocess.Popen([argument.replace("HARNESS_PID", str(os.getpid())) for argument in sys.argv[1:]])
time.sleep(600)
"""
WORKER = [sys.executable, "-c", "import time; open('started', 'w').close(); time.sleep(600)"]


def has_exited(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.fixture
def processes():
    """A harness, a launcher, a supervisor and a running worker, each the parent of the next."""
    with psutil.Popen([sys.executable, "-c", HARNESS, *LAUNCHER, *SUPERVISOR, "HARNESS_PID", *WORKER]) as harness:
        started = [harness]
        try:
            wait_until(Path("started").exists)
            started += harness.children(recursive=True)
            yield started
        finally:
            for process in started:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


@pytest.mark.parametrize("launcher", [[], LAUNCHER], ids=["direct", "launcher"])
def test_supervisor_with_a_live_harness_returns_the_workers_exit_status(launcher):
    worker = [sys.executable, "-c", "import time; time.sleep(0.3); raise SystemExit(7)"]
    assert subprocess.call([*launcher, *SUPERVISOR, str(os.getpid()), *worker]) == 7


@pytest.mark.parametrize("reaped", [True, False])
def test_supervisor_behind_a_launcher_kills_the_worker_when_the_harness_dies(processes, reaped):
    harness, *descendants = processes
    assert [has_exited(process) for process in descendants] == [False] * 3
    harness.kill()
    if reaped:
        harness.wait()
    wait_until(lambda: all(map(has_exited, descendants)))
    assert reaped or harness.status() == psutil.STATUS_ZOMBIE


def test_supervisor_kills_the_worker_when_the_launcher_dies(processes):
    harness, launcher, supervisor, worker = processes
    launcher.kill()
    wait_until(lambda: has_exited(supervisor) and has_exited(worker))
    assert not has_exited(harness)


def test_supervisor_given_the_pid_of_an_unrelated_process_starts_no_worker():
    with subprocess.Popen([sys.executable, "-c", "import sys; sys.stdin.read()"], stdin=subprocess.PIPE) as unrelated:
        status = subprocess.call([*SUPERVISOR, str(unrelated.pid), sys.executable, "-c", "open('started', 'w')"])
    assert status == 1
    assert not Path("started").exists()
