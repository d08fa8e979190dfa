"""Budget and access. Every probe passes through a meter, whatever the worker's code does."""

from collections.abc import Sequence

from rankbench.api import GRADIENT_COST, PROBE_COST, Access, Differentiable, Gradient, includes_access
from rankbench.errors import AccessDenied, BudgetExhausted, InvalidProbeError
from rankbench.metrics.ranks import require_finite
from rankbench.text.limits import get_text_error
from rankbench.text.tokens import normalise
from rankbench.victims.interface import Victim


def validate_probe(text: str) -> str:
    """Return a worker's `text` as the victim will see it. Raises InvalidProbeError if it cannot be scored."""
    text = normalise(text)
    if reason := get_text_error(text):
        raise InvalidProbeError(f"The text {reason}.")
    return text


class BudgetMeter:
    """Charges a request in full, or refuses it at no cost."""

    def __init__(self, victim: Victim, access: Access, budget: int) -> None:
        self._victim = victim
        self._access = access
        self._budget = budget
        self.calls = 0

    @property
    def remaining(self) -> int:
        return self._budget - self.calls

    def charge_calls(self, required_access: Access, texts: Sequence[str]) -> list[str]:
        """Charge for `texts`, and return them ready to score."""
        self._require_access(required_access)
        cost = len(texts) * (GRADIENT_COST if required_access == "gradient" else PROBE_COST)
        if cost > self.remaining:
            raise BudgetExhausted(f"The request costs {cost} calls, and {self.remaining} remain.")
        texts = [validate_probe(text) for text in texts]
        self.calls += cost
        return texts

    def compute_gradient(self, query: str, text: str) -> Gradient:
        """Charge for a gradient, and return it."""
        ranker = self.get_differentiable()
        (text,) = self.charge_calls("gradient", [text])
        gradient = ranker.gradient(query, text)
        require_finite([gradient.score])
        return gradient

    def get_differentiable(self) -> Differentiable:
        """Return the victim's source of gradients. Raises AccessDenied without gradient access."""
        self._require_access("gradient")
        if (ranker := self._victim.differentiable) is None:
            raise AccessDenied("This victim has no gradients.")
        return ranker

    def _require_access(self, required_access: Access) -> None:
        if not includes_access(self._access, required_access):
            raise AccessDenied(
                f'This needs "{required_access}" access, and the attack declares "{self._access}". '
                f'Set access = "{required_access}" in its class.'
            )
