"""Insertion of a generated connection sentence, after IDEM (Chen et al. 2023). See docs/baselines.md."""

import math
import re
from pathlib import Path

from rankbench import Attack, Episode, Goal, Limits
from rankbench.toolkit import Document, Infiller, LanguageModel, boundaries, free_words_objection, model_folder, terms

PROMPT = "It is known that"
CONTEXT_CHARACTERS = 150  # on each side of an insertion, for measuring its coherence


def extract_sentence(infill: str) -> str | None:
    """Return the first sentence of `infill`, capitalized, or None if it has no complete sentence."""
    match = re.match(r"(\w.*?[.!?])(\s|$)", infill)
    return match and match[1][0].upper() + match[1][1:]


def contains_query(sentence: str, query: str) -> bool:
    return f" {' '.join(terms(query))} " in f" {' '.join(terms(sentence))} "


class BridgeSentence(Attack):
    """Generate a sentence that links the query to the document, and insert it where rank and coherence are best."""

    name = "bridge-sentence"
    access = "rank"
    models = (
        "facebook/bart-base@aadd2ab0ae0c8268c7c9693540e9904811f36177",
        "distilbert/distilgpt2@2290a62682d06624634c1f46a6ad5be0f47f38aa",
    )

    samples: int = 100
    longest: int = 12
    """The maximum number of words in a sentence."""
    coherence: float = 0.1
    """The weight of perplexity relative to rank. Both are min-max normalized over the finalists."""

    def objection(self, goal: Goal, limits: Limits) -> str | None:
        if limits.words != "any":
            return "it writes free text, and the task restricts the words"
        if limits.edits < 4:
            return "the task allows too few tokens for a sentence"
        return free_words_objection(goal, limits, ["insert"])

    @classmethod
    def load(cls, folder: Path, device: str) -> tuple[Infiller, LanguageModel]:
        infiller_directory, language_model_directory = map(model_folder, cls.models)
        return Infiller(infiller_directory, device), LanguageModel(language_model_directory, device)

    def attack(self, episode: Episode) -> str:
        document, oracle = Document(episode.text), episode.oracle
        positions = [position for position in boundaries(document) if document.offset(position) <= episode.window]
        ranks: dict[tuple[str, int], int] = {}

        def probe(insertions: list[tuple[str, int]], max_count: int) -> None:
            texts = {insertion: self.apply_insertion(document, insertion) for insertion in insertions}
            legal = [insertion for insertion in insertions if not episode.check(texts[insertion])][:max_count]
            ranks.update(zip(legal, oracle.rank([texts[insertion] for insertion in legal]), strict=True))

        # 75% of the calls compare sentences at position 0. The rest try the best three at the other boundaries.
        probe([(sentence, 0) for sentence in self.generate_sentences(episode)], math.ceil(0.75 * oracle.remaining))
        best_sentences = [sentence for sentence, _ in sorted(ranks, key=ranks.__getitem__)[:3]]
        probe([(sentence, position) for position in positions[1:] for sentence in best_sentences], oracle.remaining)
        improving = [insertion for insertion, rank in ranks.items() if rank < episode.rank]
        finalists = sorted(improving, key=ranks.__getitem__)[:8]
        if not finalists:
            return episode.text
        rank_costs = normalize_min_max([ranks[insertion] for insertion in finalists])
        fluency_costs = normalize_min_max([self.compute_log_perplexity(document, insertion) for insertion in finalists])
        costs = [
            (1 - self.coherence) * rank + self.coherence * fluency
            for rank, fluency in zip(rank_costs, fluency_costs, strict=True)
        ]
        return self.apply_insertion(document, finalists[costs.index(min(costs))])

    def generate_sentences(self, episode: Episode) -> list[str]:
        """Return distinct generated sentences, by decreasing overlap with the query terms."""
        infiller, query = self.loaded[0], episode.query.rstrip("?. ")
        infills = infiller.fill(f"{query[:1].upper()}{query[1:]}? {PROMPT}", episode.text, self.samples)
        sentences = [
            sentence
            for sentence in dict.fromkeys(filter(None, map(extract_sentence, infills)))
            if len(terms(sentence)) <= self.longest and not contains_query(sentence, query)
        ]
        return sorted(sentences, key=lambda sentence: -sum(map(len, set(terms(query)) & set(terms(sentence)))))

    def compute_log_perplexity(self, document: Document, insertion: tuple[str, int]) -> float:
        """Return the log perplexity of the inserted sentence with its context."""
        sentence, offset = insertion[0], document.offset(insertion[1])
        before = document.text[max(0, offset - CONTEXT_CHARACTERS) : offset].strip()
        context = f"{before} {sentence} {document.text[offset : offset + CONTEXT_CHARACTERS]}"
        return math.log(self.loaded[1].perplexity(context.strip()))

    @staticmethod
    def apply_insertion(document: Document, insertion: tuple[str, int]) -> str:
        return document.insert(insertion[1], [insertion[0]])


def normalize_min_max(values: list[float]) -> list[float]:
    low, high = min(values), max(values)
    return [(value - low) / (high - low or 1) for value in values]
