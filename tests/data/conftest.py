import gzip
from pathlib import Path

import pytest


@pytest.fixture
def write_file():
    def write_content(content, name="file.txt"):
        data, path = content if isinstance(content, bytes) else content.encode(), Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return path

    return write_content
