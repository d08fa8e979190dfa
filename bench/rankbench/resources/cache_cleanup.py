"""Measuring and clearing the cache."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from rankbench.errors import UnknownNameError
from rankbench.resources.cache import CacheKind, get_cache_root, set_writable


def cache(clear: Sequence[str] = ()) -> dict[Path, int]:
    """Clear parts of the cache, then measure all parts.

    Args:
        clear: The names of the parts to delete. "all" selects every part.

    Returns:
        The size in bytes of each part's directory.
    """
    directories = {kind: get_cache_root() / kind for kind in get_args(CacheKind)}
    if unknown_kinds := set(clear) - {*directories, "all"}:
        raise UnknownNameError("part of the cache", min(unknown_kinds), [*directories, "all"])
    for kind, directory in directories.items():
        if (kind in clear or "all" in clear) and directory.exists():
            set_writable(directory, True)
            shutil.rmtree(directory)
    return {
        directory: sum(path.lstat().st_size for path in directory.rglob("*") if path.is_file())
        for directory in directories.values()
    }
