"""The levels of access to the victim, and the cost of a request in calls."""

from collections.abc import Sequence
from typing import Literal, Protocol, get_args

from rankbench.resources.vectors import Floats

Access = Literal["none", "rank", "score", "gradient"]
"""Each level includes the levels before it."""

PROBE_COST = 1
GRADIENT_COST = 2


def includes_access(access: Access, required: Access) -> bool:
    levels = get_args(Access)
    return levels.index(access) >= levels.index(required)


def get_lowest_access(*levels: Access) -> Access:
    return min(levels, key=get_args(Access).index)


class MeteredAccess(Protocol):
    """Access to the victim under a budget of calls.

    A request raises `BudgetExhausted` if it costs more than `remaining`, and `AccessDenied` if it needs a higher
    access level than the attack declares. A rejected request costs no calls.
    """

    @property
    def remaining(self) -> int:
        """The number of calls left in the budget."""

    @property
    def tokens(self) -> Sequence[str]:
        """The victim's vocabulary, indexed by token id. It needs gradient access and costs no calls."""

    @property
    def embeddings(self) -> Floats:
        """The victim's input embeddings, one row for each token id. They need gradient access and cost no calls."""
