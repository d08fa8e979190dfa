"""The strongest reference defense. See docs/hardened.md."""

import shutil
from collections import Counter
from pathlib import Path

from rankbench import Defense, Gradient, RankbenchError, Ranker, Setup
from rankbench.toolkit import Adapter, CrossEncoder, SynonymClasses, document_counts, train_adapter, weights_digest

from .augmentation import EditAugmenter
from .examples import generate_examples

ADAPTER_FILE, CLASSES_FILE = "adapter.safetensors", "classes.json"
PRETRAINED_DIRECTORY = Path(__file__).with_name("pretrained")
PRETRAINED_RANKER_DIGEST = "bd92b4348dd79ec131e18f7846afb0ac473727bdad91cf545b067e575508fcc7"  # ms-marco-MiniLM-L6-v2
MIN_LEXICON_COVERAGE = 0.8


class Hardened(Defense):
    """Cap the ranker's score by that of an adapted copy that ignores synonyms and penalizes inserted words."""

    name = "hardened"
    prepare_uses = ("retrain", "epochs")

    strength: float = 0.85
    """The scale of the adapter's update. A higher value is more robust, and ranks clean texts worse."""
    margin: float = 0.5
    """The most by which a score may exceed the adapted ranker's. Most clean scores stay below this cap."""
    retrain: bool = False
    """Whether to train even if the pretrained adapter fits the ranker."""
    epochs: float = 3.3

    def prepare(self, setup: Setup) -> None:
        ranker = require_cross_encoder(setup.ranker)
        counts = document_counts(text for pool_query in setup.pool for text in pool_query.texts)
        classes = self.get_synonym_classes(setup, counts)
        classes.write(setup.folder / CLASSES_FILE)
        if not self.retrain and weights_digest(ranker) == PRETRAINED_RANKER_DIGEST:
            shutil.copyfile(PRETRAINED_DIRECTORY / ADAPTER_FILE, setup.folder / ADAPTER_FILE)
            return
        pool = setup.pool[len(setup.pool) // 4 :]  # the first quarter is held out for tuning `strength`
        if not pool:
            raise RankbenchError("hardened has to train an adapter for this ranker, and the task has no set-up pool.")
        print(f"Training an adapter for this ranker, into {setup.folder}")
        round_count = 1 + int(self.epochs * sum(len(pool_query.texts) for pool_query in pool) / 5)
        examples = list(generate_examples(setup, pool, EditAugmenter(setup, classes, counts), round_count))
        train_adapter(ranker, classes, examples, setup.rng, setup.folder / ADAPTER_FILE)

    def get_synonym_classes(self, setup: Setup, counts: Counter[str]) -> SynonymClasses:
        """Return the pretrained classes if they cover the task's lexicon, and otherwise derive new ones."""
        if not self.retrain:
            pretrained = SynonymClasses.read(PRETRAINED_DIRECTORY / CLASSES_FILE)
            if pretrained.coverage(setup.lexicon) >= MIN_LEXICON_COVERAGE:
                return pretrained
        return SynonymClasses.of(setup.lexicon, counts)

    @classmethod
    def load(cls, folder: Path, device: str) -> Adapter:
        return Adapter(folder / ADAPTER_FILE, SynonymClasses.read(folder / CLASSES_FILE), cls.strength)

    def score(self, ranker: Ranker, query: str, texts: list[str]) -> list[float]:
        return list(map(min, ranker.score(query, texts), self.compute_score_caps(ranker, query, texts), strict=True))

    def compute_score_caps(self, ranker: Ranker, query: str, texts: list[str]) -> list[float]:
        return [score + self.margin for score in self.loaded.score(ranker, query, texts)]

    def gradient(self, ranker: Ranker, query: str, text: str) -> Gradient:
        """Return the exact gradient, from whichever of the two models determines the score."""
        is_capped = self.compute_score_caps(ranker, query, [text]) < ranker.score(query, [text])
        return (self.model(ranker) if is_capped else require_cross_encoder(ranker)).gradient(query, text)

    def model(self, ranker: Ranker) -> CrossEncoder:
        adapter: Adapter = self.loaded
        return adapter.on(require_cross_encoder(ranker))


def require_cross_encoder(ranker: Ranker) -> CrossEncoder:
    if not isinstance(ranker, CrossEncoder):
        raise RankbenchError("hardened cannot train this ranker. It needs a Hugging Face cross-encoder.")
    return ranker
