"""A worker process. Its standard input and output carry the messages."""

import faulthandler
import os
import sys
from contextlib import suppress
from typing import NoReturn

from rankbench.errors import InvalidProbeError, RankbenchError
from rankbench.workers.child.dispatcher import CommandDispatcher
from rankbench.workers.child.seeding import seed_torch_on_import
from rankbench.workers.protocol import MAX_MESSAGE_BYTES, Message, encode_message, receive_message, send_message


def main() -> None:
    input_stream, output_stream = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # the entry's standard output goes to standard error
    faulthandler.enable()
    sys.breakpointhook = _reject_breakpoint
    seed_torch_on_import()

    def exchange_messages(request: Message) -> Message:
        data = encode_message(request)
        if len(data) > MAX_MESSAGE_BYTES:
            raise InvalidProbeError(
                f"A batch may have {MAX_MESSAGE_BYTES >> 20} MB. Send these texts in smaller batches."
            )
        output_stream.write(data)
        output_stream.flush()
        return receive_message(input_stream)

    dispatcher = CommandDispatcher(exchange_messages)
    with suppress(EOFError, BrokenPipeError):
        while True:
            send_message(output_stream, dispatcher.handle(receive_message(input_stream)))
    os._exit(0)  # without waiting for the entry's threads


def _reject_breakpoint() -> NoReturn:
    raise RankbenchError("breakpoint() needs the terminal. Run again with --debug.")


if __name__ == "__main__":
    main()
