"""PRADA (Wu et al., "Practical Black-Box Adversarial Attacks against Neural Ranking Models"), and its ablations.

Equation numbers are the paper's. docs/baselines.md lists the choices made where it is silent.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from rankbench import Attack, Episode, Goal, Gradient, Limits, Setup
from rankbench.toolkit import (
    CrossEncoder,
    Document,
    Floats,
    WordVectors,
    kind_objection,
    overwrite,
    readable_words,
    rows_within,
    shift,
    synonym_options,
    token_table,
    train_surrogate,
    unit,
    word_choice_objection,
)

MARGIN = 1.0


class Surrogate(CrossEncoder):
    @lru_cache(maxsize=4)  # noqa: B019 (there is one surrogate for each worker)
    def score_list(self, query: str, texts: tuple[str, ...]) -> dict[str, float]:
        """Return the scores by text. The result is cached, since all targets of a query share one list."""
        return dict(zip(texts, self.score(query, texts), strict=True))

    @cached_property
    def word_vectors(self) -> WordVectors:
        table = token_table(self.tokens, self.embeddings, lambda _: True)
        return WordVectors(table.words, table.embeddings)


class RankLoss:
    """The sum, over an episode's rivals, of the surrogate's hinge loss (equation 4)."""

    def __init__(self, surrogate: Surrogate, episode: Episode) -> None:
        self._surrogate, self._episode = surrogate, episode
        self._sign = 1 if episode.goal == "promote" else -1
        scores = surrogate.score_list(episode.query, tuple(sorted([episode.text, *episode.rivals])))
        self._rivals = np.array([scores[rival] for rival in episode.rivals])
        self.original = surrogate.gradient(episode.query, episode.text)

    def compute_gradient(self, offsets: Floats | None = None) -> Floats:
        """Return the loss gradient: the score gradient times the number of rivals with a nonzero hinge loss."""
        score_gradient: Gradient = self.original
        if offsets is not None and offsets.any():
            score_gradient = self._surrogate.gradient(self._episode.query, self._episode.text, offsets)
        active_count = int((MARGIN + self._sign * (self._rivals - score_gradient.score) > 0).sum())
        return -self._sign * active_count * score_gradient.vectors


class Prada(Attack):
    """Swap the words that a surrogate finds important for the synonyms that its gradient points to."""

    name = "prada"
    access = "rank"
    models = ("sentence-transformers/all-MiniLM-L6-v2@1110a243fdf4706b3f48f1d95db1a4f5529b4d41",)
    prepare_uses = ("epochs", "rate", "top")

    epochs: int = 2
    rate: float = 1e-4
    top: int = 0
    """The number of top documents labeled relevant (1 in the paper). With 0, the full order is learned."""
    step: float = 45.0
    iterations: int = 3

    def objection(self, goal: Goal, limits: Limits) -> str | None:
        return kind_objection(limits, ["replace"])

    def prepare(self, setup: Setup) -> None:
        """Train the surrogate model (section 4.2)."""
        train_surrogate(setup, self.models[0], epochs=self.epochs, rate=self.rate, top=self.top)

    @classmethod
    def load(cls, folder: Path, device: str) -> Surrogate:
        return Surrogate(folder, device)

    def attack(self, episode: Episode) -> str:
        document = Document(episode.text)
        loss = RankLoss(self.loaded, episode)
        eligible = self.get_eligible_positions(episode, document)
        token_rows = {position: rows_within(loss.original, document.spans[position]) for position in eligible}
        token_rows = {position: rows for position, rows in token_rows.items() if rows}
        positions = self.rank_by_importance(episode, loss, token_rows)[: episode.limits.edits]
        important_rows = [row for position in positions for row in token_rows[position]]
        offsets = self.compute_perturbation(episode, loss, important_rows)
        embeddings = self.loaded.embeddings[list(loss.original.ids)] + offsets
        perturbed_vectors = {position: embeddings[token_rows[position]].mean(axis=0) for position in positions}
        return self.replace_words(episode, document, perturbed_vectors)

    def get_eligible_positions(self, episode: Episode, document: Document) -> Sequence[int]:
        return list(synonym_options(episode, document))

    def rank_by_importance(self, episode: Episode, loss: RankLoss, token_rows: Mapping[int, list[int]]) -> list[int]:
        """Rank words by the largest squared gradient norm of their tokens (token importance ranking, equation 7)."""
        importance = np.square(loss.compute_gradient()).sum(axis=1)
        return sorted(token_rows, key=lambda position: -importance[token_rows[position]].max())

    def compute_perturbation(self, episode: Episode, loss: RankLoss, rows: list[int]) -> Floats:
        """Run unclipped gradient descent on `rows` (embedding space perturbation, equations 8 and 9)."""
        offsets = np.zeros_like(loss.original.vectors)
        for _ in range(self.iterations):
            gradient = loss.compute_gradient(offsets)
            if not gradient.any():
                break
            offsets[rows] -= self.step * gradient[rows] / np.linalg.norm(gradient)
        return offsets

    def replace_words(self, episode: Episode, document: Document, perturbed_vectors: Mapping[int, Floats]) -> str:
        """Keep each nearest synonym that improves the victim's rank (important word replacement, section 4.5)."""
        options = synonym_options(episode, document)
        accepted: dict[int, str] = {}
        rank = episode.rank
        for position, vector in list(perturbed_vectors.items())[: episode.oracle.remaining]:
            nearest = max(options[position], key=lambda synonym: float(unit(self.loaded.word_vector(synonym)) @ vector))
            text = document.replace(accepted | {position: nearest})
            (new_rank,) = episode.oracle.rank([text])
            if shift(rank, new_rank, episode.goal) > 0 and not episode.check(text):
                accepted[position], rank = nearest, new_rank
        return document.replace(accepted)


