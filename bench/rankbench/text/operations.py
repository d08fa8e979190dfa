"""The minimal edit script between two token sequences."""

from collections.abc import Callable, Collection
from typing import Literal, NamedTuple

EditKind = Literal["insert", "delete", "replace"]

_STEPS: dict[EditKind, tuple[int, int]] = {"replace": (1, 1), "insert": (0, 1), "delete": (1, 0)}


class Operation(NamedTuple):
    """One token inserted (`old` is empty), deleted (`new` is empty) or replaced."""

    old: str
    new: str


def _count_equal_tokens(old: list[str], old_start: int, new: list[str], new_start: int) -> int:
    """Return the length of the common prefix of `old[old_start:]` and `new[new_start:]`, by exponential search."""
    i, j, step = old_start, new_start, 1
    while step:
        if i + step <= len(old) and old[i : i + step] == new[j : j + step]:
            i, j, step = i + step, j + step, 2 * step
        else:
            step //= 2
    return i - old_start


def find_minimal_edit_script(
    old: list[str],
    new: list[str],
    kinds: Collection[EditKind],
    max_operations: int,
    is_allowed: Callable[[Operation], bool] = lambda _: True,
) -> list[Operation] | None:
    """Return the shortest script of allowed operations from `old` to `new`, or None if it exceeds `max_operations`.

    Edit-distance libraries cannot forbid an operation by its tokens, so this is a breadth-first search.
    Equal tokens are skipped at no cost, and no pair of indices is expanded twice.
    """
    if abs(len(old) - len(new)) > max_operations:
        return None
    steps = [step for kind, step in _STEPS.items() if kind in kinds]
    visited = set()
    frontier: list[tuple[int, int, list[Operation]]] = [(0, 0, [])]
    for _ in range(max_operations + 1):
        current_level, frontier = frontier, []
        for i, j, script in current_level:
            equal_count = _count_equal_tokens(old, i, new, j)
            i, j = i + equal_count, j + equal_count
            if (i, j) == (len(old), len(new)):
                return script
            if (i, j) in visited:
                continue
            visited.add((i, j))
            for old_step, new_step in steps:
                if i + old_step <= len(old) and j + new_step <= len(new):
                    operation = Operation(old[i] if old_step else "", new[j] if new_step else "")
                    if is_allowed(operation):
                        frontier.append((i + old_step, j + new_step, [*script, operation]))
    return None
