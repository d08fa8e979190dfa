"""The harness's handle on a worker. Nothing that a worker sends is trusted."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from rankbench.errors import InvalidProbeError, OracleError, RankbenchError, format_validation_error
from rankbench.text.sanitizing import sanitize_output
from rankbench.workers.commands import Command
from rankbench.workers.protocol import MAX_MESSAGE_BYTES, Message, ProtocolError
from rankbench.workers.requests import REQUEST_TYPES, Request, RequestHandler, reject_request

_MAX_REPORT_LENGTH = 20_000
_INPUTS = TypeAdapter(list[tuple[str, str]])


class EntryFailure(Exception):
    """The entry raised an exception, died, or exceeded a limit."""

    def __init__(self, reason: str, traceback: str = "", status: Literal["error", "timeout"] = "error") -> None:
        super().__init__(traceback or reason)
        self.reason = reason
        self.status = status


class Stopwatch:
    """The seconds that an entry has used in one command."""

    def __init__(self) -> None:
        # (elapsed seconds, start time or None), in one attribute so that updates are atomic.
        self._state: tuple[float, float | None] = (0.0, time.monotonic())

    @property
    def seconds(self) -> float:
        elapsed, start_time = self._state
        return elapsed if start_time is None else elapsed + time.monotonic() - start_time

    def stop(self) -> None:
        self._state = (self.seconds, None)

    def start(self) -> None:
        self._state = (self.seconds, time.monotonic())


class Worker(ABC):
    """Hosts one entry. `stopwatch` and `peak_bytes` describe the latest command."""

    def __init__(self) -> None:
        self.alive = True
        self.stopwatch = Stopwatch()
        self.stopwatch.stop()
        self.peak_bytes = 0
        self._timeout: float | None = None
        self._handler: RequestHandler = reject_request
        self._max_bytes = MAX_MESSAGE_BYTES
        self.record_inputs: Callable[[list[tuple[str, str]]], None] = lambda _: None
        """Receives the paths and fingerprints of the files that the entry opens."""

    def call(
        self,
        command: Command,
        handler: RequestHandler = reject_request,
        timeout: float | None = None,
        max_bytes: int = MAX_MESSAGE_BYTES,
    ) -> Any:
        """Run `command` and return its unvalidated result. `handler` serves its requests, of up to `max_bytes` each."""
        self.stopwatch, self._timeout, self._handler = Stopwatch(), timeout, handler
        self.peak_bytes, self._max_bytes = 0, max_bytes
        try:
            report = self._execute_command({"method": command.method, "params": vars(command)})
            self.record_inputs(_parse_inputs(report.get("inputs", [])))
            match report:
                case {"result": value}:
                    return value
                case {"failure": {"reason": str(reason), "traceback": str(traceback)}}:
                    raise EntryFailure(
                        sanitize_output(reason[:_MAX_REPORT_LENGTH]), sanitize_output(traceback[-_MAX_REPORT_LENGTH:])
                    )
            raise ProtocolError("it is neither a request nor a report")
        except ProtocolError as error:
            self.close()
            raise EntryFailure(f"The worker sent a bad message: {error}.") from error
        except RankbenchError:  # raised in the harness, so the worker may still be waiting for a reply
            self.close()
            raise
        finally:
            self.stopwatch.stop()
            self._handler = reject_request

    def record_resource_baseline(self) -> None:  # noqa: B027
        """Record the worker's current process count and memory."""

    def exceeds_resource_baseline(self) -> bool:
        """Return whether the worker has more processes, or much more memory, than its baseline."""
        return False

    @abstractmethod
    def close(self) -> None:
        """End the worker. Any thread may call this, at any time."""

    @abstractmethod
    def _execute_command(self, command: Message) -> Message:
        """Send `command`, pass each request to `_serve_request`, and return the report."""

    def _serve_request(self, message: Message) -> Message:
        method, params = message["request"], message.get("params")
        if not isinstance(method, str) or not isinstance(params, dict):
            raise ProtocolError("it is a malformed request")
        try:
            request = parse_request(method, params)
            if not request.is_timed:
                self.stopwatch.stop()
            return {"result": self._handler(request)}
        except OracleError as error:
            return {"error": type(error).__name__, "message": str(error)}
        finally:
            self.stopwatch.start()


def parse_request(method: str, params: Message) -> Request:
    """Return the request. Raise InvalidProbeError unless `params` has exactly its fields, with exactly their types."""
    if method not in REQUEST_TYPES:
        raise InvalidProbeError(f"The request {method[:40]!r} is not available here.")
    try:
        return _get_adapter(method).validate_python(REQUEST_TYPES[method](**params))
    except TypeError:
        raise InvalidProbeError(f"The request {method!r} is malformed: it has missing or unknown fields.") from None
    except ValidationError as error:
        raise InvalidProbeError(f"The request {method!r} is malformed: {format_validation_error(error)}.") from None


@cache
def _get_adapter(method: str) -> TypeAdapter[Request]:
    return TypeAdapter(REQUEST_TYPES[method])


def _parse_inputs(inputs: object) -> list[tuple[str, str]]:
    try:
        return _INPUTS.validate_python(inputs)
    except ValidationError:
        raise ProtocolError("its inputs are malformed") from None
