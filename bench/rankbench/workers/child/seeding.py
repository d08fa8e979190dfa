"""Seeding the global generators, so that no episode depends on those before it."""

import random
import sys
from typing import Any

import numpy as np
import wrapt

_seed = 0


def seed_global_generators(seed: int) -> None:
    global _seed
    _seed = seed
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        _seed_torch(torch)


def _seed_torch(torch: Any) -> None:
    torch.manual_seed(_seed)


def seed_torch_on_import() -> None:
    """An entry may first import torch in the middle of an episode."""
    wrapt.register_post_import_hook(_seed_torch, "torch")
