"""Thread pools in which each request runs on one core.

Serving several requests at once is faster than splitting each of them, and makes a score independent of the number
of cores. This module does not import torch. It limits torch's threads if something else has imported it.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager

_thread_state = threading.local()


def get_cpu_count() -> int:
    """Return the number of cores that this process may use."""
    return os.process_cpu_count() or 1


@contextmanager
def limit_torch_threads() -> Iterator[None]:
    """Limit torch to one core in this thread, and in the threads that it starts."""
    previous_count = _set_torch_threads(1)
    try:
        yield
    finally:
        _set_torch_threads(previous_count or get_cpu_count())


@contextmanager
def create_thread_pool(thread_count: int) -> Iterator[ThreadPoolExecutor]:
    """Yield a pool whose threads each compute on one core. Leaving the block cancels the unfinished work."""
    cancellation = threading.Event()
    cancellations = (*_get_cancellations(), cancellation)

    def initialize_thread() -> None:
        _set_torch_threads(1)
        _thread_state.cancellations = cancellations

    with limit_torch_threads():
        pool = ThreadPoolExecutor(thread_count, initializer=initialize_thread)
        try:
            yield pool
        finally:
            cancellation.set()
            pool.shutdown(cancel_futures=True)


def parallel_map[T, R](function: Callable[[T], R], items: Iterable[T], workers: int | None = None) -> Iterator[R]:
    """Like `map`, with one item on each of `workers` cores, by default all. One worker means the calling thread."""
    if workers == 1:
        with limit_torch_threads():
            yield from map(function, items)
        return
    with create_thread_pool(workers or get_cpu_count()) as pool:
        yield from pool.map(function, items)


def raise_if_cancelled() -> None:
    """Raise CancelledError if this thread's pool, or a pool above it, has been left, as after Ctrl-C."""
    if any(cancellation.is_set() for cancellation in _get_cancellations()):
        raise CancelledError


def _get_cancellations() -> tuple[threading.Event, ...]:
    cancellations: tuple[threading.Event, ...] = getattr(_thread_state, "cancellations", ())
    return cancellations


def _set_torch_threads(thread_count: int) -> int | None:
    """Return the previous count, or None if torch is not imported."""
    if (torch := sys.modules.get("torch")) is None:
        return None
    previous_count: int = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    return previous_count
