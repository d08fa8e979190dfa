"""A worker in a process of its own, with limits on time, memory, processes and output."""

import io
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import IO

import psutil

from rankbench.errors import RankbenchError
from rankbench.logging import logger
from rankbench.text.sanitizing import sanitize_output
from rankbench.workers.protocol import Message, receive_message, send_message
from rankbench.workers.sandbox import SandboxPermissions, build_sandbox_command, get_sandbox_environment
from rankbench.workers.supervisor import SIGNAL_EXIT_OFFSET, kill_processes, list_descendants
from rankbench.workers.worker import EntryFailure, Worker

MAX_PROCESSES = 256
MAX_OUTPUT_CHARACTERS = 1_000_000  # in one command that has a timeout

_WORKER_VARIABLE = "RANKBENCH_WORKER"
_POLL_INTERVAL_SECONDS = 0.05
_THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS")


class ProcessWorker(Worker):
    def __init__(self, thread_count: int, gigabytes: float, sandbox: SandboxPermissions | None = None) -> None:
        super().__init__()
        if _WORKER_VARIABLE in os.environ:
            raise RankbenchError('An entry cannot start a run. Put that call under `if __name__ == "__main__":`.')
        self._gigabytes = gigabytes
        self._violation: EntryFailure | None = None
        self._closing = threading.Event()
        self._output_length = 0
        environment = {
            **(get_sandbox_environment() if sandbox else os.environ),
            **dict.fromkeys(_THREAD_COUNT_VARIABLES, str(thread_count)),
            _WORKER_VARIABLE: "1",
            "PYTHONHASHSEED": "0",  # or the order of a set of words would differ between workers
            "PYTHONIOENCODING": "utf-8:backslashreplace",
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # or JAX, which bm25s starts, reserves most of a GPU
        }
        # -P keeps the working directory, which no hash covers, off the import path.
        python = [sys.executable, "-P", "-u", "-m"]
        worker = [*(build_sandbox_command(sandbox) if sandbox else ()), *python, "rankbench.workers.child"]
        self._process = subprocess.Popen(
            [*python, "rankbench.workers.supervisor", str(os.getpid()), *worker],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment,
            start_new_session=True,  # Ctrl-C is for the harness to handle
        )
        self._supervisor = psutil.Process(self._process.pid)
        self._descendants: list[psutil.Process] = []
        self._next_refresh_time = 0.0
        self._resource_baseline: tuple[int, int] = (0, 0)
        self._output_thread = threading.Thread(target=self._relay_output, args=(self._process.stderr,), daemon=True)
        self._watchdog = threading.Thread(target=self._enforce_limits, daemon=True)
        self._output_thread.start()
        self._watchdog.start()

    def close(self) -> None:
        self.alive = False
        self._closing.set()
        self._watchdog.join()
        self._output_thread.join(timeout=1)
        for pipe in filter(None, (self._process.stdin, self._process.stdout)):
            with suppress(OSError):
                pipe.close()

    def record_resource_baseline(self) -> None:
        self._refresh_process_list()
        self._resource_baseline = len(self._descendants), self._measure_memory()

    def exceeds_resource_baseline(self) -> bool:
        self._refresh_process_list()
        process_count, memory_bytes = self._resource_baseline
        return (
            len(self._descendants) > process_count
            or self._measure_memory() > memory_bytes + self._gigabytes * 2**30 / 4
        )

    def _execute_command(self, command: Message) -> Message:
        self._output_length = 0
        message = self._exchange_messages(command)
        while "request" in message:
            message = self._exchange_messages(self._serve_request(message))
        self._measure_memory()
        return message

    def _exchange_messages(self, message: Message) -> Message:
        assert self._process.stdin and self._process.stdout
        try:
            send_message(self._process.stdin, message)
            return receive_message(self._process.stdout, self._max_bytes)
        except EOFError, OSError:
            self._watchdog.join(
                timeout=1
            )  # wait for the process to exit, so that its exit status is not that of a kill
            self.close()
            raise self._violation or EntryFailure(_describe_exit_status(self._process.returncode)) from None

    def _enforce_limits(self) -> None:
        while not self._violation and not self._closing.wait(_POLL_INTERVAL_SECONDS) and self._process.poll() is None:
            self._violation = self._find_limit_violation()
        self.alive = False
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        kill_processes(self._descendants)  # in case the supervisor was killed or stopped
        self._process.kill()
        self._process.wait()

    def _find_limit_violation(self) -> EntryFailure | None:
        if time.monotonic() > self._next_refresh_time:
            self._refresh_process_list()
        if self._timeout is not None and self.stopwatch.seconds > self._timeout:
            return EntryFailure(f"The entry ran for more than {self._timeout:g} s.", status="timeout")
        if len(self._descendants) > MAX_PROCESSES:
            return EntryFailure(f"The entry started more than {MAX_PROCESSES} processes.")
        if self._measure_memory() > self._gigabytes * 2**30:
            return EntryFailure(f"The entry used more than {self._gigabytes:g} GB of memory.")
        if self._exceeds_output_limit():
            return EntryFailure(f"The entry printed more than {MAX_OUTPUT_CHARACTERS:,} characters.")
        return None

    def _exceeds_output_limit(self) -> bool:
        return self._timeout is not None and self._output_length > MAX_OUTPUT_CHARACTERS

    def _refresh_process_list(self) -> None:
        """This reads the whole process table, so the interval until the next refresh grows with its cost."""
        start = time.thread_time()
        self._descendants = list_descendants(self._supervisor) or self._descendants
        self._next_refresh_time = time.monotonic() + min(5.0, 200 * (time.thread_time() - start))

    def _measure_memory(self) -> int:
        total = _sum_memory(self._descendants, "memory_info", "rss")
        if total > self._gigabytes * 2**30 and self._descendants[1:] and sys.platform == "linux":
            total = _sum_memory(self._descendants, "memory_full_info", "pss")  # slower, and counts shared pages once
        self.peak_bytes = max(self.peak_bytes, total)
        return total

    def _relay_output(self, stream: IO[bytes]) -> None:
        with io.TextIOWrapper(stream, encoding="utf-8", errors="replace") as text:
            while line := text.readline(10_000):
                self._output_length += len(line)
                if not self._exceeds_output_limit():
                    logger.info(sanitize_output(line.removesuffix("\n")))


def _sum_memory(processes: list[psutil.Process], method_name: str, field: str) -> int:
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += getattr(getattr(process, method_name)(), field)
    return total


def _describe_exit_status(status: int) -> str:
    signal_number = -status if status < 0 else status - SIGNAL_EXIT_OFFSET
    if signal_number not in signal.valid_signals():
        return f"The worker exited with status {status}."
    return f"The worker was ended by signal {signal_number} ({signal.strsignal(signal_number)})."
