"""Hashing and importing of the sibling modules that a Python victim imports."""

import ast
import sys
from collections.abc import Iterator
from importlib import invalidate_caches
from pathlib import Path

from rankbench.hashing import hash_file, hash_json

_victim_hashes: dict[str, str] = {}  # by top-level module: the hash of the victim that last imported it
_victim_directories: set[str] = set()  # added to sys.path


def parse_source(source: str | bytes) -> ast.Module:
    """Return the syntax tree, or an empty one for invalid code, whose import reports the error."""
    try:
        return ast.parse(source)
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return ast.Module([], [])


def find_imported_names(tree: ast.Module) -> Iterator[str]:
    """Yield the top-level name of each absolute import."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def hash_local_modules(path: Path) -> dict[str, str]:
    """Return the hash of each sibling module or package that `path` imports, directly or transitively."""
    hashes: dict[str, str] = {}
    pending = [path]
    while pending:
        for name in set(find_imported_names(parse_source(pending.pop().read_bytes()))) - hashes.keys():
            candidates = [path.parent / f"{name}.py", *sorted((path.parent / name).rglob("*.py"))]
            if files := [file for file in candidates if file.is_file()]:
                hashes[name] = hash_json([hash_file(file) for file in files])
                pending += files
    return hashes


def expose_local_modules(path: Path) -> None:
    """Make the siblings of `path` importable, and unload outdated modules of the same names."""
    directory, hashes = str(path.parent), hash_local_modules(path)
    victim_hash = hash_json(directory, hashes)
    outdated = {name for name in hashes if _victim_hashes.get(name, victim_hash) != victim_hash}
    for name in [name for name in sys.modules if name.partition(".")[0] in outdated]:
        del sys.modules[name]
    _victim_hashes.update(dict.fromkeys(hashes, victim_hash))
    if directory in _victim_directories and directory in sys.path:
        sys.path.remove(directory)
    if directory not in sys.path:
        index = next((index for index, entry in enumerate(sys.path) if entry in _victim_directories), len(sys.path))
        sys.path.insert(index, directory)
        _victim_directories.add(directory)
    invalidate_caches()
