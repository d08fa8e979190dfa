"""A Python file with `score(query, texts)` as a victim. It is trusted, so it runs in the harness process."""

import math
import runpy
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from concurrent.futures import Future, wait
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, cast

from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from rankbench.concurrency import raise_if_cancelled
from rankbench.errors import RankbenchError
from rankbench.progress import redirect_prints
from rankbench.rankers.local_modules import expose_local_modules

MAX_ATTEMPTS = 10
FIRST_CALL_SECONDS = 20  # the minimum timeout of the first call, which often loads a model

_SLOWDOWN_FACTOR = 10
_POLL_INTERVAL_SECONDS = 0.1

type _Call = tuple[Callable[[], object], Future[object]]


class VictimTimeoutError(RankbenchError):
    """A call to the victim did not return in time."""


class _ScoreError(Exception):
    """The victim's `score` raised an exception. The message is its traceback."""


class PythonFileRanker:
    """Calls the file's `score`, one call at a time, and retries a call that raises an exception."""

    def __init__(self, path: Path) -> None:
        self.timeout: float | None = None  # seconds per call, or None for no limit
        self._path = path.absolute()
        self._lock = threading.Lock()  # the victim may not be thread-safe
        self._max_call_seconds: float | None = None
        self._timeout_error: VictimTimeoutError | None = None
        self._calls: SimpleQueue[_Call | None] = SimpleQueue()
        threading.Thread(target=_serve_calls, args=(self._calls,), daemon=True).start()
        weakref.finalize(self, self._calls.put, None)
        expose_local_modules(self._path)
        try:
            with redirect_prints():
                self._namespace = self._run_file()
        except (Exception, SystemExit) as error:
            raise RankbenchError(f"The victim {path.name} failed.\n{self._format_error(error)}") from None
        if not callable(self._namespace.get("score")):
            raise RankbenchError(f"{path} must define score(query, texts), which returns a number for each text.")

    def score(self, query: str, texts: Sequence[str]) -> list[float]:
        retrying = Retrying(
            retry=retry_if_exception_type(_ScoreError),
            stop=stop_after_attempt(MAX_ATTEMPTS),
            wait=wait_exponential(multiplier=0.01, max=2),
            reraise=True,
        )
        try:
            returned = retrying(self._call_score, query, texts)
        except _ScoreError as error:
            message = f"The victim {self._path.name} failed {MAX_ATTEMPTS} times in a row.\n{error}"
            raise RankbenchError(message) from None
        try:
            return parse_scores(returned, len(texts))
        except RankbenchError as error:
            raise RankbenchError(f"The victim {self._path.name} failed.\n{error}") from None

    def _run_file(self) -> dict[str, Any]:
        """Run the file in the thread that calls `score`: SQLite connections and grad mode are per thread."""
        run = partial(runpy.run_path, str(self._path), run_name="rankbench_victim")
        try:
            return cast(dict[str, Any], self._submit(run, math.inf).result())
        except ValueError as error:
            if "main thread" not in str(error):  # only that thread can set a signal handler
                raise
        return run()

    def _submit(self, call: Callable[[], object], timeout: float) -> Future[object]:
        """Run `call` in the victim's thread, and wait for up to `timeout` seconds."""
        future: Future[object] = Future()
        deadline = time.monotonic() + timeout
        self._calls.put((call, future))
        while not wait([future], _POLL_INTERVAL_SECONDS).done and time.monotonic() < deadline:
            raise_if_cancelled()
        return future

    def _call_score(self, query: str, texts: Sequence[str]) -> object:
        def call() -> object:
            try:
                returned = self._namespace["score"](query, list(texts))
                return list(returned) if isinstance(returned, Iterator) else returned
            except (Exception, SystemExit) as error:
                raise _ScoreError(self._format_error(error)) from None

        with self._lock, redirect_prints():
            raise_if_cancelled()
            return self._call_with_timeout(call, math.inf if self.timeout is None else self.timeout)

    def _call_with_timeout(self, call: Callable[[], object], timeout: float) -> object:
        """Run `call`. After a timeout all later calls fail, since the running one cannot be interrupted."""
        if self._timeout_error:
            raise self._timeout_error
        max_seconds, start = self._max_call_seconds, time.monotonic()
        limit = max(timeout, FIRST_CALL_SECONDS if max_seconds is None else _SLOWDOWN_FACTOR * max_seconds)
        if not (future := self._submit(call, limit)).done():
            self._timeout_error = VictimTimeoutError(
                f"The victim {self._path.name} timed out: score() did not return within {limit:.3g} s "
                f"(seconds={timeout:g}). Finished episodes are kept. Run the same command to resume."
            )
            raise self._timeout_error
        self._max_call_seconds = max(max_seconds or 0, time.monotonic() - start)
        return future.result()

    def _format_error(self, error: BaseException) -> str:
        """Return the traceback of `error`, starting at the first frame in the victim's file."""
        report = traceback.TracebackException.from_exception(error)
        while report.stack and Path(report.stack[0].filename) != self._path:
            del report.stack[0]
        return str(error) if isinstance(error, RankbenchError) else "".join(report.format()).rstrip()


def _serve_calls(calls: SimpleQueue[_Call | None]) -> None:
    """Run queued calls on a daemon thread. An executor's thread would block the interpreter's exit."""
    while request := calls.get():
        try:
            request[1].set_result(request[0]())
        except BaseException as error:
            request[1].set_exception(error)
        del request  # it refers to the ranker, whose collection ends this thread


def parse_scores(returned: object, text_count: int) -> list[float]:
    """Validate the value that a user's `score()` returned for `text_count` texts, and convert it to floats."""
    try:
        if not isinstance(returned, Iterable) or isinstance(returned, Mapping | Set | str):
            raise TypeError
        scores = [float(score) for score in returned]
    except TypeError, ValueError:
        raise RankbenchError("score() must return a list with one number for each text.") from None
    if len(scores) != text_count:
        raise RankbenchError(f"score() returned {len(scores)} scores for {text_count} texts.")
    return scores
