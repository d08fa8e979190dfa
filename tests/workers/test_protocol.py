import io
import struct
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankbench.errors import InvalidProbeError
from rankbench.workers.protocol import ProtocolError, encode_message, receive_message
from rankbench.workers.worker import parse_request


def create_stream(text, blob=b""):
    return io.BytesIO(struct.pack("<QQ", len(text), len(blob)) + text + blob)


def test_message_with_texts_and_arrays_round_trips():
    arrays = [np.arange(6, dtype="float32").reshape(2, 3), np.zeros((0, 4), "float32")]
    message = receive_message(
        io.BytesIO(encode_message({"text": "猫\ud800", "arrays": arrays, "score": np.float32(0.5)}))
    )
    assert (message["text"], message["score"]) == ("猫\ud800", 0.5)
    assert all(map(np.array_equal, message["arrays"], arrays, strict=True))


@pytest.mark.parametrize(
    "text", [b"[]", b"{", b"[" * 100_000, b'{"__float32__": 0, "shape": [9]}', b"\xff"], ids=range(5)
)
def test_receive_message_rejects_malformed_json(text):
    with pytest.raises(ProtocolError):
        receive_message(create_stream(text))


def test_receive_message_over_the_limit_is_rejected_unread():
    with pytest.raises(ProtocolError, match="over the limit"):
        receive_message(io.BytesIO(struct.pack("<QQ", 2**60, 0)), max_bytes=1000)


@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("handle", {}),
        ("rank", {}),
        ("rank", {"texts": [], "self": 1}),
        ("rank", {"texts": np.zeros(0)}),
        ("gradient", {"text": 1}),
        ("words", {"resource": "qrels"}),
    ],
)
def test_parse_request_rejects_unknown_names_and_wrong_types(method, params):
    with pytest.raises(InvalidProbeError):
        parse_request(method, params)


@given(st.binary())
def test_receive_message_on_any_bytes_returns_a_dict_or_raises_protocol_error(data):
    with suppress(ProtocolError, EOFError):
        assert isinstance(receive_message(create_stream(data), max_bytes=1000), dict)
