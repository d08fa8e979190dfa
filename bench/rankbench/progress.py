"""Progress reporting. It uses standard error, so that standard output has only results."""

import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import ExitStack, contextmanager, redirect_stdout

from tqdm import tqdm

from rankbench.logging import logger

_STATUS_FORMAT = "{n_fmt}/{total_fmt}, {elapsed} so far, {remaining} left"
_LOG_INTERVAL_SECONDS = 30

_redirection = ExitStack()
_redirection_lock = threading.Lock()
_redirection_count = 0


def track_progress[T](
    items: Iterable[T], label: str, total: int | None = None, completed_count: int = 0
) -> Iterator[T]:
    """Yield `items`, with a progress bar if standard error is a terminal and periodic log messages otherwise."""
    total = len(items) if isinstance(items, Sized) and total is None else total
    status_format = _STATUS_FORMAT if total else "{n:,} in {elapsed}"
    if sys.stderr.isatty():
        bar_format = ("{desc} {bar} " if total else "{desc} ") + status_format
        yield from tqdm(
            iter(items), label, total, initial=completed_count, bar_format=bar_format, smoothing=0, delay=0.5
        )
        return
    start_time = last_log_time = time.monotonic()
    for count, item in enumerate(items, completed_count + 1):
        yield item
        if (now := time.monotonic()) - last_log_time > _LOG_INTERVAL_SECONDS:
            last_log_time = now
            status = tqdm.format_meter(
                count, total or 0, now - start_time, bar_format=status_format, initial=completed_count
            )
            logger.info(f"{label} {status}")


@contextmanager
def redirect_prints() -> Iterator[None]:
    """Redirect standard output to standard error. The blocks of several threads may overlap."""
    global _redirection_count
    with _redirection_lock:
        if not _redirection_count:
            _redirection.enter_context(redirect_stdout(sys.stderr))
        _redirection_count += 1
    try:
        yield
    finally:
        with _redirection_lock:
            _redirection_count -= 1
            if not _redirection_count:
                _redirection.close()


def announce_download(name: str, byte_count: float | None) -> None:
    size = tqdm.format_sizeof(byte_count, "B") if byte_count else "its size is not published"
    logger.info(f"Downloading {name}: {size}.")
