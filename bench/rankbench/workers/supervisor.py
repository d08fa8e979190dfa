"""The parent of one worker: `python -m rankbench.workers.supervisor HARNESS_PID COMMAND...`.

A killed harness cannot end its workers, and a blocked worker cannot detect that. This process runs no entry code:
when the harness or the worker exits, it kills the worker and all of its descendants.
The harness need not be the direct parent: on Windows, a virtual environment's launcher runs between the two.
"""

import ctypes
import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil

SIGNAL_EXIT_OFFSET = 128
"""An exit status above this is that of a worker ended by a signal, as in a shell."""

_SET_CHILD_SUBREAPER = 36


def main() -> None:
    harness_pid, *command = sys.argv[1:]
    ancestors = _find_ancestors(int(harness_pid))
    if not ancestors:
        sys.exit(f"The worker was not started: harness process {harness_pid} has exited, or is not an ancestor.")
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # so that a daemon stays our descendant
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(SIGNAL_EXIT_OFFSET + signal.SIGTERM))
    try:
        worker = subprocess.Popen(command, start_new_session=True)
        os.closerange(0, 2)  # or the harness would not see the worker's pipes close
        while worker.poll() is None and all(map(_is_alive, ancestors)):
            with suppress(subprocess.TimeoutExpired):
                worker.wait(0.1)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        while kill_processes(list_descendants(psutil.Process())):
            pass
    status = worker.returncode or 0
    os._exit(status if status >= 0 else SIGNAL_EXIT_OFFSET - status)


def _find_ancestors(harness_pid: int) -> list[psutil.Process]:
    """Return this process's ancestors up to and including the harness, or none if the harness is not among them.

    An unrelated process that reuses the pid of an exited harness is no ancestor.
    """
    ancestors: list[psutil.Process] = []
    process = psutil.Process()
    with suppress(psutil.Error):
        while parent := process.parent():
            ancestors.append(parent)
            if parent.pid == harness_pid:
                return ancestors
            process = parent
    return []


def _is_alive(process: psutil.Process) -> bool:
    """`is_running` detects a reused pid by its creation time, but is true for a zombie."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def list_descendants(process: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return process.children(recursive=True)
    return []


def kill_processes(processes: list[psutil.Process]) -> bool:
    """Kill `processes`, and return whether any was still running."""
    killed_any = False
    for process in processes:
        with suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE:
                process.kill()
                killed_any = True
    return killed_any


if __name__ == "__main__":
    main()
