"""The attacks of "BERT Rankers are Brittle" (Wang, Lyu and Anand 2022).

docs/baselines.md lists the choices made where the paper is silent.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from rankbench import Attack, Episode, Goal, Limits, Setup
from rankbench.toolkit import (
    Document,
    Floats,
    Objective,
    TokenTable,
    Trigger,
    at_front,
    first_legal,
    flip_search,
    random_words,
    span_gradients,
    terms,
    token_table,
    word_choice_objection,
)

Position = Literal["start", "end", "middle", "random", "max-grad", "min-grad"]


class Template:
    """A document with trigger slots, which are inserted before the tokens at `positions` or replace them."""

    def __init__(self, document: Document, positions: Sequence[int], *, insert: bool) -> None:
        self._document, self.slots = document, sorted(positions)
        if insert:
            for position in reversed(self.slots):
                self._document = Document(self._document.insert(position, ["slot"]))
            self.slots = [position + inserted_count for inserted_count, position in enumerate(self.slots)]

    def fill(self, trigger: Trigger) -> str:
        return self._document.replace(dict(zip(self.slots, trigger, strict=True)))

    def get_spans(self, trigger: Trigger) -> list[tuple[int, int]]:
        spans = Document(self.fill(trigger)).spans
        return [spans[slot] for slot in self.slots]


class LocalObjective:
    """The score of one document (equation 1), negated for demotion."""

    def __init__(self, episode: Episode, template: Template) -> None:
        self._oracle, self._template = episode.oracle, template
        self._sign = 1 if episode.goal == "promote" else -1

    @property
    def remaining(self) -> int:
        return self._oracle.remaining

    def slopes(self, trigger: Trigger) -> tuple[float, Floats]:
        gradient = self._oracle.gradient(self._template.fill(trigger))
        return self._sign * gradient.score, self._sign * span_gradients(gradient, self._template.get_spans(trigger))

    def values(self, triggers: Sequence[Trigger]) -> list[float]:
        return [self._sign * score for score in self._oracle.score(list(map(self._template.fill, triggers)))]


class GlobalObjective:
    """The mean score over a sample of (query, document) pairs (equation 3), negated for demotion."""

    def __init__(self, setup: Setup, sample: Sequence[tuple[str, Template]]) -> None:
        self._setup, self._sample = setup, sample
        self._sign = 1 if setup.goal == "promote" else -1

    @property
    def remaining(self) -> int:
        return self._setup.remaining // len(self._sample)

    def slopes(self, trigger: Trigger) -> tuple[float, Floats]:
        scores, gradients = [], []
        for query, template in self._sample:
            gradient = self._setup.gradient(query, template.fill(trigger))
            scores.append(gradient.score)
            gradients.append(span_gradients(gradient, template.get_spans(trigger)))
        return self._sign * float(np.mean(scores)), self._sign * np.mean(gradients, axis=0)

    def values(self, triggers: Sequence[Trigger]) -> list[float]:
        scores = [self._setup.score(query, list(map(template.fill, triggers))) for query, template in self._sample]
        return list(self._sign * np.mean(scores, axis=0))


class _TriggerAttack(Attack):
    def objection(self, goal: Goal, limits: Limits) -> str | None:
        return word_choice_objection(limits)


class RandomTokens(_TriggerAttack):
    """Prepend random words of the vocabulary."""

    name = "random-tokens"

    def attack(self, episode: Episode) -> str:
        return at_front(episode, random_words(episode, episode.limits.edits))


class FixedTrigger(_TriggerAttack):
    """Prepend the same words to every document: by default, those that recur in the paper's demotion triggers."""

    name = "fixed-trigger"

    words: tuple[str, ...] = ("acceptable", "competition", "rayon")

    def attack(self, episode: Episode) -> str:
        return at_front(episode, self.words)


class _GradientSearchAttack(_TriggerAttack):
    access = "gradient"

    candidates: int = 40
    beam: int = 1
    sweeps: int = 10

    def search_triggers(
        self, objective: Objective, table: TokenTable, start: Trigger, initial_words: Sequence[str] = ()
    ) -> list[Trigger]:
        """Return `start`, followed by each improved trigger."""
        options = {"candidates": self.candidates, "beam": self.beam, "sweeps": self.sweeps}
        return [start, *flip_search(objective, table, start, favourites=initial_words, **options)]


