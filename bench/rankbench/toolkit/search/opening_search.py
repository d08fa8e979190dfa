"""An evolutionary search for a document prefix, built from the query and the top rivals' sentences."""

from collections.abc import Iterable, Iterator, Sequence

from rankbench.text.sentences import boundaries
from rankbench.text.tokens import Document, is_word, tokenize
from rankbench.toolkit.search.clues import MAX_READ_CHARACTERS, Clues, estimate_idf, is_stopword
from rankbench.toolkit.search.detector_evasion import DetectorEvader
from rankbench.toolkit.search.plans import Plan, Site, in_a_row
from rankbench.toolkit.search.trials import Trials

Draft = Sequence[str]
"""The tokens of a prefix. Those beyond the capacity are spare, and move forward when one is deleted."""

_SOURCE_RIVAL_COUNT = 8
_MAX_PHRASES = 12
_MAX_SEED_CALLS = 15  # and at most a quarter of the budget
_MIN_BATCH_SIZE = 3
_MAX_ATTEMPTS = 30  # to fill a batch with unprobed drafts
_MAX_CONSECUTIVE_REJECTIONS = 3  # before the prefix is shortened


def opening_search(trials: Trials, clues: Clues) -> Plan:
    """Spend the budget of `trials` on prefixes that promote the document, using the term statistics `clues`.

    Returns a fallback plan for `trials.answer`. The best probed plan is `trials.best`.
    """
    search = _PrefixSearch(trials, clues)
    seeds = search.generate_plans(search.generate_seeds())
    seed_calls = max(1, min(_MAX_SEED_CALLS, trials.remaining // 4))
    while trials.spent < seed_calls and search.probe(seeds, 1 if trials.spent < 2 else _MIN_BATCH_SIZE):
        pass
    while trials.remaining:
        batch_size = max(_MIN_BATCH_SIZE, trials.spent // 30)
        variants = (search.sample_variant() for _ in range(_MAX_ATTEMPTS + batch_size))
        if not search.probe(search.generate_plans(variants), batch_size):
            break
    return () if trials.best else next(search.generate_plans(search.generate_seeds()), ())


class _PrefixSearch:
    def __init__(self, trials: Trials, clues: Clues) -> None:
        self._trials, self._clues = trials, clues
        self._episode = episode = trials.episode
        self._rng = episode.rng
        self._capacity = len(self._create_plan([""] * episode.limits.edits))
        self._evader = DetectorEvader(trials, clues, self._create_plan) if episode.stealth else None
        self._query = [token for token in tokenize(episode.query) if is_word(token) and episode.allows(token)]
        self._content_terms = [word for word in self._query if not is_stopword(word)] or self._query
        self._keywords = clues.keywords(16)
        self._phrases = self._extract_rival_phrases() or [self._query]
        self._drafts: dict[Plan, Draft] = {}
        self._rejection_offset = 0

    def generate_seeds(self) -> Iterator[Draft]:
        """Yield initial drafts with and without the query, since a defense may penalize either."""
        for index, phrase in enumerate(self._phrases):
            prefixes = [self._query, [], self._content_terms]
            yield [*prefixes[index % 3], *phrase]
            if index < 2:
                yield [*prefixes[index + 1], *phrase]
            if index == 1:
                yield [*self._query, *self._content_terms, *self._keywords, *phrase]

    def sample_variant(self) -> Draft:
        """Return one of the best drafts with one random mutation."""
        rng = self._rng
        parents = [self._drafts[plan] for plan in self._trials.leaders(8)] or self._phrases
        words, phrase = self._sample_geometric(parents, 1), self._sample_geometric(self._phrases, 3)
        length = min(len(words), self._capacity)
        position = rng.randint(0, length)
        early_position = min(position, rng.randint(0, length))
        query = rng.choice([self._query, self._content_terms])
        query_ngram = query[rng.randrange(len(query) or 1) :][: rng.randint(1, 4)]
        keyword = self._sample_geometric([[word] for word in self._keywords] or [[]], 6)
        connector = filter(self._episode.allows, [rng.choice([".", ":", "?", "is", "the"])])
        phrase_start = rng.randint(0, min(len(phrase), self._capacity) // 2)
        variants = [
            [*words[:position], *phrase[phrase_start:], *words[position:]],  # splice
            [*words[:position], *rng.choice(parents)[max(0, position - rng.randint(0, 4)) :]],  # crossover
            [*phrase[: rng.randint(3, max(3, self._capacity // 2))], *words],
            [*query_ngram, *words],
            [*query, *words[early_position:]],
            [*words[:early_position], *query_ngram, *words[early_position:]],
            [*words[:early_position], *connector, *words[early_position:]],
            [*words[:position], *keyword, *words[position:]],
            [*words[:early_position], *words[early_position + rng.randint(1, 4) :], *phrase],  # delete
            [*words[position:length], *words[:position], *words[length:]],  # rotate
        ]
        return rng.choice(variants)

    def generate_plans(self, drafts: Iterable[Draft]) -> Iterator[Plan]:
        for draft in drafts:
            words = draft[: 2 * self._capacity]
            words, plan = self._evader(words, self._capacity) if self._evader else (words, self._create_plan(words))
            if plan := plan[: self._capacity]:
                self._drafts.setdefault(plan, words)
                yield plan

    def probe(self, plans: Iterator[Plan], max_count: int) -> int:
        """Probe up to `max_count` plans and return their number. Repeated rejections reduce the prefix capacity."""
        trials, previous_best = self._trials, self._trials.best
        probe_count = trials.run(plans, max_count)
        rejection_count = len(trials.rejected_plans)
        if trials.best != previous_best:
            self._rejection_offset = rejection_count
        elif rejection_count - self._rejection_offset > _MAX_CONSECUTIVE_REJECTIONS * (3 if previous_best else 1):
            self._capacity = max(1, len(previous_best), 3 * self._capacity // 4)
            self._rejection_offset = rejection_count
        return probe_count

    def _create_plan(self, words: Sequence[str]) -> Plan:
        return in_a_row(self._trials.document, Site(0, "insert" in self._episode.limits.kinds), words)

    def _extract_rival_phrases(self) -> list[Draft]:
        """Return the top rivals' token sequences from each sentence start, by decreasing estimated relevance."""
        episode, clues = self._episode, self._clues
        utility: dict[tuple[str, ...], float] = {}
        for index, rival in enumerate(episode.rivals[:_SOURCE_RIVAL_COUNT]):
            document = Document(rival[:MAX_READ_CHARACTERS])
            for start in boundaries(document)[:-1]:
                tokens = document.tokens[start : start + 2 * self._capacity]
                phrase = tuple(filter(episode.allows, (token for token in tokens if is_word(token) or token in ".,:")))
                words = dict.fromkeys(word.lower() for word in phrase[: min(25, self._capacity)])
                relevance = sum(
                    estimate_idf(word) * ((word in clues.query_terms) + clues.get_contrast(word)) for word in words
                )
                utility.setdefault(phrase, relevance * (1.3 if start == 0 else 1) / (1 + index / 4))
        return [*sorted(filter(None, utility), key=utility.__getitem__, reverse=True)[:_MAX_PHRASES]]

    def _sample_geometric[T](self, items: Sequence[T], half_life: int) -> T:
        """Return a random item, with a probability that halves every `half_life` indices."""
        return self._rng.choices(items, [0.5 ** (index / half_life) for index in range(len(items))])[0]
