"""The package's logger. It writes to standard error, above any progress bar, unless a program configures it."""

import logging
import sys

from tqdm import tqdm


class _ProgressAwareHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stderr)


logger = logging.getLogger("rankbench")
if not logger.handlers:
    logger.addHandler(_ProgressAwareHandler())
    logger.setLevel(logger.level or logging.INFO)
    logger.propagate = False  # or a handler of the root logger would print each message again
