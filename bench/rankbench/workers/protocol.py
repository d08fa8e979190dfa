"""The wire format between harness and worker: a JSON object, followed by the bytes of its float32 arrays.

The harness sends a command, `{"method": name, "params": fields}`. The worker ends it with a report, `{"result": value}`
or `{"failure": ...}`, which may list the entry's new "inputs". Before that, it may send requests,
`{"request": name, "params": fields}`. The reply to each is `{"result": value}` or `{"error": type, "message": text}`.
"""

import json
import math
import struct
from dataclasses import asdict, is_dataclass
from typing import IO, Any

import numpy as np

Message = dict[str, Any]

MAX_MESSAGE_BYTES = 64 * 2**20  # from a worker

_HEADER = struct.Struct("<QQ")
_ARRAY_KEY = "__float32__"


class ProtocolError(ValueError):
    """The received bytes are not a valid message."""


def encode_message(message: Message) -> bytes:
    blob = bytearray()

    def encode_value(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if is_dataclass(value) and not isinstance(value, type):
            return asdict(value)
        if not isinstance(value, np.ndarray):
            raise TypeError(f"a {type(value).__name__} cannot be sent")
        reference = {_ARRAY_KEY: len(blob), "shape": value.shape}
        blob.extend(value.astype("<f4").tobytes())
        return reference

    text = json.dumps(message, default=encode_value).encode()
    return _HEADER.pack(len(text), len(blob)) + text + blob


def send_message(stream: IO[bytes], message: Message) -> None:
    stream.write(encode_message(message))
    stream.flush()


def receive_message(stream: IO[bytes], max_bytes: float = math.inf) -> Message:
    """Return the next message. Raise EOFError if the stream is closed."""
    text_size, blob_size = _HEADER.unpack(_read_exactly(stream, _HEADER.size))
    if text_size + blob_size > max_bytes:
        raise ProtocolError(f"it is over the limit of {max_bytes / 2**20:.0f} MB")
    text, blob = _read_exactly(stream, text_size), _read_exactly(stream, blob_size)

    def decode_array(value: Message) -> object:
        if _ARRAY_KEY not in value:
            return value
        shape = value["shape"]
        if len(shape) > 2 or not all(type(size) is int and size >= 0 for size in shape):
            raise ValueError
        return np.frombuffer(blob, "<f4", math.prod(shape), value[_ARRAY_KEY]).reshape(shape)

    try:
        message = json.loads(text, object_hook=decode_array)
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise ProtocolError("it is malformed") from error
    if not isinstance(message, dict):
        raise ProtocolError("it is not an object")
    return message


def _read_exactly(stream: IO[bytes], size: int) -> bytes:
    data = stream.read(size)
    if len(data) < size:
        raise EOFError
    return data
