import subprocess
import sys
from pathlib import Path

import pytest

IMPORTS = """
import rankbench.retrieval.bm25, rankbench.rankers.bm25, rankbench.toolkit.search.clues, bm25s
print("imported")
import jax.lax
"""


@pytest.mark.slow
def test_importing_bm25s_leaves_jax_uninitialized_and_importable():
    Path("jax").mkdir()
    Path("jax/lax.py").write_text("print('jax')\ndef top_k(*_): print('started')")
    process = subprocess.run([sys.executable, "-c", IMPORTS], capture_output=True, text=True, check=True)
    assert process.stdout.split() == ["imported", "jax"]
