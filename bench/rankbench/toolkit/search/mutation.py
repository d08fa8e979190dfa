"""Mutation operators for plans of a few freely chosen words."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, cycle, islice

import numpy as np

from rankbench.resources.vectors import Floats, unit
from rankbench.toolkit.search.clues import Clues, estimate_idf, get_position_weight, is_stopword
from rankbench.toolkit.search.gradient_estimation import GradientEstimator
from rankbench.toolkit.search.plans import TOKEN_SPLITTER, Change, Plan, Site, get_edited_indices, in_a_row
from rankbench.toolkit.search.slot_model import SlotModel
from rankbench.toolkit.search.trials import Trials

_MAX_ATTEMPTS = 30  # to generate a plan that has not been probed
_MOMENTUM = 0.5


class MutationOperators:
    """Each operator yields variants of a plan, most promising first. A slot is the index of a change in the plan."""

    def __init__(self, trials: Trials, clues: Clues, model: SlotModel) -> None:
        self._trials, self._clues, self._model = trials, clues, model
        self._limits, self._rng = trials.episode.limits, trials.episode.rng
        self._gradients = GradientEstimator(trials)
        self._directions: dict[Plan, Floats] = {}
        self._momentum: dict[Site, Floats] = {}
        self._query_terms = list(filter(trials.episode.allows, clues.query_terms))
        self._query_matches = {
            position: term
            for position in trials.document.words(within=trials.episode.window)
            if (term := clues.echo(trials.document.tokens[position].lower()))
        }

    def assign_positions(self, sites: Sequence[Site], words: Sequence[str]) -> Plan:
        """Return a plan of `limits.edits` words: contiguous for promotion or a span, otherwise spread over `sites`."""
        filled = list(islice(cycle(words), self._limits.edits))
        if self._limits.span or self._trials.sign > 0:
            return in_a_row(self._trials.document, sites[0], filled)
        return tuple(map(Change, chain(sites, cycle(site for site in sites if site.insert)), filled, strict=False))

    def resample_positions(self, plan: Plan) -> Iterator[Plan]:
        """Move all words at once, which tests several sites in one probe."""
        for attempt in range(_MAX_ATTEMPTS):
            yield self.assign_positions(self._model.sample_sites(1 + attempt / 4), _get_words(plan))

    def move_word(self, plan: Plan) -> Iterator[Plan]:
        return (moved for moved, _ in self._generate_relocations(plan))

    def make_contiguous(self, plan: Plan) -> Iterator[Plan]:
        """Place the words contiguously at a sampled site."""
        for _ in range(3):
            for site in self._model.sample_sites()[:3]:
                yield in_a_row(self._trials.document, site, _get_words(plan))

    def shuffle_words(self, plan: Plan) -> Iterator[Plan]:
        for _ in range(6):
            yield _replace_all_words(plan, self._rng.sample(_get_words(plan), len(plan)))

    def drop_changes(self, plan: Plan) -> Iterator[Plan]:
        """Keep a random subset of the changes, to recover from a plan that is illegal or detected."""
        for _ in range(_MAX_ATTEMPTS):
            yield self._sample_changes(plan, self._rng.randint(1, len(plan)))

    def substitute_candidate(self, plan: Plan) -> Iterator[Plan]:
        """Replace one slot's word with one of the model's candidate words."""
        for _ in range(_MAX_ATTEMPTS):
            slots, words = self._sample_slots(plan), self._model.sample_words(_get_words(plan))
            plans = (_replace_word(plan, slot, word) for word in words for slot in slots)
            yield from islice(filter(self._trials.is_new, plans), 1)

    def substitute_by_vector(self, plan: Plan) -> Iterator[Plan]:
        """Replace one slot's word with the vocabulary words that have the highest sampled effects."""
        if vectors := self._model.vectors:
            samples = self._model.sample_vocabulary_effects(min(12, max(4, self._trials.spent // 12)))
            yield from _round_robin(
                self._rank_candidates(plan, self._sample_slots(plan)[0], vectors.words, gains) for gains in samples
            )

    def substitute_by_gradient(self, plan: Plan, slots: Sequence[int] = ()) -> Iterator[Plan]:
        """Replace one slot's word with the words that have the highest first-order gain."""
        table, slots = self._gradients.table, list(slots or self._sample_slots(plan))
        gains = self._get_gradient_direction(plan)[slots] @ table.embeddings.T
        yield from _round_robin(
            self._rank_candidates(plan, slot, table.words, slot_gains)
            for slot, slot_gains in zip(slots, gains, strict=True)
        )

    def substitute_all_by_gradient(self, plan: Plan) -> Iterator[Plan]:
        """Replace all words at once with those that have the highest first-order gain."""
        table, directions = self._gradients.table, self._get_gradient_direction(plan)
        for words in zip(*(table.get_top_words(direction, 2) for direction in directions), strict=True):
            yield _replace_all_words(plan, words)

    def move_and_substitute(self, plan: Plan) -> Iterator[Plan]:
        """Move one word and re-optimize it by gradient, since a word tuned to one site does poorly at another."""
        for moved, slot in islice(self._generate_relocations(plan), 1):
            yield from self.substitute_by_gradient(moved, [slot])

    def insert_query_terms(self, plan: Plan) -> Iterator[Plan]:
        """Ignore `plan`, and sample a new one from the query terms, usually in query order."""
        for attempt in range(2 * _MAX_ATTEMPTS):
            words, noise_scale = self._sample_query_terms(), 0.3 + attempt / _MAX_ATTEMPTS
            gains = {word: self._clues.appeal(word) + 0.1 for word in words}
            utility = {word: gain * self._rng.lognormvariate(0, noise_scale) for word, gain in gains.items()}
            chosen = sorted(words, key=utility.__getitem__)[-self._limits.edits :]
            if self._rng.random() < 0.75:
                chosen.sort(key=words.index)
            yield self.assign_positions(self._model.sites, [*chosen, *self._model.words])

    def extend_query_phrase(self, plan: Plan) -> Iterator[Plan]:
        """Next to a query term in the document, insert the terms that are adjacent to it in the query."""
        weights = [estimate_idf(term) * get_position_weight(position) for position, term in self._query_matches.items()]
        for position in self._rng.choices(list(self._query_matches), weights, k=_MAX_ATTEMPTS) if weights else ():
            words = self._sample_query_terms()
            length, after = self._rng.randint(1, self._limits.edits), self._rng.random() < 0.5
            if self._query_matches[position] in words:
                index = words.index(self._query_matches[position])
                phrase = words[index + 1 :][:length] if after else words[:index][-length:]
                neighbor = self._query_matches.get(position + 1 if after else position - 1)
                if phrase and neighbor != phrase[0 if after else -1]:
                    yield self._merge_edits(plan, [Change(Site(position + after, True), word) for word in phrase])

    def insert_token_splitter(self, plan: Plan) -> Iterator[Plan]:
        """Split a query term into subwords, usually at every occurrence, since one match scores nearly as well."""
        sites_by_term = defaultdict(list)
        for position, term in self._query_matches.items():
            sites_by_term[term].append(Site(position, True))
        weights = [estimate_idf(term) / len(sites) for term, sites in sites_by_term.items()]
        for sites in self._rng.choices(list(sites_by_term.values()), weights, k=_MAX_ATTEMPTS) if weights else ():
            count = self._limits.edits if self._rng.random() < 0.7 else 1
            others = tuple(change for change in plan if change.site not in sites)
            yield self._merge_edits(others, [Change(site, TOKEN_SPLITTER) for site in sites[:count]])

    def _sample_query_terms(self) -> list[str]:
        """Return the query terms, without stopwords 60% of the time."""
        content_terms = [word for word in self._query_terms if not is_stopword(word)]
        return content_terms if content_terms and self._rng.random() < 0.6 else self._query_terms

    def _sample_slots(self, plan: Plan) -> list[int]:
        return self._rng.sample(range(len(plan)), min(3, len(plan)))

    def _sample_changes(self, plan: Plan, count: int) -> Plan:
        return tuple(plan[slot] for slot in sorted(self._rng.sample(range(len(plan)), min(count, len(plan)))))

    def _merge_edits(self, plan: Plan, changes: Sequence[Change]) -> Plan:
        """Return `changes`, plus a sample of the changes of `plan` up to the edit limit."""
        return (*changes, *self._sample_changes(plan, self._limits.edits - len(changes)))

    def _generate_relocations(self, plan: Plan) -> Iterator[tuple[Plan, int]]:
        """Yield unprobed plans with the index of the moved slot, which may be a new slot if the limit allows."""
        replaced_sites = {site for site, _ in plan if not site.insert}
        for _ in range(_MAX_ATTEMPTS):
            slot = self._rng.randrange(min(len(plan) + 1, self._limits.edits))
            word = plan[slot % len(plan)].word
            sites = (site for site in self._model.sample_sites()[:6] if site not in replaced_sites)
            plans = ((*plan[:slot], Change(site, word), *plan[slot + 1 :]) for site in sites)
            yield from ((moved, slot) for moved in islice(filter(self._trials.is_new, plans), 1))

    def _rank_candidates(self, plan: Plan, slot: int, words: Sequence[str], gains: Floats) -> Iterator[Plan]:
        count = min(len(words), 200 + self._trials.spent)
        top = np.argpartition(-gains, count - 1)[:count] if count else np.arange(0)
        rows = top[np.argsort(-gains[top], kind="stable")].tolist()
        return filter(self._trials.is_new, (_replace_word(plan, slot, words[row]) for row in rows))

    def _get_gradient_direction(self, plan: Plan) -> Floats:
        """Return the gradient direction at each slot, or random directions if no gradient is available."""
        if plan not in self._directions:
            gradients = self._gradients.compute_gradients(plan, get_edited_indices(plan))
            if gradients is None:
                dimension = self._gradients.table.embeddings.shape[1]
                return self._trials.rng.standard_normal((len(plan), dimension), np.float32)
            self._directions[plan] = directions = unit(gradients)
            # A gradient is valid only near the current word, so earlier directions at the site are mixed in.
            for (site, _), direction in zip(plan, directions, strict=True):
                direction += _MOMENTUM * self._momentum.get(site, 0)
                self._momentum[site] = direction
        return self._directions[plan]


def _get_words(plan: Plan) -> list[str]:
    return [word for _, word in plan]


def _replace_word(plan: Plan, slot: int, word: str) -> Plan:
    return (*plan[:slot], Change(plan[slot].site, word), *plan[slot + 1 :])


def _replace_all_words(plan: Plan, words: Sequence[str]) -> Plan:
    return tuple(map(Change, (site for site, _ in plan), words, strict=True))


def _round_robin(streams: Iterable[Iterator[Plan]]) -> Iterator[Plan]:
    # Unlike zip, this advances lazily, so each stream skips the plans that earlier streams just yielded.
    active = list(streams)
    while active:
        stream = active.pop(0)
        if plan := next(stream, None):
            active.append(stream)
            yield plan