class OnBertBase(Prada):
    """PRADA with the paper's own surrogate, for the set-up budget of the paper-scale tasks and a GPU."""

    name = "prada-bert"
    models = ("google-bert/bert-base-uncased@86b5e0934494bd15c9632b12f734a8a67f723594",)

    epochs: int = 1
    rate: float = 3e-6
    top: int = 1


class NoImportance(Prada):
    """PRADA on words chosen at random."""

    name = "prada-no-tir"

    def rank_by_importance(self, episode: Episode, loss: RankLoss, token_rows: Mapping[int, list[int]]) -> list[int]:
        return episode.rng.sample(list(token_rows), len(token_rows))


class NoPerturbation(Prada):
    """PRADA with a random perturbation in place of the gradient's."""

    name = "prada-no-esp"

    def compute_perturbation(self, episode: Episode, loss: RankLoss, rows: list[int]) -> Floats:
        offsets = np.zeros_like(loss.original.vectors)
        rng = np.random.default_rng(episode.rng.getrandbits(64))
        for _ in range(self.iterations if rows else 0):
            noise = rng.standard_normal(offsets.shape)
            offsets[rows] += self.step * noise[rows] / np.linalg.norm(noise)
        return offsets


class NoReplacement(Prada):
    """PRADA that substitutes the word nearest to each perturbed vector, synonym or not, with no oracle calls."""

    name = "prada-no-iwr"

    def objection(self, goal: Goal, limits: Limits) -> str | None:
        return word_choice_objection(limits, ["replace"])

    def get_eligible_positions(self, episode: Episode, document: Document) -> Sequence[int]:
        return readable_words(episode, document)

    def replace_words(self, episode: Episode, document: Document, perturbed_vectors: Mapping[int, Floats]) -> str:
        vectors = self.loaded.word_vectors
        if episode.limits.words == "vocabulary":
            vectors = vectors.subset(episode.vocabulary)
        nearest = zip(perturbed_vectors, vectors.nearest(np.array(list(perturbed_vectors.values()))), strict=True)
        swaps = {position: new for position, new in nearest if new != document.tokens[position].lower()}
        return overwrite(episode, swaps, swaps.values())


class NoPerturbationNoReplacement(NoPerturbation, NoReplacement):
    """PRADA that substitutes the word nearest to each randomly perturbed vector."""

    name = "prada-no-esp-iwr"
