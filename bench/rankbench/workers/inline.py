"""A worker inside the harness's own process, for `--debug`: breakpoints work, and no limit applies."""

import io

from rankbench.progress import redirect_prints
from rankbench.workers.child.dispatcher import CommandDispatcher
from rankbench.workers.protocol import Message, encode_message, receive_message
from rankbench.workers.worker import Worker


class InlineWorker(Worker):
    def __init__(self) -> None:
        super().__init__()
        self._dispatcher = CommandDispatcher(self._exchange_messages)
        self._harness_error: Exception | None = None

    def close(self) -> None:
        self.alive = False

    def _execute_command(self, command: Message) -> Message:
        with redirect_prints():
            report = self._dispatcher.handle(_round_trip_message(command))
        if self._harness_error:
            raise self._harness_error
        return _round_trip_message(report)

    def _exchange_messages(self, request: Message) -> Message:
        try:
            return _round_trip_message(self._serve_request(_round_trip_message(request)))
        except Exception as error:
            self._harness_error = error  # it must not be reported as the entry's failure
            raise


def _round_trip_message(message: Message) -> Message:
    """Encode and decode `message`, so that the entry sees the same types as in a worker process."""
    return receive_message(io.BytesIO(encode_message(message)))
