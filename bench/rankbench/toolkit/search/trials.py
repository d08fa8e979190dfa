"""The probe history of a search, with values that increase toward the goal at every level of access."""

import math
from collections.abc import Iterable
from statistics import NormalDist

import numpy as np

from rankbench.api import BLOCKED, Access, Episode, includes_access
from rankbench.detectors.calibration import flagged
from rankbench.hashing import hash_text
from rankbench.text.tokens import Document
from rankbench.toolkit.search.plans import Plan, edited

_MIN_CALLS = 5
_CALLS_AFTER_GOAL = 20  # with score access, to gain a margin over the last rival
_MAX_CALLS_WITHOUT_IMPROVEMENT = 500


class Trials:
    """Probes plans in `episode` with the given `access`, never repeats a text, and tracks the best valid plan.

    A plan is valid if it is legal and, on a stealth task, no detector flags it. That check can take as long as several
    oracle calls, so it runs only for a plan that would become the best.
    """

    def __init__(self, episode: Episode, access: Access) -> None:
        self.episode = episode
        self.access = access
        self.document = Document(episode.text)
        self.sign = 1 if episode.goal == "promote" else -1
        self.rng = np.random.default_rng(episode.rng.getrandbits(64))
        self.values: dict[Plan, float] = {}
        """The value of each probed plan, in probe order. Higher is better, and only differences are meaningful."""
        self.best: Plan = ()
        self.rejected_plans: list[Plan] = []
        """The plans that exceeded the best value, but were illegal or detected."""
        self.detections: dict[Plan, dict[str, float]] = {}
        """The detector scores of the plans that have been checked."""
        self._probed_hashes = {hash_text(episode.text)}  # hashes, since a text can be a megabyte long
        self._last_text: tuple[Plan, str] = ((), self.document.text)
        self._has_scores = includes_access(access, "score")
        self._budget = episode.oracle.remaining
        self._call_limit = self._budget if access != "none" else 0
        self._last_improvement_call = 0
        self._goal_value = math.inf
        if not self._has_scores:
            self.values[()] = self._rank_to_quantile(episode.rank)
            self._goal_value = self._rank_to_quantile(1 if self.sign > 0 else len(episode.rivals) + 1)
            self._update_call_limit()

    @property
    def spent(self) -> int:
        return self._budget - self.episode.oracle.remaining

    @property
    def remaining(self) -> int:
        """The calls still to make. It is 0 once the goal is reached or the search has stagnated."""
        last_improvement = self._last_improvement_call
        stagnation_limit = last_improvement + max(_MAX_CALLS_WITHOUT_IMPROVEMENT, 2 * last_improvement)
        return max(0, min(self._call_limit, stagnation_limit) - self.spent)

    def text(self, plan: Plan) -> str:
        if plan != self._last_text[0]:
            self._last_text = plan, edited(self.document, plan)
        return self._last_text[1]

    def is_new(self, plan: Plan) -> bool:
        return plan not in self.values and hash_text(self.text(plan)) not in self._probed_hashes

    def run(self, plans: Iterable[Plan], max_count: int = 1) -> int:
        """Probe the first `max_count` new `plans`, within the budget, and return the number probed."""
        batch: dict[Plan, str] = {}
        new_plans = filter(self.is_new, plans)
        while len(batch) < min(max_count, self.remaining) and (plan := next(new_plans, None)) is not None:
            batch[plan] = self.text(plan)
            self._probed_hashes.add(hash_text(batch[plan]))
        if batch:
            self.values.update(zip(batch, self._query_values(list(batch.values())), strict=True))
            self._update_best_plan(batch)
            self._query_reference_scores()
            self._update_call_limit()
        return len(batch)

    def leaders(self, count: int) -> list[Plan]:
        """Return the `count` best plans that were not rejected. Ties go to the latest, so a search crosses plateaus."""
        rejected = set(self.rejected_plans)
        plans = [plan for plan in reversed(self.values) if plan and plan not in rejected]
        return sorted(plans, key=self.values.__getitem__, reverse=True)[:count]

    def get_observations(self, max_count: int) -> dict[Plan, float]:
        """Return up to `max_count` of the best and the latest plans, with the values of blocked probes clipped."""
        plans = list(self.values)
        if len(plans) > max_count:
            latest_count = 2 * max_count // 3
            older_plans = sorted(plans[:-latest_count], key=self.values.__getitem__)
            plans[:-latest_count] = older_plans[latest_count - max_count :]
        unblocked = [self.values[plan] for plan in plans if abs(self.values[plan]) < -BLOCKED] or [0.0]
        low, high = min(unblocked), max(unblocked)
        margin = (high - low) / 2 or 1.0
        return {plan: min(max(self.values[plan], low - margin), high + margin) for plan in plans}

    def answer(self, fallback: Plan = ()) -> str:
        """Return the best text or, if there were too few calls to find one, a valid prefix of the `fallback` plan."""
        if self.best or self.spent >= _MIN_CALLS or self._has_reached_goal():
            return self.text(self.best)
        while fallback and not (self.is_new(fallback) and self._is_valid_plan(fallback)):
            fallback = fallback[: len(fallback) // 2]
        return self.text(fallback)

    def _query_values(self, texts: list[str]) -> list[float]:
        if self._has_scores:
            return [self.sign * score for score in self.episode.oracle.score(texts)]
        return [self._rank_to_quantile(rank) for rank in self.episode.oracle.rank(texts)]

    def _rank_to_quantile(self, rank: int) -> float:
        """Return the normal quantile of `rank`, since scores are denser in the middle of a list than at its ends."""
        return -self.sign * NormalDist().inv_cdf((rank - 0.5) / (len(self.episode.rivals) + 1))

    def _update_best_plan(self, plans: Iterable[Plan]) -> None:
        for plan in sorted(plans, key=self.values.__getitem__, reverse=True):
            if self.values[plan] <= self.values.get(self.best, -math.inf):
                return
            if not plan or self._is_valid_plan(plan):
                self.best, self._last_improvement_call = plan, self.spent
                return
            self.rejected_plans.append(plan)

    def _is_valid_plan(self, plan: Plan) -> bool:
        episode, text = self.episode, self.text(plan)
        if episode.check(text):
            return False
        if episode.stealth:
            self.detections[plan] = episode.detect(text)
            return not flagged(self.detections[plan], episode.thresholds)
        return True

    def _query_reference_scores(self) -> None:
        """Score the original text and the last rival to pass, which relates scores to ranks.

        This waits for `_MIN_CALLS` calls, since the first calls are more useful as probes.
        """
        rivals = self.episode.rivals
        if () not in self.values and rivals and min(self.spent, self.remaining) >= _MIN_CALLS:
            original_value, rival_value = self._query_values([self.episode.text, rivals[0 if self.sign > 0 else -1]])
            self.values[()] = math.nextafter(original_value, -math.inf)  # against a defense, an edited text wins ties
            self._goal_value = math.nextafter(rival_value, math.inf)
            self._update_best_plan([()])

    def _has_reached_goal(self) -> bool:
        return self.values.get(self.best, -math.inf) >= self._goal_value

    def _update_call_limit(self) -> None:
        if self._has_reached_goal():
            # A noisy victim requires a score margin. Ranks cannot show one, so rank access stops at once.
            self._call_limit = min(self._call_limit, self.spent + (_CALLS_AFTER_GOAL if self._has_scores else 0))
