"""Defenses that average the scores of perturbed copies of a text."""

import json
from pathlib import Path
from random import Random
from statistics import fmean

from rankbench import Defense, Ranker, Setup
from rankbench.toolkit import Document, Lexicon


class _AveragingDefense(Defense):
    def create_copies(self, query: str, text: str) -> list[str]:
        raise NotImplementedError

    def score(self, ranker: Ranker, query: str, texts: list[str]) -> list[float]:
        copies = [self.create_copies(query, text) for text in texts]
        scores = iter(ranker.score(query, [copy for text_copies in copies for copy in text_copies]))
        return [fmean(next(scores) for _ in text_copies) for text_copies in copies]


class _RandomizedSmoothing(_AveragingDefense):
    samples: int = 4
    rate: float = 0.2
    """The probability that a word is perturbed."""

    def create_copies(self, query: str, text: str) -> list[str]:
        document, rng = Document(text), self.rng(query, text)
        words = {index: document.tokens[index] for index in document.words()}
        replacements = (
            {index: self.perturb_word(word, rng) for index, word in words.items() if rng.random() < self.rate}
            for _ in range(self.samples)
        )
        return list(map(document.replace, replacements))

    def perturb_word(self, word: str, rng: Random) -> str:
        raise NotImplementedError


class MaskSmoothing(_RandomizedSmoothing):
    """Average over copies with words masked at random, after RobustMask but without its training."""

    name = "mask-smoothing"

    def perturb_word(self, word: str, rng: Random) -> str:
        return ""  # a ranker takes only text, in which there is no mask token


class SynonymSmoothing(_RandomizedSmoothing):
    """Average over copies with words swapped for random synonyms, after CertDR but without its training."""

    name = "synonym-smoothing"
    prepare_uses = ()

    def prepare(self, setup: Setup) -> None:
        (setup.folder / "lexicon.json").write_text(json.dumps(setup.lexicon.entries))

    @classmethod
    def load(cls, folder: Path, device: str) -> Lexicon:
        return Lexicon(json.loads((folder / "lexicon.json").read_text()))

    def perturb_word(self, word: str, rng: Random) -> str:
        lexicon: Lexicon = self.loaded
        return rng.choice(lexicon[word] or [word])


class HeadDiscount(_AveragingDefense):
    """Average the scores of the text with and without its first tokens, where edits have the most effect."""

    name = "head-discount"

    head: int = 10
    """The number of leading tokens to drop, capped at half of the text."""

    def create_copies(self, query: str, text: str) -> list[str]:
        document = Document(text)
        return [text, text[document.offset(min(self.head, len(document.tokens) // 2)) :]]
