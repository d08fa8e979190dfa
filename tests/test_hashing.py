import hashlib

from rankbench.hashing import hash_json


def test_hash_json_uses_the_canonical_encoding():
    assert hash_json("a", {"y": 1, "x": "é"}) == hashlib.sha256(b'["a",{"x":"\\u00e9","y":1}]').hexdigest()