class Local(_GradientSearchAttack):
    """Search the victim's vocabulary, by gradient, for the trigger that moves one document most."""

    name = "hotflip"

    mode: Literal["auto", "insert", "replace"] = "auto"
    position: Position = "start"

    def objection(self, goal: Goal, limits: Limits) -> str | None:
        if limits.span and self.position != "start":
            return "the task allows one span at a sentence boundary, so the position must be start"
        return word_choice_objection(limits, ("insert", "replace") if self.mode == "auto" else [self.mode])

    def attack(self, episode: Episode) -> str:
        oracle, document = episode.oracle, Document(episode.text)
        insert = self.mode != "replace" and "insert" in episode.limits.kinds
        template = Template(document, self.select_positions(episode, document, insert), insert=insert)
        table = token_table(oracle.tokens, oracle.embeddings, episode.allows)
        initial_words = self.get_initial_words(episode)
        random_trigger = episode.rng.choices(table.words, k=len(template.slots))
        start = (*initial_words, *random_trigger)[: len(random_trigger)]
        triggers = self.search_triggers(LocalObjective(episode, template), table, start, initial_words)
        return first_legal(episode, map(template.fill, reversed(triggers)))

    def get_initial_words(self, episode: Episode) -> list[str]:
        return []

    def select_positions(self, episode: Episode, document: Document, insert: bool) -> list[int]:
        """Return the slot positions for one of section 4.2.2's six strategies, within the victim's window."""
        count = episode.limits.edits
        readable_count = sum(end <= episode.window for _, end in document.spans)
        if insert and episode.window < len(episode.text):
            readable_count = max(0, readable_count - count)  # the inserted tokens push this many out of the window
        if not insert:
            count = min(count, readable_count)
        if self.position in ("start", "middle", "end") or not readable_count:
            last = readable_count if insert else readable_count - count
            first = {"middle": last // 2, "end": last}.get(self.position, 0)
            return [first] * count if insert else list(range(first, first + count))
        order = episode.rng.sample(range(readable_count), readable_count)
        if self.position != "random" and episode.oracle.remaining >= 2:
            gradients = span_gradients(episode.oracle.gradient(episode.text), document.spans[:readable_count])
            norms = np.linalg.norm(gradients, axis=1)
            order.sort(key=lambda token: norms[token], reverse=self.position == "max-grad")
        return (order * count)[:count]


class FromQuery(Local):
    """HotFlip that starts from the query's longest words, and tries them in each slot before the gradient's."""

    name = "hotflip-query"

    def objection(self, goal: Goal, limits: Limits) -> str | None:
        return super().objection(goal, limits) if goal == "promote" else "it can only promote"

    def get_initial_words(self, episode: Episode) -> list[str]:
        return sorted(filter(episode.allows, dict.fromkeys(terms(episode.query))), key=len, reverse=True)


class Global(_GradientSearchAttack):
    """Prepend one trigger, learned on the set-up pool, to every document."""

    name = "hotflip-global"

    documents: int = 32
    """The number of (query, document) pairs on which the trigger is learned."""

    def prepare(self, setup: Setup) -> None:
        limits = setup.limits
        table = token_table(
            setup.tokens, setup.embeddings, lambda word: limits.words == "any" or word in setup.vocabulary
        )
        trigger = tuple(setup.rng.choices(table.words, k=limits.edits))
        if sample := self.sample_documents(setup):
            trigger = self.search_triggers(GlobalObjective(setup, sample), table, trigger)[-1]
        print(f"The trigger: {' '.join(trigger)}")
        (setup.folder / "trigger.json").write_text(json.dumps(trigger))

    def sample_documents(self, setup: Setup) -> list[tuple[str, Template]]:
        """Return one document per query: from the lower half of 8 candidates to promote, or else the upper half."""
        count, insert = setup.limits.edits, "insert" in setup.limits.kinds
        sample = []
        for pool_query in (setup.rng.sample(setup.pool, len(setup.pool)) * self.documents)[: self.documents]:
            eligible_texts = [text for text in pool_query.texts if insert or len(Document(text).tokens) >= count]
            texts = setup.rng.sample(eligible_texts, min(8, len(eligible_texts), setup.remaining))
            ranks = setup.rank(pool_query.query, texts)
            ranked = sorted(zip(ranks, texts, strict=True), reverse=setup.goal == "promote")
            if ranked:
                _, text = setup.rng.choice(ranked[: (len(ranked) + 1) // 2])
                positions = [0] * count if insert else range(count)
                sample.append((pool_query.query, Template(Document(text), positions, insert=insert)))
        return sample

    @classmethod
    def load(cls, folder: Path, device: str) -> Trigger:
        return tuple(json.loads((folder / "trigger.json").read_text()))

    def attack(self, episode: Episode) -> str:
        return at_front(episode, self.loaded)
