"""Thompson sampling over a closed set of substitutions, such as synonyms, with many substitutions per probe."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np

from rankbench.toolkit.search.clues import Clues, estimate_idf, get_position_weight, have_common_stem
from rankbench.toolkit.search.effects import Array, Effects, Prior
from rankbench.toolkit.search.gradient_estimation import GradientEstimator
from rankbench.toolkit.search.plans import Change, Plan, Site
from rankbench.toolkit.search.trials import Trials

# Effects are in logits of a typical cross-encoder. The regression fits the victim's own scale.
_PRIOR_STD = 0.13  # of the effect of a swap that is unrelated to the query
_NOISE_VARIANCE = 0.005  # of a probe's value around the sum of its effects
_VARIANCE_PER_SWAP = 0.004  # added for each swap in which a probe differs from the best plan
_SAMPLING_SCALES = (0.6, 0.35)  # at the first call, and at the last
_EXPLOIT_INTERVAL = 4  # steps between probes of the posterior mean, so that the answer is good at any budget
_GRADIENT_INTERVAL = 12  # calls
_MAX_SWAPS = 600
_MAX_OBSERVATIONS = 200


def swap_search(trials: Trials, clues: Clues, options: Mapping[int, Sequence[str]]) -> Plan:
    """Spend the budget of `trials` on choosing at most one of `options` per position, with priors from `clues`.

    One swap rarely changes a rank, and there are more swaps than calls. But their effects are nearly additive, so a
    probe with many swaps is informative about each. An empty option deletes the word.

    Returns a fallback plan for `trials.answer`. The best probed plan is `trials.best`.
    """
    if not any(options.values()):
        return ()
    search = _SwapSearch(trials, clues, options)
    while trials.remaining and search.run_step():
        pass
    return search.select_plan(search.prior.mean)


class _SwapSearch:
    def __init__(self, trials: Trials, clues: Clues, options: Mapping[int, Sequence[str]]) -> None:
        self._trials, self._clues = trials, clues
        swaps = [Change(Site(position, False), word) for position, words in options.items() for word in words]
        priors = {swap: self._estimate_prior(swap) for swap in swaps}
        self._swaps = sorted(priors, key=lambda swap: sum(priors[swap]), reverse=True)[:_MAX_SWAPS]
        self._rows = {swap: row for row, swap in enumerate(self._swaps)}
        means, self._prior_stds = np.array([priors[swap] for swap in self._swaps]).T
        self._features, self.prior = self._build_features(means)
        length = sum(estimate_idf(word) * count for word, count in clues.term_counts.items())
        self._similarity_losses = np.array(list(map(self._estimate_loss, self._swaps))) / math.sqrt(1 + length)
        min_similarity = trials.episode.limits.similarity
        self._max_similarity_loss = math.inf if min_similarity is None else 1.2 * (1 - min_similarity)
        self._gradients = GradientEstimator(trials) if trials.access == "gradient" else None
        self._first_order_gains: list[Array] = []
        self._step_count = 0

    def run_step(self) -> int:
        """Fit the model, probe its proposals, and return the number of probes."""
        trials = self._trials
        self._update_gradient_feature()
        observations = trials.get_observations(_MAX_OBSERVATIONS)
        chosen = np.array(list(map(self._encode_plan, observations))).reshape(-1, len(self._swaps))
        noise = _NOISE_VARIANCE + _VARIANCE_PER_SWAP * np.abs(chosen - self._encode_plan(trials.best)).sum(axis=1)
        effects = Effects(self.prior, chosen @ self._features, list(observations.values()), noise)
        rejection_count = len(trials.rejected_plans)
        probe_count = trials.run(self._propose_plans(effects), 1 + trials.spent // 100)
        # Adapt the bound on similarity loss: 10% below a rejected plan's loss, otherwise 2% higher per step.
        rejected_losses = [
            0.9 * self._encode_plan(plan) @ self._similarity_losses for plan in trials.rejected_plans[rejection_count:]
        ]
        self._max_similarity_loss = min([1.02 * self._max_similarity_loss, *rejected_losses])
        self._step_count += 1
        return probe_count

    def select_plan(self, effects: Array) -> Plan:
        """Return the better of two greedy plans under `effects`: by gain, and by gain per similarity loss."""
        gains = self._features @ effects
        gains_per_loss = gains / (self._similarity_losses + self._similarity_losses.mean())
        orders = (np.argsort(-key, kind="stable") for key in (gains, gains_per_loss))
        selections = (self._select_within_limits(order[gains[order] > 0].tolist()) for order in orders)
        rows = max(selections, key=lambda selection: gains[selection].sum())
        return tuple(sorted(self._swaps[row] for row in rows))

    def _select_within_limits(self, rows: Sequence[int]) -> list[int]:
        rows_by_site: dict[Site, int] = {}
        loss, max_edits = 0.0, self._trials.episode.limits.edits
        for row in rows:
            site = self._swaps[row].site
            new_loss = loss + self._similarity_losses[row]
            if len(rows_by_site) < max_edits and site not in rows_by_site and new_loss <= self._max_similarity_loss:
                rows_by_site[site] = row
                loss = new_loss
        return list(rows_by_site.values())

    def _propose_plans(self, effects: Effects) -> Iterator[Plan]:
        """Yield plans from posterior samples of increasing scale, so that later ones are less likely duplicates."""
        trials = self._trials
        if (self._step_count + 1) % _EXPLOIT_INTERVAL == 0 or trials.remaining <= 2:
            yield self.select_plan(effects.mean)
        scale = np.interp(trials.spent, (0, trials.spent + trials.remaining), _SAMPLING_SCALES)
        for attempt in range(40 + trials.spent // 10):
            yield self.select_plan(effects.sample(trials.rng, float(scale) * (1 + attempt / 10)))

    def _encode_plan(self, plan: Plan) -> Array:
        mask = np.zeros(len(self._swaps))
        mask[[self._rows[swap] for swap in plan]] = 1
        return mask

    def _get_word_pair(self, swap: Change) -> tuple[str, str]:
        return self._trials.document.tokens[swap.site.position].lower(), swap.word.lower()

    def _estimate_prior(self, swap: Change) -> tuple[float, float]:
        """Return the prior mean and standard deviation of a swap's effect, as fitted on the set-up pool."""
        clues, (old, new) = self._clues, self._get_word_pair(swap)
        old_term, new_term = clues.echo(old), clues.echo(new)
        root_frequency = clues.get_rival_frequency(old) ** 0.5
        mean = 0.1 * clues.get_contrast(new) - 0.25 * clues.get_contrast(old) - 0.08 * root_frequency
        mean += 0.04 * (clues.term_counts[old] > 1) + 0.005 * (len(new) - 4)
        std = _PRIOR_STD * math.exp(0.5 * get_position_weight(swap.site.position) + 0.3 * root_frequency)
        if new_term and new_term != old_term:
            is_missing = not any(have_common_stem(new_term, word) for word in clues.term_counts)
            mean += estimate_idf(new_term) * (0.7 if is_missing else 0.2)
            std *= 2.5 if is_missing else 1.5
        if old_term and old_term != new_term:
            is_only_match = clues.term_counts[old] == 1
            mean -= estimate_idf(old_term) * (1.1 if is_only_match else 0.25)
            std *= 2.5 if is_only_match else 1.4
        if old_term and old_term == new_term:
            mean += 0.25 if new == new_term else -0.05
            std *= 1.5
        return self._trials.sign * mean, std

    def _estimate_loss(self, swap: Change) -> float:
        """Return the similarity loss of a one-word document. Sentence encoders weight early and topical words most."""
        old, new = self._get_word_pair(swap)
        topicality = bool(self._clues.echo(old)) + self._clues.get_rival_frequency(old) ** 0.5
        position_weight = get_position_weight(swap.site.position)
        return 0.008 + (0 if have_common_stem(old, new) else 0.16 * position_weight + 0.03 * topicality)

    def _build_features(self, means: Array) -> tuple[Array, Prior]:
        """Return the feature matrix of the swaps, and its prior.

        The columns are first-order gain, prior mean, and random effects for the swap, its site and its word pair.
        """
        identity = np.eye(len(self._swaps))
        sites = _encode_one_hot([swap.site for swap in self._swaps])
        pairs = _encode_one_hot([self._get_word_pair(swap) for swap in self._swaps])
        random_effects = self._prior_stds[:, None] * np.hstack([0.65 * identity, 0.65 * sites, 0.4 * pairs])
        count = random_effects.shape[1]
        prior = Prior(np.r_[0.4, 1, np.zeros(count)], np.r_[0.25, 0.3, np.ones(count)])
        return np.column_stack([np.zeros(len(means)), means, random_effects]), prior

    def _update_gradient_feature(self) -> None:
        """Set the first feature to each swap's first-order gain, averaged over the gradients so far."""
        trials, estimator = self._trials, self._gradients
        is_due = trials.spent >= 1 + _GRADIENT_INTERVAL * len(self._first_order_gains) and trials.remaining >= 5
        if estimator is None or not is_due or not all(word for _, word in trials.best):
            return
        positions = [swap.site.position for swap in self._swaps]
        gradients = estimator.compute_gradients(trials.best, range(max(positions) + 1))
        if gradients is None:
            return
        pairs = map(self._get_word_pair, self._swaps)
        differences = (estimator.get_embedding(new) - estimator.get_embedding(old) for old, new in pairs)
        self._first_order_gains.append(np.array([gradients[index] @ next(differences) for index in positions], float))
        gains = np.mean(self._first_order_gains, axis=0) / self._prior_stds
        self._features[:, 0] = self._prior_stds * np.clip(gains / (np.abs(gains).mean() * 1.25 or 1), -3, 3)


def _encode_one_hot(keys: Sequence[Hashable]) -> Array:
    columns = {key: column for column, key in enumerate(dict.fromkeys(keys))}
    return np.eye(len(columns))[[columns[key] for key in keys]]
