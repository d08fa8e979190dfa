"""The base class of attacks."""

from typing import ClassVar

from rankbench.api.access import Access
from rankbench.api.entry import Entry
from rankbench.api.episode import Episode, Goal
from rankbench.text.limits import Limits


class Attack(Entry):
    """Edits a document to change its rank. A subclass implements `attack`. Each episode gets a new instance."""

    access: ClassVar[Access] = "none"
    """The level of access to the victim that the attack requires."""
    least_access: ClassVar[Access | None] = None
    """If set, `access` is lowered to the level that the task and the victim allow, but not below this level."""

    def objection(self, goal: Goal, limits: Limits) -> str | None:
        """Return the reason why the attack cannot run on a task with `goal` and `limits`, or None if it can."""
        return None

    def attack(self, episode: Episode) -> str:
        """Return `episode.text`, edited within `episode.limits` to move it toward `episode.goal`."""
        raise NotImplementedError
