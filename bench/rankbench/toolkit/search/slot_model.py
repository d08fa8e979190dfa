"""A Bayesian linear model of the effects of sites and words on a probe's value."""

from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile

import numpy as np

from rankbench.resources.vectors import Floats, WordVectors, unit
from rankbench.text.sentences import boundaries
from rankbench.toolkit.search.clues import Clues, estimate_idf, get_position_weight
from rankbench.toolkit.search.effects import Array, Effects, Prior
from rankbench.toolkit.search.plans import Plan, Site
from rankbench.toolkit.search.trials import Trials

_MAX_SITES = 150
_MAX_OBSERVATIONS = 150
_NOISE_VARIANCE = 0.02  # of a probe's value; added again for each site or word that the best plan lacks
_SAMPLING_SCALE = 0.8
_KERNEL_MEANS = np.linspace(-0.5, 1, 11, dtype=np.float32)  # of the RBF kernels over the cosine with a query term
_MAX_KERNEL_TERMS = 12  # query terms that get kernel features


class SlotModel:
    """Models a probe's value as the sum of the effects of its sites and its words.

    Each candidate in `words` has its own effect. With `vectors`, every word also has an effect through its features.
    """

    def __init__(self, trials: Trials, clues: Clues, words: Sequence[str], vectors: WordVectors | None) -> None:
        self._trials, self._clues = trials, clues
        prior_means = {site: self._get_prior_mean(site) for site in self._list_allowed_sites()}
        self.sites = sorted(prior_means, key=prior_means.__getitem__, reverse=True)[:_MAX_SITES]
        """Sorted by decreasing prior mean."""
        self.words, self.vectors = words, vectors
        keys: list[Site | str] = [*self.sites, *words]
        self._columns = {key: column for column, key in enumerate(keys)}
        site_means = np.array([prior_means[site] for site in self.sites])
        word_means = np.array([2 * clues.appeal(word) if trials.sign > 0 else 0.0 for word in words])
        feature_count = self._features.shape[1]
        spread = np.r_[0.1 + 0.6 * site_means, 0.25 + 0.4 * np.abs(word_means), np.ones(feature_count)]
        self._prior = Prior(np.r_[site_means, word_means, np.zeros(feature_count)], spread)
        self._fitted: tuple[int, Effects] | None = None

    def sample_sites(self, sampling_scale: float = 1.0) -> list[Site]:
        """Return all sites, sorted by a posterior sample of their effects."""
        effects = self._sample_effects(sampling_scale * _SAMPLING_SCALE)[: len(self.sites)]
        return [self.sites[index] for index in np.argsort(-effects, kind="stable")]

    def sample_words(self, present: Sequence[str]) -> list[str]:
        """Return the candidate words, sorted by a posterior sample. Words already `present` are discounted."""
        effects = self._sample_effects(_SAMPLING_SCALE)[len(self.sites) : len(self._columns)]
        effects -= 0.5 * np.abs(effects) * [word in present for word in self.words]
        return [self.words[index] for index in np.argsort(-effects, kind="stable")]

    def sample_vocabulary_effects(self, count: int) -> Floats:
        """Return `count` posterior samples, at random scales, of the effect of every word that has a vector."""
        weights = [self._sample_effects(self._trials.rng.random())[len(self._columns) :] for _ in range(count)]
        effects: Floats = np.array(weights, dtype=np.float32) @ self._features.T
        return effects

    def _list_allowed_sites(self) -> list[Site]:
        document, episode = self._trials.document, self._trials.episode
        kinds, end = episode.limits.kinds, len(document.tokens)
        positions = boundaries(document) if episode.limits.span else range(end + 1)
        readable = list(takewhile(lambda position: document.offset(position) <= episode.window, positions))
        inserts = [Site(position, True) for position in readable if "insert" in kinds]
        return inserts + [Site(position, False) for position in readable if "replace" in kinds and position < end]

    def _get_prior_mean(self, site: Site) -> float:
        """Return the prior effect of `site`, which is highest near the start and at or next to a query term."""
        position = site.position
        match, previous_match = self._get_match_weight(position), self._get_match_weight(position - 1)
        position_weight = get_position_weight(position)
        if self._trials.sign > 0:
            match_effect = 0.2 * (match + previous_match) if site.insert else -0.5 * match
            return max(0.0, 0.5 * position_weight + 0.5 * (position == 0) + match_effect)
        if site.insert:
            return (0.3 + 0.4 * match + 0.3 * previous_match + 0.3 * (position == 0)) * (0.4 + position_weight)
        return 0.2 * position_weight + 2 * match

    def _get_match_weight(self, position: int) -> float:
        tokens = self._trials.document.tokens
        term = 0 <= position < len(tokens) and self._clues.echo(tokens[position].lower())
        return estimate_idf(term) if term else 0.0

    @cached_property
    def _features(self) -> Floats:
        """Each word's unit vector, and RBF kernels over its cosine with each query term.

        The former suits a ranker that encodes the text, and the latter one that counts soft matches, such as KNRM.
        """
        if self.vectors is None:
            return np.zeros((0, 0), np.float32)
        directions, rows = unit(self.vectors.matrix), self.vectors.rows
        query_rows = [rows[word] for word in self._clues.query_terms if word in rows][:_MAX_KERNEL_TERMS]
        cosines = directions @ directions[query_rows].T
        kernels = 0.4 * np.exp(-50 * (cosines[:, :, None] - _KERNEL_MEANS) ** 2)
        return np.hstack([directions, kernels.reshape(len(directions), -1)])

    def _sample_effects(self, sampling_scale: float) -> Array:
        trials = self._trials
        if self._fitted is None or self._fitted[0] != len(trials.values):
            # Any inserted word shifts the score, so the unedited document is excluded as an outlier.
            observations = {plan: value for plan, value in trials.get_observations(_MAX_OBSERVATIONS).items() if plan}
            rows = np.array(list(map(self._encode_plan, observations))).reshape(-1, len(self._prior.mean))
            best_parts = {part for change in trials.best for part in change}
            distances = [sum(part not in best_parts for change in plan for part in change) for plan in observations]
            noise = _NOISE_VARIANCE * (1.0 + np.array(distances))
            effects = Effects(self._prior, rows, list(observations.values()), noise)
            self._fitted = len(trials.values), effects
        return self._fitted[1].sample(trials.rng, sampling_scale)

    def _encode_plan(self, plan: Plan) -> Array:
        row = np.zeros(len(self._prior.mean))
        for change in plan:
            row[[self._columns[part] for part in change if part in self._columns]] += 1
            if self.vectors and change.word in self.vectors.rows:
                row[len(self._columns) :] += self._features[self.vectors.rows[change.word]]
        return row
