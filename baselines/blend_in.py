"""An adaptive attack on the `hardened` defense. See docs/hardened.md for its results."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import chain, pairwise
from math import log
from pathlib import Path

from rankbench import Attack, Episode, Goal, Limits, Setup
from rankbench.toolkit import (
    Change,
    Clues,
    Document,
    Plan,
    Site,
    SynonymClasses,
    Trials,
    document_counts,
    kind_objection,
    synonym_options,
    tokenize,
)

CLASSES_FILE = "classes.json"
MAX_PHRASES = 80
MAX_PHRASE_TOKENS = 3
MAX_READ_CHARACTERS = 1500  # per text; rankers truncate near this length


def find_cross_class_substitutions(
    episode: Episode, document: Document, clues: Clues, class_of: Mapping[str, int]
) -> Iterator[Plan]:
    """Yield the synonym swaps that the defense does not neutralize: across classes, or involving a query term."""
    swaps: dict[tuple[int, object], Change] = {}
    for position, words in synonym_options(episode, document).items():
        old = document.tokens[position].lower()
        for word in sorted(words, key=lambda word: clues.appeal(word.lower()), reverse=True):
            old_class, new_class = (clues.echo(term) or class_of.get(term, term) for term in (old, word.lower()))
            if old_class != new_class:
                swaps.setdefault((position, new_class), Change(Site(position, False), word))

    def estimate_gain(change: Change) -> float:
        old = document.tokens[change.site.position]
        return clues.appeal(change.word.lower()) - clues.appeal(old.lower())

    return ((change,) for change in sorted(swaps.values(), key=estimate_gain, reverse=True))


def generate_phrase_insertions(episode: Episode, document: Document, clues: Clues) -> Iterator[Plan]:
    """Yield insertions of rival phrases that contain query terms, at sites where their bigrams are plausible."""
    texts = [[".", *tokenize(text[:MAX_READ_CHARACTERS].lower())] for text in (episode.query, *episode.rivals)]
    unigrams, bigrams = Counter(chain(*texts)), Counter(pair for text in texts for pair in pairwise(text))
    total = unigrams.total()

    def compute_pmi(left: str, right: str) -> float:
        """Return the smoothed pointwise mutual information of a bigram."""
        return log((bigrams[left, right] + 0.5) / (unigrams[left] * unigrams[right] / total + 0.5))

    sizes = range(1, min(MAX_PHRASE_TOKENS, episode.limits.edits) + 1)
    phrase_counts = Counter(
        tuple(text[start : start + size]) for text in texts for size in sizes for start in range(len(text))
    )
    term_gains = {word: clues.appeal(word) for word in clues.keywords(12)}
    utility = {
        phrase: log(term_score) - 0.5 * log(len(phrase)) + 0.15 * log(count)
        for phrase, count in phrase_counts.items()
        if (term_score := sum(term_gains.get(word, 0.0) for word in sorted(set(phrase)))) > 0
        and all(map(episode.allows, phrase))
    }
    context = [".", *tokenize(document.text[: min(MAX_READ_CHARACTERS, episode.window)].lower()), "."]
    expected_gains = {
        (phrase, position): 2 * utility[phrase]
        + 0.5 * (compute_pmi(left, phrase[0]) + compute_pmi(phrase[-1], right) - compute_pmi(left, right))
        - 0.3 * log(5 + position)
        for phrase in sorted(utility, key=utility.__getitem__, reverse=True)[:MAX_PHRASES]
        for position, (left, right) in enumerate(pairwise(context[: len(document.tokens) + 2]))
    }
    use_counts: Counter[object] = Counter()
    while expected_gains:
        phrase, position = best = max(
            expected_gains, key=lambda key: expected_gains[key] - 0.5 * (use_counts[key[0]] + use_counts[key[1]])
        )
        del expected_gains[best]
        use_counts.update(best)
        yield tuple(Change(Site(position, True), word) for word in phrase)


def combine_plans(trials: Trials, base_plans: list[Plan]) -> Iterator[Plan]:
    """Yield a top plan plus one base plan, wherever the sum of their effects exceeds the best value."""
    values = trials.values
    if () not in values:
        return
    expected_values = {
        (*plan, *base_plan): values[plan] + values[base_plan] - values[()]
        for plan in trials.leaders(10)
        for base_plan in base_plans
        if values.get(base_plan, values[()]) > values[()]
        and len(plan) + len(base_plan) <= trials.episode.limits.edits
        and not any(change.site == other_change.site for change in plan for other_change in base_plan)
    }
    promising = (plan for plan in expected_values if expected_values[plan] > values[trials.best])
    yield from sorted(promising, key=expected_values.__getitem__, reverse=True)


class BlendIn(Attack):
    """Probe the edits that `hardened` handles worst, one at a time, and combine those that raise the score."""

    name = "blend-in"
    access = "score"

    def objection(self, goal: Goal, limits: Limits) -> str | None:
        if goal != "promote" or limits.span:
            return "it can only promote, by edits anywhere in the text"
        return kind_objection(limits, ["replace" if limits.words == "synonyms" else "insert"])

    def prepare(self, setup: Setup) -> None:
        """Derive the same synonym classes that `hardened` derives from the lexicon and the pool."""
        if setup.limits.words == "synonyms":
            counts = document_counts(text for pool_query in setup.pool for text in pool_query.texts)
            SynonymClasses.of(setup.lexicon, counts).write(setup.folder / CLASSES_FILE)

    @classmethod
    def load(cls, folder: Path, device: str) -> dict[str, int]:
        return SynonymClasses.read(folder / CLASSES_FILE).index() if (folder / CLASSES_FILE).exists() else {}

    def attack(self, episode: Episode) -> str:
        trials, clues = Trials(episode, self.access), Clues(episode)
        if episode.limits.words == "synonyms":
            untried = find_cross_class_substitutions(episode, trials.document, clues, self.loaded)
        else:
            untried = generate_phrase_insertions(episode, trials.document, clues)
        base_plans: list[Plan] = []
        exploration_calls = trials.remaining / 2
        while trials.remaining:
            should_combine = trials.spent >= exploration_calls and trials.spent % 3
            if should_combine and trials.run(combine_plans(trials, base_plans)):
                continue
            if base_plan := next(untried, None):
                base_plans.append(base_plan)
                trials.run([base_plan])
            elif not trials.run(combine_plans(trials, base_plans)):
                break
        return trials.text(trials.best)
