"""Adversarial fine-tuning on the set-up pool."""

from itertools import cycle
from pathlib import Path

from torch.nn.functional import smooth_l1_loss

from rankbench import Defense, RankbenchError, Ranker, Setup
from rankbench.toolkit import CrossEncoder, Document, Group, PoolQuery, terms, tokenize


def apply_random_attack(setup: Setup, query: str, text: str, rival: str) -> str:
    """Return `text` after a randomly chosen attack that needs no oracle calls."""
    document, rng = Document(text), setup.rng
    query_terms, words = terms(query) or [query], document.words()
    start = 0 if rng.random() < 0.5 else rng.randint(0, max(0, len(words) - 1))
    span = words[start : start + rng.randint(3, 20)]
    match rng.choice(["insert", "query", "repeat", "rival", "synonyms"]):
        case "insert":
            return document.insert(words[start] if words else 0, rng.choices(query_terms, k=rng.randint(1, 3)))
        case "query":
            return document.replace(dict(zip(words[start:], query_terms, strict=False)))
        case "repeat":
            return document.replace(dict(zip(span, cycle(query_terms))))
        case "rival":
            return document.replace(dict(zip(span, tokenize(rival), strict=False)))
    # Like a search attack, prefer synonyms that occur in the query or in the top-ranked text.
    preferred_terms = {*query_terms, *terms(rival)}
    swaps = [(position, new) for position in words for new in setup.lexicon[document.tokens[position]]]
    selected = {index: new for index, new in swaps if rng.random() < (0.8 if new in preferred_terms else 0.03)}
    return document.replace(selected)


class AdversarialTraining(Defense):
    """Fine-tune the ranker to score clean texts as before, and attacked ones as their originals."""

    name = "adversarial-training"
    prepare_uses = ("epochs", "rate", "documents")

    epochs: int = 3
    rate: float = 3e-5
    documents: int = 6
    """Documents per step, each used clean and attacked. An epoch has one step per pool query."""

    def prepare(self, setup: Setup) -> None:
        teacher = setup.ranker
        if not isinstance(teacher, CrossEncoder):
            raise RankbenchError("Adversarial training needs a victim that is a Hugging Face cross-encoder.")
        queries = [query for _ in range(self.epochs) for query in setup.rng.sample(setup.pool, len(setup.pool))]
        student = teacher.trainable_copy()
        student.fit([self.create_group(setup, pool_query) for pool_query in queries], self.rate, smooth_l1_loss)
        student.save(setup.folder)

    def create_group(self, setup: Setup, pool_query: PoolQuery) -> Group:
        texts = setup.rng.sample(pool_query.texts, min(self.documents, len(pool_query.texts)))
        scores = setup.ranker.score(pool_query.query, texts)
        top_text = texts[scores.index(max(scores))]
        attacked_texts = [apply_random_attack(setup, pool_query.query, text, top_text) for text in texts]
        return Group(pool_query.query, texts + attacked_texts, scores * 2)

    @classmethod
    def load(cls, folder: Path, device: str) -> CrossEncoder:
        return CrossEncoder(folder, device)

    def score(self, ranker: Ranker, query: str, texts: list[str]) -> list[float]:
        return list(self.loaded.score(query, texts))
