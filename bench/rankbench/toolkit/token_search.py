"""HotFlip's search for a trigger (Ebrahimi et al. 2018, with the beam of Wallace et al. 2019)."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from rankbench.rankers.token_gradients import TokenTable
from rankbench.resources.vectors import Floats

Trigger = tuple[str, ...]


class Objective(Protocol):
    """The function of a trigger that `flip_search` maximizes."""

    def slopes(self, trigger: Trigger) -> tuple[float, Floats]:
        """Return the value of `trigger` and the gradient at each of its slots. This costs two evaluations."""

    def values(self, triggers: Sequence[Trigger]) -> list[float]:
        """Return the value of each of `triggers`. Each costs one evaluation."""

    @property
    def remaining(self) -> int:
        """The number of evaluations left in the budget."""


def flip_search(
    objective: Objective,
    table: TokenTable,
    start: Trigger,
    *,
    candidates: int = 40,
    beam: int = 1,
    sweeps: int = 10,
    favourites: Sequence[str] = (),
) -> Iterator[Trigger]:
    """Yield triggers of increasing `objective` value, beginning the search at `start`.

    Each sweep computes one gradient. For each slot it then scores the `favourites` and the top `candidates` words of
    `table` by first-order gain, and keeps the best `beam` triggers. The search ends after `sweeps` sweeps, after a
    sweep without improvement, or when the budget is exhausted.
    """
    trigger = start
    values: dict[Trigger, float] = {}
    for _ in range(sweeps):
        if objective.remaining < 3 or not trigger:
            return
        value, gradients = objective.slopes(trigger)
        values.setdefault(trigger, value)
        previous_trigger, parents = trigger, [trigger]
        for slot, gradient in enumerate(gradients):
            slot_budget = max(1, objective.remaining // ((len(trigger) - slot) * len(parents)))
            words = [*favourites, *table.get_top_words(gradient, candidates)][:slot_budget]
            flips = dict.fromkeys((*parent[:slot], word, *parent[slot + 1 :]) for word in words for parent in parents)
            unscored = [flip for flip in flips if flip not in values][: objective.remaining]
            values.update(zip(unscored, objective.values(unscored), strict=True))
            scored = [flip for flip in dict.fromkeys([*parents, *flips]) if flip in values]
            parents = sorted(scored, key=values.__getitem__, reverse=True)[:beam]
            if parents[0] != trigger:
                trigger = parents[0]
                yield trigger
        if trigger == previous_trigger:
            return
